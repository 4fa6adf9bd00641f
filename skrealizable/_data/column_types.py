"""Inference of a column's type: numeric, categorical, or excluded from the model."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from itertools import chain, islice
from numbers import Integral, Number
from typing import Any
from unicodedata import is_normalized, normalize

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dtypes import DType

from .frames import (
    CATEGORICAL_DTYPES,
    Column,
    find_distinct_values,
    find_missing_values,
    get_categories,
    get_dtype,
    to_objects,
)

# A string column with up to this many levels is categorical, unless it is an identifier.
MAX_UNCONDITIONAL_LEVELS = 30
# A column with at least this many rows, all of them distinct, is an identifier.
MIN_IDENTIFIER_ROWS = 10
# The size limit for levels, given MIN_ROWS_PER_LEVEL. It admits the states of the USA.
MAX_LEVELS = 60
# The mean number of rows per level that is required above MAX_UNCONDITIONAL_LEVELS.
MIN_ROWS_PER_LEVEL = 5
# A profile stores up to this many distinct values, which bounds the memory of a pass.
MAX_PROFILE_VALUES = 200
# A string column is reported as numeric if this proportion of its distinct values are numerals,
MIN_NUMERAL_PROPORTION = 0.8
# and at least this many. Fewer are an ordinal scale, such as "0", "1", "2" and "3+".
MIN_NUMERAL_COUNT = 10
# A warning quotes up to this many non-numeric values.
MAX_QUOTED_VALUES = 3

# A number written with an optional decimal point and exponent.
NUMERAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class ColumnType:
    """How an input column is encoded. The defaults describe a float column."""

    is_categorical: bool = False  # Encoded as one indicator per level.
    levels: tuple[Any, ...] = ()  # Also set for a categorical dtype with a few numeric values.
    is_discrete: bool = False  # Numeric, with boolean values or a categorical dtype.
    is_integer: bool = False
    is_boolean: bool = False
    float_type: type[np.floating[Any]] = np.float64  # The precision in which values are compared.
    exclusion_reason: str = ""  # What the column contains, if it is not modeled.

    @property
    def is_numeric(self) -> bool:
        """Whether the column is its own encoding."""
        return not self.is_categorical and not self.exclusion_reason


@dataclass(frozen=True)
class ColumnProfile:
    """A summary of a column's values that has bounded size and can be merged across blocks."""

    values: tuple[Any, ...]  # Up to MAX_PROFILE_VALUES distinct observed values.
    non_numeric_values: tuple[Any, ...]  # Up to MAX_QUOTED_VALUES; neither numbers nor numerals.
    types: frozenset[type]  # Of all observed values.
    n_observed: int
    n_rows: int
    categories: tuple[Any, ...]  # A categorical dtype's, in order, if at most MAX_LEVELS occur.

    @classmethod
    def from_column(cls, column: Column, key: Hashable) -> ColumnProfile:
        """Summarize a column, or one block of it."""
        is_observed = ~find_missing_values(column)
        n_observed = int(is_observed.sum())
        # 1 == 1.0 == True, so the distinct values of an object column may not show all its types.
        types = frozenset(map(type, column[is_observed] if isinstance(column, np.ndarray) else ()))
        if types and all(issubclass(value_type, Number) for value_type in types):
            column = column[np.flatnonzero(is_observed)[:MAX_PROFILE_VALUES]]  # It has no levels.
        elif get_dtype(column) == nw.Unknown:  # Its values may be unhashable, and have one type.
            sample = to_objects(column[int(is_observed.argmax()) :][:1]) if n_observed else ()
            return cls((), (), frozenset(map(type, sample)), n_observed, len(column), ())
        try:
            values = find_distinct_values(column)
        except TypeError as error:
            raise TypeError(
                f"Column {key!r} cannot be read: each value of the argument must be a string, a "
                f"number or a date ({error}). Drop the column."
            ) from error
        strings = (value for value in values if not isinstance(value, Number))
        non_numeric_values = (value for value in strings if not NUMERAL.fullmatch(str(value)))
        categories = get_categories(column) if len(values) <= MAX_LEVELS else []
        series: Any = column
        if categories and series.cat.get_categories().dtype == nw.Float32:
            values = list(map(np.float32, values))
        return cls(
            values=tuple(values[:MAX_PROFILE_VALUES]),
            non_numeric_values=tuple(islice(non_numeric_values, MAX_QUOTED_VALUES)),
            types=types or frozenset(map(type, values)),
            n_observed=n_observed,
            n_rows=len(is_observed),
            categories=tuple(categories),
        )

    @classmethod
    def merge_blocks(cls, blocks: Sequence[ColumnProfile]) -> ColumnProfile:
        """Merge the profiles of blocks. `categories` is kept only if all blocks agree on it."""
        values = dict.fromkeys(chain.from_iterable(block.values for block in blocks))
        non_numeric = chain.from_iterable(block.non_numeric_values for block in blocks)
        orders = {block.categories for block in blocks if block.n_observed}
        return cls(
            values=tuple(values)[:MAX_PROFILE_VALUES],
            non_numeric_values=tuple(dict.fromkeys(non_numeric))[:MAX_QUOTED_VALUES],
            types=frozenset().union(*(block.types for block in blocks)),
            n_observed=sum(block.n_observed for block in blocks),
            n_rows=sum(block.n_rows for block in blocks),
            categories=orders.pop() if len(orders) == 1 else (),
        )


def infer_type_from_dtype(dtype: DType) -> ColumnType | None:
    """Return the column type that `dtype` determines, or None if it depends on the values."""
    if dtype == nw.Boolean:
        return ColumnType(is_discrete=True, is_boolean=True)
    if dtype.is_numeric():
        return ColumnType(is_integer=dtype.is_integer(), float_type=get_float_type(dtype))
    if dtype.is_temporal():
        return ColumnType(exclusion_reason="dates or durations")
    if dtype.is_nested() or dtype == nw.Binary:
        return ColumnType(exclusion_reason="nested or binary values")
    return None


def get_float_type(dtype: DType) -> type[np.floating[Any]]:
    """Return the NumPy type that has the precision of `dtype`."""
    return np.float16 if dtype == nw.Float16 else np.float32 if dtype == nw.Float32 else np.float64


def infer_type_from_profile(profile: ColumnProfile, dtype: DType) -> ColumnType:
    """Return the type of a column of strings, categories, Python objects or an unknown dtype."""
    types = profile.types
    if not types:
        return ColumnType(is_categorical=not isinstance(dtype, nw.Object | nw.Unknown))
    if all(map(is_temporal_type, types)):
        return ColumnType(exclusion_reason="dates or durations")
    if dtype == nw.Unknown and types != {Decimal}:
        return ColumnType(exclusion_reason="values of an unsupported dtype")
    if all(issubclass(value_type, Number | np.bool_) for value_type in types):
        is_boolean = types <= {bool, np.bool_}
        is_integral = all(issubclass(value_type, Integral) for value_type in types)
        has_categories = isinstance(dtype, CATEGORICAL_DTYPES)
        has_levels = has_categories and len(profile.values) <= MAX_LEVELS
        return ColumnType(
            levels=tuple(sorted(profile.values)) if has_levels else (),
            is_discrete=is_boolean or has_categories,
            is_integer=is_integral and not is_boolean,
            is_boolean=is_boolean,
            float_type=np.float32 if types == {np.float32} else np.float64,
        )
    # 1, 1.0 and "1" in one column are the same level.
    strings = [value for value in profile.values if isinstance(value, str)]
    pairs = zip(profile.values, find_level_indices(profile.values, strings), strict=True)
    levels = {str(value): value for value, k in pairs if k < 0 or isinstance(value, str)}
    max_levels = np.clip(
        profile.n_observed // MIN_ROWS_PER_LEVEL, MAX_UNCONDITIONAL_LEVELS, MAX_LEVELS
    )
    if len(levels) > max_levels or len(levels) == profile.n_rows >= MIN_IDENTIFIER_ROWS:
        is_numerals = _is_mostly_numerals(profile)
        reason = "numbers stored as text" if is_numerals else "identifiers or free text"
        return ColumnType(exclusion_reason=reason)
    names = [name for name in map(str, profile.categories) if name in levels] or sorted(levels)
    return ColumnType(is_categorical=True, levels=tuple(levels[name] for name in names))


def format_column_warnings(
    key: Hashable, column_type: ColumnType, profile: ColumnProfile
) -> list[str]:
    """Return a message for each ambiguity in the values of the column `key`."""
    if column_type.is_numeric:
        return []
    messages = []
    has_numbers = any(
        issubclass(value_type, float | Decimal | Integral) for value_type in profile.types
    )
    treatment = "It is read as categorical" if column_type.is_categorical else "It is not modeled"
    if profile.non_numeric_values and (has_numbers or _is_mostly_numerals(profile)):
        examples = ", ".join(map(repr, profile.non_numeric_values))
        messages.append(
            f"Column {key!r} contains text among numbers: {examples}. {treatment}. To use it as "
            "numeric, replace that text with numbers or NaN, and convert the column."
        )
    elif column_type.exclusion_reason and _is_mostly_numerals(profile):
        messages.append(
            f"Column {key!r} contains numbers as text. {treatment}. Convert it to a numeric dtype."
        )
    variants = defaultdict(list)
    for level in column_type.levels:
        canonical = "".join(normalize("NFKC", str(level)).casefold().split())
        quote = repr if is_normalized("NFC", str(level)) else ascii  # Or both would print alike.
        variants[canonical].append(quote(level))
    if blanks := variants.pop("", None):
        messages.append(
            f"Column {key!r} has an empty or blank string as a level: {', '.join(blanks)}. If it "
            "means missing, replace it with None or NaN."
        )
    if near_duplicates := [" and ".join(group) for group in variants.values() if len(group) > 1]:
        messages.append(
            f"Column {key!r} has levels that differ only in case, whitespace or Unicode "
            f"normalization, and are not merged: {'; '.join(near_duplicates)}."
        )
    return messages


def is_temporal_type(value_type: type) -> bool:
    """Test for a class of dates, times, periods or durations."""
    is_duration_or_numpy = issubclass(value_type, timedelta | np.datetime64 | np.timedelta64)
    return is_duration_or_numpy or hasattr(value_type, "strftime")


def find_level_indices(values: Sequence[Any], levels: Sequence[Any]) -> list[int]:
    """Return the index into `levels` of each of `values`, or -1 if it matches none.

    A value matches the level with the same string. Failing that, a number matches the shortest
    numeral of equal value: 1.0 matches "1" before "01". Two different strings never match.
    """
    by_string = {str(level): k for k, level in enumerate(levels)}
    numerals = sorted(filter(NUMERAL.fullmatch, by_string), key=len, reverse=True)
    by_number = {float(numeral): by_string[numeral] for numeral in numerals}

    def find_index(value: Any) -> int:
        k = by_number.get(float(str(value)), -1) if NUMERAL.fullmatch(str(value)) else -1
        are_strings = k >= 0 and isinstance(value, str) and isinstance(levels[k], str)
        return by_string.get(str(value), -1 if are_strings else k)

    return list(map(find_index, values))


def _is_mostly_numerals(profile: ColumnProfile) -> bool:
    """Test whether most distinct values are numerals, allowing for spreadsheet formatting."""
    strings = (str(value).replace(",", "") for value in profile.values)
    count = sum(bool(NUMERAL.fullmatch(text.strip("\N{MINUS SIGN}-()$€£% "))) for text in strings)
    return count >= max(MIN_NUMERAL_COUNT, MIN_NUMERAL_PROPORTION * len(profile.values))
