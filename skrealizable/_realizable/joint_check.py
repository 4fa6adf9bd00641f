"""A test of whether a threshold on one direction explains the joint distribution.

If the observation probability depends on z only through the side of a threshold, the other
directions have the same slope on z on both sides, and a residual r that is independent of z on
each. Missingness that depends on the signs of several columns can imitate a threshold in the
histogram of z, and fails this.

The chi-squared test covers the covariances of r with z and z^2, and of r r^T with z, on each side.
It uses their sample variances, since r need not be Gaussian.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

from .._data.chunked import ChunkedArray
from .._typing import Array
from .histogram import DEFAULT_BIN_WIDTH
from .univariate import REJECTION_LEVEL, UnivariateFit

# A side is tested if it has this many rows: four for each covariance among six directions.
MIN_SIDE_ROWS = 100
# A size limit. More rows would detect departures that are too small to bias the estimate.
MAX_ROWS = 2**15


def find_rejected_thresholds(Z: ChunkedArray, fits: Sequence[UnivariateFit]) -> list[int]:
    """Return the indices of the `fits`, one for each column of `Z`, whose threshold is rejected."""
    axes = [axis for axis, fit in enumerate(fits) if fit.threshold_fit]
    if Z.n_columns == 1 or not axes:
        return []
    sample = Z.subsample(MAX_ROWS).to_array()
    level = REJECTION_LEVEL / len(axes)
    return [axis for axis in axes if _compute_p_value(sample, axis, fits[axis].threshold) < level]


def _compute_p_value(Z: Array, axis: int, threshold: float) -> float:
    """Test the `threshold` on column `axis` of the whitened rows `Z` (n_samples, n_directions)."""
    margin = DEFAULT_BIN_WIDTH / 2  # The threshold and its direction are estimates.
    sides = [Z[sign * (Z[:, axis] - threshold) > margin] for sign in (-1, 1)]
    sides = [side - side.mean(axis=0) for side in sides if len(side) >= MIN_SIDE_ROWS]
    if not sides:
        return 1.0
    covariances = np.sum([side[:, axis] @ side for side in sides], axis=0)
    slopes = covariances / covariances[axis]
    statistic, degrees_of_freedom = 0.0, 0
    for side in sides:
        z = side[:, [axis]]
        r = np.delete(side - z * slopes, axis, axis=1)
        first, second = np.triu_indices(r.shape[1])
        products = r[:, first] * r[:, second]
        terms = np.c_[r * z, r * (z**2 - z.var()), (products - products.mean(axis=0)) * z]
        totals = terms.sum(axis=0)
        statistic += totals @ np.linalg.lstsq(terms.T @ terms, totals)[0]
        degrees_of_freedom += len(totals)
    return float(chdtrc(degrees_of_freedom - (Z.shape[1] - 1), statistic))
