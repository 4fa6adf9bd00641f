"""Goodness-of-fit tests of one column against a Gaussian under realizable contamination."""

from dataclasses import replace

import numpy as np

from .._data.subsampling import subsample_rows
from .._robust.robust_scale import compute_outlier_threshold
from .._typing import Array
from .histogram import COARSE_BINS_PER_SD, count_fine_bins, standardize
from .likelihood import fit_band
from .normality import compute_correction_weight
from .univariate import (
    MAX_DISCRETE_VALUES,
    MAX_EPSILON,
    MIN_ROWS,
    REJECTION_LEVEL,
    UnivariateAssumptions,
    fit_univariate,
)

# A size limit, over all columns, on the values in a preliminary normality test, which most pass.
MAX_PRETEST_VALUES = 2**18


def is_gaussian_compatible(
    values: Array, assumptions: UnivariateAssumptions, sd: float | None = None
) -> bool:
    """Return whether a Gaussian fits `values` under some mechanism, or they are too few to test.

    Selection on a linear combination leaves each column smoothly skewed. So unlike
    `fit_univariate`, this does not reject a column because a skewed population fits it as well.
    """
    if len(values) < MIN_ROWS:
        return True
    subsample = subsample_rows(values, max(MAX_PRETEST_VALUES // assumptions.n_tests, 4096))
    counts = count_fine_bins(standardize(subsample, sd)[0], COARSE_BINS_PER_SD)
    is_continuous = np.count_nonzero(counts) > MAX_DISCRETE_VALUES
    if is_continuous and not compute_correction_weight(counts, sd is not None, assumptions.n_tests):
        return True
    z, _, scale = standardize(values, sd)
    if not scale:
        return True
    histogram = assumptions.make_histogram(count_fine_bins(z))
    if histogram.n_distinct <= MAX_DISCRETE_VALUES:
        return fit_univariate(histogram, assumptions).is_gaussian
    if assumptions.n_missing == 0:
        epsilon = 0.0
    elif assumptions.n_missing is None and assumptions.is_minimax:
        # If n_missing is unknown, every distribution fits under epsilon = 1.
        epsilon = max(MAX_EPSILON, assumptions.epsilon or 0)
    else:
        epsilon = 1.0
    _, p_value = fit_band(histogram, epsilon, sd is not None)
    return p_value >= REJECTION_LEVEL / assumptions.n_tests


def compute_population_radius(
    z: Array, threshold: float, assumptions: UnivariateAssumptions
) -> float:
    """Return the largest abs(z) of a Gaussian that explains values beyond `threshold`; else 0.

    `z` is standardized by the inliers. Selection within epsilon can make those much narrower than
    the population, whose remaining tails then look like outliers.
    """
    if assumptions.epsilon is None or not assumptions.is_minimax:
        return 0.0
    n_missing = assumptions.n_missing
    n_rows = len(z) / (1 - assumptions.epsilon) if n_missing is None else len(z) + n_missing
    n_inliers = np.count_nonzero(abs(z) <= threshold)
    # The population's density is at least the inliers', so its sd is at most n_rows / n_inliers.
    values = z[abs(z) * n_inliers <= threshold * n_rows]
    if len(values) == n_inliers or not n_inliers:
        return 0.0
    if n_missing is not None:
        assumptions = replace(assumptions, n_missing=n_missing + len(z) - len(values))
    standardized, center, scale = standardize(values)
    histogram = assumptions.make_histogram(count_fine_bins(standardized))
    profile, p_value = fit_band(histogram, assumptions.compute_initial_epsilon(len(values)), False)
    if p_value < REJECTION_LEVEL:
        return 0.0
    mean, sd, _ = profile.compute_center()
    return abs(center + scale * mean) + compute_outlier_threshold(len(z)) * scale * sd
