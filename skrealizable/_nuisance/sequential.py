"""Sequential regression for one block of columns, and the pseudo-outcomes that it gives.

Each step's pseudo-outcomes are the response of the next step, which treats all rows of the
preceding step as observed. Bang and Robins (2005) regress predictions in this order. Most columns
have one step. The indicators of a categorical column form one block, and share their steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._typing import Array, Index, Mask
from .joint_gaussian import JointFeatureTable
from .regression import OutcomePropensityModel, Predictions, fit_outcome_and_propensity
from .tasks import RegressionTask


@dataclass(frozen=True)
class RegressionStep:
    """One step of a sequential regression, evaluated on a set of rows."""

    predictions: Predictions
    y: Array  # (n_responses, n_samples)
    is_observed: Mask  # (n_samples,): the rows in which `y` is available.
    is_missing: Mask  # (n_samples,): the rows that this step predicts.
    nonresponse_odds: Array  # (n_samples,): from `predictions`, or from an exponential tilt.

    @cached_property
    def residuals(self) -> Array:
        """R (y - m), which is 0 outside the observed rows: (n_responses, n_samples)."""
        return np.asarray((self.y - self.predictions.prediction) * self.is_observed)

    @cached_property
    def pseudo_outcomes(self) -> Array:
        """The pseudo-outcomes m + R (1 + w) (y - m): (n_responses, n_samples)."""
        prediction = self.predictions.prediction
        return np.asarray(prediction + (1 + self.nonresponse_odds) * self.residuals)


def compute_influence_correction(
    steps: list[RegressionStep], estimand_weights: Array, sample_weight: Array
) -> tuple[Array, Array]:
    """Return the influence values due to estimating the outcome regressions, on the training rows.

    Each row of `estimand_weights`, (n_sums, n_samples), defines a sum of pseudo-outcomes. The
    values are (n_responses, n_sums, n_samples). Also return each observation's weight in each sum.
    """
    correction = np.zeros((len(steps[0].y), *estimand_weights.shape))
    weights = estimand_weights
    for step in reversed(steps):
        fit_weights = sample_weight * step.is_observed
        ipw_weights = weights * step.is_observed * (1 + step.nonresponse_odds)
        imbalance = weights * (step.is_observed | step.is_missing) - ipw_weights
        extrapolation = step.predictions.compute_extrapolation_weights(imbalance, fit_weights)
        weights = ipw_weights + extrapolation
        # HC2: divide each residual by sqrt(1 - leverage).
        leverage = step.predictions.compute_leverage(fit_weights)
        correction += step.residuals[:, None] * (weights / np.sqrt(1 - leverage) - ipw_weights)
    return correction, weights


@dataclass(frozen=True)
class SequentialRegression:
    """The fitted steps for a block of columns that are missing in the same rows."""

    block: Index
    excluded_predictors: list[Mask]  # For each step, (n_columns,): the columns it does not use.
    models: list[OutcomePropensityModel]  # One for each step.
    nonoverlap_proportion: float  # Of the missing rows, outside the observed rows' support.
    threshold: float | None = None  # If set, the response is the indicator of x <= threshold.

    def evaluate_steps(self, table: JointFeatureTable) -> list[RegressionStep]:
        """Evaluate the fitted steps on the rows of `table`."""
        if self.threshold is None:
            y = table.standardized[self.block]
        else:
            y = compute_threshold_indicator(table, self.block, self.threshold)
        exclusions, models = self.excluded_predictors, self.models
        return _run_steps(table, self.block, exclusions, y, lambda k, *_: models[k].predict(table))

    def compute_pseudo_outcomes(
        self, table: JointFeatureTable, steps: list[RegressionStep]
    ) -> Array:
        """Return the block's pseudo-outcomes, of shape (len(block), n_samples).

        To those of `steps`, add EM's minus a baseline: the same steps with the Gaussian's
        predictions and constant odds. That difference is 0 under monotone missingness. Otherwise
        it has mean 0, and contributes the residuals of the other columns.
        """
        pseudo_outcomes = steps[-1].pseudo_outcomes
        if table.joint is None or self.threshold is not None:
            return pseudo_outcomes
        baseline = table.standardized[self.block]
        for step in steps:
            mean = step.predictions.gaussian_mean
            mean = table.marginal_mean[self.block] if mean is None else mean
            ipw_weights = step.is_observed * (1 + step.predictions.model.marginal_odds)
            baseline = mean + ipw_weights * (baseline - mean)
        return np.asarray(pseudo_outcomes + table.em_pseudo_outcomes[self.block] - baseline)


def compute_threshold_indicator(table: JointFeatureTable, block: Index, threshold: float) -> Array:
    """Return 1 where a value of `block` is at most `threshold`, else 0: (len(block), n_samples)."""
    return np.asarray(1.0 * (threshold >= table.X[:, block].T))


def fit_sequential_regression(
    table: JointFeatureTable, excluded_predictors: list[Mask], task: RegressionTask
) -> SequentialRegression:
    """Fit a step of `task` for each mask in `excluded_predictors`."""
    assert task.columns is not None

    def fit_step(k: int, y: Array, is_observed: Mask, is_missing: Mask) -> Predictions:
        relevance = np.where(excluded_predictors[k], -1, task.relevance)
        step_task = replace(task, y=y, is_observed=is_observed, is_missing=is_missing)
        return fit_outcome_and_propensity(table, replace(step_task, relevance=relevance))

    steps = _run_steps(table, task.columns, excluded_predictors, task.y, fit_step)
    models = [step.predictions.model for step in steps]
    missing_weights = [task.weights @ step.is_missing for step in steps]
    nonoverlap_weight = np.dot(missing_weights, [model.nonoverlap_proportion for model in models])
    nonoverlap = float(nonoverlap_weight / max(sum(missing_weights), 1e-300))
    return SequentialRegression(task.columns, excluded_predictors, models, nonoverlap)


def _run_steps(
    table: JointFeatureTable,
    block: Index,
    excluded_predictors: list[Mask],
    y: Array,
    predict: Callable[[int, Array, Mask, Mask], Predictions],
) -> list[RegressionStep]:
    """Run the steps in order. `predict(k, y, is_observed, is_missing)` fits or applies step k."""
    steps = []
    is_pending = table.is_missing[block[0]]
    for k in range(len(excluded_predictors)):
        is_deferred = np.zeros_like(is_pending)
        if k + 1 < len(excluded_predictors):
            is_deferred = table.is_missing[excluded_predictors[k + 1]].all(axis=0)
        is_observed = ~is_pending
        is_missing = is_pending & ~is_deferred
        predictions = predict(k, y, is_observed, is_missing)
        odds = predictions.nonresponse_odds
        steps.append(RegressionStep(predictions, y, is_observed, is_missing, odds))
        y = steps[-1].pseudo_outcomes
        is_pending = is_deferred
    return steps
