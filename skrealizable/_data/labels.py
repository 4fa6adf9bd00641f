"""Column labels, for aligning labeled arguments and for naming columns in messages."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .conversion import to_float_array
from .frames import get_column_labels, get_row_index

# A message lists at most this many columns.
MAX_LISTED_LABELS = 20
# The `default` of `align` under which every column must be specified.
REQUIRED = sentinel("REQUIRED")


@dataclass(frozen=True)
class ColumnLabels:
    """The column labels of a frame, or x0, x1, ... for an array."""

    keys: tuple[Hashable, ...]
    is_user_defined: bool = True  # False for generated labels.

    @classmethod
    def from_count(cls, count: int, prefix: str = "x") -> ColumnLabels:
        """Generate `count` labels, as scikit-learn does."""
        return cls(tuple(f"{prefix}{j}" for j in range(count)), is_user_defined=False)

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def names(self) -> list[str]:
        """The labels as strings."""
        return list(map(str, self.keys))

    def get_contrast_labels(self, contrast: Any, count: int) -> ColumnLabels:
        """Label `count` contrasts by the columns, by one column name, or by a frame's index."""
        if contrast is None:
            return self
        if isinstance(contrast, str):
            return ColumnLabels((contrast,))
        if get_column_labels(contrast) and get_row_index(contrast) is not None:
            return ColumnLabels(tuple(contrast.index))
        return ColumnLabels.from_count(count)

    def format_columns(self, column_mask: Iterable[object]) -> str:
        """Format the columns in `column_mask` for a message, such as "columns 'a', 'b'"."""
        pairs = zip(self.keys, column_mask, strict=True)
        names = [repr(key) for key, is_selected in pairs if is_selected]
        noun = "columns" if len(names) > 1 else "column"
        n_omitted = len(names) - MAX_LISTED_LABELS
        suffix = f" and {n_omitted} more" if n_omitted > 0 else ""
        return f"{noun} {', '.join(names[:MAX_LISTED_LABELS])}{suffix}"

    def align(self, value: Any, name: str, default: Any = REQUIRED) -> Any:
        """Order a dict, a Series or a frame's columns by `keys`; return any other `value` as is."""
        keys = get_column_labels(value)
        if is_frame := bool(keys):
            array = to_float_array(value, name, "", ensure_all_finite=False)
            entry_by_key = dict(zip(keys, array.T, strict=True))
        elif hasattr(value, "keys"):
            keys = list(value.keys())
            entry_by_key = {key: value[key] for key in keys}
        else:
            return value
        valid_keys = set(self.keys)
        if unknown := [key for key in keys if key not in valid_keys]:
            is_range = keys == list(range(len(keys)))
            if not isinstance(value, Mapping) and (is_range or not self.is_user_defined):
                return (
                    array if is_frame else np.asarray(value)
                )  # One side is unlabeled, so align by position.
            raise ValueError(f"{name} names {unknown}, but the columns are {list(self.keys)}.")
        if len(entry_by_key) < len(keys):
            raise ValueError(f"{name} has duplicate labels: {keys}.")
        if default is REQUIRED and len(entry_by_key) < len(self):
            columns = self.format_columns(key not in entry_by_key for key in self.keys)
            raise ValueError(f"{name} has no entry for {columns}.")
        entries = [entry_by_key.get(key, default) for key in self.keys]
        return np.transpose(np.broadcast_arrays(*entries)) if is_frame else entries

    def align_square(self, matrix: Any, name: str) -> Any:
        """Order both axes of a frame by `keys`. Unlabeled rows follow the order of its columns."""
        keys = get_column_labels(matrix)
        if not keys or matrix.shape[0] != matrix.shape[1]:
            return matrix
        index = get_row_index(matrix)
        row_keys = list(index) if index is not None and set(index) == set(keys) else keys
        aligned = self.align(matrix, name)
        if set(row_keys) != set(self.keys):
            return aligned
        return aligned[[row_keys.index(key) for key in self.keys]]
