import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    PROPERTY_SETTINGS,
    SEEDS,
    compute_norm,
    compute_rms,
    make_correlated_rows,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)
from scipy.special import expit
from sklearn.model_selection import GridSearchCV

from skrealizable import DistributionFreeMean, RealizableGaussianMean, RealizableImputer
from skrealizable._gaussian.em import Gaussian, fit_gaussian
from skrealizable.exceptions import ModelCheckWarning


def fit_gaussian_mean(X, epsilon=0.6, **params):
    return RealizableGaussianMean(epsilon, random_state=0, **params).fit(X)


def make_self_masked_rows(n, d, rho=0.5, seed=0):
    Z = make_correlated_rows(n, d, rho, seed)
    return mask_entries(Z, np.where(Z < 0, 0.4, 1), seed)


@pytest.mark.parametrize("covariance", [None, 0.5 + 0.5 * np.eye(4)])
@pytest.mark.parametrize("n", [3000, 90_000])
def test_complete_column_removes_mar_bias(n, covariance):
    Z = make_correlated_rows(n, 4, 0.5)
    X = mask_entries(Z, np.c_[np.ones(n), np.tile(0.4 + 0.6 * expit(3 * Z[:, :1]), 3)])
    fitted = fit_gaussian_mean(X, covariance=covariance)
    assert compute_rms(fitted.location_) < 2.5 / n**0.5 < 0.1 < compute_rms(np.nanmean(X, axis=0))
    assert fitted.location_[0] == pytest.approx(Z[:, 0].mean(), abs=1e-12)
    assert_allclose(fitted.covariance_, 0.5 + 0.5 * np.eye(4), atol=6 / n**0.5)


def test_em_matches_closed_form_for_one_incomplete_column():
    Z = make_correlated_rows(2000, 2, 0.7)
    X = mask_entries(Z, np.c_[np.ones(2000), expit(Z[:, 0])])
    is_observed = ~np.isnan(X[:, 1])
    expected = np.polyval(np.polyfit(*Z[is_observed].T, 1), Z[:, 0].mean())
    gaussian, _ = fit_gaussian(X, np.ones(2000), Gaussian(np.zeros(2), np.eye(2)), False)
    assert gaussian.mean[1] == pytest.approx(expected, abs=4e-3)


@pytest.mark.parametrize("epsilon", [0.6, None])
@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_error_under_self_masking_is_below_mar_estimate(rho, epsilon):
    X = make_self_masked_rows(50_000, 4, rho)
    mar_error = compute_rms(DistributionFreeMean().fit(X).at_random_location_)
    max_ratio = 0.5 if rho < 0.9 else 0.8
    assert compute_rms(fit_gaussian_mean(X, epsilon).location_) < max_ratio * mar_error


def test_error_is_below_observed_mean_with_almost_no_complete_rows():
    Z = make_correlated_rows(4000, 40, 0.8)
    X = mask_entries(Z, 0.9)
    assert np.isnan(X).any(axis=1).mean() > 0.97
    error = compute_rms(fit_gaussian_mean(X, 0.2).location_ - Z.mean(axis=0))
    assert error < 0.6 * compute_rms(np.nanmean(X, axis=0) - Z.mean(axis=0))


def test_sparse_missing_entries_preserve_correction_for_missing_rows():
    X, _ = make_selected_rows(80_000, 8, make_threshold_mechanism(0, 0.8))
    error = compute_norm(fit_gaussian_mean(mask_entries(X, 0.99), 0.81).location_)
    assert error < 1.25 * compute_norm(fit_gaussian_mean(X, 0.81).location_)


@pytest.mark.parametrize("missing_proportion", [0, 0.1])
def test_sentinel_values_in_most_rows_are_treated_as_missing(missing_proportion):
    X = mask_entries(make_correlated_rows(3000, 30, 0.3) + 10, 1 - missing_proportion)
    is_sentinel = np.random.default_rng(5).random(X.shape) < 0.08
    with pytest.warns(ModelCheckWarning, match="Outliers"):
        actual = fit_gaussian_mean(np.where(is_sentinel, -999, X), None)
    expected = fit_gaussian_mean(np.where(is_sentinel, np.nan, X), None)
    assert_allclose(actual.location_, expected.location_, atol=1e-6)
    assert_array_equal(actual.support_, ~is_sentinel.any(axis=1))


def test_grid_search_selects_true_epsilon():
    search = GridSearchCV(RealizableGaussianMean(random_state=0), {"epsilon": [0.2, 0.4, 0.6]})
    with pytest.warns(ModelCheckWarning):
        assert search.fit(make_self_masked_rows(20_000, 3)).best_params_ == {"epsilon": 0.6}


@PROPERTY_SETTINGS
@given(SEEDS)
def test_location_is_affine_and_permutation_equivariant(seed):
    X, rng = make_self_masked_rows(20_000, 3, seed=seed), np.random.default_rng(seed)
    scale, order = rng.choice([-1, 1], 3) * 10.0 ** rng.integers(-8, 9, 3), rng.permutation(3)
    transformed = ((X + 50) * scale)[rng.permutation(len(X))][:, order]
    actual = fit_gaussian_mean(transformed).location_[np.argsort(order)] / scale - 50
    assert_allclose(actual, fit_gaussian_mean(X).location_, atol=5e-3)


def test_location_is_consistent_for_constant_and_collinear_columns():
    Z = make_correlated_rows(3000, 2, 0.3)
    X = mask_entries(np.c_[Z, 2 * Z[:, 0] + 1, np.full(3000, 0.1)], 0.8)
    location = fit_gaussian_mean(X, 0.3).location_
    assert_allclose(location[2:], [2 * location[0] + 1, 0.1], atol=2e-3)


CONVERTERS = {
    "list": lambda X: [[None if np.isnan(x) else x for x in row] for row in X],
    "masked": lambda X: np.ma.array(np.nan_to_num(X).astype(int), mask=np.isnan(X)),
    "nullable": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "Float64"}),
    "objects": lambda X: pd.DataFrame(X).astype(object).mask(np.isnan(X), pd.NA),
    "polars": lambda X: pl.DataFrame(X).fill_nan(None).cast({"column_0": pl.Int32}),
}
ESTIMATORS = [
    RealizableGaussianMean(0.6, random_state=0),
    DistributionFreeMean(0.6),
    RealizableImputer(0.6, random_state=0),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
def test_location_is_independent_of_input_container(convert, estimator):
    X = np.round(100 * make_self_masked_rows(4000, 3))
    original = X.copy()
    assert_allclose(estimator.fit(X).location_, estimator.fit(convert(X)).location_)
    assert_array_equal(X, original)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("estimator", "invalid_values"),
    [
        *((estimator, [np.nan] * 3) for estimator in ESTIMATORS[:2]),
        (ESTIMATORS[0], ["tall", "short", None]),
    ],
    ids=repr,
)
def test_error_message_names_invalid_column(invalid_values, frame_class, estimator):
    with pytest.raises(ValueError, match=r"olumn 'height'"):
        estimator.fit(frame_class({"age": [30.0, np.nan, 41.0], "height": invalid_values}))


def test_mar_estimate_is_clipped_to_feasible_means_of_column():
    rng = np.random.default_rng(1)
    x, residual = rng.standard_normal((2, 800_000))
    # The observed values are exactly Gaussian, and the other column suggests that they are too low.
    X = np.c_[np.where(rng.random(len(x)) < 0.8 * (residual > 0), np.nan, x), x + residual]
    mar_estimate = RealizableGaussianMean(random_state=0).fit(X).location_[0]
    fitted = RealizableGaussianMean(0.8, random_state=0).fit(X)
    assert mar_estimate > 0.25
    assert 0 < fitted.location_[0] < mar_estimate - 0.05
    assert fitted.summary().verdicts[0] == "Gaussian within 0.8"


def test_correct_mar_estimate_at_edge_of_feasible_set_is_not_clipped():
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 50_000)
    X[rng.random(len(X)) < 0.8 * (X[:, 1] < 0), 0] = np.nan
    assert abs(RealizableGaussianMean(0.8, random_state=0).fit(X).location_[0]) < 0.015


@pytest.mark.parametrize("is_selected", [lambda X: abs(X) > 1, lambda X: abs(X) < 0.7])
@pytest.mark.parametrize("n_selected_columns", [1, 3])
def test_covariance_is_corrected_under_two_sided_selection(is_selected, n_selected_columns):
    rng = np.random.default_rng(0)
    expected = 0.5 + 0.5 * np.eye(3)
    X = rng.multivariate_normal(np.zeros(3), expected, 50_000)
    X[is_selected(X) & (rng.random(X.shape) < 0.8) & (np.arange(3) < n_selected_columns)] = np.nan
    assert abs(np.nanvar(X[:, 0]) - 1) > 0.45
    covariance = RealizableGaussianMean(0.8, random_state=0).fit(X).covariance_
    sd = np.sqrt(covariance.diagonal())
    assert_allclose(sd, 1, atol=0.12)
    assert_allclose(covariance / np.outer(sd, sd), expected, atol=0.04)
