"""Tipping points: the smallest epsilon at which the data allow a given conclusion."""

from collections.abc import Callable

import numpy as np

from .intervals import DifferenceInterval, IntervalMethod, ScalarEstimand

# The result is within 2^-11 of the exact epsilon, and never above it.
N_BISECTIONS = 11


def find_min_compatible_epsilon(scalar: ScalarEstimand, alpha: float) -> float:
    """Return the smallest epsilon that the data do not reject."""
    return _bisect_epsilon(lambda epsilon: not np.isnan(scalar.compute_interval(epsilon, alpha)[0]))


def find_tipping_point(scalar: ScalarEstimand, value: float, alpha: float) -> float:
    """Return the smallest epsilon whose interval contains `value`; 0 if the Wald interval does."""
    return _find_first_containing(scalar.wald, scalar, value, alpha)


def find_two_sample_tipping_point(
    first: ScalarEstimand, second: ScalarEstimand, alpha: float
) -> float:
    """Return the smallest epsilon at which two independent samples may have equal values."""
    wald = DifferenceInterval(first.wald, second.wald)
    return _find_first_containing(wald, DifferenceInterval(first, second), 0, alpha)


def _find_first_containing(
    wald: IntervalMethod, bounds: IntervalMethod, value: float, alpha: float
) -> float:
    def contains_value(method: IntervalMethod, epsilon: float) -> bool:
        low, high = method.compute_interval(epsilon, alpha)
        return bool(low <= value <= high)

    if contains_value(wald, 0):
        return 0.0
    return _bisect_epsilon(lambda epsilon: contains_value(bounds, epsilon))


def _bisect_epsilon(condition: Callable[[float], bool]) -> float:
    """Return the epsilon from which a monotone `condition` is true; infinite if it never is."""
    if condition(0.0):
        return 0.0
    if not condition(1.0):
        return np.inf
    low, high = 0.0, 1.0
    for _ in range(N_BISECTIONS):
        middle = (low + high) / 2
        low, high = (low, middle) if condition(middle) else (middle, high)
    return low
