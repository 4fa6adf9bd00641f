"""Simulated data with known parameters, and error metrics. They do not use skrealizable."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

PROPERTY_SETTINGS = settings(max_examples=12, deadline=None, derandomize=True, database=None)
SEEDS, COLUMN_COUNTS = st.integers(0, 10**6), st.integers(1, 6)


def make_threshold_mechanism(threshold, epsilon):
    return lambda z: np.where(z < threshold, 1 - epsilon, 1.0)


def make_moment_matching_mechanism(shift, epsilon):
    """Make the observed density proportional to that of N(`shift`, 1), except in the tails."""
    scale = (1 - epsilon) ** 0.5
    return lambda z: (scale * np.exp(shift * (z - shift / 2))).clip(1 - epsilon, 1)


def make_mcar_mechanism(missing_probability):
    return lambda z: 1 - missing_probability


def make_selected_rows(n, d, mechanism, seed=0):
    """Return N(0, I) rows masked by `mechanism` along a random unit vector, and that vector."""
    rng = np.random.default_rng(seed)
    X, direction = rng.standard_normal((n, d)), rng.standard_normal(d)
    direction = np.ones(1) if d == 1 else direction / np.linalg.norm(direction)
    X[rng.random(n) >= mechanism(X @ direction)] = np.nan
    return X, direction


def make_orthant_selected_rows(n, d, rank, seed=0):
    """Mask 80% of the rows outside the positive orthant of `rank` random directions."""
    rng = np.random.default_rng(seed)
    X, basis = rng.standard_normal((n, d)), np.linalg.qr(rng.standard_normal((d, rank)))[0]
    X[(X @ basis < 0).any(axis=1) & (rng.random(n) < 0.8)] = np.nan
    return X, basis.T


def make_collinear_groups(d, separation, sizes, seed=0):
    """Return spherical groups `separation` apart on a random line, their labels and means."""
    rng = np.random.default_rng(seed)
    direction = rng.standard_normal(d)
    means = np.outer(separation * np.arange(len(sizes)), direction / np.linalg.norm(direction))
    labels = np.repeat(range(len(sizes)), sizes)
    return means[labels] + rng.standard_normal((len(labels), d)), labels, means


def make_correlated_rows(n, d, rho, seed=0):
    rng = np.random.default_rng(seed)
    return (1 - rho) ** 0.5 * rng.standard_normal((n, d)) + rho**0.5 * rng.standard_normal((n, 1))


def mask_entries(X, probabilities, seed=0):
    """Mask entries of `X`; `probabilities` are those of being observed."""
    return np.where(np.random.default_rng(seed + 1000).random(X.shape) < probabilities, X, np.nan)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def compute_max_mean_error(means, estimates):
    return np.linalg.norm(means[:, None] - estimates, axis=2).min(axis=1).max()


def compute_oracle_error(X, labels, means):
    return max(
        compute_norm(np.nanmean(X[labels == k], axis=0) - mean) for k, mean in enumerate(means)
    )


def drop_incomplete_rows(X):
    return X[~np.isnan(X).any(axis=1)]


def compute_norm(vector):
    return np.linalg.norm(vector)


def compute_observed_mean_error(X):
    return compute_norm(np.nanmean(X, axis=0))
