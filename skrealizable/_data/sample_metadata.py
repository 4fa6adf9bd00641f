"""Checks that sample-aligned arguments, such as `y` and `groups`, have the row order of X."""

from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .chunked import ChunkedArray, SingleBlock
from .frames import find_missing_values, get_row_index, has_class_attribute, is_dask, read_container

# Appended to errors about a Dask collection whose row order is not deterministic.
PERSIST_HINT = "If it comes from a shuffled Dask frame, persist() that before selecting columns."


def check_index_alignment(X: Any, **arguments: Any) -> None:
    """Raise ValueError if an argument's index is a permutation of that of `X`, or of `X` itself."""
    indexes = {name: _get_index(argument) for name, argument in arguments.items()}
    indexes = {name: index for name, index in indexes.items() if index is not None}
    expected = _get_index(X) if indexes else None
    if expected is None:
        return
    for name, index in indexes.items():
        is_comparable = len(index) == len(expected) and index.nlevels == expected.nlevels
        if not is_comparable or index.equals(expected):
            continue
        if index.isin(expected).all() and expected.isin(index).all():
            hint = PERSIST_HINT if is_dask(X) else f"Pass {name}.loc[X.index] to align by label."
            raise ValueError(
                f"{name} has the index of X in another order: it begins {index[:3].to_list()}, and "
                f"X's begins {expected[:3].to_list()}. {hint} Pass an array to align by position."
            )


def validate_sample_metadata(X: Any, **arguments: Any) -> list[Any]:
    """Return the values of `arguments` in memory, after checking their indexes against `X`."""
    in_memory = {name: materialize_argument(value, name) for name, value in arguments.items()}
    check_index_alignment(X, **in_memory)
    return list(in_memory.values())


def materialize_argument(value: Any, name: str) -> Any:
    """Compute `value` if it is a Dask collection; twice, to verify that its row order is fixed."""
    if not is_dask(value):
        return value
    first, second = value.compute(), value.compute()
    if get_row_index(first) is not None:
        is_equal = first.equals(second)
    else:
        first, second = read_container(first), read_container(second)
        is_observed = ~find_missing_values(first)
        is_equal = np.array_equal(is_observed, ~find_missing_values(second)) and np.array_equal(
            first[is_observed], second[is_observed]
        )
    if not is_equal:
        raise ValueError(
            f"{name} has a different row order each time it is computed. {PERSIST_HINT}"
        )
    return first


def require_fixed_row_order(rows: ChunkedArray) -> ChunkedArray:
    """Make every pass raise if the row order changes, since metadata are aligned by position."""
    blocks: Any = rows.blocks
    return rows if isinstance(blocks, SingleBlock) else replace(rows, blocks=blocks.add_checksums())


def _get_index(X: Any) -> Any:
    """Return the index of a pandas or Dask frame or Series, `X` if it is an index, or None."""
    if is_dask(X):
        return X.index.compute() if has_class_attribute(X, "index") else None
    return X if nw.dependencies.is_pandas_index(X) else get_row_index(X)
