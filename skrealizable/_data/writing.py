"""Decoding of imputed values into a column's own dtype, and assembly of the output frame."""

from collections.abc import Hashable
from decimal import Decimal
from numbers import Integral, Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array, Index
from .column_types import ColumnType
from .frames import (
    CATEGORICAL_DTYPES,
    Column,
    find_distinct_values,
    find_missing_values,
    get_categories,
    get_dtype,
    get_native_container,
    read_column,
    to_floats,
    to_objects,
)


def impute_column(original: Column, column_type: ColumnType, imputed: Array) -> Column:
    """Return `original` with its missing values decoded from `imputed`, shape (n_samples, width).

    The dtype is preserved if it can store them; otherwise the result is an object array.
    """
    if not (column_type.is_numeric or column_type.levels):
        return original
    column = read_column(original)
    rows = np.flatnonzero(find_missing_values(column))
    rows = rows[~np.isnan(imputed[rows]).all(axis=1)]
    if not len(rows):
        return original
    if column_type.is_categorical:
        values = [column_type.levels[k] for k in np.nanargmax(imputed[rows], axis=1).tolist()]
    else:
        values = _round_to_dtype(column, column_type, imputed[rows, 0].astype(np.float64))
    if not _can_store_values(column, column_type):
        array = to_objects(column if column_type.is_categorical else to_floats(column))
        array[rows] = values
        return array
    if column is original and isinstance(column, nw.Series) and column.dtype != nw.Object:
        return _scatter_values(column, rows, values)
    array = column.copy() if isinstance(column, np.ndarray) else to_objects(column)
    array[rows] = values
    if column is original or isinstance(original, np.ndarray):
        return array
    native = original.to_native()  # Restore the pandas dtype that `read_column` replaced.
    if native.dtype.kind in "iu" and array.dtype.kind == "f":  # Sparse integers with NaN.
        array = array.round()
    restored: Column = nw.from_native(
        type(native)(array, native.index, native.dtype), series_only=True
    )
    return restored


def build_frame(columns: list[Column], keys: list[Hashable], X: Any, container: Any) -> Any:
    """Return a "pandas" or "polars" frame of `columns`, with the row index of the table `X`."""
    backend: Any = nw.Implementation.from_backend(container)
    data = {str(j): _to_native_column(column, backend) for j, column in enumerate(columns)}
    frame = nw.from_dict(data, backend=backend)
    if backend.is_polars():
        return frame.rename(dict(zip(data, map(str, keys), strict=True))).to_native()
    # narwhals has no row index, and only string labels.
    native = frame.to_native()
    if get_native_container(X) != "pandas":
        return native.set_axis(keys, axis=1)
    labels = X.to_native().columns if keys == X.columns else keys
    return native.set_axis(labels, axis=1).set_axis(X.to_native().index)


def _round_to_dtype(column: Column, column_type: ColumnType, values: Array) -> list[Any]:
    """Return the nearest value that `column` can store, for each of `values`."""
    dtype = get_dtype(column)
    levels = column_type.levels
    if not levels and isinstance(dtype, CATEGORICAL_DTYPES):
        levels = tuple(sorted(get_categories(column) or find_distinct_values(column), key=float))
    if levels:
        points = np.array(levels, np.float64)
        return [levels[k] for k in np.searchsorted((points[1:] + points[:-1]) / 2, values)]
    floats: list[float] = values.tolist()
    if dtype == nw.Boolean or (column_type.is_boolean and not dtype.is_numeric()):
        return [value >= 0.5 for value in floats]
    if dtype.is_integer():
        limits = np.iinfo(str(dtype).lower().replace("128", "64"))
        return [min(max(round(value), limits.min), limits.max) for value in floats]
    if isinstance(dtype, nw.Decimal):
        return [Decimal(f"{value:.{dtype.scale}f}") for value in floats]
    if column_type.is_integer:
        return [round(value) for value in floats]
    if dtype == nw.Unknown and (decimals := find_distinct_values(column)):
        return [Decimal(value).quantize(decimals[0]) for value in floats]
    if dtype == nw.Object and Decimal in set(map(type, column)):
        return [Decimal(str(value)) for value in floats]
    return floats


def _can_store_values(column: Column, column_type: ColumnType) -> bool:
    """Test the dtype, which can differ from fit's: a missing string may arrive as a float NaN."""
    dtype = get_dtype(column)
    if dtype == nw.Object:
        return True
    if dtype.is_numeric() or dtype == nw.Boolean:
        return column_type.is_numeric
    if isinstance(dtype, CATEGORICAL_DTYPES) and (column_type.levels or get_categories(column)):
        return True
    if dtype == nw.Unknown:  # Arrow's other decimals, or the null dtype.
        return column_type.is_numeric and not find_missing_values(column).all()
    return column_type.is_categorical and not dtype.is_temporal()


def _scatter_values(column: nw.Series[Any], rows: Index, values: list[Any]) -> nw.Series[Any]:
    dtype = column.dtype
    backend: Any = column.implementation
    if dtype == nw.String or (backend.is_polars() and isinstance(dtype, CATEGORICAL_DTYPES)):
        values = list(map(str, values))
    if isinstance(dtype, CATEGORICAL_DTYPES):
        categories = get_categories(column)
        absent = [value for value in dict.fromkeys(values) if value not in categories]
        if absent and dtype == nw.Enum:
            column = column.cast(nw.Enum([*categories, *absent]))
        elif absent and backend.is_pandas():  # narwhals cannot add an unordered category.
            column = nw.from_native(column.to_native().cat.add_categories(absent), series_only=True)
    typed = nw.new_series("", values, dtype if dtype.is_numeric() else None, backend=backend)
    return column.scatter(rows, typed)


def _to_native_column(column: Column, backend: nw.Implementation) -> Any:
    """Return an input for `nw.from_dict`. An object array becomes a list, to infer its dtype."""
    if isinstance(column, nw.Series):
        native = column.to_native()
        # A bare pandas array skips index alignment, but objects would have their dtype inferred.
        return native.array if backend.is_pandas() and native.dtype != object else native
    if column.dtype != object:
        return column
    values = np.where(find_missing_values(column), np.array(None), column).tolist()
    types = set(map(type, values)) - {type(None)}
    if backend.is_pandas() or len(types) < 2:
        return values
    # A polars column has a single type.
    supertypes = ((Integral, int), (Number, float), (object, str))
    convert = next(cast for base, cast in supertypes if all(issubclass(t, base) for t in types))
    return [None if value is None else convert(value) for value in values]
