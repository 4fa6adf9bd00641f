"""Confidence intervals for a Gaussian mean, by inverting exact binomial tests.

Under N(mean, sd^2), the number of observed rows in a range of standard scores with mass P is
binomial, with a probability between (1 - epsilon) P and P. The ranges do not depend on the data,
and split alpha between them. So at any sample size, the Gaussians that no test rejects include the
true one with probability 1 - alpha.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import binom

from .._data.rounding import estimate_rounding_step
from .._realizable.histogram import FINE_BINS_PER_SD, HISTOGRAM_RANGE, count_fine_bins, standardize
from .._typing import Array, Index, Mask

# The spacing of the ranges' edges, in sd. A range is a half-line, or a window two steps wide.
EDGE_STEP = 0.25
# The windows' fraction of alpha. They bound the sd and locate a sharp threshold, but the hardest
# mechanisms are detected only by the half-lines.
WINDOW_ALPHA_FRACTION = 0.15
# The rest of alpha goes mostly to the half-lines that hold about n^0.6 rows: smaller counts are too
# noisy, and larger ones too loosely constrained by epsilon. The weights are lognormal in the count,
# plus a constant. They do not depend on epsilon, so that the intervals are nested in it.
FOCUS_POWER, FOCUS_LOG_SD, BASELINE_WEIGHT = 0.6, 0.9, 0.01
# The range of log(sd / observed sd). If the widest Gaussian fits, the interval is infinite.
LOG_SD_RANGE = (-2.5, 7.0)
# The search starts from this many boxes on each axis, and halves them this many times, to about
# 0.001 sd. It stops refining above this many boxes. The remaining boxes contain every Gaussian that
# fits, and a larger epsilon keeps more of them.
N_INITIAL_BOXES, N_HALVINGS, MAX_BOXES = 24, 10, 4096


@dataclass(frozen=True)
class BinomialTests:
    """Ranges between pairs of edges, and the acceptance region of the count in each."""

    edges: Array  # In standard scores. The indices 0 and len(edges) + 1 denote -inf and inf.
    starts: Index  # (n_tests,): the index of each range's lower edge.
    ends: Index  # (n_tests,): the index of its upper edge.
    min_counts: Array  # (n_tests,)
    max_counts: Array  # (n_tests,)


@lru_cache(maxsize=64)
def make_binomial_tests(n: int, dropped: bool, epsilon: float, alpha: float) -> BinomialTests:
    """Return tests of total level `alpha` on `n` rows; the observed ones if rows were `dropped`."""
    n_steps = int(-ndtri(min(1 / n, 0.1)) / EDGE_STEP) + 1
    # The outermost edges are so far out that no row may lie beyond them.
    outer_edge = max(-ndtri(alpha / n * 1e-7), EDGE_STEP * n_steps + 1)
    edges = np.r_[-outer_edge, EDGE_STEP * np.arange(-n_steps, n_steps + 1), outer_edge]
    infinity = len(edges) + 1
    finite = np.arange(1, infinity)
    # The order is the real line, the lower half-lines, the upper half-lines and the windows.
    starts = np.r_[0, np.zeros_like(finite), finite, finite[1:-3]]
    ends = np.r_[infinity, finite, np.full_like(finite, infinity), finite[3:-1]]
    cdf = np.r_[0, ndtr(edges), 1]
    mass = np.where(ends == infinity, cdf[::-1][starts], cdf[ends] - cdf[starts])
    is_window = (starts > 0) & (ends < infinity)
    levels = alpha / 2 * _compute_alpha_fractions(n, mass, is_window)

    min_probability = (1 - epsilon) * mass
    max_probability = mass
    if dropped:  # The probabilities are then conditional on the row being observed.
        min_probability = min_probability / (min_probability + 1 - mass).clip(1e-300)
        max_probability = mass / (mass + (1 - epsilon) * (1 - mass))
    min_counts = np.where(min_probability > 0, binom.ppf(levels, n, min_probability.clip(0, 1)), 0)
    max_counts = binom.isf(levels, n, max_probability.clip(0, 1))
    return BinomialTests(edges, starts, ends, min_counts, max_counts)


def _compute_alpha_fractions(n: int, mass: Array, is_window: Mask) -> Array:
    """Return each test's fraction of alpha. They sum to 1."""
    log_distance = np.log(n ** (1 - FOCUS_POWER) * mass) / FOCUS_LOG_SD
    weights = (np.exp(-(log_distance**2) / 2) + BASELINE_WEIGHT) * ~is_window
    half_line_fractions = (1 - WINDOW_ALPHA_FRACTION) * weights / weights.sum()
    window_fractions = WINDOW_ALPHA_FRACTION * is_window / is_window.sum()
    return np.asarray(half_line_fractions + window_fractions)


class GaussianBounds:
    """The range of the means of the Gaussians that are compatible with a column's observed values.

    `n_rows` includes the missing rows, and is None if they were dropped. The search runs over boxes
    in (mean / sd, log sd), with `centers` of shape (n_boxes, 2) and `half_widths` of shape (2,).
    """

    has_normal_errors = False

    def __init__(self, values: Array, n_rows: int | None, known_sd: float | None) -> None:
        self.n_rows = n_rows or len(values)
        self.dropped = not n_rows
        self.is_sd_known = bool(known_sd)
        z, self.center, self.scale = standardize(values, known_sd)
        self.cumulative_counts = np.r_[0, 0, count_fine_bins(z).cumsum()].astype(np.int32)
        # A rounded value represents any value within half a step. This is that distance in bins.
        self.rounding_bins = estimate_rounding_step(values) / self.scale * FINE_BINS_PER_SD / 2

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the smallest and largest mean that no test rejects; NaN if all are rejected."""
        n_observed = int(self.cumulative_counts[-1])
        tests = make_binomial_tests(self.n_rows, self.dropped, epsilon, alpha)
        low, high = self._search_extreme_means(tests)
        # An interval under half as wide as a complete column's indicates misfit, not precision.
        if high - low < -ndtri(alpha / 2) / np.sqrt(n_observed):
            return np.nan, np.nan
        return self.center + self.scale * low, self.center + self.scale * high

    def _search_extreme_means(self, tests: BinomialTests) -> tuple[float, float]:
        """Return the limits in standardized units, by branch and bound."""
        ranges = np.array([tests.edges[[0, -1]], (0, 0) if self.is_sd_known else LOG_SD_RANGE])
        half_widths = np.ptp(ranges, axis=1) / N_INITIAL_BOXES / 2
        centers = _build_grid(ranges[:, 0], half_widths, np.arange(1, 2 * N_INITIAL_BOXES, 2))
        child_offsets = _build_grid(np.zeros(2), half_widths, np.array([-0.5, 0.5]))
        attained = (np.inf, -np.inf)  # The range of the means of the accepted centers.
        low, high = np.inf, -np.inf  # The range of the means in the boxes that are not refined.
        for depth in range(N_HALVINGS):
            centers = centers[self._find_feasible_boxes(tests, centers, half_widths)]
            accepted = centers[self._find_feasible_boxes(tests, centers, np.zeros(2))]
            if (accepted[:, 1] > LOG_SD_RANGE[1] - 1).any():
                return -np.inf, np.inf
            means = accepted[:, 0] * np.exp(accepted[:, 1])
            attained = means.min(initial=attained[0]), means.max(initial=attained[1])

            # A box is split if it may contain a more extreme mean, and the size limits allow it.
            min_means, max_means = _compute_value_ranges(np.zeros(1), centers, half_widths)
            is_split = (min_means[:, 0] < attained[0]) | (max_means[:, 0] > attained[1])
            is_split &= is_split.sum() <= MAX_BOXES and depth < N_HALVINGS - 1
            low = min_means[~is_split].min(initial=low)
            high = max_means[~is_split].max(initial=high)
            if not is_split.any():
                break
            centers = (centers[is_split, None] + child_offsets).reshape(-1, 2)
            half_widths = half_widths / 2
            child_offsets = child_offsets / 2
        low = min(low, attained[0])
        high = max(high, attained[1])
        return (float(low), float(high)) if low <= high else (np.nan, np.nan)

    def _find_feasible_boxes(
        self, tests: BinomialTests, centers: Array, half_widths: Array
    ) -> Mask:
        """Flag the boxes in which no single test rejects every Gaussian."""
        min_edges, max_edges = _compute_value_ranges(tests.edges, centers, half_widths)
        min_below = self._count_below(min_edges, 1 - self.rounding_bins)
        max_below = self._count_below(max_edges, 2 + self.rounding_bins)
        max_counts = max_below[:, tests.ends] - min_below[:, tests.starts]
        min_counts = min_below[:, tests.ends] - max_below[:, tests.starts]
        is_accepted = (max_counts >= tests.min_counts) & (min_counts <= tests.max_counts)
        return np.asarray(is_accepted.all(axis=1))

    def _count_below(self, edges: Array, bin_offset: float) -> Array:
        """Count the values below `edges` (n_boxes, n_edges), and below -inf and inf."""
        cumulative = self.cumulative_counts
        bins = ((edges + HISTOGRAM_RANGE) * FINE_BINS_PER_SD + bin_offset).clip(
            0, len(cumulative) - 1
        )
        counts: Array = np.zeros((len(edges), edges.shape[1] + 2), np.int32)
        counts[:, 1:-1] = cumulative.take(bins.astype(np.intp))
        counts[:, -1] = cumulative[-1]
        return counts


def _build_grid(origin: Array, spacing: Array, steps: Array | Index) -> Array:
    """Return the points of a 2D grid, which has one column if `spacing[1]` is 0."""
    pairs = np.meshgrid(steps, steps if spacing[1] else [0])
    return np.asarray(origin + spacing * np.stack(pairs, axis=-1).reshape(-1, 2))


def _compute_value_ranges(z: Array, centers: Array, half_widths: Array) -> tuple[Array, Array]:
    """Return the minimum and maximum of mean + sd z in each box, of shape (n_boxes, len(z))."""
    min_sd = np.exp(centers[:, 1:] - half_widths[1])
    max_sd = np.exp(centers[:, 1:] + half_widths[1])
    low = z + (centers[:, :1] - half_widths[0])
    high = z + (centers[:, :1] + half_widths[0])
    return np.minimum(low * min_sd, low * max_sd), np.maximum(high * min_sd, high * max_sd)
