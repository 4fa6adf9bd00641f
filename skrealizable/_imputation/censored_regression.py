"""A selection model: a column's missingness probability is a known step function of its value.

Given the other columns, the value (or its logarithm) is N(m, sigma^2), with m linear in them. An
observed entry contributes its Gaussian density to the likelihood, and a missing one

    sum_k p_k * (Phi(z_k+1) - Phi(z_k)),   z_k = (threshold_k - m) / sigma,

where p_k is the missingness probability between thresholds k and k + 1. A detection limit has
p = (1, 0), which gives the Tobit model (Tobin 1958).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from .._nuisance.features import compute_relevance
from .._nuisance.scaling import ColumnScaler, FeatureTable
from .._typing import Array, Index

# Beyond this z-score, Gaussian tail probabilities are lost to rounding. It also bounds log sigma.
MAX_Z_SCORE = 8.0
# Size limits: the number of predictors, and the observed values that each predictor requires.
MAX_PREDICTORS, MIN_VALUES_PER_PREDICTOR = 8, 15


@dataclass(frozen=True)
class SelectionMechanism:
    """A missingness probability that is piecewise constant in the value."""

    thresholds: Array  # (n_thresholds,), increasing.
    missing_probabilities: Array  # (n_thresholds + 1,): one for each interval.
    threshold_column: int | None = None  # The column that holds each row's only threshold, if any.

    @classmethod
    def from_detection_limit(cls, limit: float, limit_column: int | None) -> SelectionMechanism:
        """Return left-censoring at `limit`, or at each row's value in `limit_column`."""
        return cls(np.array([limit]), np.array([1.0, 0.0]), limit_column)

    @property
    def is_censoring(self) -> bool:
        """Whether the values in some interval are never observed."""
        return bool(self.missing_probabilities.max() > 0.99)

    def get_thresholds(self, X: Array) -> Array:
        """Return the thresholds, (n_thresholds, n_samples). A NaN limit is uninformative: inf."""
        if self.threshold_column is None:
            return np.repeat(self.thresholds[:, None], len(X), axis=1)
        return np.nan_to_num(X[None, :, self.threshold_column], nan=np.inf)


@dataclass(frozen=True)
class TruncatedNormalMixture:
    """For each entry, the distribution of z ~ N(0, 1) given that the entry is missing."""

    z: Array  # (n_intervals + 1, n_entries): the limits of the intervals.
    probabilities: Array  # (n_intervals,): the missingness probability in each interval.

    @classmethod
    def from_thresholds(cls, thresholds: Array, probabilities: Array) -> TruncatedNormalMixture:
        """Add outer limits to the standardized `thresholds`, (n_intervals - 1, n_entries)."""
        z = np.pad(thresholds, ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf))
        return cls(z.clip(-MAX_Z_SCORE, MAX_Z_SCORE), probabilities.clip(1e-18))

    def _integrate(self, antiderivative: Array) -> Array:
        return np.asarray(self.probabilities @ np.diff(antiderivative, axis=0))

    def compute_moments(self) -> tuple[Array, Array, Array]:
        """Return P(missing), E[z | missing] and E[z^2 | missing] - 1, each (n_entries,)."""
        mass = self._integrate(ndtr(self.z))
        pdf = np.exp(-(self.z**2) / 2) / np.sqrt(2 * np.pi)
        return mass, self._integrate(-pdf) / mass, self._integrate(-self.z * pdf) / mass

    def compute_mgf(self, t: float) -> Array:
        """Return the moment-generating function E[exp(t z) | missing], (n_entries,)."""
        mass = self.compute_moments()[0]
        return np.asarray(np.exp(t**2 / 2) * self._integrate(ndtr(self.z - t)) / mass)

    def compute_quantiles(self, q: Array) -> Array:
        """Return each entry's quantile at its probability in `q`, (n_entries,)."""
        normal_cdf = ndtr(self.z)
        i = np.arange(len(q))
        cumulative = (np.diff(normal_cdf, axis=0) * self.probabilities[:, None]).cumsum(axis=0)
        target = q * cumulative[-1]
        k = np.count_nonzero(cumulative[:-1] < target, axis=0)
        normal_q = normal_cdf[k + 1, i] - (cumulative[k, i] - target) / self.probabilities[k]
        return np.asarray(ndtri(normal_q.clip(0, 1)).clip(self.z[k, i], self.z[k + 1, i]))


@dataclass(frozen=True)
class CensoredRegression:
    """The regression of one column. Its response is (value or log value - center) / scale."""

    column: int
    mechanism: SelectionMechanism
    scaler: ColumnScaler
    predictors: Index  # (n_predictors,): column indices.
    is_log: bool
    center: float
    scale: float
    parameters: Array  # (n_terms + 1,): the coefficients, then log sigma.
    covariance_factor: Array  # F, such that F.T @ F is the posterior covariance of `parameters`.

    def sample(self, rng: np.random.Generator) -> CensoredRegression:
        """Return a copy with `parameters` sampled from their posterior."""
        noise = rng.normal(size=len(self.covariance_factor)) @ self.covariance_factor
        return replace(self, parameters=self.parameters + noise)

    def predict_missing(self, X: Array, q: Array | None = None) -> Array:
        """Return each row's mean, or quantile at `q`, given that it is missing: (n_samples,)."""
        m = self.parameters[:-1] @ self.build_design_matrix(X)
        sigma = float(np.exp(self.parameters[-1]))
        thresholds = self.mechanism.get_thresholds(X)
        probabilities = self.mechanism.missing_probabilities
        z_thresholds = (self.transform_response(thresholds) - m) / sigma
        mixture = TruncatedNormalMixture.from_thresholds(z_thresholds, probabilities)
        z = mixture.compute_moments()[1] if q is None else mixture.compute_quantiles(q)
        values = self.center + self.scale * (m + sigma * z)
        if self.is_log and q is None:
            values = np.exp(self.center + self.scale * m) * mixture.compute_mgf(self.scale * sigma)
        elif self.is_log:
            values = np.exp(values)
        if not self.mechanism.is_censoring:
            return np.asarray(values.clip(*self.scaler.knots[self.column][[0, -1]]))
        return np.asarray(values if probabilities[1:].any() else np.minimum(values, thresholds[0]))

    def build_design_matrix(self, X: Array) -> Array:
        """Stack 1, the predictors, their normal scores and NaN indicators: (n_terms, n_samples)."""
        table = FeatureTable(X, self.scaler)
        j = self.predictors
        terms = table.standardized[j], table.compute_normal_scores(j), table.is_missing[j]
        return np.vstack([np.ones(len(X)), *terms])

    def transform_response(self, values: Array) -> Array:
        """Convert `values` from the column's units to the scale of the response."""
        return np.asarray(((np.log(values) if self.is_log else values) - self.center) / self.scale)


def fit_censored_regression(
    X: Array, weights: Array, column: int, mechanism: SelectionMechanism, *, allow_log: bool
) -> CensoredRegression:
    """Regress `column` on the others, or its logarithm if `allow_log` and that fits better."""
    table = FeatureTable(X, ColumnScaler.from_array(X))
    observed = X[~np.isnan(X[:, column]), column]
    z_scores = compute_relevance(table, table.standardized[[column]], table.is_missing[[column]])
    relevance = z_scores.max(axis=0)[0]
    relevance[column] = 0
    if mechanism.threshold_column is not None:
        relevance[mechanism.threshold_column] = 0
    n_predictors = min(MAX_PREDICTORS, len(observed) // MIN_VALUES_PER_PREDICTOR)
    predictors = np.argsort(-relevance)[:n_predictors]
    predictors = predictors[relevance[predictors] > 2]
    is_positive = observed.min() > 0 and mechanism.get_thresholds(X).min() > 0
    fits = []
    for is_log in (False, True) if allow_log and is_positive else (False,):
        y = np.log(observed) if is_log else observed
        scale = y.std() or max(abs(y[0]), 1) / 100
        empty = np.zeros(0)
        unfitted = CensoredRegression(
            column, mechanism, table.scaler, predictors, is_log, y.mean(), scale, empty, empty
        )
        fits.append(_maximize_posterior(unfitted, X, weights * weights.sum() / (weights @ weights)))
    return max(fits, key=lambda fit: fit[0])[1]


def _maximize_posterior(
    model: CensoredRegression, X: Array, weights: Array
) -> tuple[float, CensoredRegression]:
    """Return the log-likelihood, in the column's units, and the MAP fit under N(0, 1) priors."""
    B = model.build_design_matrix(X)
    is_missing = np.isnan(X[:, model.column])
    is_observed = ~is_missing
    y = model.transform_response(X[is_observed, model.column])
    thresholds = model.transform_response(model.mechanism.get_thresholds(X[is_missing]))
    # The prior on the intercept is nearly flat.
    prior_precision = np.r_[1e-3, np.ones(len(B))]

    def compute_log_likelihoods(parameters: Array) -> tuple[Array, Array]:
        """Return the log-likelihoods, (n_samples,), and gradients, (n_terms + 1, n_samples)."""
        m = parameters[:-1] @ B
        sigma = np.exp(parameters[-1])
        log_likelihoods, mean_scores, log_sigma_scores = np.empty((3, len(X)))
        z = mean_scores[is_observed] = (y - m[is_observed]) / sigma
        log_likelihoods[is_observed] = -(z**2) / 2 - np.log(sigma)
        log_sigma_scores[is_observed] = z**2 - 1
        mixture = TruncatedNormalMixture.from_thresholds(
            (thresholds - m[is_missing]) / sigma, model.mechanism.missing_probabilities
        )
        mass, mean_scores[is_missing], log_sigma_scores[is_missing] = mixture.compute_moments()
        log_likelihoods[is_missing] = np.log(mass)
        return log_likelihoods, np.vstack([B * mean_scores / sigma, log_sigma_scores])

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        log_likelihoods, gradients = compute_log_likelihoods(parameters)
        loss = prior_precision @ parameters**2 / 2 - weights @ log_likelihoods
        return loss / len(X), (prior_precision * parameters - gradients @ weights) / len(X)

    bounds = [(None, None)] * len(B) + [(-MAX_Z_SCORE, MAX_Z_SCORE)]
    start = np.zeros(len(bounds))
    mode = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-12).x
    log_likelihoods, gradients = compute_log_likelihoods(mode)
    information = (gradients * weights) @ gradients.T + np.diag(prior_precision.clip(0.1))
    factor = np.linalg.inv(np.linalg.cholesky(information))
    log_jacobians = -np.log(model.scale) - model.is_log * (model.center + model.scale * y)
    log_likelihood = weights @ log_likelihoods + weights[is_observed] @ log_jacobians
    return float(log_likelihood), replace(model, parameters=mode, covariance_factor=factor)
