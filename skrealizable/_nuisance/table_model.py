"""The nuisance model of every column of a table, fitted on a subsample of its rows."""

from dataclasses import dataclass

import numpy as np

from .._data.chunked import MAX_IN_MEMORY_ELEMENTS, ChunkedArray
from .._data.design import SurveyDesign
from .._data.retained_sample import RetainedSample
from .._gaussian.em import Gaussian
from .._gaussian.moments import ColumnMoments
from .._typing import Array, Index, Mask
from .diagnostics import MechanismEvidence
from .model import MAX_TRAINING_ROWS, MissingnessAssumptions, NuisanceModel, fit_nuisance_model

# A column gets a regression if the training rows hold this many of its values, or all of them.
MIN_TRAINING_VALUES = 10


@dataclass(frozen=True)
class TableModel:
    """A table's nuisance model, and the moments of its observed values. It holds no row."""

    nuisance: NuisanceModel | None  # None if every row that has an observed value is complete.
    moments: ColumnMoments
    source_columns: Index  # (n_columns,): each encoded column's index in the user's table.
    n_rows: int  # The number of rows that `moments` describe.
    is_sparse: Mask  # (n_columns,): the incomplete columns with too few values for a regression.

    @property
    def evidence(self) -> dict[int, MechanismEvidence]:
        """The evidence on the missingness mechanism, for each column that has any."""
        return {} if self.nuisance is None else self.nuisance.evidence

    @property
    def gaussian(self) -> Gaussian:
        """The Gaussian fitted by EM. It exists if the fit had `require_joint=True`."""
        assert self.nuisance is not None
        assert self.nuisance.joint is not None
        return self.nuisance.joint.gaussian


@dataclass(frozen=True)
class TableFit:
    """A table model, with its training rows and their design."""

    model: TableModel
    X: Array  # (n_training_rows, n_columns)
    design: SurveyDesign


def compute_training_size(rows_per_value: float, n_columns: int) -> int:
    """Return the number of training rows, given the rows per value of the sparsest column."""
    max_rows = MAX_IN_MEMORY_ELEMENTS // n_columns
    return max(min(int(MAX_TRAINING_ROWS * rows_per_value), max_rows), MAX_TRAINING_ROWS)


def fit_table_model(
    rows: ChunkedArray,
    moments: ColumnMoments,
    design: SurveyDesign,
    assumptions: MissingnessAssumptions,
    *,
    require_joint: bool = False,
    known_covariance: Array | None = None,
) -> TableFit:
    """Fit the nuisance model on a subsample of `rows`, whose observed values have `moments`.

    `require_joint` fits the joint Gaussian even if no regression needs it. Its covariance is
    `known_covariance`, of shape (n_columns, n_columns), if that is given.
    """
    size = compute_training_size(rows.n_observed / moments.count.min(), rows.n_columns)
    sample = RetainedSample.from_rows(rows, None if design.is_simple_random else design, size)
    X = sample.X
    training_design = sample.design[: len(X)]
    is_incomplete = moments.count < rows.n_observed
    training_counts = np.count_nonzero(~np.isnan(X), axis=0)
    is_sparse = is_incomplete & (training_counts < moments.count.clip(max=MIN_TRAINING_VALUES))
    nuisance = None
    if is_incomplete.any() or require_joint:
        nuisance = fit_nuisance_model(
            training_design.append_design_columns(X),
            training_design,
            is_incomplete & ~is_sparse,
            assumptions,
            require_joint=require_joint,
            known_covariance=known_covariance,
        )
    model = TableModel(nuisance, moments, assumptions.source_columns, rows.n_observed, is_sparse)
    return TableFit(model, X, training_design)
