"""Intervals, bounds and the summary, for any estimand."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.labels import ColumnLabels
from .._typing import Array
from .estimand import Estimand
from .intervals import BonferroniSum, JointlyMissingScalar, ScalarEstimand
from .linearization import Estimates
from .summary import ConfidenceInterval, Summary
from .tipping import find_tipping_point
from .wald import WaldInterval


@dataclass(frozen=True)
class InferenceResult:
    """An estimand, the labels of its entries, and the epsilon that the user set for each."""

    subject: str  # The first words of the summary's title, such as "Means".
    labels: ColumnLabels
    estimand: Estimand
    epsilon: Sequence[float | None]
    display_sd: Array | None = None  # Sets the printed digits. None uses the standard errors.

    @property
    def estimates(self) -> Estimates:
        """The estimand's estimates and influence values."""
        return self.estimand.estimates

    def iter_scalars(self, contrasts: Iterable[Array]) -> Iterator[ScalarEstimand]:
        """Yield the scalar estimand of each of `contrasts`, of shape (n_estimates,)."""
        for contrast in contrasts:
            if self.estimand.is_jointly_missing(contrast):
                yield self._build_scalar(contrast)
            else:
                used = np.flatnonzero(contrast)
                terms = map(self._build_scalar, self._iter_unit_contrasts(used))
                yield BonferroniSum(self.build_wald_interval(contrast), contrast[used], terms)

    def build_wald_interval(self, contrast: Array, *, at_random: bool = True) -> WaldInterval:
        """Return the t interval of `contrast`: under MAR, or else under the user's assumptions."""
        functional = self.estimand.build_functional(contrast)
        return self.estimand.build_wald_interval(contrast, functional, at_random=at_random)

    def compute_intervals(
        self, contrasts: Array, alpha: float, *, at_random: bool = False
    ) -> ConfidenceInterval:
        """Return the interval of each row of `contrasts`: within epsilon, or else under MAR."""
        return _stack_intervals(
            scalar.wald.compute_interval(0, alpha)
            if at_random
            else scalar.compute_assumed_interval(alpha)
            for scalar in self.iter_scalars(contrasts)
        )

    def compute_standard_errors(self) -> Array:
        """Return each entry's standard error under the user's assumptions."""
        return _stack_standard_errors(self._build_assumed_wald_intervals())

    def compute_bounds(self) -> tuple[ConfidenceInterval, Array]:
        """Return each entry's bounds without sampling error, and the epsilon that they assume.

        That is the user's epsilon, or 1 if it is unset or rejected.
        """
        used_epsilon = np.ones(len(self.labels))
        bounds = []
        for index, contrast in enumerate(self._iter_unit_contrasts()):
            scalar = self._build_scalar(contrast, bounds_only=True)
            epsilon = self.epsilon[index]
            if epsilon is not None and not np.isnan(scalar.compute_interval(epsilon, 1)[0]):
                used_epsilon[index] = epsilon
            bounds.append(scalar.compute_interval(used_epsilon[index], 1))
        return _stack_intervals(bounds), used_epsilon

    def clip_estimates(self, bounds: ConfidenceInterval) -> InferenceResult:
        """Return a copy whose estimates lie within `bounds`."""
        estimates = self.estimates.clip(*bounds)
        return replace(self, estimand=replace(self.estimand, estimates=estimates))

    def summarize(
        self, alpha: float, bounds_heading: str, *, with_tipping_points: bool = False
    ) -> Summary:
        """Tabulate the estimates. `bounds_heading` names the intervals within epsilon."""
        mar_intervals = []
        bounds = []
        advice = []
        tipping_points = []
        scalars = self.iter_scalars(self._iter_unit_contrasts())
        for scalar, epsilon in zip(scalars, self.epsilon, strict=True):
            mar_intervals.append(scalar.wald)
            bounds.append(scalar.compute_assumed_interval(alpha))
            is_infinite = np.isinf(bounds[-1]).any()
            advice.append(_format_advice(scalar, epsilon, alpha) if is_infinite else "")
            if with_tipping_points:
                tipping_points.append(find_tipping_point(scalar, 0, alpha))
        estimates = self.estimates
        assumed_intervals = (
            mar_intervals if estimates.is_at_random else self._build_assumed_wald_intervals()
        )
        standard_errors = _stack_standard_errors(assumed_intervals)
        sd = self.display_sd
        if sd is None:
            sd = np.where(np.isfinite(standard_errors), 10 * standard_errors, 1)
        return Summary(
            title=self._format_title(alpha),
            names=self.labels.names,
            sd=sd.copy(),
            estimate=estimates.assumed.estimate.copy(),
            standard_error=standard_errors,
            at_random=estimates.at_random.estimate.copy(),
            intervals={
                "at random": _stack_wald_limits(mar_intervals, alpha),
                "estimate": _stack_wald_limits(assumed_intervals, alpha),
                bounds_heading: _stack_intervals(bounds),
            },
            advice=advice,
            tipping_point=np.array(tipping_points) if with_tipping_points else None,
        )

    def _build_scalar(self, contrast: Array, *, bounds_only: bool = False) -> JointlyMissingScalar:
        """Return a jointly missing contrast. With `bounds_only`, it needs no variance."""
        estimand = self.estimand
        functional = estimand.build_functional(contrast)
        if bounds_only:
            estimate = float(contrast @ self.estimates.at_random.estimate)
            wald = WaldInterval(estimate, 0.0, 0.0, functional.value_range)
        else:
            estimate = float(contrast @ self.estimates.assumed.estimate)
            wald = estimand.build_wald_interval(contrast, functional, at_random=True)
        return JointlyMissingScalar(
            wald,
            estimate,
            functional.epsilon,
            partial(estimand.compute_nonparametric_bounds, contrast, functional, wald),
            estimand.compute_gaussian_bounds(contrast, functional),
        )

    def _build_assumed_wald_intervals(self) -> list[WaldInterval]:
        contrasts = self._iter_unit_contrasts()
        return [self.build_wald_interval(contrast, at_random=False) for contrast in contrasts]

    def _iter_unit_contrasts(self, indices: Iterable[int] | None = None) -> Iterator[Array]:
        """Yield the contrast that selects each of the entries `indices`; by default, of all."""
        n_estimates = len(self.labels)
        for index in range(n_estimates) if indices is None else indices:
            yield np.eye(1, n_estimates, index)[0]

    def _format_title(self, alpha: float) -> str:
        if len(set(self.epsilon)) > 1:
            setting = "by column"
        else:
            setting = "not set" if self.epsilon[0] is None else f"= {self.epsilon[0]:g}"
        return f"{self.subject} with {100 * (1 - alpha):g}% intervals, epsilon {setting}"


def _stack_intervals(intervals: Iterable[tuple[float, float]]) -> ConfidenceInterval:
    return ConfidenceInterval(*np.reshape(list(intervals), (-1, 2)).T)


def _stack_wald_limits(intervals: list[WaldInterval], alpha: float) -> ConfidenceInterval:
    return _stack_intervals(wald.compute_interval(0, alpha) for wald in intervals)


def _stack_standard_errors(intervals: list[WaldInterval]) -> Array:
    """Return the standard errors; infinite where there is under 1 degree of freedom."""
    return np.array(
        [wald.standard_error if wald.degrees_of_freedom >= 1 else np.inf for wald in intervals]
    )


def _format_advice(scalar: ScalarEstimand, epsilon: float | None, alpha: float) -> str:
    """Name the parameter that would make an infinite interval finite."""
    if scalar.wald.degrees_of_freedom < 1 and np.isinf(scalar.wald.value_range).any():
        return "not estimable"
    if epsilon is None:
        return "set epsilon"
    is_rejected = np.isnan(scalar.compute_interval(epsilon, alpha)[0])
    return "set a larger epsilon" if is_rejected else "set value_range"
