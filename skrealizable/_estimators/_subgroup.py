"""The results of `subgroup` and `quantile`, and the methods that they share with the estimator."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, override

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._data.column_parameters import get_observed_levels, select_rows
from .._data.labels import ColumnLabels
from .._data.sample_metadata import check_index_alignment
from .._data.schema import TableSchema
from .._data.validation import check_confidence_level, check_number, check_row_mask
from .._inference.columns import Domain, ObservedColumns
from .._inference.contrasts import subtract_results
from .._inference.means import ColumnMeans
from .._inference.quantiles import Quantiles
from .._inference.result import InferenceResult
from .._inference.summary import ConfidenceInterval, GroupedSummary, Summary
from .._nuisance.table_model import TableModel
from .._typing import Array, Index, Mask
from ._feature_names import get_encoded_names
from ._intervals import IntervalMixin, get_inference_result
from ._warning import warn


@dataclass(frozen=True, eq=False)
class FittedSample:
    """What a fit keeps for its subgroups and quantiles."""

    schema: TableSchema
    model: TableModel
    columns: ObservedColumns
    result: InferenceResult  # The means of the whole table.
    n_rows: int  # Of the user's table.
    index: Any  # Its pandas index, or None.

    @property
    def is_subsample(self) -> bool:
        """Whether the fit retained only some of the rows that have an observed value."""
        return len(self.columns.sample.X) < self.model.n_rows


@dataclass(frozen=True, eq=False)
class RowSelection:
    """The rows of a fit that meet some conditions."""

    fit: FittedSample
    mask: Mask  # (n_retained_rows,)
    is_whole_table: bool = True  # Whether every row is selected, retained or not.
    conditions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def from_fit(cls, fit: FittedSample) -> RowSelection:
        """Select every row."""
        return cls(fit, np.ones(fit.columns.sample.n_rows, bool))

    @property
    def name(self) -> str:
        """The conditions, as text."""
        return " and ".join(self.conditions) or "all rows"

    def restrict(self, rows: Any) -> tuple[RowSelection, str]:
        """Add the condition `rows`. Also return a note on rows that it cannot classify, or ""."""
        fit = self.fit
        sample = fit.columns.sample
        note = ""
        if isinstance(rows, Mapping):
            is_selected, is_unknown = select_rows(rows, fit.schema, sample.X)
            empty_rows = (0, sample.n_rows - len(sample.X))
            is_selected = np.pad(is_selected, empty_rows)
            is_unknown = np.pad(is_unknown, empty_rows, constant_values=True)
            selects_all = is_selected.all() and not fit.is_subsample
            condition = " and ".join(f"{label} = {value}" for label, value in rows.items())
            if proportion := np.mean(is_unknown[self.mask]):
                note = (
                    f"{proportion:.1%} of the rows are missing {' or '.join(map(repr, rows))}, and "
                    "are excluded from the subgroups that it defines. The model still uses them."
                )
        else:
            check_index_alignment(fit.index, rows=rows)
            table_mask = check_row_mask(rows, fit.n_rows)
            is_selected, selects_all = table_mask[sample.row_indices], table_mask.all()
            condition = "the selected rows"
        mask = self.mask & is_selected
        if not mask[: len(sample.X)].any():
            row = "retained row" if fit.is_subsample else "row"
            raise ValueError(
                f"The subgroup is empty: no {row} with an observed value is in {condition}."
            )
        is_whole_table = bool(self.is_whole_table and selects_all)
        notes = (*self.notes, note) if note else self.notes
        return RowSelection(fit, mask, is_whole_table, (*self.conditions, condition), notes), note


class MeansMixin(IntervalMixin, ABC):
    """The means or quantiles of a fitted table, or of some of its rows."""

    @abstractmethod
    def _as_subgroup(self) -> Subgroup:
        """Return the same rows and statistic, as a subgroup."""

    @abstractmethod
    def _summarize(self, alpha: float) -> Summary:
        """Return the summary of these rows."""

    @property
    def standard_error_(self) -> Array:
        """The standard errors of `location_`, under the specified assumptions."""
        return get_inference_result(self).compute_standard_errors()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the name of each entry of `location_`, such as "age" and "region=north".

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input's columns. `None` means those seen in `fit`.

        Returns
        -------
        ndarray of str
            The names. Those for `input_features=None` are the ones that `contrast` accepts.
        """
        subgroup = self._as_subgroup()
        names = get_encoded_names(subgroup._selection.fit.schema, input_features)
        return names[subgroup._column_indices]

    def subgroup(self, rows: ArrayLike | Mapping[Any, Any]) -> Subgroup:
        """Return the result for a subpopulation (domain), under the whole fit's model and design.

        Parameters
        ----------
        rows : dict or array-like of bool of shape (n_samples,)
            Values of columns, such as ``{"sex": "f"}`` or ``{"region": ["north", "west"]}``, or a
            mask of the rows of `fit`. Rows where such a column is missing are excluded, with a
            warning.

        Returns
        -------
        Subgroup
            A result with these methods, and `location_`, `standard_error_` and `bounds_`.
        """
        subgroup = self._as_subgroup()
        selection, note = subgroup._selection.restrict(rows)
        if note:
            warn(note, UserWarning)
        return Subgroup(selection, subgroup._q)

    def quantile(self, q: float) -> Subgroup:
        """Return the result for a quantile of each numeric column.

        The estimate is an observed value. Its bounds need neither `epsilon` nor `value_range`, as
        long as the column's missing proportion is below both q and 1 - q.

        Parameters
        ----------
        q : float in (0, 1)
            The proportion of the population at or below the quantile: 0.5 gives the median.

        Returns
        -------
        Subgroup
            A result with these methods, and `location_`, `standard_error_` and `bounds_`.
        """
        selection = self._as_subgroup()._selection
        if not 0 < check_number(q, "q") < 1:
            raise ValueError(f"q must be in (0, 1), such as 0.5 for the median; got {q}.")
        if selection.fit.schema.is_level.all():
            raise ValueError("A quantile needs a numeric column, and every column is categorical.")
        return Subgroup(selection, float(q))

    def summary(
        self, confidence_level: float = 0.95, *, by: Hashable = None
    ) -> Summary | GroupedSummary:
        """Tabulate each column's estimate, its intervals, and its likeliest missingness mechanism.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.95
            The level of each interval.
        by : str or int, default=None
            A categorical column, or a numeric one with few values. Each level then gets a table.

        Returns
        -------
        Summary
            A table that prints in a terminal or a notebook. Its `to_dict` gives the numbers.
        """
        alpha = check_confidence_level(confidence_level)
        if by is None:
            return self._summarize(alpha)
        subgroup = self._as_subgroup()
        selection = subgroup._selection
        schema = selection.fit.schema
        X = selection.fit.columns.sample.X
        position, levels = get_observed_levels(by, schema, X[selection.mask[: len(X)]])
        is_shown = schema.source_columns[subgroup._column_indices] != position
        blocks = {}
        note = ""
        for level in levels:
            level_selection, note = selection.restrict({by: level})
            block = Subgroup(level_selection, subgroup._q)._summarize(alpha)
            blocks[level] = replace(block.select_rows(is_shown), notes=[])
        return GroupedSummary(blocks, list(filter(None, [*self._summarize(alpha).notes, note])))

    @override
    def _compute_difference(self, other: IntervalMixin) -> InferenceResult | None:
        if not isinstance(other, MeansMixin):
            return None
        first, second = self._as_subgroup(), other._as_subgroup()
        is_same_statistic = (first._q is None) == (second._q is None)
        if first._selection.fit is not second._selection.fit or not is_same_statistic:
            return None
        return subtract_results(first._domain_result, second._domain_result)


@dataclass(eq=False, repr=False)
class Subgroup(MeansMixin):
    """The means or a quantile of some rows of a fitted :class:`DistributionFreeMean`.

    `subgroup` and `quantile` return it, and can be chained. It has the estimator's methods for
    intervals, tipping points and the summary. For two subgroups of one fit, ``first - second`` is
    the result for their difference, which allows for the clusters and the model that they share.

    Attributes
    ----------
    location_ : ndarray of shape (n_means,)
        The estimates, which `get_feature_names_out` names.
    at_random_location_ : ndarray of shape (n_means,)
        The estimates if values are missing at random (MAR).
    standard_error_ : ndarray of shape (n_means,)
        The standard errors of `location_`.
    bounds_ : named pair (low, high) of ndarray of shape (n_means,)
        The sharp bounds, without sampling error.

    References
    ----------
    :doc:`/methods` has the formulas, and says which parts come from these sources.

    - Binder (1983). On the variances of asymptotically normal estimators from complex surveys.
      *International Statistical Review* 51, 279-292.
    - Woodruff (1952). Confidence intervals for medians and other position measures. *JASA* 47,
      635-646.
    - Manski (2003). *Partial Identification of Probability Distributions*. Springer.

    Examples
    --------
    >>> import pandas as pd
    >>> from skrealizable import DistributionFreeMean, datasets
    >>> fitted = DistributionFreeMean().fit(pd.DataFrame(datasets.load_nhanes_dxa().table))
    >>> women, men = (fitted.subgroup({"male": flag}).quantile(0.5) for flag in (0, 1))
    >>> print((women - men).location_[0].round())
    12.0
    """

    _selection: RowSelection
    _q: float | None = None  # None for the means.

    def __repr__(self) -> str:
        return repr(self.summary())

    def __sub__(self, other: MeansMixin) -> Comparison:
        difference = self._compute_difference(other)
        if difference is None:
            raise ValueError("Only means, or quantiles, of subgroups of one fit can be subtracted.")
        names = self._selection.name, other._as_subgroup()._selection.name
        return Comparison(difference, "({}) - ({})".format(*names))

    @property
    def location_(self) -> Array:
        """The estimates."""
        return self._result.estimates.assumed.estimate.copy()

    @property
    def at_random_location_(self) -> Array:
        """The estimates if values are missing at random."""
        return self._result.estimates.at_random.estimate.copy()

    @property
    def bounds_(self) -> ConfidenceInterval:
        """The sharp bounds."""
        return self._result.compute_bounds()[0]

    @property
    def _column_indices(self) -> Index:
        """The encoded columns that have this statistic. A level's indicator has no quantile."""
        is_level = self._selection.fit.schema.is_level
        return np.arange(len(is_level)) if self._q is None else np.flatnonzero(~is_level)

    @property
    def _is_whole_fit(self) -> bool:
        """Whether these are the fit's own estimates, which use every row, retained or not."""
        return self._selection.is_whole_table and self._q is None

    @property
    def _result(self) -> InferenceResult:  # type: ignore[override]
        return self._selection.fit.result if self._is_whole_fit else self._domain_result

    @cached_property
    def _domain(self) -> Domain:
        fit = self._selection.fit
        return Domain.from_mask(fit.model, fit.columns, self._selection.mask)

    @cached_property
    def _domain_result(self) -> InferenceResult:
        """The result from the retained rows, with each one's influence values."""
        whole = self._selection.fit.result
        if self._q is None:
            result = replace(whole, estimand=ColumnMeans.from_domain(self._domain))
            if result.estimates.is_at_random:  # The bounds always contain these.
                return result
            return result.clip_estimates(result.compute_bounds()[0])
        indices = self._column_indices
        labels = whole.labels
        return InferenceResult(
            "Medians" if self._q == 0.5 else f"Quantiles at {self._q:g}",
            ColumnLabels(tuple(labels.keys[j] for j in indices), labels.is_user_defined),
            Quantiles.from_domain(self._domain, indices, self._q, labels),
            [whole.epsilon[j] for j in indices],
            self._selection.fit.columns.moments.sd[indices],
        )

    @override
    def _as_subgroup(self) -> Subgroup:
        return self

    @override
    def _summarize(self, alpha: float) -> Summary:
        selection = self._selection
        summary = self._result.summarize(alpha, "distribution-free")
        if self._is_whole_fit:
            columns = selection.fit.columns
            n_rows = columns.n_rows or selection.fit.model.n_rows
        else:
            columns = self._domain.columns
            n_rows = columns.sample.n_rows
        counts = columns.moments.count
        observed_means = np.where(counts > 0, columns.moments.mean, np.nan)
        return replace(
            summary,
            title=f"{selection.name}: {summary.title}" if selection.conditions else summary.title,
            missing=1 - counts[self._column_indices] / n_rows,
            plain_mean=observed_means if self._q is None else None,
            notes=list(selection.notes),
        )


@dataclass(eq=False, repr=False)
class Comparison(IntervalMixin):
    """The differences between two subgroups' estimates, as ``first - second`` returns them.

    It has the estimator's methods for intervals and tipping points.

    Attributes
    ----------
    location_ : ndarray of shape (n_means,)
        The differences.
    standard_error_ : ndarray of shape (n_means,)
        Their standard errors.

    References
    ----------
    :doc:`/methods` has the formulas, and says which parts come from this source.

    - Zou and Donner (2008). Construction of confidence limits about effect measures: a general
      approach. *Statistics in Medicine* 27, 1693-1702.

    Examples
    --------
    >>> import pandas as pd
    >>> from skrealizable import DistributionFreeMean, datasets
    >>> fitted = DistributionFreeMean().fit(pd.DataFrame(datasets.load_nhanes_dxa().table))
    >>> difference = fitted.subgroup({"male": 1}) - fitted.subgroup({"male": 0})
    >>> difference.confidence_interval(contrast="height").low.round()
    array([13.])
    """

    _result: InferenceResult
    _name: str

    def __repr__(self) -> str:
        return repr(self.summary())

    @property
    def location_(self) -> Array:
        """The differences."""
        return self._result.estimates.assumed.estimate.copy()

    @property
    def standard_error_(self) -> Array:
        """Their standard errors."""
        return self._result.compute_standard_errors()

    def summary(self, confidence_level: float = 0.95) -> Summary:
        """Tabulate the differences, their intervals, and the epsilon at which each could be 0.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.95
            The level of each interval.

        Returns
        -------
        Summary
            A table that prints in a terminal or a notebook. Its `to_dict` gives the numbers.
        """
        alpha = check_confidence_level(confidence_level)
        summary = self._result.summarize(alpha, "distribution-free", with_tipping_points=True)
        return replace(summary, title=f"{self._name}: {summary.title}")
