"""The survey design: each row's sampling weight, cluster and stratum."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array
from sklearn.utils.validation import column_or_1d

from .._typing import Array, Index, Mask
from .frames import (
    factorize,
    find_missing_values,
    get_dtype,
    is_numpy_number,
    read_column,
    read_container,
)
from .validation import check_sample_weight

# A size limit: only this many strata, the largest, are predictors of missing values.
MAX_PREDICTOR_STRATA = 100


@dataclass(frozen=True)
class SampleStrata:
    """The strata of the full sample, which the design of any subset of its rows retains."""

    labels: NDArray[Any]  # Sorted, shape (n_strata,).
    n_units: Index  # Sampling units with positive weight, shape (n_strata,).
    predictor_strata: Index  # Codes of the strata that get an indicator column.


@dataclass(frozen=True)
class SurveyDesign:
    """Each row's sampling weight and, if specified, its cluster and stratum."""

    weights: Array  # Scaled to a maximum of 1, shape (n_samples,).
    groups: Index | None = None  # Cluster codes, shape (n_samples,).
    strata: Index | None = None  # Stratum codes, shape (n_samples,).
    full_sample_strata: SampleStrata | None = None
    has_unequal_weights: bool = False  # In the full sample.

    @classmethod
    def from_row_count(cls, n_rows: int) -> SurveyDesign:
        """Return a simple random sample's design, without allocating its weights."""
        return cls(np.broadcast_to(1.0, n_rows))

    @classmethod
    def from_metadata(
        cls, sample_weight: ArrayLike | None, groups: Any, n_rows: int, strata: Any = None
    ) -> SurveyDesign:
        """Validate the arguments of `fit`. `groups` is nested within `strata`."""
        design = cls.from_row_count(n_rows)
        weights = check_sample_weight(sample_weight, n_rows)
        if weights is not None:
            weights = weights / weights.max()
            design = cls(weights, has_unequal_weights=bool(weights[weights > 0].min() < 1 - 1e-12))
        if groups is not None:
            design = replace(design, groups=_encode_labels(groups, "groups", n_rows)[1])
        if strata is None:
            return design
        labels, codes = _encode_labels(strata, "strata", n_rows)
        unit_rows = np.flatnonzero(design.weights)
        if design.groups is not None:
            nested_codes = codes * (design.groups.max() + 1) + design.groups
            design = replace(design, groups=np.unique(nested_codes, return_inverse=True)[1])
            unit_rows = unit_rows[np.unique(nested_codes[unit_rows], return_index=True)[1]]
        n_units = np.bincount(codes[unit_rows], minlength=len(labels))
        largest_strata = np.argsort(-np.bincount(codes), kind="stable")[:MAX_PREDICTOR_STRATA]
        sample_strata = SampleStrata(labels, n_units, largest_strata)
        return replace(design, strata=codes, full_sample_strata=sample_strata)

    @property
    def is_simple_random(self) -> bool:
        """Whether the rows are independent and equally weighted."""
        return self.groups is None and self.strata is None and not self.has_unequal_weights

    @property
    def is_informative(self) -> bool:
        """Whether the design has variables that may predict the values: weights or strata."""
        return self.has_unequal_weights or self.full_sample_strata is not None

    @property
    def n_units(self) -> int:
        """The number of primary sampling units: clusters if specified, and otherwise rows."""
        if self.groups is None:
            return len(self.weights)
        return int(np.count_nonzero(np.bincount(self.groups)))

    @property
    def degrees_of_freedom(self) -> int:
        """The number of sampling units minus the number of strata."""
        return self.n_units - (1 if self.strata is None else len(np.unique(self.strata)))

    @property
    def singleton_strata(self) -> list[Any]:
        """The labels of the strata that have one sampling unit."""
        strata = self.full_sample_strata
        return [] if strata is None else strata.labels[strata.n_units == 1].tolist()

    def __getitem__(self, rows: Index | Mask | slice) -> SurveyDesign:
        groups = None if self.groups is None else self.groups[rows]
        strata = None if self.strata is None else self.strata[rows]
        return replace(self, weights=self.weights[rows], groups=groups, strata=strata)

    def drop_weights(self) -> SurveyDesign:
        """Return the design with the same clusters, equal weights and no strata."""
        return replace(SurveyDesign.from_row_count(len(self.weights)), groups=self.groups)

    def get_row_arrays(self) -> tuple[NDArray[Any], ...]:
        """Return the per-row arrays for `ChunkedArray.sum_chunks`; none if `is_simple_random`."""
        if self.is_simple_random:
            return ()
        return self.weights, *(codes for codes in (self.groups, self.strata) if codes is not None)

    def drop_rows(self) -> SurveyDesign:
        """Return a copy with no rows, which is cheap to serialize with a task."""
        return self[np.zeros(0, np.intp)]

    def with_row_arrays(self, n_rows: int, *row_arrays: NDArray[Any]) -> SurveyDesign:
        """Return the design of a chunk, given its slices of the result of `get_row_arrays`."""
        if not row_arrays:
            return SurveyDesign.from_row_count(n_rows)
        groups = None if self.groups is None else row_arrays[1]
        strata = None if self.strata is None else row_arrays[-1]
        return SurveyDesign(
            row_arrays[0], groups, strata, self.full_sample_strata, self.has_unequal_weights
        )

    def append_design_columns(self, X: Array) -> Array:
        """Append the log weight and the stratum indicators to `X`, shape (n_samples, d)."""
        columns = [np.log(self.weights)] if self.has_unequal_weights else []
        if self.strata is not None and self.full_sample_strata is not None:
            columns.append(self.strata[:, None] == self.full_sample_strata.predictor_strata)
        return np.column_stack([X, *columns]) if columns else X

    def sum_by_unit(self, values: Array) -> Array:
        """Sum `values`, shape (n_samples, ...), within each cluster."""
        if self.groups is None:
            return values
        return np.asarray(build_membership_matrix(self.groups, int(self.groups.max()) + 1) @ values)

    def compute_effective_sample_size(self, weights: Array) -> float:
        """Return the effective number of units in a sum with `weights` (Satterthwaite 1946)."""
        variances = self.sum_by_unit(abs(weights) / max(abs(weights).max(), 1e-300)) ** 2
        return float(variances.sum() ** 2 / max(float(variances @ variances), 1e-300))

    def compute_design_effect(self, values: Array) -> float:
        """Return the variance inflation, at least 1, of the sum of the centered `values`."""
        if self.is_simple_random or not values.any():
            return 1.0
        weighted = (values.T * (self.weights / self.weights.mean())).T
        return max(float(np.sum(self.sum_by_unit(weighted) ** 2) / np.sum(values**2)), 1.0)


def build_membership_matrix(groups: Index, n_groups: int) -> Any:
    """Return the sparse indicator matrix, shape (n_groups, n_samples), that sums rows by group."""
    n = len(groups)
    return csr_array((np.ones(n), groups, np.arange(n + 1)), shape=(n, n_groups)).T


def _encode_labels(values: Any, name: str, n_rows: int) -> tuple[NDArray[Any], Index]:
    """Return the sorted distinct labels, and each row's index into them."""
    values = read_container(values, name)
    if isinstance(values, nw.DataFrame) and values.shape[1] == 1:
        values = values[:, 0]
    column = read_column(values, name)
    if isinstance(column, np.ndarray):
        column = column_or_1d(column, input_name=name)
    if len(column) != n_rows:
        raise ValueError(
            f"{name} must have one label for each of {n_rows} rows; got {len(column)}."
        )
    if n_missing := np.count_nonzero(find_missing_values(column)):
        raise ValueError(
            f"{name} has missing labels in {n_missing} rows; it must have none missing."
        )
    dtype = get_dtype(column)
    if is_numpy_number(dtype) or dtype.is_temporal():
        array = column.to_numpy() if isinstance(column, nw.Series) else column
        return np.unique(array, return_inverse=True)
    try:
        codes, distinct = factorize(column)
        labels, ranks = np.unique(np.fromiter(distinct, object), return_inverse=True)
    except TypeError as error:
        raise ValueError(f"{name} must be labels of one type, none missing: {error}") from error
    return labels, ranks[codes]
