"""Selection-bias correction of one Gaussian column with missing entries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._nuisance.diagnostics import MIN_LOG_BAYES_FACTOR, MechanismEvidence
from .._typing import Array
from .histogram import COARSE_BINS_PER_SD, count_fine_bins, standardize
from .normality import compute_correction_weight
from .observation_model import ObservationModel, fit_observation_model
from .univariate import (
    MIN_ROWS,
    UnivariateAssumptions,
    UnivariateFit,
    fit_correction,
    fit_univariate,
)

# The correction is dropped if the other columns favor MAR over it by this log Bayes factor.
MAX_MAR_LOG_BAYES_FACTOR = 1.0


@dataclass(frozen=True)
class ColumnFit:
    """The univariate fit of (x - center) / scale for one column x, and its correction."""

    univariate_fit: UnivariateFit
    weight: float  # Weight of the correction of the mean, in [0, 1].
    sd_weight: float  # Weight of the correction of the sd.
    feasible_means: tuple[float, float]  # In the column's units. The estimate is clipped to them.
    shift: float  # Corrected mean minus observed mean, in the column's units.
    center: float
    scale: float
    n_observed: int
    assumptions: UnivariateAssumptions

    @cached_property
    def observation_model(self) -> ObservationModel:
        """The model that scores held-out values."""
        return fit_observation_model(self.univariate_fit, self.n_observed, self.assumptions)

    def compute_log_likelihood_ratio(self, values: Array) -> Array:
        """Return each value's log-likelihood ratio against the uncorrected Gaussian fit."""
        z = (values - self.center) / self.scale
        return self.observation_model.compute_log_likelihood_ratio(z)


def fit_column(
    values: Array,
    imputed_column: Array,
    missing_proportion: float,
    evidence: MechanismEvidence | None,
    assumptions: UnivariateAssumptions,
    known_sd: float | None,
) -> ColumnFit:
    """Fit a column's observed `values`. `imputed_column` also holds imputations sampled under MAR.

    If `imputed_column` is Gaussian, the other columns explain the non-normality of `values`.
    """
    z, center, scale = standardize(values, known_sd)
    imputed_counts = count_fine_bins(standardize(imputed_column, known_sd)[0], COARSE_BINS_PER_SD)
    fit = assumptions.make_uncorrected_fit(len(z))
    weight = compute_correction_weight(imputed_counts, assumptions.is_sd_known, assumptions.n_tests)
    feasible_means = -np.inf, np.inf
    if weight or assumptions.epsilon == 1:
        fit, observed_weight = fit_correction(count_fine_bins(z), assumptions)
        # If only imputation makes the column non-Gaussian, the MAR estimate may be infeasible.
        looks_gaussian = fit.is_gaussian and fit.histogram is None and len(z) >= MIN_ROWS
        if weight == 1 and looks_gaussian and assumptions.is_minimax and scale:
            low, high = _find_feasible_means(z, assumptions)
            feasible_means = center + scale * low, center + scale * high
        weight = min(weight, observed_weight) if np.isnan(fit.threshold) else observed_weight
    shift = fit.mean
    sd_weight = weight
    if weight and evidence is not None:
        # If the missing values exceed the observed ones by c sd, the mean shifts by c times this.
        shift_per_sd = missing_proportion * z.std()
        # The prior is the interval of plausible means, with the sd of a uniform distribution.
        prior_mean = fit.mean / shift_per_sd
        prior_sd = fit.half_width / np.sqrt(3) / shift_per_sd
        mnar_evidence, posterior_mean = evidence.evaluate_self_masking(prior_mean, prior_sd)
        # A threshold is itself evidence of selection, so only evidence of MCAR counts against it.
        mar_evidence = (
            evidence.mar_log_bayes_factor if np.isnan(fit.threshold) else -MIN_LOG_BAYES_FACTOR
        )
        weight *= mar_evidence - mnar_evidence < MAX_MAR_LOG_BAYES_FACTOR
        shift = posterior_mean * shift_per_sd
        # The evidence compares means, so it cannot contradict selection that mainly changes the sd.
        sd_weight = sd_weight if abs(fit.mean) < abs(np.log(fit.sd)) else weight
    return ColumnFit(
        fit,
        weight,
        sd_weight,
        feasible_means,
        shift * scale,
        center,
        scale or 1.0,
        len(z),
        assumptions,
    )


def _find_feasible_means(z: Array, assumptions: UnivariateAssumptions) -> tuple[float, float]:
    """Return the range of the means within epsilon, for standardized values that look Gaussian."""
    fit = fit_univariate(assumptions.make_histogram(count_fine_bins(z)), assumptions)
    if fit.histogram is None or fit.threshold_fit is not None:
        return -np.inf, np.inf
    return fit.mean - fit.half_width, fit.mean + fit.half_width
