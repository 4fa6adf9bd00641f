"""Missingness mechanisms: probabilities as functions of a standard score, or of the row."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from .._data.arrays import find_empty_rows
from .._data.validation import check_number
from .._typing import Array

type Mechanism = str | Callable[[Array], ArrayLike]

# For each name: P(missing) / epsilon at the score z and the threshold t, and the default t.
NAMED_MECHANISMS: dict[str, tuple[Callable[[Array, float], ArrayLike], float]] = {
    "mcar": (lambda z, t: np.ones_like(z), 0.0),
    "threshold": (lambda z, t: z < t, 0.0),
    "logistic": (lambda z, t: expit(2 * (t - z)), 0.0),
    "tails": (lambda z, t: abs(z) > t, 1.0),
}
# Tolerance on a callable's range [1 - epsilon, 1]: 1 - 0.7 is not 0.3 in floating point.
PROBABILITY_TOLERANCE = 1e-7


def compute_observation_probability(
    z: Array, mechanism: Mechanism, epsilon: float, threshold: float | None
) -> Array:
    """Return the probability of being observed, in [1 - `epsilon`, 1], at each score in `z`."""
    if callable(mechanism):
        return _evaluate_callable(mechanism, z, epsilon)
    if not isinstance(mechanism, str) or mechanism not in NAMED_MECHANISMS:
        raise ValueError(
            f"mechanism must be one of {list(NAMED_MECHANISMS)} or a callable; got {mechanism!r}."
        )
    relative_probability, default_threshold = NAMED_MECHANISMS[mechanism]
    threshold = default_threshold if threshold is None else check_number(threshold, "threshold")
    return 1 - epsilon * np.asarray(relative_probability(z, threshold), np.float64)


def _evaluate_callable(mechanism: Callable[[Array], ArrayLike], z: Array, epsilon: float) -> Array:
    """Return ``mechanism(z)``, after checking its shape and that it lies in [1 - `epsilon`, 1]."""
    probabilities = np.asarray(mechanism(z.copy()), np.float64)
    if probabilities.shape not in ((), z.shape):
        raise ValueError(
            f"mechanism must return one probability per score, with shape {z.shape}; "
            f"got {probabilities.shape}."
        )
    probabilities = np.broadcast_to(probabilities, z.shape)
    low, high = 1 - epsilon - PROBABILITY_TOLERANCE, 1 + PROBABILITY_TOLERANCE
    is_valid = (probabilities >= low) & (probabilities <= high)
    if not is_valid.all():
        k = is_valid.argmin()
        raise ValueError(
            f"mechanism must return probabilities in [1 - epsilon, 1] = [{1 - epsilon:g}, 1]; "
            f"got {probabilities[k]:g} at the standard score {z[k]:.3g}."
        )
    return probabilities


def evaluate_missing_probability(function: object, X: Array, epsilon: float, cells: bool) -> Array:
    """Return ``function(X)``, after checking its shape and that it lies in [0, `epsilon`].

    The result is 0 for the rows, or with `cells` the entries, that are already missing.
    """
    if not callable(function):
        raise ValueError(f"missing_probability must be a callable or None; got {function!r}.")
    probabilities = np.asarray(function(X.copy()), np.float64)
    is_missing = np.isnan(X) if cells else find_empty_rows(X)
    if probabilities.shape != is_missing.shape:
        raise ValueError(
            f"With cells={cells}, missing_probability must return one probability per "
            f"{'entry' if cells else 'row'}, with shape {is_missing.shape}; "
            f"got {probabilities.shape}."
        )
    probabilities = np.where(is_missing, 0, probabilities)
    is_valid = abs(probabilities - epsilon / 2) <= epsilon / 2 + PROBABILITY_TOLERANCE
    if not is_valid.all():
        index = tuple(np.argwhere(~is_valid)[0])
        raise ValueError(
            f"missing_probability must return probabilities in [0, epsilon] = [0, {epsilon:g}]; "
            f"got {probabilities[index]:g} for row {index[0]}."
        )
    return probabilities
