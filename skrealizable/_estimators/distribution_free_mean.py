"""The estimator of means for a population of any distribution."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from .._data.column_parameters import encode_column_mask, encode_epsilons, encode_value_ranges
from .._data.design import SurveyDesign
from .._data.frames import get_row_index
from .._data.reading import check_columns_observed, check_rows_observed, scan_mixed_table
from .._data.retained_sample import RetainedSample
from .._data.sample_metadata import require_fixed_row_order, validate_sample_metadata
from .._data.validation import check_boolean, check_dropped
from .._gaussian.moments import check_values_in_range, compute_column_moments
from .._inference.columns import ObservedColumns
from .._inference.mean_influence import estimate_means
from .._inference.means import ColumnMeans
from .._inference.result import InferenceResult
from .._inference.sharp_bounds import compute_bounds_sample_size
from .._inference.summary import Summary
from .._nuisance.model import MissingnessAssumptions
from ._annotations import (
    classify_mechanisms,
    format_excluded_columns_notes,
    format_mechanisms,
    format_nonoverlap_notes,
    format_self_masked_note,
    format_verdicts,
)
from ._base import BaseMissingDataEstimator
from ._callbacks import report_progress
from ._intervals import get_inference_result
from ._messages import (
    check_shadow_variables,
    format_rejected_epsilon_message,
    format_singleton_strata_message,
    warn_model_check,
)
from ._subgroup import FittedSample, MeansMixin, RowSelection, Subgroup


class DistributionFreeMean(MeansMixin, BaseMissingDataEstimator):
    """Estimate and bound each column's mean under missingness, with no distributional assumption.

    Use it for most real tables: skewed, bounded, count, questionnaire or categorical columns. A
    categorical column gives the proportion of each level. Identifiers, free text and dates are
    excluded.

    The estimate assumes that values are missing at random (MAR): their probability of being missing
    depends only on what was observed. It is the doubly robust, augmented inverse probability
    weighted (AIPW) estimate, and it models nonlinear terms, interactions and dropout. If you
    specify that a column's missingness depends on its own values (self-masking, a form of MNAR),
    the other columns serve as shadow variables to correct for that.

    No data can rule out other mechanisms, so it also gives bounds. These are as narrow as `epsilon`
    and the complete columns allow. Their sampling error is a large-sample approximation, like the t
    interval's. No value is excluded as an outlier.

    Parameters
    ----------
    epsilon : float in [0, 1], dict or array-like of shape (n_features,), default=None
        The maximum probability that a value is missing, for all the columns or for each. With
        `None`, an incomplete column has an infinite interval, unless `value_range` bounds it.
    value_range : pair of float or of array-like of shape (n_features,), or dict, default=None
        The minimum and maximum possible value: for all the columns, for each, or as
        ``{"score": (0, 10)}``. Either may be infinite. A boolean column has the range (0, 1).
    dropped : "auto" or bool, default="auto"
        Whether missing rows were removed before `fit`, so that their number is unknown. "auto"
        means True if `epsilon` is set for every column and X contains no NaN.
    at_random : bool, default=True
        Whether the columns that `self_masked` does not name are missing at random. With False the
        data choose for each, and missingness that depends on a column's prediction is mistaken for
        self-masking.
    self_masked : list of str or int, default=None
        The names or positions of the columns whose missingness depends on their own values. Each
        needs a shadow variable: another column that predicts it, and has no direct effect on its
        missingness.

    Attributes
    ----------
    location_ : ndarray of shape (n_means,)
        The estimated means and proportions, which `get_feature_names_out` names. They lie within
        `bounds_`.
    standard_error_ : ndarray of shape (n_means,)
        The standard errors of `location_`, under the specified assumptions.
    at_random_location_ : ndarray of shape (n_means,)
        The means if every value is missing at random. No prediction behind them is outside its
        column's observed range.
    explained_by_ : list of str
        The likeliest mechanism of each column: "nothing" (MCAR), another column's name or "several"
        (MAR), or "itself" (MNAR). It is "complete" if no value is missing, and "unknown" if no
        other column gives evidence.
    bounds_ : named pair (low, high) of ndarray of shape (n_means,)
        The sharp bounds, without sampling error.
    epsilon_ : ndarray of shape (n_means,)
        `epsilon`; or 1, which assumes nothing, where that is not set or the data reject it.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Warns
    -----
    ModelCheckWarning
        If a column has more missing values than `epsilon` allows, overall or among similar rows; if
        a column's type is ambiguous; or if a stratum has one cluster.

    References
    ----------
    :doc:`/methods` has the formulas, and says which parts come from these sources.

    - Robins, Rotnitzky and Zhao (1994). Estimation of regression coefficients when some regressors
      are not always observed. *JASA* 89, 846-866.
    - Bang and Robins (2005). Doubly robust estimation in missing data and causal inference models.
      *Biometrics* 61, 962-973.
    - Binder (1983). On the variances of asymptotically normal estimators from complex surveys.
      *International Statistical Review* 51, 279-292.
    - d'Haultfoeuille (2010). A new instrumental method for dealing with endogenous selection.
      *Journal of Econometrics* 154, 1-15.
    - Dorn and Guo (2023). Sharp sensitivity analysis for inverse propensity weighting via quantile
      balancing. *JASA* 118, 2645-2657.

    Examples
    --------
    Each of the four answers represents one or two of the five people who were asked.

    >>> import numpy as np
    >>> from skrealizable import DistributionFreeMean
    >>> DistributionFreeMean(epsilon=0.5).fit([[1], [2], [3], [10], [np.nan]]).bounds_
    ConfidenceInterval(low=array([3.4]), high=array([5.2]))
    """

    def __init__(
        self,
        epsilon: ArrayLike | Mapping[str, float] | None = None,
        *,
        value_range: tuple[Any, Any] | Mapping[str, tuple[float, float]] | None = None,
        dropped: bool | str = "auto",
        at_random: bool = True,
        self_masked: Sequence[Hashable] | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.value_range = value_range
        self.dropped = dropped
        self.at_random = at_random
        self.self_masked = self_masked

    @report_progress(0)
    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> Self:
        """Estimate and bound the means.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The table, with NaN for missing values. A Series is one column. A `numpy.memmap`, a Dask
            array or a Dask DataFrame is read in chunks.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights: the number of people that each row represents. Their scale has no
            effect.
        groups : array-like of shape (n_samples,), default=None
            Each row's cluster (primary sampling unit). Intervals then allow for the correlation
            within clusters.
        strata : array-like of shape (n_samples,), default=None
            Each row's sampling stratum. Cluster labels are nested within strata.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows, schema = scan_mixed_table(self, X)
        labels = schema.labels
        epsilon = encode_epsilons(self.epsilon, schema)
        value_range = encode_value_ranges(self.value_range, schema)
        is_self_masked = encode_column_mask(self.self_masked, schema)
        at_random = check_boolean(self.at_random, "at_random")
        sample_weight, groups, strata = validate_sample_metadata(
            X, sample_weight=sample_weight, groups=groups, strata=strata
        )
        design = SurveyDesign.from_metadata(sample_weight, groups, rows.n_rows, strata)
        if any(argument is not None for argument in (sample_weight, groups, strata)):
            rows = require_fixed_row_order(rows)
        moments = compute_column_moments(check_rows_observed(rows))
        self._observed_mean = moments.mean
        self._missing_proportion = 1 - moments.count / rows.n_rows
        if design.is_informative:  # It then predicts the rows that have no observed value.
            rows = rows.restore_empty_rows()
        if not design.weights.all():
            rows = check_rows_observed(rows.exclude_rows(design.weights == 0))
            moments = compute_column_moments(rows)
        dropped = check_dropped(self.dropped, epsilon, bool(moments.count.min() < rows.n_rows))
        check_columns_observed(labels, moments.count > 0)
        check_values_in_range(rows, value_range, labels)

        assumptions = MissingnessAssumptions(schema.source_columns, is_self_masked, at_random)
        means = estimate_means(rows, moments, design, assumptions)
        sample = RetainedSample.from_rows(rows, design, compute_bounds_sample_size(len(labels)))
        n_rows = None if dropped else rows.n_rows
        self._columns = ObservedColumns(sample, moments, n_rows, epsilon, value_range)
        self._table_model = means.model
        self.explained_by_ = classify_mechanisms(
            means.model.evidence,
            schema.source_columns,
            schema.columns.names,
            self._columns.is_complete,
        )
        check_shadow_variables(labels, is_self_masked & (np.array(self.explained_by_) == "unknown"))
        estimand = ColumnMeans(means.estimates, self._columns, means.weight_summaries)
        result = InferenceResult("Means", labels, estimand, epsilon, moments.sd)
        self.bounds_, self.epsilon_ = result.compute_bounds()
        self._result = result = result.clip_estimates(self.bounds_)
        self.at_random_location_ = result.estimates.at_random.estimate.copy()
        self.location_ = result.estimates.assumed.estimate.copy()
        self._fitted_sample = FittedSample(
            schema, means.model, self._columns, result, len(design.weights), get_row_index(X)
        )
        warn_model_check(
            *schema.notes,
            format_rejected_epsilon_message(labels, epsilon, self.epsilon_),
            format_singleton_strata_message(design),
        )
        return self

    @override
    def _as_subgroup(self) -> Subgroup:
        get_inference_result(self)  # Raises NotFittedError.
        return Subgroup(RowSelection.from_fit(self._fitted_sample))

    @override
    def _summarize(self, alpha: float) -> Summary:
        summary = get_inference_result(self).summarize(alpha, "distribution-free")
        schema = self._fitted_sample.schema
        columns = self._columns
        model = self._table_model
        tilts = model.nuisance.tilts if model.nuisance else []
        self_masked = [
            int(j) for tilt in tilts if tilt.mixing_weight for j in tilt.regression.block
        ]
        return replace(
            summary,
            title=summary.title + (", missing rows dropped" if columns.n_rows is None else ""),
            missing=self._missing_proportion.copy(),
            plain_mean=self._observed_mean.copy(),
            verdicts=format_verdicts(
                columns, self.epsilon_, dict.fromkeys(self_masked, "shadow variables")
            ),
            explained_by=list(self.explained_by_),
            mechanisms=format_mechanisms(
                model.evidence, schema.source_columns, schema.columns.names, columns.is_complete
            ),
            notes=[*self._format_model_notes(), *format_excluded_columns_notes(schema)],
        )

    def _format_model_notes(self) -> list[str]:
        """Report the columns that appear to be self-masked, and those that are extrapolated."""
        nuisance = self._table_model.nuisance
        if nuisance is None:
            return []
        schema = self._fitted_sample.schema
        labels = schema.columns
        notes = []
        if candidates := nuisance.find_mnar_candidates():
            is_candidate = np.isin(np.arange(len(labels)), schema.source_columns[candidates])
            positions = np.flatnonzero(is_candidate).tolist()
            note = format_self_masked_note(
                labels.format_columns(is_candidate),
                [labels.keys[j] for j in positions] if labels.is_user_defined else positions,
                [schema.labels.names[j] for j in candidates],
                self._result.estimates.self_masked[candidates],
                self._columns.moments.sd[candidates],
            )
            notes.append(note)
        for regression in nuisance.regressions:
            label = labels.keys[schema.source_columns[regression.block[0]]]
            notes += format_nonoverlap_notes(repr(label), regression.nonoverlap_proportion)
        return notes
