"""Missingness mechanisms that make a shift of the mean hard to detect.

They are the constructions of Lemmas C.3, 3.2 and 3.3 of Diakonikolas, Kane and Pittas (2026), and
the moment-matching mechanism with the largest shift. A probability in this module is that of being
observed, as a function of the standard score z, and must lie in [1 - epsilon, 1].
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from .._data.validation import check_degree, check_epsilon, check_positive
from .._realizable.hidden_shift import BIN_EDGES, compute_max_hidden_shift
from .._realizable.quadrature import compute_gaussian_density, compute_quadrature_nodes
from .._typing import Array

# Points on [-1, 1] at which the polynomial correction is checked against [1 - epsilon, 1].
FEASIBILITY_GRID_SIZE = 4001
# Size limit on the number of moments that `legendre_adversary` matches.
MAX_LEGENDRE_DEGREE = 30
# Integration range of each tail, in sd. Beyond it, x^30 times the Gaussian density is negligible.
TAIL_LENGTH = 14.0


@dataclass(frozen=True)
class HardInstance:
    """A missingness mechanism that makes the mean of N(`mean`, 1) hard to estimate.

    Call it on standard scores to get their probabilities of being observed, or pass it as the
    `mechanism` of :class:`~skrealizable.RealizableContaminator` or :func:`make_realizable`.

    Attributes
    ----------
    epsilon : float
        Upper bound on the probability of being missing.
    mean : float
        The population mean, in sd.
    degree : int
        Number of moments of the observed distribution that equal those of N(0, 1).

    References
    ----------
    - Diakonikolas, Kane and Pittas (2026). High-dimensional Gaussian mean estimation under
      realizable contamination. *COLT*, 1814-1856. Lemmas 3.2, 3.3 and C.3.

    Examples
    --------
    >>> from skrealizable.datasets import two_point_pair
    >>> first, _ = two_point_pair(epsilon=0.5, gap=0.4)
    >>> first
    HardInstance(epsilon=0.5, mean=-0.2, degree=0)
    >>> first([-3, -1, 1]).round(2)
    array([0.5 , 0.62, 1.  ])
    """

    epsilon: float
    mean: float
    degree: int
    _observation_probability: Callable[[Array], Array] = field(repr=False)

    def __call__(self, z: ArrayLike) -> Array:
        """Return the probability of being observed at each standard score in `z`."""
        return self._observation_probability(np.asarray(z, np.float64))


def two_point_pair(epsilon: float, gap: float) -> tuple[HardInstance, HardInstance]:
    """Build the mechanisms that make N(-gap / 2, 1) and N(gap / 2, 1) hardest to distinguish.

    This is Lemma C.3. The observed densities are equal within ``-log(1 - epsilon) / gap`` of 0.

    Parameters
    ----------
    epsilon : float in [0, 1)
        Upper bound on the probability of being missing.
    gap : float > 0
        The distance between the two means, in sd.

    Returns
    -------
    first, second : HardInstance
        The mechanisms for the lower and for the higher mean.

    Examples
    --------
    >>> from skrealizable.datasets import two_point_pair
    >>> [instance.mean for instance in two_point_pair(epsilon=0.8, gap=0.4)]
    [-0.2, 0.2]
    """
    epsilon = check_epsilon(epsilon, below_one=True)
    gap = check_positive(gap, "gap")
    first, second = (
        HardInstance(epsilon, mean, 0, partial(_compute_two_point_probability, epsilon, mean))
        for mean in (-gap / 2, gap / 2)
    )
    return first, second


def legendre_adversary(epsilon: float, shift: float, degree: int) -> HardInstance:
    """Build the moment-matching mechanism of Lemmas 3.2 and 3.3.

    A proportion 1 - `epsilon` / 2 of the rows is observed. On a central interval their density is
    that of N(0, 1), plus a Legendre series on [-1, 1] that cancels the tails' error in the moments.

    Parameters
    ----------
    epsilon : float in [0, 1)
        Upper bound on the probability of being missing.
    shift : float > 0
        The population mean, in sd.
    degree : int from 1 to 30
        Number of moments to match.

    Returns
    -------
    HardInstance
        The mechanism.

    Raises
    ------
    ValueError
        If the correction needs probabilities outside [1 - `epsilon`, 1]. The message gives the
        largest feasible degree.

    Examples
    --------
    >>> from skrealizable.datasets import legendre_adversary
    >>> legendre_adversary(epsilon=0.8, shift=0.1, degree=4)
    HardInstance(epsilon=0.8, mean=0.1, degree=4)
    >>> legendre_adversary(epsilon=0.8, shift=0.1, degree=9)
    Traceback (most recent call last):
    ValueError: With epsilon=0.8 and shift=0.1, ... The largest feasible degree is 6.
    """
    epsilon = check_epsilon(epsilon, below_one=True)
    shift = check_positive(shift, "shift")
    degree = check_degree(degree, 1, MAX_LEGENDRE_DEGREE)
    base_mechanism = partial(_compute_base_probability, epsilon, shift)
    half_width = -np.log1p(-epsilon / 2) / shift
    nodes, weights = compute_quadrature_nodes(half_width + np.linspace(0, TAIL_LENGTH, 57))
    x = shift / 2 + np.r_[nodes, -nodes]
    # Equation 4, with the factor 1 - epsilon / 2 that it omits, and Fact 3.4.
    target_density = (1 - epsilon / 2) * compute_gaussian_density(x)
    base_density = base_mechanism(x - shift) * compute_gaussian_density(x - shift)
    residuals = np.r_[weights, weights] * (target_density - base_density)
    coefficients = residuals @ legendre.legvander(x, degree) * (np.arange(degree + 1) + 0.5)
    coefficients[0] = 0  # The base mechanism already has the target's total mass.

    def make_mechanism(n_moments: int) -> Callable[[Array], Array]:
        series = coefficients[: n_moments + 1]
        return partial(_compute_corrected_probability, base_mechanism, shift, series)

    def is_feasible(n_moments: int) -> bool:
        z = np.linspace(-1, 1, FEASIBILITY_GRID_SIZE) * (1 - 1e-12) - shift
        probabilities = make_mechanism(n_moments)(z)
        return bool(1 - epsilon <= probabilities.min() and probabilities.max() <= 1)

    if not is_feasible(degree):
        raise ValueError(
            f"With epsilon={epsilon:g} and shift={shift:g}, degree={degree} needs observation "
            "probabilities outside [1 - epsilon, 1]. The largest feasible degree is "
            f"{max(filter(is_feasible, range(degree)), default=0)}."
        )
    return HardInstance(epsilon, shift, degree, make_mechanism(degree))


def strongest_adversary(epsilon: float, degree: int) -> HardInstance:
    """Build the mechanism with the largest shift whose first `degree` moments match N(0, 1).

    The probability of being observed is piecewise constant on bins of 0.02 sd, and is found by
    linear programming.

    Parameters
    ----------
    epsilon : float in [0, 1)
        Upper bound on the probability of being missing.
    degree : int from 1 to 16
        Number of moments to match.

    Returns
    -------
    HardInstance
        The mechanism. Its `mean` is the shift.

    Examples
    --------
    >>> from skrealizable.datasets import strongest_adversary
    >>> round(strongest_adversary(epsilon=0.8, degree=4).mean, 2)
    0.41
    """
    epsilon = check_epsilon(epsilon, below_one=True)
    degree = check_degree(degree, 1)
    shift, bin_probabilities = compute_max_hidden_shift(epsilon, degree)
    return HardInstance(epsilon, shift, degree, partial(_get_bin_probability, bin_probabilities))


def _compute_two_point_probability(epsilon: float, mean: float, z: Array) -> Array:
    """Return the density ratio of N(-`mean`, 1) to N(`mean`, 1), clipped to [1 - `epsilon`, 1]."""
    return np.asarray(np.exp((-2 * mean * (z + mean)).clip(np.log1p(-epsilon), 0)))


def _compute_base_probability(epsilon: float, shift: float, z: Array) -> Array:
    """Return g(x) / phi(x - `shift`) of Lemma 3.2, constant in the tail that it leaves open."""
    observed_proportion = 1 - epsilon / 2
    half_width = -np.log1p(-epsilon / 2) / shift
    offset = z + shift / 2  # From the center of the interval on which g is Gaussian.
    tail_ratio = np.exp(log_ndtr(-half_width - shift / 2) - log_ndtr(shift / 2 - half_width))
    upper_tail_probability = float(observed_proportion - epsilon / 2 * tail_ratio)
    density_ratio = observed_proportion * np.exp(-shift * offset.clip(-half_width))
    return np.where(offset > half_width, upper_tail_probability, np.minimum(density_ratio, 1))


def _compute_corrected_probability(
    base_mechanism: Callable[[Array], Array], shift: float, coefficients: Array, z: Array
) -> Array:
    """Return the probability that adds a Legendre series on [-1, 1] to the observed density."""
    x = (z + shift).clip(-1, 1)
    correction = legendre.legval(x, coefficients) / compute_gaussian_density(x - shift)
    return np.asarray(base_mechanism(z) + np.where(abs(x) < 1, correction, 0))


def _get_bin_probability(bin_probabilities: Array, z: Array) -> Array:
    """Return the probability of the bin of `BIN_EDGES` that contains each score in `z`."""
    return np.asarray(bin_probabilities[np.searchsorted(BIN_EDGES[1:-1], z)])
