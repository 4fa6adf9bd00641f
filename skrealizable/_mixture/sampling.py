"""The subsample of rows and columns on which the search for groups runs."""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import take_rows
from .._data.hashing import hash_row_values
from .._data.labels import ColumnLabels
from .._data.reading import find_nonempty_rows
from .._data.rounding import add_rounding_jitter, estimate_rounding_step
from .._data.subsampling import sample_row_mask
from .._data.validation import check_number
from .._typing import Array, Mask

# The lower limit of `min_weight`: time and memory grow as 1 / min_weight^2.
MIN_WEIGHT = 0.001
# The sample has this many rows, or more if a group of `min_weight` would get fewer than
# 2 * n_features rows, a target that is clipped to this range.
MIN_SAMPLE_ROWS, GROUP_SIZE_RANGE = 20_000, (50, 400)
# A column's rounding step is estimated from this many rows.
ROUNDING_SAMPLE_ROWS = 1024
# Values with a smaller relative difference are tied, up to floating-point error.
TIE_TOLERANCE = 1e-12
# Up to this many distinct rows, repeated rows are treated as point masses, not as duplicates.
MAX_POINT_MASSES = 20


@dataclass(frozen=True)
class SearchSample:
    """A shuffled sample of the rows that are not all NaN, without constant or binary columns."""

    X: Array  # (n_sampled_rows, n_selected_columns).
    column_mask: Mask  # The selected columns, (n_features,).
    column_means: Array  # (n_features,).
    n_nonempty: int  # The number of rows of the full data that are not all NaN.

    def restore_columns(self, points: Array) -> Array:
        """Expand `points` to (n_points, n_features), with the excluded columns at their means."""
        restored = np.tile(self.column_means, (len(points), 1))
        restored[:, self.column_mask] = points
        return restored


def check_min_weight(min_weight: object) -> float:
    """Return `min_weight` as a float; raise ValueError unless it is in [MIN_WEIGHT, 1]."""
    value = check_number(min_weight, "min_weight")
    if not MIN_WEIGHT <= value <= 1:
        raise ValueError(f"min_weight must be in [{MIN_WEIGHT}, 1]; got {min_weight}.")
    return value


def _deduplicate_rows(X: Array) -> Array:
    """Undo a replication of the entire data set, under which each row would resemble a group."""
    _, first_indices, counts = np.unique(
        hash_row_values(X, 0), return_index=True, return_counts=True
    )
    n_copies = np.gcd.reduce(counts) if len(first_indices) > MAX_POINT_MASSES else 1
    return X if n_copies == 1 else X[np.sort(first_indices.repeat(counts // n_copies))]


def _jitter_ties(X: Array, steps: Array, rng: np.random.Generator) -> None:
    """Add rounding jitter of width `steps`, (d,), to the tied values of `X`, in place.

    Point masses resemble a grid, whose step can exceed the distance between continuous groups.
    """
    columns = np.flatnonzero(steps)
    values = X.T[columns]
    add_rounding_jitter(X, steps, rng)
    for j, column in zip(columns, values, strict=True):
        order = column.argsort()
        sorted_column = column[order]
        is_distinct = np.diff(sorted_column) > TIE_TOLERANCE * abs(sorted_column[1:])
        untied_indices = order[np.r_[True, is_distinct] & np.r_[is_distinct, True]]
        X[untied_indices, j] = column[untied_indices]


def sample_search_rows(
    labels: ColumnLabels, X: Array, min_weight: float, rng: np.random.Generator
) -> SearchSample:
    """Sample enough rows of `X` to detect a group of `min_weight`.

    Rounded values are jittered, because each would otherwise resemble a group of zero variance.
    """
    nonempty_indices = np.flatnonzero(find_nonempty_rows(X, labels))
    size = max(MIN_SAMPLE_ROWS, int(np.clip(2 * X.shape[1], *GROUP_SIZE_RANGE) / min_weight))
    indices = rng.permutation(nonempty_indices[sample_row_mask(len(nonempty_indices), size, rng)])
    rows = _deduplicate_rows(take_rows(X, indices))
    minima = np.fmin.reduce(rows)
    maxima = np.fmax.reduce(rows)
    for j in np.flatnonzero(np.isnan(minima)):  # The sample has no observed value in column j.
        rows[:, j] = minima[j] = maxima[j] = np.nanmean(X[:, j])
    # Binary columns would give one group per pattern, so they are used only if no others vary.
    column_mask = ((minima < rows) & (rows < maxima)).any(axis=0)
    if not column_mask.any():
        column_mask = minima < maxima if (minima < maxima).any() else minima == maxima
    steps = np.array([estimate_rounding_step(column) for column in rows[:ROUNDING_SAMPLE_ROWS].T])
    _jitter_ties(rows, column_mask * steps, rng)
    return SearchSample(
        X=rows if column_mask.all() else rows[:, column_mask],
        column_mask=column_mask,
        column_means=minima + np.nanmean(rows - minima, axis=0),
        n_nonempty=len(nonempty_indices),
    )
