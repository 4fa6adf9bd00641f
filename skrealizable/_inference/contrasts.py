"""The estimand for the difference between two domains of one sample."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from .._typing import Array
from .estimand import Estimand
from .functional import LinearFunctional
from .intervals import DifferenceInterval, IntervalMethod
from .result import InferenceResult
from .wald import REAL_LINE, WaldInterval


def subtract_results(first: InferenceResult, second: InferenceResult) -> InferenceResult:
    """Return the result for ``first - second``, which estimate the same columns from one sample."""
    estimand = DomainDifference(first.estimates - second.estimates, first, second)
    return replace(first, subject=f"Differences of {first.subject.lower()}", estimand=estimand)


@dataclass(frozen=True, kw_only=True)
class WaldDifference(WaldInterval):
    """The difference of two Wald intervals, each of which keeps its own asymmetry."""

    difference: DifferenceInterval

    @override
    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        return self.difference.compute_interval(epsilon, alpha)


@dataclass(frozen=True)
class DomainDifference(Estimand):
    """The differences of two domains' means or quantiles.

    Their intervals combine the domains' own, with the correlation that the influence values imply.
    """

    first: InferenceResult
    second: InferenceResult

    @override
    def build_functional(self, contrast: Array) -> LinearFunctional:
        """Return the functional of a domain that has an epsilon, if either does."""
        functional = self.first.estimand.build_functional(contrast)
        if functional.epsilon is None:
            functional = self.second.estimand.build_functional(contrast)
        return replace(functional, value_range=REAL_LINE)

    @override
    def build_wald_interval(
        self, contrast: Array, functional: LinearFunctional, *, at_random: bool
    ) -> WaldInterval:
        first = self.first.build_wald_interval(contrast, at_random=at_random)
        second = self.second.build_wald_interval(contrast, at_random=at_random)
        difference = DifferenceInterval(first, second, self._compute_correlation(contrast))
        return WaldDifference(
            first.estimate - second.estimate,
            difference.combine_margins(first.standard_error, second.standard_error),
            min(first.degrees_of_freedom, second.degrees_of_freedom),
            difference=difference,
        )

    @override
    def compute_nonparametric_bounds(
        self, contrast: Array, functional: LinearFunctional, wald: WaldInterval
    ) -> IntervalMethod:
        (first,) = self.first.iter_scalars([contrast])
        (second,) = self.second.iter_scalars([contrast])
        return DifferenceInterval(first, second, self._compute_correlation(contrast))

    def _compute_correlation(self, contrast: Array) -> float:
        """Return the correlation of the two domains' MAR estimates of `contrast`."""
        first, second, difference = (
            abs(estimates.at_random.compute_contrast_variance(contrast))
            for estimates in (self.first.estimates, self.second.estimates, self.estimates)
        )
        covariance = (first + second - difference) / 2
        return float(np.clip(covariance / (first**0.5 * second**0.5 or np.inf), -1, 1))
