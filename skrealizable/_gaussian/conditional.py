"""The conditional distribution of a Gaussian row's missing entries, given its observed entries.

For a centered row z with precision matrix P, missing columns m and observed columns o,

    z[m] | z[o] ~ N(-inv(P[m, m]) @ P[m, o] @ z[o], inv(P[m, m])).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import override

import numpy as np

from .._data.chunked import MAX_IN_MEMORY_ELEMENTS
from .._typing import Array, Index, Mask

# Size limit: a chunk's inverses of a higher order exceed 80 MB, so are cached only if `is_reused`.
MAX_INVERSE_ORDER = 100


@dataclass(frozen=True)
class PatternBatch:
    """Rows with the same number of missing entries, whose linear algebra is one batched call."""

    rows: Index  # Shape (n_rows,).
    patterns: Index  # The missing columns of each distinct pattern, shape (n_patterns, n_missing).
    pattern_indices: Index  # The pattern of each row, shape (n_rows,).
    precision: Array  # Shape (n_features, n_features).
    is_reused: bool  # Whether to cache the inverses whatever their order.

    @property
    def covariances(self) -> Array:
        """Conditional covariance of each pattern, shape (n_patterns, n_missing, n_missing)."""
        is_cached = self.is_reused or self.patterns.shape[1] <= MAX_INVERSE_ORDER
        return self._cached_covariances if is_cached else self._compute_covariances()

    def _compute_covariances(self) -> Array:
        submatrices = self.precision[self.patterns[:, :, None], self.patterns[:, None, :]]
        return np.asarray(np.linalg.inv(submatrices), np.float64)

    _cached_covariances = cached_property(_compute_covariances)


@lru_cache(maxsize=8)  # Each EM iteration reads the same chunks.
def _group_by_pattern(
    packed_mask: bytes, shape: tuple[int, int]
) -> list[tuple[Index, Index, Index]]:
    """Return `rows`, `patterns` and `pattern_indices` of each batch of a missingness mask."""
    n, d = shape
    is_missing = np.unpackbits(np.frombuffer(packed_mask, np.uint8), count=n * d).reshape(shape)
    # Integer sums below 2**52 are exact in float64, so equal patterns get equal keys.
    salts = np.random.default_rng(0).integers(2**52 // max(d, 1), size=d)
    missing_counts, keys = (is_missing @ np.c_[np.ones(d), salts]).T
    batches = []
    for n_missing in np.flatnonzero(np.bincount(missing_counts.astype(np.intp))[1:]) + 1:
        group = np.flatnonzero(missing_counts == n_missing)
        splits = [group]
        n_elements = len(group) * n_missing**2
        if n_elements > MAX_IN_MEMORY_ELEMENTS and np.ptp(keys[group]):
            n_splits = min(int(n_elements) // MAX_IN_MEMORY_ELEMENTS + 1, len(group))
            splits = np.array_split(group[np.argsort(keys[group])], n_splits)
        for rows in splits:
            _, first, indices = np.unique(keys[rows], return_index=True, return_inverse=True)
            patterns = np.nonzero(is_missing[rows[first]])[1].reshape(-1, n_missing)
            batches.append((rows, patterns, indices))
    return batches


def compute_effective_inverse_order(is_missing: Mask) -> float:
    """Return the m at which one m x m inverse per row costs as much as `DenseConditional`."""
    batches = _group_by_pattern(np.packbits(is_missing).tobytes(), is_missing.shape)
    cost = sum(patterns.size * patterns.shape[1] ** 2 for _, patterns, _ in batches)
    return float((cost / len(is_missing)) ** (1 / 3))


class ConditionalDistribution(ABC):
    """The distribution of the `missing` entries given the others, under a centered Gaussian.

    All arguments and results of the methods below have shape (n_samples, n_features).
    """

    is_missing: Mask

    @abstractmethod
    def impute(self, centered: Array) -> Array:
        """Return `centered` with each missing entry replaced by its conditional mean."""

    @abstractmethod
    def compute_conditional_precision(self) -> Array:
        """Return the precision of each observed entry, given the row's other observed entries."""

    @abstractmethod
    def compute_sd(self) -> Array:
        """Return the conditional standard deviation of each missing entry."""

    @abstractmethod
    def compute_scores(self, imputed: Array) -> Array:
        """Return the score vectors for the mean, ``imputed @ precision``."""

    def sample(self, centered: Array, unconditional: Array) -> Array:
        """Sample the missing entries of `centered`, from `unconditional` draws of the Gaussian."""
        return self.impute(centered - unconditional) + unconditional


class DenseConditional(ConditionalDistribution):
    """The conditional distribution under a dense precision matrix.

    Each distinct pattern of m missing entries costs one m x m inverse.
    """

    def __init__(self, missing: Mask, precision: Array, *, is_reused: bool = False) -> None:
        self.is_missing = missing
        self.precision = precision
        groups = _group_by_pattern(np.packbits(missing).tobytes(), missing.shape)
        self.batches = [PatternBatch(*group, precision, is_reused) for group in groups]

    @override
    def impute(self, centered: Array) -> Array:
        imputed = np.where(self.is_missing, 0.0, centered)
        scores = imputed @ self.precision
        d = len(self.precision)
        for batch in self.batches:
            flat_indices = batch.rows[:, None] * d + batch.patterns[batch.pattern_indices]
            missing_scores = scores.take(flat_indices)
            if len(batch.patterns) == 1:
                means = -(missing_scores @ batch.covariances[0])
            else:
                means = -np.einsum(
                    "rij,rj->ri", batch.covariances[batch.pattern_indices], missing_scores
                )
            imputed.put(flat_indices, means)
        return imputed

    @override
    def compute_conditional_precision(self) -> Array:
        # The diagonal of the Schur complement P[o, o] - P[o, m] @ inv(P[m, m]) @ P[m, o].
        precisions = np.tile(self.precision.diagonal(), (len(self.is_missing), 1))
        for batch in self.batches:
            cross_precision = self.precision[batch.patterns]
            loss = np.einsum("pij,pij->pj", cross_precision, batch.covariances @ cross_precision)
            precisions[batch.rows] -= loss[batch.pattern_indices]
        return precisions

    @override
    def compute_sd(self) -> Array:
        variances = np.zeros(self.is_missing.shape)
        for batch in self.batches:
            diagonals = batch.covariances.diagonal(axis1=1, axis2=2)[batch.pattern_indices]
            variances[batch.rows[:, None], batch.patterns[batch.pattern_indices]] = diagonals
        return np.asarray(np.sqrt(variances.clip(0)))

    @override
    def compute_scores(self, imputed: Array) -> Array:
        return imputed @ self.precision

    def compute_log_determinants(self) -> Array:
        """Return the log determinant of each row's conditional covariance, shape (n_samples,)."""
        log_dets = np.zeros(len(self.is_missing))
        for batch in self.batches:
            log_dets[batch.rows] = np.linalg.slogdet(batch.covariances)[1][batch.pattern_indices]
        return log_dets

    def sum_covariances(self, weights: Array) -> Array:
        """Return the weighted sum of conditional covariances, shape (n_features, n_features)."""
        d = len(self.precision)
        total = np.zeros(d * d)
        for batch in self.batches:
            flat_indices = batch.patterns[:, :, None] * d + batch.patterns[:, None, :]
            pattern_weights = np.bincount(batch.pattern_indices, weights[batch.rows])[:, None, None]
            total += np.bincount(
                flat_indices.ravel(), (batch.covariances * pattern_weights).ravel(), d * d
            )
        return total.reshape(d, d)
