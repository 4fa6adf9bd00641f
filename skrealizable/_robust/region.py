"""The reweighting step: grow the inlier region from the rows that the spectral filter retained.

The filter assumes Gaussian inliers, so it also trims the natural tails of real data. With the
current inliers' mean m, sds S and correlation matrix R, a row x becomes an inlier if

    |(R + CORRELATION_RIDGE I)^(-1/2) S^(-1) (x - m)| <= sqrt(d) + INLIER_THRESHOLD,

and if the same holds, with d = 1, along the direction of each of the filter's slabs. The moments
are then re-estimated. This restores natural tails iteratively, but not distant outliers.

It would also restore a nearby outlier cluster, so a slab keeps the filter's threshold fixed while

1. the rows outside it are concentrated, or have a mode of their own,
2. the inliers are Gaussian in the columns on which it mainly loads, and
3. they are Gaussian along it, with a tail probability far below the proportion of rows outside.

Likewise, while the inliers have Gaussian multivariate kurtosis, the ellipsoid has no ridge and its
boundary is the outlier threshold of a Gaussian sample.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from .._data.arrays import compute_row_norms, iter_chunk_slices
from .._data.rounding import MIN_GRID_STEPS
from .._data.subsampling import subsample_rows
from .._gaussian.whitening import Whitening
from .._typing import Array, Mask
from .inlier_model import RowInlierModel
from .projections import MIN_ROWS_PER_COLUMN
from .robust_scale import GAUSSIAN_NORM_SD, compute_norm_scale
from .spectral_filter import MAX_TAIL_RATIO, NUMERICAL_RIDGE, Slab

# In sd above the typical norm. A Gaussian row exceeds it with probability under 1e-8.
INLIER_THRESHOLD = 5.0
# Added to the diagonal of the correlation matrix, so that a derived column need not be linear.
CORRELATION_RIDGE = 0.1
# Mardia's kurtosis counts as Gaussian up to this many sd above its mean.
MAX_KURTOSIS_SCORE = 3.0
# Iteration limit, and the proportion of rows added in one iteration that counts as convergence.
MAX_ITER, TOLERANCE = 30, 1e-4
# An outlier cluster's 90th percentile minus its median, in inlier sd. A Gaussian's is 1.3 sd.
MAX_CLUSTER_SPREAD = 1.5
# Bins outside a slab, in inlier sd, and the z-score by which a mode must exceed a nearer bin.
MODE_BIN_EDGES, MIN_MODE_SCORE = np.arange(0, 2 * INLIER_THRESHOLD, 0.5), 3.0
# Size limits of the normality test: its subsample, and the points at which it compares the CDFs.
NORMALITY_SAMPLE_ROWS, N_CDF_POINTS = 2048, 64
# Lilliefors' 1% critical value for sqrt(n) times the Kolmogorov distance from a Gaussian.
LILLIEFORS_CRITICAL_VALUE = 1.03
# Added to the critical distance of a column and of a slab, for outliers that the filter retained.
COLUMN_CDF_TOLERANCE, SLAB_CDF_TOLERANCE = 0.01, 0.03
# Candidate ratios of a Gaussian's sd to its sd after truncation. Truncation at 1.5 sd gives 1.35.
TRUNCATION_SD_RATIOS = np.linspace(1, 1.35, 15)
# The threshold extends over a long tail in shells: the ratio of successive radii, and the largest
# proportion of the rows that one shell may add.
SHELL_RATIO, MAX_SHELL_PROPORTION = 1.5, 0.03


@dataclass(frozen=True)
class InlierRegion:
    """The intersection of an ellipsoid and slabs, which bound |x . weights - midpoint|."""

    ellipsoid: RowInlierModel
    weights: Array  # (n_slabs, n_features)
    midpoints: Array  # (n_slabs,)
    is_fixed: Mask  # A fixed slab's bound is 1. The others are in sd, and use `threshold`.
    threshold: float = INLIER_THRESHOLD  # The largest distance of an inlier.

    def compute_distances(self, X: Array) -> Array:
        """Return each row's largest distance over the ellipsoid and the slabs, (n_samples,)."""
        distances = np.empty(len(X))
        for chunk in iter_chunk_slices(*X.shape):
            deviations = abs(X[chunk] @ self.weights.T - self.midpoints)
            slab_distances = np.where(self.is_fixed, self.threshold * deviations, deviations - 1)
            ellipsoid_distances = self.ellipsoid.compute_distances(X[chunk])
            distances[chunk] = np.hstack([ellipsoid_distances, slab_distances]).max(axis=1)
        return distances


def fit_inlier_region(
    X: Array, is_inlier: Mask, slabs: list[Slab], gaussian_threshold: float
) -> InlierRegion:
    """Fit the region to `is_inlier`, add the rows inside it, and repeat until convergence.

    `X` is in units of each column's median nonzero deviation. That is the lower limit for its sd:
    the filter may retain only one value of a binary column, or the zeros of a zero-inflated one.
    `gaussian_threshold` is the outlier threshold, in sd, for a Gaussian sample of the full size.
    """
    weights = np.reshape([slab.weights for slab in slabs], (len(slabs), X.shape[1]))
    midpoints = np.array([slab.midpoint for slab in slabs])
    projections = X @ weights.T - midpoints
    n_varying = int(np.count_nonzero(np.any(X[0] != X, axis=0)))
    is_fixed = np.ones(len(slabs), bool)
    for _ in range(MAX_ITER):
        inliers = X[is_inlier]
        sd = np.maximum(inliers.std(axis=0), 1)
        loadings = (weights * sd) ** 2
        ellipsoid = _fit_ellipsoid(inliers, sd, n_varying, gaussian_threshold)
        if is_fixed.any():
            # Rows at twice the threshold stay outliers anyway, and would make a tail look bimodal.
            is_near = ellipsoid.compute_distances(X)[:, 0] < 2 * INLIER_THRESHOLD
            has_cluster = [_has_outlier_cluster(z) for z in projections[is_near][:, is_fixed].T]
            is_fixed[is_fixed] = has_cluster
        if is_fixed.any():
            is_fixed[is_fixed] = _flag_excess_tails(projections[:, is_fixed], is_inlier)
        if is_fixed.any():
            is_fixed = is_fixed & _flag_gaussian_loadings(inliers, loadings)
        variances = projections[is_inlier].var(axis=0) + CORRELATION_RIDGE * loadings.sum(axis=1)
        scales = np.where(is_fixed, 1, np.sqrt(variances))
        centers = midpoints + np.where(is_fixed, 0, projections[is_inlier].mean(axis=0))
        region = InlierRegion(ellipsoid, weights / scales[:, None], centers / scales, is_fixed)
        distances = region.compute_distances(X)
        is_added = ~is_inlier & (distances <= INLIER_THRESHOLD)
        if is_added.mean() <= TOLERANCE:
            break
        is_inlier = is_inlier | is_added
    return replace(region, threshold=extend_threshold(distances))


def extend_threshold(distances: Array) -> float:
    """Extend the threshold while shell counts decrease. Outliers raise one, or leave one at 0."""
    threshold = INLIER_THRESHOLD
    while True:
        n_inner, n_outer = np.histogram(distances, threshold * SHELL_RATIO ** np.arange(-1, 2))[0]
        if not 0 < n_outer <= min(float(n_inner), MAX_SHELL_PROPORTION * len(distances)):
            return threshold
        threshold *= SHELL_RATIO


def _fit_ellipsoid(X: Array, sd: Array, d: int, gaussian_threshold: float) -> RowInlierModel:
    """Fit a Mahalanobis distance to inliers `X` with `d` varying columns; diagonal if too few."""
    n = len(X)
    center = X.mean(axis=0)
    centered = X - center
    no_directions = X[:0]
    if n < MIN_ROWS_PER_COLUMN * X.shape[1]:
        whitener = 1 / sd
        norm_sd = compute_norm_scale(compute_row_norms(centered * whitener))[1] / GAUSSIAN_NORM_SD
        return RowInlierModel(center, whitener, no_directions, d**0.5, norm_sd)
    covariance = centered.T @ centered / n
    np.fill_diagonal(covariance, sd**2)
    whitener = Whitening.from_moments(center, covariance, ridge=NUMERICAL_RIDGE).whitening_matrix
    squared_norms = compute_row_norms(centered @ whitener) ** 2
    effective_rank = squared_norms.mean()
    null_kurtosis = effective_rank * (effective_rank + 2)
    max_kurtosis = null_kurtosis + MAX_KURTOSIS_SCORE * np.sqrt(8 * null_kurtosis / n)
    if np.mean(squared_norms**2) < max_kurtosis:
        # Out-of-sample rows have larger norms than the rows that estimated the covariance.
        typical_norm = np.sqrt(effective_rank * n / (n - d))
        norm_sd = GAUSSIAN_NORM_SD * gaussian_threshold / INLIER_THRESHOLD
        return RowInlierModel(center, whitener, no_directions, typical_norm, norm_sd)
    whitener = Whitening.from_moments(center, covariance, ridge=CORRELATION_RIDGE).whitening_matrix
    return RowInlierModel(center, whitener, no_directions, typical_norm=d**0.5)


def _has_outlier_cluster(projection: Array) -> bool:
    """Return whether the values outside [-1, 1] are concentrated or have a mode, unlike a tail."""
    inliers = projection[abs(projection) <= 1]
    exceedances = abs(projection[abs(projection) > 1]) - 1
    sd = inliers.std() if len(inliers) else 0.0
    if not len(exceedances) or not sd:
        return False
    median, upper_decile = np.quantile(exceedances, [0.5, 0.9])
    counts = np.histogram(exceedances / sd, MODE_BIN_EDGES)[0]
    min_counts = np.minimum.accumulate(counts)
    has_mode = (counts - min_counts > MIN_MODE_SCORE * np.sqrt(counts + min_counts)).any()
    return bool(has_mode or upper_decile - median < max(median, MAX_CLUSTER_SPREAD * sd))


def _flag_gaussian_loadings(X: Array, loadings: Array) -> Mask:
    """Flag the slabs whose squared `loadings`, (n_slabs, d), fall mainly on Gaussian columns.

    The projection alone cannot tell: any linear combination is nearly Gaussian around its center.
    """
    columns = subsample_rows(X, NORMALITY_SAMPLE_ROWS).T
    is_gaussian = ~np.isnan([_fit_gaussian_sd(column, COLUMN_CDF_TOLERANCE) for column in columns])
    return np.asarray(loadings @ is_gaussian > loadings @ ~is_gaussian)


def _flag_excess_tails(projections: Array, is_inlier: Mask) -> Mask:
    """Flag the `projections`, (n, n_slabs), with Gaussian inliers and too many rows outside."""
    means = projections[is_inlier].mean(axis=0)
    sds = np.array([_fit_gaussian_sd(z, SLAB_CDF_TOLERANCE) for z in projections[is_inlier].T])
    is_heavy_above = (projections > 1).mean(axis=0) > MAX_TAIL_RATIO * ndtr((means - 1) / sds)
    is_heavy_below = (projections < -1).mean(axis=0) > MAX_TAIL_RATIO * ndtr((-1 - means) / sds)
    return np.asarray(is_heavy_above | is_heavy_below)


def _fit_gaussian_sd(values: Array, cdf_tolerance: float) -> float:
    """Return the sd of a Gaussian that fits `values` when truncated to their range, or NaN."""
    values = subsample_rows(values, NORMALITY_SAMPLE_ROWS)
    grid, counts = np.unique(values, return_counts=True)
    if len(grid) <= MIN_GRID_STEPS:
        return np.nan
    empirical_cdf = (counts.cumsum() - counts / 2) / len(values)
    low, high = grid[[0, -1]] + (grid[[0, -1]] - grid[[1, -2]]) / 2
    rank_step = max(len(grid) // N_CDF_POINTS, 1)  # The CDFs are compared at evenly spaced ranks.
    grid, empirical_cdf = grid[::rank_step], empirical_cdf[::rank_step]
    sds = TRUNCATION_SD_RATIOS * values.std()
    cdfs = ndtr((np.r_[low, grid, high] - values.mean()) / sds[:, None])
    truncated_cdfs = (cdfs[:, 1:-1] - cdfs[:, :1]) / (cdfs[:, -1:] - cdfs[:, :1])
    distances = abs(truncated_cdfs - empirical_cdf).max(axis=1)
    if distances.min() > LILLIEFORS_CRITICAL_VALUE / len(values) ** 0.5 + cdf_tolerance:
        return np.nan
    return float(sds[distances.argmin()])
