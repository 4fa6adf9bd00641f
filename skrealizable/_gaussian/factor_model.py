"""A factor model, for rows with so many missing entries that a dense covariance is too expensive.

    correlation = loadings @ loadings.T + diag(noise_variances)

By the Woodbury identity, a row with m missing entries needs an inverse of order n_factors, not m.
The fit is by parameter-expanded EM (Liu, Rubin and Wu 1998).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from scipy.linalg import eigh

from .._data.chunked import ChunkedArray, Sums
from .._typing import Array, Index, Mask
from .conditional import MAX_INVERSE_ORDER, ConditionalDistribution, compute_effective_inverse_order
from .em import RIDGE, Gaussian

# Size limit: each row costs an inverse of this order.
MAX_FACTORS = 32


class FactorConditional(ConditionalDistribution):
    """The conditional distribution under the precision ``diag(1 / noise_variances) - U @ U.T``.

    `U` has shape (n_features, n_factors). The factors are scaled so that their posterior covariance
    is the identity in a complete row.
    """

    def __init__(self, missing: Mask, noise_variances: Array, U: Array) -> None:
        self.is_missing = missing
        self.noise_variances = noise_variances
        self.U = U
        self.slopes = U * noise_variances[:, None]  # Of the columns on the factors.
        k = U.shape[1]
        missing_information = (missing @ _compute_outer_products(U, self.slopes)).reshape(-1, k, k)
        # Posterior covariances of the factors, shape (n_samples, n_factors, n_factors).
        self.factor_covariances = np.linalg.inv(np.eye(k) - missing_information)

    def compute_factor_means(self, centered: Array) -> Array:
        """Return the posterior means of the factors, with shape (n_samples, n_factors)."""
        scores = np.where(self.is_missing, 0.0, centered) @ self.U
        return np.asarray(np.einsum("ijk,ik->ij", self.factor_covariances, scores))

    @override
    def impute(self, centered: Array) -> Array:
        return np.where(
            self.is_missing, self.compute_factor_means(centered) @ self.slopes.T, centered
        )

    @override
    def compute_conditional_precision(self) -> Array:
        leverage = self._compute_signal_variances() / self.noise_variances
        return np.asarray((1 - leverage) / self.noise_variances)

    @override
    def compute_scores(self, imputed: Array) -> Array:
        return np.asarray(imputed / self.noise_variances - imputed @ self.U @ self.U.T)

    @override
    def compute_sd(self) -> Array:
        return np.asarray(np.sqrt(self.noise_variances + self._compute_signal_variances()))

    def _compute_signal_variances(self) -> Array:
        """Return the posterior variance of ``factors @ slopes.T``, for each entry."""
        covariances = self.factor_covariances.reshape(len(self.is_missing), -1)
        return np.asarray(covariances @ _compute_outer_products(self.slopes, self.slopes).T)


@dataclass(frozen=True)
class FactorGaussian(Gaussian):
    """A Gaussian whose columns are conditionally independent given a few latent factors."""

    loadings: Array  # Correlations of the columns with the factors, shape (n_features, n_factors).

    @classmethod
    def from_slopes(
        cls, mean: Array, sd: Array, slopes: Array, noise_variances: Array
    ) -> FactorGaussian:
        """Return the model ``x = mean + sd * (slopes @ factors + noise)``, factors ~ N(0, I)."""
        loadings = slopes / np.sqrt(noise_variances + np.sum(slopes**2, axis=1))[:, None]
        scaled_slopes = slopes * sd[:, None]
        covariance = scaled_slopes @ scaled_slopes.T.copy()
        np.fill_diagonal(covariance, covariance.diagonal() + noise_variances * sd**2)
        return cls(mean, covariance, loadings)

    @property
    @override
    def n_parameters(self) -> int:
        return int(self.loadings.shape[1] + 1)

    @cached_property
    def _woodbury_terms(self) -> tuple[Array, Array]:
        """The `noise_variances` and `U` of `FactorConditional`."""
        noise_variances = 1 - np.sum(self.loadings**2, axis=1)
        weighted_loadings = self.loadings / noise_variances[:, None]
        eigenvalues, eigenvectors = np.linalg.eigh(self.loadings.T @ weighted_loadings)
        return noise_variances, weighted_loadings @ eigenvectors / np.sqrt(1 + eigenvalues)

    @cached_property
    @override
    def precision(self) -> Array:
        noise_variances, U = self._woodbury_terms
        return np.asarray(np.diag(1 / noise_variances) - U @ U.T)

    @cached_property
    @override
    def correlation_sqrt(self) -> Array:
        noise_sd = np.sqrt(self._woodbury_terms[0])
        axes, singular, _ = np.linalg.svd(self.loadings / noise_sd[:, None], full_matrices=False)
        whitened_sqrt = np.eye(len(noise_sd)) + axes * (np.hypot(1, singular) - 1) @ axes.T
        return np.asarray(whitened_sqrt * noise_sd)

    @override
    def compute_influence_matrix(self, missing_covariance: Array, n: int) -> Array:
        # `missing_covariance` is diagonal, so the Woodbury identity applies.
        noise_variances, U = self._woodbury_terms
        missing_variances = missing_covariance.diagonal()
        diagonal = missing_variances / (1 + RIDGE / n - missing_variances / noise_variances)
        V = U * diagonal[:, None]
        influence = V @ -np.linalg.solve(np.eye(U.shape[1]) + U.T @ V, V.T)
        np.fill_diagonal(influence, influence.diagonal() + diagonal)
        return np.asarray(influence)

    @override
    def compute_convergence_statistics(self) -> tuple[Array, Array]:
        # The communalities substitute for the correlations.
        noise_variances, U = self._woodbury_terms
        return np.sum(self.loadings**2, axis=1), 1 / noise_variances - np.sum(U**2, axis=1)

    @override
    def condition(self, missing: Mask, columns: Index | slice = slice(None)) -> FactorConditional:
        noise_variances, U = self._woodbury_terms
        return FactorConditional(missing, noise_variances[columns], U[columns])

    @override
    def run_em_step(
        self, rows: ChunkedArray, is_covariance_known: bool, *weights: Array
    ) -> tuple[FactorGaussian, Array]:
        """Regress each column's observed values on the factors, then restandardize the factors.

        The returned `missing_covariance` is conditional on the factors, and so is diagonal.
        """
        p = self.n_parameters
        noise_variances = self._woodbury_terms[0]

        def compute_sufficient_statistics(X: Array, weights: Array | None = None) -> Sums:
            weights = np.ones(len(X)) if weights is None else weights
            is_missing = np.isnan(X)
            conditional = self.condition(is_missing)
            Z = np.where(is_missing, 0.0, self.standardize(X))
            regressors = np.c_[np.ones(len(Z)), conditional.compute_factor_means(Z)]
            products = regressors[:, :, None] * regressors[:, None]
            products[:, 1:, 1:] += conditional.factor_covariances
            products = products.reshape(len(Z), -1) * weights[:, None]
            regressors *= weights[:, None]
            return products.sum(axis=0), ~is_missing.T @ products, Z.T @ regressors, weights @ Z**2

        sums = rows.sum_chunks(compute_sufficient_statistics, *weights)
        total_gram, column_grams, cross_products, sums_of_squares = sums
        total_weight = total_gram[0]
        moments = total_gram.reshape(p, p) / total_weight
        column_grams = column_grams.reshape(-1, p, p)
        regressor_covariance = moments - np.outer(moments[0], moments[0])
        counts = column_grams[:, 0, 0]
        # Priors: the factors divide a column's variance equally, and one pseudo-row is all noise.
        ridge = (p * noise_variances)[:, None, None] * regressor_covariance + 1e-9 * np.eye(p)
        coefficients = np.linalg.solve(column_grams + ridge, cross_products[:, :, None])[:, :, 0]
        mean = self.mean + self.sd * (coefficients @ moments[0])
        explained_squares = np.sum(coefficients * cross_products, axis=1)
        residual_variances = (sums_of_squares - explained_squares + 1) / (counts + 1)
        slopes = coefficients[:, 1:] @ np.linalg.cholesky(regressor_covariance[1:, 1:])
        # Retain the factors whose eigenvalues exceed those of noise (Marchenko and Pastur 1967).
        eigenvalues, rotation = np.linalg.eigh(slopes.T @ (slopes / residual_variances[:, None]))
        threshold = (len(mean) + 2 * (len(mean) * total_weight) ** 0.5) / counts.mean()
        slopes = slopes @ rotation
        is_retained = eigenvalues >= min(threshold, eigenvalues[-1])
        residual_variances += np.sum(slopes[:, ~is_retained] ** 2, axis=1)
        return (
            FactorGaussian.from_slopes(mean, self.sd, slopes[:, is_retained], residual_variances),
            np.diag(noise_variances * (1 - counts / total_weight)),
        )


def initialize_gaussian(X: Array, mean: Array, sd: Array) -> Gaussian:
    """Return the initial value for EM, whose type selects a dense covariance or a factor model."""
    n, d = X.shape
    is_missing = np.isnan(X)
    diagonal_model = Gaussian(mean, np.diag(sd**2))
    # More rows estimate a dense covariance more accurately, which justifies larger inverses.
    max_order = np.clip(n**0.5 / 2, MAX_FACTORS, MAX_INVERSE_ORDER)
    if compute_effective_inverse_order(is_missing) <= max_order:
        return diagonal_model
    Z = np.where(is_missing, 0.0, diagonal_model.standardize(X))
    Z /= np.linalg.norm(Z, axis=0).clip(1e-300)
    # The leading principal components come from the smaller of the two Gram matrices.
    leading_range = max(min(n, d) - MAX_FACTORS, 0), min(n, d) - 1
    eigenvalues, eigenvectors = eigh(Z @ Z.T if n < d else Z.T @ Z, subset_by_index=leading_range)
    slopes = Z.T @ eigenvectors if n < d else eigenvectors * np.sqrt(eigenvalues.clip(0))
    return FactorGaussian.from_slopes(mean, sd, slopes, (1 - np.sum(slopes**2, axis=1)).clip(0.1))


def _compute_outer_products(A: Array, B: Array) -> Array:
    """Return the flattened outer product of each row of `A` with the same row of `B`."""
    return np.asarray((A[:, :, None] * B[:, None]).reshape(len(A), -1))
