"""The Gaussian population of a table, in three steps that each return an updated estimate.

1. `from_mar_estimate`: the means under MAR, the EM covariance, and each column's model check.
2. `correct_missing_rows`: the correction for entirely missing rows, from the subspace and cover.
3. `correct_missing_entries`: each column's correction for its own missing entries.

All three run on every table. A step with nothing to correct leaves the estimate unchanged.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import compute_column_extremes, normalize_rows
from .._data.chunked import ChunkedArray
from .._data.retained_sample import RetainedSample
from .._gaussian.em import Gaussian
from .._gaussian.moments import ColumnMoments
from .._imputation.censored_regression import SelectionMechanism, fit_censored_regression
from .._imputation.selection_models import RowSelectionModel, SelectionModels
from .._nuisance.table_model import TableModel
from .._typing import Array, Index, Mask
from .column_fit import ColumnFit, fit_column
from .cover import find_contributing_columns, map_thresholds_to_columns
from .incomplete_rows import fit_mar_gaussian
from .model_check import is_gaussian_compatible
from .observation_model import compute_mean_score
from .univariate import UnivariateAssumptions, UnivariateFit

# Missing rows, or missing entries, can bias a column from this proportion of its missing values.
MIN_MISSING_PROPORTION = 0.2

# A univariate fit of x @ weights - center for centered rows x, then `weights` and `center`.
type ProjectionFit = tuple[UnivariateFit, Array, float]


@dataclass(frozen=True)
class Assumptions:
    """The validated parameters of the estimator."""

    epsilon: list[float | None]  # One for each column.
    delta: float | None
    covariance: Array | None  # (n_features, n_features), if known.
    dropped: bool  # Whether an unknown number of missing rows were dropped.
    strategy: str
    seed: int

    @property
    def row_epsilon(self) -> float | None:
        """The bound for entire rows: the smallest, as a missing row is missing in each column."""
        return None if None in self.epsilon else min(bound or 0.0 for bound in self.epsilon)

    def select_column(self, j: int, n_missing: int) -> UnivariateAssumptions:
        """Return the assumptions for column `j`, which has `n_missing` missing values."""
        return UnivariateAssumptions(
            n_missing=None if self.dropped else n_missing,
            epsilon=self.epsilon[j],
            is_sd_known=self.covariance is not None,
            delta=self.delta,
            n_tests=len(self.epsilon),
            strategy=self.strategy,
        )

    def get_known_sd(self, j: int) -> float | None:
        """Return the sd of column `j`, or None if the covariance is unknown."""
        return None if self.covariance is None else float(self.covariance[j, j]) ** 0.5


@dataclass(frozen=True)
class PopulationEstimate:
    """An estimate and its assumptions, in the table's units. Vectors have shape (n_features,)."""

    assumptions: Assumptions
    origin: Array  # Subtracted from the table to give the centered rows.
    sample: RetainedSample
    moments: ColumnMoments  # Of the observed values.
    table_model: TableModel  # The nuisance model of the centered rows.
    sample_missing: Callable[[Array], Array]  # Imputes centered rows by sampling under MAR.
    is_incomplete: Mask
    is_minimax: Mask  # Incomplete, and assumed Gaussian under a worst-case mechanism.
    has_row_missingness: Mask  # Enough missing rows to bias the column.
    has_entry_missingness: Mask  # Enough missing entries to bias the column.
    is_marginally_gaussian: Mask  # Passes its own model check, ignoring linear combinations.
    assumed_epsilon: Array  # Before any widening; NaN unless `is_minimax`.
    location: Array
    covariance: Array  # (n_features, n_features)
    epsilon: Array
    is_gaussian: Mask
    is_corrected: Mask
    thresholds: Array  # NaN if there is none; infinite if it is on a linear combination.
    row_fit: ProjectionFit | None = None  # The main direction of the correction for missing rows.
    column_fits: dict[int, ColumnFit] = field(default_factory=dict)

    @classmethod
    def from_mar_estimate(
        cls,
        centered: ChunkedArray,
        table_model: TableModel,
        mar_mean: Array,
        origin: Array,
        assumptions: Assumptions,
    ) -> PopulationEstimate:
        """Initialize under MAR. `table_model` and `mar_mean` describe the `centered` rows."""
        moments = table_model.moments
        subsample_fit = table_model.gaussian if centered.has_incomplete_rows else None
        gaussian = fit_mar_gaussian(centered, moments, assumptions.covariance, subsample_fit)
        sample = RetainedSample.from_rows(centered.subtract(-origin))
        is_gaussian = [
            is_gaussian_compatible(
                x, assumptions.select_column(j, sample.n_rows - len(x)), assumptions.get_known_sd(j)
            )
            for j, x in enumerate(sample.iter_observed_values())
        ]
        n_missing = (centered.n_rows - moments.count).astype(int)
        by_column = [assumptions.select_column(j, count) for j, count in enumerate(n_missing)]
        pairs = zip(by_column, moments.count, strict=True)
        epsilon = np.array([column.make_uncorrected_fit(count).epsilon for column, count in pairs])
        specified_epsilon = np.array(assumptions.epsilon, float)
        assumed_epsilon = np.where(np.isnan(specified_epsilon), epsilon, specified_epsilon)
        is_incomplete = (n_missing > 0) | assumptions.dropped
        is_minimax = is_incomplete & [column.is_minimax for column in by_column]
        n_missing_entries = centered.n_observed - moments.count
        n_missing_rows = centered.n_observed if assumptions.dropped else centered.n_missing
        min_count = MIN_MISSING_PROPORTION * (n_missing_entries + n_missing_rows)
        can_correct_rows = n_missing_rows > 0 or not centered.has_incomplete_rows
        return cls(
            assumptions=assumptions,
            origin=origin,
            sample=sample,
            moments=replace(moments, mean=origin + moments.mean),
            table_model=table_model,
            sample_missing=partial(gaussian.sample_missing, seed=assumptions.seed),
            is_incomplete=is_incomplete,
            is_minimax=is_minimax,
            has_row_missingness=(n_missing_rows >= min_count) & can_correct_rows,
            has_entry_missingness=n_missing_entries >= min_count,
            is_marginally_gaussian=np.array(is_gaussian),
            assumed_epsilon=np.where(is_minimax, assumed_epsilon, np.nan),
            location=origin + mar_mean,
            covariance=gaussian.covariance,
            epsilon=epsilon,
            is_gaussian=np.array(is_gaussian),
            is_corrected=np.zeros(len(mar_mean), bool),
            thresholds=np.full(len(mar_mean), np.nan),
        )

    @property
    def searched_columns(self) -> Mask | None:
        """The mask of the columns in the subspace search; None for all."""
        is_searched = self.is_gaussian & self.has_row_missingness
        return None if is_searched.all() else is_searched

    def with_model_checks(
        self, weights: Array, observed: Gaussian, is_rejected: Mask, thresholds: Array
    ) -> PopulationEstimate:
        """Map the check and threshold of each row of `weights` (n_directions, d) to the columns.

        `observed` holds the mean and covariance of the observed centered rows.
        """
        failed = find_contributing_columns(weights[is_rejected], observed.covariance)
        offsets = map_thresholds_to_columns(weights, observed.mean, observed.covariance, thresholds)
        is_gaussian = self.is_gaussian & ~failed
        return replace(self, is_gaussian=is_gaussian, thresholds=self.origin + offsets)

    def correct_missing_rows(
        self, shift: Array, covariance: Array, epsilon: float, row_fit: ProjectionFit
    ) -> PopulationEstimate:
        """Apply the correction for entirely missing rows, whose main direction is `row_fit`."""
        is_corrected = self.has_row_missingness & self.is_gaussian
        corrected_epsilon = np.maximum(epsilon, self.epsilon * self.is_minimax)
        return replace(
            self,
            location=self.location + shift * self.is_incomplete,
            covariance=covariance,
            epsilon=np.where(is_corrected, corrected_epsilon, self.epsilon),
            is_corrected=is_corrected,
            row_fit=row_fit,
        )

    def correct_missing_entries(self, imputed: ChunkedArray) -> PopulationEstimate:
        """Correct each column for its own missing entries. `imputed` is from `impute_rows`."""
        location = self.location.copy()
        epsilon = self.epsilon.copy()
        thresholds = self.thresholds.copy()
        is_gaussian = self.is_gaussian.copy()
        is_corrected = self.is_corrected.copy()
        column_fits = self._fit_columns(imputed)
        sd_factors = np.ones(len(location))
        for j, fit in column_fits.items():
            is_gaussian[j] = fit.univariate_fit.is_gaussian
            if fit.weight:
                location[j] += fit.weight * (self.moments.mean[j] + fit.shift - location[j])
                epsilon[j] = fit.univariate_fit.epsilon
                thresholds[j] = fit.center + fit.scale * fit.univariate_fit.threshold
            if fit.sd_weight:
                sd_ratio = fit.scale * fit.univariate_fit.sd / self.covariance[j, j] ** 0.5
                sd_factors[j] += fit.sd_weight * (sd_ratio - 1)
            feasible_mean = np.clip(location[j], *fit.feasible_means)
            is_corrected[j] |= bool(fit.weight or feasible_mean != location[j])
            location[j] = feasible_mean
        return replace(
            self,
            location=location,
            covariance=_correct_range_restriction(self.covariance, sd_factors),
            epsilon=epsilon,
            is_gaussian=is_gaussian,
            is_corrected=is_corrected,
            thresholds=thresholds,
            column_fits=column_fits,
        )

    def _fit_columns(self, imputed: ChunkedArray) -> dict[int, ColumnFit]:
        """Fit the columns with missing entries. If those are few, keep only a threshold model."""
        should_fit = self.is_marginally_gaussian & (self.moments.count < self.table_model.n_rows)
        should_fit &= self.has_entry_missingness | ~self.is_corrected
        if not should_fit.any():
            return {}
        imputed_sample = RetainedSample.from_rows(imputed)
        fits = {}
        for j in np.flatnonzero(should_fit).tolist():
            values = self.sample.get_observed_values(j)
            if not len(values):
                continue
            n_missing = self.sample.n_rows - len(values)
            fit = fit_column(
                values,
                imputed_column=imputed_sample.get_observed_values(j),
                missing_proportion=n_missing / self.sample.n_rows,
                evidence=self.table_model.evidence.get(j),
                assumptions=self.assumptions.select_column(j, n_missing),
                known_sd=self.assumptions.get_known_sd(j),
            )
            if self.has_entry_missingness[j] or not np.isnan(fit.univariate_fit.threshold):
                fits[j] = fit
        return fits

    def fit_selection_models(self, X: Array, weights: Array, columns: Index) -> SelectionModels:
        """Fit imputation models for the corrections. Column j of the estimate is `columns[j]`."""
        models = []
        for j, fit in self.column_fits.items():
            if fit.weight:
                edges, missing_probabilities = fit.univariate_fit.compute_mechanism()
                edges = fit.center + fit.scale * edges
                mechanism = SelectionMechanism(edges, missing_probabilities)
                model = fit_censored_regression(X, weights, columns[j], mechanism, allow_log=False)
                models.append(model)
        if self.row_fit is None or self.row_fit[0].histogram is None:
            return SelectionModels(models)
        univariate_fit, direction, center = self.row_fit
        edges, missing_probabilities = univariate_fit.compute_mechanism()
        edges = edges + center + direction @ self.origin
        mechanism = SelectionMechanism(edges, missing_probabilities)
        # Under a detection limit, the missing values lie outside the observed range.
        ranges = compute_column_extremes(X[:, columns]).T
        ranges[self.is_corrected & mechanism.is_censoring] = -np.inf, np.inf
        gaussian = Gaussian(self.location, self.covariance)
        row_model = RowSelectionModel(columns, gaussian, direction, mechanism, ranges)
        return SelectionModels(models, row_model)

    def score_columns(self, centered: ChunkedArray, sample_weight: ArrayLike | None) -> float:
        """Return the mean log-likelihood ratio of the `centered` rows, summed over column fits."""
        fits = self.column_fits
        origin = self.origin
        if not fits:
            return 0.0

        def score_rows(X: Array) -> Array:
            scores = (fits[j].compute_log_likelihood_ratio(X[:, [j]] + origin[j]) for j in fits)
            return np.asarray(sum(scores))

        missing_score = sum(fits[j].observation_model.missing_log_likelihood_ratio for j in fits)
        row_scores = centered.transform(score_rows, n_columns=1)
        return compute_mean_score(row_scores, missing_score, sample_weight)


def _correct_range_restriction(covariance: Array, sd_factors: Array) -> Array:
    """Multiply each sd by its factor, and undo the attenuation of the correlations by selection.

    Selection on a column preserves the regression of another on it, so r / sqrt(1 - r^2) is
    proportional to its sd (Pearson 1903). The factors of two selected columns are multiplied.
    """
    if np.allclose(sd_factors, 1):
        return covariance
    observed = Gaussian(np.zeros(len(covariance)), covariance)
    r = observed.correlation
    scaled = r * sd_factors * sd_factors[:, None]
    # Pairwise corrections need not be positive semidefinite.
    eigenvalues, axes = np.linalg.eigh(scaled / np.sqrt((1 - r**2).clip(0) + scaled**2))
    factors = (
        normalize_rows(axes * np.sqrt(eigenvalues.clip(0))) * (observed.sd * sd_factors)[:, None]
    )
    return np.asarray(factors @ factors.T)
