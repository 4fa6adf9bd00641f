"""The outlier screen: entries, and then rows, that lie far from a Gaussian inlier distribution.

One rule applies to both. Extreme values are outliers if they are too extreme for a heavy tail, too
rare or too distant to be a subpopulation, not the tails of a Gaussian under selection within
epsilon, and the remaining values are compatible with a Gaussian.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.special import gammainccinv

from .._data.arrays import CLIP_VALUE, find_complete_rows
from .._data.chunked import ChunkedArray, Sums
from .._data.retained_sample import RetainedSample
from .._typing import Array, Index, Mask
from .inlier_model import ColumnInlierModel, RowInlierModel, fit_column_inliers, fit_row_inliers
from .warm_start import MIN_CLUSTER_SIZE, compute_min_inlier_proportion

# The tail test's null Pareto index, and its level. In a tail with finite kurtosis,
# 4 log(distance / threshold) is at most exponential (Hill 1975).
TAIL_INDEX, TAIL_LEVEL = 4, 1e-3
# A larger proportion of extreme values is a subpopulation, such as another species, unless they lie
# beyond this many sd and are either sentinels or within the specified epsilon.
MAX_OUTLIER_PROPORTION, MAX_SUBPOPULATION_DISTANCE = 0.05, 20.0
# Surveys use up to three sentinel values, such as -97, -98 and -99.
MAX_SENTINEL_VALUES = 3

# Takes observed values and the total row count; returns whether a selected Gaussian explains them.
type GaussianCheck = Callable[[Array, int], bool]
# Takes standardized values, a threshold and the total row count; returns the largest standard score
# that selection within epsilon explains.
type PopulationRadius = Callable[[Array, float, int], float]


@dataclass(frozen=True)
class OutlierScreen:
    """The distances above which an entry or a row is an outlier."""

    column_model: ColumnInlierModel
    column_thresholds: Array  # In sd, (n_features,); infinite for a column without outliers.
    row_model: RowInlierModel | None = None  # None if no row is an outlier by its joint distance.
    row_threshold: float = np.inf

    @property
    def is_active(self) -> bool:
        """Whether the screen can flag any outlier."""
        return self.row_model is not None or bool(np.isfinite(self.column_thresholds).any())

    @np.errstate(over="ignore", invalid="ignore")
    def flag_outliers(self, X: Array) -> Mask:
        """Flag the outlying entries of `X`. A row of mostly outliers is flagged in every entry."""
        is_outlier = self.column_model.compute_distances(X) > self.column_thresholds
        is_observed = ~np.isnan(X)
        indices = np.flatnonzero(is_outlier @ np.ones(X.shape[1]))  # Rows with an outlier.
        is_mostly_outliers = 2 * is_outlier[indices].sum(axis=1) > is_observed[indices].sum(axis=1)
        is_outlier[indices] |= is_mostly_outliers[:, None]
        if self.row_model is not None:
            row_distances = self.row_model.compute_distances(np.where(is_outlier, np.nan, X))
            is_outlier |= row_distances > self.row_threshold
        return np.asarray(is_outlier & is_observed)

    def mask_outliers(self, X: Array) -> Array:
        """Return `X` with NaN in place of outliers."""
        return np.where(self.flag_outliers(X), np.nan, X) if self.is_active else X

    def count_outliers(self, rows: ChunkedArray) -> tuple[Mask, Array]:
        """Return a mask of the observed rows without outliers, and each column's outlier count."""
        support = rows.row_mask.copy()
        if not self.is_active:
            return support, np.zeros(rows.n_columns, int)

        def count_chunk_outliers(X: Array) -> tuple[Mask, Index]:
            is_outlier = self.flag_outliers(X)
            return is_outlier.sum(axis=1) == 0, is_outlier.sum(axis=0)

        inlier_masks, counts = zip(*rows.map_chunks(count_chunk_outliers), strict=True)
        support[rows.row_mask] = np.concatenate(inlier_masks)
        return support, np.sum(counts, axis=0)


@np.errstate(over="ignore", invalid="ignore")
def fit_outlier_screen(
    rows: ChunkedArray,
    subsample: Array,
    center: Array,
    candidates: Array,
    epsilon: float | None,
    is_gaussian: GaussianCheck,
    compute_radius: PopulationRadius,
) -> OutlierScreen:
    """Fit inlier models to `subsample` around `center`, and set thresholds from all `rows`."""
    min_proportion = compute_min_inlier_proportion(epsilon)
    column_model = fit_column_inliers(subsample, center, min_proportion, rows.n_rows)
    screen = OutlierScreen(column_model, np.full(rows.n_columns, np.inf))
    has_extreme = (column_model.compute_distances(subsample) > column_model.threshold).any(axis=1)
    inliers = subsample[find_complete_rows(subsample) & ~has_extreme]
    row_model = None
    if len(inliers) >= MIN_CLUSTER_SIZE and np.count_nonzero(column_model.sd > 0) > 1:
        row_model = fit_row_inliers(inliers, center, column_model, candidates, min_proportion)
    get_sample = cache(lambda: RetainedSample.from_rows(rows))

    def has_outliers(X: Array, distances: Array, threshold: float) -> bool:
        """Return whether the rows of `X` whose `distances` exceed `threshold` are outliers."""
        is_extreme = distances > threshold
        n_observed = np.count_nonzero(~np.isnan(distances))
        if n_observed < MIN_CLUSTER_SIZE:
            return False
        n_rows = get_sample().n_rows
        n_extreme = np.count_nonzero(is_extreme)
        if n_extreme > max(MAX_OUTLIER_PROPORTION * n_observed, 1):
            are_sentinels = len(np.unique(X[is_extreme], axis=0)) <= MAX_SENTINEL_VALUES
            is_within_epsilon = n_observed - n_extreme >= (1 - (epsilon or 0)) * n_rows
            is_near = np.median(distances[is_extreme]) < MAX_SUBPOPULATION_DISTANCE
            if is_near or not (are_sentinels or is_within_epsilon):
                return False
        return all(is_gaussian(column[~np.isnan(column)], n_rows) for column in X[~is_extreme].T)

    thresholds = _compute_thresholds(rows, column_model, row_model)
    for j in np.flatnonzero(np.isfinite(thresholds[: rows.n_columns])):
        column = get_sample().X[:, [j]]
        z = (column[:, 0] - column_model.center[j]) / column_model.sd[j]
        radius = compute_radius(z[~np.isnan(z)], thresholds[j], get_sample().n_rows)
        threshold = max(thresholds[j], radius)
        if has_outliers(column, abs(z), threshold):
            screen.column_thresholds[j] = threshold
    row_threshold = thresholds[-1]
    if row_model is None or np.isinf(row_threshold):
        return screen
    if screen.is_active:
        masked_rows = rows.transform(screen.mask_outliers)
        row_threshold = _compute_thresholds(masked_rows, column_model, row_model)[-1]
    if np.isfinite(row_threshold):
        X = screen.mask_outliers(get_sample().X)
        distances = row_model.compute_distances(X)[:, 0]
        z = row_model.project_on_principal_axis(X, distances > row_threshold)
        radius = compute_radius(z[~np.isnan(z)], row_threshold, get_sample().n_rows)
        row_threshold = max(row_threshold, row_model.convert_radius_to_distance(radius))
        if has_outliers(X, distances, row_threshold):
            return replace(screen, row_model=row_model, row_threshold=row_threshold)
    return screen


def _compute_thresholds(
    rows: ChunkedArray, column_model: ColumnInlierModel, row_model: RowInlierModel | None
) -> Array:
    """Return a threshold for each column and then for `row_model`; inf if the tail test passes."""
    inlier_threshold = column_model.threshold
    standardized_model = None if row_model is None else row_model.to_standardized(column_model)

    def sum_exceedances(Z: Array) -> Sums:
        """Return the count and the sum of log(distance / threshold) over the exceedances."""
        distance_arrays = [abs(Z)]
        if standardized_model is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                distance_arrays.append(standardized_model.compute_distances(Z))
        sums = []
        for distances in distance_arrays:
            flat_indices = np.flatnonzero(distances > inlier_threshold)
            k = distances.shape[1]
            logs = np.log(distances.flat[flat_indices].clip(max=CLIP_VALUE) / inlier_threshold)
            sums.append([np.bincount(flat_indices % k, weights, k) for weights in (None, logs)])
        return (np.hstack(sums),)

    standardized = rows.subtract(column_model.center).scale_to_float32(column_model.inverse_sd)
    counts, log_sums = standardized.sum_chunks(sum_exceedances)[0]
    is_rejected = TAIL_INDEX * log_sums > gammainccinv(counts.clip(1), TAIL_LEVEL)
    # Move halfway to the outliers in log distance: selection shrinks the inliers' sd, so their
    # true tail may exceed `inlier_threshold`.
    factors = np.exp(log_sums / counts.clip(1) / 2).clip(max=2)
    return np.where(is_rejected, inlier_threshold * factors, np.inf)
