"""The profile likelihood of a Gaussian for one histogram, maximized over the mechanism.

With counts N, M missing rows and bin probabilities P under the Gaussian, the log-likelihood is

    max sum N log p + M log(1 - sum p),  over  (1 - epsilon) P <= p <= P,

where p is the probability of falling in a bin and being observed. If the missing rows were dropped,
the last term is -sum N log(sum p). The constraint is Definition 1.1, applied to each bin.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtrc, softmax, xlogy

from .._typing import Array
from .histogram import Histogram

# Parameter bounds, in observed sd. Both suffice for every mechanism up to epsilon = 0.995.
MEAN_RANGE = (-6.0, 6.0)
LOG_SD_RANGE = (-0.8, 1.6)
# Points on each axis of the grid: with 15, each refinement shrinks it by a factor of about 5.
GRID_SIZE = 15
# A point whose deviance exceeds the minimum by this much has under 0.1% of the best one's weight.
NEGLIGIBLE_DEVIANCE = 14.0
# Enough to resolve the narrowest peak, of width 1 / sqrt(n), for any practical n.
MAX_REFINEMENTS = 12


@dataclass(frozen=True)
class Profile:
    """The profile deviance on a grid that contains all plausible Gaussians."""

    mean: Array  # All three have shape (n_points,).
    sd: Array
    deviance: Array

    @property
    def min_deviance(self) -> float:
        """The smallest deviance on the grid."""
        return float(self.deviance.min())

    def compute_center(self) -> tuple[float, float, float]:
        """Return the likelihood-weighted mean and sd, and the half-width of the plausible means.

        The likelihood has a plateau, so its maximizer is not unique.
        """
        weights = softmax(self.deviance / -2)
        mean = float(weights @ self.mean)
        sd = float(weights @ self.sd)
        # A uniform distribution of half-width w has sd w / sqrt(3).
        return mean, sd, float(np.sqrt(3 * weights @ (self.mean - mean) ** 2))


def maximize_observed_probabilities(histogram: Histogram, P: Array, epsilon: float) -> Array:
    """Return the maximum-likelihood p for each row of `P`; both are (n_gaussians, n_bins).

    The solution is clip(N / c, (1 - epsilon) P, P), where the Lagrange multiplier c is the root of
    a decreasing, piecewise linear function with a knot wherever a bin meets either bound.
    """
    counts = histogram.counts
    min_ratio = 1 - np.clip(epsilon, 1e-9, 1 - 1e-9)
    upper_knots = counts / P
    knots = np.concatenate([upper_knots, upper_knots / min_ratio], axis=1)
    order = np.argsort(knots, axis=1)
    rows = np.arange(len(knots))
    flat_order = order + knots.shape[1] * rows[:, None]
    # After each knot, the function is intercept + slope * c.
    slope = np.concatenate([-P, min_ratio * P], axis=1).take(flat_order).cumsum(axis=1)
    intercept = np.concatenate([counts, -counts]).take(order).cumsum(axis=1)
    if histogram.n_missing is None:  # The expected counts sum to n_observed.
        slope = -1 - slope
        intercept = histogram.n_observed - intercept
    else:  # p and the probability of a missing row sum to 1.
        intercept += histogram.n_missing
    segment = np.count_nonzero(intercept + slope * knots.take(flat_order) > 1e-3, axis=1) - 1
    c = np.maximum(-intercept[rows, segment] / slope[rows, segment], 1e-3)
    return np.asarray(np.clip(counts / c[:, None], min_ratio * P, P))


def compute_deviance(histogram: Histogram, log_likelihood: Array, p_observed: Array) -> Array:
    """Return each model's deviance from the saturated model.

    `log_likelihood` is sum N log p over the observed rows, and `p_observed` is sum p.
    """
    counts = histogram.counts
    n_missing = histogram.n_missing
    n = histogram.n_rows
    log_ratio = xlogy(counts, counts / n).sum() - log_likelihood
    if n_missing is None:
        log_ratio += n * np.log(p_observed)
    elif n_missing:
        log_ratio += n_missing * np.log(n_missing / n / (1 - p_observed).clip(1e-300))
    return np.asarray(2 * log_ratio)


def compute_band_deviance(histogram: Histogram, epsilon: float, mean: Array, sd: Array) -> Array:
    """Return each Gaussian's deviance, minimized over p in the band [(1 - `epsilon`) P, P]."""
    P = histogram.compute_bin_probabilities(mean, sd)
    p = maximize_observed_probabilities(histogram, P, epsilon)
    return compute_deviance(histogram, np.log(p) @ histogram.counts, p.sum(axis=1))


def compute_deviance_p_value(deviance: float, degrees_of_freedom: float) -> float:
    """Return the p-value of the chi-squared goodness-of-fit test."""
    return float(chdtrc(max(degrees_of_freedom, 1), max(deviance, 0)))


def fit_band(histogram: Histogram, epsilon: float, is_sd_known: bool) -> tuple[Profile, float]:
    """Return the profile over all mechanisms within `epsilon`, and the p-value of its best fit.

    The test has one degree of freedom for each bin with an active constraint, unless nearly empty.
    """
    profile = compute_profile(partial(compute_band_deviance, histogram, epsilon), is_sd_known)
    best_index = profile.deviance.argmin()
    P = histogram.compute_bin_probabilities(profile.mean[best_index], profile.sd[best_index])
    p = maximize_observed_probabilities(histogram, P[None], epsilon)[0]
    is_active = np.isclose(p / P, 1) | np.isclose(p / P, 1 - epsilon)
    is_nonempty = p * histogram.n_rows + histogram.counts > 1
    degrees_of_freedom = int(np.count_nonzero(is_active & is_nonempty))
    return profile, compute_deviance_p_value(profile.min_deviance, degrees_of_freedom)


def compute_profile(objective: Callable[[Array, Array], Array], is_sd_known: bool) -> Profile:
    """Refine a grid around the minima of the deviance `objective(mean, sd)`. A known sd is 1."""
    bounds = np.transpose([MEAN_RANGE, (0, 0) if is_sd_known else LOG_SD_RANGE])
    axis = np.linspace(0, 1, 3 * GRID_SIZE if is_sd_known else GRID_SIZE)
    unit_grid = np.stack(np.meshgrid(axis, [0.0] if is_sd_known else axis), axis=-1).reshape(-1, 2)
    low, high = bounds / 4  # Most fits lie in this box, and the grid expands for the others.
    for _ in range(MAX_REFINEMENTS):
        points = low + unit_grid * (high - low)
        mean = points[:, 0]
        sd = np.exp(points[:, 1])
        deviances = objective(mean, sd)
        # Keep at least four points: a narrow ridge can pass between the points of a coarse grid.
        max_deviance = max(deviances.min() + NEGLIGIBLE_DEVIANCE, np.partition(deviances, 3)[3])
        plausible = points[deviances <= max_deviance]
        width = high - low
        spacing = width * axis[1]
        box = np.clip([plausible.min(axis=0) - spacing, plausible.max(axis=0) + spacing], *bounds)
        is_narrower = box[1] - box[0] < 0.6 * width
        exceeds_grid = (box[0] < low - spacing / 2) | (box[1] > high + spacing / 2)
        if not (is_narrower | exceeds_grid).any():
            break
        # On each side where the box exceeds the grid, extend it by half of the grid's width.
        extension = exceeds_grid * width / 2
        box[0] -= extension * (box[0] < low)
        box[1] += extension * (box[1] > high)
        low, high = np.clip(box, *bounds)
    return Profile(mean, sd, deviances)
