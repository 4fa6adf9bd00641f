"""Linear relations among the inliers' columns: the low-variance axes of their correlation matrix.

The ridge of the inlier region hides these axes, and a few rows far from a relation hide it from the
sample covariance. Concentration steps recover it: each refits the moments to the rows with the
smallest residuals, as for the minimum covariance determinant. Reweighting steps then add the rows
within INLIER_THRESHOLD, and the threshold extends over a long tail as that of the region does.

A hot-deck donor's value does not satisfy a relation. Missing values are therefore replaced by their
conditional means, and each step is also an EM step.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._data.arrays import compute_row_norms
from .._data.subsampling import subsample_rows
from .._gaussian.conditional import DenseConditional
from .._typing import Array, Mask
from .projections import MIN_ROWS_PER_COLUMN
from .region import (
    CORRELATION_RIDGE,
    INLIER_THRESHOLD,
    MAX_ITER,
    MAX_SHELL_PROPORTION,
    extend_threshold,
)
from .robust_scale import compute_column_medians

# Added to each eigenvalue: a residual of 1% of the columns' sd is ordinary in an exact relation.
RELATION_RIDGE = 1e-4
# A concentration step retains this proportion of the rows. It uses the axes up to this variance,
# because outliers inflate the variance of a relation.
SUPPORT_PROPORTION, MAX_CANDIDATE_VARIANCE = 0.75, 0.5
# Errors grow with a row's magnitude, so a residual is relative beyond this RMS on the other axes.
RELATIVE_ERROR_MAGNITUDE = 1.5
# The median whitened residual of an exact relation is below this. A Gaussian's is 0.67.
MAX_EXACT_RESIDUAL = 0.4
# Concentration has converged when no eigenvalue decreases by this proportion.
TOLERANCE = 0.2
# Size limits: the subsample, and the missing values in a row, of which m cost an m x m inverse.
SAMPLE_ROWS, MAX_MISSING_VALUES = 2048, 16


@dataclass(frozen=True)
class LinearRelations:
    """A Gaussian model of the inliers, whose first `n_relations` whitened axes are residuals."""

    center: Array  # (n_features,)
    whitener: Array  # Its columns are in ascending order of variance, (n_features, n_features).
    n_relations: int
    threshold: float = INLIER_THRESHOLD  # The largest distance of an inlier.

    def condition(self, is_missing: Mask) -> DenseConditional:
        """Return the conditional distribution of the missing values of centered rows."""
        return DenseConditional(is_missing, self.whitener @ self.whitener.T)

    def impute(self, X: Array) -> Array:
        """Return `X` with conditional means in the rows that have few enough missing values."""
        missing_counts = np.count_nonzero(np.isnan(X), axis=1)
        indices = np.flatnonzero((missing_counts > 0) & (missing_counts <= MAX_MISSING_VALUES))
        if not len(indices):
            return X
        imputed = X.copy()
        centered = X[indices] - self.center
        imputed[indices] = self.center + self.condition(np.isnan(centered)).impute(centered)
        return imputed

    def compute_distances(self, X: Array) -> Array:
        """Return the norm of each row's residuals, in sd above the typical norm; NaN if missing."""
        whitened = (X - self.center) @ self.whitener
        residuals, positions = np.hsplit(whitened, [self.n_relations])
        magnitudes = compute_row_norms(positions) / max(positions.shape[1], 1) ** 0.5
        norms = compute_row_norms(residuals) / np.maximum(magnitudes / RELATIVE_ERROR_MAGNITUDE, 1)
        return np.asarray(norms - self.n_relations**0.5)


def fit_linear_relations(X: Array, imputed: Array) -> LinearRelations | None:
    """Return the relations among the rows `X`, or None if there are none or too few rows.

    `imputed` is `X` with initial values in place of NaN, in the units of `fit_inlier_region`.
    """
    n, d = X.shape
    min_rows = MIN_ROWS_PER_COLUMN * d
    if d < 2 or n < min_rows:
        return None
    # EM converges slowly unless most rows observe a relation, so use the most complete eighth.
    missing_counts = np.count_nonzero(np.isnan(X), axis=1)
    max_missing = np.sort(missing_counts)[max(min_rows, n // 8) - 1]
    if max_missing > MAX_MISSING_VALUES:
        return None
    indices = subsample_rows(np.flatnonzero(missing_counts <= max_missing), SAMPLE_ROWS + min_rows)
    Z, is_missing = imputed[indices], np.isnan(X[indices])
    sd = imputed.std(axis=0).clip(1)
    if not max_missing and not _has_candidate_axis(Z / sd):
        return None
    nugget = np.diag(RELATION_RIDGE * sd**2 + _compute_rounding_variances(Z))
    conditional = None

    def run_em_step(is_inlier: Mask, max_variance: float) -> tuple[LinearRelations, Array]:
        """Fit the relations to `Z[is_inlier]`, re-impute `Z`, and also return the eigenvalues."""
        nonlocal conditional
        inliers = Z[is_inlier]
        center = inliers.mean(axis=0)
        inliers -= center
        covariance = inliers.T @ inliers / len(inliers) + nugget
        if conditional:
            covariance += conditional.sum_covariances(is_inlier / len(inliers))
        variances, axes = np.linalg.eigh(covariance / np.outer(sd, sd))
        n_relations = max(int(np.count_nonzero(variances < max_variance)), 1)
        relations = LinearRelations(center, axes / np.outer(sd, variances**0.5), n_relations)
        if max_missing:
            conditional = relations.condition(is_missing)
            Z[:] = center + conditional.impute(Z - center)
        return relations, variances

    is_inlier = np.ones(len(Z), bool)
    previous_variances = np.full(d, np.inf)
    for _ in range(MAX_ITER):
        relations, variances = run_em_step(is_inlier, MAX_CANDIDATE_VARIANCE)
        if np.all(variances > (1 - TOLERANCE) * previous_variances):
            break
        distances = relations.compute_distances(Z)
        is_inlier = distances <= np.quantile(distances, SUPPORT_PROPORTION)
        previous_variances = variances
    for _ in range(MAX_ITER):
        relations, variances = run_em_step(is_inlier, CORRELATION_RIDGE)
        if variances[0] >= CORRELATION_RIDGE:
            return None
        distances = relations.compute_distances(Z)
        is_inside = (distances <= INLIER_THRESHOLD) | _has_branch(relations, Z, distances)
        if is_inlier[is_inside].all():
            break
        is_inlier |= is_inside
    return replace(relations, threshold=extend_threshold(distances))


def _has_candidate_axis(X: Array) -> bool:
    """Return whether the standardized `X` has an eigenvalue well below those of sampling noise."""
    n, d = X.shape
    correlation = np.cov(X.T)
    np.fill_diagonal(correlation, 1)
    noise_eigenvalue = (1 - np.sqrt(d / n)) ** 2
    return bool(np.linalg.eigvalsh(correlation)[0] < MAX_CANDIDATE_VARIANCE * noise_eigenvalue)


def _compute_rounding_variances(X: Array) -> Array:
    """Return the squared proportion of ties at each column's median.

    In units of the median absolute deviation this approximates step^2 / 12 for a rounded column.
    It approaches step^2 for an indicator, so two indicators that rarely differ are no relation.
    """
    deviations = abs(X - compute_column_medians(X))
    return np.asarray(np.mean(deviations == deviations.min(axis=0), axis=0) ** 2)


def _has_branch(relations: LinearRelations, X: Array, distances: Array) -> bool:
    """Return whether the rows beyond INLIER_THRESHOLD are a branch of a piecewise-linear column.

    Such a column, for example a maximum, satisfies a relation exactly in most rows. It leaves the
    relation in many others, on one side and without a gap. Outliers fail one of these conditions.
    """
    is_outside = distances > INLIER_THRESHOLD
    if is_outside.mean() <= MAX_SHELL_PROPORTION:
        return False
    residuals = (X - relations.center) @ relations.whitener[:, : relations.n_relations]
    norms = compute_row_norms(residuals)
    is_exact = np.median(norms) < MAX_EXACT_RESIDUAL * relations.n_relations**0.5
    is_one_sided = 2 * np.linalg.norm(residuals[is_outside].mean(axis=0)) > norms[is_outside].mean()
    is_adjacent = np.quantile(distances[is_outside], MAX_SHELL_PROPORTION) < 2 * INLIER_THRESHOLD
    return bool(is_exact and is_one_sided and is_adjacent)
