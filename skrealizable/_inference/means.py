"""The estimand for the means of a table's columns."""

from dataclasses import dataclass, replace
from typing import override

import numpy as np

from .._realizable.model_check import is_gaussian_compatible
from .._realizable.univariate import UnivariateAssumptions
from .._typing import Array, Mask
from .columns import Domain, ObservedColumns
from .estimand import Estimand
from .functional import LinearFunctional, WeightSummary
from .gaussian_bounds import GaussianBounds
from .intervals import IntervalMethod, compute_sum_range
from .mean_influence import estimate_domain_means
from .strata import stratify_rows
from .wald import WaldInterval


@dataclass(frozen=True)
class ColumnMeans(Estimand):
    """The mean of each column, in the whole population or in a domain."""

    columns: ObservedColumns
    weight_summaries: dict[int, WeightSummary]  # For each column that has a regression.
    is_gaussian: Mask | None = None  # (n_columns,): the columns that are assumed Gaussian, if any.
    known_covariance: Array | None = None

    @classmethod
    def from_domain(cls, domain: Domain) -> ColumnMeans:
        """Estimate the means in `domain`."""
        fit = estimate_domain_means(domain)
        return cls(fit.estimates, domain.columns, fit.weight_summaries)

    @override
    def build_functional(self, contrast: Array) -> LinearFunctional:
        columns = self.columns
        sample = columns.sample
        counts = columns.moments.count
        used = np.flatnonzero(contrast)
        incomplete = used[~columns.is_complete[used]].tolist()
        y_range = compute_sum_range(contrast[used], columns.value_range[used])
        # Columns that are missing in the same rows obey the smallest of their epsilons.
        epsilons = [epsilon for j in incomplete if (epsilon := columns.epsilon[j]) is not None]
        summaries = [self.weight_summaries[j] for j in incomplete if j in self.weight_summaries]
        return replace(
            LinearFunctional.from_mean(sample.combine_columns(contrast), sample.design, y_range),
            epsilon=min(epsilons, default=None),
            weight_summary=min(
                summaries, key=lambda summary: summary.effective_sample_size, default=None
            ),
            is_estimable=bool(summaries or counts[used].min() > 1),
            retained_proportion=min(len(sample.X) / max(counts.max(), 1), 1),
        )

    @override
    def is_jointly_missing(self, contrast: Array) -> bool:
        is_incomplete = (contrast != 0) & ~self.columns.is_complete
        return bool(
            is_incomplete.sum() < 2 or self.columns.sample.is_jointly_missing(is_incomplete)
        )

    @override
    def compute_nonparametric_bounds(
        self, contrast: Array, functional: LinearFunctional, wald: WaldInterval
    ) -> IntervalMethod:
        columns = self.columns
        used = np.flatnonzero(contrast)
        if columns.is_complete[used].all():
            return wald
        if functional.retained_proportion < 1:
            # The retained rows give the width of the bounds, and all the rows their location.
            retained = map(columns.sample.get_observed_values, used.tolist())
            retained_means = [values.mean() if len(values) else 0 for values in retained]
            offset = contrast[used] @ (columns.moments.mean[used] - retained_means)
            functional = replace(functional, y=functional.y + offset)
        return columns.build_mean_bounds(
            functional,
            lambda: stratify_rows(functional.y, columns.get_complete_columns(), functional.design),
        )

    @override
    def compute_gaussian_bounds(
        self, contrast: Array, functional: LinearFunctional
    ) -> IntervalMethod | None:
        is_used = contrast != 0
        if self.is_gaussian is None or not self.is_gaussian[is_used].all():
            return None
        if self.columns.is_complete[is_used].all():
            return None
        values = functional.y[functional.is_observed]
        if len(values) < 2 or not np.ptp(values):
            return None
        covariance = self.known_covariance
        sd = None if covariance is None else float(contrast @ covariance @ contrast) ** 0.5
        n_rows = None if self.columns.n_rows is None else self.columns.sample.n_rows
        n_missing = None if n_rows is None else n_rows - len(values)
        assumptions = UnivariateAssumptions(n_missing, functional.epsilon, sd is not None)
        # The fit has checked each column, but not their linear combinations.
        is_gaussian = is_used.sum() == 1 or is_gaussian_compatible(values, assumptions, sd)
        return GaussianBounds(values, n_rows, sd) if is_gaussian else None
