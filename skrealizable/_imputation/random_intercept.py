"""A random intercept for each cluster (Henderson 1975).

A residual is u + e, where the cluster's intercept u has variance tau^2 and e has variance sigma^2.
Given m residuals with sum s, u has posterior mean s / (m + k) and variance sigma^2 / (m + k), where
k = sigma^2 / tau^2. `residuals` are (n_responses, n_samples), and `groups` are (n_samples,).
"""

from dataclasses import dataclass

import numpy as np

from .._data.design import build_membership_matrix
from .._typing import Array, Index, Mask


@dataclass(frozen=True)
class RandomIntercept:
    """The variance components of a one-way random-effects model."""

    within_variance: float  # sigma^2
    variance_ratio: float  # k; inf if the data show no variance between clusters.
    n_clusters: int  # Those with an observed value.

    @classmethod
    def from_residuals(cls, residuals: Array, is_observed: Mask, groups: Index) -> RandomIntercept:
        """Estimate the components by one-way ANOVA of the rows in `is_observed`."""
        sums, counts = _sum_by_cluster(residuals, is_observed, groups)
        n = counts.sum()
        n_clusters = np.count_nonzero(counts)
        total_ss = np.sum(residuals**2 * is_observed) / len(residuals)
        between_ss = np.sum(sums**2 / counts.clip(1)) / len(residuals)
        within = max(total_ss - between_ss, 1e-12) / max(n - n_clusters, 1)
        between = (between_ss - (n_clusters - 1) * within) / max(n - counts @ counts / n, 1)
        has_cluster_effect = n > n_clusters > 1 and between > 0
        return cls(within, within / between if has_cluster_effect else np.inf, int(n_clusters))

    @property
    def between_variance(self) -> float:
        """The variance tau^2."""
        return self.within_variance / self.variance_ratio

    def predict_leave_one_out(self, residuals: Array, is_observed: Mask, groups: Index) -> Array:
        """Return each row's posterior mean of u, given the other observed rows of its cluster."""
        sums, counts = _sum_by_cluster(residuals, is_observed, groups)
        leave_one_out_sums = sums[:, groups] - residuals * is_observed
        return np.asarray(leave_one_out_sums / (counts[groups] - is_observed + self.variance_ratio))

    def compute_relative_variances(self, is_observed: Mask, groups: Index) -> Array:
        """Return each cluster's posterior variance of u, divided by sigma^2."""
        return np.asarray(1 / (np.bincount(groups, is_observed) + self.variance_ratio))

    def sample_errors(
        self, is_observed: Mask, groups: Index, n_responses: int, rng: np.random.Generator
    ) -> Array:
        """Sample u minus its posterior mean, with the grand mean's error, for each row."""
        variances = self.compute_relative_variances(is_observed, groups)
        cluster_sd = np.sqrt(self.within_variance * variances)
        errors = cluster_sd * rng.standard_normal((n_responses, len(variances)))
        shared_variance = self.within_variance * self.variance_ratio / self.n_clusters
        shared_sd = np.sqrt(shared_variance) if variances.any() else 0.0
        errors += shared_sd * variances * rng.standard_normal((n_responses, 1))
        return np.asarray(errors[:, groups])


def _sum_by_cluster(residuals: Array, is_observed: Mask, groups: Index) -> tuple[Array, Array]:
    """Return the sums, (n_responses, n_clusters), and the counts of the observed residuals."""
    sums = build_membership_matrix(groups, int(groups.max()) + 1) @ (residuals * is_observed).T
    return sums.T, np.asarray(np.bincount(groups, is_observed), np.float64)
