from functools import reduce
from itertools import product

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy.special import eval_hermitenorm, factorial

from skrealizable import hermite_tensor
from skrealizable._realizable.hermite_index import (
    compute_partial_traces,
    compute_projection_bins,
    make_hermite_index,
)


def project_tensor(tensor, v):
    return reduce(np.dot, [v] * tensor.ndim, tensor)


def compute_abs_cosine(a, b):
    return abs(np.vdot(a, b)) / np.linalg.norm(a) / np.linalg.norm(b)


def compute_dense_partial_trace(tensor):
    while tensor.ndim > 2:
        tensor = np.trace(tensor)
    return tensor if tensor.ndim == 1 else tensor - np.trace(tensor) / len(tensor) * np.eye(3)


def test_partial_traces_are_proportional_to_those_of_dense_tensors():
    X = np.random.default_rng(0).uniform(-1, 2, (500, 3))
    degrees = list(range(2, 11))
    expected = [compute_dense_partial_trace(hermite_tensor(X, degree)) for degree in degrees]
    actual = compute_partial_traces(X.T, degrees)
    assert_allclose(list(map(compute_abs_cosine, actual, expected, strict=True)), 1)


def test_third_tensor_of_centered_rows_is_their_third_moment():
    X = np.random.default_rng(0).exponential(size=(3000, 40))
    X -= X.mean(axis=0)
    expected = np.array([(X.T * column) @ X for column in X.T]) / len(X)
    assert_allclose(6**0.5 * hermite_tensor(X, 3), expected, atol=1e-12)


def test_binned_moments_match_projected_tensors_without_saturation():
    X = np.random.default_rng(0).beta(2, 4, (5000, 2)) * 5 - 2
    v = np.array([0.6, -0.8])
    expected = [project_tensor(hermite_tensor(X, degree), v) for degree in range(3, 7)]
    index = make_hermite_index(10**15, 2, range(3, 7))
    sums = index.sum_polynomials(compute_projection_bins(X.T, v[None]))
    assert_allclose(sums[0] / 5000, expected, atol=1e-3)


@pytest.mark.parametrize("degree", [1, 2, 3, 6])
def test_fact_b11_projected_tensor_is_hermite_polynomial(degree):
    x, v = np.array([0.3, -1.7, 2.2]), np.array([2, -1, 2]) / 3
    expected = eval_hermitenorm(degree, v @ x) / np.sqrt(factorial(degree))
    assert project_tensor(hermite_tensor(x, degree), v) == pytest.approx(expected)


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_fact_b12_gaussian_expectation_is_tensor_power_of_mean(degree):
    mean = np.array([0.7, -1.2])
    nodes, weights = hermegauss(4)
    grid = product(zip(nodes, weights / weights.sum(), strict=True), repeat=2)
    actual = sum(u * w * hermite_tensor(mean + np.array([a, b]), degree) for (a, u), (b, w) in grid)
    expected = reduce(np.multiply.outer, [mean] * degree) / np.sqrt(factorial(degree))
    assert_allclose(actual, expected)


def test_tensor_above_size_limit_raises():
    with pytest.raises(ValueError, match=r"50\^8 entries"):
        hermite_tensor(np.zeros(50), 8)
