"""Labels, probabilities and sample moments of the listed groups.

`log_densities` are weighted, of shape (n_groups + 1, n_samples), with the outliers' last.
"""

import numpy as np
from scipy.special import softmax

from .._typing import Array, Index
from .components import compute_logsumexp
from .sampling import SearchSample


def compute_group_moments(X: Array, sample: SearchSample, X_imputed: Array) -> tuple[Array, Array]:
    """Return the mean and covariance of one group's rows `X`.

    `X_imputed` completes the columns in `sample.column_mask`. The others are mean-imputed.
    """
    is_missing = np.isnan(X)
    if is_missing.any():
        offsets = np.nansum(X - sample.column_means, axis=0) / (~is_missing).sum(axis=0).clip(1)
        X = np.where(is_missing, sample.column_means + offsets, X)
        X[:, sample.column_mask] = X_imputed
    centered = X - X[0]
    mean_offset = np.ones(len(X)) @ centered / len(X)
    centered -= mean_offset
    return X[0] + mean_offset, centered.T @ centered / len(X)


def compute_outlier_probability(log_densities: Array) -> Array:
    """Return the posterior probability that each row is in no listed group."""
    return np.asarray(np.exp(log_densities[-1] - compute_logsumexp(log_densities)))


def compute_group_probabilities(log_densities: Array) -> Array:
    """Return the groups' responsibilities given an inlier; NaN where all have zero density."""
    if len(log_densities) == 1:
        return log_densities[:0]
    with np.errstate(invalid="ignore"):
        return np.asarray(softmax(log_densities[:-1], axis=0))


def label_rows(log_densities: Array) -> Index:
    """Return each row's most probable group, or -1 if its outlier probability exceeds 0.5."""
    labels = log_densities[:-1].argmax(axis=0) if len(log_densities) > 1 else -1
    return np.where(compute_outlier_probability(log_densities) > 0.5, -1, labels)
