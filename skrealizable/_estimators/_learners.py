"""Adapters that use any estimator with `candidates_` or `location_` as a base learner."""

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import pairwise_distances_argmin
from sklearn.utils import check_array

from .._data.arrays import compute_row_norms
from .._mixture.meta_algorithm import MIN_CLUSTER_ROWS
from .._mixture.metric import Metric
from .._mixture.sampling import MIN_WEIGHT
from .._robust.spectral_filter import is_outlier_free
from .._typing import Array, Index
from ._callbacks import report_subtask
from .robust_mean import RobustMean


def check_learner(learner: object, name: str, seed: int) -> BaseEstimator | None:
    """Return None or a clone of `learner`, with `seed` as its `random_state` if that was None."""
    if learner is None:
        return None
    if isinstance(learner, type) or not hasattr(learner, "fit"):
        raise TypeError(f"{name} must be an estimator instance or None; got {learner!r}.")
    cloned = clone(learner)
    if cloned.get_params().get("random_state", seed) is None:
        cloned.set_params(random_state=seed)
    return cloned


def fit_candidates(parent: BaseEstimator, learner: BaseEstimator, X: Array) -> Array:
    """Fit a clone of `learner` as a subtask of `parent`; return its means, (n_candidates, d)."""
    fitted = clone(learner)
    with report_subtask(parent, "candidates", fitted):
        fitted.fit(X, None)
    if not hasattr(fitted, "candidates_") and not hasattr(fitted, "location_"):
        raise TypeError(f"{learner!r} has no candidates_ and no location_.")
    means = fitted.candidates_ if hasattr(fitted, "candidates_") else [fitted.location_]
    candidates: Array = check_array(means, dtype=np.float64, copy=True, input_name="candidates")
    return candidates


def decode_with_learner(
    parent: BaseEstimator, learner: BaseEstimator, Z: Array, min_group_size: float
) -> list[Index]:
    """Partition the row indices of `Z` by the nearest of the candidates of `learner`."""
    if len(Z) < max(min_group_size, MIN_CLUSTER_ROWS) or not np.ptp(Z, axis=0).any():
        return [np.arange(len(Z))]
    if "min_weight" in learner.get_params():
        learner.set_params(min_weight=max(min_group_size / len(Z), MIN_WEIGHT))
    labels = pairwise_distances_argmin(Z, fit_candidates(parent, learner, Z))
    return [np.flatnonzero(labels == k) for k in np.unique(labels)]


def refine_mean(
    parent: BaseEstimator, refiner: BaseEstimator | None, X: Array, metric: Metric
) -> Array:
    """Return the estimate of `refiner` for the mean of one group's complete rows `X`.

    Fall back to the sample mean if the estimate is farther from it than the median row is.
    """
    mean: Array = X[0] + (X - X[0]).mean(axis=0)
    Z = (X - mean) @ metric.whitening
    radius = np.median(compute_row_norms(Z))
    if len(X) < MIN_CLUSTER_ROWS or not radius:
        return mean
    if refiner is None:
        if is_outlier_free(Z):
            return mean
        shifts = RobustMean(random_state=0).fit(Z).location_[None]
    else:
        shifts = fit_candidates(parent, refiner, Z)
    shift = shifts[compute_row_norms(shifts).argmin()]
    return mean + np.linalg.solve(metric.whitening.T, shift) if shift @ shift < radius**2 else mean
