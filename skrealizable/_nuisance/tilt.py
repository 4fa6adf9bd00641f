"""An exponential tilt, for a column that is missing not at random (MNAR, self-masking).

The nonresponse odds are w = exp(c s + constant), where s is the value's normal score. The other
columns are shadow variables: they predict s and, given s, are independent of the missingness. So
under the true odds, their prediction q of s is balanced between the observed and the missing rows:

    f(c) = sum_observed w q / sum_observed w - mean_missing q = 0

d'Haultfoeuille (2010) identifies the odds by such moment conditions; this estimator is ours. With V
the variance of f and a N(0, 1) prior, c minimizes f' V^-1 f + c'c. The pseudo-outcomes are then
those of a one-step regression, with these odds instead of its propensity model's.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._data.design import SurveyDesign
from .._typing import Array, Mask
from .joint_gaussian import JointFeatureTable
from .regression import fit_outcome_and_propensity
from .sequential import RegressionStep, SequentialRegression
from .tasks import RegressionTask

# Normal scores are clipped at this magnitude, so that extreme values do not dominate the odds.
MAX_TILT_SCORE = 2.0
# The odds model is approximate, so f may be in error by this proportion of f(0).
MISSPECIFICATION_ERROR = 0.05
# The Gauss-Newton method's largest change to an entry of c, and its number of iterations.
MAX_STEP_SIZE, N_ITERATIONS = 0.5, 8


@dataclass(frozen=True)
class ExponentialTilt:
    """The nonresponse odds of a self-masked block of columns."""

    regression: SequentialRegression  # It has one step.
    slopes: Array  # c: (len(block),).
    covariance_factor: Array  # F, square, where F' F is the posterior covariance of `slopes`.
    intercept: float
    mean_score: Array  # (len(block),): the mean clipped normal score of the missing values.
    mixing_weight: (
        float  # In [0, 1]: the tilted estimate's weight in an average with the MAR estimate.
    )

    def compute_nonresponse_odds(self, scores: Array) -> Array:
        """Return the odds, (n_samples,), for normal `scores` of shape (len(block), n_samples)."""
        return np.asarray(np.exp(self.intercept + self.slopes @ _clip_scores(scores)))

    def sample(self, rng: np.random.Generator) -> ExponentialTilt:
        """Return a tilt with `mixing_weight` times a posterior draw of the slopes, and no model."""
        noise = rng.standard_normal(len(self.covariance_factor)) @ self.covariance_factor
        slopes = self.mixing_weight * (self.slopes + noise)
        return replace(self, slopes=slopes, regression=replace(self.regression, models=[]))

    def evaluate_step(self, table: JointFeatureTable) -> tuple[RegressionStep, Array]:
        """Return the tilted step on `table`, and the derivatives of its pseudo-outcomes.

        They are along each row of `covariance_factor`: (n_slopes, len(block), n_samples).
        """
        step = self.regression.evaluate_steps(table)[0]
        scores = table.compute_normal_scores(self.regression.block)
        odds = self.compute_nonresponse_odds(scores)
        centered_scores = _clip_scores(scores) - self.mean_score[:, None]
        odds_derivatives = self.covariance_factor @ centered_scores * odds
        return replace(step, nonresponse_odds=odds), odds_derivatives[:, None] * step.residuals


def fit_exponential_tilt(
    table: JointFeatureTable,
    regression: SequentialRegression,
    task: RegressionTask,
    design: SurveyDesign,
    weight: float,
) -> ExponentialTilt:
    """Fit the nonresponse odds. `regression` is the one-step fit of `task`."""
    scores = _clip_scores(table.compute_normal_scores(regression.block))
    is_observed, weights = task.is_observed, task.weights
    limits = np.full((2, len(scores), 1), MAX_TILT_SCORE) * np.array([-1, 1])[:, None, None]
    relevance = np.where(regression.excluded_predictors[0], -1, task.relevance)
    score_task = replace(task, y=scores, limits=limits, is_untransformed=False, relevance=relevance)
    predictions = fit_outcome_and_propensity(table, score_task)
    q = predictions.predict_leave_one_out(scores, weights * is_observed)
    s = scores[:, is_observed]
    # The weights enter V directly, and the clusters through their design effect.
    contrasts = (q - q.mean(axis=1, keepdims=True)) * (is_observed - is_observed.mean())
    design_effect = design.drop_weights().compute_design_effect(contrasts.T)
    slopes, covariance = _solve_moment_conditions(s, q, is_observed, weights, design_effect)
    weighted_odds = weights[is_observed] * np.exp(slopes @ s)
    intercept = np.log(weights[~is_observed].sum() / weighted_odds.sum())
    covariance_factor = np.asarray(np.linalg.cholesky(covariance).T, np.float64)
    mean_score = s @ weighted_odds / weighted_odds.sum()
    return ExponentialTilt(regression, slopes, covariance_factor, intercept, mean_score, weight)


def _clip_scores(scores: Array) -> Array:
    return np.asarray(scores.clip(-MAX_TILT_SCORE, MAX_TILT_SCORE))


def _solve_moment_conditions(
    s: Array, q: Array, is_observed: Mask, weights: Array, design_effect: float
) -> tuple[Array, Array]:
    """Return c and its posterior covariance. `s` is (k, n_observed), and `q` is (k, n_samples)."""
    missing_weights = weights[~is_observed] / weights[~is_observed].sum()
    missing_mean = q[:, ~is_observed] @ missing_weights
    missing_influence = (q[:, ~is_observed] - missing_mean[:, None]) * missing_weights
    q = q[:, is_observed]
    weights = weights[is_observed]
    identity = np.eye(len(s))
    model_error = MISSPECIFICATION_ERROR * (q @ weights / weights.sum() - missing_mean)
    c = np.zeros(len(s))
    for _ in range(N_ITERATIONS):
        tilted_weights = weights * np.exp(c @ s)
        tilted_weights /= tilted_weights.sum()
        tilted_mean = q @ tilted_weights
        influence = (q - tilted_mean[:, None]) * tilted_weights
        variance = influence @ influence.T + missing_influence @ missing_influence.T
        # One more missing row, with the observed rows' variance, keeps V positive if there are few.
        variance += influence @ q.T * missing_weights.max() ** 2
        V = design_effect * variance + np.outer(model_error, model_error) + 1e-12 * identity
        jacobian = influence @ s.T
        weighted_jacobian = np.linalg.solve(V, jacobian)
        covariance = np.linalg.inv(jacobian.T @ weighted_jacobian + identity)
        step = -covariance @ ((tilted_mean - missing_mean) @ weighted_jacobian + c)
        c += step * min(1, MAX_STEP_SIZE / max(abs(step).max(), 1e-300))
    return c, (covariance + covariance.T) / 2
