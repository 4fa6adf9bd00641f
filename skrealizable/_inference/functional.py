"""A scalar estimand as the linear functional sum_i a_i y_i of a column with missing values.

With columns Q that are orthonormal under the sampling weights W, a least-squares coefficient has
a = W Q v for some vector v. A mean is the coefficient of a constant. The bounds, the degrees of
freedom and the rare-event correction depend on an estimand only through this form.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.design import SurveyDesign
from .._typing import Array, Mask
from .linearization import Linearization
from .variance import compute_variance
from .wald import REAL_LINE, WaldInterval

# With fewer events than this, the t interval of a proportion has coverage under 93%.
RARE_EVENT_COUNT = 30
# The design's degrees of freedom overstate the precision if the effective number of units is below
# both this count and this proportion of all the units.
MIN_EFFECTIVE_UNITS, MIN_EFFECTIVE_PROPORTION = 10, 0.25


@dataclass(frozen=True)
class WeightSummary:
    """How the nuisance model distributes an estimate's weight over the observed values."""

    effective_sample_size: float  # In primary sampling units.
    inflation: float  # A typical value's weight, relative to its weight in a complete column.

    @classmethod
    def from_weights(
        cls, observation_weights: Array, estimand_weights: Array, design: SurveyDesign
    ) -> WeightSummary:
        """Compare the observed values' weights with a. Both have shape (n_samples,)."""
        complete_weight = _compute_typical_weight(estimand_weights) or 1
        return cls(
            design.compute_effective_sample_size(observation_weights),
            _compute_typical_weight(observation_weights) / complete_weight,
        )


@dataclass(frozen=True)
class LinearFunctional:
    """A weighted mean, or a linear combination of least-squares coefficients."""

    basis: Array  # Q, of shape (n_samples, n_parameters).
    coordinates: Array  # v, of shape (n_parameters,).
    y: Array  # (n_samples,), with NaN for missing values.
    design: SurveyDesign
    y_range: tuple[float, float]
    epsilon: float | None = None
    is_estimable: bool = True
    weight_summary: WeightSummary | None = None  # None if no nuisance model weights the values.
    retained_proportion: float = 1.0  # The proportion of the table's rows that these are.
    value_range: tuple[float, float] = REAL_LINE  # The range of the functional itself.

    @classmethod
    def from_mean(
        cls, y: Array, design: SurveyDesign, y_range: tuple[float, float]
    ) -> LinearFunctional:
        """Return the weighted mean of `y`."""
        constant = design.weights.sum() ** -0.5
        basis = np.full((len(y), 1), constant)
        return cls(basis, np.array([constant]), y, design, y_range, value_range=y_range)

    @cached_property
    def estimand_weights(self) -> Array:
        """The weights a, of shape (n_samples,)."""
        return np.asarray(self.design.weights * self.basis.dot(self.coordinates))

    @cached_property
    def is_observed(self) -> Mask:
        """The response indicator of `y`."""
        return ~np.isnan(self.y)

    def compute_influence(self, outcomes: Array) -> Array:
        """Return the influence values of the functional of the complete column `outcomes`."""
        fitted = self.basis.dot((self.design.weights * outcomes) @ self.basis)
        return np.asarray(self.estimand_weights * (outcomes - fitted))

    def compute_standard_error(self, outcomes: Array) -> float:
        """Return the standard error of the functional of the complete column `outcomes`."""
        influence = self.compute_influence(outcomes)[:, None]
        variance = compute_variance(influence, self.design, len(self.coordinates))
        return float(np.sqrt(variance.matrix[0, 0].clip(0)))

    def build_wald_interval(self, linearization: Linearization, contrast: Array) -> WaldInterval:
        """Return the interval of ``contrast @ linearization.estimate``, an estimate of this."""
        variance = linearization.compute_contrast_variance(contrast)
        degrees_of_freedom = float(linearization.variance.degrees_of_freedom)
        n_units = linearization.variance.n_units
        n_effective = self._count_effective_units(n_units)
        if n_effective < min(n_units, 1 + 1e-9):
            degrees_of_freedom = min(degrees_of_freedom, 0)
        elif n_effective < n_units:
            degrees_of_freedom = min(degrees_of_freedom, max(n_effective - 1, 1))
            if self.design.groups is not None:
                variance *= n_effective / (n_effective - 1) * (n_units - 1) / n_units
        # Observed values that are all equal carry no information on the missing values' variance.
        is_degenerate = (
            not any(self._event_sizes) and self._is_constant and not self.is_observed.all()
        )
        return WaldInterval(
            float(contrast @ linearization.estimate),
            max(variance, 0) ** 0.5,
            degrees_of_freedom if self.is_estimable and not is_degenerate else 0.0,
            self.value_range,
            self._event_sizes,
        )

    @cached_property
    def _is_constant(self) -> bool:
        if self.retained_proportion < 1:
            return False
        return bool(np.fmin.reduce(self.y) == np.fmax.reduce(self.y))

    def _count_effective_units(self, n_units: int) -> float:
        """Return how many of the design's `n_units` effectively contribute to the estimate."""
        summary = self.weight_summary
        count = float(n_units if summary is None else summary.effective_sample_size)
        if self.design.is_simple_random and self.basis.shape[1] == 1 and not np.ptp(self.basis):
            if summary is None and self.retained_proportion == 1:
                return min(count, float(self.is_observed.sum()))
            return count
        observed_count = self.design.compute_effective_sample_size(
            self.estimand_weights * self.is_observed
        )
        is_unmodeled = summary is None and not self.is_observed.all()
        is_concentrated = observed_count < min(
            MIN_EFFECTIVE_UNITS, MIN_EFFECTIVE_PROPORTION * n_units
        )
        return min(count, observed_count) if is_unmodeled or is_concentrated else count

    @cached_property
    def _event_sizes(self) -> tuple[float, float]:
        """What one unsampled rare event could subtract from the estimate, and add to it."""
        if not self._has_rare_events():
            return 0.0, 0.0
        a = self.estimand_weights[self.is_observed]
        y = self.y[self.is_observed]
        extremes = np.where(np.isfinite(self.y_range), self.y_range, (y.min(), y.max()))
        sizes = np.zeros(2)
        for sign, rows in ((1, a > 0), (-1, a < 0)):
            if rows.any():
                distances = abs(extremes - np.average(y[rows], weights=a[rows] ** 2))[::sign]
                sizes = np.maximum(sizes, distances * _compute_typical_weight(a[rows]))
        # Each observed value also represents some missing ones.
        if self.weight_summary is None:
            inflation = float(abs(self.estimand_weights).sum() / abs(a).sum())
        else:
            inflation = self.weight_summary.inflation
        below, above = sizes * inflation * self.retained_proportion
        return float(below), float(above)

    def _has_rare_events(self) -> bool:
        """Return whether nearly all the observed values equal the mode, for each sign of a."""
        # A continuous column is ruled out from its first rows, without sorting it.
        head = self.y[: 40 * RARE_EVENT_COUNT]
        head = head[~np.isnan(head)]
        if len(np.unique(head)) > max(len(head) / 2, 2 * RARE_EVENT_COUNT):
            return False
        a = self.estimand_weights[self.is_observed]
        y = self.y[self.is_observed]
        if not a.any():
            return False
        event_weight = 0.0
        for rows in filter(np.any, (a > 0, a < 0)):
            # The weighted median is the mode if most values are equal.
            mode = np.quantile(y[rows], 0.5, weights=a[rows] ** 2, method="inverted_cdf")
            event_weight += float(a[rows] ** 2 @ (y[rows] != mode))
        row_weight = np.sum(a**4) / max(float(a @ a), 1e-300)
        max_events = min(RARE_EVENT_COUNT, float(0.6 * (a @ a) / row_weight) - 0.5)
        return bool(event_weight < row_weight * max_events)


def _compute_typical_weight(weights: Array) -> float:
    """Return the size-biased mean of the absolute `weights`."""
    return float(weights @ weights / max(abs(weights).sum(), 1e-300))
