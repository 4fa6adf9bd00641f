import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import minimize_scalar
from scipy.stats import norm

from skrealizable.limits import error_floor, rows_needed


@pytest.mark.parametrize(("n", "epsilon"), [(50, 0.1), (2000, 0.5), (100_000, 0.8)])
def test_lower_bound_matches_quadrature_of_two_point_pair(n, epsilon):
    def compute_le_cam_bound(separation):
        def compute_hellinger_integrand(z):
            censored_root = np.sqrt((1 - epsilon) * norm.pdf(z - separation / 2))
            return (censored_root - np.sqrt(norm.pdf(z + separation / 2))) ** 2

        start = -np.log(1 - epsilon) / separation
        distance = quad(compute_hellinger_integrand, start, 12, epsabs=1e-14)[0]
        return separation / 2 * (1 - distance) ** n

    actual = error_floor(n, 1, epsilon)
    bounds = 1.5 * actual, 3.5 * actual
    result = minimize_scalar(lambda separation: -compute_le_cam_bound(separation), bounds=bounds)
    assert actual == pytest.approx(-result.fun, rel=2e-3)


def test_lower_bound_at_zero_epsilon_is_sampling_error():
    assert error_floor(10_000, 1, 0.0) == pytest.approx(np.exp(-0.5) / 100, rel=1e-3)
    assert error_floor(10_000, 401, 0.0) == pytest.approx(0.2, rel=1e-3)


@pytest.mark.parametrize(("delta", "d", "epsilon"), [(0.2, 1, 0.8), (0.05, 30, 0.1), (0.01, 2, 0)])
def test_rows_needed_inverts_lower_bound(delta, d, epsilon):
    n = int(rows_needed(delta, d, epsilon))
    assert error_floor(n, d, epsilon) <= delta < error_floor(n - 1, d, epsilon)


def test_rows_needed_ranges_from_one_to_infinity():
    assert rows_needed(50, 1, 0.5) == 1
    assert rows_needed(1e-3, 1, 0.9) == np.inf
