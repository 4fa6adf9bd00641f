"""The threshold model: one observation probability h below a threshold, and another above it.

With bin probabilities P under a Gaussian, counts N and M missing rows, the log-likelihood is

    sum N log(h P) + M log(1 - sum h P).

Three nested models are fitted, and the simplest that is not rejected against the third is selected:

1. A detection limit: h is 0 beyond the last value and 1 elsewhere: the Tobit model (Tobin 1958).
2. h is 1 on one side, and free on the other.
3. h is free on both sides.

In the first two, M determines how much of the Gaussian is censored. The third can attribute any M
to random missingness, so only the shape of the histogram identifies it.

Each edge splits the bins into four segments: lower bins, its two adjacent bins, and higher bins.
Arrays over segments, such as h, have shape (4, n_gaussians, n_edges).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import chdtri, xlogy

from .._typing import Array
from .histogram import Histogram
from .likelihood import Profile, compute_deviance, compute_deviance_p_value, compute_profile

# Maps the Gaussians' means and sds to the deviances (n_gaussians, n_edges) and the fitted h.
type ThresholdModel = Callable[[Array, Array], tuple[Array, Array]]

# This fraction of the change in h may fall in the adjacent bin, as the direction is estimated.
MAX_LEAKAGE = 0.15
# The level at which a simpler model is rejected. It is far lower if a side is censored, because
# rejection can then result in no correction at all.
NESTED_TEST_LEVEL, CENSORED_TEST_LEVEL = 0.1, 2e-4
# A side is censored if its observation probability is below this.
MAX_CENSORED_PROBABILITY = 0.01
# A side is nearly empty if its observation probability is below this fraction of the other side's.
MAX_NEARLY_EMPTY_RATIO = 0.075
# A detection limit may coexist with this probability of missingness from other causes.
MAX_BACKGROUND_MISSINGNESS = 0.05
# The parameters of model 3: a mean, an sd, a threshold and two probabilities.
MAX_PARAMETERS = 5


@dataclass(frozen=True)
class ThresholdFit:
    """The profile under a threshold model, and the mechanism at its best Gaussian."""

    profile: Profile
    threshold: float
    missing_probabilities: Array  # Below and above the threshold, (2,).
    p_value: float
    penalized_deviance: float  # The minimum deviance, minus 1 for each parameter saved on model 3.

    @property
    def is_censored(self) -> bool:
        """Whether almost no values are observed on one side of the threshold."""
        return bool(self.missing_probabilities.max() > 1 - MAX_CENSORED_PROBABILITY)

    @property
    def may_be_support_boundary(self) -> bool:
        """Whether one side is nearly empty, and yet many values are missing on the other.

        One column cannot distinguish a bounded population, such as adults' ages, from a detection
        limit with less random missingness.
        """
        low, high = np.sort(1 - self.missing_probabilities)
        return bool(low < MAX_NEARLY_EMPTY_RATIO * high and 1 - high > MAX_BACKGROUND_MISSINGNESS)


def fit_threshold(histogram: Histogram, is_sd_known: bool) -> ThresholdFit:
    """Fit a Gaussian and a threshold mechanism to the `histogram` and its missing count."""
    full_model = partial(_evaluate_thresholds, histogram, has_complete_side=False)
    full_fit = _fit_model(histogram, full_model, MAX_PARAMETERS, is_sd_known)
    if histogram.n_missing is None:
        return full_fit
    level = CENSORED_TEST_LEVEL if full_fit.is_censored else NESTED_TEST_LEVEL
    tobit_model = partial(_evaluate_detection_limits, histogram)
    one_sided_model = partial(_evaluate_thresholds, histogram, has_complete_side=True)
    for model, n_parameters in ((tobit_model, 2), (one_sided_model, 4)):
        nested_fit = _fit_model(histogram, model, n_parameters, is_sd_known)
        if nested_fit.profile.min_deviance - full_fit.profile.min_deviance < chdtri(1, level):
            return nested_fit
    return full_fit


def _fit_model(
    histogram: Histogram, model: ThresholdModel, n_parameters: int, is_sd_known: bool
) -> ThresholdFit:
    """Profile `model` over its thresholds, and extract the mechanism at the best Gaussian."""
    profile = compute_profile(lambda mean, sd: model(mean, sd)[0].min(axis=1), is_sd_known)
    best_index = [profile.deviance.argmin()]
    deviances, h_by_edge = model(profile.mean[best_index], profile.sd[best_index])
    edge_index = int(deviances.argmin())
    h = h_by_edge[:, 0, edge_index]
    if histogram.n_missing is None:  # Only the ratios are identified.
        h = h / h.max()
    h_below, h_above = h[[0, 3]]
    # Interpolate the sharp threshold that gives the two adjacent bins the same mean h.
    edges = np.pad(histogram.edges, 1, mode="edge")[edge_index : edge_index + 3]
    fractions_above = (h[1:3] - h_below) / (h_above - h_below or 1)
    # The empty bins count as one.
    degrees_of_freedom = int(np.count_nonzero(histogram.counts)) + 1 - n_parameters
    return ThresholdFit(
        profile,
        threshold=float(edges[2] - np.diff(edges) @ fractions_above),
        missing_probabilities=1 - h[[0, 3]],
        p_value=compute_deviance_p_value(profile.min_deviance, degrees_of_freedom),
        penalized_deviance=profile.min_deviance - (MAX_PARAMETERS - n_parameters),
    )


def _evaluate_detection_limits(histogram: Histogram, mean: Array, sd: Array) -> tuple[Array, Array]:
    """Evaluate model 1. Only the outer edges, next to the extreme values, can be a limit."""
    P = histogram.compute_bin_probabilities(mean, sd)
    log_likelihood = np.log(P) @ histogram.counts
    deviances = np.full((len(P), len(histogram.edges)), np.inf)
    h = np.ones((4, *deviances.shape))
    for edge_index, censored_segments in ((0, slice(2)), (-1, slice(2, None))):
        deviances[:, edge_index] = compute_deviance(histogram, log_likelihood, 1 - P[:, edge_index])
        h[censored_segments, :, edge_index] = 0
    return deviances, h


def _evaluate_thresholds(
    histogram: Histogram, mean: Array, sd: Array, *, has_complete_side: bool
) -> tuple[Array, Array]:
    """Evaluate model 2 or 3 at every edge. Given a Gaussian, h has a closed form."""
    bin_probabilities = histogram.compute_bin_probabilities(mean, sd)
    N = _sum_segments(histogram.counts[None])
    P = _sum_segments(bin_probabilities).clip(1e-300)
    h = _constrain_to_threshold(_fit_segments(histogram, N, P, has_complete_side)).clip(1e-12)
    log_likelihood = xlogy(histogram.counts, bin_probabilities).sum(axis=1, keepdims=True)
    log_likelihood = log_likelihood + (N * np.log(h)).sum(axis=0)
    return compute_deviance(histogram, log_likelihood, (h * P).sum(axis=0)), h


def _fit_segments(histogram: Histogram, N: Array, P: Array, has_complete_side: bool) -> Array:
    """Return h = min(N / (c P), 1) in each segment, for the maximum-likelihood sample size c."""
    rates = N / P
    if histogram.n_missing is None:
        return np.asarray(rates / rates.max(axis=0))
    is_fixed = np.zeros(rates.shape, bool)
    if has_complete_side:
        is_fixed[0] = rates[0] > rates[3]
        is_fixed[3] = ~is_fixed[0]
    c = np.full(P.shape[1:], histogram.n_rows)
    for _ in range(2):
        # Exclude the segments with h = 1, and estimate c from the others and the missing rows.
        is_complete = is_fixed | (rates > c)
        remaining_probability = 1 - (P * is_complete).sum(axis=0)
        remaining_count = histogram.n_rows - (N * is_complete).sum(axis=0)
        c = (remaining_count / remaining_probability.clip(1e-12)).clip(1e-3)
    return np.where(is_fixed, 1, np.minimum(rates / c, 1))


def _constrain_to_threshold(h: Array) -> Array:
    """Clip h in the two adjacent bins between its outer values, with the threshold in one bin."""
    h_below, h_above = h[[0, 3]]
    change = h_above - h_below
    # The fraction of each adjacent bin that lies above the threshold.
    left, right = ((h[1:3] - h_below) / np.where(change, change, 1)).clip(0, 1)
    is_in_left_bin = left > 1 - right
    left = np.where(is_in_left_bin, left, np.minimum(left, MAX_LEAKAGE))
    right = np.where(is_in_left_bin, np.maximum(right, 1 - MAX_LEAKAGE), right)
    return np.stack([h_below, h_below + change * left, h_below + change * right, h_above])


def _sum_segments(bins: Array) -> Array:
    """Sum `bins` (n_gaussians, n_bins) over the four segments of each edge."""
    sums_below = bins.cumsum(axis=1) - bins
    sums_above = bins[:, ::-1].cumsum(axis=1)[:, ::-1] - bins
    return np.stack([sums_below[:, :-1], bins[:, :-1], bins[:, 1:], sums_above[:, 1:]])
