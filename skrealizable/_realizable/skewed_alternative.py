"""The alternative hypothesis to selection: a skewed or heavy-tailed population.

A Gaussian with selection fits almost any smooth density, so such a fit says nothing about the mean.
The sinh-arcsinh family (Jones and Pewsey 2009) represents the smooth populations. Its CDF is

    Phi(sinh(tail_weight * arcsinh((x - location) / scale) - skew)).
"""

import numpy as np
from scipy.optimize import leastsq
from scipy.special import kl_div, ndtr

from .._typing import Array
from .histogram import PSEUDOCOUNT, Histogram


def compute_alternative_deviances(histogram: Histogram) -> tuple[float, float]:
    """Return the deviances of N(0, 1) and of the best sinh-arcsinh fit, both without selection."""
    counts = histogram.counts
    n_observed = histogram.n_observed

    def compute_residuals(parameters: Array) -> Array:
        location, log_scale, skew, log_tail_weight = parameters.clip(-3, 3)
        z = (histogram.edges - location) / np.exp(log_scale)
        normal_scores = np.sinh(np.exp(log_tail_weight) * np.arcsinh(z) - skew)
        cdf = np.concatenate([[0], ndtr(normal_scores), [1]])
        expected = n_observed * (cdf[1:] - cdf[:-1]) + PSEUDOCOUNT
        unit_deviances = 2 * kl_div(counts, expected).clip(0)
        return np.asarray(np.copysign(np.sqrt(unit_deviances), counts - expected))

    initial = np.zeros(4)
    gaussian_deviance = float(np.sum(compute_residuals(initial) ** 2))
    if len(counts) <= len(initial):
        return gaussian_deviance, 0.0
    solution = leastsq(compute_residuals, initial, ftol=1e-3, factor=1, full_output=True)[0]
    return gaussian_deviance, float(np.sum(compute_residuals(solution) ** 2))
