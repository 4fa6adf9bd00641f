"""An orthonormal basis for the column space of a design matrix, which may be rank deficient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._data.arrays import iter_chunk_slices
from .._data.chunked import check_finite_moments, sum_tuples
from .._typing import Array
from .whitening import RANK_TOLERANCE

# A singular value of the standardized design matrix up to this size counts as 0.
COLLINEARITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class OrthonormalBasis:
    """Columns that span the design matrix and are orthonormal under the sample weights.

    The coefficients are the slopes, then the intercept. As in scikit-learn, collinear columns get
    the minimum-norm slopes.
    """

    columns: Array  # Shape (n_samples, rank).
    coefficient_map: Array  # Maps basis coordinates to coefficients, shape (n_coefficients, rank).
    scaling: Array  # Standardizes a contrast, shape (n_coefficients, n_coefficients).
    null_space: Array  # In standardized coordinates, shape (n_coefficients, nullity).

    @classmethod
    def from_array(cls, X: Array, weights: Array, fit_intercept: bool) -> OrthonormalBasis:
        """Factorize the weighted `X`, one chunk at a time."""
        n, d = X.shape
        total_weight = weights.sum()
        chunks = list(iter_chunk_slices(n, d))
        # Centering on one row makes a constant column exactly 0.
        origin = X[weights.argmax()].astype(float) if fit_intercept else np.zeros(d)
        is_weighted = np.ptp(weights) > 0
        sqrt_weights = np.sqrt(weights)[:, None] if is_weighted else weights[0] ** 0.5

        def iter_weighted_chunks(center: Array) -> Iterator[Array]:
            for chunk in chunks:
                Z = X[chunk] - center
                yield np.multiply(Z, sqrt_weights[chunk] if is_weighted else sqrt_weights, out=Z)

        column_sums, gram = sum_tuples(
            (np.sqrt(weights[chunk]) @ Z, Z.T @ Z)
            for chunk, Z in zip(chunks, iter_weighted_chunks(origin), strict=True)
        )
        offset = column_sums / total_weight if fit_intercept else np.zeros(d)
        mean = origin + offset
        gram_scale = np.sqrt(check_finite_moments(gram).diagonal()).clip(1e-300)
        centered_gram = gram - total_weight * np.outer(offset, offset)
        eigenvalues, eigenvectors = np.linalg.eigh(centered_gram / gram_scale / gram_scale[:, None])
        # R.T @ R equals centered_gram.
        if eigenvalues[0] > RANK_TOLERANCE:
            R = (eigenvectors * np.sqrt(eigenvalues)).T * gram_scale
        else:  # The Gram matrix is too imprecise to distinguish near from exact collinearity.
            chunk_factors = (np.linalg.qr(Z, "r") for Z in iter_weighted_chunks(mean))
            R = np.vstack([np.zeros((d, d)), *chunk_factors])
        norms = np.linalg.norm(R, axis=0)
        norms[norms == 0] = 1
        _, singular_values, Vt = np.linalg.svd(R / norms, full_matrices=False)
        is_nonzero = singular_values > COLLINEARITY_TOLERANCE
        whitening_matrix = (Vt[is_nonzero] / singular_values[is_nonzero, None] / norms).T
        null_space = Vt[~is_nonzero].T
        # Projecting out the null space, in the units of X, gives the minimum-norm slopes.
        thresholded = np.where(abs(null_space) > COLLINEARITY_TOLERANCE, null_space, 0)
        Q = np.linalg.qr(thresholded / norms[:, None])[0]
        coefficient_map = whitening_matrix - Q @ (Q.T @ whitening_matrix)
        scaling = np.diag(1 / norms)
        rank = whitening_matrix.shape[1]
        columns = np.empty((n, rank + fit_intercept))
        for chunk in chunks:
            columns[chunk, :rank] = (X[chunk] - mean) @ whitening_matrix
            columns[chunk, rank:] = total_weight**-0.5
        if fit_intercept:
            coefficient_map, scaling = (
                np.block([[matrix, np.zeros((d, 1))], [-mean @ matrix, total_weight**-0.5]])
                for matrix in (coefficient_map, scaling)
            )
            null_space = np.pad(null_space, ((0, 1), (0, 0)))
        return cls(columns, coefficient_map, scaling, null_space)

    def is_estimable(self, contrast: Array) -> bool:
        """Return whether ``contrast @ coefficients`` is the same for all least-squares fits."""
        return is_orthogonal(contrast @ self.scaling, self.null_space)


def is_orthogonal(vector: Array, directions: Array) -> bool:
    """Return whether `vector` is numerically orthogonal to the orthonormal columns `directions`."""
    return bool(np.linalg.norm(vector @ directions) <= 1e-6 * np.linalg.norm(vector))
