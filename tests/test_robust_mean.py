"""RobustMean on non-Gaussian data, and as an outlier detector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import compute_norm, make_correlated_rows, mask_entries
from sklearn.base import is_outlier_detector

from skrealizable import RobustMean


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_robust_mean(X, **params):
    return RobustMean(random_state=0, **params).fit(X)


@pytest.mark.parametrize(
    "derive_column",
    [
        lambda height, weight: weight / height**2,
        lambda height, weight: weight * (height > 1.75),
        lambda height, weight: weight.clip(80),
        lambda height, weight: weight.clip(64),
    ],
)
@pytest.mark.parametrize("n", [1000, 10_000])
def test_derived_column_creates_no_outliers(derive_column, n, rng):
    for _ in range(4):
        height, weight = rng.normal([[1.7], [75]], [[0.1], [12]], (2, n))
        X = np.c_[height, weight, derive_column(height, weight)]
        assert fit_robust_mean(X).support_.mean() > 0.98


@pytest.mark.parametrize("d", [3, 40])
def test_reweighting_restores_heavy_tails_but_not_distant_outliers(d, rng):
    for X in rng.standard_t(3, (3000, d)), rng.exponential(size=(3000, d)):
        outliers = X.mean(axis=0) + X.std(axis=0) * rng.normal(8, 0.3, (300, d))
        support = fit_robust_mean(np.r_[X, outliers]).support_
        assert support[:3000].mean() > 0.98
        assert not support[3000:].any()


@pytest.mark.parametrize("rounding_step", [1e-9, 0.5])
@pytest.mark.parametrize("d", [1, 10])
def test_nearby_outlier_cluster_in_gaussian_columns_is_excluded(d, rounding_step, rng):
    X = rng.standard_normal((3000, d))
    X[:300] = 0.3 * X[:300] + 4.5 / d**0.5
    X = np.c_[rounding_step * np.round(X / rounding_step), rng.random(3000) < 0.2]
    fitted = fit_robust_mean(X)
    assert fitted.support_[:300].mean() < 0.03
    assert fitted.support_[300:].mean() > 0.98


def test_large_tight_outlier_cluster_is_trimmed_before_inlier_tails(rng):
    for _ in range(3):
        X, direction = rng.standard_normal((4000, 50)), rng.standard_normal(50)
        X[:1200] = 0.5 * X[:1200] + 6 * direction / compute_norm(direction)
        assert np.mean(fit_robust_mean(X).support_ == (np.arange(4000) >= 1200)) > 0.97


def test_detects_single_outlier_from_gaussian_correlation():
    X = np.r_[make_correlated_rows(1000, 2, 0.98), [[0.8, -0.8]]]
    assert_array_equal(np.flatnonzero(~fit_robust_mean(X).support_), [1000])


@pytest.mark.parametrize("observation_probability", [1, 0.8])
@pytest.mark.parametrize("shape", [(2000, 8), (60, 100)])
def test_support_predict_and_location_are_consistent(shape, observation_probability, rng):
    X = rng.standard_normal(shape)
    X[::10] = 0.2 * X[::10] + 1.3
    X[1], X[2] = 50, np.nan
    X = mask_entries(X, observation_probability)
    X_original = X.copy()
    fitted = fit_robust_mean(X)
    assert not fitted.support_[1:3].any()
    assert_array_equal(fitted.fit_predict(X) == 1, fitted.support_)
    assert_array_equal(fitted.decision_function(X[::-1])[::-1] >= 0, fitted.support_)
    assert_allclose(fitted.location_, np.nanmean(X[fitted.support_], axis=0))
    assert_array_equal(X, X_original)
    assert np.mean(fitted.predict(rng.standard_normal(shape)) == 1) > 0.98


def test_outliers_are_not_hot_deck_donors(rng):
    X = rng.standard_normal((1000, 2))
    X[:200, 1] += 12
    assert_array_equal(fit_robust_mean(X).predict(np.c_[X[:, 0], np.full(1000, np.nan)]), 1)


def test_is_outlier_detector_only_with_numeric_contamination():
    assert is_outlier_detector(RobustMean(contamination=0.1))
    assert not is_outlier_detector(RobustMean())


def test_contamination_sets_outlier_count(rng):
    X = rng.standard_normal((500, 3))
    assert np.count_nonzero(~fit_robust_mean(X, contamination=0.1).support_) == 50


@pytest.mark.parametrize("tied_count", [60, 200])
def test_contamination_flags_all_tied_outliers(tied_count, rng):
    X = rng.standard_normal((1000, 3))
    X[:tied_count] = 999
    fitted = fit_robust_mean(X, contamination=0.05)
    assert_array_equal(fitted.support_, np.arange(1000) >= tied_count)
    assert_array_equal(fitted.predict(X[:1]), -1)


@pytest.mark.parametrize(("contamination", "expected_count"), [(0.05, 0), (0.15, 20), (0.5, 20)])
def test_contamination_rounds_tied_inliers_to_nearest_count(contamination, expected_count):
    X = np.repeat([[1.0], [0.0]], [20, 80], axis=0)
    assert np.sum(~fit_robust_mean(X, contamination=contamination).support_) == expected_count


@pytest.mark.parametrize(("constant", "outlier"), [(0, 1e6), (3.7, -999)])
@pytest.mark.parametrize(("n", "outlier_count"), [(50, 2), (400, 20), (20_000, 1)])
def test_outliers_in_constant_column_are_excluded(constant, outlier, n, outlier_count, rng):
    X = np.c_[rng.standard_normal((n, 2)), np.full(n, float(constant))]
    X[:outlier_count, 2] = outlier * rng.normal(1, 0.01, outlier_count)
    fitted = fit_robust_mean(X)
    assert_array_equal(fitted.support_, np.arange(n) >= outlier_count)
    assert fitted.location_[2] == constant


def test_constant_column_tolerates_only_rounding_error(rng):
    fitted = fit_robust_mean(np.c_[rng.standard_normal(200), np.full(200, 0.1)])
    X_new = np.c_[np.zeros(4), [0.1, np.float32(0.1), 0.2, 50]]
    assert_array_equal(fitted.predict(X_new), [1, 1, -1, -1])
    assert np.all(np.diff(fitted.score_samples(X_new[1:])) < 0)


@pytest.mark.parametrize(("step", "table_scale"), [(1, 1), (100, 1), (1, 1e6)])
@pytest.mark.parametrize(("n", "minority_count"), [(500, 5), (20_000, 1)])
def test_rare_indicator_is_retained(step, table_scale, n, minority_count, rng):
    X = table_scale * np.c_[rng.standard_normal((n, 2)), step * (np.arange(n) < minority_count)]
    assert fit_robust_mean(X).support_.all()


@pytest.mark.parametrize("levels", [[500], [-999], [1e6], [-500, 500]])
def test_frequent_level_is_retained_at_any_distance(levels, rng):
    doses = rng.choice(levels, 1000) * (rng.random(1000) < 0.2)
    assert fit_robust_mean(np.c_[rng.standard_normal((1000, 2)), doses]).support_.all()


def test_frequent_sentinel_in_indicator_is_excluded(rng):
    X = np.c_[rng.standard_normal(1000), rng.random(1000) < 0.3]
    X[:200, 1] = -999
    assert_array_equal(fit_robust_mean(X).support_, np.arange(1000) >= 200)


def test_zero_inflated_column_is_retained_and_its_sentinels_are_excluded(rng):
    X = np.c_[rng.standard_normal(1000), rng.lognormal(10, 0.5, 1000) * (rng.random(1000) < 0.1)]
    X[:20, 1] = 1e9
    assert_array_equal(fit_robust_mean(X).support_, np.arange(1000) >= 20)


@pytest.mark.parametrize("sentinel_count", [100, 980])
def test_sentinels_opposite_to_long_tail_are_excluded(sentinel_count, rng):
    X = rng.lognormal(3, 1, (2000, 2))
    X[:sentinel_count, 0] = -999
    support = fit_robust_mean(X).support_
    assert not support[:sentinel_count].any()
    assert support[sentinel_count:].mean() > 0.99


@pytest.mark.parametrize("observation_probability", [1, 0.8])
@pytest.mark.parametrize("noise_sd", [0, 0.02])
@pytest.mark.parametrize("distribution", ["random", "exponential"])
@pytest.mark.parametrize(("n", "d", "outlier_count"), [(120, 2, 3), (800, 5, 80), (1500, 25, 30)])
def test_rows_off_linear_relation_are_excluded(
    n, d, outlier_count, distribution, noise_sd, observation_probability, rng
):
    X = getattr(rng, distribution)(size=(n, d))
    X /= X.std(axis=0)
    X[:, -1] = X[:, :2][:, : d - 1].sum(axis=1) + noise_sd * rng.standard_normal(n)
    X[:outlier_count, -1] += rng.uniform(1, 2, outlier_count)
    X[rng.random(X.shape) > observation_probability] = np.nan
    is_relation_observed = ~np.isnan(X[:, [0, 1, -1]]).any(axis=1)
    is_outlier = np.arange(n) < outlier_count
    fitted = fit_robust_mean(X)
    assert not fitted.support_[is_outlier & is_relation_observed].any()
    assert fitted.support_[~is_outlier & ~np.isnan(X).all(axis=1)].mean() > 0.95
    row_scores = [fitted.score_samples(row[None])[0] for row in X[:5]]
    assert_allclose(row_scores, fitted.score_samples(X)[:5], atol=1e-6)


def test_one_sided_outliers_adjacent_to_noisy_relation_are_excluded(rng):
    x = rng.uniform(2, 10, 1000)
    X = np.c_[x, x + rng.normal(0, 0.06, 1000)]
    X[:60, 1] *= 0.7
    X[60:][rng.random((940, 2)) < 0.1] = np.nan
    assert fit_robust_mean(X).support_[:60].mean() < 0.1


def test_two_sided_errors_in_exact_relation_are_excluded(rng):
    X = rng.random((1000, 3))
    errors = rng.normal(0, 0.3, 1000) * (np.arange(1000) < 60)
    X[:, 2] = X[:, 0] + X[:, 1] + errors
    X[60:][rng.random((940, 3)) < 0.1] = np.nan
    assert not fit_robust_mean(X).support_[abs(errors) > 0.2].any()


def test_indicators_that_rarely_differ_are_retained(rng):
    x, indicator = rng.random(1000), rng.random(1000) < 0.4
    X = np.c_[x, 2 * x, indicator, indicator ^ (np.arange(1000) < 10)]
    assert fit_robust_mean(X).support_.all()


def test_residual_tolerance_grows_with_magnitude(rng):
    x = rng.exponential(size=3000)
    fitted = fit_robust_mean(np.c_[x, x + rng.uniform(-0.03, 0.03, 3000)])
    assert_array_equal(fitted.predict([[1, 1.2], [5, 5.2]]), [-1, 1])


def test_heavy_tailed_residuals_are_retained(rng):
    x = rng.random(2000)
    assert fit_robust_mean(np.c_[x, x + 0.01 * rng.standard_t(3, 2000)]).support_.mean() > 0.998


def test_relation_is_not_overfitted_without_complete_rows(rng):
    X = rng.random((2000, 1)) + rng.normal(0, 0.03, (2000, 3))
    X_incomplete = np.where(np.arange(3) == rng.integers(3, size=(2000, 1)), np.nan, X)
    assert np.mean(fit_robust_mean(X_incomplete).predict(X) == 1) > 0.99


@pytest.mark.parametrize("contamination", [0, 0.6, np.nan, True, None, "all"])
def test_invalid_contamination_raises(contamination):
    with pytest.raises(ValueError, match="contamination must be"):
        fit_robust_mean(np.eye(3), contamination=contamination)


@pytest.mark.parametrize("n", [1, 2, 3, 5, 12, 40])
@pytest.mark.parametrize("scale", [1e-150, 1, 1e150])
def test_small_degenerate_data_at_extreme_scales(n, scale, rng):
    X = scale * np.c_[rng.standard_cauchy(n), rng.integers(2, size=n), np.ones(n), rng.random(n)]
    X[1::3, 3] = np.nan
    fitted = fit_robust_mean(X)
    assert 2 * fitted.support_.sum() > n
    assert np.all(np.nanmin(X, axis=0) <= fitted.location_)
    assert np.all(fitted.location_ <= np.nanmax(X, axis=0))
