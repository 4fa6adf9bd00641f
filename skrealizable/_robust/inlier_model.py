"""Gaussian inlier models, grown from a center by adding the points within an outlier threshold."""

from dataclasses import dataclass, replace

import numpy as np

from .._data.arrays import apply_rowwise, compute_row_norms, normalize_rows
from .._gaussian.whitening import Whitening
from .._typing import Array, Index, Mask
from .projections import MIN_ROWS_PER_COLUMN
from .robust_scale import compute_norm_scale, compute_outlier_threshold

# Iteration limit. Each iteration triples the radius, and a heavy tail never fully converges.
MAX_ITER = 8


@dataclass(frozen=True)
class ColumnInlierModel:
    """The marginal inlier distribution of each column."""

    center: Array  # The inliers' means, (n_features,).
    sd: Array  # The inliers' sds, (n_features,); 0 if half of the inliers are tied.
    threshold: float  # The largest standard score of an inlier.

    @property
    def inverse_sd(self) -> Array:
        """The reciprocal of `sd`, or 0 for a constant column."""
        return 1 / np.where(self.sd > 0, self.sd, np.inf)

    def compute_distances(self, X: Array) -> Array:
        """Return the absolute standard score of each entry of `X`."""
        Z = X - self.center
        Z *= self.inverse_sd
        return np.abs(Z, out=Z)


@dataclass(frozen=True)
class RowInlierModel:
    """The joint inlier distribution of the rows, in whitened coordinates.

    In high dimension an outlier cluster can be well separated along its own direction and yet have
    almost the inliers' norm, so distance is also measured along the `outlier_directions`.
    """

    center: Array  # The inliers' mean, (n_features,).
    whitener: Array  # A matrix; or its diagonal, if too few rows exist to estimate correlations.
    outlier_directions: Array  # Unit vectors in whitened coordinates, (n_directions, n_features).
    typical_norm: float = 0.0  # Location of the norms of the whitened inliers.
    norm_sd: float = 1.0  # Scale of those norms.

    def to_standardized(self, column_model: ColumnInlierModel) -> RowInlierModel:
        """Return the equivalent model for float32 rows that `column_model` has standardized."""
        center = (self.center - column_model.center) * column_model.inverse_sd
        return replace(
            self,
            center=center.astype(np.float32),
            whitener=(self.whitener.T * column_model.sd).T.astype(np.float32),
            outlier_directions=self.outlier_directions.astype(np.float32),
        )

    def whiten_rows(self, X: Array) -> Array:
        """Return the whitened coordinates of `X`."""
        Z = apply_rowwise(np.subtract, X.copy(), self.center)
        return np.asarray(Z * self.whitener if self.whitener.ndim == 1 else Z @ self.whitener)

    def compute_distances(self, X: Array) -> Array:
        """Return each row's standardized norm, or its outlier projection if larger: (n, 1)."""
        Z = self.whiten_rows(X)
        distances = (compute_row_norms(Z) - self.typical_norm) / self.norm_sd
        for direction in self.outlier_directions:
            distances = np.fmax(distances, Z @ direction)
        return np.asarray(distances[:, None])

    def project_on_principal_axis(self, X: Array, row_mask: Mask) -> Array:
        """Project the whitened `X` on the axis along which most rows in `row_mask` lie: (n,)."""
        Z = self.whiten_rows(X)
        directions = np.nan_to_num(normalize_rows(Z[row_mask]))
        return np.asarray(Z @ np.linalg.eigh(directions.T @ directions)[1][:, -1])

    def convert_radius_to_distance(self, radius: float) -> float:
        """Return the distance of a typical row that is moved by `radius` whitened units."""
        excess_norm = np.hypot(radius, self.typical_norm) - self.typical_norm
        return float(max(excess_norm / self.norm_sd, radius))


def fit_column_inliers(
    X: Array, center: Array, min_proportion: float, n_samples: int
) -> ColumnInlierModel:
    """Grow each column's inliers from the `min_proportion` of its values nearest to `center`.

    `X` is a subsample of `n_samples` rows; that total sets the outlier threshold.
    """
    columns = np.ascontiguousarray(X.T)
    d = len(columns)
    threshold = compute_outlier_threshold(n_samples)
    deviations = np.sort(abs(columns - center[:, None]), axis=1)
    last_indices = (np.count_nonzero(~np.isnan(deviations), axis=1) - 1).clip(0)
    # Rounded values could make the initial inliers constant, so they extend past the first ties.
    first_untied = np.count_nonzero(deviations <= deviations[:, :1], axis=1)
    radius_indices = np.maximum(_count_initial_inliers(last_indices, min_proportion), first_untied)
    radii = deviations[np.arange(d), radius_indices.clip(max=last_indices)]
    inlier_counts = np.zeros(d)
    center = center.copy()
    sd = np.zeros(d)
    active = np.arange(d)  # Indices of the columns that have not converged.
    for _ in range(MAX_ITER):
        centered = columns[active] - center[active, None]
        is_inlier = abs(centered) <= radii[active, None]
        centered = np.where(is_inlier, centered, 0)
        active_counts = np.count_nonzero(is_inlier, axis=1).clip(1)
        offset = centered.sum(axis=1) / active_counts
        variance = np.einsum("ij,ij->i", centered, centered) / active_counts - offset**2
        center[active] += offset
        sd[active] = np.sqrt(variance.clip(0))
        has_grown = active_counts > inlier_counts[active]
        radii = threshold * sd
        inlier_counts[active] = active_counts
        active = active[has_grown & (active_counts <= last_indices[active])]
        if not len(active):
            break
    nearest_indices = np.nan_to_num(abs(columns - center[:, None]), nan=np.inf).argmin(axis=1)
    nearest_values = np.take_along_axis(columns, nearest_indices[:, None], 1)
    tie_counts = np.count_nonzero(columns == nearest_values, axis=1)
    return ColumnInlierModel(center, np.where(2 * tie_counts < inlier_counts, sd, 0), threshold)


def fit_row_inliers(
    X: Array,
    center: Array,
    column_model: ColumnInlierModel,
    candidates: Array,
    min_proportion: float,
) -> RowInlierModel:
    """Grow the inliers from the `min_proportion` of the complete rows `X` nearest to `center`.

    Distant `candidates`, means of shape (n_candidates, n_features), give the outlier directions.
    """
    n, d = X.shape
    inverse_sd = column_model.inverse_sd
    order = np.argsort(compute_row_norms((X - center) * inverse_sd))
    inliers = X[order[: _count_initial_inliers(n, min_proportion) + 1]]
    for _ in range(MAX_ITER):
        center = inliers.mean(axis=0)
        whitener = inverse_sd
        n_inliers = len(inliers)
        if n_inliers >= MIN_ROWS_PER_COLUMN * d:
            centered = inliers - center
            covariance = centered.T @ centered / n_inliers
            # The ridge keeps duplicated columns and noisy small eigenvalues from dominating.
            ridge = d / n_inliers
            whitener = Whitening.from_moments(
                center, covariance, inverse_sd > 0, ridge
            ).whitening_matrix
        model = RowInlierModel(center, whitener, outlier_directions=X[:0])
        norms = compute_row_norms(model.whiten_rows(inliers))
        outlier_mean = center + (X - center).sum(axis=0) / max(n - n_inliers, 1)
        offsets = model.whiten_rows(np.vstack([candidates, outlier_mean]))
        directions = normalize_rows(offsets[compute_row_norms(offsets) > column_model.threshold])
        model = RowInlierModel(center, whitener, directions, *compute_norm_scale(norms))
        inliers = X[np.flatnonzero(model.compute_distances(X) <= column_model.threshold)]
        if len(inliers) <= 1.005 * n_inliers:
            break
    return model


def _count_initial_inliers(n: Index | int, min_proportion: float) -> Index:
    """Return how many of `n` points start as inliers. Under 20 could stall at a random spacing."""
    return np.asarray(np.maximum(min_proportion * n, np.minimum(n / 2, 20)), np.intp)
