"""The in-memory subsample that a fit uses, and retains for its intervals and plots."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._typing import Array, Index, Mask
from .arrays import find_complete_rows
from .chunked import MAX_IN_MEMORY_ELEMENTS, ChunkedArray
from .design import SurveyDesign


@dataclass(frozen=True)
class RetainedSample:
    """A sample of `n_rows` rows, ordered with the rows of `X` first and the all-NaN rows last."""

    X: Array  # The nonempty rows, shape (n_nonempty, n_features).
    n_rows: int
    design: SurveyDesign  # Of all n_rows rows.
    row_indices: Index | None = None  # Indices in the input if it has a design, shape (n_rows,).

    @classmethod
    def from_rows(
        cls, rows: ChunkedArray, design: SurveyDesign | None = None, size: int | None = None
    ) -> RetainedSample:
        """Retain about `size` nonempty rows; by default, as many as fit in 32 MB."""
        is_sampled = rows.sample_row_mask(size or MAX_IN_MEMORY_ELEMENTS // rows.n_columns)
        sample = rows.select_rows(is_sampled)
        if design is None:
            return cls(sample.to_array(), sample.n_rows, SurveyDesign.from_row_count(sample.n_rows))
        # A row of weight 0 is neither observed nor missing.
        empty_indices = np.flatnonzero(is_sampled & ~rows.row_mask & (design.weights > 0))
        indices = np.r_[np.flatnonzero(sample.row_mask), empty_indices]
        n = len(indices)
        subdesign = SurveyDesign.from_row_count(n) if design.is_simple_random else design[indices]
        return cls(sample.to_array(), n, subdesign, indices)

    def __getitem__(self, row_mask: Mask) -> RetainedSample:
        return RetainedSample(
            self.X[row_mask[: len(self.X)]], int(np.count_nonzero(row_mask)), self.design[row_mask]
        )

    def combine_columns(self, weights: Array) -> Array:
        """Return ``X @ weights``, shape (n_rows,), with NaN where a weighted column is missing."""
        support = np.flatnonzero(weights)
        values = np.full(self.n_rows, np.nan)
        values[: len(self.X)] = self.X[:, support].dot(weights[support])
        return values

    def get_observed_values(self, j: int) -> Array:
        """Return the observed values of column `j`."""
        if self._is_complete:
            return self.X[:, j]
        values = self.X[:, j].copy()
        return np.asarray(values[~np.isnan(values)])

    @cached_property
    def _is_complete(self) -> bool:
        return bool(find_complete_rows(self.X).all())

    def iter_observed_values(self) -> Iterator[Array]:
        """Yield the observed values of each column."""
        return map(self.get_observed_values, range(self.X.shape[1]))

    def is_jointly_missing(self, column_mask: Mask) -> bool:
        """Return whether the columns in `column_mask` are missing in exactly the same rows."""
        is_missing = np.isnan(self.X[:, column_mask])
        return bool((is_missing == is_missing[:, :1]).all())
