"""A column's distribution function F near one of its quantiles.

The weights that the observed values have in the mean give an initial F. At the threshold where that
is nearest q, the nuisance model is refitted to the indicator y <= threshold. The indicator's mean
sets the level of F, and its interval is the one that Woodruff's (1952) method inverts.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._data.arrays import expand_rows
from .._nuisance.model import NuisanceModel, PseudoOutcomes
from .._typing import Array
from .columns import Domain
from .functional import WeightSummary

# Probabilities that differ by less than this are equal, up to the rounding error of their sums.
CDF_TOLERANCE = 1e-10


@dataclass(frozen=True)
class ColumnDistribution:
    """F at each distinct observed value, and the error of F at one threshold."""

    values: Array  # (n_distinct,), increasing.
    cdf: Array  # (n_distinct,)
    threshold: float
    influence: Array  # (n_samples,): the influence values of F(threshold).
    tilt_sd: float = 0.0  # The posterior sd of F(threshold) due to an exponential tilt.
    weight_summary: WeightSummary | None = None

    def compute_quantile(self, probability: float) -> float:
        """Return the smallest value with F >= `probability`; infinite outside (0, 1]."""
        if not 0 < probability <= 1:
            return np.inf if probability > 1 else -np.inf
        return float(self.values[self.cdf[:-1].searchsorted(probability - CDF_TOLERANCE)])


def compute_weighted_distribution(y: Array, weights: Array, q: float) -> ColumnDistribution:
    """Return the distribution of the observed `y` under `weights`, both of shape (n_samples,)."""
    is_used = ~np.isnan(y) & (weights != 0)
    values, value_indices = np.unique(y[is_used], return_inverse=True)
    weights = weights * is_used / weights[is_used].sum()
    cdf = np.bincount(value_indices, weights[is_used]).cumsum()
    # A few weights may be negative, so F is made monotone.
    cdf = (np.maximum.accumulate(cdf) + np.minimum.accumulate(cdf[::-1])[::-1]) / 2
    nearest = abs(cdf[: max(len(cdf) - 1, 1)] - q).argmin()
    influence = weights * ((y <= values[nearest]) - cdf[nearest])
    return ColumnDistribution(values, cdf, float(values[nearest]), influence)


def estimate_distribution(model: NuisanceModel, domain: Domain, q: float) -> ColumnDistribution:
    """Return the distribution in `domain` of the one column that `model` has a regression for."""
    used = domain.is_member | (domain.training_weights > 0)  # Other rows have no influence.
    design = domain.design[used]
    X = design.append_design_columns(domain.X[used])
    estimand_weights = design.weights * domain.is_member[used]
    estimand_weights /= estimand_weights.sum()
    training_weights = domain.training_weights[used]
    is_training = training_weights > 0
    tilt_weight = model.tilts[0].mixing_weight if model.tilts else 0.0
    # The weights of the pseudo-outcomes under MAR, and under the tilt if there is one.
    mixing = np.array([1 - tilt_weight, tilt_weight])[: 1 + len(model.tilts)]

    def apply_model(model: NuisanceModel) -> tuple[list[PseudoOutcomes], Array]:
        outcomes = list(model.iter_pseudo_outcomes(X, estimand_weights[None], training_weights))
        weights = [np.asarray(pseudo.observation_weights) for pseudo in outcomes]
        return outcomes, mixing @ np.vstack(weights)

    y = X[:, model.regressions[0].block[0]]
    initial = compute_weighted_distribution(y, apply_model(model)[1], q)
    outcomes, observation_weights = apply_model(
        model.refit_to_indicator(initial.threshold, X[is_training], training_weights[is_training])
    )
    indicator = mixing @ np.vstack([pseudo.values for pseudo in outcomes])
    corrections = [np.asarray(pseudo.influence_correction)[0] for pseudo in outcomes]
    proportion = float(estimand_weights @ indicator)
    influence = estimand_weights * (indicator - proportion) + mixing @ np.vstack(corrections)
    tilt_errors = tilt_weight * outcomes[-1].tilt_derivatives @ estimand_weights
    return replace(
        initial,
        cdf=initial.cdf + proportion - initial.cdf[initial.values.searchsorted(initial.threshold)],
        influence=expand_rows(influence, used),
        tilt_sd=float(np.linalg.norm(tilt_errors)),
        weight_summary=WeightSummary.from_weights(observation_weights, estimand_weights, design),
    )
