"""Robust estimates of location and scale, and outlier thresholds for values and row norms."""

import numpy as np
from scipy.special import ndtri

from .._typing import Array, Mask

# The sd of the norm of a standard Gaussian vector in high dimension.
GAUSSIAN_NORM_SD = 0.7
# Probability that the maximum of n Gaussian values exceeds the threshold, before the margin.
OUTLIER_LEVEL = 0.01
# Added to the threshold, in sd. Selection shrinks the inliers' sd, and so inflates tail scores.
THRESHOLD_MARGIN = 1.0


def compute_column_medians(X: Array) -> Array:
    """Return the median of each column's observed values. SciPy's takes three times as long."""
    sorted_columns = np.sort(np.ascontiguousarray(X.T), axis=1)
    j = np.arange(X.shape[1])
    counts = np.full(len(sorted_columns), len(X))
    if np.isnan(sorted_columns[:, -1]).any():
        counts -= np.isnan(sorted_columns).sum(axis=1)
    return np.asarray((sorted_columns[j, (counts - 1) // 2] + sorted_columns[j, counts // 2]) / 2)


def compute_robust_scale(X: Array) -> tuple[Array, Array]:
    """Return each column's median and normalized median absolute deviation (MAD).

    The mean absolute deviation replaces a MAD of 0, so only a constant column has scale 0.
    """
    center = compute_column_medians(X)
    deviations = np.abs(X.T - center[:, None], order="C")
    scale = compute_column_medians(deviations.T) / ndtri(0.75)
    is_tied = scale == 0
    if is_tied.any():
        scale[is_tied] = np.nanmean(deviations[is_tied], axis=1) * np.sqrt(np.pi / 2)
    return center, scale


def clip_row_norms(Z: Array, norms: Array) -> Array:
    """Shrink the centered rows `Z` so that their `norms` are at most 2 sd above the median.

    Otherwise a single row from a heavy tail could create or mask a principal direction.
    """
    max_norm = np.median(norms) * (1 + 2 / _compute_chi_median(Z.shape[1]))
    return np.asarray(Z * (max_norm / np.maximum(norms, max_norm).clip(1e-30))[:, None])


def compute_outlier_threshold(n_samples: int) -> float:
    """Return a standard score that none of `n_samples` Gaussian values is likely to exceed."""
    return float(THRESHOLD_MARGIN - ndtri(OUTLIER_LEVEL / n_samples))


def compute_norm_scale(norms: Array) -> tuple[float, float]:
    """Return the median and a robust sd of the `norms` of standardized Gaussian rows."""
    low, median, high = np.sort(norms)[(len(norms) - 1) * np.array([1, 5, 9]) // 10]
    # Outliers can inflate the upper decile, so the lower decile caps the estimate.
    return median, max(GAUSSIAN_NORM_SD, min(high - median, 3 * (median - low)) / ndtri(0.9))


def find_norm_outliers(norms: Array, n_features: int) -> Mask:
    """Flag the row `norms` that are too large for a spherical Gaussian of any scale."""
    scale = np.median(norms) / _compute_chi_median(n_features)
    if not scale:
        return np.asarray(norms > 0)
    median, sd = compute_norm_scale(norms / scale)
    return np.asarray(norms > scale * (median + sd * compute_outlier_threshold(len(norms))))


def _compute_chi_median(d: int) -> float:
    """Return the median norm of a standard Gaussian vector in `d` dimensions (Wilson-Hilferty)."""
    return float(np.sqrt(d * (1 - 2 / (9 * d)) ** 3))
