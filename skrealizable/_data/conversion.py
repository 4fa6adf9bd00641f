"""Conversion of tables and per-row arguments to floats, with errors that name the column."""

from collections.abc import Hashable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_array

from .._typing import Array
from .column_types import is_temporal_type
from .frames import (
    Column,
    get_categories,
    get_columns,
    get_dtype,
    is_numpy_number,
    read_column,
    read_container,
    to_floats,
)

# The dtypes that are preserved. Any other is converted to the first.
FLOAT_DTYPES = (np.float64, np.float32)
# Appended to the error for a string column, in an estimator that requires numbers.
CATEGORICAL_HINT = (
    "DistributionFreeMean, RealizableRegression and RealizableImputer accept categorical columns. "
    "Use one of them, or drop the column."
)


def read_raw_table(X: Any, name: str = "X") -> Any:
    """Return a narwhals frame, a sparse matrix or a 2D array, with its values unconverted."""
    table = read_container(X, name)
    is_frame = isinstance(table, nw.DataFrame)
    if is_frame or issparse(table) or (type(table) is np.ndarray and table.ndim == 2):
        return table
    table = nw.to_native(table, pass_through=True)
    return check_array(table, dtype=None, ensure_all_finite=False, input_name=name)


def to_float_array(X: Any, name: str = "X", hint: str = CATEGORICAL_HINT, **options: Any) -> Array:
    """Convert a table or a column, with NaN for missing values. `options` go to `check_array`."""
    values = read_container(X, name)
    if isinstance(values, nw.DataFrame):
        values = _convert_frame(values, hint)
    elif isinstance(values, nw.Series) or getattr(values, "ndim", None) == 1:
        values = values if issparse(values) else convert_column(read_column(values), name, hint)
    elif isinstance(values, np.ndarray):
        _check_not_temporal(values, name)
        if values.ndim == 2 and values.dtype.kind in "OU":
            values = _convert_columns(values, [f"x{j}" for j in range(values.shape[1])], hint)
    array: Array = check_array(values, input_name=name, **{"dtype": FLOAT_DTYPES, **options})
    return array


def convert_column(column: Column, key: Hashable, hint: str) -> Array:
    """Convert one column to float64. An error names `key`, and ends with `hint`."""
    _check_not_temporal(column, f"Column {key!r}")
    if isinstance(column, np.ndarray) and column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {key!r} is {column.dtype}.")
    try:
        return to_floats(column)
    except (TypeError, ValueError) as error:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        raise error_type(f"Column {key!r} must contain numbers or NaN: {error}. {hint}") from error


def _convert_frame(frame: nw.DataFrame[Any], hint: str) -> Array:
    dtypes = frame.schema.values()
    if dtypes and all(map(is_numpy_number, set(dtypes))):
        array = frame.to_numpy()
        if array.dtype != object:  # pandas returns objects for some nullable dtypes.
            return array
    return _convert_columns(frame, frame.columns, hint)


def _convert_columns(table: Any, keys: list[str], hint: str) -> Array:
    array = np.empty(table.shape, order="F")
    for j, column in enumerate(get_columns(table, range(len(keys)))):
        array[:, j] = convert_column(read_column(column), keys[j], hint)
    return array


def _check_not_temporal(column: Column, subject: str) -> None:
    category_types = map(type, get_categories(column))
    if get_dtype(column).is_temporal() or any(map(is_temporal_type, category_types)):
        raise TypeError(
            f"{subject} contains dates or durations ({column.dtype}). Convert them to numbers, "
            "such as days since a reference date, or drop them."
        )
