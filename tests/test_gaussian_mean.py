import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    compute_norm,
    compute_observed_mean_error,
    drop_incomplete_rows,
    make_mcar_mechanism,
    make_moment_matching_mechanism,
    make_orthant_selected_rows,
    make_selected_rows,
    make_threshold_mechanism,
)

from skrealizable import RealizableGaussianMean
from skrealizable.exceptions import AccuracyWarning, ModelCheckWarning
from skrealizable.limits import error_floor


def fit_mean(X, epsilon=None, **params):
    return RealizableGaussianMean(epsilon, random_state=0, **params).fit(X)


@pytest.mark.parametrize("params", [{"epsilon": 0.7}, {"epsilon": 0.7, "covariance": 1.0}])
@pytest.mark.parametrize("d", [1, 8])
@pytest.mark.parametrize(
    "mechanism",
    [
        make_threshold_mechanism(-1, 0.7),
        make_threshold_mechanism(0, 0.7),
        make_threshold_mechanism(1, 0.7),
        make_moment_matching_mechanism(0.55, 0.7),
    ],
)
def test_error_is_near_minimax_lower_bound(mechanism, d, params):
    errors = [
        compute_norm(
            fit_mean(make_selected_rows(60_000, d, mechanism, seed)[0], **params).location_
        )
        for seed in range(3)
    ]
    assert np.sqrt(np.mean(np.square(errors))) < 1.45 * error_floor(60_000, d, 0.7)


@pytest.mark.parametrize("epsilon", [0.1, 0.5, 0.95, 0.995])
@pytest.mark.parametrize("drop_rows", [False, True])
def test_error_is_bounded_for_any_epsilon_with_nan_or_dropped_rows(epsilon, drop_rows):
    datasets = [
        make_selected_rows(300_000, 2, make_threshold_mechanism(0, epsilon), seed)[0]
        for seed in range(4)
    ]
    fits = [fit_mean(drop_incomplete_rows(X) if drop_rows else X, epsilon) for X in datasets]
    error = np.sqrt(np.mean([compute_norm(fitted.location_) ** 2 for fitted in fits]))
    assert error < min(
        compute_observed_mean_error(datasets[0]), 1.45 * error_floor(300_000, 2, epsilon)
    )
    assert_array_equal([fitted.epsilon_ for fitted in fits], epsilon)


def test_corrects_selection_along_two_directions():
    X, _ = make_orthant_selected_rows(150_000, 8, 2)
    assert compute_norm(fit_mean(X, 0.8).location_) < 1.5 * error_floor(150_000, 8, 0.8)


def test_uses_known_covariance_matrix():
    X, _ = make_selected_rows(60_000, 3, make_threshold_mechanism(1, 0.6))
    mixing_matrix = np.array([[2, 1, 0], [0, 30, 0.5], [0, 0, 0.1]])
    fitted = fit_mean(X @ mixing_matrix, 0.6, covariance=mixing_matrix.T @ mixing_matrix)
    error = compute_norm(fitted.location_ @ np.linalg.inv(mixing_matrix))
    assert error < 0.4 * compute_observed_mean_error(X)
    assert_allclose(fitted.covariance_, mixing_matrix.T @ mixing_matrix, atol=1e-9)


def test_corrects_selection_bias_of_covariance():
    X, _ = make_selected_rows(100_000, 3, lambda z: np.where(abs(z) > 1, 0.2, 1))
    assert compute_norm(np.cov(drop_incomplete_rows(X).T) - np.eye(3)) > 0.45
    assert compute_norm(fit_mean(X, 0.8).covariance_ - np.eye(3)) < 0.2


@pytest.mark.parametrize("drop_rows", [False, True])
def test_outliers_count_as_missing(drop_rows):
    X = make_selected_rows(60_000, 6, make_threshold_mechanism(0, 0.8))[0] + 20
    X = drop_incomplete_rows(X) if drop_rows else X
    outlier_indices = np.flatnonzero(~np.isnan(X[:, 0]))[:1200]
    X[outlier_indices[::2]] = -999
    X[outlier_indices[1::2]] *= 100
    with pytest.warns(ModelCheckWarning, match="excluded and counted as missing: 7,200"):
        fitted = fit_mean(X, 0.82)
    assert compute_norm(fitted.location_ - 20) < 1.4 * error_floor(60_000, 6, 0.82)
    assert not fitted.support_[outlier_indices].any()
    assert fitted.support_.sum() == len(drop_incomplete_rows(X)) - 1200


def test_sentinel_value_warns_and_counts_as_missing():
    X, _ = make_selected_rows(50_000, 2, make_threshold_mechanism(1, 0.8))
    with pytest.warns(ModelCheckWarning, match="Outliers were excluded"):
        fitted = fit_mean(np.nan_to_num(X, nan=-999))
    assert_allclose(fitted.location_, fit_mean(X).location_, atol=1e-3)


@pytest.mark.parametrize("d", [1, 10])
def test_mcar_gives_observed_mean_with_high_probability(d):
    datasets = [
        make_selected_rows(5000, d, make_mcar_mechanism(0.25), seed)[0] for seed in range(60)
    ]
    is_observed_mean = [
        np.allclose(fit_mean(X, 0.5).location_, np.nanmean(X, axis=0)) for X in datasets
    ]
    assert sum(is_observed_mean) >= 54


@pytest.mark.parametrize("epsilon", [None, 0.0])
def test_complete_data_give_sample_moments(epsilon):
    X = np.random.default_rng(0).standard_normal((2000, 3))
    fitted = fit_mean(X, epsilon)
    assert_allclose(fitted.location_, X.mean(axis=0))
    assert_allclose(fitted.covariance_, np.cov(X.T, ddof=0))
    assert_array_equal(fitted.epsilon_, 0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5), (2, 3), (7, 2), (30, 200), (150, 600)])
@pytest.mark.parametrize("covariance", [None, 1.0])
def test_small_sample_gives_observed_mean(shape, covariance):
    X = np.random.default_rng(0).standard_normal(shape)
    fitted = fit_mean(np.vstack([X, np.full(shape[1], np.nan)]), 0.5, covariance=covariance)
    assert_allclose(fitted.location_, X.mean(axis=0), atol=0.02)


@pytest.mark.parametrize("epsilon", [0.0, 0.1, 0.45])
def test_rejected_epsilon_is_increased_with_a_warning(epsilon):
    X, _ = make_selected_rows(60_000, 3, make_threshold_mechanism(0, 0.8))
    with pytest.warns(ModelCheckWarning, match=f"reject epsilon={epsilon:g}") as records:
        fitted = fit_mean(X, epsilon)
    assert len(records) == 1
    assert records[0].filename == __file__
    assert np.all((fitted.epsilon_ > 0.75) & (fitted.epsilon_ < 0.92))
    assert compute_norm(fitted.location_) < 0.65 * compute_observed_mean_error(X)


def test_missing_proportion_alone_can_reject_epsilon():
    with pytest.warns(ModelCheckWarning, match="reject"):
        assert (
            fit_mean(make_selected_rows(200, 1, make_mcar_mechanism(0.5))[0], 0.2).epsilon_[0] > 0.5
        )


@pytest.mark.parametrize("distribution", ["lognormal", "random", "standard_cauchy"])
def test_non_gaussian_population_is_not_corrected(distribution):
    rng = np.random.default_rng(0)
    X = getattr(rng, distribution)(size=(20_000, 1))
    X[rng.random(len(X)) < 0.2] = np.nan
    with pytest.warns(ModelCheckWarning, match="Gaussian population"):
        fitted = fit_mean(X, 0.5)
    assert not fitted.is_gaussian_.any()
    assert_allclose(fitted.location_, X[fitted.support_].mean(axis=0))


def test_delta_changes_estimate_and_warns_if_unattainable():
    X, _ = make_selected_rows(60_000, 1, make_threshold_mechanism(1, 0.6))
    fine, coarse = (fit_mean(X, 0.6, delta=delta).location_ for delta in (0.2, 0.9))
    assert abs(fine - coarse) > 0.03
    with pytest.warns(AccuracyWarning, match=r"at least \d\.?\d?e\+\d\d rows"):
        fit_mean(X, 0.6, delta=0.08)


def test_overstated_epsilon_increases_error_under_threshold_selection():
    X, _ = make_selected_rows(60_000, 1, make_threshold_mechanism(1, 0.6))
    assert abs(fit_mean(X, 0.6).location_) < 0.6 * abs(fit_mean(X, 0.9).location_)
