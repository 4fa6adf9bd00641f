"""Tournament pruning (Fact 4.4), with the univariate estimator in each pairwise test."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._data.retained_sample import RetainedSample
from .._data.subsampling import subsample_rows
from .._robust.inlier_model import fit_column_inliers
from .._robust.robust_scale import compute_robust_scale
from .._robust.warm_start import WARM_START_ROWS, compute_min_inlier_proportion
from .._typing import Array
from .model_check import is_gaussian_compatible
from .univariate import UnivariateAssumptions, estimate_univariate_mean

# Candidates closer than this, in sd, are duplicates.
DUPLICATE_TOLERANCE = 1e-6
# In sd. No mechanism within epsilon = 0.85 biases the observed mean by this much.
MAX_BIAS = 0.75


def select_candidate(
    candidates: Array, sample: RetainedSample, assumptions: UnivariateAssumptions
) -> int:
    """Return the index of the winner among `candidates` (n_candidates, n_features)."""
    center, scale = compute_robust_scale(subsample_rows(sample.X, WARM_START_ROWS))
    scale = np.where(scale > 0, scale, np.inf)

    def standardize(X: Array) -> Array:
        return np.asarray(np.nan_to_num((X - center) / scale).clip(-1e100, 1e100))

    Z = standardize(sample.X)
    min_proportion = compute_min_inlier_proportion(assumptions.epsilon)

    def estimate_mean(direction: Array, pair: Array) -> tuple[float, float]:
        """Estimate the mean of one candidate's inliers: the Gaussian set, or else the larger.

        A point mass, such as a sentinel value, does not count as Gaussian.
        """
        values = Z @ direction
        subsample = subsample_rows(values, WARM_START_ROWS)
        model = fit_column_inliers(np.c_[subsample, subsample], pair, min_proportion, len(Z))
        is_inlier = abs(values[:, None] - model.center) <= model.threshold * model.sd
        larger, smaller = sorted((values[mask] for mask in is_inlier.T), key=len, reverse=True)
        inliers = larger if len(larger) else values
        if (
            0 < len(smaller) < len(larger)
            and not (np.ptp(larger) and is_gaussian_compatible(larger, assumptions))
            and is_gaussian_compatible(smaller, assumptions)
        ):
            inliers = smaller
        max_bias = MAX_BIAS * float(inliers.std())
        if np.ptp(pair) > 2 * max_bias:
            return float(inliers.mean()), max_bias  # This decides the test at a much lower cost.
        n_missing = None if assumptions.n_missing is None else sample.n_rows - len(inliers)
        return estimate_univariate_mean(inliers, replace(assumptions, n_missing=n_missing)), 0.0

    return compare_candidates(standardize(candidates), estimate_mean)


def compare_candidates(
    candidates: Array, estimate_mean: Callable[[Array, Array], tuple[float, float]]
) -> int:
    """Return the index of the winner among standardized `candidates` (n_candidates, n_features).

    Each test projects on the line through two candidates. `estimate_mean` takes its direction and
    the pair's projections, and returns the projected mean and an error bound. The candidate with
    the smallest maximum error over all tests wins once it has been compared with every other. Its
    distance to the mean is at most three times the best candidate's, plus twice the test's error.
    """
    max_errors = np.zeros(len(candidates))
    is_compared = np.eye(len(candidates), dtype=bool)
    while True:
        i = int(max_errors.argmin())
        if is_compared[i].all():
            return i
        remaining = np.flatnonzero(~is_compared[i])
        j = remaining[max_errors[remaining].argmin()]
        is_compared[i, j] = is_compared[j, i] = True
        difference = candidates[i] - candidates[j]
        distance = np.linalg.norm(difference)
        if distance > DUPLICATE_TOLERANCE:
            direction = difference / distance
            projections = candidates @ direction
            estimate, error_bound = estimate_mean(direction, projections[[i, j]])
            max_errors = np.maximum(max_errors, abs(projections - estimate) - error_bound)
