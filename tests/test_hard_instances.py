import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import (
    compute_norm,
    compute_observed_mean_error,
    drop_incomplete_rows,
    make_moment_matching_mechanism,
)
from scipy.integrate import quad
from scipy.special import comb, eval_hermitenorm, factorial
from scipy.stats import kstest, norm

from skrealizable import (
    CoverBruteForce,
    HermiteSubspace,
    RealizableContaminator,
    RealizableGaussianMean,
)
from skrealizable.datasets import (
    legendre_adversary,
    make_hidden_direction,
    strongest_adversary,
    two_point_pair,
)
from skrealizable.exceptions import AccuracyWarning
from skrealizable.limits import error_floor, hidden_shift, low_degree_norm

GRID_SPACING = 2e-5
GRID = np.arange(-12, 12, GRID_SPACING) + GRID_SPACING / 2


def compute_observed_density(instance, x):
    return instance(x - instance.mean) * norm.pdf(x - instance.mean)


def compute_hermite_moments(instance, degree):
    """Return the observed Hermite moments from 1 to `degree`, and the observed proportion."""
    x, masses = GRID + instance.mean, instance(GRID) * norm.pdf(GRID) * GRID_SPACING
    moments = [masses @ eval_hermitenorm(k, x) / factorial(k) ** 0.5 for k in range(degree + 1)]
    return np.array(moments[1:]) / moments[0], moments[0]


def is_realizable(instance):
    probabilities = instance(GRID)
    return 1 - instance.epsilon - 1e-12 <= probabilities.min() and probabilities.max() <= 1


@pytest.mark.parametrize(("epsilon", "gap"), [(0.3, 0.1), (0.8, 0.6)])
def test_two_point_pair_has_equal_central_density_and_mass(epsilon, gap):
    pair, half_width = two_point_pair(epsilon, gap), -np.log(1 - epsilon) / gap
    assert all(map(is_realizable, pair))
    x = np.linspace(-half_width, half_width, 101)
    assert_allclose(compute_observed_density(pair[0], x), compute_observed_density(pair[1], x))
    tail_densities = [compute_observed_density(instance, half_width + 0.5) for instance in pair]
    assert tail_densities[0] < tail_densities[1]
    masses = [compute_hermite_moments(instance, 0)[1] for instance in pair]
    assert masses[0] == pytest.approx(masses[1])


@pytest.mark.parametrize(("epsilon", "shift"), [(0.8, 0.2), (0.8, 0.1), (0.3, 0.025)])
def test_legendre_adversary_matches_moments_up_to_largest_feasible_degree(epsilon, shift):
    with pytest.raises(ValueError, match="largest feasible degree") as exc_info:
        legendre_adversary(epsilon, shift, 25)
    degree = int(re.findall(r"\d+", str(exc_info.value))[-1])
    instance = legendre_adversary(epsilon, shift, degree)
    moments, observed_mass = compute_hermite_moments(instance, degree)
    assert is_realizable(instance)
    assert observed_mass == pytest.approx(1 - epsilon / 2, abs=1e-6)
    assert_allclose(moments, 0, atol=1e-5)
    expected_density = observed_mass * norm.pdf(1.5)
    assert compute_observed_density(instance, 1.5) == pytest.approx(expected_density, rel=1e-5)
    with pytest.raises(ValueError, match=f"feasible degree is {degree}"):
        legendre_adversary(epsilon, shift, degree + 1)


@pytest.mark.parametrize(("degree", "shift"), [(4, 0.41), (6, 0.32), (12, 0.21)])
def test_strongest_adversary_matches_moments_up_to_degree(degree, shift):
    instance = strongest_adversary(0.8, degree)
    assert is_realizable(instance)
    assert instance.mean == hidden_shift(0.8, degree) == pytest.approx(shift, abs=0.006)
    moments, _ = compute_hermite_moments(instance, degree + 2)
    assert_allclose(moments[:degree], 0, atol=1e-5)
    assert abs(moments[degree:]).max() > 1e-3


def test_hidden_shift_of_degree_one_is_max_bias_of_observed_mean():
    thresholds = np.linspace(-2, 2, 4001)
    bias = 0.6 * norm.pdf(thresholds) / (1 - 0.6 * norm.cdf(thresholds))
    assert hidden_shift(0.6, 1) == pytest.approx(bias.max(), abs=1e-3)
    assert hidden_shift(0, 3) == 0


def test_contaminator_accepts_and_pickles_hard_instance():
    instance, X = strongest_adversary(0.8, 4), np.random.default_rng(0).normal(3, 2, (400_000, 1))
    contaminator = pickle.loads(pickle.dumps(RealizableContaminator(0.8, instance, random_state=0)))
    z = (drop_incomplete_rows(contaminator.fit_transform(X)) - 3) / 2 + instance.mean
    assert_allclose([np.mean(z**k) for k in range(1, 5)], [0, 1, 0, 3], atol=0.06)


def test_only_hidden_direction_is_non_gaussian():
    instance = strongest_adversary(0.8, 4)
    X, mean = make_hidden_direction(instance, 20_000, 2, direction=[3, 4], random_state=0)
    assert_allclose(mean, instance.mean * np.array([0.6, 0.8]))
    assert kstest(drop_incomplete_rows(X) @ [0.8, -0.6], "norm").pvalue > 0.01
    assert kstest(drop_incomplete_rows(X) @ [0.6, 0.8], "norm").pvalue < 1e-10


@pytest.mark.parametrize("degree", [4, 6, 8])
def test_gaussian_mean_is_accurate_under_moment_matching(degree):
    instance = strongest_adversary(0.8, degree)
    X, mean = make_hidden_direction(instance, 1_000_000, 5, random_state=0)
    fitted = RealizableGaussianMean(0.8, covariance=1.0, random_state=0).fit(X)
    assert compute_norm(fitted.location_ - mean) < 0.3 * error_floor(1_000_000, 5, 0.8)


def test_subspace_detects_direction_only_above_matched_degree():
    X, _ = make_hidden_direction(strongest_adversary(0.8, 4), 100_000, 5, random_state=0)
    at_degree, above_degree = (HermiteSubspace(degree=degree).fit(X) for degree in (4, 5))
    assert at_degree.singular_values_[0] < at_degree.noise_levels_[0]
    assert above_degree.singular_values_[0] > above_degree.noise_levels_[0]
    with pytest.raises(ValueError, match="degree must be from 3 to 16; got 17"):
        HermiteSubspace(degree=17).fit(X)


def test_warns_if_hidden_shift_exceeds_delta():
    X, _ = make_hidden_direction(two_point_pair(0.8, 0.1)[0], 100_000, 2, random_state=0)
    with pytest.warns(AccuracyWarning, match=r" 8 moments, .* a shift of 0\.2"):
        RealizableGaussianMean(0.8, delta=0.24, random_state=0).fit(X)


def test_quantile_method_matches_theorem_d1():
    X, _ = make_hidden_direction(two_point_pair(0.5, 1)[0], 100_000, 1, random_state=0)
    t = np.log(2) / 0.4
    fitted = CoverBruteForce(0.5, 0.4, covariance=1.0, method="quantile").fit(X)
    assert fitted.location_[0] == pytest.approx(np.nanquantile(X, norm.cdf(-t)) + t, abs=1e-3)


def test_quantile_method_reduces_multivariate_bias():
    X, mean = make_hidden_direction(strongest_adversary(0.8, 1), 200_000, 3, random_state=0)
    fitted = CoverBruteForce(0.8, covariance=1.0, method="quantile").fit(X)
    assert compute_norm(fitted.location_ - mean) < 0.6 * compute_observed_mean_error(X - mean)


def test_low_degree_norm_in_one_column_is_the_chi_square_divergence():
    mechanism = make_moment_matching_mechanism(0.6, 0.7)

    def integrate(f):
        return quad(f, -11, 11, points=[-0.7, 1.3], limit=200)[0]

    observed_mass = integrate(lambda z: mechanism(z) * norm.pdf(z))
    mean = integrate(lambda z: z * mechanism(z) * norm.pdf(z)) / observed_mass

    def compute_overlap(sign):
        def compute_ratio(x):
            return mechanism(x + mean) * norm.pdf(x + mean) / observed_mass / norm.pdf(x)

        product = integrate(lambda x: compute_ratio(x) * compute_ratio(sign * x) * norm.pdf(x))
        return 1 + observed_mass * (product - 1)

    expected = np.sqrt((compute_overlap(1) ** 300 + compute_overlap(-1) ** 300) / 2 - 1)
    assert low_degree_norm(mechanism, 300, 1) == pytest.approx(expected, rel=2e-3)
    assert low_degree_norm(mechanism, 300, 1, order=300) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("d", [3, 40, 5000])
def test_low_degree_norm_of_one_moment_has_a_closed_form(d):
    instance = strongest_adversary(0.8, 4)
    moments, observed_mass = compute_hermite_moments(instance, 5)
    tenth_moment = 945 / np.prod(d + 2.0 * np.arange(5))
    expected = np.sqrt(comb(10**6, 2) * tenth_moment) * observed_mass * moments[4] ** 2
    actual = low_degree_norm(instance, 10**6, d, degree=5, order=2)
    assert actual == pytest.approx(expected, rel=1e-3)
    assert low_degree_norm(instance, 10**6, d, degree=4) < 1e-3
