"""Detection of sentinel values: numbers that encode a missing value, such as -999."""

from dataclasses import dataclass

import numpy as np

from .._typing import Array
from .arrays import compute_column_extremes

# Candidate sentinels: -9, -99, -999, ... below the data, and 99, 999, ... above them.
LOW_SENTINELS = 1 - 10.0 ** np.arange(1, 10)
HIGH_SENTINELS = -LOW_SENTINELS[1:]
# A survey may use this many consecutive integers as sentinels, such as 97, 98 and 99.
MAX_CONSECUTIVE_SENTINELS = 3


@dataclass(frozen=True)
class SentinelValues:
    """The suspected sentinel values of each column."""

    values: dict[int, Array]  # Keyed by column index. A column without sentinels has no key.

    @classmethod
    def from_array(cls, X: Array) -> SentinelValues:
        """Find the candidate sentinels that lie further from the other values than their range.

        A negative candidate also counts if all other values are nonnegative.
        """
        minima, maxima = compute_column_extremes(X)
        has_low = np.isin(minima, LOW_SENTINELS)
        has_high = np.isin(maxima, HIGH_SENTINELS)
        sentinels = {}
        offsets = np.arange(MAX_CONSECUTIVE_SENTINELS)
        for j in np.flatnonzero(has_low | has_high).tolist():
            values = np.unique(X[~np.isnan(X[:, j]), j])
            is_low = np.isin(values, [*(minima[j] + offsets), *LOW_SENTINELS]) & has_low[j]
            is_high = np.isin(values, [*(maxima[j] - offsets), *HIGH_SENTINELS]) & has_high[j]
            inliers = values[~is_low & ~is_high]
            if not len(inliers):
                continue
            inlier_range = np.ptp(inliers)
            is_low &= (inliers[0] - values > inlier_range) | (inliers[0] >= 0)
            is_high &= values - inliers[-1] > inlier_range
            if (is_low | is_high).any():
                sentinels[j] = values[is_low | is_high]
        return cls(sentinels)

    def replace_with_nan(self, X: Array) -> Array:
        """Replace the sentinel values in `X` with NaN, in place."""
        for j, values in self.values.items():
            X[np.isin(X[:, j], values), j] = np.nan
        return X
