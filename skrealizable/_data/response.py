"""Validation of a regression's `y` and `auxiliary`."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils.validation import column_or_1d

from .._typing import Array
from .conversion import read_raw_table, to_float_array
from .frames import read_container
from .labels import ColumnLabels
from .sample_metadata import materialize_argument
from .schema import TableSchema


def read_response(
    y: Any, n_rows: int, value_range: tuple[float, float] = (-np.inf, np.inf)
) -> Array:
    """Return `y` as floats of shape (n_rows,), with NaN for missing values."""
    if y is None:
        raise ValueError("The regression requires y to be passed, but the target y is None.")
    array = to_float_array(
        y, "y", "The response must be numeric.", ensure_2d=False, ensure_all_finite="allow-nan"
    )
    values: Array = column_or_1d(array, warn=True)
    if len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(values)}.")
    if (values < value_range[0]).any() or (values > value_range[1]).any():
        raise ValueError(
            f"y has values outside value_range: {np.nanmin(values):g} to {np.nanmax(values):g}."
        )
    return values.astype(np.float64)


def is_boolean_response(y: Any) -> bool:
    """Test whether a valid `y` is boolean, as a table's schema would."""
    return TableSchema.from_table(_read_as_table(y, "y")).column_types[0].is_boolean


def read_mixed_auxiliary(auxiliary: Any, n_rows: int) -> tuple[Array, TableSchema]:
    """Return `auxiliary` encoded, shape (n_rows, n_encoded), and its schema. It may contain NaN."""
    if auxiliary is None:
        return np.empty((n_rows, 0)), TableSchema(ColumnLabels(()), ())
    table = _read_as_table(auxiliary, "auxiliary")
    if table.shape[0] != n_rows:
        raise ValueError(f"X has {n_rows} rows, but auxiliary has {table.shape[0]}.")
    schema = TableSchema.from_table(table, prefix="auxiliary")
    if schema.is_numeric:
        return to_float_array(table, "auxiliary", ensure_all_finite="allow-nan"), schema
    return schema.encode(table), schema


def _read_as_table(values: Any, name: str) -> Any:
    """Return `values` as a raw table. A 1D input becomes its only column."""
    table = read_container(materialize_argument(values, name), name)
    if isinstance(table, nw.Series):
        table = table.alias(table.name or f"{name}0").to_frame()
    elif not isinstance(table, nw.DataFrame) and np.asarray(table).ndim == 1:
        table = np.asarray(table).reshape(-1, 1)
    return read_raw_table(table, name)
