"""Projection pursuit for the hyperplane that best divides a component's rows into two clusters.

Classes that share a dominant factor, such as body size, differ along a direction of low variance,
which a split along the principal axis misses. On whitened rows u, the iteration

    w <- E[u tanh(2 w'u)],  normalized,

ascends E[log cosh(2 w'u)], the contrast function of FastICA, which is large if w'u is bimodal.
"""

import numpy as np

from .._data.arrays import compute_row_norms, normalize_rows
from .._data.subsampling import subsample_rows
from .._robust.projections import score_splits
from .._robust.robust_scale import clip_row_norms
from .._typing import Array

# Size limits: the rows used, and the iterations from each initial direction.
MAX_PURSUIT_ROWS, N_PURSUIT_ITERATIONS = 1024, 10
# Each side has at least this proportion of the rows; otherwise a heavy tail would be split off.
MIN_SIDE_PROPORTION = 0.1
# Added to the covariance of the whitened rows, which is singular if columns are collinear.
WHITENING_RIDGE = 1e-3


def find_bimodal_split(residuals: Array, scale_matrix: Array) -> tuple[Array, float] | None:
    """Return a direction, (d,), and a threshold that split a component's centered rows, (n, d).

    The search starts from the principal axes, the columns and the eigenvectors of the kurtosis
    matrix. The split whose variance reduction most exceeds a Gaussian's is selected; None
    if that excess is within sampling noise.
    """
    residuals = subsample_rows(residuals, MAX_PURSUIT_ROWS)
    n, d = residuals.shape
    variances, axes = np.linalg.eigh(scale_matrix)
    scaling = axes / np.sqrt(variances.clip(1e-15 * variances[-1]))
    Y = residuals @ scaling
    Y = clip_row_norms(Y, compute_row_norms(Y))
    Y -= Y.mean(axis=0)
    # The scale matrix is shrunk toward the other components', so it does not whiten exactly.
    cholesky = np.linalg.cholesky(Y.T @ Y / n + WHITENING_RIDGE * np.eye(d))
    whitening = np.linalg.inv(cholesky).T
    U = (Y @ whitening).astype(np.float32)
    kurtosis_axes = np.linalg.eigh((U.T * compute_row_norms(U) ** 2) @ U)[1].T
    directions = np.vstack([cholesky, axes * np.sqrt(variances.clip(0)) @ cholesky, kurtosis_axes])
    directions = normalize_rows(directions).astype(np.float32)
    for _ in range(N_PURSUIT_ITERATIONS):
        directions = normalize_rows(np.tanh(2 * directions @ U.T) @ U)
    margin = int(MIN_SIDE_PROPORTION * n)
    gains = score_splits(directions @ U.T).compute_excess_gain()[:, margin : n - 1 - margin]
    if gains.max() <= 0:
        return None
    j, rank = np.unravel_index(gains.argmax(), gains.shape)
    direction = scaling @ whitening @ directions[j]
    return direction, float(np.sort(residuals @ direction)[margin + rank])
