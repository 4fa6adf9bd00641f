"""Columns of a chunked table that are left-censored at a specified detection limit.

Each missing entry is imputed by its conditional mean below the limit, so the column's mean is that
of the fitted model. The variance of that mean is a complete column's, plus the posterior variance
of the mean of the imputations (Rubin 1987).
"""

from dataclasses import dataclass, replace

import numpy as np

from .._data.chunked import ChunkedArray
from .._data.column_parameters import DetectionLimits
from .._data.retained_sample import RetainedSample
from .._nuisance.model import MAX_TRAINING_ROWS
from .._typing import Array
from .censored_regression import CensoredRegression, SelectionMechanism, fit_censored_regression
from .selection_models import SelectionModels

# The number of quantiles that approximate a censored entry's conditional variance.
N_QUANTILES = 64


def fit_censored_columns(
    X: Array, weights: Array, limits: DetectionLimits, *, allow_log: bool
) -> list[CensoredRegression]:
    """Fit a censored regression for each column of X that has a limit in `limits`."""
    fits = []
    for j, (limit, limit_column) in limits.by_column.items():
        if np.isnan(X[:, j]).all():
            raise ValueError(
                f"Column {limits.labels.keys[j]!r} has no observed value above its detection_limit."
            )
        mechanism = SelectionMechanism.from_detection_limit(limit, limit_column)
        fits.append(fit_censored_regression(X, weights, j, mechanism, allow_log=allow_log))
    return fits


@dataclass(frozen=True)
class DetectionLimitModel:
    """The censored columns' regressions, and the variances that single imputation omits."""

    selection_models: SelectionModels
    conditional_variance: Array  # (n_features,): to add to the variance of each imputed column.
    imputation_variance: Array  # (n_features,): to add to the variance of each column's mean.

    @classmethod
    def from_rows(cls, rows: ChunkedArray, limits: DetectionLimits) -> DetectionLimitModel:
        """Fit a Gaussian model of each column in `limits` on a subsample of `rows`."""
        conditional_variance, imputation_variance = np.zeros((2, rows.n_columns))
        if not limits.by_column:
            return cls(SelectionModels(), conditional_variance, imputation_variance)
        rows.map_chunks(limits.check_observed_values)
        all_rows = _restore_censored_rows(rows, len(limits.by_column))
        X = RetainedSample.from_rows(all_rows, size=MAX_TRAINING_ROWS).X
        fits = fit_censored_columns(X, np.ones(len(X)), limits, allow_log=False)
        grid = (np.arange(N_QUANTILES) + 0.5) / N_QUANTILES
        for fit in fits:
            j = fit.column
            censored = X[np.isnan(X[:, j])]
            quantiles = [fit.predict_missing(censored, np.full(len(censored), q)) for q in grid]
            conditional_variance[j] = np.var(quantiles, axis=0).sum() / len(X)
            # The delta method, by finite differences along the rows of the covariance factor.
            means = fit.predict_missing(censored)
            perturbed = [replace(fit, parameters=fit.parameters + f) for f in fit.covariance_factor]
            shifts = [np.sum(model.predict_missing(censored) - means) for model in perturbed]
            parameter_variance = np.sum(np.square(np.divide(shifts, len(X))))
            imputation_variance[j] = 2 * conditional_variance[j] / rows.n_rows + parameter_variance
        return cls(SelectionModels(fits), conditional_variance, imputation_variance)

    def impute(self, rows: ChunkedArray) -> ChunkedArray:
        """Return a view of `rows` with the censored entries imputed."""
        if not self.selection_models.column_models:
            return rows
        all_rows = _restore_censored_rows(rows, len(self.selection_models.column_models))
        return all_rows.transform(self.selection_models.impute).drop_empty_rows()


def _restore_censored_rows(rows: ChunkedArray, n_censored_columns: int) -> ChunkedArray:
    """Treat all-NaN rows as censored if every column has a limit, and otherwise as nonresponse."""
    return rows.restore_empty_rows() if n_censored_columns == rows.n_columns else rows
