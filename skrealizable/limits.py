"""Statistical and computational lower bounds under realizable contamination, for study design."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp

from ._data.validation import check_count, check_degree, check_epsilon, check_positive
from ._realizable.hidden_shift import compute_max_hidden_shift
from ._realizable.lower_bound import compute_min_sample_size, compute_minimax_lower_bound
from ._realizable.quadrature import (
    compute_gaussian_density,
    compute_quadrature_nodes,
    evaluate_normalized_hermite,
)
from ._typing import Array
from .datasets._mechanisms import compute_observation_probability

__all__ = ["error_floor", "hidden_shift", "low_degree_norm", "rows_needed"]

# Bins of 0.002 sd, which locate a discontinuity of the mechanism to within that width.
_QUADRATURE_EDGES = np.linspace(-12, 12, 12_001)
# Grid of angles between two hidden directions. It resolves their density for a million columns.
_ANGLES = (np.arange(8000) + 0.5) * np.pi / 8000
# Size limits on `degree` and `order` in `low_degree_norm`.
_MAX_DEGREE, _MAX_ORDER = 200, 1000


def error_floor(n_samples: int, n_features: int, epsilon: float) -> float:
    """Compute the minimax lower bound on the root-mean-square error of a Gaussian mean.

    Every estimator has at least this error on some mechanism. Along one direction, it is Le Cam's
    two-point bound for two Gaussians that are censored to be as similar as `epsilon` allows. Each
    other direction adds the sampling variance of a complete sample.

    Parameters
    ----------
    n_samples : int
        Number of rows, including the missing ones.
    n_features : int
        Number of columns.
    epsilon : float in [0, 1)
        Upper bound on the probability that a row is missing.

    Returns
    -------
    float
        The lower bound on the Euclidean norm of the error, in units of the population sd.

    Examples
    --------
    >>> from skrealizable.limits import error_floor
    >>> round(error_floor(100_000, 1, 0.8), 2)
    0.22
    """
    n = check_count(n_samples, "n_samples")
    d = check_count(n_features, "n_features")
    return compute_minimax_lower_bound(n, d, check_epsilon(epsilon, below_one=True))


def rows_needed(delta: float, n_features: int, epsilon: float) -> float:
    """Compute the sample size at which the minimax lower bound :func:`error_floor` is `delta`.

    With fewer rows, no estimator attains `delta` on every mechanism. A practical one needs more.

    Parameters
    ----------
    delta : float > 0
        The target accuracy, in sd.
    n_features : int
        Number of columns.
    epsilon : float in [0, 1)
        Upper bound on the probability that a row is missing.

    Returns
    -------
    float
        Number of rows, including the missing ones; infinite above 1e250.

    Examples
    --------
    >>> from skrealizable.limits import rows_needed
    >>> f"{rows_needed(0.15, 1, 0.8):.0e}"
    '5e+08'
    """
    delta = check_positive(delta, "delta")
    d = check_count(n_features, "n_features")
    return compute_min_sample_size(delta, d, check_epsilon(epsilon, below_one=True))


def hidden_shift(epsilon: float, degree: int) -> float:
    """Compute the largest shift of the mean that is undetectable from the first `degree` moments.

    A method that uses only those moments can have this bias at any sample size. The mechanism that
    attains it is :func:`~skrealizable.datasets.strongest_adversary`.

    Parameters
    ----------
    epsilon : float in [0, 1)
        Upper bound on the probability that a row is missing.
    degree : int from 1 to 16
        Number of moments. With 1, the shift is the worst-case bias of the observed mean.

    Returns
    -------
    float
        The shift, in sd.

    Examples
    --------
    >>> from skrealizable.limits import hidden_shift
    >>> [round(hidden_shift(0.8, degree), 2) for degree in (1, 4, 6)]
    [0.64, 0.41, 0.32]
    """
    epsilon = check_epsilon(epsilon, below_one=True)
    return compute_max_hidden_shift(epsilon, check_degree(degree, 1))[0]


def low_degree_norm(
    mechanism: Callable[[Array], ArrayLike],
    n_samples: int,
    n_features: int,
    *,
    degree: int = _MAX_DEGREE,
    order: int | None = None,
) -> float:
    """Compute the norm of L - 1, where L is the low-degree likelihood ratio (Appendix E).

    Under the alternative, `mechanism` acts along a uniformly random direction. Under the null, the
    rows are Gaussian with the same observed mean, and the same proportion is missing completely at
    random (MCAR). The norm is the largest difference between a polynomial's expectations under the
    two, in units of its null sd. If it is well below 1, no such polynomial distinguishes them. With
    the defaults it is close to the square root of the chi-square divergence, and then no test of
    level a has power above ``a + norm * sqrt(a)``.

    Parameters
    ----------
    mechanism : callable
        Maps standard scores to their probabilities of being observed, as a
        :class:`~skrealizable.datasets.HardInstance` does.
    n_samples : int
        Number of rows, including the missing ones.
    n_features : int
        Number of columns.
    degree : int from 1 to 200, default=200
        Maximum degree of the polynomial in any one row.
    order : int from 1 to 1000, default=None
        Maximum number of rows in any one term of the polynomial. `None` means no limit.

    Returns
    -------
    float
        The norm; infinite if it overflows.

    Examples
    --------
    With six matched moments, the norm at a low `order` decreases as columns are added.

    >>> from skrealizable.datasets import strongest_adversary
    >>> from skrealizable.limits import low_degree_norm
    >>> instance = strongest_adversary(0.8, 6)
    >>> [f"{low_degree_norm(instance, 10_000, d, order=2):.0e}" for d in (10, 100, 1000)]
    ['4e+00', '5e-04', '3e-06']
    """
    n = check_count(n_samples, "n_samples")
    d = check_count(n_features, "n_features")
    degree = check_degree(degree, 1, _MAX_DEGREE)
    if not callable(mechanism):
        raise TypeError(f"mechanism must be a callable; got {mechanism!r}.")
    z, weights = compute_quadrature_nodes(_QUADRATURE_EDGES)
    probabilities = compute_observation_probability(z, mechanism, 1.0, None)
    masses = weights * compute_gaussian_density(z) * probabilities
    observed_proportion = masses.sum()
    observed_mean = masses @ z / observed_proportion
    moments = evaluate_normalized_hermite(z - observed_mean, degree) @ masses / observed_proportion
    # For two directions at cosine t, one row's likelihood ratios have inner product 1 + overlap.
    t = np.cos(_ANGLES) if d > 1 else np.array([-1.0, 1.0])
    log_angle_weights = (d - 2) / 2 * np.log1p(-(t**2)) if d > 1 else np.zeros(2)
    overlap = observed_proportion * np.polynomial.polynomial.polyval(t, np.r_[0, moments[1:] ** 2])
    # The squared norm is the mean over t of (1 + overlap)^n - 1, expanded up to the power `order`.
    with np.errstate(divide="ignore", over="ignore"):
        if order is None:
            exponent = n * np.log1p(overlap.clip(-1))
            log_terms = exponent.clip(0) + np.log(-np.expm1(-abs(exponent)))
            signs = np.sign(exponent)
        else:
            if check_count(order, "order") > _MAX_ORDER:
                raise ValueError(f"order must be at most {_MAX_ORDER}; got {order}.")
            j = np.arange(1, min(order, n) + 1)[:, None]
            log_binomials = np.log(float(n) + 1 - j).cumsum(axis=0) - gammaln(j + 1)
            log_terms = log_binomials + j * np.log(abs(overlap))
            signs = np.sign(overlap) ** j
        log_sum, sign = logsumexp(log_terms + log_angle_weights, b=signs, return_sign=True)
        return float(np.exp((log_sum - logsumexp(log_angle_weights)) / 2)) if sign > 0 else 0.0
