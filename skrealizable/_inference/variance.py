"""The design-based variance of an estimate, from its influence values.

To first order, an estimate's error is the sum of one influence value for each row. Sum these within
each primary sampling unit (a cluster, or else a row) to get t. With n_h units in stratum h, n rows
and k parameters, the variance is

    (n - 1) / (n - k) * sum_h n_h / (n_h - 1) * sum_units (t - mean_h t)^2.

This is Taylor linearization (Binder 1983) with the HC1 factor (MacKinnon and White 1985). A
singleton stratum is not centered, which can only overstate the variance. Nor is an unstratified
sample, whose influence values sum to approximately 0.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_array

from .._data.chunked import Sums
from .._data.design import SurveyDesign, build_membership_matrix
from .._typing import Array, Index

type Matrix = Array | csc_array[np.float64]


@dataclass(frozen=True)
class Variance:
    """The covariance matrix of some estimates, and the design's degrees of freedom."""

    matrix: Array  # (n_estimates, n_estimates)
    degrees_of_freedom: float
    n_units: int  # The number of primary sampling units.


@dataclass(frozen=True)
class InfluenceSums:
    """The sums of influence values that the variance depends on, which replace the rows' values."""

    n_rows: int
    n_units: Index  # (n_strata,)
    totals: Array  # (n_strata, n_estimates): the sum of t.
    products: Array  # (n_estimates, n_estimates): the sum of t t', weighted by n_h / (n_h - 1).

    @classmethod
    def from_values(cls, influence: Array, design: SurveyDesign) -> InfluenceSums:
        """Sum `influence`, of shape (n_samples, n_estimates)."""
        return cls.from_partial_sums(
            sum_influence(influence, design, count_clusters(design)), design
        )

    @classmethod
    def from_partial_sums(cls, sums: Sums, design: SurveyDesign) -> InfluenceSums:
        """Finish the results of `sum_influence`, once they are added over the rows of `design`."""
        row_counts = sums[0]
        if design.groups is not None:
            cluster_strata = np.zeros(len(row_counts), np.intp)
            if design.strata is not None:
                cluster_strata[design.groups] = design.strata
            is_sampled = row_counts > 0
            sums = _sum_by_stratum(sums[1][is_sampled], cluster_strata[is_sampled], design)
        return cls(int(row_counts.sum()), *sums)

    def __matmul__(self, matrix: Matrix) -> InfluenceSums:
        """Return the sums of ``influence @ matrix``."""
        products = (self.products @ matrix).T @ matrix
        return replace(self, totals=self.totals @ matrix, products=products)


def compute_variance(
    influence: Array | InfluenceSums, design: SurveyDesign, n_parameters: int = 1
) -> Variance:
    """Return the variance of the estimates whose influence values are `influence`.

    `influence` has shape (n_samples, n_estimates), or is the sums of such an array. `n_parameters`
    is k in the HC1 factor.
    """
    if not isinstance(influence, InfluenceSums):
        influence = InfluenceSums.from_values(influence, design)
    n_rows = influence.n_rows
    n_units = int(influence.n_units.sum())
    n_strata = int(np.count_nonzero(influence.n_units))
    if design.full_sample_strata is None:
        matrix = influence.products * (n_units / max(n_units - 1, 1))
    else:
        is_centered = influence.n_units > 1
        centering = is_centered * _compute_stratum_factors(design) / influence.n_units.clip(1)
        matrix = influence.products - influence.totals.T * centering @ influence.totals
    matrix *= max(n_rows - 1, 1) / max(n_rows - n_parameters, 1)
    return Variance(matrix, min(n_units - n_strata, n_rows - n_parameters), n_units)


def count_clusters(design: SurveyDesign) -> int:
    """Return the number of cluster codes in `design`; 0 if it has no clusters."""
    return 0 if design.groups is None else int(design.groups.max()) + 1


def sum_influence(influence: Array, design: SurveyDesign, n_clusters: int) -> Sums:
    """Return partial sums of a chunk's `influence`, of shape (n_chunk_rows, n_estimates).

    They add up over chunks. `design` is that of the chunk, and `n_clusters` that of the table.
    """
    if design.groups is None:
        return _sum_by_stratum(influence, design.strata, design)
    row_counts = np.bincount(design.groups, minlength=n_clusters)
    return row_counts, build_membership_matrix(design.groups, n_clusters) @ influence


def _sum_by_stratum(unit_totals: Array, strata: Index | None, design: SurveyDesign) -> Sums:
    """Return the `n_units`, `totals` and `products` of `InfluenceSums`, from each unit's t."""
    n_units = len(unit_totals)
    if strata is None or design.full_sample_strata is None:
        totals = np.ones((1, n_units)) @ unit_totals
        return np.array([n_units]), totals, unit_totals.T @ unit_totals
    factors = _compute_stratum_factors(design)
    totals = build_membership_matrix(strata, len(factors)) @ unit_totals
    scaled = unit_totals * np.sqrt(factors)[strata, None]
    return np.bincount(strata, minlength=len(factors)), totals, scaled.T @ scaled


def _compute_stratum_factors(design: SurveyDesign) -> Array:
    """Return n_h / (n_h - 1) for each stratum of the full sample; 1 for a singleton."""
    assert design.full_sample_strata is not None
    n_units = design.full_sample_strata.n_units
    return np.asarray(n_units / (n_units - 1).clip(1))
