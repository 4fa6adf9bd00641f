"""Le Cam's two-point lower bound (Theorem C.1), and the sample size that it implies.

Two Gaussians whose means are s sd apart can be censored to Hellinger affinity A (Lemma C.3), so

    RMSE >= sqrt(max_s (A^n s / 2)^2 + (d - 1) / n).
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

# The grid of s over which the bound is maximized.
SEPARATIONS = np.geomspace(1e-4, 20, 4000)
# Larger sample sizes are reported as infinite.
MAX_SAMPLE_SIZE = 1e250


def compute_minimax_lower_bound(n: float, d: int, epsilon: float) -> float:
    """Return a lower bound, in sd, on any estimator's worst-case root-mean-square error."""
    # The censored densities differ only beyond +-cutoff; `squared_hellinger` is 1 - A.
    min_probability = 1 - epsilon
    cutoff = -np.log(min_probability) / SEPARATIONS
    squared_hellinger = (
        min_probability * ndtr(SEPARATIONS / 2 - cutoff)
        + ndtr(-SEPARATIONS / 2 - cutoff)
        - 2 * np.sqrt(min_probability) * np.exp(-(SEPARATIONS**2) / 8) * ndtr(-cutoff)
    )
    sample_affinity = np.exp(n * np.log1p(-squared_hellinger.clip(0, 1 - 1e-16)))
    return float(np.hypot((SEPARATIONS / 2 * sample_affinity).max(), np.sqrt((d - 1) / n)))


def compute_min_sample_size(delta: float, d: int, epsilon: float) -> float:
    """Return the n at which the lower bound is `delta`; infinite above `MAX_SAMPLE_SIZE`."""

    def compute_excess_error(log_n: float) -> float:
        return compute_minimax_lower_bound(np.exp(log_n), d, epsilon) - delta

    if compute_excess_error(0) <= 0:
        return 1.0
    if compute_excess_error(np.log(MAX_SAMPLE_SIZE)) > 0:
        return np.inf
    return float(np.ceil(np.exp(brentq(compute_excess_error, 0, np.log(MAX_SAMPLE_SIZE)))))
