"""Confidence intervals for a scalar as a function of epsilon, and their sums and differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Protocol

import numpy as np

from .._typing import Array
from .wald import WaldInterval


class IntervalMethod(Protocol):
    """Intervals for one scalar under one model of the population. They are nested in epsilon."""

    @property
    def has_normal_errors(self) -> bool:
        """Whether an interval is the bounds plus an approximately normal margin of error."""

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the confidence limits, or NaN if the data reject `epsilon`.

        `epsilon=1` assumes nothing about the mechanism. `alpha=1` gives the bounds without
        sampling error.
        """


class ScalarEstimand(IntervalMethod, Protocol):
    """One linear combination of an estimand's entries."""

    @property
    def wald(self) -> WaldInterval:
        """The interval under MAR."""

    def compute_assumed_interval(self, alpha: float) -> tuple[float, float]:
        """Return the interval under the user's epsilon; under 1 if that is unset or rejected."""


class JointlyMissingScalar:
    """A scalar estimand whose terms are all missing in the same rows.

    The Gaussian bounds are used unless the data reject them at every epsilon. The nonparametric
    intervals always contain the Wald interval, since MAR is among the mechanisms.
    """

    def __init__(
        self,
        wald: WaldInterval,
        estimate: float,
        epsilon: float | None,
        build_nonparametric_bounds: Callable[[], IntervalMethod],
        gaussian_bounds: IntervalMethod | None = None,
    ) -> None:
        self.wald = wald
        self.estimate = estimate
        self.epsilon = epsilon
        self.has_normal_errors = gaussian_bounds is None
        self._get_nonparametric_bounds = cache(build_nonparametric_bounds)
        self._compute_gaussian_interval = (
            None if gaussian_bounds is None else cache(gaussian_bounds.compute_interval)
        )

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the limits. At the user's epsilon and above, they also contain `estimate`."""
        low, high = self._compute_bounds_interval(epsilon, alpha)
        is_outside = self.estimate < low or self.estimate > high
        if is_outside and epsilon >= self._select_epsilon(alpha):
            return min(low, self.estimate), max(high, self.estimate)
        return low, high

    def compute_assumed_interval(self, alpha: float) -> tuple[float, float]:
        """Return the interval under the user's epsilon; under 1 if that is unset or rejected."""
        interval = self.compute_interval(1.0 if self.epsilon is None else self.epsilon, alpha)
        return self.compute_interval(1.0, alpha) if np.isnan(interval[0]) else interval

    def _select_epsilon(self, alpha: float) -> float:
        """Return the user's epsilon, or 1 if it is unset or rejected."""
        if self.epsilon is None or np.isnan(self._compute_bounds_interval(self.epsilon, alpha)[0]):
            return 1.0
        return self.epsilon

    def _compute_bounds_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        compute_gaussian = self._compute_gaussian_interval
        if compute_gaussian is not None:
            interval = compute_gaussian(epsilon, alpha)
            if not np.isnan(interval[0]) or not np.isnan(compute_gaussian(1.0, alpha)[0]):
                return interval
        low, high = self._get_nonparametric_bounds().compute_interval(epsilon, alpha)
        wald_low, wald_high = self.wald.compute_interval(epsilon, alpha)
        minimum, maximum = self.wald.value_range
        return np.minimum(low, wald_low).clip(minimum), np.maximum(high, wald_high).clip(
            max=maximum
        )


@dataclass(frozen=True)
class BonferroniSum:
    """A weighted sum of scalars that are missing in different rows. Each gets alpha / n_terms."""

    wald: WaldInterval
    weights: Array  # (n_terms,)
    lazy_terms: Iterator[JointlyMissingScalar]  # The Wald interval alone does not need them.
    has_normal_errors = False

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the range of the sum over its terms' intervals at `epsilon`."""
        alpha /= len(self.weights)
        intervals = [term.compute_interval(epsilon, alpha) for term in self._terms]
        return compute_sum_range(self.weights, np.array(intervals))

    def compute_assumed_interval(self, alpha: float) -> tuple[float, float]:
        """Return the range of the sum over its terms' intervals, each at its own epsilon."""
        alpha /= len(self.weights)
        intervals = [term.compute_assumed_interval(alpha) for term in self._terms]
        return compute_sum_range(self.weights, np.array(intervals))

    @cached_property
    def _terms(self) -> list[JointlyMissingScalar]:
        return list(self.lazy_terms)


def compute_sum_range(weights: Array, ranges: Array) -> tuple[float, float]:
    """Return the range of a sum with nonzero `weights`, from `ranges` of shape (n_terms, 2)."""
    low, high = np.sort(weights[:, None] * ranges, axis=1).sum(axis=0)
    return float(low), float(high)


@dataclass(frozen=True)
class OffsetInterval:
    """An interval method, translated by a constant."""

    method: IntervalMethod
    offset: float
    has_normal_errors = True

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the limits of `method`, plus `offset`."""
        low, high = self.method.compute_interval(epsilon, alpha)
        return low + self.offset, high + self.offset


class InfiniteInterval:
    """The interval method of a scalar that is not estimable."""

    has_normal_errors = False

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the real line."""
        return -np.inf, np.inf


@dataclass(frozen=True)
class DifferenceInterval:
    """Intervals for ``first - second``, by the method of variance estimates recovery (MOVER).

    Each limit is the difference of the bounds, plus their two margins of error m and n combined as
    sqrt(m^2 + n^2 - 2 r m n), where r is the errors' `correlation` (Zou and Donner 2008).
    """

    first: IntervalMethod
    second: IntervalMethod
    correlation: float = 0.0

    @property
    def has_normal_errors(self) -> bool:
        """Whether both methods have normal errors."""
        return self.first.has_normal_errors and self.second.has_normal_errors

    def combine_margins(self, first: Any, second: Any) -> Any:
        """Return the margin of the difference, from the margins `first` and `second`."""
        squares = (first - second) ** 2 + 2 * (1 - self.correlation) * first * second
        return np.sqrt(np.maximum(squares, 0))

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the limits. Without normal errors, the two methods split `alpha` (Šidák)."""
        if not self.has_normal_errors:
            low, high = self._compute_signed_limits(epsilon, 1 - np.sqrt(1 - alpha)).sum(axis=0)
            return low, high
        limits = self._compute_signed_limits(epsilon, alpha)
        bounds = self._compute_signed_limits(epsilon, 1)
        with np.errstate(invalid="ignore"):
            combined = bounds.sum(axis=0) + (-1, 1) * self.combine_margins(*abs(limits - bounds))
        low, high = np.where(np.isfinite(combined), combined, limits.sum(axis=0))
        return low, high

    def _compute_signed_limits(self, epsilon: float, alpha: float) -> Array:
        """Return the limits of `first` and of ``-second``, as the rows of a 2 x 2 array."""
        negated = np.negative(self.second.compute_interval(epsilon, alpha))[::-1]
        return np.array([self.first.compute_interval(epsilon, alpha), negated])
