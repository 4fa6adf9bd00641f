"""The spectral multifilter: split the rows recursively until each subset is a single cluster.

The multifilter of Diakonikolas, Kane and Stewart (2018) needs the inliers' covariance, and its
subsets overlap. This one estimates a scale for each subset and splits it into disjoint subsets, so
it does not have that algorithm's guarantee.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from .._data.arrays import compute_row_norms, scale_to_float32
from .._data.subsampling import subsample_rows
from .._typing import Array, Index, Mask
from .projections import (
    MIN_ROWS_PER_COLUMN,
    SplitScores,
    compute_noise_eigenvalue,
    compute_top_eigenpairs,
    find_skewed_direction,
    score_splits,
)
from .robust_scale import (
    clip_row_norms,
    compute_column_medians,
    compute_robust_scale,
    find_norm_outliers,
)

# Up to this many columns each cluster has a full covariance; with more, a multiple of I.
MAX_FULL_COVARIANCE_COLUMNS = 16
# A subset is spherical if its top eigenvalue is at most this multiple of the noise eigenvalue.
MAX_EIGENVALUE_RATIO = 1.1
# Entropy penalty of a forced split. It halves a Gaussian, but still prefers a density's shoulder.
FORCED_SPLIT_PENALTY = 0.7
# Above this proportion of a subset, norm outliers indicate clusters rather than a heavy tail.
MAX_TAIL_PROPORTION = 0.1
# Forced splits divide an elongated cluster into at most 2^6 subsets; the inner stage can continue.
MAX_FORCED_DEPTH = 6
# An axis is unsplit if its norm in the span of the forced axes is under this: half its variance.
MAX_AXIS_OVERLAP = 0.7
# Subsample sizes for the center, and for the scales and the splits of single columns.
CENTER_SAMPLE_ROWS, COLUMN_SAMPLE_ROWS = 256, 384
# Fewer norm outliers than this are removed directly: a cluster can lose so few rows without harm.
MIN_OUTLIERS_TO_REFINE = 10


@dataclass(frozen=True)
class Split:
    """A partition of a node's rows into two subsets."""

    mask: Mask  # True for the first subset, (n_samples,).
    has_evidence: bool  # Whether the distribution of the rows indicates several clusters.
    forced_axis: Array | None = None  # The direction, if the rows are split without bimodality.


@dataclass
class Node:
    """A subset of the rows in the tree of splits."""

    indices: Index  # Row indices.
    forced_axes: Array  # The axes of its ancestors' forced splits, (n_forced, n_features).
    is_forced: bool = False  # Whether its own split is forced.
    has_evidence: bool = False  # Whether its split or a descendant's indicates several clusters.
    children: list[Node] = field(default_factory=list)


def run_multifilter(
    X: Array, min_cluster_size: int, *, assume_spherical: bool, min_split_size: float = 0
) -> list[Index]:
    """Return the row indices of each cluster of at least `min_cluster_size` rows, largest first.

    With `assume_spherical`, a cluster's covariance is a multiple of I, and a subset is split until
    it is spherical and Gaussian. Otherwise any covariance is allowed, and a split requires
    bimodality. A subset of fewer than `min_split_size` rows is not split.
    """
    root = Node(np.arange(len(X)), forced_axes=X[:0])
    nodes = [root]
    leaf_ids: set[int] = set()
    for node in nodes:
        size, forced_axes = len(node.indices), node.forced_axes
        can_force = (
            assume_spherical
            and size >= 4 * min_cluster_size
            and len(forced_axes) < MAX_FORCED_DEPTH
        )
        split = None
        if size >= min_split_size:
            split = _find_split(X[node.indices], forced_axes, assume_spherical, can_force)
        if split is None:
            leaf_ids.add(id(node))
            continue
        node.has_evidence = split.has_evidence
        if split.forced_axis is not None:
            node.is_forced = True
            forced_axes = np.vstack([forced_axes, split.forced_axis])
        for indices in node.indices[split.mask], node.indices[~split.mask]:
            if len(indices) >= min_cluster_size:
                node.children.append(Node(indices, forced_axes))
        nodes += node.children
    # Forced splits without evidence of clusters are undone: they divided one elongated cluster.
    # In low dimension they stay, and EM with full covariances decides.
    is_high_dimensional = X.shape[1] > MAX_FULL_COVARIANCE_COLUMNS
    clusters: dict[int, list[Index]] = {}
    for node in reversed(nodes):
        node.has_evidence |= any(child.has_evidence for child in node.children)
        is_elongated = node.is_forced and not node.has_evidence and is_high_dimensional
        subclusters = [indices for child in node.children for indices in clusters.pop(id(child))]
        clusters[id(node)] = [node.indices] if is_elongated or id(node) in leaf_ids else subclusters
    return sorted(clusters[id(root)], key=len, reverse=True) or [root.indices]


def _find_split(
    X: Array, forced_axes: Array, assume_spherical: bool, can_force: bool
) -> Split | None:
    """Return the best split of `X`, or None if its rows form one cluster."""
    n, d = X.shape
    if assume_spherical:
        subsample = subsample_rows(X, CENTER_SAMPLE_ROWS)
        center = compute_column_medians(subsample)
        Z = scale_to_float32(X, center, _compute_unit(compute_row_norms(subsample - center)))
    else:
        center, scale = compute_robust_scale(subsample_rows(X, COLUMN_SAMPLE_ROWS))
        Z = scale_to_float32(X, center, np.where(scale > 0, scale, np.inf))
    norms = compute_row_norms(Z)
    if n < 4 or not norms.any():
        return None
    is_outlier = find_norm_outliers(norms, d)
    if is_outlier.any():
        mask = None
        # The outlier threshold may divide a cluster. If clusters are spherical, EM merges it again.
        if not assume_spherical and is_outlier.sum() >= MIN_OUTLIERS_TO_REFINE:
            log_norms = np.log1p(norms)[None]
            mask = _split_if_bimodal(log_norms, score_splits(log_norms))
        has_evidence = bool(is_outlier.mean() > MAX_TAIL_PROPORTION)
        return Split(is_outlier if mask is None else mask, has_evidence)
    clipped = clip_row_norms(Z, norms)
    clipped /= _compute_unit(norms)
    clipped -= np.ones(n, Z.dtype) @ clipped / n
    eigenvalues, axes = compute_top_eigenpairs(clipped)
    if d <= MAX_FULL_COVARIANCE_COLUMNS and not len(forced_axes):
        # Standardizing a column hides its clusters from the eigenvectors.
        axes = np.vstack([axes, np.eye(d, dtype=axes.dtype)])
    projections = np.vstack([axes @ Z.T, norms])
    scores = score_splits(projections)
    mask = _split_if_bimodal(projections, scores)
    if mask is None and not assume_spherical and d > MAX_FULL_COVARIANCE_COLUMNS:
        mask = _split_if_bimodal(Z.T, score_splits(subsample_rows(Z, COLUMN_SAMPLE_ROWS).T))
    if mask is None and assume_spherical and n >= MIN_ROWS_PER_COLUMN * d:
        skewed_projection = (Z @ find_skewed_direction(clipped))[None]
        mask = _split_if_bimodal(skewed_projection, score_splits(skewed_projection))
    if mask is not None:
        return Split(mask, has_evidence=True)
    if not can_force or not len(eigenvalues):
        return None
    excess_gain = scores.compute_excess_gain()[:-1]  # The last projection, the norm, has no axis.
    max_relative_eigenvalue = MAX_EIGENVALUE_RATIO * compute_noise_eigenvalue(n, d)
    is_spherical = eigenvalues[0] <= max_relative_eigenvalue * np.vdot(clipped, clipped) / (n * d)
    if is_spherical and excess_gain.max() <= 0:
        return None
    objective = excess_gain if is_spherical else scores.compute_gain(FORCED_SPLIT_PENALTY)[:-1]
    # A forced split truncates a Gaussian along its axis, so only unsplit axes give evidence.
    is_unsplit = compute_row_norms(axes @ np.linalg.qr(forced_axes.T)[0]) < MAX_AXIS_OVERLAP
    has_evidence = bool((excess_gain[is_unsplit] > 0).any())
    forced_axis = axes[objective.max(axis=1).argmax()]
    return Split(_split_at_maximum(projections, scores, objective), has_evidence, forced_axis)


def _compute_unit(norms: Array) -> float:
    """Return a power of 2 near the median of `norms`, or 1 if that median is 0.

    Dividing by it is exact, and keeps a subset of any scale within the range of float32.
    """
    median = np.partition(norms, len(norms) // 2)[len(norms) // 2]
    return math.ldexp(1, math.frexp(median)[1])


def _split_if_bimodal(projections: Array, scores: SplitScores) -> Mask | None:
    """Flag the rows below the split of largest gain. Return None if no projection is bimodal."""
    if not scores.is_bimodal():
        return None
    return _split_at_maximum(projections, scores, scores.compute_gain())


def _split_at_maximum(projections: Array, scores: SplitScores, objective: Array) -> Mask:
    """Flag the rows below the split that maximizes `objective`, (n_projections, n_splits)."""
    j, k = np.unravel_index(objective.argmax(), objective.shape)
    return np.asarray(projections[j] <= scores.sorted_projections[j, k : k + 2].mean())
