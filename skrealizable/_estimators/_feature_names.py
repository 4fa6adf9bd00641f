"""The names of a table's encoded columns, under scikit-learn's `input_features` convention."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._data.labels import ColumnLabels
from .._data.schema import TableSchema


def get_encoded_names(schema: TableSchema, input_features: ArrayLike | None) -> NDArray[Any]:
    """Return names such as "age" and "region=north". `input_features` names the user's columns."""
    if input_features is not None:
        names = np.asarray(input_features, object).tolist()
        columns = schema.columns
        has_feature_names = columns.is_user_defined and list(columns.keys) == columns.names
        if has_feature_names and names != columns.names:
            raise ValueError(
                f"input_features is not equal to feature_names_in_: {names} and {columns.names}."
            )
        if len(names) != len(columns):
            raise ValueError(
                "input_features should have length equal to the number of features "
                f"({len(columns)}); got {len(names)}."
            )
        schema = replace(schema, columns=ColumnLabels(tuple(names)))
    return np.array(schema.labels.names, dtype=object)
