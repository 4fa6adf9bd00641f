"""Hermite statistics of non-normality: the projection index, and partial traces of the tensors.

Each kernel takes one chunk of whitened rows and returns sums. Z is the transposed chunk, of shape
(d, n_samples), and `directions` has shape (n_directions, d).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from .._data.arrays import apply_rowwise, iter_chunk_slices
from .._typing import Array, Index
from .histogram import COARSE_BINS_PER_SD, find_fine_bins
from .normality import BIN_CENTERS, BIN_PROBABILITIES, tabulate_orthonormal_polynomials

# The polynomials saturate where a Gaussian tail holds this many rows, plus one for each dimension.
# Otherwise a search could maximize the index by aligning a few extreme rows.
TAIL_ROWS = 10


@dataclass(frozen=True)
class HermiteIndex:
    """A projection index: the sum of the squared Hermite moments of a projection."""

    values: Array  # The polynomials h_t at the bin centers, (n_bins, n_degrees).
    derivatives: Array  # h'_t, (n_bins, n_degrees).
    curvature: Array  # E[h'_s h'_t] under N(0, 1), for the Newton step, (n_degrees, n_degrees).

    def sum_polynomials(self, bins: Index) -> Array:
        """Sum each polynomial over `bins` (n_directions, n_samples): (n_directions, n_degrees)."""
        counts = np.zeros((len(bins), len(BIN_CENTERS)), np.intp)
        for direction_counts, direction_bins in zip(counts, bins, strict=True):
            np.add.at(direction_counts, direction_bins, 1)
        return np.asarray(counts @ self.values)

    def sum_column_polynomials(self, X: Array) -> Array:
        """Sum each polynomial over each standardized column of X: (n_features, n_degrees)."""
        counts = np.zeros((X.shape[1], len(BIN_CENTERS)), np.intp)
        offsets = len(BIN_CENTERS) * np.arange(X.shape[1])
        for chunk in iter_chunk_slices(len(X), len(offsets), min_rows=1):
            bins = apply_rowwise(np.add, find_fine_bins(X[chunk], COARSE_BINS_PER_SD), offsets)
            np.add.at(counts.ravel(), bins.ravel(), 1)
        return np.asarray(counts @ self.values)

    def compute_newton_weights(self, moments: Array) -> Array:
        """Return the weights w, (n_directions, n_bins), of each direction's Newton step mean(w z).

        The step maximizes the index if the rows are Gaussian in the orthogonal complement.
        """
        curvatures = np.einsum("ks,st,kt->k", moments, self.curvature, moments)
        return np.asarray(moments / curvatures[:, None] @ self.derivatives.T)


def make_hermite_index(n: int, d: int, degrees: range) -> HermiteIndex:
    """Tabulate the index for a search over `n` rows in `d` dimensions."""
    saturation_point = -ndtri(min((TAIL_ROWS + d) / n, 0.05))
    values = tabulate_orthonormal_polynomials(degrees[-1], saturation_point)[:, degrees[0] :]
    derivatives = np.gradient(values, BIN_CENTERS, axis=0)
    return HermiteIndex(values, derivatives, (derivatives.T * BIN_PROBABILITIES) @ derivatives)


def compute_projection_bins(Z: Array, directions: Array) -> Index:
    """Return the bin index of each projected observation, (n_directions, n_samples)."""
    return find_fine_bins(directions.astype(Z.dtype) @ Z, COARSE_BINS_PER_SD)


def sum_weighted_rows(Z: Array, directions: Array, bin_weights: Array) -> Array:
    """Return sum(w z), (n_directions, d), with w looked up in each direction's `bin_weights`."""
    pairs = zip(bin_weights.astype(Z.dtype), compute_projection_bins(Z, directions), strict=True)
    row_weights = np.array([weights.take(bins, mode="wrap") for weights, bins in pairs])
    return np.asarray(row_weights @ Z.T, np.float64)


def compute_partial_traces(Z: Array, degrees: list[int]) -> tuple[Array, ...]:
    """Contract the summed Hermite tensors to shape (d,) at odd degrees and (d, d) at even ones.

    Tracing out pairs of indices of the Hermite tensor (Definition B.10) leaves, up to a factor,
    L_k^(d/2)(|z|^2 / 2) z at degree 2k + 1 and the traceless part of L_k^(d/2+1)(|z|^2 / 2) z z'
    at degree 2k + 2, where L is a Laguerre polynomial. Like the left singular vectors of
    Algorithm 1, both align with a hidden direction, at a cost of O(n d^2) for any degree.
    """
    d = len(Z)
    # To bound the influence of one row, its norm is capped at sqrt(d) + 4 in the weights.
    half_squared_norms = np.minimum(np.einsum("ij,ij->j", Z, Z), (d**0.5 + 4) ** 2) / 2
    odd_traces = np.array(_evaluate_laguerre(half_squared_norms, d / 2, max(degrees) // 2)) @ Z.T
    traces = []
    for t in degrees:
        if t % 2:
            trace = odd_traces[t // 2]
        else:
            k = t // 2 - 1
            trace = (Z * _evaluate_laguerre(half_squared_norms, d / 2 + 1, k)[k]) @ Z.T
            trace.flat[:: d + 1] -= np.trace(trace) / d
        traces.append(trace.astype(np.float64))
    return tuple(traces)


def _evaluate_laguerre(x: Array, alpha: float, degree: int) -> list[Array]:
    """Return L_0 to L_degree by their recurrence; scipy's ufunc is ten times slower."""
    terms = [np.ones_like(x), 1 + alpha - x]
    for k in range(1, degree):
        terms.append(((2 * k + 1 + alpha - x) * terms[k] - (k + alpha) * terms[k - 1]) / (k + 1))
    return terms
