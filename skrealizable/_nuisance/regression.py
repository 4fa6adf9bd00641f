"""An outcome regression and a propensity model, and the observation weights that they imply.

With response indicator R, prediction m and nonresponse odds w, each row's pseudo-outcome is

    m + R (1 + w) (y - m).

This is augmented inverse probability weighting (Robins, Rotnitzky and Zhao 1994): its sums are
consistent if either m or w is correct, up to a cap on w. Both are ridge regressions on one basis B,
and m is fitted to the observed rows only. So a sum of a_i times the pseudo-outcomes is linear in y,
and an observed row has the weight

    a (1 + w) + W B' G (sum_missing a B - sum_observed a w B),

where W and G are the ridge's weights and inverse Gram matrix. The last term is extrapolation.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._typing import Array, Mask
from .features import FeatureBasis, compute_relevance_threshold
from .joint_gaussian import GaussianPredictor, JointFeatureTable
from .ridge import choose_penalties, compute_weighted_gram, fit_logistic, invert_penalized_gram
from .tasks import RegressionTask

# A row's nonresponse odds are capped at this multiple of the marginal odds.
MAX_ODDS_RATIO = 10.0


@dataclass(frozen=True)
class OutcomePropensityModel:
    """A fitted outcome regression and propensity model, on one basis."""

    basis: FeatureBasis
    is_untransformed: bool  # As in `RegressionTask`. If True, the prediction adds the offset.
    coefficients: Array  # (n_responses, n_features)
    inverse_gram: Array  # G: (n_features, n_features).
    limits: Array  # (2, n_responses, 1): the lower and upper bounds of the predictions.
    log_odds_coefficients: Array  # (n_features,)
    marginal_odds: float  # The missing rows' total weight over the observed rows'.
    weight_scale: float  # Converts sampling weights to the ridge's weights W.
    gaussian_leverage: float  # An observed row's leverage through the Gaussian's parameters.
    nonoverlap_proportion: float  # Of the missing rows, outside the observed rows' support.

    def predict(self, table: JointFeatureTable) -> Predictions:
        """Return the predictions and nonresponse odds for the rows of `table`."""
        mean, offset = _predict_gaussian(self.basis, table)
        return Predictions(self, list(self.basis.iter_features(table, offset)), mean, offset)


@dataclass(frozen=True)
class Predictions:
    """A model's predictions and nonresponse odds for a set of rows."""

    model: OutcomePropensityModel
    feature_chunks: list[Array]  # Consecutive rows of `features`.
    gaussian_mean: Array | None  # (n_responses, n_samples): the Gaussian conditional mean.
    offset: Array | None  # `gaussian_mean` minus its terms in the basis.

    @cached_property
    def features(self) -> Array:
        """The basis B, of shape (n_features, n_samples)."""
        chunks = self.feature_chunks
        return np.vstack(chunks) if len(chunks) > 1 else chunks[0]

    @cached_property
    def linear_predictors(self) -> Array:
        """The unclipped predictions and then the log odds: (n_responses + 1, n_samples)."""
        coefficients = np.vstack([self.model.coefficients, self.model.log_odds_coefficients])
        values = np.zeros((len(coefficients), self.feature_chunks[0].shape[1]))
        start = 0
        for chunk in self.feature_chunks:
            values += coefficients[:, start : start + len(chunk)].dot(chunk)
            start += len(chunk)
        if self.model.is_untransformed and self.offset is not None:
            values[:-1] += self.offset
        return values

    @cached_property
    def prediction(self) -> Array:
        """The prediction m, clipped to the model's limits: (n_responses, n_samples)."""
        prediction = self.linear_predictors[:-1].clip(*self.model.limits)
        if self.model.is_untransformed and len(prediction) > 1:
            return _normalize_level_probabilities(prediction, self.model.limits[0])
        return np.asarray(prediction)

    @cached_property
    def nonresponse_odds(self) -> Array:
        """The capped odds w, of shape (n_samples,)."""
        max_log_odds = np.log(MAX_ODDS_RATIO * self.model.marginal_odds)
        return np.asarray(np.exp(self.linear_predictors[-1].clip(max=max_log_odds)))

    @cached_property
    def _quadratic_forms(self) -> Array:
        """The quadratic form b' G b of each row's features b."""
        B = self.features
        return np.asarray(np.einsum("ij,ij->j", self.model.inverse_gram @ B, B))

    def compute_leverage(self, weights: Array) -> Array:
        """Return each row's leverage, given its `weights` in the fit: 0 for an unfitted row."""
        leverage = self.model.weight_scale * weights * self._quadratic_forms
        return np.asarray((leverage + self.model.gaussian_leverage * (weights > 0)).clip(max=0.99))

    def predict_leave_one_out(self, y: Array, weights: Array) -> Array:
        """Return the leave-one-out predictions of `y`. `weights` is 0 for an unfitted row."""
        leverage = self.compute_leverage(weights)
        prediction = self.prediction - (y - self.prediction) * leverage / (1 - leverage)
        return np.asarray(prediction.clip(*self.model.limits))

    def compute_extrapolation_weights(self, imbalance: Array, weights: Array) -> Array:
        """Return the weights on y that `imbalance`, (n_sums, n_samples) weights on m, implies."""
        B = self.features
        G = self.model.inverse_gram
        return np.asarray(imbalance @ B.T @ G @ B * (self.model.weight_scale * weights))


def fit_outcome_and_propensity(table: JointFeatureTable, task: RegressionTask) -> Predictions:
    """Fit both models of `task`, and return their predictions for the rows of `table`."""
    basis, is_outside = _choose_basis(table, task)
    gaussian_mean, offset = _predict_gaussian(basis, table)
    B = np.vstack(list(basis.iter_features(table, offset)))
    y = task.y - offset if task.is_untransformed and offset is not None else task.y

    # The weights sum to Kish's effective sample size, on which the penalties depend.
    is_observed, is_missing = task.is_observed, task.is_missing
    is_at_risk = is_observed | is_missing
    weight_scale = task.weights[is_at_risk].sum() / np.sum(task.weights[is_at_risk] ** 2)
    weights = weight_scale * task.weights
    gram = compute_weighted_gram(B, weights * is_observed)
    weighted_y = y * (weights * is_observed)
    cross_products = B @ weighted_y.T
    # The linear terms' penalty is at most that of a prior under which they explain half of y.
    sizes = basis.group_sizes
    penalties = choose_penalties(
        gram, cross_products, np.sum(weighted_y * y), sizes, max_first_penalty=sizes[0]
    )
    inverse_gram = invert_penalized_gram(gram, penalties)

    marginal_odds = max(float(weights @ is_missing / (weights @ is_observed)), 1e-12)
    odds_coefficients = np.log(marginal_odds) * (np.arange(len(B)) == 0)
    if is_missing.any():
        at_risk_gram = gram + compute_weighted_gram(B, weights * is_missing)
        odds_coefficients = fit_logistic(B, is_missing, weights * is_at_risk, at_risk_gram, sizes)
        logits = odds_coefficients @ B
        is_outside |= logits > logits[is_observed].max() + 1e-6

    # Drop the trailing groups that neither model uses, so that prediction does not compute them.
    last_active = np.flatnonzero(np.isfinite(penalties) | (odds_coefficients != 0))[-1]
    basis = basis.truncate_groups(1 + int(np.searchsorted(np.cumsum(sizes), last_active)))
    n_features = 1 + sum(basis.group_sizes)
    n_observed = np.count_nonzero(is_observed)
    exceeds_limit = np.count_nonzero(task.relevance >= 0) > task.max_predictors
    n_parameters = table.gaussian.n_parameters if offset is not None and exceeds_limit else 0
    # Even under MCAR, a row can fall outside the observed range on either side of each predictor.
    null_nonoverlap = 2 * len(basis.linear_columns) / n_observed
    missing_weight = max(float(weights @ is_missing), 1e-300)
    nonoverlap = float(weights @ (is_outside & is_missing)) / missing_weight
    model = OutcomePropensityModel(
        basis=basis,
        is_untransformed=task.is_untransformed,
        coefficients=(inverse_gram @ cross_products)[:n_features].T,
        inverse_gram=inverse_gram[:n_features, :n_features],
        limits=task.limits,
        log_odds_coefficients=odds_coefficients[:n_features],
        marginal_odds=marginal_odds,
        weight_scale=weight_scale,
        gaussian_leverage=min(n_parameters / n_observed, 0.5),
        nonoverlap_proportion=nonoverlap if nonoverlap > 2 * null_nonoverlap else 0.0,
    )
    return Predictions(model, [B[:n_features]], gaussian_mean, offset)


def _normalize_level_probabilities(values: Array, minimums: Array) -> Array:
    """Rescale a categorical column's centered indicators to sum to 0 again after clipping."""
    excess = values - minimums
    return np.asarray(minimums - excess * (minimums.sum() / excess.sum(axis=0).clip(1e-300)))


def _predict_gaussian(
    basis: FeatureBasis, table: JointFeatureTable
) -> tuple[Array, Array] | tuple[None, None]:
    """Return the Gaussian conditional mean and the offset, if `basis` has a Gaussian predictor."""
    return basis.gaussian_predictor.predict(table) if basis.gaussian_predictor else (None, None)


def _choose_basis(table: JointFeatureTable, task: RegressionTask) -> tuple[FeatureBasis, Mask]:
    """Return the basis, and a mask of the rows with a predictor outside the observed range."""
    is_candidate = task.relevance >= 0
    candidates = np.flatnonzero(is_candidate)
    ranked = candidates[np.argsort(-task.relevance[candidates].round(6), kind="stable")]
    if len(ranked) > task.max_predictors:
        ranked = ranked[: task.max_predictors]
        ranked = ranked[task.relevance[ranked] > compute_relevance_threshold(len(candidates))]
    Z = table.standardized[ranked]
    has_value = ~table.is_missing[ranked]
    Z_observed = (Z + np.where(has_value, 0, np.nan)).compress(task.is_observed, axis=1)
    minimums = np.fmin.reduce(Z_observed, axis=1)
    maximums = np.fmax.reduce(Z_observed, axis=1)
    is_outside = (((minimums[:, None] > Z) | (maximums[:, None] < Z)) & has_value).any(axis=0)
    # A column that is constant where y is observed cannot predict y, and would cause separation.
    is_varying = minimums < maximums
    is_gaussian_only = np.zeros(len(ranked), bool)
    if task.is_response_dependent is not None:
        is_gaussian_only = is_varying & task.is_response_dependent[ranked]
    linear_columns = ranked[is_varying & ~is_gaussian_only]
    predictor = None
    if table.joint is not None and task.columns is not None:
        if np.count_nonzero(~is_candidate) == 1:
            # The Gaussian's slope on a constant column is arbitrary, so the offset omits it too.
            predictor = GaussianPredictor.from_table(
                table, task.columns, ranked[~is_gaussian_only], None
            )
        elif is_varying.any():
            predictor = GaussianPredictor.from_table(
                table, task.columns, linear_columns, ranked[is_gaussian_only]
            )
    basis = FeatureBasis.from_predictors(table, linear_columns, predictor, task.max_predictors)
    return basis, is_outside
