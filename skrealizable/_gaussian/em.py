"""EM for a Gaussian with missing entries, which is consistent if they are missing at random.

In standardized units, let Z be the rows imputed by their conditional means, P the precision matrix
and C, `missing_covariance`, the average conditional covariance of a row's missing entries. Then
C @ P is the fraction of missing information about the mean, and one iteration is

    mean += inv(I - C @ P) @ mean(Z),    covariance = cov(Z) + C.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.arrays import find_complete_rows, find_empty_rows, normalize_rows
from .._data.chunked import ChunkedArray, Sums
from .._data.hashing import generate_normals, hash_rows
from .._typing import Array, Index, Mask
from .conditional import ConditionalDistribution, DenseConditional
from .whitening import Whitening

# Added to the diagonal of the correlation matrix, so that duplicated columns leave it invertible.
RIDGE = 1e-9
# EM converges when the mean and the correlations (RMS) change by this many standard errors.
TOLERANCE = 0.1
# The limit on EM iterations.
MAX_ITER = 100


@dataclass(frozen=True)
class Gaussian:
    """A multivariate normal distribution, whose covariance may be singular."""

    mean: Array  # Shape (n_features,).
    covariance: Array  # Shape (n_features, n_features).

    @cached_property
    def sd(self) -> Array:
        """Standard deviation of each column."""
        return np.asarray(np.sqrt(self.covariance.diagonal().clip(0)))

    @cached_property
    def correlation(self) -> Array:
        """Correlation matrix, in which a constant column is uncorrelated with the others."""
        inverse_sd = 1 / np.where(self.sd > 0, self.sd, np.inf)
        correlation = self.covariance * inverse_sd * inverse_sd[:, None]
        np.fill_diagonal(correlation, 1)
        return correlation

    @cached_property
    def _whitening(self) -> Whitening:
        return Whitening.from_moments(self.mean, self.correlation, ridge=RIDGE)

    @cached_property
    def precision(self) -> Array:
        """Inverse of `correlation`."""
        return np.asarray(self._whitening.whitening_matrix @ self._whitening.whitening_matrix.T)

    @cached_property
    def correlation_sqrt(self) -> Array:
        """Square matrix R such that ``R.T @ R`` equals `correlation`."""
        coloring_matrix = self._whitening.coloring_matrix
        return np.asarray(normalize_rows(coloring_matrix).T @ coloring_matrix)

    def standardize(self, X: Array) -> Array:
        """Return ``(X - mean) / sd``, with 0 in constant columns."""
        Z = X - self.mean
        Z /= np.where(self.sd > 0, self.sd, np.inf)
        return Z

    @property
    def n_parameters(self) -> int:
        """Number of coefficients in the conditional mean of one column."""
        return len(self.mean)

    def condition(
        self, missing: Mask, columns: Index | slice = slice(None)
    ) -> ConditionalDistribution:
        """Return the conditional distribution of the `missing` entries, in standardized units.

        `missing` has shape (n_samples, len(columns)). The distribution is that of the residuals
        of `columns`, given all other columns.
        """
        return DenseConditional(missing, self.precision[columns][:, columns])

    def sample_missing(self, X: Array, seed: int) -> Array:
        """Sample the missing entries of the nonempty rows of `X`, in place."""
        indices = np.flatnonzero(~find_complete_rows(X) & ~find_empty_rows(X))
        if len(indices):
            rows = X[indices]
            is_missing = np.isnan(rows)
            draws = generate_normals(hash_rows(rows, seed), X.shape[1]) @ self.correlation_sqrt
            Z = self.condition(is_missing).sample(self.standardize(rows), draws)
            X[indices] = np.where(is_missing, self.mean + self.sd * Z, rows)
        return X

    def compute_influence_matrix(self, missing_covariance: Array, n: int) -> Array:
        """Return ``inv(I - C @ P) @ C`` for a sample of `n` rows.

        A row's influence on the mean is its imputed values plus this matrix times its score vector.
        """
        information = _compute_information_fraction(missing_covariance, self.precision, n)
        return np.asarray(np.linalg.solve(information, missing_covariance), float)

    def compute_convergence_statistics(self) -> tuple[Array, Array]:
        """Return the correlations and the diagonal of `precision`, which EM monitors."""
        return self.correlation, self.precision.diagonal()

    def run_em_step(
        self, rows: ChunkedArray, is_covariance_known: bool, *weights: Array
    ) -> tuple[Gaussian, Array]:
        """Return the next iterate, and the `missing_covariance` under this one.

        The covariance takes an EM step, and the mean maximizes the likelihood under the current
        covariance. `weights` is at most one array of sample weights.
        """
        precision = self.precision

        def compute_sufficient_statistics(X: Array, weights: Array | None = None) -> Sums:
            weights = np.ones(len(X)) if weights is None else weights
            conditional = DenseConditional(np.isnan(X), precision)
            sqrt_weights = np.sqrt(weights)
            Z = conditional.impute(self.standardize(X))
            Z *= sqrt_weights[:, None]
            return weights.sum(), sqrt_weights @ Z, Z.T @ Z, conditional.sum_covariances(weights)

        n, d = rows.n_observed, rows.n_columns
        total_weight, *sums = rows.sum_chunks(compute_sufficient_statistics, *weights)
        offset, second_moment, missing_covariance = (total / total_weight for total in sums)
        information = _compute_information_fraction(missing_covariance, precision, n)
        mean = self.mean + self.sd * np.linalg.solve(information, offset)
        if is_covariance_known:
            return Gaussian(mean, self.covariance), missing_covariance
        covariance = second_moment + missing_covariance - np.outer(offset, offset)
        # Shrink to the diagonal as if by d^2 / n uncorrelated rows, and not at all if n >= 20 d.
        shrinkage = max(d**2 / (d**2 + n**2) - 20.0**-2, 0)
        covariance += (np.diag(covariance.diagonal()) - covariance) * shrinkage
        return Gaussian(mean, covariance * self.sd * self.sd[:, None]), missing_covariance


def fit_gaussian(
    X: Array, weights: Array, start: Gaussian, is_covariance_known: bool
) -> tuple[Gaussian, Array]:
    """Run EM from `start`, and return the fit and its `missing_covariance`."""
    rows = ChunkedArray.from_array(X)
    updated = start
    for _ in range(MAX_ITER):
        current = updated
        updated, missing_covariance = current.run_em_step(rows, is_covariance_known, weights)
        correlations, precisions = current.compute_convergence_statistics()
        updated_correlations, updated_precisions = updated.compute_convergence_statistics()
        mean_change = abs(current.standardize(updated.mean)).max()
        correlation_change = np.sqrt(np.mean((updated_correlations - correlations) ** 2))
        has_converged = max(mean_change, correlation_change) < TOLERANCE / len(X) ** 0.5
        # The residual variance of a column that the others determine keeps decreasing to 0.
        if has_converged and np.all(updated_precisions < (1 + TOLERANCE) * precisions):
            break
    return replace(current, mean=updated.mean), missing_covariance


def _compute_information_fraction(missing_covariance: Array, precision: Array, n: int) -> Array:
    """Return ``I - C @ P``, the fraction of information about the mean that is observed."""
    # Without the ridge, a column that is never observed in the sample would make this singular.
    return np.asarray((1 + RIDGE / n) * np.eye(len(precision)) - missing_covariance @ precision)
