"""Parameters that refer to input columns, mapped to the encoded columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from numbers import Integral, Number
from typing import Any

import numpy as np

from .._typing import Array, Mask
from .column_types import MAX_LEVELS, ColumnType, find_level_indices
from .labels import ColumnLabels
from .schema import TableSchema
from .validation import check_column_epsilons, check_number, check_value_range


def encode_epsilons(epsilon: Any, schema: TableSchema) -> list[float | None]:
    """Return the `epsilon` of each encoded column, or None where it is unspecified."""
    epsilons = check_column_epsilons(epsilon, schema.columns)
    return [epsilons[j] for j in schema.source_columns]


def encode_value_ranges(value_range: Any, schema: TableSchema) -> Array:
    """Return (minimum, maximum), shape (n_encoded, 2). Levels and booleans have (0, 1)."""
    ranges = check_value_range(value_range, schema.columns)[schema.source_columns]
    ranges[schema.is_level | schema.is_boolean] = (0, 1)
    return ranges


def encode_column_mask(columns: Any, schema: TableSchema, name: str = "self_masked") -> Mask:
    """Return the mask, shape (n_encoded,), of `columns`: labels, positions, or None for none."""
    keys = [] if columns is None else _to_list(columns)
    return np.isin(schema.source_columns, [_find_column_index(key, schema, name) for key in keys])


def select_rows(
    conditions: Mapping[Any, Any], schema: TableSchema, encoded: Array, name: str = "rows"
) -> tuple[Mask, Mask]:
    """Return masks of the rows that satisfy all `conditions`, and that miss one of their columns.

    `conditions` maps a column to a value or to a list of accepted values. `encoded` has shape
    (n_samples, n_encoded).
    """
    is_selected = np.ones(len(encoded), bool)
    is_missing = np.zeros(len(encoded), bool)
    for key, condition in conditions.items():
        j = _find_column_index(key, schema, name)
        column_type = schema.column_types[j]
        block = encoded[:, schema.encoded_slices[j]]
        values = _to_list(condition)
        if column_type.is_categorical:
            indices = find_level_indices(values, column_type.levels)
            if unknown := [value for value, k in zip(values, indices, strict=True) if k < 0]:
                levels = list(map(str, column_type.levels))
                raise ValueError(
                    f"{name} requests {unknown} in {key!r}, whose levels are {levels}."
                )
            is_selected &= (block[:, indices] == 1).any(axis=1)
        elif all(isinstance(value, Number | np.bool_) and value == value for value in values):
            if column_type.is_integer and any(abs(value) >= 2**53 for value in values):
                raise ValueError(
                    f"{name} requests {condition!r} in {key!r}, but integers from 2**53 cannot be "
                    "compared exactly. Pass a mask of the rows, or convert the column to strings."
                )
            is_selected &= np.isin(block[:, 0], _round_to_precision(values, column_type))
        else:
            raise ValueError(f"{name} requests {condition!r} in {key!r}, which is numeric.")
        is_missing |= np.isnan(block[:, 0])
    return is_selected, is_missing


def get_observed_levels(key: Any, schema: TableSchema, encoded: Array) -> tuple[int, list[Any]]:
    """Return the index of the column `key`, and its levels or values that occur in `encoded`."""
    j = _find_column_index(key, schema, "by")
    column_type = schema.column_types[j]
    block = encoded[:, schema.encoded_slices[j]]
    if column_type.is_categorical:
        return j, list(compress(column_type.levels, (block == 1).any(axis=0)))
    values = np.unique(block[~np.isnan(block)])
    if len(values) > MAX_LEVELS:
        raise ValueError(
            f"by names {key!r}, which has {len(values)} values; the limit is {MAX_LEVELS}."
        )
    # The shortest numeral that identifies each value in the column's precision: 0.1 in float32.
    numbers = [float(str(value)) for value in values.astype(column_type.float_type)]
    return j, [int(value) if value.is_integer() else value for value in numbers]


@dataclass(frozen=True)
class DetectionLimits:
    """The lower detection limits of the left-censored columns."""

    labels: ColumnLabels  # Of the encoded columns.
    # By encoded index: (constant limit, None), or (NaN, index of the column of per-row limits).
    by_column: dict[int, tuple[float, int | None]]

    @classmethod
    def from_parameter(cls, detection_limit: Any, schema: TableSchema) -> DetectionLimits:
        """Validate `detection_limit`, which maps a column to a number or to another column."""
        if detection_limit is not None and not hasattr(detection_limit, "items"):
            raise TypeError(
                f"detection_limit must be a dict like {{'lead': 0.5}}; got {detection_limit!r}."
            )
        by_column: dict[int, tuple[float, int | None]] = {}
        for key, limit in () if detection_limit is None else detection_limit.items():
            j = _find_encoded_numeric_index(key, schema)
            if isinstance(limit, str):
                by_column[j] = np.nan, _find_encoded_numeric_index(limit, schema)
            else:
                limit = check_number(limit, f"detection_limit of {key!r}")
                column_type = schema.column_types[schema.source_columns[j]]
                by_column[j] = float(_round_to_precision(limit, column_type)), None
            if by_column[j][1] == j:
                raise ValueError(f"detection_limit of {key!r} must be a number or another column.")
        return cls(schema.labels, by_column)

    def check_observed_values(self, X: Array) -> None:
        """Raise ValueError if a value of `X`, shape (n_samples, n_encoded), is below its limit."""
        for j, (limit, limit_column) in self.by_column.items():
            limits = np.full(len(X), limit) if limit_column is None else X[:, limit_column]
            # Either the value or its per-row limit may once have been stored in float32.
            is_below = X[:, j] < limits - 1e-6 * abs(limits)
            if is_below.any():
                row = int(is_below.argmax())
                raise ValueError(
                    f"Column {self.labels.keys[j]!r} holds {X[row, j]:g}, which is under its "
                    f"detection_limit of {limits[row]:g}. Encode nondetects as NaN."
                )

    def select_columns(self, column_mask: Mask) -> DetectionLimits:
        """Reindex to the columns in `column_mask`, which must include each one that limits use."""
        new_indices = (np.cumsum(column_mask) - 1).tolist()
        by_column = {}
        for j, (limit, limit_column) in self.by_column.items():
            if not column_mask[[j, j if limit_column is None else limit_column]].all():
                key = self.labels.keys[j]
                raise ValueError(f"Column {key!r}, or its detection_limit, has no observed value.")
            new_limit_column = None if limit_column is None else new_indices[limit_column]
            by_column[new_indices[j]] = limit, new_limit_column
        labels = ColumnLabels(tuple(compress(self.labels.keys, column_mask)))
        return DetectionLimits(labels, by_column)


def _find_column_index(key: Any, schema: TableSchema, name: str) -> int:
    """Find a modeled input column by label or, if no column has the label `key`, by position."""
    keys = schema.columns.keys
    if isinstance(key, bool | np.bool_):
        raise TypeError(f"{name} takes the labels or positions of columns; got {key}.")
    if key in keys:
        j = keys.index(key)
    elif isinstance(key, Integral) and -len(keys) <= int(key) < len(keys):
        j = int(key) % len(keys)
    else:
        raise ValueError(f"{name} names {key!r}, but the columns are {list(keys)}.")
    if reason := schema.column_types[j].exclusion_reason:
        raise ValueError(f"{name} names {key!r}, which is not modeled: it contains {reason}.")
    return j


def _find_encoded_numeric_index(key: Any, schema: TableSchema) -> int:
    j = _find_column_index(key, schema, "detection_limit")
    if schema.column_types[j].is_categorical:
        raise ValueError(f"detection_limit names {key!r}, which is categorical and not numeric.")
    return int(schema.encoded_slices[j].start)


def _round_to_precision(values: Any, column_type: ColumnType) -> Array:
    """Round `values` as storing them in the column would, and return them as float64."""
    with np.errstate(over="ignore"):  # Infinity equals no value of the column.
        return np.array(values, column_type.float_type).astype(np.float64)


def _to_list(value: Any) -> list[Any]:
    return list(value) if np.iterable(value) and not isinstance(value, str) else [value]
