"""The retained rows of a table, on which its means and quantiles are bounded, and their domains."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._data.chunked import ChunkedArray
from .._data.design import SurveyDesign
from .._data.retained_sample import RetainedSample
from .._data.subsampling import sample_row_mask
from .._gaussian.moments import ColumnMoments, compute_column_moments
from .._nuisance.table_model import TableModel, compute_training_size
from .._typing import Array, Mask
from .functional import LinearFunctional
from .intervals import IntervalMethod
from .sharp_bounds import DroppedRowBounds, SharpBounds
from .strata import BoundStrata


@dataclass(frozen=True)
class ObservedColumns:
    """A sample of a table's rows, and what the user specified about each column."""

    sample: RetainedSample
    moments: ColumnMoments  # Of the observed values in all the rows, retained or not.
    n_rows: int | None  # None if missing rows were dropped, so that their number is unknown.
    epsilon: list[float | None]
    value_range: Array  # (n_columns, 2)

    @property
    def is_complete(self) -> Mask:
        """Whether each column has no missing value."""
        return np.asarray(self.moments.count == self.n_rows)

    def get_complete_columns(self) -> Array:
        """Return the sample's complete columns, of shape (n_samples, n_complete)."""
        if not self.is_complete.any():
            return np.empty((self.sample.n_rows, 0))
        return self.sample.X[:, self.is_complete]

    def build_mean_bounds(
        self, mean: LinearFunctional, build_strata: Callable[[], BoundStrata]
    ) -> IntervalMethod:
        """Return the nonparametric bounds on a `mean` over the sample."""
        return DroppedRowBounds(mean) if self.n_rows is None else SharpBounds(mean, build_strata)


@dataclass(frozen=True)
class Domain:
    """A subpopulation, which is estimated under the whole sample's nuisance model and design.

    Rows outside it still have influence values, through the fit of the model.
    """

    model: TableModel
    X: Array  # (n_samples, n_columns): all the retained rows that have an observed value.
    design: SurveyDesign  # Of X.
    is_member: Mask  # (n_samples,)
    training_weights: Array  # (n_samples,): 0 but for as many rows as the model was fitted on.
    columns: ObservedColumns  # Of the members alone.

    @classmethod
    def from_mask(cls, model: TableModel, columns: ObservedColumns, mask: Mask) -> Domain:
        """Select the retained rows where `mask`, of shape (columns.sample.n_rows,), is True."""
        X = columns.sample.X
        design = columns.sample.design[: len(X)]
        size = compute_training_size(model.n_rows / model.moments.count.min(), X.shape[1])
        is_training = sample_row_mask(len(X), size)
        members = columns.sample[mask]
        member_columns = replace(
            columns,
            sample=members,
            moments=compute_column_moments(ChunkedArray.from_array(members.X)),
            n_rows=None if columns.n_rows is None else members.n_rows,
        )
        return cls(model, X, design, mask[: len(X)], design.weights * is_training, member_columns)

    @property
    def degrees_of_freedom(self) -> int:
        """The number of primary sampling units that have a member, minus that of their strata."""
        return self.design[self.is_member].degrees_of_freedom
