"""Directions on which to project the rows, and scores for splitting a projection in two."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, ndtri

from .._data.arrays import compute_row_norms, normalize_rows
from .._data.subsampling import subsample_rows
from .._typing import Array

# Leading eigenvectors to search. With a strong common factor, clusters can separate on a later one.
N_EIGENVECTORS = 4
# Power iterations on twice that many vectors: enough for an eigenvalue 1.5 times the others.
N_POWER_ITERATIONS = 6
# Up to this many columns, forming Z'Z once is cheaper than the iterations' passes over Z.
MAX_GRAM_COLUMNS = 256
# Fixed-point iterations on the skewness. From a poor start, a cluster's direction needs several.
N_SKEWNESS_ITERATIONS = 8
# With fewer rows per column than this, whitening and skewness maximization fit only noise.
MIN_ROWS_PER_COLUMN = 8
# The log-likelihood gain that indicates bimodality: a total that noise does not attain, plus a
# term per row. The gain per row is 0 for uniform data, and 0.15 for equal clusters 4 sd apart.
MIN_GAIN, MIN_GAIN_PER_ROW = 8.0, 0.08
# The excess gain that indicates two clusters: equal clusters 3 sd apart have 0.33, uniform data
# 0.37. Sampling noise gives at most about EXCESS_GAIN_NOISE / sqrt(n).
MIN_EXCESS_GAIN, EXCESS_GAIN_NOISE = 0.15, 2.5


def compute_top_eigenpairs(Z: Array) -> tuple[Array, Array]:
    """Return the k largest covariance eigenvalues of centered `Z`, and their (k, d) eigenvectors.

    The cost is O(n d). At these sizes scikit-learn's randomized_svd is at least ten times slower.
    """
    n, d = Z.shape
    gram = Z.T @ Z if d <= min(n, MAX_GRAM_COLUMNS) else None

    def apply_gram(vectors: Array) -> Array:
        return Z.T @ (Z @ vectors) if gram is None else gram @ vectors

    basis = np.eye(d, dtype=Z.dtype)
    if d > 8 * N_EIGENVECTORS:
        basis = subsample_rows(Z, 2 * N_EIGENVECTORS).T
        for _ in range(N_POWER_ITERATIONS):
            basis = np.linalg.qr(apply_gram(basis))[0]
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ apply_gram(basis) / n)
    top_indices = np.flatnonzero(eigenvalues > 1e-5 * eigenvalues[-1])[::-1][:N_EIGENVECTORS]
    return eigenvalues[top_indices], (basis @ eigenvectors[:, top_indices]).T


def find_skewed_direction(Z: Array) -> Array:
    """Maximize the skewness of centered, spherical `Z`. It shows clusters that variance misses."""
    projection = compute_row_norms(Z)
    for _ in range(N_SKEWNESS_ITERATIONS):
        direction = normalize_rows((projection**2 @ Z)[None])[0]
        projection = Z @ direction
    return np.asarray(direction)


def compute_noise_eigenvalue(n: int, d: int) -> float:
    """Return the top covariance eigenvalue of `n` standard Gaussian rows in `d` dimensions."""
    return float((1 + np.sqrt(d / n)) ** 2)


@dataclass(frozen=True)
class SplitScores:
    """The scores of every split of each projection. Split k has k + 1 rows below it."""

    sorted_projections: Array  # (n_projections, n_samples)
    proportions: Array  # Proportion of the rows below each split, (n_samples - 1,).
    log_sd_ratios: Array  # log(total sd / pooled within-side sd), (n_projections, n_samples - 1).

    def compute_gain(self, penalty: float = 1.0) -> Array:
        """Return `log_sd_ratios` minus `penalty` times the entropy of each split.

        With `penalty=1` this is the log-likelihood gain per row of two Gaussians over one.
        """
        entropies = entr(self.proportions) + entr(1 - self.proportions)
        return np.asarray(self.log_sd_ratios - penalty * entropies)

    def is_bimodal(self) -> bool:
        """Return whether the gain of some split indicates two separated clusters."""
        n = self.sorted_projections.shape[1]
        return bool(self.compute_gain().max() > MIN_GAIN_PER_ROW + MIN_GAIN / n)

    def compute_excess_gain(self) -> Array:
        """Return each split's log variance ratio minus a Gaussian's and a margin for noise."""
        p = self.proportions
        balance = p * (1 - p)
        log_gaussian_within = np.log1p(-np.exp(-(ndtri(p) ** 2)) / (2 * np.pi * balance))
        noise = EXCESS_GAIN_NOISE / np.sqrt(len(p) + 1)
        margin = np.maximum(MIN_EXCESS_GAIN * np.sqrt(4 * balance), noise)
        return np.asarray(2 * self.log_sd_ratios + log_gaussian_within - margin)


def score_splits(projections: Array) -> SplitScores:
    """Score the splits of `projections`, (n_projections, n_samples). Ties are never split."""
    n = projections.shape[1]
    sorted_values = np.sort(projections, axis=1).astype(np.float64)
    centered = sorted_values - sorted_values.mean(axis=1, keepdims=True)
    proportions = np.arange(1, n) / n
    total_squares = np.einsum("ij,ij->i", centered, centered)[:, None].clip(1e-300)
    between_squares = centered.cumsum(axis=1)[:, :-1] ** 2 / (n * proportions * (1 - proportions))
    log_sd_ratios = np.log((1 - between_squares / total_squares).clip(1e-12)) / -2
    log_sd_ratios[sorted_values[:, 1:] == sorted_values[:, :-1]] = -np.inf
    return SplitScores(sorted_values, proportions, log_sd_ratios)
