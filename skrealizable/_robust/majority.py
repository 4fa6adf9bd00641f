"""The inlier model of `RobustMean`, which assumes that most rows are inliers.

1. Sentinel values such as -999 are excluded, and missing values are imputed by hot deck.
2. The spectral filter selects the initial inliers.
3. A reweighting step grows them into a region, and the linear relations inside it are fitted.

A row's distance is the larger of those from the region and from the relations. That distance alone
decides whether the row is an inlier.
"""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import find_empty_rows, iter_chunk_slices, scale_to_float32, take_rows
from .._data.rounding import MIN_GRID_STEPS, add_rounding_jitter, estimate_rounding_step
from .._data.subsampling import sample_row_mask, subsample_rows
from .._typing import Array, Mask
from .hot_deck import HotDeck, impute_hot_deck
from .region import InlierRegion, fit_inlier_region
from .relations import LinearRelations, fit_linear_relations
from .robust_scale import compute_column_medians, compute_outlier_threshold
from .sentinels import COLUMN_SAMPLE_ROWS, find_sentinel_bounds, flag_sentinels, mask_sentinels
from .spectral_filter import run_spectral_filter

# Minimum subsample size for the inlier region: in total, and per column.
MIN_REGION_ROWS, MIN_REGION_ROWS_PER_COLUMN = 8192, 16


@dataclass(frozen=True)
class MajorityModel:
    """The inlier region and relations, and the preprocessing into their coordinates."""

    center: Array  # Column medians, (n_features,).
    scale: Array  # Median nonzero absolute deviations, (n_features,).
    bounds: Array | None  # If not None, values outside them count as missing, (2, n_features).
    hot_deck: HotDeck  # Its donors are standardized by `center` and `scale`.
    region: InlierRegion  # In the same coordinates.
    relations: LinearRelations | None  # In the same coordinates.

    @np.errstate(over="ignore")
    def compute_distances(self, X: Array) -> Array:
        """Return each row's distance on the scale of `region`; the largest float if all NaN."""
        X = mask_sentinels(X, self.bounds)
        Z = scale_to_float32(X, self.center, self.scale)
        distances = np.full(len(X), np.nan)
        if self.relations:
            for chunk in iter_chunk_slices(*X.shape):
                Z[chunk] = self.relations.impute(Z[chunk])
                distances[chunk] = self.relations.compute_distances(Z[chunk])
            distances *= self.region.threshold / self.relations.threshold
        distances = np.fmax(distances, self.region.compute_distances(self.hot_deck.impute(Z)))
        return np.where(find_empty_rows(X), np.finfo(float).max, distances)

    def compute_mean(self, X: Array, is_inlier: Mask) -> Array:
        """Return the inliers' observed mean, or the median in a column where they have no value."""
        counts = np.zeros(X.shape[1])
        totals = np.zeros(X.shape[1])
        for chunk in iter_chunk_slices(*X.shape):
            centered = mask_sentinels(X[chunk][is_inlier[chunk]], self.bounds) - self.center
            is_missing = np.isnan(centered)
            centered[is_missing] = 0
            ones = np.ones(len(centered))  # BLAS sums short rows faster than `sum` does.
            counts += ones @ ~is_missing
            totals += ones @ centered
        return np.asarray(self.center + totals / counts.clip(1))


@np.errstate(over="ignore")
def fit_majority(X: Array, rng: np.random.Generator) -> MajorityModel:
    """Fit the inlier region to `X`, in which every row has an observed value."""
    min_inliers = len(X) / 2
    bounds = find_sentinel_bounds(X)
    is_candidate = np.ones(len(X), bool)
    if np.isfinite(bounds).any():
        is_candidate = ~flag_sentinels(X, bounds).any(axis=1)
    center, scale = _compute_column_scales(X, bounds)
    # If most rows contain a sentinel, their other values are needed.
    are_sentinels_missing = is_candidate.sum() <= min_inliers
    is_candidate |= are_sentinels_missing
    missing_bounds = bounds if are_sentinels_missing else None
    Z = scale_to_float32(mask_sentinels(X, missing_bounds), center, scale)
    candidates = Z if is_candidate.all() else Z[is_candidate]
    candidates[:, np.isnan(candidates).all(axis=0)] = 0
    imputed = impute_hot_deck(candidates, rng)
    is_inlier = is_candidate.copy()
    is_inlier[is_candidate], slabs = run_spectral_filter(_remove_ties(imputed), min_inliers)

    # Rows with a sentinel stay in the subsample, so that the threshold does not extend over them.
    subsample_size = max(MIN_REGION_ROWS, MIN_REGION_ROWS_PER_COLUMN * Z.shape[1])
    is_sampled = sample_row_mask(len(Z), subsample_size)
    incomplete = take_rows(Z, np.flatnonzero(is_sampled))
    subsample = np.where(np.isnan(incomplete), 0, incomplete)
    subsample[is_candidate[is_sampled]] = imputed[is_sampled[is_candidate]]
    is_inlier = is_inlier[is_sampled]
    inliers = incomplete[is_inlier]
    # A tight outlier cluster is the nearest donor of many rows, so re-impute from inliers only.
    inliers = np.where(np.isnan(inliers).all(axis=0), subsample[is_inlier], inliers)
    subsample[is_inlier] = impute_hot_deck(inliers, rng)
    region = fit_inlier_region(subsample, is_inlier, slabs, compute_outlier_threshold(len(X)))
    # An outlying donor would turn incomplete inliers into outliers.
    is_inside = region.ellipsoid.compute_distances(subsample)[:, 0] <= region.threshold
    hot_deck = HotDeck.from_array(subsample[is_inside], rng)
    relations = fit_linear_relations(incomplete[is_inside], subsample[is_inside])
    return MajorityModel(center, scale, missing_bounds, hot_deck, region, relations)


def _compute_column_scales(X: Array, bounds: Array) -> tuple[Array, Array]:
    """Return each column's median, and the median of its nonzero absolute deviations.

    Values outside `bounds` are ignored. The scale of an indicator is its step, however rare the
    minority, and that of a constant column is the rounding error of float32. All rows are read only
    if a column is constant in a subsample.
    """
    center, scale = np.full((2, X.shape[1]), np.nan)
    for rows in subsample_rows(X, COLUMN_SAMPLE_ROWS), X:
        columns = np.flatnonzero(np.isnan(scale))
        values = mask_sentinels(rows[:, columns], bounds[:, columns])
        center[columns] = compute_column_medians(values)
        deviations = abs(values - center[columns])
        scale[columns] = compute_column_medians(np.where(deviations > 0, deviations, np.nan))
    rounding_errors = np.finfo(np.float32).eps * np.where(center, abs(center), 1)
    return center, np.where(scale > 0, scale, rounding_errors)


def _remove_ties(Z: Array) -> Array:
    """Jitter rounded columns and zero binary ones: the filter treats ties as outlier clusters."""
    sorted_columns = np.sort(subsample_rows(Z, COLUMN_SAMPLE_ROWS).T, axis=1)
    n_distinct = 1 + np.count_nonzero(np.diff(sorted_columns), axis=1)
    is_binary = (n_distinct <= 2) & (len(Z) > MIN_GRID_STEPS)
    rounding_steps = np.zeros(len(sorted_columns))
    # With more distinct values than this, a column cannot be mostly ties.
    for j in np.flatnonzero(n_distinct < 0.8 * sorted_columns.shape[1]):
        rounding_steps[j] = estimate_rounding_step(sorted_columns[j])
    if is_binary.any() or rounding_steps.any():
        Z = Z * ~is_binary
        # The seed is fixed, so that the fit to complete data is deterministic.
        add_rounding_jitter(Z, rounding_steps, np.random.default_rng(0))
    return Z
