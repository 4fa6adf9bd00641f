"""Available-case moments and ranges of each column."""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import compute_column_extremes
from .._data.chunked import ChunkedArray
from .._data.labels import ColumnLabels
from .._typing import Array


@dataclass(frozen=True)
class ColumnMoments:
    """Count, mean and standard deviation of the observed values, each of shape (n_features,)."""

    count: Array
    mean: Array
    sd: Array


def compute_column_moments(rows: ChunkedArray) -> ColumnMoments:
    """Return the moments of each column's observed values. `sd` is not finite on overflow."""
    if not rows.has_incomplete_rows:
        mean, covariance = rows.moments
        sd = np.sqrt(covariance.diagonal().clip(0))
        return ColumnMoments(np.full(rows.n_columns, float(rows.n_observed)), mean, sd)

    def compute_chunk_sums(X: Array) -> tuple[Array, Array, Array, Array]:
        # Center each column on its first observed value, to avoid cancellation.
        is_missing = np.isnan(X)
        ones = np.ones(len(X))
        origin = X[0].copy()
        columns = np.flatnonzero(is_missing[0])
        origin[columns] = np.nan_to_num(X[is_missing[:, columns].argmin(axis=0), columns])
        X -= origin
        np.putmask(X, is_missing, 0)
        return len(X) - ones @ is_missing, origin, ones @ X, np.einsum("ij,ij->j", X, X)

    with np.errstate(over="ignore", invalid="ignore"):
        # Each has shape (n_chunks, n_features). The sums are shifted to a common origin.
        chunk_sums = rows.map_chunks(compute_chunk_sums)
        counts, origins, sums, squares = map(np.array, zip(*chunk_sums, strict=True))
        origin = origins[counts.argmax(axis=0), np.arange(rows.n_columns)]
        count = counts.sum(axis=0)
        shifts = (origins - origin) * (counts > 0)
        offset = (sums + counts * shifts).sum(axis=0) / count.clip(1)
        shifts -= offset
        variance = (squares + shifts * (2 * sums + counts * shifts)).sum(axis=0) / count.clip(1)
    return ColumnMoments(count, origin + offset, np.sqrt(variance.clip(0)))


def compute_column_ranges(rows: ChunkedArray) -> Array:
    """Return the minimum and maximum of each column, with shape (n_features, 2)."""
    chunk_extremes = np.vstack(rows.map_chunks(compute_column_extremes))
    return compute_column_extremes(chunk_extremes).T


def check_values_in_range(rows: ChunkedArray, value_range: Array, labels: ColumnLabels) -> None:
    """Raise ValueError if a value lies outside `value_range`, of shape (n_features, 2)."""
    if np.isfinite(value_range).any():
        minima, maxima = compute_column_ranges(rows).T
        is_outside = (minima < value_range[:, 0]) | (maxima > value_range[:, 1])
        if is_outside.any():
            raise ValueError(
                f"X has values outside value_range in {labels.format_columns(is_outside)}."
            )
