"""The column reader: pandas, polars and Arrow data through narwhals, and NumPy arrays.

A NumPy mask, a null, None, `pandas.NA`, NaN and NaT all mean missing. No frame library is imported.
"""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import repeat
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dtypes import DType
from numpy.typing import NDArray

from .._typing import Array, Index, Mask

# The result of `read_column`.
type Column = nw.Series[Any] | NDArray[Any]

CATEGORICAL_DTYPES = (nw.Categorical, nw.Enum)
STRING_DTYPES = (nw.String, *CATEGORICAL_DTYPES)
# Up to this many rows, a Python loop is faster than the overhead of a frame library's calls.
MAX_PYTHON_LOOP_ROWS = 5000


def has_class_attribute(X: Any, attribute: str) -> bool:
    """Test the class of `X` for `attribute`. `hasattr(X, ...)` is also true of a column name."""
    return hasattr(type(X), attribute)


def is_dask(X: Any) -> bool:
    """Test whether `X` is a Dask collection."""
    return has_class_attribute(X, "__dask_graph__")


def get_native_container(X: Any) -> str:
    """Return the `set_output` container that matches `X`: "pandas", "polars" or "default"."""
    frame = nw.from_native(X, allow_series=True, pass_through=True)
    backend = str(frame.implementation) if isinstance(frame, nw.DataFrame | nw.Series) else None
    return backend if backend in ("pandas", "polars") else "default"


def get_row_index(X: Any) -> Any:
    """Return the index of a pandas frame or Series, or None for any other `X`."""
    is_pandas = nw.dependencies.is_pandas_dataframe(X) or nw.dependencies.is_pandas_series(X)
    return X.index if is_pandas else None


def get_column_labels(X: Any) -> list[Any]:
    """Return a frame's column labels, or []. Unlike narwhals, this accepts duplicate labels."""
    is_arrow = has_class_attribute(X, "column_names")
    return list(X.column_names if is_arrow else getattr(X, "columns", ()))


def check_unique_labels(keys: Iterable[Hashable], name: str) -> None:
    """Raise ValueError if `keys` has duplicates."""
    if duplicates := [key for key, count in Counter(keys).items() if count > 1]:
        raise ValueError(f"{name} has duplicate column names: {duplicates}. Make them unique.")


def read_container(X: Any, name: str = "X") -> Any:
    """Return a narwhals frame or Series, or an array with NaN for masked values.

    Any other `X`, such as a sparse matrix or a scalar, is returned for scikit-learn to validate.
    """
    if type(X) is np.ndarray or isinstance(X, nw.DataFrame | nw.Series):
        return X
    if is_dask(X):
        return read_container(X.compute(), name)
    if isinstance(X, np.ma.MaskedArray):
        if not X.mask.any():
            return X.data
        if X.dtype.kind in "mM":
            return np.where(X.mask, np.array("NaT", X.dtype), X.data)
        return np.where(X.mask, np.nan, X.data if X.dtype.kind in "iufc" else X.data.astype(object))
    if isinstance(X, list | tuple):
        if any(issubclass(item_type, np.ma.MaskedArray) for item_type in set(map(type, X))):
            # Indexing by () converts `np.ma.masked`, a 0D array, to a scalar.
            X = [read_container(item)[()] if np.ma.isMaskedArray(item) else item for item in X]
        array = np.asarray(X)
        # Among strings, NumPy would convert numbers and NaN to strings too.
        return np.asarray(X, object) if array.dtype.kind == "U" else array
    if has_class_attribute(X, "collect"):
        raise TypeError(f"{name} is a lazy frame. Call its collect() first.")
    keys = get_column_labels(X)
    check_unique_labels(keys, name)
    if has_class_attribute(X, "__arrow_c_array__"):  # An Arrow RecordBatch or Array.
        return nw.from_arrow(X, backend="pyarrow") if keys else _wrap_arrow_array(X)
    return nw.from_native(X, allow_series=True, pass_through=True)


def read_column(values: Any, name: str = "X") -> Column:
    """Return `values` as a narwhals Series or an array, for the functions below."""
    column = read_container(values, name)
    if not isinstance(column, nw.Series):
        return np.asarray(column)
    if column.implementation.is_pandas():
        # narwhals types an object column by its first 100 values, has no sparse, interval or
        # complex dtype, and misses null values in an Arrow dictionary. NumPy is also faster.
        native = column.to_native()
        is_numpy = isinstance(native.dtype, np.dtype) and native.dtype.kind not in "mM"
        if is_numpy or hasattr(native.dtype, "subtype"):  # Sparse or interval.
            return np.asarray(native)
        if hasattr(native.dtype, "pyarrow_dtype") and column.dtype == nw.Categorical:
            return _wrap_arrow_array(native)
    return column


def get_columns(table: Any, indices: Iterable[int]) -> list[Column]:
    """Return the columns at `indices` of a narwhals frame or a 2D array, for `read_column`."""
    if not isinstance(table, nw.DataFrame):
        return [table[:, j] for j in indices]
    keys = table.columns
    return [table.get_column(keys[j]) for j in indices]


def get_dtype(column: Column) -> DType:
    """Return the narwhals dtype of a column, or the equivalent for an array."""
    if isinstance(column, nw.Series):
        return column.dtype
    if column.dtype.kind == "f":
        return {2: nw.Float16, 4: nw.Float32}.get(column.itemsize, nw.Float64)()
    dtypes = {"b": nw.Boolean, "i": nw.Int64, "u": nw.UInt64, "M": nw.Datetime, "m": nw.Duration}
    return dtypes.get(column.dtype.kind, nw.Object)()


def get_dtypes(table: Any) -> list[DType]:
    """Return the dtype of each column of a narwhals frame or a 2D array, as `get_dtype` does."""
    if not isinstance(table, nw.DataFrame):
        return [get_dtype(np.empty(0, table.dtype))] * int(table.shape[1])
    return [
        get_dtype(read_column(table.get_column(key)))
        if isinstance(dtype, nw.String | nw.Unknown)
        else dtype
        for key, dtype in table.schema.items()
    ]


def is_numpy_number(dtype: DType) -> bool:
    """Test whether `dtype` is an integer or float type that NumPy has too."""
    return dtype.is_numeric() and not isinstance(dtype, nw.Decimal | nw.Int128 | nw.UInt128)


def to_objects(column: Column) -> NDArray[np.object_]:
    """Return a copy of `column` as Python objects, which preserves every digit."""
    if isinstance(column, np.ndarray):
        return np.array(column, object)
    return np.fromiter(column.to_list(), object, len(column))


def to_floats(column: Column) -> Array:
    """Return `column` as float64 with NaN for missing values. It may share memory with `column`."""
    dtype = get_dtype(column)
    if isinstance(dtype, STRING_DTYPES):
        codes, values = factorize(column)
        return np.array([*map(float, values), np.nan])[codes]
    if not (dtype.is_numeric() or dtype == nw.Boolean):
        objects = to_objects(column)
        objects[find_missing_values(objects)] = np.nan
        return objects.astype(np.float64)
    if isinstance(column, nw.Series):
        column = (column if is_numpy_number(dtype) else column.cast(nw.Float64)).to_numpy()
    floats = np.asarray(column, np.float64)
    # Arrow's cast of a decimal can miss the nearest float.
    return floats.round(dtype.scale) if isinstance(dtype, nw.Decimal) else floats


def find_missing_values(column: Column) -> Mask:
    """Return the mask of the missing values of a column, or of an array of any shape."""
    dtype = get_dtype(column)
    if dtype.is_float():  # A nullable column can contain both NaN and null.
        return np.isnan(to_floats(column))
    if isinstance(column, nw.Series):
        return np.asarray(column.is_null().to_numpy(), bool)
    if pandas := nw.dependencies.get_pandas():  # `pandas.NA != pandas.NA` has no truth value.
        return np.asarray(pandas.isna(column))
    return np.asarray((column != column) | (column == np.array(None)))


def find_distinct_values(column: Column) -> list[Any]:
    """Return the distinct observed values of `column`, in order of appearance."""
    if isinstance(column, nw.Series) and _is_vectorizable(column):
        # Arrow's `unique` converts the null of a `string_view` to "".
        column = column.cast(nw.String) if column.dtype == nw.String else column
        column = column.unique(maintain_order=True)
    values = np.fromiter(dict.fromkeys(to_objects(column)), object)
    return list(values[~find_missing_values(values)])


def get_categories(column: Column) -> list[Any]:
    """Return the categories that the dtype of `column` declares, in order, or [] if it has none."""
    if not isinstance(column, nw.Series) or not isinstance(column.dtype, CATEGORICAL_DTYPES):
        return []
    if column.implementation.is_polars() and column.dtype == nw.Categorical:
        return []  # Its order is lexical, and its categories are shared between columns.
    return find_distinct_values(column.cat.get_categories())


def factorize(column: Column) -> tuple[Index, list[Any]]:
    """Return each row's index into the distinct values, or -1 if missing, and those values."""
    if isinstance(column, nw.Series) and not _is_vectorizable(column):
        column = to_objects(column)
    elif isinstance(column, nw.Series) and column.dtype == nw.String:
        column = column.cast(nw.String).cast(nw.Categorical)  # Hashes each string only once.
    values = find_distinct_values(column)
    indices = {value: k for k, value in enumerate(values)}
    if values and isinstance(column, nw.Series):
        if isinstance(values[0], str):  # The cast converts Arrow's unsearchable `string_view`.
            column = column.cast(column.dtype)
        codes = column.replace_strict(indices, default=-1, return_dtype=nw.Int64)
        return np.asarray(codes.to_numpy(), np.intp), values
    return np.fromiter(map(indices.get, column, repeat(-1)), np.intp), values


def _is_vectorizable(column: nw.Series[Any]) -> bool:
    return len(column) > MAX_PYTHON_LOOP_ROWS and isinstance(column.dtype, STRING_DTYPES)


def _wrap_arrow_array(values: Any) -> nw.Series[Any]:
    return nw.Series.from_arrow("", values, backend="pyarrow")
