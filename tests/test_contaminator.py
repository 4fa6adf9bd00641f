import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from skrealizable import RealizableContaminator
from skrealizable.datasets import make_realizable

X = np.random.default_rng(0).standard_normal((60_000, 3))
# Each mechanism, and its expected probability of being missing at epsilon=0.6.
MECHANISMS = [
    ("mcar", lambda z: np.full_like(z, 0.6)),
    ("threshold", lambda z: 0.6 * (z < 0)),
    ("logistic", lambda z: 0.6 * expit(-2 * z)),
    ("tails", lambda z: 0.6 * (abs(z) > 1)),
    (lambda z: 0.7 + 0.3 * np.sin(z), lambda z: 0.3 - 0.3 * np.sin(z)),
]


def apply_contaminator(X, **params):
    return RealizableContaminator(0.6, random_state=0, **params).fit_transform(X)


def assert_missing_rate(is_missing, z, expected_rate):
    bins = np.digitize(z, [-1, -0.5, 0, 0.5, 1])
    actual = np.bincount(bins, is_missing) / np.bincount(bins)
    expected = np.bincount(bins, expected_rate(z)) / np.bincount(bins)
    assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize(("mechanism", "expected_rate"), MECHANISMS)
@pytest.mark.parametrize("d", [1, 3])
def test_row_missing_rate_matches_mechanism_at_any_scale(mechanism, expected_rate, d):
    data = X[:, :d] * [1e-6, 5, 1e4][:d] + 3
    masked = apply_contaminator(data, mechanism=mechanism)
    is_missing = np.isnan(masked).any(axis=1)
    assert np.isnan(masked[is_missing]).all()
    assert_array_equal(masked[~is_missing], data[~is_missing])
    assert_missing_rate(is_missing, X[:, :d].sum(axis=1) / d**0.5, expected_rate)


@pytest.mark.parametrize(("mechanism", "expected_rate"), MECHANISMS)
def test_entries_are_masked_independently_by_value(mechanism, expected_rate):
    is_missing = np.isnan(
        apply_contaminator(X, mechanism=mechanism, cells=True, direction=[1, -2, 0])
    )
    assert_missing_rate(is_missing[:, 0], X[:, 0], expected_rate)
    assert_missing_rate(is_missing[:, 1], -X[:, 1], expected_rate)
    assert not is_missing[:, 2].any()
    assert abs(np.corrcoef(is_missing[:, :2].T)[0, 1]) < 0.02


def test_direction_and_threshold_select_masked_rows():
    is_missing = np.isnan(apply_contaminator(X, direction=[0, -3, 0], threshold=1))[:, 0]
    assert_missing_rate(is_missing, -X[:, 1], lambda z: 0.6 * (z < 1))


@pytest.mark.parametrize("cells", [False, True])
def test_duplicate_rows_are_masked_independently(cells):
    is_missing = np.isnan(apply_contaminator(np.tile([[0.0], [1.0]], (5000, 1)), cells=cells))
    assert is_missing[::2].mean() == pytest.approx(0.6, abs=0.03)
    assert not is_missing[1::2].any()
    constant = apply_contaminator(np.ones((5000, 2)), mechanism="mcar", cells=cells)
    assert np.isnan(constant).mean() == pytest.approx(0.6, abs=0.03)


def test_row_mask_depends_on_seed_and_not_on_other_rows():
    fitted = RealizableContaminator(random_state=0).fit(X)
    assert_array_equal(fitted.transform(X[::-7]), fitted.transform(X)[::-7])
    reseeded = RealizableContaminator(random_state=1).fit_transform(X)
    assert (np.isnan(reseeded) != np.isnan(fitted.transform(X))).mean() > 0.2


@pytest.mark.parametrize("cells", [False, True])
def test_existing_nan_is_preserved_and_zero_epsilon_adds_none(cells):
    data = np.c_[X[:100], np.full(100, np.nan)]
    data[::3, 0] = np.nan
    assert_array_equal(RealizableContaminator(0.0, cells=cells).fit_transform(data), data)
    assert np.isnan(apply_contaminator(data, cells=cells))[:, 1].mean() > 0.15


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"mechanism": lambda z: np.where(z > 2, 0.39, 1)}, r"\[0.4, 1\]; got 0.39"),
        ({"mechanism": lambda z: 1.01}, "got 1.01"),
        ({"mechanism": lambda z: z * np.nan}, "got nan"),
        ({"mechanism": lambda z: np.ones(3)}, "one probability per score"),
        ({"mechanism": "mnar"}, "must be one of"),
        ({"direction": [0, 0, 0]}, "all zero"),
        ({"direction": [1, 2]}, r"shape \(3,\)"),
        ({"threshold": np.nan}, "threshold must be finite"),
    ],
)
def test_invalid_parameters_raise(params, message):
    with pytest.raises(ValueError, match=message):
        RealizableContaminator(0.6, **params).fit(X[:50])


def test_callable_mechanism_is_validated_in_transform():
    fitted = RealizableContaminator(mechanism=lambda z: 1.0 * (z < 50)).fit(X)
    with pytest.raises(ValueError, match="got 0 at"):
        fitted.transform(X + 100)


@pytest.mark.parametrize(("mechanism", "expected_rate"), MECHANISMS)
@pytest.mark.parametrize("cells", [False, True])
def test_make_realizable_matches_population_and_mechanism(mechanism, expected_rate, cells):
    covariance = np.array([[4, 3], [3, 9]])
    params = {"covariance": covariance, "direction": [1, 0], "cells": cells, "random_state": 0}
    data, mean = make_realizable(60_000, 2, epsilon=0.6, mechanism=mechanism, **params)
    complete, _ = make_realizable(60_000, 2, epsilon=0, mechanism="mcar", **params)
    assert_allclose(complete.mean(axis=0), mean, atol=0.05)
    assert_allclose(np.cov(complete.T), covariance, atol=0.15)
    assert_array_equal(data[~np.isnan(data)], complete[~np.isnan(data)])
    assert_missing_rate(np.isnan(data[:, 0]), (complete[:, 0] - mean[0]) / 2, expected_rate)
    assert np.isnan(data[:, 1]).any() != cells


def test_missing_probability_is_a_function_of_the_row_in_its_own_units():
    data = 50 + 10 * X
    masked = apply_contaminator(data, missing_probability=lambda X: 0.6 * (X.max(axis=1) > 60))
    is_missing = np.isnan(masked).all(axis=1)
    assert_array_equal(masked[~is_missing], data[~is_missing])
    assert_missing_rate(is_missing, X.max(axis=1), lambda z: 0.6 * (z > 1))


def test_missing_probability_masks_entries_independently():
    is_missing = np.isnan(
        apply_contaminator(X, missing_probability=lambda X: 0.6 * (X[:, ::-1] < 0), cells=True)
    )
    for j in range(3):
        assert_missing_rate(is_missing[:, j], X[:, 2 - j], lambda z: 0.6 * (z < 0))
    assert is_missing.all(axis=1).mean() == pytest.approx(0.3**3, abs=0.003)


@pytest.mark.parametrize(
    ("function", "cells"), [(lambda X: 0.6 * expit(X), True), (lambda X: expit(X[:, 0]) / 2, False)]
)
def test_missing_probability_may_be_nan_where_values_are_already_missing(function, cells):
    data = np.r_[np.full((1, 3), np.nan), X[:100]]
    masked = apply_contaminator(data, missing_probability=function, cells=cells)
    expected = apply_contaminator(X[:100], missing_probability=function, cells=cells)
    assert_array_equal(masked, np.r_[data[:1], expected])


def test_missing_probability_cannot_modify_the_input():
    data = X[:100].copy()
    masked = apply_contaminator(data, missing_probability=lambda X: np.multiply(X, 0, out=X)[:, 0])
    assert_array_equal(data, X[:100])
    assert_array_equal(masked, X[:100])


@pytest.mark.parametrize(
    ("function", "params", "message"),
    [
        (lambda X: np.where(np.arange(10) == 4, 0.7, 0), {}, r"\[0, 0.6\]; got 0.7 for row 4"),
        (lambda X: np.full(len(X), -0.1), {}, "got -0.1 for row 0"),
        (lambda X: np.full(X.shape, np.nan), {"cells": True}, "got nan for row 0"),
        (lambda X: 0.5, {}, r"per row, with shape \(10,\); got \(\)"),
        (np.zeros_like, {}, r"per row, with shape \(10,\); got \(10, 3\)"),
        (lambda X: 0 * X[:, 0], {"cells": True}, r"per entry, with shape \(10, 3\); got \(10,\)"),
        (0.5, {}, "must be a callable"),
        (np.zeros_like, {"mechanism": "mcar"}, "replaces mechanism"),
        (np.zeros_like, {"threshold": 1}, "replaces mechanism"),
        (np.zeros_like, {"direction": np.ones(3)}, "replaces mechanism"),
    ],
)
def test_invalid_missing_probability_raises(function, params, message):
    with pytest.raises(ValueError, match=f"missing_probability.*{message}"):
        RealizableContaminator(0.6, missing_probability=function, **params).fit(X[:10])
