"""A Mahalanobis metric, learned from clusters, in which a typical group has covariance I."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.covariance import OAS

from .._data.arrays import compute_row_norms, iter_chunk_slices
from .._data.subsampling import subsample_rows
from .._robust.multifilter import run_multifilter
from .._robust.robust_scale import clip_row_norms, compute_robust_scale
from .._typing import Array, Index

# A subsample of about this size estimates the initial column scales to within 2%.
INITIAL_SAMPLE_ROWS = 2048
# A column that is constant within every cluster gets this fraction of its overall scale.
MIN_RELATIVE_SCALE = 0.01
# Added to each variance, so that the covariance of duplicated columns is invertible.
METRIC_RIDGE = 1e-3
# A direction is degenerate below this fraction of the smallest eigenvalue expected of white noise.
MIN_EIGENVALUE_RATIO = 0.8
# Keeps the products of squared distances finite. Clusters' scales can differ by almost this factor.
MAX_WHITENED_VALUE = 1e50
# The reference cluster scale is this quantile over the rows, as outliers can be the majority.
# Clusters above this multiple of it are diffuse.
REFERENCE_SCALE_QUANTILE, MAX_CLUSTER_SCALE_RATIO = 0.2, 2.0
# One in this many rows of a diffuse cluster is pooled. It may be noise, whose shape must not
# dominate, or a group beside tight outlier clusters, whose shape must not be ignored.
DIFFUSE_ROW_STRIDE = 10
# The background's box spans each column's range, up to 1.5 times the range between these
# quantiles, and up to 50 robust sd.
BOX_QUANTILES, MAX_BOX_RANGE_RATIO, MAX_BOX_WIDTH_SD = (0.005, 0.995), 1.5, 50.0
# That sd is a cluster's instead of the column's if this many sd of it exceed the box in volume.
CLUSTER_WIDTH_SD = 12.0
# The box is widened by the factor 1 + BOX_INFLATION_ROWS / n.
BOX_INFLATION_ROWS = 20


@dataclass(frozen=True)
class Metric:
    """The affine map z = (x - center) @ whitening, and the support of the uniform background."""

    center: Array  # (d,).
    whitening: Array  # Upper triangular, (d, d).
    box_widths: Array  # Of the background's support, in the units of x; (d,).

    def transform(self, X: Array) -> Array:
        """Whiten `X`, (n, d). Rows beyond `MAX_WHITENED_VALUE` are shrunk toward `center`."""
        Z = np.empty(X.shape)
        max_coefficient = abs(self.whitening).max()
        diagonal = self.whitening.diagonal()
        is_diagonal = np.count_nonzero(self.whitening) == len(self.whitening)
        for chunk in iter_chunk_slices(*X.shape):
            centered = X[chunk] - self.center
            if max(centered.max(), -centered.min()) * max_coefficient > MAX_WHITENED_VALUE:
                max_norms = (abs(centered) * diagonal).max(axis=1, keepdims=True)
                centered /= np.maximum(max_norms / MAX_WHITENED_VALUE, 1)
            Z[chunk] = centered * diagonal if is_diagonal else centered @ self.whitening
        return Z

    @property
    def log_jacobian(self) -> float:
        """The log determinant of `whitening`: log p(x) = log p(z) + log_jacobian."""
        return float(np.log(self.whitening.diagonal()).sum())

    @property
    def background_log_density(self) -> float:
        """The log density of the uniform background in whitened coordinates."""
        return float(-np.log(self.box_widths).sum() - self.log_jacobian)


def fit_initial_metric(X: Array, min_weight: float) -> Metric:
    """Fit a diagonal metric: each column's sd within clusters that are split only where bimodal.

    Correlations are not removed, because they are the signal of groups that are not yet separated.
    """
    subsample = subsample_rows(X, INITIAL_SAMPLE_ROWS)
    center, scale = compute_robust_scale(subsample)
    scale[scale == 0] = abs(X[:, scale == 0] - center[scale == 0]).max(axis=0)
    scale[scale == 0] = np.where(center == 0, 1, abs(center))[scale == 0]
    low, high = np.quantile(subsample, BOX_QUANTILES, axis=0)
    max_ranges = MAX_BOX_RANGE_RATIO * (high - low)
    is_in_range = (low - max_ranges <= subsample) & (subsample <= high + max_ranges)
    ranges = np.minimum(np.ptp(np.where(is_in_range, subsample, center), axis=0), max_ranges)
    # The bounding box of a few rows would have a higher likelihood than their true distribution.
    inflation = 1 + BOX_INFLATION_ROWS / len(X)
    min_size = max(int(min_weight * len(subsample) / 2), 5)
    clusters = run_multifilter(subsample, min_size, assume_spherical=False)
    max_widths = MAX_BOX_WIDTH_SD * scale
    # If most rows are in one tight cluster, a box of that volume would be denser than the groups.
    for indices in clusters:
        cluster_scale = np.maximum(compute_robust_scale(subsample[indices])[1], scale)
        if np.log(CLUSTER_WIDTH_SD * cluster_scale / max_widths).sum() > 0:
            max_widths = np.maximum(max_widths, MAX_BOX_WIDTH_SD * cluster_scale)
    box_widths = np.clip(ranges, scale, max_widths) * inflation
    residuals = _pool_residuals(subsample / scale, clusters)
    relative_sd = np.sqrt(np.mean(residuals**2, axis=0)) if len(residuals) else 0 * scale
    within_sd = scale * np.where(relative_sd > 0, relative_sd, MIN_RELATIVE_SCALE)
    return Metric(center, np.diag(1 / within_sd), box_widths)


def fit_pooled_metric(X: Array, clusters: list[Index], previous: Metric) -> tuple[Metric, Array]:
    """Fit a metric to the pooled covariance of `clusters`, with OAS shrinkage of the correlations.

    Also return the whitened `X`. Along degenerate directions, such as those of duplicated columns,
    it has noise added so that the clusters are spherical.
    """
    previous_scale = 1 / previous.whitening.diagonal()
    residuals = _pool_residuals((X - previous.center) / previous_scale, clusters)
    n, d = residuals.shape
    if n < 3:
        return previous, previous.transform(X)
    sd = np.sqrt(np.mean(residuals**2, axis=0)).clip(MIN_RELATIVE_SCALE)
    residuals /= sd
    correlation = OAS(store_precision=False, assume_centered=True).fit(residuals).covariance_
    inverse_sqrt = np.linalg.inv(np.linalg.cholesky(correlation + METRIC_RIDGE * np.eye(d))).T
    metric = replace(previous, whitening=inverse_sqrt / (sd * previous_scale)[:, None])
    Z = metric.transform(X)
    if n > d:
        whitened_covariance = inverse_sqrt.T @ (residuals.T @ residuals / n) @ inverse_sqrt
        variances, axes = np.linalg.eigh(whitened_covariance)
        is_degenerate = variances < MIN_EIGENVALUE_RATIO * (1 - np.sqrt(d / n)) ** 2
        if is_degenerate.any():
            noise = np.random.default_rng(0).standard_normal((len(X), is_degenerate.sum()))
            Z += noise @ (axes[:, is_degenerate] * np.sqrt(1 - variances[is_degenerate])).T
    return metric, Z


def _pool_residuals(X: Array, clusters: list[Index]) -> Array:
    """Stack the centered clusters at a common scale, with only a subsample of the diffuse ones."""
    blocks = []
    scales = []
    for indices in clusters:
        block = X[indices] - X[indices[0]]
        block = block.clip(-1e100, 1e100, out=block) - block.mean(axis=0)
        norms = compute_row_norms(block)
        scale = np.median(norms)
        if scale:
            blocks.append(clip_row_norms(block, norms))
            scales.append(scale)
    if not blocks:
        return X[:0]
    row_scales = np.repeat(scales, list(map(len, blocks)))
    reference_scale = np.quantile(row_scales, REFERENCE_SCALE_QUANTILE, method="lower")
    is_diffuse = np.array(scales) > MAX_CLUSTER_SCALE_RATIO * reference_scale
    strides = np.where(is_diffuse, DIFFUSE_ROW_STRIDE, 1)
    rescaled_blocks = [
        block[::stride] * (reference_scale / scale)
        for block, scale, stride in zip(blocks, scales, strides, strict=True)
    ]
    return np.vstack(rescaled_blocks)
