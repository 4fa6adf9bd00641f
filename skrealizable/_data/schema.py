"""The column types of a table, its encoding as floats, and the inverse of that encoding."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array, Index, Mask
from .column_types import (
    ColumnProfile,
    ColumnType,
    find_level_indices,
    format_column_warnings,
    get_float_type,
    infer_type_from_dtype,
    infer_type_from_profile,
)
from .conversion import convert_column, read_raw_table, to_float_array
from .frames import (
    Column,
    check_unique_labels,
    factorize,
    find_missing_values,
    get_column_labels,
    get_columns,
    get_dtype,
    get_dtypes,
    get_native_container,
    read_column,
    to_objects,
)
from .labels import ColumnLabels
from .writing import build_frame, impute_column

# Appended to the error for a string in a numeric column.
NUMERIC_IN_FIT_HINT = "The column was numeric in fit."
type UnknownLevelPolicy = Literal["missing", "error"]
# The label of each column to profile, by column index.
type ColumnRequest = dict[int, Hashable]
type ColumnProfiler = Callable[[ColumnRequest], list[ColumnProfile]]


@dataclass(frozen=True)
class TableSchema:
    """The types and levels of a table's columns. It stores no rows.

    The encoding has n_encoded columns: each numeric column as it is, and one indicator for each
    level of a categorical column. Excluded columns are omitted.
    """

    columns: ColumnLabels  # Of the n_features input columns.
    column_types: tuple[ColumnType, ...]
    notes: tuple[str, ...] = ()  # Messages about ambiguous values, for the estimator to warn with.

    @classmethod
    def from_table(
        cls, X: Any, profile_columns: ColumnProfiler | None = None, prefix: str = "x"
    ) -> TableSchema:
        """Infer the column types. If `X` is only a header, `profile_columns` reads the values."""
        X = read_raw_table(X)
        keys = get_column_labels(X)
        dtypes = get_dtypes(X)
        columns = ColumnLabels(tuple(keys)) if keys else ColumnLabels.from_count(X.shape[1], prefix)
        type_by_dtype = {dtype: infer_type_from_dtype(dtype) for dtype in set(dtypes)}
        types = [type_by_dtype[dtype] for dtype in dtypes]
        request = {j: key for j, key in enumerate(columns.keys) if types[j] is None}
        profile_columns = profile_columns or partial(_profile_columns, X)
        notes = []
        for j, profile in zip(request, profile_columns(request) if request else (), strict=True):
            types[j] = column_type = infer_type_from_profile(profile, dtypes[j])
            notes += format_column_warnings(columns.keys[j], column_type, profile)
        schema = cls(columns, tuple(filter(None, types)), tuple(notes))
        check_unique_labels(schema.labels.keys, "After one-hot encoding, the table")
        return schema

    @classmethod
    def from_numeric_columns(cls, columns: ColumnLabels) -> TableSchema:
        """Return the schema of a table of floats."""
        return cls(columns, (ColumnType(),) * len(columns))

    @cached_property
    def is_numeric(self) -> bool:
        """Whether every column is numeric, so that the table is its own encoding."""
        return all(column_type.is_numeric for column_type in self.column_types)

    @cached_property
    def encoded_slices(self) -> list[slice]:
        """The encoded columns of each input column. A categorical with no level has one, of NaN."""
        slices = []
        start = 0
        for column_type in self.column_types:
            n_levels = len(column_type.levels) if column_type.is_categorical else 0
            width = 0 if column_type.exclusion_reason else max(n_levels, 1)
            slices.append(slice(start, start + width))
            start += width
        return slices

    @cached_property
    def source_columns(self) -> Index:
        """The input column index of each encoded column, shape (n_encoded,)."""
        widths = [columns.stop - columns.start for columns in self.encoded_slices]
        return np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def labels(self) -> ColumnLabels:
        """The labels of the encoded columns, such as "age" and "region=north"."""
        keys: list[Hashable] = []
        for key, column_type in zip(self.columns.keys, self.column_types, strict=True):
            if column_type.is_categorical and column_type.levels:
                keys += [f"{key}={level}" for level in column_type.levels]
            elif not column_type.exclusion_reason:
                keys.append(key)
        return ColumnLabels(tuple(keys), self.columns.is_user_defined)

    @property
    def is_level(self) -> Mask:
        """The mask of the encoded columns that are level indicators."""
        return self._build_mask(lambda column: column.is_categorical and bool(column.levels))

    @property
    def is_reference(self) -> Mask:
        """The mask of each categorical column's first level, which a regression omits."""
        return np.asarray(self.is_level & (np.diff(self.source_columns, prepend=-1) > 0))

    @property
    def is_discrete(self) -> Mask:
        """The mask of the encoded numeric columns that are boolean or have a categorical dtype."""
        return self._build_mask(lambda column: column.is_discrete)

    @property
    def is_boolean(self) -> Mask:
        """The mask of the encoded columns whose input values are True and False."""
        return self._build_mask(lambda column: column.is_boolean)

    @property
    def is_integer(self) -> Mask:
        """The mask of the encoded columns that have an integer type."""
        return self._build_mask(lambda column: column.is_integer)

    @property
    def excluded_columns(self) -> dict[Hashable, str]:
        """The exclusion reason of each column that is not modeled, by label."""
        pairs = zip(self.columns.keys, self.column_types, strict=True)
        return {key: column.exclusion_reason for key, column in pairs if column.exclusion_reason}

    def encode(self, X: Any, handle_unknown: UnknownLevelPolicy = "missing") -> Array:
        """Return floats, shape (n_samples, n_encoded), which may share memory with `X`."""
        X = self._validate_table(X)
        if self.is_numeric:
            return to_float_array(
                X, "X", NUMERIC_IN_FIT_HINT, ensure_all_finite="allow-nan", ensure_min_samples=0
            )
        encoded = np.empty((X.shape[0], len(self.labels)), order="F")
        for j, column in enumerate(map(read_column, get_columns(X, range(X.shape[1])))):
            key, column_type = self.columns.keys[j], self.column_types[j]
            block = encoded[:, self.encoded_slices[j]]
            if column_type.is_numeric:
                block[:, 0] = convert_column(column, key, NUMERIC_IN_FIT_HINT)
                if np.isinf(block).any():
                    raise ValueError(f"Column {key!r} contains infinity. Only NaN means missing.")
            elif column_type.is_categorical:
                codes = _encode_levels(column, key, column_type.levels, handle_unknown)
                np.equal(codes[:, None], np.arange(block.shape[1]), out=block)
                block[codes < 0] = np.nan
        return encoded

    def find_missing(self, X: Any, column_mask: Mask | None = None) -> Mask:
        """Return the missing mask of `X`, or of its `column_mask`. An unknown level is observed."""
        X = self._validate_table(X)
        indices = np.arange(X.shape[1]) if column_mask is None else np.flatnonzero(column_mask)
        if isinstance(X, np.ndarray) and X.dtype.kind == "f":
            return np.asarray(np.isnan(X[:, indices]))
        masks = [find_missing_values(read_column(column)) for column in get_columns(X, indices)]
        return np.array(masks, bool).reshape(len(indices), X.shape[0]).T

    def restore_table(
        self,
        X: Any,
        imputed: Array,
        output: str | None = None,
        *,
        output_mask: Mask | None = None,
        indicator_mask: Mask | None = None,
    ) -> Any:
        """Return `X` with its missing values decoded from `imputed`, shape (n_samples, n_encoded).

        A value that is NaN in `imputed` stays missing. `output` is "pandas", "polars", "default"
        for an array, or None to match `X`. The result has the input columns in `output_mask`,
        followed by a missing indicator for each one in `indicator_mask`.
        """
        X = self._validate_table(X)
        d = X.shape[1]
        container = get_native_container(X)
        output = output or container
        indices = range(d) if output_mask is None else np.flatnonzero(output_mask).tolist()
        indicator_mask = np.zeros(d, bool) if indicator_mask is None else indicator_mask
        indicators = self.find_missing(X, indicator_mask).astype(np.float64)
        if self.is_numeric and (output == "default" or not isinstance(X, nw.DataFrame)):
            encoded = self.encode(X)
            array = np.where(np.isnan(encoded), imputed, encoded).astype(np.float64, copy=False)
            array = array if len(indices) == d else array[:, indices]
            if output == "default":
                return np.hstack([array, indicators]) if indicator_mask.any() else array
            columns: list[Any] = list(array.T)
        else:
            columns = []
            is_same_backend = output == container != "default"
            for j, original in zip(indices, get_columns(X, indices), strict=True):
                column = original if is_same_backend else to_objects(read_column(original))
                block = imputed[:, self.encoded_slices[j]]
                columns.append(impute_column(column, self.column_types[j], block))
        columns += list(indicators.T)
        if output == "default":
            return np.column_stack(columns)
        keys = [self.columns.keys[j] for j in indices]
        keys += [f"missingindicator_{self.columns.keys[j]}" for j in np.flatnonzero(indicator_mask)]
        return build_frame(columns, keys, X, output)

    def _build_mask(self, predicate: Callable[[ColumnType], bool]) -> Mask:
        return np.array(list(map(predicate, self.column_types)), bool)[self.source_columns]

    def _validate_table(self, X: Any) -> Any:
        X = read_raw_table(X)
        if X.shape[1] != len(self.column_types):
            raise ValueError(f"X has {X.shape[1]} columns, but fit saw {len(self.column_types)}.")
        return X


def _profile_columns(X: Any, request: ColumnRequest) -> list[ColumnProfile]:
    columns = map(read_column, get_columns(X, request))
    return list(map(ColumnProfile.from_column, columns, request.values(), strict=True))


def _encode_levels(
    column: Column, key: Hashable, levels: tuple[Any, ...], handle_unknown: UnknownLevelPolicy
) -> Index:
    """Return each row's index into `levels`, or -1 if it is missing or unknown."""
    codes, values = factorize(column)
    if (dtype := get_dtype(column)).is_float():  # So that a float32 0.1 matches the level "0.1".
        values = list(map(get_float_type(dtype), values))
    lookup = np.array([*find_level_indices(values, levels), -1], np.intp)
    level_codes = lookup[codes]
    unknown_codes = codes[(level_codes < 0) & (codes >= 0)]
    if handle_unknown == "error" and len(unknown_codes):
        raise ValueError(
            f"Column {key!r} has the level {values[unknown_codes[0]]!r}, which was not seen in "
            f"fit. The fitted levels are {list(levels)}."
        )
    return level_codes
