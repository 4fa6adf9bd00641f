"""Detection of sentinel values such as -999: a minority of a column beyond a gap in one tail.

In a tail with finite variance, the k-th largest deviation from the median is r times the next with
probability r^(-2k). A gap is a significant ratio at a deviation that is too large for a Gaussian.

If the next value is the median itself, as in a constant column, the ratio is undefined. The
minority may then be an indicator's rare level or the positive part of a zero-inflated column, so it
counts as a sentinel only if it is concentrated, too distant for a category code, and either rare or
far beyond the column's other values.
"""

import numpy as np
from scipy.special import ndtri

from .._data.arrays import compute_column_extremes
from .._data.subsampling import subsample_rows
from .._typing import Array, Mask
from .outlier_screen import MAX_OUTLIER_PROPORTION
from .robust_scale import compute_outlier_threshold, compute_robust_scale

# Size limit: the subsample for a column's median and scale.
COLUMN_SAMPLE_ROWS = 2048
# The ratio at a gap must be significant at this level, and exceed those of small counts.
GAP_LEVEL, MIN_GAP_RATIO = 1e-3, 3.0
# Levels up to this far apart are category codes: 0/1, -1/1, 0/100 or a standardized indicator.
MAX_CODE_DIFFERENCE = 100.0


def find_sentinel_bounds(X: Array) -> Array:
    """Return each column's lower and upper limit for values that are not sentinels, (2, d)."""
    center, scale, is_tied = _compute_lower_scales(subsample_rows(X, COLUMN_SAMPLE_ROWS))
    if (is_degenerate := np.isnan(scale)).any():
        center[is_degenerate], scale[is_degenerate], _ = _compute_lower_scales(X[:, is_degenerate])
    threshold = compute_outlier_threshold(len(X))
    limits = threshold * scale
    # A rescaled table has rescaled codes, so the limit grows with the continuous columns' scale.
    typical_limit = np.median(limits[~is_tied]) if not is_tied.all() else 0.0
    code_limit = max(MAX_CODE_DIFFERENCE, MIN_GAP_RATIO * float(typical_limit))
    max_deviations = abs(compute_column_extremes(X) - center)
    has_tail = max_deviations > np.where(is_tied, np.fmin(limits, code_limit), limits)
    bounds = np.full((2, len(center)), np.inf)
    for j in np.flatnonzero(has_tail.any(axis=0)):
        values = np.sort(X[:, j] - center[j])
        values = values[: np.searchsorted(values, np.nan)]
        max_count = (len(values) - 1) // 2
        tails = [-values[values < 0], values[values > 0][::-1]]
        counts = []
        for tail in tails:
            is_rare = len(tail) <= MAX_OUTLIER_PROPORTION * len(values)
            min_distance = code_limit if is_rare else max(code_limit, limits[j])
            counts.append(_count_sentinels(tail, limits[j], min_distance, threshold))
        for side, (tail, count) in enumerate(zip(tails, counts, strict=True)):
            if count and sum(counts) <= max_count:
                bounds[side, j] = tail[count - 1] / 2
    return np.asarray(center + bounds * [[-1], [1]])


def flag_sentinels(X: Array, bounds: Array) -> Mask:
    """Return the mask of the values of `X` outside `bounds`."""
    return np.asarray((bounds[0] > X) | (bounds[1] < X))


def mask_sentinels(X: Array, bounds: Array | None) -> Array:
    """Return `X` with NaN in place of the values outside `bounds`; `X` itself if it is None."""
    return X if bounds is None else np.where(flag_sentinels(X, bounds), np.nan, X)


def _compute_lower_scales(X: Array) -> tuple[Array, Array, Mask]:
    """Return each column's median, a low estimate of its sd, and whether most values are tied.

    The sd is NaN in a constant column. It uses the lower quartile of the nonzero deviations, which,
    unlike their median, stays bounded as the proportion of sentinels approaches 1/2.
    """
    with np.errstate(invalid="ignore"):
        center, scale = compute_robust_scale(X)
    deviations = np.sort(abs(X - center).T, axis=1)
    tie_counts = np.count_nonzero(deviations == 0, axis=1)
    counts = np.count_nonzero(deviations > 0, axis=1)
    # The rank is raised by about two standard errors, so that a small sample has no spurious gap.
    ranks = tie_counts + np.minimum(counts // 4 + np.sqrt(counts), counts - 1).astype(int)
    quartiles = deviations[np.arange(len(center)), ranks]
    scale = np.where(counts > 0, np.minimum(scale, quartiles / ndtri(0.625)), np.nan)
    return center.astype(np.float64), scale, tie_counts >= counts


def _count_sentinels(tail: Array, limit: float, min_distance: float, threshold: float) -> int:
    """Return how many of the descending, positive deviations in `tail` precede its last gap."""
    counts = 1 + np.flatnonzero(tail[:-1] > np.maximum(limit, MIN_GAP_RATIO * tail[1:]))
    is_significant = tail[counts - 1] > GAP_LEVEL ** (-0.5 / counts) * tail[counts]
    count = int(counts[is_significant].max(initial=0))
    if len(tail) and tail[-1] > max(min_distance, threshold * (tail[count] - tail[-1])):
        return len(tail)
    return count
