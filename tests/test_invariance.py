import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from planted import (
    COLUMN_COUNTS,
    PROPERTY_SETTINGS,
    SEEDS,
    compute_norm,
    compute_observed_mean_error,
    make_selected_rows,
    make_threshold_mechanism,
)

from skrealizable import RealizableGaussianMean


def make_mnar_rows(d, seed):
    mixing = np.eye(d) + np.random.default_rng(seed).normal(0, 0.3 / d**0.5, (d, d))
    return make_selected_rows(15_000, d, make_threshold_mechanism(0, 0.8), seed)[0] @ mixing


def estimate_location(X):
    return RealizableGaussianMean(0.8, random_state=0).fit(X).location_


@PROPERTY_SETTINGS
@given(COLUMN_COUNTS, SEEDS)
def test_location_is_equivariant_to_shift_and_scale(d, seed):
    X, rng = make_mnar_rows(d, seed), np.random.default_rng(seed)
    scale = rng.choice([-1, 1], d) * 10.0 ** rng.integers(-8, 9, d)
    shift = rng.normal(0, 1000, d)
    actual = estimate_location((X + shift) * scale) / scale - shift
    assert_allclose(actual, estimate_location(X), atol=2e-3)


@PROPERTY_SETTINGS
@given(COLUMN_COUNTS, SEEDS)
def test_location_is_invariant_to_row_order(d, seed):
    X = make_mnar_rows(d, seed)
    assert_allclose(estimate_location(X[np.argsort(X[:, 0])]), estimate_location(X), atol=2e-3)


@PROPERTY_SETTINGS
@given(COLUMN_COUNTS, SEEDS)
def test_location_is_equivariant_to_column_order(d, seed):
    X, order = make_mnar_rows(d, seed), np.random.default_rng(seed).permutation(d)
    assert_allclose(estimate_location(X[:, order]), estimate_location(X)[order], atol=2e-3)


@PROPERTY_SETTINGS
@given(COLUMN_COUNTS, SEEDS)
def test_location_is_invariant_to_constant_and_duplicated_columns(d, seed):
    X = make_mnar_rows(d, seed)
    actual = estimate_location(np.c_[X, 0 * X[:, 0] + 0.1, X[:, 0], 32 + 1.8 * X[:, -1]])
    assert_allclose(actual[:d], estimate_location(X), atol=0.03)
    assert_allclose(actual[d:], [0.1, actual[0], 32 + 1.8 * actual[d - 1]], rtol=1e-9)


@pytest.mark.parametrize("offset", [1e3, 1e6])
@pytest.mark.parametrize("d", [1, 4])
def test_location_is_accurate_for_float32_with_large_offset(d, offset):
    X = make_mnar_rows(d, 0)
    actual = estimate_location((X + offset).astype(np.float32)) - offset
    assert_allclose(actual, estimate_location(X), atol=0.05)


@pytest.mark.parametrize(("d", "step"), [(1, 0.1), (1, 0.5), (1, 1.0), (2, 0.3), (5, 0.5)])
def test_bias_is_corrected_for_rounded_values(d, step):
    X, _ = make_selected_rows(100_000, d, make_threshold_mechanism(0, 0.8))
    error = compute_norm(estimate_location(step * np.round(X / step)))
    assert error < 0.6 * compute_observed_mean_error(X)


def test_location_of_identical_rows_is_exact():
    X = np.array([[0.1, 7e9]] * 50 + [[np.nan, np.nan]] * 20)
    assert_allclose(estimate_location(X), X[0], rtol=1e-15)
