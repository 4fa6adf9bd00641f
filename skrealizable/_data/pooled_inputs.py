"""Validation of the arguments of `pool`, and labeling of its results."""

from collections.abc import Hashable, Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._typing import Array
from .conversion import to_float_array
from .frames import check_unique_labels, get_column_labels, get_row_index, read_column, to_objects


def read_pooled_argument(values: Any, name: str, template: Any) -> tuple[Array, Any]:
    """Return `values` as floats, shape (n_imputations[, n_quantities]), and the label template.

    The template is the first labeled row, unless one is passed. It sets the order of quantities.
    """
    rows = _split_rows(values, name)
    if any(map(get_quantity_labels, rows)):
        template = rows[0] if template is None else template
        labels = get_quantity_labels(template)
        for k, row in enumerate(rows):
            check_unique_labels(get_quantity_labels(row), f"{name}[{k}]")
            if set(get_quantity_labels(row)) != set(labels):
                raise ValueError(
                    f"{name}[{k}] has the quantities {get_quantity_labels(row)}, "
                    f"but the first has {labels}."
                )
        mappings = [dict(row.items()) for row in rows]
        rows = [[mapping[label] for label in labels] for mapping in mappings]
    try:
        rows = [to_objects(read_column(row)) if np.iterable(row) else row for row in rows]
        array = to_float_array(rows, name, "", ensure_2d=False, ensure_min_samples=0)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must hold a finite number, or a row of equal length, per imputation: {error}"
        ) from error
    return array.astype(np.float64), template


def get_quantity_labels(row: Any) -> list[Hashable]:
    """Return the keys of a dict or a pandas Series, or [] for an unlabeled `row`."""
    return list(row.keys()) if hasattr(row, "keys") else []


def to_quantity_array(field: Any) -> Array:
    """Return the values of a field of the pooled result, without their labels."""
    return np.asarray(list(field.values()) if isinstance(field, Mapping) else field)


def attach_quantity_labels(template: Any, values: Array) -> Any:
    """Return `values` in the container of `template`, if that is a pandas Series or a dict."""
    if nw.dependencies.is_pandas_series(template):
        return type(template)(values, template.index)
    if isinstance(template, Mapping):
        return dict(zip(template, values.tolist(), strict=True))
    return values


def _split_rows(values: Any, name: str) -> list[Any]:
    """Return one number or row for each imputation."""
    keys = get_column_labels(values)
    if keys and get_row_index(values) is not None:  # A pandas row carries the result's index.
        return [row for _, row in values.iterrows()]
    try:
        if keys or isinstance(values, Mapping):
            keys = keys or list(values)
            rows = zip(*(to_objects(read_column(values[key])) for key in keys), strict=True)
            return [dict(zip(keys, row, strict=True)) for row in rows]
        is_column = hasattr(values, "__array__")
        return list(to_objects(read_column(values)) if is_column else values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must have an entry for each imputation: {error}") from error
