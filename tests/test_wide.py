"""Wide data, with so many missing entries per row that a factor model replaces the covariance."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import compute_rms, mask_entries
from scipy.special import expit
from sklearn.impute import KNNImputer

import skrealizable as sr
from skrealizable._gaussian import factor_model
from skrealizable._gaussian.conditional import DenseConditional
from skrealizable._gaussian.em import Gaussian, fit_gaussian
from skrealizable._gaussian.factor_model import MAX_FACTORS, FactorGaussian, initialize_gaussian
from skrealizable._nuisance import dropout, tasks

MEAN_ESTIMATORS = [sr.DistributionFreeMean(), sr.RealizableGaussianMean(random_state=0)]


def make_factor_data(n, d=150, rank=3, seed=0):
    """Return rows of mean 0 and noise variance 1, and the slopes of the columns on the factors."""
    rng = np.random.default_rng(seed)
    slopes = rng.standard_normal((d, rank))
    return rng.standard_normal((n, rank)) @ slopes.T + rng.standard_normal((n, d)), slopes


@pytest.fixture
def d(monkeypatch):
    """Return a column count of 50, and lower the size limits so that it is treated like 150."""
    monkeypatch.setattr(factor_model, "MAX_FACTORS", MAX_FACTORS // 3)
    monkeypatch.setattr(factor_model, "MAX_INVERSE_ORDER", MAX_FACTORS // 3)
    monkeypatch.setattr(tasks, "MAX_TOTAL_PREDICTORS", tasks.MAX_TOTAL_PREDICTORS // 3)
    monkeypatch.setattr(dropout, "MAX_TOTAL_STEPS", dropout.MAX_TOTAL_STEPS // 3)
    monkeypatch.setattr(Gaussian, "run_em_step", lambda *_: pytest.fail("Dense EM was selected."))
    return 50


def test_factor_conditional_matches_dense_conditional():
    X, slopes = make_factor_data(60, 12)
    model = FactorGaussian.from_slopes(np.zeros(12), np.ones(12), slopes, np.linspace(0.1, 2, 12))
    is_missing = np.isnan(mask_entries(X, np.linspace(0, 1, 60)[:, None]))
    actual = model.condition(is_missing)
    expected = DenseConditional(is_missing, np.linalg.inv(model.correlation))
    R = model.correlation_sqrt
    assert_allclose(R.T @ R, model.correlation, atol=1e-12)
    assert_allclose(model.precision, expected.precision, atol=1e-9)
    assert_allclose(actual.impute(X), expected.impute(X), atol=1e-9)
    assert_allclose(
        actual.compute_conditional_precision()[~is_missing],
        expected.compute_conditional_precision()[~is_missing],
        atol=1e-9,
    )
    assert_allclose(actual.compute_sd()[is_missing], expected.compute_sd()[is_missing], atol=1e-9)
    expected_variances = expected.sum_covariances(np.ones(60)).diagonal()
    assert_allclose(np.sum(is_missing * actual.compute_sd() ** 2, axis=0), expected_variances)


@pytest.mark.parametrize("rank", [1, 4, 12])
def test_em_recovers_covariance_and_prunes_noise_factors(rank):
    complete, slopes = make_factor_data(1500, rank=rank)
    X = mask_entries(complete, 0.6)
    start = initialize_gaussian(X, np.nanmean(X, axis=0), np.nanstd(X, axis=0))
    fit = fit_gaussian(X, np.ones(len(X)), start, False)[0]
    expected = slopes @ slopes.T + np.eye(150)
    complete_data_error = compute_rms(np.cov(complete.T) - expected)
    assert rank <= fit.loadings.shape[1] < MAX_FACTORS
    assert compute_rms(fit.covariance - expected) < 1.15 * complete_data_error


@pytest.mark.parametrize("estimator", MEAN_ESTIMATORS)
@pytest.mark.parametrize("link", [np.positive, lambda X: np.exp(X / 3)], ids=["normal", "skewed"])
def test_mar_bias_from_one_column_is_corrected(estimator, link, d):
    latent = make_factor_data(1500, d)[0]
    complete = link(latent)
    X = mask_entries(complete, expit(0.7 + latent[:, :1]))
    X[:, 0] = complete[:, 0]
    expected = complete.mean(axis=0)
    observed_mean_error = compute_rms(np.nanmean(X, axis=0) - expected)
    assert compute_rms(estimator.fit(X).location_ - expected) < 0.25 * observed_mean_error


def test_self_masking_bias_is_reduced(d):
    complete = make_factor_data(2000, d)[0]
    X = mask_entries(complete, expit(1 - 1.5 * complete / complete.std(axis=0)))
    expected = complete.mean(axis=0)
    mar_error = compute_rms(sr.DistributionFreeMean().fit(X).at_random_location_ - expected)
    error = compute_rms(sr.DistributionFreeMean(at_random=False).fit(X).location_ - expected)
    assert error < 0.7 * mar_error


@pytest.mark.parametrize("n", [100, 600])
def test_mar_intervals_cover_mean_and_are_efficient(n, d):
    datasets = [make_factor_data(n, d, seed=seed)[0] for seed in range(12)]
    fits = (
        sr.DistributionFreeMean().fit(mask_entries(X, 0.6, seed)) for seed, X in enumerate(datasets)
    )
    low, high = np.hstack([fit.confidence_interval(at_random=True) for fit in fits])
    complete_data_widths = np.hstack([2 * 1.96 * X.std(axis=0) / n**0.5 for X in datasets])
    assert np.mean((low < 0) & (high > 0)) > 0.92
    assert np.median((high - low) / complete_data_widths) < 1.2


@pytest.mark.parametrize("n", [60, 600])
def test_imputation_error_is_below_knn_imputer(n):
    complete = make_factor_data(n)[0]
    X = mask_entries(complete, 0.7)
    is_missing = np.isnan(X)
    imputed = sr.RealizableImputer().fit_transform(X)
    knn_error = compute_rms((KNNImputer().fit_transform(X) - complete)[is_missing])
    assert_array_equal(imputed[~is_missing], complete[~is_missing])
    assert compute_rms((imputed - complete)[is_missing]) < min(0.95 * knn_error, 1.15)


def test_posterior_samples_preserve_covariance_in_empty_and_incomplete_rows(d):
    complete = make_factor_data(3000, d)[0]
    X = mask_entries(complete, 0.6)
    X[::3] = np.nan
    imputed = sr.RealizableImputer(sample_posterior=True, random_state=0).fit_transform(X)
    for rows in (imputed[::3], imputed[1::3]):
        assert compute_rms(np.corrcoef(rows.T) - np.corrcoef(complete.T)) < 0.05
        assert_allclose(np.mean(rows.std(axis=0) / complete.std(axis=0)), 1, atol=0.04)


def test_imputation_is_unbiased_below_detection_limit(d):
    complete = make_factor_data(4000, d)[0]
    X = mask_entries(complete, 0.7)
    is_censored = complete[:, 0] < -0.5
    X[:, 0] = np.where(is_censored, np.nan, complete[:, 0])
    imputed = sr.RealizableImputer(at_random=False, random_state=0).fit_transform(X)
    assert abs(np.mean((imputed - complete)[is_censored, 0])) < 0.15


@pytest.mark.parametrize("estimator", [*MEAN_ESTIMATORS, sr.RealizableImputer()])
def test_location_is_accurate_with_constant_duplicated_and_sparse_columns(estimator):
    complete = make_factor_data(400)[0]
    complete[:, 0], complete[:, 1] = 7, complete[:, 2]
    X = mask_entries(complete, 0.6)
    X[3:, 3], X[:3, 3] = np.nan, complete[:3, 3]
    errors = abs(estimator.fit(X).location_ - complete.mean(axis=0))
    assert errors[0] == 0
    assert errors[3] < 1.5 * complete[:, 3].std()
    assert np.delete(errors, 3).max() < 0.15


def test_location_is_equivariant_to_scale_order_and_chunking(d):
    X, rng = mask_entries(make_factor_data(400, d)[0], 0.6), np.random.default_rng(0)
    scale, order = rng.choice([-1, 1], d) * 10 ** rng.uniform(-8, 8, d), rng.permutation(d)
    expected = sr.DistributionFreeMean().fit(X).location_
    transformed = sr.DistributionFreeMean().fit(((X + 100) * scale)[::-1, order]).location_
    assert_allclose(transformed / scale[order] - 100, expected[order], atol=1e-5)
    chunked = sr.DistributionFreeMean().fit(da.from_array(X, chunks=(70, d))).location_
    assert_allclose(chunked, expected, atol=1e-6)


def test_location_estimates_weighted_mean():
    complete = make_factor_data(800)[0]
    weights = 1 + 2 * (complete[:, 0] > 0)
    fitted = sr.DistributionFreeMean().fit(mask_entries(complete, 0.6), sample_weight=weights)
    assert compute_rms(fitted.location_ - np.average(complete, axis=0, weights=weights)) < 0.05


@pytest.mark.parametrize("sample_posterior", [False, True])
def test_dense_covariance_imputes_wide_rows_in_bounded_memory(sample_posterior):
    complete = make_factor_data(2000, 300)[0]
    imputer = sr.RealizableImputer(sample_posterior=sample_posterior, random_state=0).fit(complete)
    X = complete[:600].copy()
    X[:200], X[200:400, :200], X[400:, 100:] = np.nan, np.nan, np.nan
    tracemalloc.start()
    imputed = imputer.transform(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 60e6
    error = compute_rms((imputed - complete[:600])[200:400, :200])
    assert_allclose(error, 2**0.5 if sample_posterior else 1, rtol=0.1)


@pytest.mark.parametrize("estimator", MEAN_ESTIMATORS)
@pytest.mark.parametrize("n", [3, 12])
def test_location_is_within_observed_range_for_few_rows_at_extreme_scales(estimator, n):
    complete = make_factor_data(n)[0] * np.logspace(-100, 100, 150)
    X = np.vstack([complete[0], mask_entries(complete[1:], 0.4)])
    location = estimator.fit(X).location_
    assert_allclose(location, location.clip(np.nanmin(X, axis=0), np.nanmax(X, axis=0)))
