"""Whitening: the affine map to coordinates in which the rows have mean 0 and covariance I."""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import normalize_rows
from .._data.chunked import ChunkedArray
from .._typing import Array, Mask

# An eigenvalue of the correlation matrix up to this size counts as 0: its columns are collinear up
# to the rounding error of float32 or of a text file.
RANK_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Whitening:
    """The map z = (x - mean) @ whitening_matrix, and its inverse x = mean + z @ coloring_matrix."""

    mean: Array  # Shape (n_features,).
    covariance: Array  # Shape (n_features, n_features).
    whitening_matrix: Array  # Shape (n_features, rank).
    coloring_matrix: Array  # Shape (rank, n_features).

    @classmethod
    def from_moments(
        cls, mean: Array, covariance: Array, columns: Mask | bool = True, ridge: float = 0.0
    ) -> Whitening:
        """Whiten `columns` along the eigenvectors of their correlation matrix, largest first.

        `ridge` is added to each eigenvalue. If it is 0, numerically null directions are dropped.
        """
        sd = np.sqrt(covariance.diagonal().clip(0)) * columns
        inverse_sd = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
        active = np.flatnonzero((sd > 0) | (ridge > 0))
        submatrix = covariance[np.ix_(active, active)]
        correlation = submatrix * inverse_sd[active] * inverse_sd[active, None]
        eigenvalues, eigenvectors = np.linalg.eigh(correlation)
        retained = np.flatnonzero((eigenvalues > RANK_TOLERANCE) | (ridge > 0))[::-1]
        axes = np.zeros((len(sd), len(retained)))
        axes[active] = eigenvectors[:, retained]
        axis_sd = np.sqrt(eigenvalues[retained].clip(0) + ridge)
        return cls(mean, covariance, inverse_sd[:, None] * axes / axis_sd, (axes * axis_sd).T * sd)

    @classmethod
    def from_rows(
        cls, rows: ChunkedArray, known_covariance: Array | None, columns: Mask | bool = True
    ) -> Whitening:
        """Whiten complete `rows` by `known_covariance`, or if None by their sample covariance."""
        mean, sample_covariance = rows.moments
        covariance = sample_covariance if known_covariance is None else known_covariance
        return cls.from_moments(mean, covariance, columns)

    @property
    def rank(self) -> int:
        """Number of whitened coordinates."""
        return len(self.coloring_matrix)

    def transform(self, rows: ChunkedArray) -> ChunkedArray:
        """Return a view of `rows` in whitened coordinates."""
        return rows.subtract(self.mean).project(self.whitening_matrix)

    def standardize_to_float32(self, rows: ChunkedArray) -> tuple[ChunkedArray, Array]:
        """Return standardized float32 rows, and their whitening matrix (rank, n_features)."""
        sd = np.sqrt(self.covariance.diagonal().clip(0)) * self.is_varying
        inverse_sd = np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
        standardized = rows.subtract(self.mean).scale_to_float32(inverse_sd)
        return standardized, (self.whitening_matrix.T * sd).astype(np.float32)

    @property
    def is_varying(self) -> Mask:
        """Mask of the columns that are whitened and not constant."""
        return np.asarray(self.coloring_matrix.any(axis=0))

    def compute_column_directions(self) -> Array:
        """Return each varying column's unit vector in whitened space, shape (n_varying, rank)."""
        return normalize_rows(self.coloring_matrix.T[self.is_varying])
