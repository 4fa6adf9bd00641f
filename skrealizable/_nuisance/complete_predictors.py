"""The outcome regression and propensity model on complete columns, which alone bounds may use."""

import numpy as np

from .._data.arrays import iter_chunk_slices
from .._data.subsampling import subsample_rows
from .._typing import Array
from .features import compute_relevance
from .joint_gaussian import JointFeatureTable
from .model import MAX_TRAINING_ROWS
from .regression import fit_outcome_and_propensity
from .scaling import ColumnScaler, FeatureTable
from .tasks import MAX_PREDICTORS, RegressionTask


def predict_from_complete_columns(y: Array, X: Array) -> tuple[Array, Array, Array]:
    """Return the fitted values of `y`, its leave-one-out predictions and its nonresponse log odds.

    `X` is (n_samples, n_columns), without NaN, and each result is (n_samples,). The fitted values
    are standardized. They and the predictions are 0 if those are no better than the mean of `y`.
    """
    is_missing = np.isnan(y)
    # Subsample observed and missing rows separately. Unequal rates change only the odds' intercept.
    strata = np.flatnonzero(~is_missing), np.flatnonzero(is_missing)
    rows = np.concatenate([subsample_rows(stratum, MAX_TRAINING_ROWS // 2) for stratum in strata])
    response = FeatureTable(y[rows, None], ColumnScaler.from_array(y[rows, None]))
    table = JointFeatureTable(X[rows], ColumnScaler.from_array(X[rows]))
    z = response.standardized
    is_observed = ~is_missing[rows]
    task = RegressionTask(
        y=z,
        limits=response.scaler.compute_limits(np.zeros(1, np.intp)),
        is_observed=is_observed,
        is_missing=~is_observed,
        weights=np.ones(len(rows)),
        relevance=compute_relevance(table, z, response.is_missing).max(axis=0)[0],
        max_predictors=MAX_PREDICTORS,
    )
    fit = fit_outcome_and_propensity(table, task)
    linear_predictors = np.empty((2, len(y)))
    linear_predictors[:, rows] = fit.linear_predictors
    unsampled = np.delete(np.arange(len(y)), rows)
    for chunk in iter_chunk_slices(len(unsampled), X.shape[1]):
        predictions = fit.model.predict(JointFeatureTable(X[unsampled[chunk]], table.scaler))
        linear_predictors[:, unsampled[chunk]] = predictions.linear_predictors
    fitted, log_odds = linear_predictors
    leave_one_out = fitted.clip(*fit.model.limits[:, 0])
    leave_one_out[rows] = fit.predict_leave_one_out(z, 1.0 * is_observed)[0]
    if np.var((z[0] - leave_one_out[rows])[is_observed]) >= np.var(z[0, is_observed]):
        return np.zeros(len(y)), np.zeros(len(y)), log_odds
    return fitted, response.scaler.center + response.scaler.scale * leave_one_out, log_odds
