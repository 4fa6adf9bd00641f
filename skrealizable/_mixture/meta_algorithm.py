"""Algorithm 2 of Dmitriev et al. (2024): the outer stage, the inner stage and the list filter.

`X` has shape (n, d), and `Z` is `X` whitened by a metric. A cluster is an array of row indices.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from .._robust.hot_deck import impute_hot_deck
from .._robust.multifilter import MAX_FULL_COVARIANCE_COLUMNS, run_multifilter
from .._typing import Array, Index
from .components import MAX_REFIT_COLUMNS, QuadraticFeatures, compute_component_penalty, run_em
from .density import MixtureDensity
from .list_filter import ListFilter
from .metric import Metric, fit_initial_metric, fit_pooled_metric
from .missing_values import IncompleteData
from .refit import RefitProblem, ScalePrior, refit_components

# A base learner: maps `Z` and the minimum group size to clusters.
type Decoder = Callable[[Array, float], list[Index]]

# Splits trim a group, so clusters are retained down to this proportion of the minimum group size,
# and to this row count.
MIN_CLUSTER_PROPORTION, MIN_CLUSTER_ROWS = 0.2, 4
# EM iterations between passes of the list filter, for spherical and full scale matrices. The
# latter are used in low dimensions, where groups and noise overlap.
SPHERICAL_EM_ITERATIONS, FULL_EM_ITERATIONS = 5, 10
# The background starts with this weight, so that EM can assign outliers to it.
INITIAL_BACKGROUND_WEIGHT = 0.1
# Each run of the inner stage whitens by the previous run's groups, which separates them further.
# One run suffices if the components get full scale matrices.
MAX_INNER_ITERATIONS = 3


@dataclass(frozen=True)
class Decoding:
    """The result of a stage: K components and the assignment of rows to them."""

    Z: Array  # Whitened by `density.metric`.
    density: MixtureDensity
    clusters: list[Index]  # One per component.
    connected_clusters: list[Index]  # `clusters`, with adjacent spherical components merged.
    background_indices: Index  # The rows in no cluster.
    representatives: Index  # The component that represents each component's group, or -1; (K,).
    objective: float  # The penalized log-likelihood.

    @property
    def component_counts(self) -> tuple[int, int]:
        """The number of components, and the number of them in listed groups."""
        return len(self.representatives), int((self.representatives >= 0).sum())


def decode_mixture(
    X: Array, min_weight: float, decode: Decoder, rng: np.random.Generator
) -> Decoding:
    """Run the outer stage, the inner stage until the list is stable, and then the refit."""
    X_imputed = impute_hot_deck(X, rng)
    is_complete = X_imputed is X
    best = run_outer_stage(X_imputed, min_weight, decode)
    # The initial imputation biases the first iterations, and the refit, which resamples the
    # missing values, may be skipped. So incomplete data are iterated at a lower d.
    max_single_run_columns = MAX_REFIT_COLUMNS if is_complete else MAX_FULL_COVARIANCE_COLUMNS
    for _ in range(MAX_INNER_ITERATIONS if X.shape[1] > max_single_run_columns else 1):
        if not is_complete:  # Objectives under different imputations are not comparable.
            X_imputed = best.density.resample_missing(X, X_imputed, rng)
            best = replace(best, objective=-np.inf)
        inner = run_inner_stage(X_imputed, min_weight, decode, best)
        has_converged = is_complete and inner.component_counts == best.component_counts
        best = max(best, inner, key=lambda decoding: decoding.objective)
        if has_converged or best is not inner:
            break
    if X.shape[1] > MAX_REFIT_COLUMNS:
        return best
    incomplete_data = None if is_complete else IncompleteData(X, X_imputed, rng)
    return _refit_decoding(best, min_weight, incomplete_data)


def _refit_decoding(
    decoding: Decoding, min_weight: float, incomplete_data: IncompleteData | None
) -> Decoding:
    """Refit with a full scale matrix per component, unless spherical components fit as well."""
    metric = decoding.density.metric
    n, d = decoding.Z.shape
    min_size = _compute_min_cluster_size(min(min_weight, 0.1) * n, 1)
    prior = ScalePrior.from_identity(d)
    problem = RefitProblem(decoding.Z, metric.background_log_density, min_size, prior)
    min_objective = -np.inf
    # Adjacent spherical components are segments of an elongated group, whatever their likelihood.
    is_segmented = len(decoding.connected_clusters) < len(decoding.clusters)
    if d > MAX_FULL_COVARIANCE_COLUMNS and not is_segmented:
        # Convert the spherical objective to the refit's terms.
        min_objective = decoding.objective - n * (metric.log_jacobian + 1)
        if len(decoding.background_indices):
            min_objective -= d * np.log(n)
    clusters = [indices for indices in decoding.clusters if len(indices)]
    fit = refit_components(problem, clusters, min_objective)
    if fit is None:
        return decoding
    if incomplete_data is not None:
        problem, fit = incomplete_data.prune_components(problem.pool_scales(fit), fit, metric)
    list_filter = ListFilter(problem.Z, fit.components, fit.responsibilities, min_weight * n)
    return replace(
        decoding,
        density=MixtureDensity(metric, fit.components),
        representatives=list_filter.find_representatives(fit.log_densities),
    )


def decode_with_multifilter(Z: Array, min_group_size: float) -> list[Index]:
    """Split `Z` into spherical clusters with the spectral multifilter, the default `Decoder`."""
    min_size = _compute_min_cluster_size(min_group_size, Z.shape[1])
    return run_multifilter(Z, min_size, assume_spherical=True)


def run_outer_stage(X: Array, min_weight: float, decode: Decoder) -> Decoding:
    """List-decode all the rows, and partition them into one cluster per candidate."""
    metric = fit_initial_metric(X, min_weight)
    Z = metric.transform(X)
    return _fit_and_merge(Z, metric, decode(Z, min_weight * len(X)), min_weight)


def run_inner_stage(X: Array, min_weight: float, decode: Decoder, previous: Decoding) -> Decoding:
    """List-decode each cluster of `previous`, and its background rows, separately.

    A group's weight within its cluster is unknown, so each cluster is decoded at the minimum
    weight, and the candidates' weights are then estimated. Adjacent clusters may be segments of one
    elongated group, so their unions are tried too.
    """
    partitions = [previous.clusters]
    if len(previous.connected_clusters) < len(previous.clusters):
        partitions.append(previous.connected_clusters)
    decodings = [
        _decode_clusters(X, min_weight, decode, previous, clusters) for clusters in partitions
    ]
    return max(decodings, key=lambda decoding: decoding.objective)


def _decode_clusters(
    X: Array, min_weight: float, decode: Decoder, previous: Decoding, clusters: list[Index]
) -> Decoding:
    min_group_size = min_weight * len(X)
    clusters = [indices for indices in clusters if len(indices)]
    large_clusters = [indices for indices in clusters if len(indices) >= min_group_size / 2]
    metric, Z = fit_pooled_metric(X, large_clusters, previous.density.metric)
    subclusters = [
        indices[subset] for indices in clusters for subset in decode(Z[indices], min_group_size)
    ]
    background = previous.background_indices
    if len(background) >= 2 * min_group_size:
        subclusters += [background[subset] for subset in decode(Z[background], min_group_size)]
    elif len(background) >= min_group_size / 4:  # At most one group, which may be diffuse.
        subclusters.append(background)
    return _fit_and_merge(Z, metric, subclusters, min_weight)


def _fit_and_merge(Z: Array, metric: Metric, clusters: list[Index], min_weight: float) -> Decoding:
    """Initialize from `clusters`; alternate EM and the list filter until nothing is merged."""
    n, d = Z.shape
    is_spherical = d > MAX_FULL_COVARIANCE_COLUMNS
    features = QuadraticFeatures.from_array(Z)
    min_group_size = min_weight * n
    min_size = min(_compute_min_cluster_size(min_group_size, d), n)
    components = features.initialize_components(clusters, metric.background_log_density)
    components = replace(components, weights=components.weights * (1 - INITIAL_BACKGROUND_WEIGHT))
    max_iter = SPHERICAL_EM_ITERATIONS if is_spherical else FULL_EM_ITERATIONS
    while True:
        components, log_densities = run_em(features, components, max_iter, min_size)
        responsibilities = softmax(log_densities, axis=0)
        list_filter = ListFilter(Z, components, responsibilities, min_group_size)
        clusters = list_filter.merge_duplicates()
        if len(clusters) == len(components):
            break
        components = features.initialize_components(clusters, metric.background_log_density)
    log_likelihood = (log_densities.max(axis=0) - np.log(responsibilities.max(axis=0))).sum()
    penalty = len(components) * compute_component_penalty(n, d)
    return Decoding(
        Z=Z,
        density=MixtureDensity(metric, components),
        clusters=list_filter.clusters,
        connected_clusters=list_filter.merge_connected() if is_spherical else list_filter.clusters,
        background_indices=np.flatnonzero(responsibilities.argmax(axis=0) == len(components)),
        representatives=list_filter.find_representatives(),
        objective=log_likelihood + n * metric.log_jacobian - penalty,
    )


def _compute_min_cluster_size(min_group_size: float, d: int) -> int:
    """Return a component's minimum row count. A full scale matrix overfits d + 1 rows."""
    min_full_rank_size = min(d + 2, min_group_size / 2) if d <= MAX_FULL_COVARIANCE_COLUMNS else 0
    return int(max(MIN_CLUSTER_PROPORTION * min_group_size, min_full_rank_size, MIN_CLUSTER_ROWS))
