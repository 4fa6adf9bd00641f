"""Spectral filtering (Diakonikolas et al. 2017): remove a minority of outliers.

Outliers that shift the mean must increase the variance along some direction. Each iteration removes
the rows whose norm is too large for a Gaussian, and trims heavy tails along the top eigenvectors,
until the top eigenvalue is at most the (1 + sqrt(d / n))^2 that sampling noise gives.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from .._data.arrays import compute_row_norms, scale_to_float32
from .._data.subsampling import subsample_rows
from .._gaussian.whitening import Whitening
from .._typing import Array, Mask
from .projections import (
    MIN_ROWS_PER_COLUMN,
    compute_noise_eigenvalue,
    compute_top_eigenpairs,
    find_skewed_direction,
)
from .robust_scale import clip_row_norms, compute_robust_scale, find_norm_outliers

# Filtering stops once the top eigenvalue is at most this multiple of the noise eigenvalue.
MAX_EIGENVALUE_RATIO = 1.05
# A tail is trimmed if its count exceeds this multiple of a Gaussian's, so that most removed rows
# are outliers, by this many sd of the count.
MAX_TAIL_RATIO, MIN_TAIL_SCORE = 2.0, 4.0
# Candidate trimming thresholds, in sd.
THRESHOLD_GRID = np.arange(1, 8, 0.125)
# Thresholds from here up remove under 1% of the inliers, so all are applied at once. A lower one
# that removes more is applied alone: a large outlier cluster makes the inliers' tails look heavy.
MIN_CONSERVATIVE_THRESHOLD = 2.75
# Subsample size for medians: at least this many rows, and at least this proportion of them.
MIN_SAMPLE_ROWS, MIN_SAMPLE_PROPORTION = 2048, 1 / 16
# Added to each variance. It exceeds float32's rounding error, so duplicated columns are harmless.
NUMERICAL_RIDGE = 1e-3
# Iteration limit. Each iteration trims up to five directions.
MAX_ITER = 40


@dataclass(frozen=True)
class Slab:
    """The rows x that one trimming step retains: those with |x . weights - midpoint| <= 1."""

    weights: Array  # (n_features,)
    midpoint: float


@dataclass(frozen=True)
class HeavyTail:
    """A tail of one projection that contains too many rows for a Gaussian."""

    slab: Slab
    is_outlier: Mask  # The rows outside `slab`, (n_samples,).
    excess_count: float  # The number of rows in the tail minus the number allowed.
    is_conservative: bool  # Whether the threshold is at least MIN_CONSERVATIVE_THRESHOLD.


def run_spectral_filter(X: Array, min_inliers: float) -> tuple[Mask, list[Slab]]:
    """Return a mask of more than `min_inliers` inliers, and the slabs that were applied."""
    indices = np.arange(len(X))
    slabs: list[Slab] = []
    for _ in range(MAX_ITER):
        is_norm_outlier, tails = _find_outliers(X if len(indices) == len(X) else X[indices])
        is_outlier = np.any([is_norm_outlier, *(tail.is_outlier for tail in tails)], axis=0)
        if not is_outlier.any() or len(indices) - is_outlier.sum() <= min_inliers:
            break
        indices = indices[~is_outlier]
        slabs += [tail.slab for tail in tails]
    return np.bincount(indices, minlength=len(X)) > 0, slabs


def is_outlier_free(X: Array) -> bool:
    """Return whether the filter would retain every row, at the cost of one iteration."""
    is_norm_outlier, tails = _find_outliers(X)
    return not is_norm_outlier.any() and not tails


def _find_outliers(X: Array) -> tuple[Mask, list[HeavyTail]]:
    """Return a mask of the norm outliers, and the tails to trim in one iteration."""
    n = len(X)
    center, scale = _estimate_robust_scale(X)
    d = int(np.count_nonzero(scale))
    if n < 4 or not d:
        return np.zeros(n, bool), []
    scale = np.where(scale > 0, scale, np.inf)
    Z = scale_to_float32(X, center, scale)
    norms = compute_row_norms(Z)
    is_norm_outlier = find_norm_outliers(norms, d)
    clipped = clip_row_norms(Z, norms) if is_norm_outlier.any() else Z
    clipped = clipped - np.ones(n, Z.dtype) @ clipped / n
    eigenvalues, axes = compute_top_eigenpairs(clipped)
    max_eigenvalue = MAX_EIGENVALUE_RATIO * compute_noise_eigenvalue(n, d)
    if not len(axes) or (not is_norm_outlier.any() and eigenvalues[0] <= max_eigenvalue):
        return is_norm_outlier, []
    tails = _find_heavy_tails(axes @ Z.T, axes / scale, center)
    has_clear_outliers = is_norm_outlier.any() or any(tail.is_conservative for tail in tails)
    if n >= MIN_ROWS_PER_COLUMN * d and not has_clear_outliers:
        # The inliers' own covariance can mask an outlier cluster, so whiten and search again.
        whitening = Whitening.from_moments(center, clipped.T @ clipped / n, ridge=NUMERICAL_RIDGE)
        whitener = whitening.whitening_matrix.astype(Z.dtype)
        whitened = clipped @ whitener
        is_norm_outlier = find_norm_outliers(compute_row_norms(whitened), d)
        skewed_axis = (whitener @ find_skewed_direction(whitened))[None]
        tails += _find_heavy_tails(skewed_axis @ Z.T, skewed_axis / scale, center)
    heaviest_tail = max(tails, key=lambda tail: tail.excess_count, default=None)
    if heaviest_tail is None or heaviest_tail.is_conservative or is_norm_outlier.any():
        return is_norm_outlier, [tail for tail in tails if tail.is_conservative]
    return is_norm_outlier, [heaviest_tail]


def _find_heavy_tails(projections: Array, weights: Array, center: Array) -> list[HeavyTail]:
    """Return the heavy tails on either side of `projections` = weights @ (X - center).T."""
    tails = []
    for z, w in zip([*projections, *-projections], [*weights, *-weights], strict=True):
        threshold, excess_count, is_conservative = _select_threshold(z, z)
        if not excess_count:
            continue
        # A large outlier cluster inflates the sd. Refitted without the tail, a conservative
        # threshold may remove the rest of the cluster.
        refit_threshold, refit_count, refit_is_conservative = _select_threshold(
            z, z[z <= threshold]
        )
        if refit_count and refit_is_conservative:
            threshold, excess_count, is_conservative = refit_threshold, refit_count, True
        # Trimming a tail also removes inliers, so trim the other side symmetrically.
        median = np.median(z[z <= threshold])
        half_width = threshold - median
        slab = Slab(w / half_width, float((median + center @ w) / half_width))
        tails.append(HeavyTail(slab, abs(z - median) > half_width, excess_count, is_conservative))
    return tails


def _select_threshold(projection: Array, inliers: Array) -> tuple[float, float, bool]:
    """Maximize the excess count of the upper tail of `projection` over a Gaussian fit to `inliers`.

    Return the threshold, the excess count (0 unless significant), and whether it is conservative.
    """
    [median], [sd] = _estimate_robust_scale(inliers[:, None])
    thresholds = median + THRESHOLD_GRID * max(sd, 1e-20)
    tail = np.sort(projection[projection > thresholds[0]])
    allowed_counts = MAX_TAIL_RATIO * len(inliers) * ndtr(-THRESHOLD_GRID)
    excess_counts = len(tail) - np.searchsorted(tail, thresholds) - allowed_counts
    is_heavy = (excess_counts > MIN_TAIL_SCORE * np.sqrt(allowed_counts) + 2).any()
    k = excess_counts.argmax()
    is_conservative = THRESHOLD_GRID[k] >= MIN_CONSERVATIVE_THRESHOLD
    return thresholds[k], excess_counts[k] if is_heavy else 0.0, is_conservative


def _estimate_robust_scale(X: Array) -> tuple[Array, Array]:
    """Return each column's median and robust sd, from a subsample of `X`."""
    subsample_size = max(MIN_SAMPLE_ROWS, int(MIN_SAMPLE_PROPORTION * len(X)))
    return compute_robust_scale(subsample_rows(X, subsample_size))
