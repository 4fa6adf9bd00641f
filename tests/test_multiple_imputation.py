"""Multiple imputation, clusters, weights and detection limits."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from planted import compute_rms, make_correlated_rows, mask_entries
from scipy import stats
from scipy.special import expit

import skrealizable as sr
from skrealizable._imputation import model as imputation_model


def sample_imputations(X, n_imputations=2, **params):
    return list(sr.multiple_imputations(X, n_imputations, random_state=0, **params))


@pytest.mark.parametrize("transform", [lambda x: 3 * x, np.log, np.square])
def test_jointly_missing_columns_preserve_variance_and_dependence(transform):
    Z = make_correlated_rows(2000, 2, 0.3)
    is_missing = default_rng(1).random(2000) < 0.4
    x = np.where(is_missing, nan, 8 + Z[:, 0])
    imputed = sample_imputations(np.c_[transform(x), Z[:, 1], x])[0][is_missing]
    assert imputed[:, 2].std() == pytest.approx(1, abs=0.1)
    assert np.corrcoef(transform(imputed[:, 2]), imputed[:, 0])[0, 1] > 0.995


def test_near_duplicate_does_not_shrink_variance_where_it_is_missing():
    x = default_rng(0).normal(size=4000)
    near_duplicate = x + 0.02 * default_rng(1).normal(size=4000)
    X = mask_entries(np.c_[x, near_duplicate, default_rng(2).normal(size=4000)], [0.7, 0.7, 1])
    is_missing = np.isnan(X)
    imputed = sample_imputations(X)[0]
    assert imputed[is_missing[:, 0] & is_missing[:, 1], 0].std() == pytest.approx(1, abs=0.12)
    assert compute_rms(imputed[:, 0] - imputed[:, 1]) < 0.03
    means = sr.RealizableImputer().fit_transform(X)
    assert compute_rms((means[:, 0] - x)[is_missing[:, 0] & ~is_missing[:, 1]]) < 0.022


def test_samples_satisfy_exact_relation_among_ordinal_columns():
    a = default_rng(0).choice([4, 6, 8], 1500)
    b = default_rng(1).integers(3, size=1500)
    X = mask_entries(1.0 * np.c_[a, b, a + 3 * b, default_rng(2).random(1500)], 0.75)
    imputed = sample_imputations(X)[0]
    assert_allclose(imputed[:, :3] @ [1, 3, -1], 0, atol=1e-3)
    assert set(imputed[:, 0]) == {4, 6, 8}
    assert set(imputed[:, 1]) == {0, 1, 2}


def test_items_sampled_given_their_total_take_observed_values():
    items = default_rng(0).choice([0.0, 1, 5, 12], (600, 3))
    X = np.c_[items, items.sum(axis=1)]
    X[:200, :2] = nan
    imputed = sample_imputations(X)[0]
    assert_allclose(imputed[:, :3].sum(axis=1), X[:, 3], atol=1e-3)
    assert set(imputed[:, :2].ravel()) == {0, 1, 5, 12}


def test_donors_are_matched_on_predictive_sd():
    y = default_rng(0).integers(3, size=3000)
    X = np.c_[y, default_rng(1).normal(y, 0.15), default_rng(2).normal(size=3000)]
    X[default_rng(3).random((3000, 3)) < [0.3, 0.2, 0]] = nan
    has_proxy = np.isnan(X[:, 0]) & ~np.isnan(X[:, 1])
    assert np.mean(sample_imputations(X)[0][has_proxy, 0] == y[has_proxy]) > 0.98


def test_observed_near_duplicate_overrides_nonlinear_regression():
    x, noise, jitter = default_rng(0).normal(size=(3, 2000))
    y = x**2 + noise
    X = np.c_[y, x, y + jitter / 100]
    X[default_rng(1).random((2000, 3)) < [0.3, 0, 0.5]] = nan
    has_proxy = np.isnan(X[:, 0]) & ~np.isnan(X[:, 2])
    assert compute_rms(sr.RealizableImputer().fit_transform(X)[has_proxy, 0] - y[has_proxy]) < 0.1


def test_tied_predictions_match_all_tied_donors():
    errors = []
    for seed in range(12):
        binary, ordinal = default_rng(seed).integers([[2], [7]], size=(2, 500))
        X = 1.0 * np.c_[binary + ordinal, binary]
        X[:200, 0] = nan
        errors.append(np.mean(sample_imputations(X, 4), axis=0)[:200, 0].mean() - X[200:, 0].mean())
    assert compute_rms(np.array(errors)) < 0.19


def test_odds_weighting_corrects_misspecified_outcome_regression():
    # Only 8 columns get a nonlinear basis expansion, and y is nonlinear in all 16.
    predictors = default_rng(0).normal(size=(8000, 16))
    y = predictors.sum(axis=1) ** 2 / 16
    is_missing = default_rng(9).random(8000) < expit(predictors.sum(axis=1) / 4)
    X = np.c_[np.where(is_missing, nan, y), predictors]
    assert np.mean(sample_imputations(X, 3), axis=(0, 1))[0] == pytest.approx(y.mean(), abs=0.21)


def test_new_rows_unlike_training_recipients_have_local_donors():
    x, noise = default_rng(0).normal(size=(2, 4000))
    y = x + noise * np.where(x > 0, 2, 0.2)
    imputer = sr.RealizableImputer(sample_posterior=True, random_state=0)
    imputer.fit(np.c_[np.where(x > 2.5, nan, y), x])
    x_new = x[x < -0.5]
    samples = imputer.transform(np.c_[x_new * nan, x_new])[:, 0]
    assert np.std(samples - x_new) == pytest.approx(0.2, abs=0.03)


def test_samples_preserve_structural_zeros():
    is_nonzero = default_rng(0).random(1500) < 0.5
    scale = default_rng(1).uniform(1, 3, 1500)
    amount = is_nonzero * default_rng(2).gamma(4, scale)
    X = mask_entries(np.c_[amount, is_nonzero, scale], [0.7, 1, 1])
    imputed = sample_imputations(X)[0][np.isnan(X[:, 0])]
    assert np.mean((imputed[:, 0] > 0) == imputed[:, 1]) > 0.98


def test_samples_of_weakly_predicted_binary_column_preserve_slope():
    imputed_slopes, observed_slopes = [], []
    for seed in range(12):
        Z = make_correlated_rows(600, 12, 0.06, seed)
        Z[:, 0] = Z[:, 0] + 0.3 * Z[:, 1] > 0
        X = mask_entries(Z, [0.5] + [1] * 11, seed)
        is_missing = np.isnan(X[:, 0])
        means = np.mean([table[is_missing, 0] for table in sample_imputations(X, 5)], axis=0)
        imputed_slopes.append(np.polyfit(Z[is_missing, 1], means, 1)[0])
        observed_slopes.append(np.polyfit(Z[~is_missing, 1], Z[~is_missing, 0], 1)[0])
    assert np.mean(imputed_slopes) / np.mean(observed_slopes) > 0.8


def test_samples_for_empty_rows_match_marginals_and_correlations():
    complete = np.exp(make_correlated_rows(6000, 3, 0.8) / 2)
    complete[:, 1] = complete[:, 1] > 1.5
    imputed = sample_imputations(np.r_[complete, np.full(complete.shape, nan)])[0][6000:]
    assert_allclose(imputed.mean(axis=0), complete.mean(axis=0), atol=0.03)
    assert stats.ks_2samp(imputed[:, 0], complete[:, 0]).statistic < 0.04
    assert_allclose(np.corrcoef(imputed.T), np.corrcoef(complete.T), atol=0.06)


def test_between_imputation_sd_of_mean_matches_posterior():
    X = np.c_[np.r_[default_rng(0).normal(size=100), [nan] * 1900], np.ones(2000)]
    means = [table[:, 0].mean() for table in sample_imputations(X, 80)]
    assert np.std(means) == pytest.approx(np.nanstd(X[:, 0]) / 10, rel=0.3)


def test_between_imputation_sd_of_slope_matches_posterior():
    Z = make_correlated_rows(2000, 3, 0)
    X = np.c_[np.r_[(3 * Z[:, 1] + Z[:, 0])[:150], [nan] * 1850], Z[:, 1:]]
    tables = sample_imputations(X, 60)
    slopes = [np.polyfit(Z[:, 2], table[:, 0] - 3 * Z[:, 1], 1)[0] for table in tables]
    assert np.std(slopes) == pytest.approx(150**-0.5, rel=0.35)


@pytest.mark.parametrize("term", [lambda a, b: a**2, np.multiply], ids=["square", "product"])
def test_pooled_intervals_cover_coefficient_of_derived_term(term):
    is_covered = []
    for seed in range(100, 160):
        a, b, noise = default_rng(seed).normal(size=(3, 400))
        y = mask_entries(term(a, b) / 2 + a + noise, 0.85 - 0.4 * expit(a), seed)
        tables = sample_imputations(np.c_[y, a, b], 6)
        fits = [stats.linregress(term(a, b), table[:, 0] - a) for table in tables]
        pooled = sr.pool([fit.slope for fit in fits], [fit.stderr**2 for fit in fits], 398)
        is_covered.append(pooled.low < 0.5 < pooled.high)
    assert np.mean(is_covered) >= 0.85


def test_model_is_fitted_once_for_all_imputations(monkeypatch):
    spy = Mock(wraps=imputation_model.fit_posterior)
    monkeypatch.setattr(imputation_model, "fit_posterior", spy)
    tables = sample_imputations(mask_entries(make_correlated_rows(200, 3, 0.5), 0.8), 5)
    assert spy.call_count == 1
    assert len({table.tobytes() for table in tables}) == 5


def test_imputations_include_cluster_intercepts():
    groups = np.arange(2400) // 24
    intercepts = default_rng(0).normal(0, 2, 100)[groups]
    noise = default_rng(1).normal(size=(2400, 2))
    X = mask_entries(noise + np.c_[intercepts, np.zeros(2400)], [0.6, 1])
    in_empty_cluster = groups >= 80
    X[in_empty_cluster, 0] = nan
    is_item_missing = np.isnan(X[:, 0]) & ~in_empty_cluster
    means = sr.RealizableImputer().fit_transform(X, groups=groups)[:, 0]
    assert compute_rms((means - intercepts)[is_item_missing]) < 0.35
    samples = sample_imputations(X, groups=groups)[0][:, 0]
    assert np.std((samples - intercepts)[is_item_missing]) == pytest.approx(1.05, abs=0.12)
    assert samples[in_empty_cluster].reshape(20, 24).mean(axis=1).std() == pytest.approx(2, rel=0.4)
    imputer = sr.RealizableImputer(sample_posterior=True, random_state=0).fit(X, groups=groups)
    unclustered_samples = imputer.transform(X)[is_item_missing, 0]
    assert unclustered_samples.std() == pytest.approx(np.nanstd(X[:, 0]), rel=0.15)


def test_sample_weight_is_a_predictor():
    weights = default_rng(0).choice([20.0, 100.0], 3000)
    y = 3 * (weights == 20) + default_rng(1).normal(size=3000)
    X = mask_entries(y[:, None], 0.6)
    imputer = sr.RealizableImputer()
    for imputed in (
        imputer.fit_transform(X, sample_weight=weights),
        sample_imputations(X, sample_weight=weights)[0],
    ):
        assert np.corrcoef(imputed[:, 0], weights)[0, 1] < -0.78
    assert imputer.location_[0] == pytest.approx(np.average(y, weights=weights), abs=0.05)


def test_location_matches_distribution_free_mean_and_imputed_means():
    Z = make_correlated_rows(4000, 4, 0.5)
    probabilities = np.c_[expit(1 - Z[:, 0]), expit(1 + Z[:, 2]), np.ones((4000, 2))]
    X = mask_entries(np.exp(Z / 2), probabilities)
    for self_masked in (None, [0]):
        imputer = sr.RealizableImputer(self_masked=self_masked).fit(X)
        expected = sr.DistributionFreeMean(self_masked=self_masked).fit(X).location_
        assert_allclose(imputer.location_, expected)
        assert_allclose(imputer.transform(X).mean(axis=0), imputer.location_, atol=0.01)


@pytest.mark.parametrize("n", [100, 2000])
def test_censored_imputations_respect_row_limits_and_preserve_regression(n):
    Z = make_correlated_rows(n, 2, 0.7)
    limits = default_rng(1).choice([0.5, 1.0], n)
    complete = pd.DataFrame({"lead": np.exp(Z[:, 0]), "z": Z[:, 1], "lod": limits})
    is_censored = complete["lead"] < limits
    X = complete.assign(lead=complete["lead"].mask(is_censored))
    imputer = sr.RealizableImputer(detection_limit={"lead": "lod"}).set_output(transform="pandas")
    tables = sample_imputations(X, 10, imputer=imputer)
    for imputed in (imputer.fit_transform(X), *tables):
        assert ((imputed["lead"] > 0) & (imputed["lead"] <= limits))[is_censored].all()
    actual = np.mean([np.polyfit(Z[:, 1], np.log(table["lead"]), 1) for table in tables], axis=0)
    assert_allclose(actual, np.polyfit(Z[:, 1], Z[:, 0], 1), atol=1.5 / n**0.5)


@pytest.mark.parametrize("estimator_class", [sr.RealizableImputer, sr.RealizableGaussianMean])
def test_detection_limit_matches_scipy_censored_fit(estimator_class):
    x = default_rng(0).normal(10, 2, 600)
    expected = stats.norm.fit(stats.CensoredData.left_censored(x.clip(10.5), x < 10.5))
    fitted = estimator_class(detection_limit={0: 10.5}).fit(np.where(x < 10.5, nan, x)[:, None])
    if estimator_class is sr.RealizableGaussianMean:
        assert_allclose([fitted.location_[0], fitted.covariance_[0, 0] ** 0.5], expected, atol=0.02)
        assert fitted.summary().verdicts == ["a detection limit"]
        assert fitted.summary().missing[0] == pytest.approx(np.mean(x < 10.5))
    assert fitted.location_[0] == pytest.approx(expected[0], abs=0.15)


def test_interval_covers_mean_under_detection_limit():
    is_covered = []
    for seed in range(80):
        Z = make_correlated_rows(120, 2, 0.5, seed)
        X = np.c_[np.where(Z[:, 0] < 0.4, nan, Z[:, 0]), Z[:, 1]]
        low, high = sr.RealizableGaussianMean(detection_limit={0: 0.4}).fit(X).confidence_interval()
        is_covered.append(low[0] < 0 < high[0] < low[0] + 1.2)
    assert np.mean(is_covered) >= 0.88


@pytest.mark.parametrize("estimator_class", [sr.RealizableImputer, sr.RealizableGaussianMean])
@pytest.mark.parametrize(
    ("limit", "error", "message"),
    [
        ({"lead": 2}, ValueError, "'lead' holds 1.5, which is under its detection_limit of 2"),
        ({"zinc": 1}, ValueError, "detection_limit names 'zinc'"),
        ({"lead": "lead"}, ValueError, "a number or another column"),
        ({"lead": nan}, ValueError, "must be finite"),
        (0.5, TypeError, "must be a dict"),
    ],
)
def test_invalid_detection_limit_raises(estimator_class, limit, error, message):
    with pytest.raises(error, match=message):
        estimator_class(detection_limit=limit).fit(pd.DataFrame({"lead": [3, nan, 1.5, 4]}))


def test_all_missing_table_requires_keep_empty_features():
    X = np.full((4, 2), nan)
    imputed = sr.RealizableImputer(keep_empty_features=True).fit_transform(X)
    assert_array_equal(imputed, np.zeros((4, 2)))
    with pytest.raises(ValueError, match="no observed value in any column"):
        sr.RealizableImputer().fit(X)
