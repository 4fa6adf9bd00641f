"""Linear regression with missing values in the response."""

from dataclasses import replace
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._data.design import SurveyDesign
from .._data.frames import get_row_index
from .._data.labels import ColumnLabels
from .._data.reading import get_fitted_schema, read_mixed_predictors
from .._data.response import is_boolean_response, read_mixed_auxiliary, read_response
from .._data.sample_metadata import check_index_alignment, validate_sample_metadata
from .._data.schema import TableSchema
from .._data.validation import (
    check_boolean,
    check_confidence_level,
    check_number,
    check_optional_epsilon,
    check_row_mask,
    check_sample_weight,
    check_value_range,
)
from .._gaussian.orthonormal_basis import OrthonormalBasis
from .._inference.coefficients import Coefficients
from .._inference.delta_adjustment import DeltaAdjustment
from .._inference.result import InferenceResult
from .._inference.summary import ShiftedEstimate, Summary
from .._nuisance.model import MissingnessAssumptions
from .._typing import Array
from ._annotations import (
    classify_mechanisms,
    format_excluded_columns_notes,
    format_mechanisms,
    format_nonoverlap_notes,
    format_self_masked_note,
)
from ._callbacks import report_progress
from ._feature_names import get_encoded_names
from ._intervals import Contrast, IntervalMixin, get_inference_result
from ._messages import (
    check_shadow_variables,
    format_rejected_epsilon_message,
    format_singleton_strata_message,
    warn_model_check,
)

RESPONSE_LABELS = ColumnLabels(("y",))


class RealizableRegression(IntervalMixin, RegressorMixin, CallbackSupportMixin, BaseEstimator):
    """Estimate the population's least-squares fit when the response has missing values.

    The estimate assumes that responses are missing at random (MAR), and is doubly robust. If you
    specify that missingness depends on the response itself, the predictors serve as shadow
    variables to correct for that. The bounds are valid under every mechanism within `epsilon`.

    A categorical column has a slope for each level except its first. Identifiers and dates are
    excluded.

    Intervals, bounds and contrasts list the slopes, and then the intercept, which is labeled
    "intercept". Standard errors are robust to heteroscedasticity (HC1) and to clustering. A
    coefficient that the observed rows do not identify has an infinite interval.

    Parameters
    ----------
    epsilon : float in [0, 1], default=None
        The maximum probability that a response is missing. With `None` the bounds are infinite,
        unless `value_range` is set.
    fit_intercept : bool, default=True
        Whether the model has an intercept.
    value_range : pair of float, default=None
        The minimum and maximum possible response. With (0, 1) and a binary response, the slopes are
        risk differences. A boolean response always has that range.
    at_random : bool, default=True
        Whether responses are missing at random, unless `self_masked` is set. With False the data
        choose, and missingness that depends on the response's prediction is mistaken for
        self-masking.
    self_masked : bool, default=None
        Whether the probability that a response is missing depends on its own value (MNAR). `None`
        defers to `at_random`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_slopes,)
        The estimated slopes, which `get_feature_names_out` names.
    intercept_ : float
        The estimated intercept.
    standard_error_ : ndarray of shape (n_slopes + 1,)
        The standard errors of the slopes and then the intercept, under the specified assumptions.
    at_random_coef_ : ndarray of shape (n_slopes,)
        The slopes if responses are missing at random.
    at_random_intercept_ : float
        The intercept if responses are missing at random.
    explained_by_ : str
        The likeliest missingness mechanism of the response, as in :class:`DistributionFreeMean`.
    bounds_ : named pair (low, high) of ndarray of shape (n_slopes + 1,)
        The sharp bounds, without sampling error.
    epsilon_ : float
        `epsilon`; or 1, which assumes nothing, if that is not set or the data reject it.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Warns
    -----
    ModelCheckWarning
        If more responses are missing than `epsilon` allows, overall or among similar rows.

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
    High responses are missing more often, which attenuates the true slopes of 1, 1 and 1.

    >>> import numpy as np
    >>> from skrealizable import RealizableRegression
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(20_000, 3))
    >>> y = X.sum(axis=1) + rng.normal(0, 2, 20_000)
    >>> y[y + rng.logistic(0, 2, 20_000) > 2] = np.nan
    >>> fitted = RealizableRegression(self_masked=True).fit(X, y)
    >>> fitted.explained_by_, fitted.coef_.round(2), fitted.at_random_coef_.round(2)
    ('itself', array([0.95, 0.98, 0.98]), array([0.86, 0.89, 0.89]))
    """

    def __init__(
        self,
        epsilon: float | None = None,
        *,
        fit_intercept: bool = True,
        value_range: tuple[float, float] | None = None,
        at_random: bool = True,
        self_masked: bool | None = None,
    ) -> None:
        self.epsilon = epsilon
        self.fit_intercept = fit_intercept
        self.value_range = value_range
        self.at_random = at_random
        self.self_masked = self_masked

    @report_progress(0)
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        auxiliary: ArrayLike | None = None,
        strata: ArrayLike | None = None,
    ) -> Self:
        """Estimate and bound the coefficients.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The predictors. They must be complete, and may be categorical.
        y : array-like of shape (n_samples,)
            The responses, with NaN for those that are missing.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights. Their scale has no effect.
        groups : array-like of shape (n_samples,), default=None
            Each row's cluster (primary sampling unit).
        auxiliary : array-like of shape (n_samples, n_auxiliary), default=None
            Columns that predict the response and are not in the model, such as earlier visits.
            They may be categorical, and may contain NaN.
        strata : array-like of shape (n_samples,), default=None
            Each row's sampling stratum. Cluster labels are nested within strata.

        Returns
        -------
        self
            The fitted estimator.
        """
        epsilon = check_optional_epsilon(self.epsilon)
        has_intercept = check_boolean(self.fit_intercept, "fit_intercept")
        at_random = check_boolean(self.at_random, "at_random") or self.self_masked is not None
        self_masked = self.self_masked is not None and check_boolean(
            self.self_masked, "self_masked"
        )
        low, high = check_value_range(self.value_range, RESPONSE_LABELS)[0]
        y, auxiliary, sample_weight, groups, strata = validate_sample_metadata(
            X, y=y, auxiliary=auxiliary, sample_weight=sample_weight, groups=groups, strata=strata
        )
        self._index = get_row_index(X)
        X, schema = read_mixed_predictors(self, X, fitting=True)
        auxiliary, auxiliary_schema = read_mixed_auxiliary(auxiliary, len(X))
        raw_y, y = y, read_response(y, len(X), (low, high))
        if is_boolean_response(raw_y):
            low, high = 0.0, 1.0
        design = SurveyDesign.from_metadata(sample_weight, groups, len(X), strata)
        self._has_weight = used = design.weights > 0
        if not used.all():
            X, y, auxiliary, design = X[used], y[used], auxiliary[used], design[used]
        if np.isnan(y).all():
            raise ValueError("y has no observed value: every response is NaN, or has weight 0.")

        # The nuisance model's table is y, then X, then the auxiliary columns.
        auxiliary_sources = len(schema.columns) + auxiliary_schema.source_columns
        sources = np.r_[0, 1 + schema.source_columns, 1 + auxiliary_sources]
        assumptions = MissingnessAssumptions(sources, self_masked & (sources == 0), at_random)
        predictors = _drop_reference_levels(X, schema)
        basis = OrthonormalBasis.from_array(predictors, design.weights, has_intercept)
        self._estimand = Coefficients.from_response(
            basis, y, [X, auxiliary], design, assumptions, epsilon, (low, high)
        )
        nuisance = self._estimand.response.nuisance
        evidence = nuisance.evidence if nuisance else {}
        names = ["y", *schema.columns.names, *auxiliary_schema.columns.names]
        is_complete = np.array([nuisance is None])
        (self.explained_by_,) = classify_mechanisms(evidence, sources, names, is_complete)
        (self._mechanism,) = format_mechanisms(evidence, sources, names, is_complete)
        is_unidentified = self_masked and self.explained_by_ == "unknown"
        check_shadow_variables(RESPONSE_LABELS, np.array([is_unidentified]))

        keys = [*compress(schema.labels.keys, ~schema.is_reference), *["intercept"] * has_intercept]
        labels = ColumnLabels(tuple(keys), schema.labels.is_user_defined)
        self._result = InferenceResult(
            "Coefficients", labels, self._estimand, [epsilon] * len(keys)
        )
        self.bounds_, used_epsilon = self._result.compute_bounds()
        self.epsilon_ = float(used_epsilon.max())
        estimates = self._estimand.estimates
        n_slopes = predictors.shape[1]
        self.coef_ = estimates.assumed.estimate[:n_slopes].copy()
        self.intercept_ = float(estimates.assumed.estimate[n_slopes:].sum())
        self.at_random_coef_ = estimates.at_random.estimate[:n_slopes].copy()
        self.at_random_intercept_ = float(estimates.at_random.estimate[n_slopes:].sum())
        self._excluded_notes = format_excluded_columns_notes(schema, auxiliary_schema)
        warn_model_check(
            *schema.notes,
            *auxiliary_schema.notes,
            format_rejected_epsilon_message(RESPONSE_LABELS, [epsilon], np.array([self.epsilon_])),
            format_singleton_strata_message(design),
        )
        return self

    @property
    def standard_error_(self) -> Array:
        """The standard errors of the slopes, and then of the intercept."""
        return get_inference_result(self).compute_standard_errors()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the name of each entry of `coef_`, such as "age" and "region=south".

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the columns of X. `None` means those seen in `fit`.

        Returns
        -------
        ndarray of str
            The names. Those for `input_features=None` are the ones that `contrast` accepts.
        """
        check_is_fitted(self)
        schema = get_fitted_schema(self)
        return get_encoded_names(schema, input_features)[~schema.is_reference]

    def predict(self, X: ArrayLike) -> Array:
        """Return the fitted values.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The predictors.

        Returns
        -------
        ndarray of shape (n_samples,)
            The population's linear prediction for each row.
        """
        predictors = _drop_reference_levels(*read_mixed_predictors(self, X, fitting=False))
        return np.asarray(predictors @ self.coef_ + self.intercept_)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return R squared on the rows with an observed response.

        Those rows may be a biased sample, on which an unbiased fit scores below a biased one.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The predictors.
        y : array-like of shape (n_samples,)
            The responses, with NaN for those that are missing.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The proportion of their variance that is explained; NaN for fewer than two rows.
        """
        predictions = self.predict(X)
        y, sample_weight = validate_sample_metadata(X, y=y, sample_weight=sample_weight)
        responses = read_response(y, len(predictions))
        weights = check_sample_weight(sample_weight, len(predictions))
        is_used = ~np.isnan(responses) & (weights is None or weights > 0)
        if np.count_nonzero(is_used) < 2:
            return np.nan
        weights = None if weights is None else weights[is_used]
        return float(r2_score(responses[is_used], predictions[is_used], sample_weight=weights))

    def shifted(
        self,
        shift: ArrayLike,
        rows: ArrayLike | None = None,
        confidence_level: float = 0.95,
        *,
        contrast: Contrast = None,
    ) -> ShiftedEstimate:
        """Return the estimates if some missing responses exceed their MAR predictions by `shift`.

        This is the delta adjustment of clinical trials.

        Parameters
        ----------
        shift : float or array-like of shape (n_shifts,)
            The amount added to those responses, in the units of y.
        rows : array-like of bool of shape (n_samples,), default=None
            The rows of `fit` whose missing responses are shifted, such as one arm's. `None` means
            all the rows.
        confidence_level : float in (0, 1), default=0.95
            The level of the intervals.
        contrast : str, dict or array-like, default=None
            As in `confidence_interval`.

        Returns
        -------
        estimate, low, high : ndarray of shape ([n_shifts,] n_features + 1)
            The estimates and their intervals, as a named tuple. With contrasts, one for each.
        """
        alpha = check_confidence_level(confidence_level)
        adjustments = self._build_delta_adjustments(rows, contrast)
        shifts = [check_number(amount, "shift") for amount in np.ravel(shift)]
        intervals = [
            adjustment.apply_shift(amount) for amount in shifts for adjustment in adjustments
        ]
        values = [[wald.estimate, *wald.compute_interval(0, alpha)] for wald in intervals]
        shape = (3, *np.shape(shift), len(adjustments))
        return ShiftedEstimate(*np.reshape(np.transpose(values), shape))

    def tipping_shift(
        self,
        value: float = 0.0,
        rows: ArrayLike | None = None,
        confidence_level: float = 0.95,
        *,
        contrast: Contrast = None,
    ) -> Array:
        """Return the smallest delta adjustment at which the MAR interval contains a value.

        Parameters
        ----------
        value : float, default=0.0
            The value that the interval has to contain.
        rows : array-like of bool of shape (n_samples,), default=None
            As in `shifted`.
        confidence_level : float in (0, 1), default=0.95
            The level of that interval.
        contrast : str, dict or array-like, default=None
            As in `confidence_interval`.

        Returns
        -------
        ndarray of shape (n_features + 1,) or (n_contrasts,)
            The signed shifts; 0 if the interval already contains `value`, and infinite if no shift
            would make it.
        """
        alpha = check_confidence_level(confidence_level)
        value = check_number(value, "value")
        adjustments = self._build_delta_adjustments(rows, contrast)
        return np.array([adjustment.find_tipping_shift(value, alpha) for adjustment in adjustments])

    def summary(self, confidence_level: float = 0.95, *, names: Any = None) -> Summary:
        """Tabulate each coefficient's estimates, its intervals, and its tipping point for 0.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.95
            The level of each interval.
        names : array-like of str of shape (n_features,), default=None
            The predictors' names, if X had none: ``pipeline[:-1].get_feature_names_out()``.

        Returns
        -------
        Summary
            A table that prints in a terminal or a notebook. Its `to_dict` gives the numbers.
        """
        result = get_inference_result(self)
        estimand = self._estimand
        n_slopes = len(self.coef_)
        if names is not None and len(names) != n_slopes:
            raise ValueError(
                f"names must have one name for each of {n_slopes} columns; got {len(names)}."
            )
        alpha = check_confidence_level(confidence_level)
        summary = result.summarize(alpha, "bounds", with_tipping_points=True)
        names = summary.names if names is None else [*map(str, names), *summary.names[n_slopes:]]
        notes = []
        if (nuisance := estimand.response.nuisance) is not None:
            if nuisance.find_mnar_candidates():
                estimates = result.estimates.self_masked
                notes = [
                    format_self_masked_note("the response", True, names, estimates, summary.sd)
                ]
            proportion = nuisance.regressions[0].nonoverlap_proportion
            notes += format_nonoverlap_notes("the response", proportion)
        missingness = f"{np.isnan(estimand.y).mean():.1%} of responses missing"
        return replace(
            summary,
            title=f"{summary.title}; {missingness}, mechanism: {self._mechanism}",
            names=names,
            complete_case=estimand.compute_complete_case_estimate(),
            notes=[*notes, *self._excluded_notes],
        )

    def _build_delta_adjustments(
        self, rows: ArrayLike | None, contrast: Contrast
    ) -> list[DeltaAdjustment]:
        contrasts = self._check_contrast(contrast)
        check_index_alignment(self._index, rows=rows)
        is_shifted = check_row_mask(rows, len(self._has_weight))[self._has_weight]
        return [self._estimand.build_delta_adjustment(weights, is_shifted) for weights in contrasts]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _drop_reference_levels(X: Array, schema: TableSchema) -> Array:
    return X[:, ~schema.is_reference] if schema.is_reference.any() else X
