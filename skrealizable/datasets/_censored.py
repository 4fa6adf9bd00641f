"""Generators of Gaussian samples with a known missingness mechanism."""

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import normalize_rows
from .._data.validation import (
    check_boolean,
    check_count,
    check_covariance,
    check_direction,
    check_epsilon,
    check_vector,
    make_rng,
)
from .._typing import Array, Seed
from ._instances import HardInstance
from ._mechanisms import Mechanism, compute_observation_probability


def make_realizable(
    n_samples: int = 10_000,
    n_features: int = 2,
    *,
    epsilon: float = 0.5,
    mechanism: Mechanism = "threshold",
    threshold: float | None = None,
    direction: ArrayLike | None = None,
    cells: bool = False,
    mean: ArrayLike | None = None,
    covariance: ArrayLike = 1.0,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """Generate a Gaussian sample whose missingness depends on its values, and its true mean.

    Standard scores use the population's mean and sd, so the rows are independent. The same call
    with ``epsilon=0`` and ``mechanism="mcar"`` returns the same rows with no missing values.

    Parameters
    ----------
    n_samples : int, default=10_000
        Number of rows, including the missing ones.
    n_features : int, default=2
        Number of columns.
    epsilon : float in [0, 1], default=0.5
        Upper bound on the probability of being missing.
    mechanism : {"threshold", "logistic", "tails", "mcar"} or callable, default="threshold"
        The missingness mechanism, as in :class:`~skrealizable.RealizableContaminator`.
    threshold : float, default=None
        The mechanism's threshold, as in :class:`~skrealizable.RealizableContaminator`.
    direction : array-like of shape (n_features,), default=None
        As in :class:`~skrealizable.RealizableContaminator`, but `None` samples it at random.
    cells : bool, default=False
        Whether to mask individual entries instead of entire rows.
    mean : array-like of shape (n_features,), default=None
        The population mean. `None` samples each entry uniformly from -10 to 10.
    covariance : float or array-like of shape (n_features, n_features), default=1.0
        The population covariance. A scalar is the variance of every column.
    random_state : int, RandomState, Generator or None, default=None
        Controls the random sampling.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The sample, with NaN for missing values.
    mean : ndarray of shape (n_features,)
        The population mean.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable.datasets import make_realizable
    >>> X, mean = make_realizable(100_000, 1, epsilon=0.8, direction=[1], random_state=0)
    >>> (np.nanmean(X, axis=0) - mean).round(1)
    array([0.5])
    """
    n = check_count(n_samples, "n_samples")
    d = check_count(n_features, "n_features")
    epsilon = check_epsilon(epsilon)
    rng = make_rng(random_state)
    covariance = check_covariance(covariance, d)
    location = rng.uniform(-10, 10, d) if mean is None else check_vector(mean, "mean", d).copy()
    weights = rng.standard_normal(d) if direction is None else check_direction(direction, d)
    X = rng.standard_normal((n, d)) @ np.linalg.cholesky(covariance).T
    sd = np.sqrt(covariance.diagonal())
    if check_boolean(cells, "cells"):
        scores = X * np.sign(weights) / sd
    else:
        weights = weights / sd
        scores = (X @ weights / np.sqrt(weights @ covariance @ weights))[:, None]
    probabilities = compute_observation_probability(scores.ravel(), mechanism, epsilon, threshold)
    is_missing = rng.random(scores.shape) >= probabilities.reshape(scores.shape)
    if cells:
        is_missing &= weights != 0
    return np.where(is_missing, np.nan, X + location), location


def make_hidden_direction(
    instance: HardInstance,
    n_samples: int = 10_000,
    n_features: int = 10,
    *,
    direction: ArrayLike | None = None,
    random_state: Seed = None,
) -> tuple[Array, Array]:
    """Generate a sample that follows `instance` along one direction and N(0, I) orthogonal to it.

    The observed rows have the hidden-direction distribution of Definition 2.1 of Diakonikolas,
    Kane and Pittas (2026).

    Parameters
    ----------
    instance : HardInstance
        The missingness mechanism along `direction`.
    n_samples : int, default=10_000
        Number of rows, including the missing ones.
    n_features : int, default=10
        Number of columns.
    direction : array-like of shape (n_features,), default=None
        The hidden direction. `None` samples it at random.
    random_state : int, RandomState, Generator or None, default=None
        Controls the random sampling.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The sample, with NaN in the missing rows.
    mean : ndarray of shape (n_features,)
        The population mean: ``instance.mean`` times the unit vector along `direction`.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable.datasets import make_hidden_direction, strongest_adversary
    >>> X, mean = make_hidden_direction(strongest_adversary(0.8, 4), 100_000, random_state=0)
    >>> np.linalg.norm([np.nanmean(X, axis=0), mean], axis=1).round(1)
    array([0. , 0.4])
    """
    if not isinstance(instance, HardInstance):
        raise TypeError(f"instance must be a HardInstance; got {instance!r}.")
    d = check_count(n_features, "n_features")
    rng = make_rng(random_state)
    direction = rng.standard_normal(d) if direction is None else check_direction(direction, d)
    return make_realizable(
        n_samples,
        d,
        epsilon=instance.epsilon,
        mechanism=instance,
        direction=direction,
        mean=instance.mean * normalize_rows(direction[None])[0],
        random_state=rng,
    )
