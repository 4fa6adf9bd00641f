"""The main estimator: Algorithm 1, for tables with missing rows, missing entries or both."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline, make_pipeline

from .._data.chunked import ChunkedArray
from .._data.column_parameters import DetectionLimits
from .._data.design import SurveyDesign
from .._data.reading import (
    check_columns_observed,
    check_rows_observed,
    get_fitted_labels,
    scan_table,
)
from .._data.schema import TableSchema
from .._data.validation import (
    check_column_epsilons,
    check_confidence_level,
    check_dropped,
    check_optional_covariance,
    check_optional_delta,
    check_strategy,
    check_value_range,
    make_rng,
)
from .._gaussian.em import Gaussian
from .._gaussian.moments import compute_column_moments
from .._imputation.detection_limit import DetectionLimitModel
from .._inference.columns import ObservedColumns
from .._inference.linearization import Estimates
from .._inference.mean_influence import MeanFit, estimate_means
from .._inference.means import ColumnMeans
from .._inference.rendering import format_number
from .._inference.result import InferenceResult
from .._inference.summary import ConfidenceInterval, Summary
from .._nuisance.model import MissingnessAssumptions
from .._realizable.incomplete_rows import impute_rows
from .._realizable.population import Assumptions, PopulationEstimate
from .._realizable.univariate import MIN_ROWS, refit_as_threshold
from .._typing import Array, Mask, Seed
from ._annotations import format_adaptive_notes, format_verdicts
from ._base import BaseMissingDataEstimator
from ._callbacks import report_progress, report_subtask
from ._intervals import IntervalMixin, get_inference_result
from ._messages import (
    format_non_gaussian_message,
    format_outlier_message,
    format_rejected_epsilon_message,
    warn_if_delta_unattainable,
    warn_model_check,
)
from ._warning import suppress_warnings
from .brute_force import CoverBruteForce, compute_adaptive_location, get_first_corrected_direction
from .subspace import HermiteSubspace
from .tournament import TournamentSelector
from .warm_start import ListDecodingWarmStart


class RealizableGaussianMean(IntervalMixin, BaseMissingDataEstimator):
    """Estimate the mean of a Gaussian whose rows are missing depending on their own values.

    The parameters that you set decide what is assumed. With `epsilon` or `covariance`, the estimate
    is minimax over the mechanisms within `epsilon`: its worst-case error is close to the lower
    bound. That relies on the Gaussian assumption, since mild skewness looks like selection. With
    neither, it corrects a column only where a threshold in the probability of being observed, such
    as a detection limit, explains its distribution and no smooth population does. A column that is
    not corrected gets the missing-at-random (MAR) estimate of :class:`DistributionFreeMean`, and so
    does one whose correction the other columns contradict.

    Whole rows or single entries may be missing. An outlier, such as a -999 code, counts as missing
    if the remaining values are Gaussian. The fit keeps up to 32 MB of the rows, for its intervals.

    Parameters
    ----------
    epsilon : float in [0, 1], dict or array-like of shape (n_features,), default=None
        The maximum probability that a row or an entry is missing, for all the columns or for each.
        It is at least the missing proportion, and often twice that. 1 assumes only the Gaussian. If
        only `covariance` is set, it is 1 - (observed proportion)^2. A value that the data reject is
        increased.
    delta : float > 0, default=None
        The target accuracy, in standard deviations. It sets the Hermite degree and the resolution
        of the cover. `None` means the best that the sample size allows. If `delta` is unattainable,
        a warning gives the number of rows that it needs.
    covariance : float or array-like of shape (n_features, n_features), default=None
        The population's covariance, if known; a number is the variance of every column. `None`
        estimates it, which makes the result equivariant to changes of units.
    random_state : int, RandomState, Generator or None, default=None
        Controls the subsample on which outliers are detected, and the imputation of missing entries
        for the last two stages.
    dropped : "auto" or bool, default="auto"
        Whether missing rows were removed before `fit`, so that their number is unknown. "auto"
        means True if `epsilon` is set for every column and X contains no NaN.
    detection_limit : dict, default=None
        For each left-censored column, its limit or the name of the column that holds each row's
        limit: ``{"lead": 0.5}`` or ``{"lead": "lod"}``. Its mean is then the Tobit estimate, and
        its interval treats that mechanism as known.
    strategy : {"auto", "minimax", "adaptive"}, default="auto"
        "minimax" takes the center of the feasible set: the means that some mechanism within
        `epsilon` makes compatible with the data. "adaptive" takes a threshold mechanism if one fits
        within `epsilon`, and is otherwise the same. It is far more accurate under a threshold, and
        less so if the mechanism imitates one. "auto" is "minimax" if `epsilon` or `covariance` is
        set, unless `epsilon` is 1 or the data reject it; otherwise it corrects only a threshold.
        The intervals allow for every mechanism within `epsilon`, whatever the strategy.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The population's mean.
    covariance_ : ndarray of shape (n_features, n_features)
        Its covariance.
    epsilon_ : ndarray of shape (n_features,)
        The epsilon that each column's estimate assumes; 1 if it assumes none.
    is_gaussian_ : ndarray of shape (n_features,)
        False where the data reject a Gaussian at every epsilon. The intervals are then
        distribution-free.
    support_ : ndarray of shape (n_samples,)
        True for the rows of `fit` that have an observed value and no outlier.
    n_set_aside_ : ndarray of shape (n_features,)
        The number of outliers excluded from each column.
    pipeline_ : Pipeline
        The four fitted stages. It accepts arrays. Single missing entries are imputed before the
        third stage, so it corrects only for the rows that are entirely missing.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had names that are all strings.

    Warns
    -----
    ModelCheckWarning
        If any value is excluded as an outlier, or the data reject `epsilon` or the Gaussian.
    AccuracyWarning
        If there are too few rows for `delta`.

    References
    ----------
    This class departs from its sources, and does not have their guarantees; see :doc:`/papers` and
    :doc:`/methods`.

    - Diakonikolas, Kane and Pittas (2026). High-dimensional Gaussian mean estimation under
      realizable contamination. *COLT*, 1814-1856.
    - Ma, Verchand, Berrett, Wang and Samworth (2024). Estimation beyond missing (completely) at
      random. arXiv:2410.10704.
    - Tobin (1958). Estimation of relationships for limited dependent variables. *Econometrica* 26,
      24-36.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import RealizableGaussianMean
    >>> from skrealizable.datasets import make_realizable
    >>> X, mean = make_realizable(100_000, 10, epsilon=0.8, random_state=0)
    >>> fitted = RealizableGaussianMean(epsilon=0.8, random_state=0).fit(X)
    >>> estimates = np.array([np.nanmean(X, axis=0), fitted.location_])
    >>> np.linalg.norm(estimates - mean, axis=1).round(1)
    array([0.5, 0.2])
    """

    def __init__(
        self,
        epsilon: ArrayLike | Mapping[str, float] | None = None,
        delta: float | None = None,
        covariance: ArrayLike | None = None,
        random_state: Seed = None,
        *,
        dropped: bool | str = "auto",
        detection_limit: Mapping[Any, float | str] | None = None,
        strategy: str = "auto",
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.covariance = covariance
        self.random_state = random_state
        self.dropped = dropped
        self.detection_limit = detection_limit
        self.strategy = strategy

    @report_progress(5)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the population's mean and covariance.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The table, with NaN for missing values. A Series is one column. A `numpy.memmap`, a
            Dask array or a Dask DataFrame is read in chunks.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        rows = check_rows_observed(scan_table(self, X, fitting=True))
        labels = get_fitted_labels(self)
        epsilon = check_column_epsilons(self.epsilon, labels)
        dropped = check_dropped(self.dropped, epsilon, rows.has_nan)
        assumptions = Assumptions(
            epsilon,
            check_optional_delta(self.delta),
            check_optional_covariance(self.covariance, labels),
            dropped,
            check_strategy(self.strategy, epsilon, dropped),
            seed=int(make_rng(self.random_state).integers(2**31)),
        )
        schema = TableSchema.from_numeric_columns(labels)
        limits = DetectionLimits.from_parameter(self.detection_limit, schema)
        self._censoring = censoring = DetectionLimitModel.from_rows(rows, limits)
        self.pipeline_ = _make_four_stage_pipeline(assumptions)
        with suppress_warnings():  # This method reports for all the stages, by column name.
            means, population = self._fit_stages(censoring.impute(rows), assumptions)
        self._table_model = means.model
        self._population = population

        is_censored = np.isin(np.arange(len(labels)), list(limits.by_column))
        self.location_ = population.location
        self.epsilon_ = np.where(is_censored, 1, population.epsilon)
        self.covariance_ = population.covariance
        if is_censored.any() and assumptions.covariance is None:
            self.covariance_ = self.covariance_ + np.diag(censoring.conditional_variance)
        self.is_gaussian_ = population.is_gaussian | is_censored
        self.support_ = self.pipeline_[1].support_ & rows.row_mask
        self.n_set_aside_ = self.pipeline_[1].n_set_aside_
        observed = population.moments
        if self.n_set_aside_.any() or is_censored.any():  # The summary describes X as it was given.
            observed = compute_column_moments(rows.transform(np.asarray, has_incomplete_rows=True))
        self._observed_mean = observed.mean
        self._missing_proportion = 1 - observed.count / rows.n_rows

        n_rows = None if assumptions.dropped else rows.n_rows
        value_range = check_value_range(None, labels)
        self._columns = ObservedColumns(
            population.sample, population.moments, n_rows, epsilon, value_range
        )
        self._estimand = estimand = ColumnMeans(
            self._build_estimates(means, is_censored),
            self._columns,
            means.weight_summaries,
            self.is_gaussian_,
            assumptions.covariance,
        )
        self._result = InferenceResult("Means", labels, estimand, epsilon, population.moments.sd)
        warn_model_check(
            format_non_gaussian_message(labels, population.is_minimax & ~population.is_gaussian),
            format_rejected_epsilon_message(labels, population.assumed_epsilon, self.epsilon_),
            format_outlier_message(labels, self.n_set_aside_),
        )
        if population.is_minimax.any():
            max_epsilon = self.epsilon_[population.is_minimax].max()
            warn_if_delta_unattainable(assumptions.delta, rows.n_rows, len(labels), max_epsilon)
        return self

    def _fit_stages(
        self, rows: ChunkedArray, assumptions: Assumptions
    ) -> tuple[MeanFit, PopulationEstimate]:
        """Fit `pipeline_`. Return the MAR means of the centered rows, and the final estimate."""
        centered = self._fit_centering_stages(rows).drop_empty_rows().materialize()
        with report_subtask(self, "MAR estimate"):
            moments = compute_column_moments(centered)
            check_columns_observed(get_fitted_labels(self), moments.count > 0)
            means = estimate_means(
                centered,
                moments,
                SurveyDesign.from_row_count(len(centered.row_mask)),
                MissingnessAssumptions.from_column_count(centered.n_columns),
                require_joint=centered.has_incomplete_rows,
                known_covariance=assumptions.covariance,
            )
            population = PopulationEstimate.from_mar_estimate(
                centered, means.model, means.estimates.at_random.estimate, self._origin, assumptions
            )
        correction = self.pipeline_[2:]
        with report_subtask(self, "missing rows", correction):
            correction[0].set_params(columns=population.searched_columns)
            imputed = impute_rows(centered, population.sample_missing)
            population = _apply_correction_stages(population, *correction.fit(imputed))
        with report_subtask(self, "missing entries"):
            return means, population.correct_missing_entries(imputed)

    def _fit_centering_stages(self, rows: ChunkedArray) -> ChunkedArray:
        """Fit the first two stages. Passing the warm start's list saves recomputing it."""
        first_step, second_step = self.pipeline_[:1], self.pipeline_[1:2]
        warm_start, tournament = first_step[0], second_step[0]
        with report_subtask(self, "warm start", first_step):
            rows = first_step.fit_transform(rows)
        tournament.set_params(candidates=warm_start.candidates_ - warm_start.location_)
        with report_subtask(self, "outliers", second_step):
            rows = second_step.fit_transform(rows)
        tournament.set_params(candidates=None)  # They do not apply to a refit on other rows.
        return rows

    @property
    def _origin(self) -> Array:
        """The point that the first two stages subtract from the rows."""
        return np.asarray(self.pipeline_[0].location_ + self.pipeline_[1].location_)

    def _build_estimates(self, means: MeanFit, is_censored: Mask) -> Estimates:
        """Return the MAR means in the units of X, and `location_` with the same errors."""
        centered = means.estimates.at_random
        imputation_errors = np.eye(len(is_censored), dtype=bool)[is_censored] * np.sqrt(
            self._censoring.imputation_variance
        )
        at_random = replace(
            centered, estimate=self._origin + centered.estimate, model_errors=imputation_errors
        )
        return Estimates(at_random, replace(at_random, estimate=self.location_), at_random.estimate)

    def summary(self, confidence_level: float = 0.95) -> Summary:
        """Tabulate each column's missing proportion, estimate, intervals and assumption.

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
        result = get_inference_result(self)
        gaussian = ConfidenceInterval(*np.full((2, self.n_features_in_), np.nan))
        contrasts = np.eye(self.n_features_in_)[self.is_gaussian_]
        limits = result.compute_intervals(contrasts, alpha)
        gaussian.low[self.is_gaussian_], gaussian.high[self.is_gaussian_] = limits
        nonparametric = replace(result, estimand=replace(self._estimand, is_gaussian=None))
        summary = nonparametric.summarize(alpha, "distribution-free")
        return replace(
            summary,
            title=summary.title
            + (", missing rows dropped" if self._columns.n_rows is None else ""),
            missing=self._missing_proportion.copy(),
            set_aside=self.n_set_aside_.copy(),
            plain_mean=self._observed_mean.copy(),
            at_random=None,
            standard_error=None,
            intervals={
                "Gaussian": gaussian,
                "distribution-free": summary.intervals["distribution-free"],
            },
            verdicts=format_verdicts(self._columns, self.epsilon_, self._format_shape_verdicts()),
            notes=format_adaptive_notes(
                summary.names, self.location_, self._compute_adaptive_location(), summary.sd
            ),
        )

    def _compute_adaptive_location(self) -> Array:
        """Return the estimate under a threshold mechanism where one fits, or else `location_`."""
        population = self._population
        subspace, cover = self.pipeline_[2:]
        rows = subspace.transform(
            ChunkedArray.from_array(population.sample.X).subtract(self._origin)
        )
        row_shift = subspace.mixing_ @ (compute_adaptive_location(cover, rows) - cover.location_)
        location = self.location_ + row_shift * population.is_incomplete
        for j, fit in population.column_fits.items():
            if fit.weight:
                adaptive = refit_as_threshold(fit.univariate_fit, fit.assumptions)
                is_changed = adaptive.threshold_fit is not fit.univariate_fit.threshold_fit
                adaptive_mean = fit.center + fit.scale * adaptive.mean
                location[j] = adaptive_mean if is_changed else self.location_[j]
        return np.asarray(location)

    def _format_shape_verdicts(self) -> dict[int, str]:
        """Return the verdict of each incomplete column that has more to report than MAR."""
        population = self._population
        moments = self._columns.moments
        verdicts = {}
        for j in np.flatnonzero(~self._columns.is_complete).tolist():
            threshold = population.thresholds[j]
            if np.isfinite(threshold):
                verdicts[j] = f"a cut at {format_number(threshold, 10 * moments.sd[j])}"
            elif np.isinf(threshold):
                verdicts[j] = "a cut across columns"
            elif population.is_corrected[j]:
                verdicts[j] = f"Gaussian within {self.epsilon_[j]:.2g}"
            elif moments.count[j] < MIN_ROWS:
                verdicts[j] = "at random, too few values to check"
            elif not self.is_gaussian_[j]:
                verdicts[j] = "at random, not Gaussian"
        censored_models = self._censoring.selection_models.column_models
        return verdicts | {model.column: "a detection limit" for model in censored_models}

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean log-likelihood ratio of new rows against an uncorrected Gaussian fit.

        The probability of being missing is constrained by `epsilon`, so a value that is too small
        scores badly. A value that is too large does not, since data cannot reject it. Each column
        with single missing entries adds its own score.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Held-out rows, with NaN for those that are missing.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The gain in nats per row; 0 for a fit that is no better than the uncorrected one.
        """
        rows = scan_table(self, X, fitting=False)
        population = self._population
        centered = imputed = self.pipeline_[:2].transform(self._censoring.impute(rows))
        if centered.has_incomplete_rows:
            imputed = centered.transform(population.sample_missing)
        projected = self.pipeline_[2].transform(imputed)
        row_score = self.pipeline_[3].score(projected, sample_weight=sample_weight)
        return float(row_score + population.score_columns(centered, sample_weight))


def get_population_estimate(estimator: RealizableGaussianMean) -> PopulationEstimate:
    """Return a fitted estimator's estimate, with the mechanisms that it fitted."""
    return estimator._population


def _make_four_stage_pipeline(assumptions: Assumptions) -> Pipeline:
    epsilon, delta, dropped = assumptions.row_epsilon, assumptions.delta, assumptions.dropped
    # The third stage whitens by a known covariance, which the fourth then sees as the identity.
    whitened_covariance = None if assumptions.covariance is None else 1.0
    return make_pipeline(
        ListDecodingWarmStart(epsilon, random_state=assumptions.seed),
        TournamentSelector(epsilon=epsilon, dropped=dropped, random_state=assumptions.seed),
        HermiteSubspace(epsilon, delta, covariance=assumptions.covariance),
        CoverBruteForce(
            epsilon,
            delta,
            covariance=whitened_covariance,
            dropped=dropped,
            strategy=assumptions.strategy,
        ),
    ).set_output(transform="default")


def _apply_correction_stages(
    population: PopulationEstimate, subspace: HermiteSubspace, cover: CoverBruteForce
) -> PopulationEstimate:
    """Update `population` with the model checks and the correction of the last two stages."""
    weights = subspace.components_ / subspace.scale_[:, None]  # (n_components, n_features)
    observed = Gaussian(subspace.mean_, subspace.covariance_)
    population = population.with_model_checks(weights, observed, cover.refuted_, cover.cuts_)
    if abs(cover.location_).max() <= 1e-9:
        return population
    # Unlike `mixing_`, these include the unsearched columns, which keeps the sum a covariance.
    loadings = observed.covariance @ weights.T
    covariance_change = loadings @ (cover.covariance_ - np.eye(len(weights))) @ loadings.T
    univariate_fit, direction, center = get_first_corrected_direction(cover)
    offset = float(direction @ (center + weights @ observed.mean))
    return population.correct_missing_rows(
        subspace.mixing_ @ cover.location_,
        observed.covariance + covariance_change,
        cover.epsilon_,
        (univariate_fit, direction @ weights, offset),
    )
