"""The estimand for a quantile of each column: the smallest t with F(t) >= q.

Each interval for a quantile inverts one for the proportion F(t). Under MAR that is Woodruff's
(1952) interval, and within epsilon it inverts the proportion's bounds. Even at epsilon = 1 it is
finite if the missing proportion is below both q and 1 - q (Manski 2003).
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import override

import numpy as np

from .._data.labels import ColumnLabels
from .._typing import Array, Index
from .columns import Domain, ObservedColumns
from .distribution import (
    CDF_TOLERANCE,
    ColumnDistribution,
    compute_weighted_distribution,
    estimate_distribution,
)
from .estimand import Estimand
from .functional import LinearFunctional
from .intervals import IntervalMethod, compute_sum_range
from .linearization import Estimates, Linearization
from .strata import BoundStrata, stratify_rows
from .wald import REAL_LINE, WaldInterval

# A quantile's standard error is that of a normal estimate whose interval at this error rate is as
# wide as Woodruff's.
REFERENCE_ALPHA = 0.05


@dataclass(frozen=True)
class ColumnQuantile:
    """One column's distribution, and the interval of its proportion F(threshold), centered on q."""

    distribution: ColumnDistribution
    proportion: WaldInterval

    @classmethod
    def from_distribution(
        cls, distribution: ColumnDistribution, domain: Domain, column: int, q: float
    ) -> ColumnQuantile:
        """Compute the interval of the proportion, for the column with index `column`."""
        linearization = Linearization(
            np.array([q]),
            distribution.influence[:, None],
            domain.design,
            np.array([[distribution.tilt_sd]]),
            max_degrees_of_freedom=domain.degrees_of_freedom,
        )
        functional = replace(
            _build_proportion(domain.columns, column, distribution.threshold),
            weight_summary=distribution.weight_summary,
            value_range=REAL_LINE,
        )
        return cls(distribution, functional.build_wald_interval(linearization, np.ones(1)))

    def compute_sparsity(self) -> float:
        """Return the slope of the quantile function, over the interval of the proportion."""
        low, high = np.clip(self.proportion.compute_interval(0, REFERENCE_ALPHA), CDF_TOLERANCE, 1)
        width = self.distribution.compute_quantile(high) - self.distribution.compute_quantile(low)
        return float(width / max(high - low, CDF_TOLERANCE))


@dataclass(frozen=True, kw_only=True)
class WoodruffInterval(WaldInterval):
    """Woodruff's interval for a quantile, multiplied by a contrast's `weight`."""

    quantile: ColumnQuantile
    weight: float

    @override
    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        proportion = self.quantile.proportion
        q = proportion.estimate
        proportion_low, proportion_high = proportion.compute_interval(0, alpha)
        # If the true F is above its estimate, the true quantile is below its estimate.
        probabilities = q - (proportion_high - q), q + (q - proportion_low)
        limits = np.array(list(map(self.quantile.distribution.compute_quantile, probabilities)))
        low, high = np.clip(np.sort(self.weight * limits), *self.value_range)
        return low, high


@dataclass(frozen=True)
class QuantileBounds:
    """The range of the thresholds t at which the interval of F(t) contains q."""

    values: Array  # The distinct observed values, increasing.
    q: float
    get_cdf_bounds: Callable[[int], IntervalMethod]  # Of F(values[index]); index -1 is -inf.
    weight: float  # The contrast's weight, which multiplies the limits.
    has_normal_errors = True

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the limits by bisection over `values`, or NaN if the data reject `epsilon`."""

        def compute_cdf_interval(index: int) -> tuple[float, float]:
            return self.get_cdf_bounds(index).compute_interval(epsilon, alpha)

        n_values = len(self.values)
        if np.isnan(compute_cdf_interval(n_values // 2)[0]):
            return np.nan, np.nan
        q = self.q - CDF_TOLERANCE
        low = bisect_left(range(-1, n_values), q, key=lambda index: compute_cdf_interval(index)[1])
        high = bisect_left(range(n_values), q, key=lambda index: compute_cdf_interval(index)[0])
        limits = np.r_[-np.inf, self.values, np.inf][[min(low, n_values), high + 1]]
        return compute_sum_range(np.array([self.weight]), limits[None])


@dataclass(frozen=True)
class Quantiles(Estimand):
    """The quantile at `q` of each of some columns."""

    columns: ObservedColumns
    column_indices: Index  # (n_estimates,)
    q: float
    at_random: list[ColumnQuantile]
    assumed: list[ColumnQuantile]

    @classmethod
    def from_domain(
        cls, domain: Domain, column_indices: Index, q: float, labels: ColumnLabels
    ) -> Quantiles:
        """Estimate the quantiles in `domain`. `labels` names all its columns, for an error."""
        at_random = []
        assumed = []
        for column in column_indices.tolist():
            if np.isnan(domain.X[domain.is_member, column]).all():
                raise ValueError(
                    f"The subgroup has no observed value in column {labels.keys[column]!r}."
                )
            quantiles = [
                ColumnQuantile.from_distribution(distribution, domain, column, q)
                for distribution in _estimate_distributions(domain, column, q)
            ]
            at_random.append(quantiles[0])
            assumed.append(quantiles[-1])
        linearization = _linearize_quantiles(assumed, domain, q)
        estimates = Estimates(
            _linearize_quantiles(at_random, domain, q), linearization, linearization.estimate
        )
        return cls(estimates, domain.columns, column_indices, q, at_random, assumed)

    @override
    def build_functional(self, contrast: Array) -> LinearFunctional:
        """Return the proportion F(threshold) of the first column that `contrast` uses."""
        used = np.flatnonzero(contrast)
        distribution = self.at_random[used[0]].distribution
        columns = self.column_indices[used]
        return replace(
            _build_proportion(self.columns, columns[0], distribution.threshold),
            weight_summary=distribution.weight_summary,
            value_range=compute_sum_range(contrast[used], self.columns.value_range[columns]),
        )

    @override
    def is_jointly_missing(self, contrast: Array) -> bool:
        return bool(np.count_nonzero(contrast) == 1)

    @override
    def build_wald_interval(
        self, contrast: Array, functional: LinearFunctional, *, at_random: bool
    ) -> WaldInterval:
        """Return Woodruff's interval for one quantile, and a t interval for a sum of several."""
        wald = super().build_wald_interval(contrast, functional, at_random=at_random)
        wald = replace(wald, event_sizes=(0.0, 0.0))  # They are on the scale of the proportion.
        if not self.is_jointly_missing(contrast):
            return wald
        index = np.flatnonzero(contrast)[0]
        quantile = (self.at_random if at_random else self.assumed)[index]
        return WoodruffInterval(**vars(wald), quantile=quantile, weight=contrast[index])

    @override
    def compute_nonparametric_bounds(
        self, contrast: Array, functional: LinearFunctional, wald: WaldInterval
    ) -> IntervalMethod:
        columns = self.columns
        index = np.flatnonzero(contrast)[0]
        column = self.column_indices[index]
        if columns.is_complete[column]:
            return wald
        y = _get_column(columns, column)
        values = np.unique(y[~np.isnan(y)])

        @cache
        def get_strata() -> BoundStrata:
            strata = stratify_rows(y, columns.get_complete_columns(), functional.design)
            return replace(strata, predictions=np.zeros(len(y)))  # They do not predict indicators.

        @cache
        def get_cdf_bounds(value_index: int) -> IntervalMethod:
            threshold = -np.inf if value_index < 0 else values[value_index]
            proportion = _build_proportion(columns, column, threshold)
            return columns.build_mean_bounds(proportion, get_strata)

        return QuantileBounds(values, self.q, get_cdf_bounds, contrast[index])


def _estimate_distributions(domain: Domain, column: int, q: float) -> list[ColumnDistribution]:
    """Return the column's distribution under MAR, and then under its tilt if it has one."""
    y = domain.X[:, column]
    nuisance = domain.model.nuisance
    model = None if nuisance is None else nuisance.select_column(column)
    if model is None or not model.regressions or not np.isnan(y[domain.is_member]).any():
        return [compute_weighted_distribution(y, domain.design.weights * domain.is_member, q)]
    models = [replace(model, tilts=[]), model] if model.tilts else [model]
    return [estimate_distribution(model, domain, q) for model in models]


def _linearize_quantiles(
    quantiles: list[ColumnQuantile], domain: Domain, q: float
) -> Linearization:
    """Return the quantiles, whose errors are those of their proportions times -sparsity."""
    distributions = [quantile.distribution for quantile in quantiles]
    slopes = -np.array([quantile.compute_sparsity() for quantile in quantiles])
    return Linearization(
        np.array([distribution.compute_quantile(q) for distribution in distributions]),
        slopes * np.column_stack([distribution.influence for distribution in distributions]),
        domain.design,
        np.diag(slopes * [distribution.tilt_sd for distribution in distributions]),
        max_degrees_of_freedom=domain.degrees_of_freedom,
    )


def _get_column(columns: ObservedColumns, column: int) -> Array:
    return columns.sample.combine_columns(np.eye(1, len(columns.epsilon), column)[0])


def _build_proportion(columns: ObservedColumns, column: int, threshold: float) -> LinearFunctional:
    """Return the proportion of a column's values that are at most `threshold`."""
    y = _get_column(columns, column)
    indicator = np.where(np.isnan(y), y, y <= threshold)
    proportion = LinearFunctional.from_mean(indicator, columns.sample.design, (0, 1))
    epsilon = None if columns.is_complete[column] else columns.epsilon[column]
    return replace(proportion, epsilon=epsilon)
