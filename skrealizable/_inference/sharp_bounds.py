"""Sharp nonparametric bounds on sum_i a_i y_i, and their sampling error.

Each observed row represents itself and at most odds = epsilon / (1 - epsilon) missing rows. So for
any function g of the complete columns, the sum is at most

    sum_observed a y + sum_missing g + odds * sum_observed max(a y - g, 0),

which is sharp if g is the right conditional quantile. Dorn and Guo (2023) and Dorn, Guo and Kallus
(2025) give such bounds under a two-sided limit on the odds; this is the one-sided case. Here g is a
times the prediction, plus |a| times a quantile of the stratum's residuals. An error in the quantile
moves the bound only to second order, so the bound has the sampling error of a weighted sum.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from .._data.chunked import MAX_IN_MEMORY_ELEMENTS
from .._typing import Array, Index
from .functional import LinearFunctional
from .strata import BoundStrata
from .wald import compute_margin

# The level of the test of epsilon, as a fraction of alpha: 0.1% for a 95% interval.
REJECTION_ALPHA_FRACTION = 0.02
# The unsampled tail is extrapolated from this many of the largest values.
N_TAIL_VALUES = 10
# Standard errors are computed on a geometric grid of odds with this ratio, and interpolated.
ODDS_GRID_RATIO = 4.0
# The grid starts at this multiple of the smallest feasible odds, where the quantile is an extreme.
MIN_ODDS_FACTOR = 1.4


def compute_bounds_sample_size(n_columns: int) -> int:
    """Return the number of rows that bounds use: 32 MB of them, or 16 MB of a narrow table."""
    return MAX_IN_MEMORY_ELEMENTS // (n_columns + min(n_columns, 20))


class NonparametricBounds(ABC):
    """Bounds that widen with epsilon, plus margins of error that never decrease with it.

    With `side=1` a method concerns the upper bound of the sum, and with -1 that of its negative.
    """

    has_normal_errors = True
    min_odds: float  # The start of the grid on which standard errors are computed.

    def __init__(self, functional: LinearFunctional) -> None:
        self.functional = functional
        self.observed_values = functional.y[functional.is_observed]
        design = functional.design
        n_units = len(self.observed_values)
        if design.groups is not None:
            n_units = design[functional.is_observed].n_units
        self.degrees_of_freedom = max(n_units - len(functional.coordinates) - 1, 1)
        # By side, the running maxima of (variance, event size) along the grid of odds.
        self._grid_errors: dict[int, list[Array]] = {1: [], -1: []}

    def is_rejected(self, epsilon: float, alpha: float) -> bool:
        """Return whether the number of missing rows is too large for `epsilon`."""
        return False

    @abstractmethod
    def _compute_bound(self, side: int, odds: float) -> float:
        """Return the bound without sampling error."""

    @abstractmethod
    def _compute_errors(self, side: int, odds: float) -> tuple[float, float]:
        """Return the bound's standard error, and what one unsampled extreme row could add to it."""

    @abstractmethod
    def _compute_manski_limit(self, side: int, alpha: float) -> float:
        """Return the confidence limit that assumes only the range of y."""

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the bounds plus their margins of error, or NaN if the data reject `epsilon`."""
        if self.is_rejected(epsilon, alpha):
            return np.nan, np.nan
        return -self._compute_limit(-1, epsilon, alpha), self._compute_limit(1, epsilon, alpha)

    def _compute_limit(self, side: int, epsilon: float, alpha: float) -> float:
        manski_limit = self._compute_manski_limit(side, alpha)
        if epsilon == 1 or not len(self.observed_values):
            return manski_limit
        odds = epsilon / (1 - epsilon)
        if alpha == 1:
            return min(self._compute_bound(side, odds), manski_limit)
        if manski_limit == np.inf and not np.ptp(self.observed_values):
            return manski_limit  # Constant values give no scale for the tail.
        standard_error, event_size = self._interpolate_errors(side, odds)
        margin = compute_margin(standard_error, event_size, self.degrees_of_freedom, alpha)
        return min(self._compute_bound(side, odds) + margin, manski_limit)

    def _interpolate_errors(self, side: int, odds: float) -> tuple[float, float]:
        """Interpolate `_compute_errors` between its running maxima on the grid of odds."""
        grid = self.min_odds * ODDS_GRID_RATIO ** np.arange(64)
        errors = self._grid_errors[side]
        while not errors or grid[len(errors) - 1] < odds:
            standard_error, event_size = self._compute_errors(side, grid[len(errors)])
            errors.append(np.maximum((standard_error**2, event_size), errors[-1] if errors else 0))
        variances, event_sizes = np.transpose(errors)
        grid = grid[: len(errors)]
        return np.interp(odds, grid, variances) ** 0.5, np.interp(odds, grid, event_sizes)


def _extrapolate_maximum(ascending: Array, odds: float) -> float:
    """Return the largest value of the rows that `ascending` represents, for an exponential tail."""
    tail = ascending[-N_TAIL_VALUES - 1 :]
    mean_excess = (tail - tail[0]).sum() / max(len(tail) - 1, 1)
    return float(tail[-1] + np.log1p(odds) * mean_excess)


@dataclass(frozen=True)
class SortedStratum:
    """A stratum's observed residuals in decreasing order, with cumulative sums weighted by |a|."""

    residuals: Array  # (n_observed,)
    cumulative_weights: Array  # (n_observed + 1,)
    cumulative_sums: Array  # (n_observed + 1,)
    missing_weight: float

    @classmethod
    def from_sorted(cls, residuals: Array, weights: Array, missing_weight: float) -> SortedStratum:
        """Accumulate decreasing `residuals`, whose rows have the absolute `weights`."""
        cumulative_sums = np.r_[0, (weights * residuals).cumsum()]
        return cls(residuals, np.r_[0, weights.cumsum()], cumulative_sums, missing_weight)

    @property
    def min_odds(self) -> float:
        """The odds at which every observed row is needed to represent the missing rows."""
        return float(self.missing_weight / self.cumulative_weights[-1])


class SharpBounds(NonparametricBounds):
    """The bounds when the number of missing rows is known."""

    def __init__(
        self, functional: LinearFunctional, build_strata: Callable[[], BoundStrata]
    ) -> None:
        super().__init__(functional)
        self._build_strata = build_strata
        self.absolute_weights = abs(functional.estimand_weights)
        self.missing_rows = np.flatnonzero(~functional.is_observed)
        missing_weight = self.absolute_weights[self.missing_rows].sum()
        observed_weight = self.absolute_weights.sum() - missing_weight
        self.min_odds = max(MIN_ODDS_FACTOR * missing_weight / (observed_weight or 1), 0.01)

    @cached_property
    def strata(self) -> BoundStrata:
        """The rows' strata, which are not needed at `epsilon=1`."""
        return self._build_strata()

    @override
    def is_rejected(self, epsilon: float, alpha: float) -> bool:
        level = REJECTION_ALPHA_FRACTION * min(alpha, 0.05)
        return epsilon < 1 and self.strata.is_rejected(epsilon, level)

    @cached_property
    def _imputed(self) -> Array:
        """The column y, with predictions for its missing values."""
        return np.where(self.functional.is_observed, self.functional.y, self.strata.predictions)

    @cached_property
    def _signed_residuals(self) -> Array:
        signs = np.sign(self.functional.estimand_weights)
        return np.asarray(signs * (self._imputed - self.strata.predictions))

    @cached_property
    def _sorted_strata(self) -> dict[int, dict[int, SortedStratum]]:
        """The strata that have missing rows, by side and then by label."""
        labels = self.strata.labels
        strata: dict[int, dict[int, SortedStratum]] = {1: {}, -1: {}}
        missing = self.missing_rows
        missing_weights = np.bincount(labels[missing], self.absolute_weights[missing])
        rows: Index = np.flatnonzero(self.functional.is_observed & (self.absolute_weights > 0))
        rows = rows[np.argsort(labels[rows].astype(np.uint8), kind="stable")]  # A radix sort.
        starts = np.searchsorted(labels[rows], np.arange(len(missing_weights) + 1))
        for label in np.flatnonzero(missing_weights).tolist():
            members = rows[starts[label] : starts[label + 1]]
            residuals = self._signed_residuals[members]
            weights = self.absolute_weights[members]
            if len(weights) and np.ptp(weights):
                weights = weights[np.argsort(residuals)]
            residuals.sort()
            for side in (1, -1):
                strata[side][label] = SortedStratum.from_sorted(
                    side * residuals[::-side], weights[::-side], missing_weights[label]
                )
        return strata

    @override
    def _compute_bound(self, side: int, odds: float) -> float:
        bound = side * self.functional.estimand_weights @ self._imputed
        for stratum in self._sorted_strata[side].values():
            if not len(stratum.residuals):
                return np.inf
            # The missing rows replicate the largest residuals. Through sampling noise, a stratum
            # may need larger odds than epsilon gives.
            stratum_odds = max(odds, stratum.min_odds)
            tail_weight = stratum.missing_weight / stratum_odds
            tail_sum = np.interp(tail_weight, stratum.cumulative_weights, stratum.cumulative_sums)
            bound += stratum_odds * tail_sum
        return float(bound)

    @override
    def _compute_errors(self, side: int, odds: float) -> tuple[float, float]:
        functional = self.functional
        strata = {
            label: stratum
            for label, stratum in self._sorted_strata[side].items()
            if len(stratum.residuals)
        }
        if not strata:
            return functional.compute_standard_error(self._imputed), 0.0
        labels = self.strata.labels
        stratum_odds = np.zeros(labels.max() + 1)
        quantiles = np.zeros(labels.max() + 1)
        for label, stratum in strata.items():
            stratum_odds[label] = max(odds, MIN_ODDS_FACTOR * stratum.min_odds)
            tail_weight = stratum.missing_weight / stratum_odds[label]
            index = np.searchsorted(stratum.cumulative_weights[1:-1], tail_weight)
            quantiles[label] = stratum.residuals[index]

        # Each row contributes its imputed value to the bound, plus this excess.
        exceedances = np.maximum(side * self._signed_residuals - quantiles.take(labels), 0)
        excess = stratum_odds.take(labels) * exceedances
        excess[self.missing_rows] = quantiles.take(labels[self.missing_rows])
        outcomes = self._imputed + side * np.sign(functional.estimand_weights) * excess
        mean_quantile = excess[self.missing_rows].mean()
        event_size = self._compute_event_size(side, odds, list(strata.values()), mean_quantile)
        return functional.compute_standard_error(outcomes), event_size

    def _compute_event_size(
        self, side: int, odds: float, strata: list[SortedStratum], quantile: float
    ) -> float:
        """Return what one unsampled extreme row, and the rows that it represents, would add."""
        if self._compute_manski_limit(side, 1) < np.inf:
            signs = side * np.sign(self.functional.estimand_weights)
            extreme_residuals = self._get_extreme_values(side) - self.strata.predictions
            maximum = float(np.mean(signs * extreme_residuals))
        else:
            tails = np.concatenate([stratum.residuals[: N_TAIL_VALUES + 1] for stratum in strata])
            maximum = _extrapolate_maximum(np.sort(tails), odds)
        observed_weight = sum(stratum.cumulative_weights[-1] for stratum in strata)
        mean_residual = sum(stratum.cumulative_sums[-1] for stratum in strata) / observed_weight
        excess = max(maximum - mean_residual, 0) + odds * max(maximum - quantile, 0)
        weights = self.absolute_weights
        return float(weights @ weights / weights.sum() * excess)

    @override
    def _compute_manski_limit(self, side: int, alpha: float) -> float:
        functional = self.functional
        if np.isinf(functional.y_range).all():
            return np.inf
        extremes = self._get_extreme_values(side)
        if np.isinf(extremes).any():
            return np.inf
        outcomes = np.where(functional.is_observed, functional.y, extremes)
        weights = self.absolute_weights
        margin = compute_margin(
            functional.compute_standard_error(outcomes),
            float(weights**2 @ abs(extremes - outcomes) / weights.sum()),
            max(functional.design.n_units - 1, 1),
            alpha,
        )
        return float(side * functional.estimand_weights @ outcomes + margin)

    def _get_extreme_values(self, side: int) -> Array:
        """Return, for each row, the end of the range of y that maximizes its contribution."""
        minimum, maximum = self.functional.y_range
        return np.where(side * self.functional.estimand_weights > 0, maximum, minimum)


class DroppedRowBounds(NonparametricBounds):
    """The bounds on a mean when the missing rows were dropped, so that their number is unknown.

    The mean is largest when each row above it represents as many missing rows as it can:

        mean + max_t odds * sum_{y > t} a (y - mean) / (1 + odds * sum_{y > t} a).
    """

    min_odds = 1 / 16

    @cached_property
    def _sorted_mean(self) -> LinearFunctional:
        """The mean of the observed rows, in increasing order of y."""
        functional = self.functional
        rows = np.flatnonzero(functional.is_observed)
        rows = rows[np.argsort(functional.y[rows])]
        design = functional.design[rows]
        return LinearFunctional.from_mean(functional.y[rows], design, functional.y_range)

    @override
    def _compute_bound(self, side: int, odds: float) -> float:
        y = side * self._sorted_mean.y[::-side]
        a = self._sorted_mean.estimand_weights[::-side]
        mean = a @ y
        shifts = (a * (y - mean)).cumsum() * odds / (1 + odds * a.cumsum())
        return float(mean + max(shifts.max(), 0))

    @override
    def _compute_errors(self, side: int, odds: float) -> tuple[float, float]:
        mean = self._sorted_mean
        a = mean.estimand_weights
        bound = self._compute_bound(side, odds)
        excess = side * mean.y - bound
        inverse_probability = 1 + odds * (excess > 0)
        total_weight = float(a @ inverse_probability)
        max_excess = self._compute_manski_limit(side, 1) - bound
        if not max_excess < np.inf:
            max_excess = _extrapolate_maximum(excess[::side], odds)
        standard_error = mean.compute_standard_error(inverse_probability * excess)
        event_size = float(a @ a) * (1 + odds) * max(max_excess, 0)
        return standard_error / total_weight, event_size / total_weight

    @override
    def _compute_manski_limit(self, side: int, alpha: float) -> float:
        return side * self.functional.y_range[side > 0]
