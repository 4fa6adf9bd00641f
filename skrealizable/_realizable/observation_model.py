"""The fitted observation probability h, and the likelihood of held-out rows under it.

An observed row has density h(z) N(z; mean, sd^2), and a missing row has probability 1 - E h.

Every epsilon that the training rows accept gets the model of the smallest such epsilon. A looser
constraint on h would only fit noise, and the held-out rows would seem to reject the larger epsilon.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._data.chunked import ChunkedArray, Sums
from .._data.design import SurveyDesign
from .._typing import Array
from .likelihood import fit_band, maximize_observed_probabilities
from .univariate import UnivariateAssumptions, UnivariateFit, find_compatible_epsilon


@dataclass(frozen=True)
class ObservationModel:
    """A Gaussian along one direction, with a piecewise-constant observation probability h.

    Likelihood ratios are against the null model: the standard Gaussian with a constant h.
    """

    mean: float
    sd: float
    edges: Array  # (n_bins - 1,)
    probability_ratios: Array  # h divided by the null model's constant, (n_bins,).
    missing_log_likelihood_ratio: float  # The log-likelihood ratio of a missing row.

    def compute_log_likelihood_ratio(self, z: Array) -> Array:
        """Return each row's log-likelihood ratio from its projection `z`, NaN if it is missing."""
        log_density_ratio = (z**2 - ((z - self.mean) / self.sd) ** 2) / 2 - np.log(self.sd)
        bins = np.searchsorted(self.edges, z)
        log_ratio = log_density_ratio + np.log(self.probability_ratios)[bins]
        return np.where(np.isnan(z), self.missing_log_likelihood_ratio, log_ratio)


def compute_mean_score(
    scores: ChunkedArray, missing_score: float, sample_weight: ArrayLike | None
) -> float:
    """Return the weighted mean of `scores` (n_samples, 1); a masked row scores `missing_score`."""
    design = SurveyDesign.from_metadata(sample_weight, None, scores.n_rows)

    def sum_excess_scores(chunk: Array, weights: Array | float = 1.0) -> Sums:
        return (np.sum(weights * (chunk[:, 0] - missing_score)),)

    row_arrays = () if sample_weight is None else (design.weights,)
    total_excess = sum(scores.sum_chunks(sum_excess_scores, *row_arrays))
    return float(missing_score + total_excess / design.weights.sum())


def fit_observation_model(
    fit: UnivariateFit, n_observed: int, assumptions: UnivariateAssumptions
) -> ObservationModel:
    """Fit h in [1 - epsilon, 1]. If `assumptions` has no epsilon, that of `fit` is used."""
    epsilon = fit.epsilon if assumptions.epsilon is None else assumptions.epsilon
    n = n_observed + (assumptions.n_missing or 0)
    observed_proportion = n_observed / n
    # A count of 1/2 keeps the score finite where a model has probability 0.
    min_probability = 0.5 / n
    histogram, mean, sd = fit.histogram, fit.mean, fit.sd
    if histogram is None:
        mean_h = max(observed_proportion, 1 - epsilon)
        h = np.array([mean_h])
        edges = np.zeros(0)
    else:
        if fit.threshold_fit is None:
            is_sd_known = assumptions.is_sd_known
            min_epsilon = 1 - observed_proportion
            epsilon = find_compatible_epsilon(histogram, min_epsilon, epsilon, is_sd_known)
            mean, sd, _ = fit_band(histogram, epsilon, is_sd_known)[0].compute_center()
        P = histogram.compute_bin_probabilities(mean, sd)
        p = maximize_observed_probabilities(histogram, P[None], epsilon)[0]
        mean_h = p.sum()
        h = (p / P).clip(min_probability)
        edges = histogram.edges
    if assumptions.n_missing is None:  # Both models are conditional on a row being observed.
        return ObservationModel(mean, sd, edges, h / mean_h, 0.0)
    missing_ratio = max(1 - mean_h, min_probability) / max(1 - observed_proportion, min_probability)
    return ObservationModel(mean, sd, edges, h / observed_proportion, np.log(missing_ratio))
