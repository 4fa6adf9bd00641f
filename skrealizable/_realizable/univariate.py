"""The univariate estimator. The specified assumptions determine which mechanisms are fitted."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betainc, chdtri

from .._typing import Array
from .histogram import DEFAULT_BIN_WIDTH, Histogram, count_fine_bins, make_histogram, standardize
from .likelihood import compute_band_deviance, fit_band, maximize_observed_probabilities
from .normality import compute_correction_weight
from .skewed_alternative import compute_alternative_deviances
from .threshold import ThresholdFit, fit_threshold

# A model is rejected at the first level. At the second, it is compared with the alternatives.
REJECTION_LEVEL, POOR_FIT_LEVEL = 1e-3, 1e-2
# The minimum numbers of rows and of distinct values for fitting a Gaussian's shape.
MIN_ROWS, MIN_DISTINCT_VALUES = 20, 5
# With at most this many distinct values, a threshold cannot be distinguished from non-normality.
MAX_DISCRETE_VALUES = 12
# The deviance by which a threshold model must improve on the alternative.
MIN_DEVIANCE_REDUCTION = 16.0
# At very large n, a threshold model may fail its test and still be accepted, if its deviance is
# below this fraction of the largest acceptable one.
MAX_RELATIVE_DEVIANCE = 0.02
# The Gaussian is rejected if the sinh-arcsinh fit leaves less than this fraction of the excess
# deviance of N(0, 1). Under a threshold mechanism it leaves more than 0.3.
MIN_UNEXPLAINED_FRACTION = 0.22
# The limit of widening: with a larger epsilon, some Gaussian fits nearly any column.
MAX_EPSILON = 0.97
# The smallest epsilon that fits admits one Gaussian, on the boundary of those that the true epsilon
# admits. So log(1 - epsilon) is multiplied by this factor until it fits, and then once more.
WIDENING_FACTOR = 1.25


@dataclass(frozen=True)
class UnivariateAssumptions:
    """The inputs of the univariate estimator other than the observed values."""

    n_missing: int | None  # None if the missing rows were dropped and their number is unknown.
    epsilon: float | None = None
    is_sd_known: bool = False
    delta: float | None = None
    n_tests: int = 1  # The Bonferroni divisor of the significance levels.
    strategy: str = "auto"  # "auto", "minimax" or "adaptive".
    allows_threshold: bool = True  # False once the joint distribution has rejected it.

    @property
    def is_minimax(self) -> bool:
        """Whether to allow for every mechanism within epsilon, and not only a threshold.

        With no bound on epsilon and an unknown `n_missing`, every Gaussian would fit.
        """
        is_unidentified = self.epsilon in (None, 1) and self.n_missing is None
        is_requested = self.epsilon is not None or self.is_sd_known or self.strategy != "auto"
        return is_requested and not is_unidentified

    def make_histogram(self, fine_counts: Array) -> Histogram:
        """Merge `fine_counts` into bins whose width follows `delta`."""
        width = np.clip(self.delta or DEFAULT_BIN_WIDTH, 0.05, 1)
        return make_histogram(fine_counts, self.n_missing, width)

    def compute_initial_epsilon(self, n_observed: float) -> float:
        """Return `epsilon` unless `n_missing` rejects it; else 1 - (observed proportion)^2."""
        if not self.n_missing:
            return float(self.n_missing is None) if self.epsilon is None else self.epsilon
        if self.epsilon is not None and (
            compute_binomial_tail(self.n_missing, n_observed, self.epsilon) > REJECTION_LEVEL
        ):
            return self.epsilon
        return 1 - (n_observed / (n_observed + self.n_missing)) ** 2

    def make_uncorrected_fit(self, n_observed: float) -> UnivariateFit:
        """Return the fit at the observed mean. Its epsilon is 1 unless minimax or complete."""
        is_bounded = self.is_minimax or self.n_missing == 0
        return UnivariateFit(self.compute_initial_epsilon(n_observed) if is_bounded else 1)


@dataclass(frozen=True)
class UnivariateFit:
    """The population along one direction, in the histogram's standardized units."""

    epsilon: float
    mean: float = 0.0
    sd: float = 1.0
    half_width: float = 0.0  # Of the interval of plausible means.
    is_gaussian: bool = True  # False if the model check rejects every Gaussian.
    histogram: Histogram | None = None  # None if the fit is uncorrected.
    threshold_fit: ThresholdFit | None = None  # None unless the fit assumes a threshold model.

    @property
    def threshold(self) -> float:
        """The fitted threshold, or NaN."""
        return np.nan if self.threshold_fit is None else self.threshold_fit.threshold

    def compute_mechanism(self) -> tuple[Array, Array]:
        """Return bin edges (n_bins - 1,) and the fitted missingness probabilities (n_bins,)."""
        assert self.histogram is not None
        if self.threshold_fit is not None:
            # A probability within sampling error of 0 is set to 0, as in the Tobit model.
            probabilities = self.threshold_fit.missing_probabilities
            is_nonzero = probabilities > min(3 / self.histogram.n_rows**0.5, probabilities.mean())
            return np.array([self.threshold]), probabilities * is_nonzero
        P = self.histogram.compute_bin_probabilities(self.mean, self.sd)
        p = maximize_observed_probabilities(self.histogram, P[None], self.epsilon)[0]
        return self.histogram.edges, 1 - p / P


def compute_binomial_tail(successes: Array | float, failures: Array | float, p: float) -> Array:
    """Return the probability of at least `successes`. Counts may be fractional or above 2^31."""
    tail_probability = betainc(np.maximum(successes, 1e-9), failures + 1.0, p)
    return np.where(np.greater(successes, 0), tail_probability, 1.0)


def fit_univariate(histogram: Histogram, assumptions: UnivariateAssumptions) -> UnivariateFit:
    """Fit a Gaussian with selection to `histogram`, and test its goodness of fit."""
    epsilon = assumptions.compute_initial_epsilon(histogram.n_observed)
    is_sd_known = assumptions.is_sd_known
    uncorrected_fit = assumptions.make_uncorrected_fit(histogram.n_observed)
    rejected_fit = replace(uncorrected_fit, is_gaussian=False)
    level = REJECTION_LEVEL / assumptions.n_tests
    if histogram.n_distinct < MIN_DISTINCT_VALUES:
        return rejected_fit
    profile, p_value = fit_band(histogram, epsilon, is_sd_known)
    if assumptions.n_missing == 0:
        return rejected_fit if p_value < level else uncorrected_fit
    is_poor_fit = p_value < POOR_FIT_LEVEL
    is_discrete = histogram.n_distinct <= MAX_DISCRETE_VALUES
    if is_poor_fit and is_discrete:
        return rejected_fit
    is_adaptive = assumptions.strategy == "adaptive"
    is_unbounded = epsilon == 1 or not assumptions.is_minimax
    if not is_discrete and (is_poor_fit or is_unbounded or is_adaptive):
        gaussian_deviance, skewed_deviance = compute_alternative_deviances(histogram)
        fit = _select_threshold_fit(histogram, assumptions, gaussian_deviance, skewed_deviance)
        if fit is not None and (is_poor_fit or is_unbounded):
            epsilon = max(fit.missing_probabilities.max(), assumptions.epsilon or 0)
            if assumptions.strategy == "minimax":  # The threshold only shows which epsilon fits.
                profile = fit_band(histogram, _widen_epsilon(epsilon), is_sd_known)[0]
                center = profile.compute_center()
                return UnivariateFit(_widen_epsilon(epsilon), *center, histogram=histogram)
            return UnivariateFit(epsilon, *fit.profile.compute_center(), True, histogram, fit)
        if fit is not None and _is_within_epsilon(fit, histogram, epsilon):
            return UnivariateFit(epsilon, *fit.profile.compute_center(), True, histogram, fit)
        n_bins = len(histogram.counts)
        min_excess_deviance = MIN_UNEXPLAINED_FRACTION * (gaussian_deviance - n_bins)
        if is_poor_fit and skewed_deviance - n_bins < min_excess_deviance:
            return rejected_fit
    if p_value < level:
        max_epsilon = max(MAX_EPSILON, 1 - (1 - epsilon) ** 2)
        if fit_band(histogram, max_epsilon, is_sd_known)[1] < level:
            return rejected_fit
        if assumptions.is_minimax:
            epsilon = find_compatible_epsilon(histogram, epsilon, max_epsilon, is_sd_known)
            epsilon = _widen_epsilon(epsilon)
            profile = fit_band(histogram, epsilon, is_sd_known)[0]
    if not assumptions.is_minimax:
        return uncorrected_fit
    return UnivariateFit(epsilon, *profile.compute_center(), histogram=histogram)


def fit_correction(
    fine_counts: Array, assumptions: UnivariateAssumptions
) -> tuple[UnivariateFit, float]:
    """Return the fit and its weight in [0, 1]; the uncorrected fit if normality is accepted."""
    n = float(fine_counts.sum())
    if n < MIN_ROWS or fine_counts.max() == n:
        return assumptions.make_uncorrected_fit(n), 0.0
    weight = compute_correction_weight(fine_counts, assumptions.is_sd_known, assumptions.n_tests)
    if weight or assumptions.epsilon == 1:
        fit = fit_univariate(assumptions.make_histogram(fine_counts), assumptions)
        if fit.threshold_fit is not None:
            return fit, 1.0
        if weight:
            return fit, 0.0 if fit.histogram is None else weight
    return assumptions.make_uncorrected_fit(n), 0.0


def estimate_univariate_mean(values: Array, assumptions: UnivariateAssumptions) -> float:
    """Return the population mean, in the units of the observed `values`."""
    z, center, sd = standardize(values)
    fit, weight = fit_correction(count_fine_bins(z), assumptions)
    return center + weight * sd * fit.mean


def _select_threshold_fit(
    histogram: Histogram,
    assumptions: UnivariateAssumptions,
    gaussian_deviance: float,
    skewed_deviance: float,
) -> ThresholdFit | None:
    """Return the threshold fit if it is adequate and improves on the alternative; else None."""
    # epsilon=1 assumes a Gaussian population, so the alternative is N(0, 1) without selection.
    is_assumed_gaussian = assumptions.epsilon == 1
    alternative_deviance = gaussian_deviance if is_assumed_gaussian else skewed_deviance
    max_deviance = alternative_deviance - MIN_DEVIANCE_REDUCTION - 2 * np.log(assumptions.n_tests)
    if max_deviance <= 0 or not assumptions.allows_threshold:
        return None
    fit = fit_threshold(histogram, assumptions.is_sd_known)
    is_ambiguous = fit.may_be_support_boundary and not is_assumed_gaussian
    if fit.penalized_deviance >= max_deviance or is_ambiguous:
        return None
    is_nearly_exact = fit.profile.min_deviance < MAX_RELATIVE_DEVIANCE * max_deviance
    return fit if fit.p_value > REJECTION_LEVEL or is_nearly_exact else None


def _is_within_epsilon(fit: ThresholdFit, histogram: Histogram, epsilon: float) -> bool:
    """Return whether a mechanism within `epsilon` fits the Gaussian of `fit` as well as it does."""
    mean, sd, _ = fit.profile.compute_center()
    deviance = compute_band_deviance(histogram, epsilon, np.array([mean]), np.array([sd]))[0]
    return bool(deviance - fit.profile.min_deviance < chdtri(1, REJECTION_LEVEL))


def refit_as_threshold(fit: UnivariateFit, assumptions: UnivariateAssumptions) -> UnivariateFit:
    """Return the fit that the adaptive strategy gives in place of the minimax `fit`."""
    if fit.histogram is None or fit.threshold_fit is not None:
        return fit
    return fit_univariate(fit.histogram, replace(assumptions, strategy="adaptive"))


def find_compatible_epsilon(
    histogram: Histogram, epsilon: float, max_epsilon: float, is_sd_known: bool
) -> float:
    """Increase `epsilon` until the model fits or `max_epsilon` is reached."""
    while epsilon < max_epsilon and fit_band(histogram, epsilon, is_sd_known)[1] < POOR_FIT_LEVEL:
        epsilon = _widen_epsilon(max(epsilon, 0.01))
    return min(epsilon, max_epsilon)


def _widen_epsilon(epsilon: float) -> float:
    return float(1 - (1 - epsilon) ** WIDENING_FACTOR)
