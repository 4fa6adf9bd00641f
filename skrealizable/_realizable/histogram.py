"""The histogram of one projection, which is the only input of the univariate estimator.

Values are counted in fixed fine bins, which can be summed over chunks, and those are then merged.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from .._typing import Array, Index

# Values beyond this many sd fall in the outermost bins. Selection can shrink the observed sd to a
# third of the population's, so the range is three times what a Gaussian needs.
HISTOGRAM_RANGE = 16
# Values in one fine bin count as tied. A merged bin's probability is then accurate to 0.1%.
FINE_BINS_PER_SD = 2048
# Hermite moments of every degree are computed at this lower resolution.
COARSE_BINS_PER_SD = FINE_BINS_PER_SD // 32
# In sd. Bins of 1/8 sd are no more accurate, and bins of 1/2 sd blur a sharp threshold.
DEFAULT_BIN_WIDTH = 0.25
# Added to each bin's expected count, so that one outlier cannot dominate the likelihood.
PSEUDOCOUNT = 0.01


@dataclass(frozen=True)
class Histogram:
    """Counts of a standardized projection, centered on the mean of its observed values."""

    edges: Array  # (n_bins - 1,): the outer bins are unbounded.
    counts: Array  # (n_bins,)
    n_missing: int | None  # None if the missing rows were dropped and their number is unknown.
    n_distinct: int  # Number of nonempty fine bins.

    @property
    def n_observed(self) -> float:
        """Number of observed rows."""
        return float(self.counts.sum())

    @property
    def n_rows(self) -> float:
        """Number of observed rows, plus the missing rows if their number is known."""
        return self.n_observed + (self.n_missing or 0)

    def compute_bin_probabilities(self, mean: Array | float, sd: Array | float) -> Array:
        """Return each bin's probability under N(`mean`, `sd`^2), of shape (..., n_bins)."""
        z = (self.edges - np.asarray(mean)[..., None]) / np.asarray(sd)[..., None]
        smoothing = PSEUDOCOUNT / self.n_rows
        probabilities: Array = np.diff(ndtr(z), prepend=0.0, append=1.0) + smoothing
        return probabilities / (1 + smoothing * len(self.counts))


def find_fine_bins(values: Array, bins_per_sd: int = FINE_BINS_PER_SD) -> Index:
    """Return the fine-bin index of each standardized value."""
    bins = values * bins_per_sd
    bins += HISTOGRAM_RANGE * bins_per_sd
    return bins.clip(0, 2 * HISTOGRAM_RANGE * bins_per_sd - 1, out=bins).astype(np.intp)


def compute_fine_bin_centers(bins_per_sd: int = FINE_BINS_PER_SD) -> Array:
    """Return the standardized value at the center of each fine bin."""
    return (np.arange(2 * HISTOGRAM_RANGE * bins_per_sd) + 0.5) / bins_per_sd - HISTOGRAM_RANGE


def count_fine_bins(values: Array, bins_per_sd: int = FINE_BINS_PER_SD) -> Array:
    """Count the standardized `values` in each fine bin."""
    n_bins = 2 * HISTOGRAM_RANGE * bins_per_sd
    return np.asarray(np.bincount(find_fine_bins(values, bins_per_sd), minlength=n_bins))


def compute_binned_quantile(fine_counts: Array, probability: float) -> float:
    """Return the first bin center at which the empirical CDF reaches `probability`."""
    index = np.searchsorted(fine_counts.cumsum(), probability * fine_counts.sum())
    return float(compute_fine_bin_centers()[index])


def standardize(values: Array, sd: float | None = None) -> tuple[Array, float, float]:
    """Return the standardized `values`, their mean, and `sd` or else their sd (0 if constant)."""
    centered = values - values[0]
    offset = float(centered.mean())
    centered -= offset
    sd = sd or float(np.sqrt(np.einsum("i,i", centered, centered) / len(values)))
    return centered / (sd or 1), values[0] + offset, sd


def make_histogram(
    fine_counts: Array, n_missing: int | None, width: float = DEFAULT_BIN_WIDTH
) -> Histogram:
    """Merge fine bins into bins of about `width`, with each edge midway between two values."""
    nonempty_bins = np.flatnonzero(fine_counts > 0)
    values = (nonempty_bins + 0.5) / FINE_BINS_PER_SD - HISTOGRAM_RANGE
    weights = fine_counts[nonempty_bins].astype(np.float64)
    spacings = np.diff(values) if len(values) > 1 else np.array([width])
    regular_edges = width * np.arange(np.ceil(values[0] / width), np.floor(values[-1] / width) + 1)
    next_indices = np.searchsorted(values, regular_edges)
    next_indices = next_indices[(next_indices > 0) & (next_indices < len(values))]
    inner_edges = values[next_indices] - spacings[next_indices - 1] / 2
    # The outer edges follow the local spacing, so that they stay close to a detection limit.
    median_spacing = np.median(spacings)
    margins = np.clip([spacings[0], spacings[-1]], median_spacing, max(median_spacing, width)) / 2
    edges = np.unique(np.r_[values[0] - margins[0], inner_edges, values[-1] + margins[1]])
    counts = np.bincount(np.searchsorted(edges, values), weights, len(edges) + 1)
    return Histogram(edges, counts.astype(np.float64), n_missing, len(values))
