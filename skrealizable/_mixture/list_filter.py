"""The list filter: merge components of the same group, and list the groups of sufficient weight.

After Algorithm 4 of Dmitriev et al. (2024), with tests on the rows instead of a fixed radius.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from .._data.arrays import compute_row_norms
from .._robust.projections import SplitScores, score_splits
from .._robust.robust_scale import clip_row_norms
from .._typing import Array, Index
from .components import (
    Components,
    QuadraticFeatures,
    compute_component_penalty,
    compute_t_log_density,
    compute_t_weights,
)

type Pair = tuple[int, int]

# The best split of one Gaussian gives means about sqrt(v) + 1.6 sd apart, where v is the sampling
# variance of their difference. A mixture with means under 2.3 sd apart is unimodal in any case.
SPLIT_DISTANCE, UNIMODAL_DISTANCE = 1.6, 2.3
# Adjacent segments of one elongated group have `separations` below this value.
MAX_SEGMENT_SEPARATION = 4.0
# Components of one group have scales within this ratio; a group and the surrounding noise do not.
MAX_SCALE_RATIO = 1.25
# The outer segments of an elongated group are wider than the inner ones, by up to this factor.
MAX_SEGMENT_SCALE_RATIO = 1.5
# A component concentric with a group is its tail up to this scale ratio, and noise above it.
MAX_TAIL_SCALE_RATIO = 2.5
# With fewer rows per column, any two sets of rows are bimodal in some projection.
MIN_ROWS_PER_COLUMN = 3
# On Gaussian data, two t components gain about this log-likelihood per row of the smaller one.
MISSPECIFICATION_GAIN = 0.05
# Each component is compared with this many nearest neighbors.
N_NEIGHBORS = 3
# A group of `min_weight` is still listed if this proportion of its rows is labeled as outliers,
# or if its size is this many sd below the expected size, but never with under half of that size.
MAX_DEFICIT_PROPORTION, MAX_DEFICIT_SD = 0.15, 2.5
# A neighbor absorbs a small group if it fits a quarter of the group's rows better than a
# background of this weight does.
REFERENCE_BACKGROUND_WEIGHT = 0.01


def compute_min_listed_size(min_group_size: float) -> float:
    """Return the row count that a listed group needs, given the smallest expected row count."""
    deficit = max(MAX_DEFICIT_PROPORTION * min_group_size, MAX_DEFICIT_SD * min_group_size**0.5)
    return float(min_group_size - min(deficit, min_group_size / 2))


@dataclass(frozen=True)
class ListFilter:
    """Pairwise tests of whether K fitted components belong to the same group."""

    Z: Array  # Whitened rows, (n, d).
    components: Components
    responsibilities: Array  # (K + 1, n), with the background last.
    min_group_size: float  # min_weight * n.

    @cached_property
    def clusters(self) -> list[Index]:
        """For each component, the indices of the rows where its responsibility is the largest."""
        labels = self.responsibilities.argmax(axis=0)
        return [np.flatnonzero(labels == k) for k in range(len(self.components))]

    def merge_duplicates(self) -> list[Index]:
        """Return the nonempty `clusters`, after merging disjoint pairs that are the same group."""
        pairs = self._find_neighbor_pairs()
        gains = {pair: self._compute_split_gain(pair) for pair in pairs}
        clusters = list(self.clusters)
        merged = set[int]()
        for a, b in sorted(pairs, key=lambda pair: (gains[pair], self.separations[pair])):
            if not merged & {a, b} and self._is_same_group((a, b), gains[a, b]):
                clusters[a], clusters[b] = np.r_[clusters[a], clusters[b]], clusters[b][:0]
                merged |= {a, b}
        return [indices for indices in clusters if len(indices)]

    def merge_connected(self) -> list[Index]:
        """Return `clusters`, merged transitively over unimodal pairs of similar scale.

        Spherical components divide an elongated group into segments, no two of which are Gaussian.
        """
        adjacency = np.eye(len(self.clusters))
        log_scales = self.components.log_scales
        for a, b in self._find_neighbor_pairs():
            if (
                abs(log_scales[a] - log_scales[b]) < np.log(MAX_SEGMENT_SCALE_RATIO)
                and self.separations[a, b] < MAX_SEGMENT_SEPARATION
                and len(self.clusters[a])
                and len(self.clusters[b])
            ):
                adjacency[a, b] = not self._score_splits((a, b)).is_bimodal()
        n_labels, labels = connected_components(adjacency, directed=False)
        return [self._gather_indices(np.flatnonzero(labels == label)) for label in range(n_labels)]

    def find_representatives(self, log_densities: Array | None = None) -> Index:
        """Return the component that represents each component's group; -1 for too small a group.

        Concentric components, as fitted to a heavy tail, are represented by the largest. Given the
        weighted `log_densities`, (K + 1, n), a small group is merged into a neighbor that fits it.
        """
        sizes = np.array([len(indices) for indices in self.clusters])
        representatives = np.full(len(sizes), -1)
        log_scales = self.components.log_scales
        for k in np.argsort(-sizes, kind="stable"):
            if representatives[k] < 0:
                is_similar = abs(log_scales - log_scales[k]) < np.log(MAX_TAIL_SCALE_RATIO)
                representatives[(representatives < 0) & (self.separations[k] < 1) & is_similar] = k
                representatives[k] = k
        if log_densities is not None:
            self._merge_small_groups(representatives, sizes, log_densities)
        group_sizes = np.bincount(representatives, sizes, len(sizes))
        is_listed = group_sizes[representatives] >= compute_min_listed_size(self.min_group_size)
        return np.where(is_listed, representatives, -1)

    def _merge_small_groups(
        self, representatives: Index, sizes: Index, log_densities: Array
    ) -> None:
        """Assign each group below the listed size to the neighbor that fits it best, in place."""
        threshold = self.components.background_log_density + np.log(REFERENCE_BACKGROUND_WEIGHT)
        for k in np.argsort(sizes, kind="stable"):
            is_in_group = representatives == representatives[k]
            if 0 < sizes[is_in_group].sum() < compute_min_listed_size(self.min_group_size):
                indices = self._gather_indices(np.flatnonzero(is_in_group))
                quartiles = np.quantile(log_densities[:-1, indices], 0.75, axis=1, method="lower")
                quartiles[is_in_group] = -np.inf
                if quartiles.max() > threshold:
                    representatives[is_in_group] = representatives[quartiles.argmax()]

    @cached_property
    def separations(self) -> Array:
        """Distances between means, relative to that between the halves of one Gaussian, (K, K).

        Each pair has two Mahalanobis distances, one per scale matrix; the larger ratio is used.
        """
        means = self.components.means
        scale_matrices = self.components.scale_matrices
        d = means.shape[1]
        precisions = np.linalg.inv(scale_matrices)
        sizes = (self.components.weights * len(self.Z)).clip(1)
        squared_distances = np.empty((len(means), len(means)))
        for k, precision in enumerate(precisions):
            differences = means - means[k]
            scores = differences * precision if len(precision) == 1 else differences @ precision
            squared_distances[k] = np.einsum("ki,ki->k", differences, scores)
        traces = np.einsum("aij,bij->ab", precisions, scale_matrices)
        sampling_variances = traces * (d / scale_matrices.shape[1]) / sizes + d / sizes[:, None]
        null_distances = np.maximum(np.sqrt(sampling_variances) + SPLIT_DISTANCE, UNIMODAL_DISTANCE)
        ratios = np.sqrt(squared_distances) / null_distances
        np.fill_diagonal(ratios, np.inf)
        return np.asarray(np.maximum(ratios, ratios.T))

    def _find_neighbor_pairs(self) -> set[Pair]:
        n_neighbors = min(N_NEIGHBORS, len(self.clusters) - 1)
        neighbors = np.argsort(self.separations, axis=1)[:, :n_neighbors]
        return {(min(a, b), max(a, b)) for a, row in enumerate(neighbors.tolist()) for b in row}

    def _gather_indices(self, component_indices: Index | Pair) -> Index:
        return np.concatenate([self.clusters[k] for k in component_indices])

    def _is_same_group(self, pair: Pair, split_gain: float) -> bool:
        d = self.Z.shape[1]
        smaller_size, larger_size = sorted(len(self.clusters[k]) for k in pair)
        if not smaller_size:
            return True
        if split_gain < 0:
            is_too_small = smaller_size < MIN_ROWS_PER_COLUMN * d
            return is_too_small or not self._score_splits(pair).is_bimodal()
        if larger_size < compute_min_listed_size(self.min_group_size):  # Neither would be listed.
            return not self._score_splits(pair).is_bimodal()
        log_scale_ratio = np.ptp(self.components[np.array(pair)].log_scales)
        if log_scale_ratio > np.log(MAX_SCALE_RATIO) + 2 / np.sqrt(d * smaller_size):
            return False
        if not 1 <= self.separations[pair] <= MAX_SEGMENT_SEPARATION:
            return bool(self.separations[pair] < 1)
        n_upper, n_lower = (len(self.clusters[k]) for k in pair)
        between_medians = slice(n_lower // 2, n_lower + (n_upper + 1) // 2)
        excess_gains = self._score_splits(pair).compute_excess_gain()[0, between_medians]
        return bool(-np.inf < excess_gains.max() <= 0)

    def _score_splits(self, pair: Pair) -> SplitScores:
        """Score every split of the pair's rows along its linear discriminant direction."""
        components = self.components[np.array(pair)]
        Z = self.Z[self._gather_indices(pair)]
        direction = components.means[0] - components.means[1]
        if components.scale_matrices.shape[1] > 1:
            direction = np.linalg.solve(components.scale_matrices.sum(axis=0), direction)
        Z -= np.average(components.means, axis=0, weights=components.weights)
        return score_splits((clip_row_norms(Z, compute_row_norms(Z)) @ direction)[None])

    def _compute_split_gain(self, pair: Pair) -> float:
        """Return the penalized log-likelihood gain of the pair over one merged component.

        Spherical components get 0: in high dimensions, the halves of one group gain as much.
        """
        split = self.components[np.array(pair)]
        d = self.Z.shape[1]
        if split.scale_matrices.shape[1] < d:
            return 0.0
        responsibility = self.responsibilities[pair[0]] + self.responsibilities[pair[1]]
        indices = np.flatnonzero(responsibility > 1e-3)
        features = QuadraticFeatures.from_array(self.Z[indices])
        responsibility = responsibility[indices][None]
        if responsibility.sum() < 1:
            return -np.inf
        background = split.background_log_density
        merged = features.fit_components(responsibility, responsibility, background)
        t_weights = compute_t_weights(features.compute_squared_distances(merged), d)
        merged = features.fit_components(responsibility, responsibility * t_weights, background)

        def compute_log_density(components: Components, weights: Array) -> Array:
            log_normalizers = d * components.log_scales - np.log(weights)
            squared_distances = features.compute_squared_distances(components)
            log_densities = compute_t_log_density(squared_distances, d, log_normalizers[:, None])
            return np.asarray(np.logaddexp.reduce(log_densities))

        # The other components are fixed, so merging changes only the pair's term of each density.
        log_ratios = compute_log_density(merged, split.weights.sum(keepdims=True))
        log_ratios -= compute_log_density(split, split.weights)
        density_ratios = 1 - responsibility + responsibility * np.exp(log_ratios.clip(max=50))
        gain = -np.log(density_ratios.clip(1e-300)).sum()
        penalty = compute_component_penalty(responsibility.sum(), d)
        return float(gain - penalty - MISSPECIFICATION_GAIN * len(self.Z) * split.weights.min())
