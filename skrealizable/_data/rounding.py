"""Detection of the grid to which a column was rounded, and jitter that breaks its ties."""

import numpy as np

from .._typing import Array

# Values on a grid of fewer steps than this are treated as category codes, not as measurements.
MIN_GRID_STEPS = 4


def estimate_rounding_step(values: Array) -> float:
    """Return the median spacing of the tied `values`, or 0 if fewer than half of them are tied.

    Untied values, such as continuous outliers among integers, do not affect the spacing.
    """
    sorted_values = np.sort(values[~np.isnan(values)])
    # Sums of rounded columns tie only up to floating-point error.
    is_distinct = np.diff(sorted_values) > 1e-12 * abs(sorted_values[1:])
    boundaries = np.flatnonzero(np.r_[True, is_distinct, True])
    counts = np.diff(boundaries)
    is_tied = counts > 1
    if is_tied.sum() <= MIN_GRID_STEPS or 2 * counts[is_tied].sum() < len(sorted_values):
        return 0.0
    return float(np.median(np.diff(sorted_values[boundaries[:-1][is_tied]])))


def add_rounding_jitter(X: Array, steps: Array, rng: np.random.Generator) -> None:
    """Add centered uniform noise of width ``steps[j]``, which may be 0, to column j, in place."""
    is_rounded = steps > 0
    X[:, is_rounded] += steps[is_rounded] * (rng.random((len(X), is_rounded.sum())) - 0.5)
