"""The transforms of a column that regressions use: standardized value, normal score and splines.

The normal score of x is the Gaussian quantile of its mid-rank. It preserves a column's order, and
removes its units and heavy tails. Each transform maps a missing value to 0, the transform's mean.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from .._data.chunked import MAX_IN_MEMORY_ELEMENTS
from .._typing import Array, Index, Mask

# Normal scores are exact at the ranks of these scores and their negatives, and linear in between.
KNOT_SCORES = np.r_[-np.inf, np.arange(-2.5, 0.1, 0.25)]
# Normal scores are clipped at this magnitude, so that no single row dominates a product of two.
MAX_NORMAL_SCORE = 3.5
# The size of a column's linear spline basis: one function for each equal-probability interval.
N_SPLINES = 12


@dataclass(frozen=True)
class ColumnScaler:
    """The center, scale and normal-score transform of each column of a sample."""

    center: Array  # (n_columns,): the observed mean.
    scale: Array  # (n_columns,): the standard deviation, or half the range of a binary column.
    knots: list[Array]  # For each column, increasing values from its minimum to its maximum.
    knot_scores: list[Array]  # The normal scores of `knots`.

    @classmethod
    def from_array(cls, X: Array) -> ColumnScaler:
        """Fit the scaler to the observed values of `X`, of shape (n_samples, n_columns)."""
        sorted_columns = np.sort(np.ascontiguousarray(X.T), axis=1)
        counts = np.count_nonzero(~np.isnan(sorted_columns), axis=1)
        fits = [_fit_column(x[:count]) for x, count in zip(sorted_columns, counts, strict=True)]
        centers, scales, knots, knot_scores = zip(*fits, strict=True)
        return cls(np.array(centers), np.array(scales), list(knots), list(knot_scores))

    def compute_normal_scores(self, values: Array, j: int) -> Array:
        """Return the normal scores of `values` in the distribution of column `j`."""
        return np.asarray(np.interp(values, self.knots[j], self.knot_scores[j]))

    def inverse_transform(self, Z: Array, columns: Index) -> Array:
        """Convert standardized `Z`, of shape (len(columns), n_samples), to the table's units."""
        return np.asarray(self.center[columns, None] + self.scale[columns, None] * Z)

    def compute_limits(self, columns: Index) -> Array:
        """Return the standardized minimum and maximum of `columns`: (2, len(columns), 1)."""
        extremes = np.array([self.knots[j][[0, -1]] for j in columns]).T
        return np.asarray((extremes - self.center[columns]) / self.scale[columns])[:, :, None]


def _fit_column(values: Array) -> tuple[float, float, Array, Array]:
    """Return a column's center, scale, knots and knot scores, from its sorted observed `values`."""
    if not len(values) or values[0] == values[-1]:
        constant = values[0] if len(values) else 0.0
        return constant, 1.0, np.array([constant]), np.zeros(1)
    max_rank = len(values) - 1
    lower_ranks = (ndtr(KNOT_SCORES) * max_rank).astype(np.intp)
    knots = np.unique(values[np.concatenate([lower_ranks, max_rank - lower_ranks])])
    mid_ranks = (values.searchsorted(knots) + values.searchsorted(knots, "right")) / 2
    knot_scores = ndtri(mid_ranks / len(values)).clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE)
    width = values[-1] - values[0]
    normalized = (values - values[0]) / width
    # With a fixed scale, a rare level has a small variance, so the ridge shrinks its coefficient.
    is_binary = not np.any(normalized * (1 - normalized))
    scale = width * (0.5 if is_binary else normalized.std())
    return values[0] + width * normalized.mean(), scale, knots, knot_scores


@dataclass(frozen=True)
class FeatureTable:
    """Rows of a table and their cached transforms, which are transposed: (n_columns, n_samples)."""

    X: Array  # (n_samples, n_columns), with NaN for a missing value.
    scaler: ColumnScaler
    _score_cache: dict[int, Array] = field(default_factory=dict)
    _spline_cache: dict[int, Array] = field(default_factory=dict)

    @cached_property
    def is_missing(self) -> Mask:
        """The mask of missing values."""
        return np.ascontiguousarray(np.isnan(self.X).T)

    @cached_property
    def missing_indicators(self) -> Array:
        """`is_missing` as float32, for matrix products."""
        return np.asarray(self.is_missing, np.float32)

    @cached_property
    def standardized(self) -> Array:
        """The standardized values."""
        Z = np.subtract(self.X.T, self.scaler.center[:, None], order="C")
        Z /= self.scaler.scale[:, None]
        np.putmask(Z, self.is_missing, 0)
        return np.asarray(Z)

    def compute_normal_scores(self, columns: Index) -> Array:
        """Return the normal scores of `columns`, of shape (len(columns), n_samples)."""
        for j in set(columns.tolist()) - set(self._score_cache):
            scores = self.scaler.compute_normal_scores(self.X[:, j], j)
            self._score_cache[j] = np.where(self.is_missing[j], 0, scores)
        return np.array([self._score_cache[j] for j in columns]).reshape(len(columns), len(self.X))

    def compute_spline_basis(self, j: int) -> Array:
        """Return column `j`'s centered splines, (N_SPLINES, n_samples). Each increases by 1."""
        if j in self._spline_cache:
            return self._spline_cache[j]
        starts = np.arange(N_SPLINES)[:, None]
        splines = N_SPLINES * ndtr(self.compute_normal_scores(np.array([j]))) - starts
        np.clip(splines, 0, 1, out=splines)
        splines -= 1 - (starts + 0.5) / N_SPLINES
        splines *= ~self.is_missing[j]
        if (len(self._spline_cache) + 1) * splines.size <= MAX_IN_MEMORY_ELEMENTS:
            self._spline_cache[j] = splines
        return np.asarray(splines)


def center_observed(values: Array, is_observed: Mask) -> Array:
    """Center `values` along axis 1 on the mean where `is_observed`, and set the others to 0."""
    values = values * is_observed
    means = values.sum(axis=1, keepdims=True) / is_observed.sum(axis=1, keepdims=True).clip(1)
    # A constant must map to exactly 0, whatever the rounding error of its mean.
    return np.asarray(((values - means) * is_observed).round(9))
