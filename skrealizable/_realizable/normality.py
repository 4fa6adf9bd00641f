"""Smooth tests of normality (Neyman 1937), so that ignorable missingness gets no correction.

For m standardized values z, and k functions f that are orthonormal under the Gaussian,

    sum_f (sum_z f(z))^2 / m

is compared with a chi-squared distribution on k degrees of freedom. One test has a single function
for tail asymmetry, and the omnibus test has Hermite polynomials.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import chdtri, ndtri, softmax

from .._typing import Array
from .histogram import COARSE_BINS_PER_SD, compute_fine_bin_centers

# The grid on which the functions are tabulated, and its probabilities under N(0, 1).
BIN_CENTERS = compute_fine_bin_centers(COARSE_BINS_PER_SD)
BIN_PROBABILITIES = softmax(-(BIN_CENTERS**2) / 2)
# The correction's weight rises from 0 to 1 between two significance levels. They are higher for
# tail asymmetry, which a biased mean implies, than for other departures from normality.
ASYMMETRY_LEVELS, OMNIBUS_LEVELS = (0.05, 0.015), (2e-3, 2e-4)
# The omnibus polynomials saturate at 3.5 sd, where single rows would dominate, and end at degree 8.
SATURATION_POINT, MAX_DEGREE = 3.5, 8


@lru_cache(maxsize=64)
def tabulate_orthonormal_polynomials(degree: int, saturation_point: float) -> Array:
    """Return Hermite polynomials at `BIN_CENTERS`, (n_bins, degree + 1), orthonormal under N(0, 1).

    From degree 3 they saturate beyond `saturation_point`, which bounds the influence of one row.
    The saturation is smooth, or a search would jump whenever a row crossed that point.
    """
    saturated = BIN_CENTERS / (1 + (BIN_CENTERS / saturation_point) ** 12) ** (1 / 12)
    polynomials = hermevander(saturated, degree)
    polynomials[:, :3] = hermevander(BIN_CENTERS, 2)
    R = np.asarray(np.linalg.qr(polynomials * np.sqrt(BIN_PROBABILITIES)[:, None], mode="r"))
    return np.asarray(polynomials @ np.linalg.inv(R) * np.sign(R.diagonal()))


def compute_correction_weight(fine_counts: Array, is_sd_known: bool, n_tests: int = 1) -> float:
    """Return the correction's weight: from 0 if normality is accepted to 1 if it is rejected."""
    counts = fine_counts.reshape(len(BIN_CENTERS), -1).sum(axis=1)
    m = counts.sum()
    # The values were centered, and also scaled unless their sd is known.
    min_degree = 2 if is_sd_known else 3
    polynomials = tabulate_orthonormal_polynomials(MAX_DEGREE, SATURATION_POINT)[:, min_degree:]
    hinge = _tabulate_hinge(int(m))[:, None]
    weights = []
    for functions, levels in ((hinge, ASYMMETRY_LEVELS), (polynomials, OMNIBUS_LEVELS)):
        statistic = np.sum((counts @ functions) ** 2) / m
        critical_values = chdtri(functions.shape[1], np.divide(levels, n_tests))
        weights.append(np.interp(statistic, critical_values, [0, 1]))
    return float(max(weights))


@lru_cache(maxsize=8)
def _tabulate_hinge(m: int) -> Array:
    """Return the signed excess over a knot in each tail, (n_bins,), orthonormalized against z.

    A mechanism can match a shifted Gaussian exactly on a central interval (Lemma 3.2), and the
    log-density changes slope at its endpoints. For the smallest such shift that `m` rows can
    detect, about m^0.6 rows lie beyond.
    """
    knot = -ndtri(m**-0.4)
    hinge = BIN_CENTERS.clip(-knot - 3, knot + 3) - BIN_CENTERS.clip(-knot, knot)
    hinge -= BIN_CENTERS * (hinge * BIN_CENTERS @ BIN_PROBABILITIES)
    return np.asarray(hinge / np.sqrt(BIN_PROBABILITIES @ hinge**2))
