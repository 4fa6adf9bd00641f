"""Combine univariate estimates over a cover of the unit sphere (Theorem D.5).

Each direction u gives a slab of means |u . mu - mu_u| <= r_u, and the estimate is

    argmin_mu max_u |u . mu - mu_u| / r_u.

Z holds whitened rows, and `directions` has shape (n_directions, d).
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.optimize import linprog
from scipy.special import ndtr, ndtri

from .._data.chunked import ChunkedArray
from .._typing import Array, Mask
from .histogram import DEFAULT_BIN_WIDTH, compute_binned_quantile, count_fine_bins
from .joint_check import find_rejected_thresholds
from .univariate import (
    MIN_ROWS,
    UnivariateAssumptions,
    UnivariateFit,
    fit_correction,
    fit_univariate,
)

# Each chunk allocates 65,536 fine bins for each direction, so it has at least this many rows.
MIN_CHUNK_ROWS = 2**16
# A size limit: the quantile estimator holds 2 d^2 arrays of fine bins, 150 MB at this d.
MAX_QUANTILE_COLUMNS = 12
# A column contributes to a direction if its loading exceeds this fraction of the largest.
MIN_RELATIVE_LOADING = 0.3


@dataclass(frozen=True)
class CoverFit:
    """The population, in coordinates where the observed rows have mean 0 and covariance I."""

    mean: Array  # (d,)
    covariance: Array  # (d, d)
    epsilon: float
    univariate_fits: list[UnivariateFit]  # One for each axis.


def fit_cover(Z: ChunkedArray, assumptions: UnivariateAssumptions) -> CoverFit:
    """Estimate the population. An axis that fails the model check keeps its observed mean."""
    d = Z.n_columns
    axes = np.eye(d)
    assumptions = replace(assumptions, n_tests=d)
    axis_counts = _count_projections(Z, axes)
    corrections = [fit_correction(counts, assumptions) for counts in axis_counts]
    for k in find_rejected_thresholds(Z, [fit for fit, _ in corrections]):
        corrections[k] = fit_correction(
            axis_counts[k], replace(assumptions, allows_threshold=False)
        )
    axis_fits = [fit for fit, _ in corrections]
    weight = max(axis_weight for _, axis_weight in corrections)
    epsilon = max(fit.epsilon for fit in axis_fits if fit.histogram or not weight)
    if not weight:
        return CoverFit(np.zeros(d), axes, epsilon, axis_fits)
    basis = axes[[fit.is_gaussian for fit in axis_fits]]
    directions = np.eye(len(basis))
    fits = [fit for fit in axis_fits if fit.is_gaussian]
    uses_threshold = assumptions.strategy == "adaptive" and any(fit.threshold_fit for fit in fits)
    if assumptions.is_minimax and len(basis) > 1 and not uses_threshold:
        cover = build_sphere_cover(len(basis), _get_cover_angle(assumptions))
        assumptions = replace(assumptions, epsilon=epsilon, n_tests=len(cover))
        if assumptions.strategy == "adaptive":  # No threshold has passed the joint check.
            assumptions = replace(assumptions, strategy="minimax")
        histograms = map(assumptions.make_histogram, _count_projections(Z, cover @ basis))
        cover_fits = [fit_univariate(histogram, assumptions) for histogram in histograms]
        is_corrected = [fit.histogram is not None for fit in cover_fits]
        if np.linalg.matrix_rank(cover * np.c_[is_corrected]) == len(basis):
            directions = cover[is_corrected]
            fits = [fit for fit in cover_fits if fit.histogram]
            epsilon = max(fit.epsilon for fit in fits)
    mean = weight * compute_slab_center(directions, fits) @ basis
    excess_covariance = fit_covariance_to_projections(directions, fits) - np.eye(len(basis))
    return CoverFit(mean, axes + weight * basis.T @ excess_covariance @ basis, epsilon, axis_fits)


def fit_quantiles(Z: ChunkedArray, assumptions: UnivariateAssumptions) -> CoverFit:
    """Apply Theorem D.1's quantile estimator along each direction; if multivariate, both tails."""
    d = Z.n_columns
    n = Z.n_observed
    epsilon = assumptions.compute_initial_epsilon(n)
    directions = build_sphere_cover(d, _get_cover_angle(assumptions))
    directions = directions if assumptions.n_tests == 1 else np.vstack([directions, -directions])
    t = max(-ndtri(min(MIN_ROWS / n, 0.5)), 0)
    if assumptions.delta is not None and epsilon < 1:
        t = min(t, -np.log1p(-epsilon) / assumptions.delta)
    fits = [
        UnivariateFit(epsilon, mean=compute_binned_quantile(counts, ndtr(-t)) + t, half_width=1)
        for counts in _count_projections(Z, directions)
    ]
    mean = compute_slab_center(directions, fits)
    return CoverFit(mean * (n >= MIN_ROWS), np.eye(d), epsilon, [UnivariateFit(epsilon)] * d)


def _get_cover_angle(assumptions: UnivariateAssumptions) -> float:
    """Return the angle between adjacent directions of the cover, in radians."""
    return float(np.clip(assumptions.delta or DEFAULT_BIN_WIDTH, 0.1, np.pi / 4))


def _count_projections(Z: ChunkedArray, directions: Array) -> tuple[Array, ...]:
    """Return the fine-bin counts of the projection of Z on each direction."""
    return Z.sum_chunks(
        lambda X: tuple(count_fine_bins(X.dot(v)) for v in directions), min_rows=MIN_CHUNK_ROWS
    )


def build_sphere_cover(d: int, angle: float) -> Array:
    """Return unit vectors `angle` apart if `d` is 2; otherwise the axes and their diagonals."""
    if d == 2:
        angles = np.linspace(0, np.pi, 2 * int(np.ceil(np.pi / 2 / angle - 0.5)), endpoint=False)
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)
    axes = np.eye(d)
    diagonals = [(a + sign * b) / np.sqrt(2) for a, b in combinations(axes, 2) for sign in (1, -1)]
    return np.array([*axes, *diagonals])


def compute_slab_center(directions: Array, fits: list[UnivariateFit]) -> Array:
    """Return the point (d,) that minimizes the largest distance to a slab's center, in widths."""
    centers = np.array([fit.mean for fit in fits])
    if len(fits) == 1:
        return np.asarray(centers * directions[0])
    half_widths = np.array([[fit.half_width] for fit in fits]).clip(1e-6)
    d = directions.shape[1]
    constraints = np.block([[directions, -half_widths], [-directions, -half_widths]])
    result = linprog(np.eye(d + 1)[d], constraints, np.r_[centers, -centers], bounds=(None, None))
    if not result.success:
        raise RuntimeError(f"The linear program over the cover failed: {result.message}")
    return np.asarray(result.x)[:d]


def fit_covariance_to_projections(directions: Array, fits: list[UnivariateFit]) -> Array:
    """Return the least-squares covariance (d, d) given the variance along each direction."""
    d = directions.shape[1]
    design = np.einsum("ki,kj->kij", directions, directions).reshape(-1, d * d)
    covariance = np.linalg.lstsq(design, np.square([fit.sd for fit in fits]))[0].reshape(d, d)
    variances, axes = np.linalg.eigh(covariance)
    # Clipping the eigenvalues keeps it positive definite for any projected variances.
    return np.asarray(axes * variances.clip(min(fit.sd for fit in fits) ** 2 / 2) @ axes.T)


def find_contributing_columns(weights: Array, covariance: Array) -> Mask:
    """Flag the columns with a large loading in any row of `weights` (n_directions, n_features)."""
    loadings = abs(weights) * np.sqrt(covariance.diagonal().clip(0))
    is_large = loadings > MIN_RELATIVE_LOADING * loadings.max(axis=1, keepdims=True)
    return np.asarray(is_large.any(axis=0))


def map_thresholds_to_columns(
    weights: Array, center: Array, covariance: Array, thresholds: Array
) -> Array:
    """Convert `thresholds` on ``weights @ (x - center)`` to thresholds on columns, (n_features,).

    Columns that contribute to a threshold on a linear combination get infinity, the others NaN.
    """
    column_thresholds = np.full(len(center), np.nan)
    for k in np.flatnonzero(~np.isnan(thresholds)):
        is_contributing = find_contributing_columns(weights[[k]], covariance)
        j = is_contributing.argmax()
        ratio = weights[k, j] ** 2 * covariance[j, j] / (weights[k] @ covariance @ weights[k])
        if is_contributing.sum() == 1 and abs(ratio - 1) < 0.01:  # Column j has all the variance.
            column_thresholds[j] = center[j] + thresholds[k] / weights[k, j]
        else:
            column_thresholds[is_contributing] = np.inf
    return column_thresholds
