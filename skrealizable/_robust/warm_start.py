"""The warm start: a short list of approximate means, one of which is the inliers' mean."""

import numpy as np

from .._data.chunked import ChunkedArray
from .._typing import Array, Mask
from .hot_deck import impute_hot_deck
from .multifilter import run_multifilter

# Minimum subsample size for the candidates and the inlier model, and the number of inliers that
# it must contain. Both estimates need to be accurate only to a fraction of an sd.
WARM_START_ROWS, MIN_INLIER_ROWS = 2048, 256
# A candidate's cluster needs this fraction of the minimum inlier count, as splits trim clusters.
MIN_CANDIDATE_FRACTION = 0.4
# The multifilter discards clusters with fewer rows than this.
MIN_CLUSTER_SIZE = 10


def compute_min_inlier_proportion(epsilon: float | None) -> float:
    """Return the inliers' minimum proportion: 1 - `epsilon` clipped to [1/50, 1/2], or 1/4."""
    return 0.25 if epsilon is None else float(np.clip(1 - epsilon, 0.02, 0.5))


def sample_warm_start_rows(
    rows: ChunkedArray, epsilon: float | None, rng: np.random.Generator
) -> Array:
    """Return a subsample of `rows` that is large enough to contain MIN_INLIER_ROWS inliers."""
    size = max(WARM_START_ROWS, int(MIN_INLIER_ROWS / compute_min_inlier_proportion(epsilon)))
    return rows.subsample(size, rng).to_array()


def list_candidate_means(
    rows: ChunkedArray, epsilon: float | None, rng: np.random.Generator
) -> Array:
    """List-decode a subsample of `rows`. Return (n_candidates, d) means, the dominant one first."""
    X = sample_warm_start_rows(rows, epsilon, rng)
    X[:, np.isnan(X).all(axis=0)] = 0  # A sparse column can be all NaN in the subsample.
    X = impute_hot_deck(X, rng, n_donors=len(X) // 8 + MIN_CLUSTER_SIZE)
    min_inliers = compute_min_inlier_proportion(epsilon) * len(X)
    clusters = run_multifilter(
        X, MIN_CLUSTER_SIZE, assume_spherical=False, min_split_size=min_inliers
    )
    sizes = np.array([len(indices) for indices in clusters])
    means = np.array([X[indices].mean(axis=0) for indices in clusters])
    # A Gaussian cluster outranks a point mass at a sentinel value such as -999, of any size.
    n_varying = np.array([_flag_varying_columns(X[indices]).sum() for indices in clusters])
    is_candidate = sizes >= MIN_CANDIDATE_FRACTION * min_inliers
    has_enough_rows = (n_varying >= n_varying[:, None]) @ sizes >= min_inliers
    dominant_index = np.argmax(np.where(has_enough_rows & is_candidate, n_varying, 0))
    is_candidate[dominant_index] = False
    return np.vstack([means[dominant_index], means[is_candidate]])


def _flag_varying_columns(X: Array) -> Mask:
    """Flag the columns in which no single value occurs in more than half of the rows."""
    sorted_columns = np.sort(X.T, axis=1)
    half = len(X) // 2
    return np.asarray((sorted_columns[:, half:] > sorted_columns[:, : len(X) - half]).all(axis=1))
