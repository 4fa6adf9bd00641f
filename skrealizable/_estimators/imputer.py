"""`RealizableImputer`, and multiple imputation from one fit of it."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import OneToOneFeatureMixin, clone

from .._data.arrays import take_rows
from .._data.column_parameters import DetectionLimits, encode_column_mask
from .._data.design import SurveyDesign
from .._data.frames import get_native_container
from .._data.output import FrameOutputMixin
from .._data.reading import get_fitted_schema, read_mixed_table
from .._data.sample_metadata import validate_sample_metadata
from .._data.sentinels import SentinelValues
from .._data.subsampling import sample_row_mask
from .._data.validation import (
    check_boolean,
    check_count,
    check_optional_covariance,
    check_optional_delta,
    check_optional_epsilon,
    check_sample_weight,
    make_rng,
)
from .._imputation.detection_limit import fit_censored_columns
from .._imputation.model import ImputationModel, fit_imputation_model
from .._imputation.selection_models import SelectionModels
from .._inference.mean_influence import approximate_means
from .._nuisance.model import MAX_TRAINING_ROWS, MissingnessAssumptions
from .._realizable.univariate import UnivariateAssumptions
from .._typing import Array, Mask, Seed
from ._base import BaseMissingDataEstimator
from ._callbacks import report_progress, report_subtask
from ._messages import (
    check_shadow_variables,
    format_rejected_epsilon_message,
    format_sentinel_message,
    format_unimputed_message,
    warn_model_check,
)
from ._warning import suppress_warnings, warn
from .gaussian_mean import RealizableGaussianMean, get_population_estimate


class RealizableImputer(OneToOneFeatureMixin, FrameOutputMixin, BaseMissingDataEstimator):
    """Impute numeric and categorical missing values, by conditional means or posterior samples.

    Each missing value is predicted from the rest of its row by the outcome regressions of
    :class:`DistributionFreeMean`, which include nonlinear terms and interactions. Values are
    assumed to be missing at random (MAR), unless you specify that a column is self-masked or has a
    detection limit. Imputations stay within the observed range, unless such a limit or an exact
    linear relation, such as that of items and their total, implies a value outside it.

    Observed values never change, so replace sentinel values such as -999 with NaN first. A string,
    categorical or boolean column is imputed with its observed levels. Identifiers, free text and
    dates pass through. With `set_output`, a data frame keeps its index, labels and dtypes. A fitted
    imputer stores no training row.

    Parameters
    ----------
    epsilon : float in [0, 1], default=None
        Upper bound on the probability that a value is missing. `fit` warns if the proportion of
        missing values rejects it. It affects the imputations only if `covariance` is given.
    delta : float > 0, default=None
        As in :class:`RealizableGaussianMean`.
    covariance : float or array-like of shape (n_features, n_features), default=None
        The covariance of the population, if that is known to be Gaussian. The imputations then use
        the minimax correction of :class:`RealizableGaussianMean`, regardless of `at_random`.
    sample_posterior : bool, default=False
        Whether to sample the model's parameters in `fit`, and each missing value in `transform`,
        for multiple imputation. Samples preserve a column's skewness, and on an ordinal scale or a
        count they take only observed values. A row's sample does not depend on the other rows, but
        identical rows get independent samples.
    at_random : bool, default=True
        Whether the columns in neither `self_masked` nor `detection_limit` are MAR. If False, each
        column's mechanism is selected from the data: its missingness probability may be a smooth
        or a piecewise-constant function of its own value.
    self_masked : list of str or int, default=None
        The names or indices of the columns whose missingness depends on their own values.
    detection_limit : dict, default=None
        Maps each left-censored column to its limit, or to the name of the column that holds each
        row's limit: ``{"lead": 0.5}`` or ``{"lead": "lod"}``. The column or its logarithm,
        whichever has the higher likelihood, is modeled as Gaussian given the other columns.
    add_indicator : bool, default=False
        Whether to append a missingness indicator for each column that had NaN in `fit`.
    keep_empty_features : bool, default=False
        Whether to impute 0 in a column that had no observed value in `fit`, instead of dropping it.
    random_state : int, RandomState, Generator or None, default=None
        Controls the randomness of the fit and of the posterior samples.

    Attributes
    ----------
    location_ : ndarray of shape (n_means,)
        The estimated population means and proportions, in the order of
        :class:`DistributionFreeMean`. NaN for a column with no observed value.
    covariance_ : ndarray of shape (n_means, n_means)
        The EM estimate of the covariance of the same columns.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`. Defined only if they are all strings.

    Warns
    -----
    ModelCheckWarning
        If a column appears to contain sentinel values, has an ambiguous type, or has missing values
        that cannot be imputed; or if the data reject `epsilon`.

    References
    ----------
    :doc:`/methods` has the formulas, and says which parts come from these sources.

    - Rubin (1987). *Multiple Imputation for Nonresponse in Surveys*. Wiley.
    - Little (1988). Missing-data adjustments in large surveys. *Journal of Business and Economic
      Statistics* 6, 287-296.
    - Morris, White and Royston (2014). Tuning multiple imputation by predictive mean matching and
      local residual draws. *BMC Medical Research Methodology* 14, 75.
    - d'Haultfoeuille (2010). A new instrumental method for dealing with endogenous selection.
      *Journal of Econometrics* 154, 1-15.
    - Tobin (1958). Estimation of relationships for limited dependent variables. *Econometrica* 26,
      24-36.

    Examples
    --------
    Values below a detection limit of -0.5 are censored. The imputations recover their mean.

    >>> import numpy as np
    >>> from skrealizable import RealizableImputer
    >>> X = np.random.default_rng(0).normal(size=(5000, 1))
    >>> is_censored = X < -0.5
    >>> imputer = RealizableImputer(detection_limit={0: -0.5})
    >>> imputed = imputer.fit_transform(np.where(is_censored, np.nan, X))
    >>> bool(abs(imputed[is_censored].mean() - X[is_censored].mean()) < 0.05)
    True
    """

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float | None = None,
        *,
        covariance: ArrayLike | None = None,
        sample_posterior: bool = False,
        at_random: bool = True,
        self_masked: Sequence[Hashable] | None = None,
        detection_limit: Mapping[Any, float | str] | None = None,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.covariance = covariance
        self.sample_posterior = sample_posterior
        self.at_random = at_random
        self.self_masked = self_masked
        self.detection_limit = detection_limit
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the imputation model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data, with NaN for missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights. They weight the fit, and are a predictor of the missing values.
        groups : array-like of shape (n_samples,), default=None
            Cluster labels. Imputations then include a random intercept for each cluster.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit(X, y, sample_weight, groups)
        return self

    @report_progress(None)
    def _fit(self, X: Any, y: object, sample_weight: Any, groups: Any) -> ImputationModel | None:
        """Fit, and return the model to sample imputations from; None if X is all missing."""
        epsilon = check_optional_epsilon(self.epsilon)
        rng = make_rng(self.random_state)
        check_optional_delta(self.delta)
        for name in ("sample_posterior", "at_random", "add_indicator", "keep_empty_features"):
            check_boolean(getattr(self, name), name)
        values, schema = read_mixed_table(self, X, fitting=True)
        sample_weight, groups = validate_sample_metadata(
            X, sample_weight=sample_weight, groups=groups
        )
        design = SurveyDesign.from_metadata(sample_weight, groups, len(values))
        covariance = check_optional_covariance(self.covariance, schema.labels)
        is_self_masked = encode_column_mask(self.self_masked, schema)
        limits = DetectionLimits.from_parameter(self.detection_limit, schema)
        limits.check_observed_values(values)
        self._max_weight = 1.0 if sample_weight is None else float(np.asarray(sample_weight).max())

        has_weight = design.weights > 0
        observed_counts = np.count_nonzero(~np.isnan(values)[has_weight], axis=0)
        is_incomplete = np.asarray(schema.find_missing(X).any(axis=0))
        self._initialize_columns(observed_counts, is_incomplete)
        is_modeled = self._is_modeled
        if not is_modeled.any():
            if self.keep_empty_features:
                return None
            raise ValueError(
                "X has no observed value in any column. Set keep_empty_features=True to impute 0."
            )

        values = take_rows(values, np.flatnonzero(has_weight))
        design = design[has_weight]
        values = np.ascontiguousarray(values if is_modeled.all() else values[:, is_modeled])
        submatrix = np.ix_(is_modeled, is_modeled)
        covariance = None if covariance is None else covariance[submatrix]
        model = self._fit_model(values, design, limits, covariance, is_self_masked[is_modeled], rng)
        self._imputer = model.sample(rng)
        d = values.shape[1]
        self.location_[is_modeled] = approximate_means(model.table_fit, model.rows, design)
        self.covariance_[submatrix] = model.table_fit.model.gaussian.covariance[:d, :d]

        needs_shadow = is_self_masked & is_modeled & (observed_counts < len(values))
        has_shadow = self._make_column_mask(model.table_fit.model.evidence)
        check_shadow_variables(schema.labels, needs_shadow & ~has_shadow)
        self._warn_model_checks(epsilon, len(values), observed_counts, is_incomplete)
        return model

    def _initialize_columns(self, observed_counts: Array, is_incomplete: Mask) -> None:
        """Select the columns to model and to output, and initialize the estimates to NaN.

        `observed_counts` is by encoded column, (n_means,), and `is_incomplete` is (n_features,).
        """
        self._is_modeled = observed_counts > 0
        empty_columns = get_fitted_schema(self).source_columns[~self._is_modeled]
        is_empty = np.isin(np.arange(len(is_incomplete)), empty_columns)
        self._output_mask = ~is_empty | self.keep_empty_features
        self._indicator_mask = is_incomplete & self.add_indicator
        n_means = len(observed_counts)
        self.location_ = np.full(n_means, np.nan)
        self.covariance_ = np.full((n_means, n_means), np.nan)

    def _fit_model(
        self,
        X: Array,
        design: SurveyDesign,
        limits: DetectionLimits,
        known_covariance: Array | None,
        is_self_masked: Mask,
        rng: np.random.Generator,
    ) -> ImputationModel:
        """Fit the imputation model to X, (n_samples, n_modeled_columns), which is overwritten."""
        schema = get_fitted_schema(self)
        sentinels = SentinelValues.from_array(X)
        assumptions = MissingnessAssumptions(
            schema.source_columns[self._is_modeled],
            is_self_masked,
            None if self.at_random else False,
            is_self_masked | (not self.at_random),
        )
        with report_subtask(self, "model"):
            selection_models = self._fit_selection_models(
                sentinels.replace_with_nan(X), design, limits, known_covariance, is_self_masked, rng
            )
            return fit_imputation_model(
                X,
                design,
                sentinels,
                selection_models,
                assumptions,
                is_one_hot=schema.is_level[self._is_modeled],
                is_discrete=schema.is_discrete[self._is_modeled],
                known_covariance=known_covariance,
                rng=rng if self.sample_posterior else None,
            )

    def _fit_selection_models(
        self,
        X: Array,
        design: SurveyDesign,
        limits: DetectionLimits,
        known_covariance: Array | None,
        is_self_masked: Mask,
        rng: np.random.Generator,
    ) -> SelectionModels:
        """Model the censored columns, and those that `RealizableGaussianMean` corrects."""
        is_training = sample_row_mask(len(X), MAX_TRAINING_ROWS)
        X_train, weights = X[is_training], design.weights[is_training]
        limits = limits.select_columns(self._is_modeled)
        censored_models = fit_censored_columns(X_train, weights, limits, allow_log=True)
        is_candidate = ~get_fitted_schema(self).is_level[self._is_modeled] & ~is_self_masked
        is_candidate[[model.column for model in censored_models]] = False
        if (self.at_random and known_covariance is None) or not is_candidate.any():
            return SelectionModels(censored_models)
        estimator = RealizableGaussianMean(delta=self.delta, random_state=rng, dropped=False)
        if known_covariance is not None:
            covariance = known_covariance[np.ix_(is_candidate, is_candidate)]
            estimator.set_params(epsilon=self.epsilon, covariance=covariance)
        with report_subtask(self, "selection models", estimator), suppress_warnings():
            estimator.fit(X[:, is_candidate])
        population = get_population_estimate(estimator)
        estimated = population.fit_selection_models(X_train, weights, np.flatnonzero(is_candidate))
        return SelectionModels([*censored_models, *estimated.column_models], estimated.row_model)

    def _make_column_mask(self, indices: Iterable[int]) -> Mask:
        """Convert `indices` among the modeled columns to a mask of shape (n_means,)."""
        columns = np.flatnonzero(self._is_modeled)[list(indices)]
        return np.isin(np.arange(len(self._is_modeled)), columns)

    def _warn_model_checks(
        self, epsilon: float | None, n_rows: int, observed_counts: Array, is_incomplete: Mask
    ) -> None:
        """Warn of ambiguous types, sentinel values, unimputed columns and a rejected `epsilon`."""
        schema = get_fitted_schema(self)
        labels = schema.labels
        epsilons = [
            UnivariateAssumptions(n_rows - count, epsilon).compute_initial_epsilon(count)
            for count in observed_counts
        ]
        required_epsilons = self._is_modeled * np.array(epsilons)
        warn_model_check(
            *schema.notes,
            format_sentinel_message(labels, self._make_column_mask(self._imputer.sentinels.values)),
            format_unimputed_message(schema, is_incomplete),
            format_rejected_epsilon_message(labels, [epsilon] * len(labels), required_epsilons),
        )

    def transform(
        self, X: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Any:
        """Impute the missing values of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data. Any column may have NaN, even one that was complete in `fit`. An unknown
            category is preserved, and is not used as a predictor.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights, if any were passed to `fit`, on the same scale.
        groups : array-like of shape (n_samples,), default=None
            Cluster labels, if any were passed to `fit`. The intercepts are predicted from X itself.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features_out)
            An imputed copy of X, then any indicators. With strings, an array has dtype object.
        """
        return self._impute(X, sample_weight, groups, self._output_container)

    def fit_transform(
        self,
        X: ArrayLike,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Any:
        """Fit the imputation model, and impute the missing values of X.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data, with NaN for missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Sampling weights. They weight the fit, and are a predictor of the missing values.
        groups : array-like of shape (n_samples,), default=None
            Cluster labels. Imputations then include a random intercept for each cluster.

        Returns
        -------
        ndarray or DataFrame of shape (n_samples, n_features_out)
            The output of `transform`.
        """
        return self.fit(X, y, sample_weight, groups).transform(X, sample_weight, groups)

    def _impute(self, X: Any, sample_weight: Any, groups: Any, container: str | None) -> Any:
        values, schema = read_mixed_table(self, X, fitting=False)
        sample_weight, groups = validate_sample_metadata(
            X, sample_weight=sample_weight, groups=groups
        )
        weights = check_sample_weight(sample_weight, len(values))
        weights = None if weights is None else weights / self._max_weight
        clusters = SurveyDesign.from_metadata(None, groups, len(values)).groups
        is_modeled = self._is_modeled
        is_integer = schema.is_integer[is_modeled] & (container != "default")
        if is_modeled.all():
            imputed = self._imputer.impute(values, clusters, weights, is_integer)
        else:
            imputed = np.zeros(values.shape)
            if is_modeled.any():
                subset = values[:, is_modeled]
                imputed[:, is_modeled] = self._imputer.impute(subset, clusters, weights, is_integer)
        if not self._output_mask.all():
            warn(
                f"Dropping {schema.columns.format_columns(~self._output_mask)}, which had no "
                "observed value in fit. Set keep_empty_features=True to impute 0 instead.",
                UserWarning,
            )
        return schema.restore_table(
            X,
            imputed,
            container,
            output_mask=self._output_mask,
            indicator_mask=self._indicator_mask,
        )

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[Any]:
        """Return the names of the imputed columns, followed by those of any indicators.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Input feature names. If None, those seen during `fit` are used.

        Returns
        -------
        ndarray of str
            Output feature names.
        """
        names = super().get_feature_names_out(input_features)
        if input_features is None:
            names = np.array(get_fitted_schema(self).columns.names)
        indicators = [f"missingindicator_{name}" for name in names[self._indicator_mask]]
        return np.array([*names[self._output_mask], *indicators], dtype=object)


def multiple_imputations(
    X: Any,
    n_imputations: int = 20,
    *,
    imputer: RealizableImputer | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    random_state: Seed = None,
) -> Iterator[Any]:
    """Yield multiply imputed copies of X from one fit. Combine their analyses with :func:`pool`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The data, with NaN for missing values. Include every column of the analysis.
    n_imputations : int, default=20
        The number of imputed tables.
    imputer : RealizableImputer, default=None
        The imputer to clone and fit. Its `sample_posterior` and `random_state` are overridden.
    sample_weight : array-like of shape (n_samples,), default=None
        Sampling weights. They weight the fit, and are a predictor of the missing values.
    groups : array-like of shape (n_samples,), default=None
        Cluster labels. Imputations then include a random intercept for each cluster.
    random_state : int, RandomState, Generator or None, default=None
        Controls the randomness of the fit and of the posterior samples.

    Returns
    -------
    iterator
        The imputed tables. A pandas or polars data frame keeps its type, index, labels and dtypes.
        Any other input gives arrays.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import multiple_imputations, pool
    >>> X = np.random.default_rng(0).exponential(size=(2000, 2))
    >>> X[::3, 0] = np.nan
    >>> columns = [table[:, 0] for table in multiple_imputations(X, 5, random_state=0)]
    >>> pooled = pool([x.mean() for x in columns], [x.var() / len(x) for x in columns])
    >>> bool(pooled.low < 1 < pooled.high)
    True
    """
    n_imputations = check_count(n_imputations, "n_imputations")
    rng = make_rng(random_state)
    estimator = clone(RealizableImputer() if imputer is None else imputer)
    estimator.set_params(sample_posterior=True, random_state=rng)
    model = estimator._fit(X, None, sample_weight, groups)
    container = get_native_container(X)

    def sample_imputation(seed: int) -> Any:
        if model is not None:
            estimator._imputer = model.sample(np.random.default_rng(seed))
        return estimator._impute(X, sample_weight, groups, container)

    return map(sample_imputation, rng.integers(2**63, size=n_imputations))
