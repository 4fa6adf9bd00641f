"""Maximize the Hermite index by Newton's method from several starts, and test the maxima.

`directions` and `starts` have shape (n_directions, d), and `moments` (n_directions, n_degrees).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from .._data.arrays import normalize_rows
from .._data.chunked import Sums
from .._typing import Array, Index, Mask
from .hermite_index import (
    HermiteIndex,
    compute_projection_bins,
    make_hermite_index,
    sum_weighted_rows,
)

# Significance levels, about 1% in total. Degree 3 gets the most, because asymmetry biases a mean.
SKEWNESS_LEVEL, OMNIBUS_LEVEL, COLUMN_LEVEL = 0.008, 0.0007, 0.0005
# A run stops once a step changes the index by less than this fraction, or once this many more
# steps of the same gain would not reach the threshold.
TOLERANCE, LOOKAHEAD_STEPS = 0.01, 4
# A slow start can still converge, especially in high dimensions. Runs for the first direction at an
# odd degree, which can bias the mean, look ahead d * LOOKAHEAD_ROWS / n more steps.
LOOKAHEAD_ROWS = 150_000
# With early stopping, all runs stop once one reaches this multiple of its threshold.
EARLY_STOPPING_RATIO = 2.0


@dataclass(frozen=True)
class Direction:
    """A direction in whitened coordinates, and its test of normality."""

    vector: Array  # A unit vector, (d,).
    moments: Array  # The Hermite moments along it, (n_degrees,).
    statistic: float  # n times its index.
    threshold: float  # The critical value of the statistic.

    @property
    def margin(self) -> float:
        """The statistic's excess over the threshold: positive if normality is rejected."""
        return self.statistic - self.threshold


@dataclass(frozen=True)
class Search:
    """The maximization of the Hermite index over `n` whitened rows in `d` dimensions."""

    sum_chunks: Callable[[Callable[[Array], Sums]], Sums]  # Sums a kernel over chunks (d, n_rows).
    n: int
    d: int
    degrees: range
    max_iter: int
    threshold_factor: float = 1.0  # Above 1 for starts that reach higher maxima on noise.

    @cached_property
    def index(self) -> HermiteIndex:
        """The tabulated projection index."""
        return make_hermite_index(self.n, self.d, self.degrees)

    def compute_moments(self, directions: Array) -> Array:
        """Return the Hermite moments along each direction."""
        sum_polynomials = self.index.sum_polynomials
        sums = self.sum_chunks(lambda Z: (sum_polynomials(compute_projection_bins(Z, directions)),))
        return np.asarray(sums[0] / self.n)

    def compute_newton_steps(self, directions: Array, moments: Array) -> Array:
        """Return the Newton step on the index from each direction, (n_directions, d)."""
        bin_weights = self.index.compute_newton_weights(moments)
        sums = self.sum_chunks(lambda Z: (sum_weighted_rows(Z, directions, bin_weights),))
        return np.asarray(sums[0] / self.n)

    def select_moments(self, max_degrees: Index) -> Mask:
        """Flag the moments in each run's index. A run of degree 3 uses only the skewness."""
        degrees = np.array(self.degrees)
        limits = max_degrees[:, None]
        return np.where(limits == 3, degrees == 3, degrees <= limits)

    def compute_thresholds(self, max_degrees: Index, d: int) -> Array:
        """Return the critical value of each run's maximum in `d` dimensions, for Gaussian rows.

        The maximum is approximately chi-squared, with degrees of freedom fitted to simulations of
        2 to 200 columns. ``benchmarks/false_alarms.py`` checks the result.
        """
        n_moments = self.select_moments(max_degrees).sum(axis=1)
        # With few rows per dimension the moments have heavy tails: the even ones most, and more so
        # if the covariance is known and not estimated from the rows.
        tail_factor = np.where(max_degrees == 3, 0.5, 3.5 if self.degrees[0] == 2 else 2.0)
        inflation = 1 + tail_factor * np.sqrt(d / self.n)
        degrees_of_freedom = n_moments + (d - 1) * (1.9 + 0.5 * np.log(n_moments)) * inflation
        levels = np.where(max_degrees == 3, SKEWNESS_LEVEL, OMNIBUS_LEVEL)
        return np.asarray(self.threshold_factor * chdtri(degrees_of_freedom, levels))

    def maximize_index(
        self, starts: Array, max_degrees: Index, projector: Array, *, early_stopping: bool = False
    ) -> Direction:
        """Run Newton's method from each start, up to its degree, and return the largest margin.

        `projector` (d, d) projects out the directions already found. With `early_stopping`, all
        runs stop as soon as one is clearly significant.
        """
        is_included = self.select_moments(max_degrees)
        rank = round(np.trace(projector))
        thresholds = self.compute_thresholds(max_degrees, rank)
        # Project twice: a start that was already found leaves rounding error, in any direction.
        V = normalize_rows(normalize_rows(starts @ projector) @ projector)
        proposals = V.copy()
        steps = np.zeros_like(V)
        best_moments = np.zeros(is_included.shape)
        is_extended = (max_degrees % 2 == 1) & (rank == self.d and self.n >= self.d**2)
        lookahead = LOOKAHEAD_STEPS + is_extended * LOOKAHEAD_ROWS * self.d / self.n
        statistics = np.zeros(len(V))
        active = np.arange(len(V))
        for iteration in range(self.max_iter):
            all_moments = self.compute_moments(proposals[active])
            moments = all_moments * is_included[active]
            gain = self.n * (moments**2).sum(axis=1) - statistics[active]
            is_running = abs(gain) > TOLERANCE * statistics[active]
            is_improved = gain > 0
            V[active[is_improved]] = proposals[active[is_improved]]
            best_moments[active[is_improved]] = all_moments[is_improved]
            statistics[active] += gain.clip(0)
            if iteration:  # Most runs fit noise, and can be abandoned early.
                extrapolated = statistics[active] + lookahead[active] * abs(gain)
                is_running &= extrapolated > thresholds[active]
            stops_early = early_stopping and (statistics > EARLY_STOPPING_RATIO * thresholds).any()
            if iteration == self.max_iter - 1 or not is_running.any() or stops_early:
                break
            steps[active] /= 2  # Backtrack, unless the proposal was accepted.
            needs_step = is_running & is_improved
            if needs_step.any():
                runs = active[needs_step]
                steps[runs] = self.compute_newton_steps(V[runs], moments[needs_step]) @ projector
            active = active[is_running]
            steps -= (steps * V).sum(axis=1, keepdims=True) * V
            proposals = normalize_rows((V + steps) @ projector)
        k = np.argmax(statistics - thresholds)
        return Direction(V[k], best_moments[k], float(statistics[k]), float(thresholds[k]))

    def test_fixed_directions(
        self, directions: Array, moments: Array, n_tests: int
    ) -> list[Direction]:
        """Test prespecified `directions`, each at the degree with the largest margin."""
        statistics = self.n * (moments**2).cumsum(axis=1)
        level = COLUMN_LEVEL / n_tests
        thresholds = chdtri(np.arange(1.0, len(self.degrees) + 1), level).astype(np.float64)
        return [
            Direction(directions[j], moments[j], float(statistics[j, k]), float(thresholds[k]))
            for j, k in enumerate((statistics - thresholds).argmax(axis=1))
        ]
