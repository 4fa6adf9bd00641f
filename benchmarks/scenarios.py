"""Missingness mechanisms for the benchmarks, from common ones to those hardest to detect."""

import numpy as np
from scipy.special import expit, ndtri

from skrealizable.datasets import make_realizable
from skrealizable.limits import error_floor

# At the optimum of Le Cam's bound, the distance between the two means over the bound's value.
SEPARATION_RATIO = 2.15


def make_mechanisms(n, epsilon):
    """Return eleven functions from standard scores to probabilities of being observed, by name."""
    min_probability = 1 - epsilon
    separation = SEPARATION_RATIO * error_floor(n, 1, epsilon)

    def make_threshold_mechanism(threshold):
        return lambda z: np.where(z < threshold, min_probability, 1.0)

    def make_matching_mechanism(shift, scale):
        """Make the observed density `scale` times that of N(`shift`, 1), where `epsilon` allows."""
        return lambda z: (scale * np.exp(shift * (z - shift / 2))).clip(min_probability, 1)

    return {
        "mcar": lambda z: 1 - epsilon / 2,
        **{f"threshold {t}": make_threshold_mechanism(t) for t in (-1, 0, 1)},
        "logistic": lambda z: 1 - epsilon * expit(-2 * z),
        "tails": lambda z: np.where(abs(z) > 1, min_probability, 1.0),
        "two-point": make_matching_mechanism(separation, 1.0),
        **{
            f"moment-matching {k}": make_matching_mechanism(k * separation, min_probability**0.5)
            for k in (0.5, 0.7, 1.0, 1.5)
        },
    }


def make_imitated_threshold(n, epsilon):
    """Return the mechanism that makes the sample look like another Gaussian's under a threshold."""
    shift = -SEPARATION_RATIO * error_floor(n, 1, epsilon)

    def compute_probability(z):
        threshold_probability = np.where(z < shift, 1 - epsilon, 1)
        return (threshold_probability * np.exp(shift * (z - shift / 2))).clip(1 - epsilon, 1)

    return compute_probability


# Each function flags the standard Gaussian rows that are missing with probability epsilon.
MULTIVARIATE_REGIONS = {
    "largest column": lambda X: X.max(axis=1) > ndtri(0.5 ** (1 / X.shape[1])),
    "two thresholds": lambda X: (X[:, 0] > 0) | (X[:, 1] < -0.8),
    "orthant": lambda X: (X[:, :3] > -0.8).all(axis=1),
    "parity": lambda X: X[:, :3].prod(axis=1) > 0,
    "ball": lambda X: np.linalg.norm(X[:, :3] - 0.5, axis=1) < 1.7,
    "wedge": lambda X: X[:, 0] + abs(X[:, 1]) > 0.8,
}


def make_sample(n, d, epsilon, mechanism, rng, is_isotropic=False):
    """Return an (n, d) sample, its true mean, and the (d, d) matrix that whitens errors.

    Unless `is_isotropic`, the columns are correlated and have unequal scales.
    """
    X, mean = make_realizable(n, d, epsilon=epsilon, mechanism=mechanism, random_state=rng)
    mixing = np.eye(d)
    if not is_isotropic:
        mixing = (mixing + rng.normal(0, 0.5 / d**0.5, (d, d))) * rng.lognormal(0, 2, d)
    return X @ mixing, mean @ mixing, np.linalg.inv(mixing)


def compute_rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis=axis))
