import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import drop_incomplete_rows, make_selected_rows, make_threshold_mechanism
from scipy.optimize import minimize
from scipy.special import xlogy
from scipy.stats import CensoredData, binom, norm

from skrealizable._realizable.histogram import Histogram, count_fine_bins, make_histogram
from skrealizable._realizable.likelihood import (
    compute_band_deviance,
    fit_band,
    maximize_observed_probabilities,
)
from skrealizable._realizable.threshold import fit_threshold
from skrealizable._realizable.univariate import (
    UnivariateAssumptions,
    compute_binomial_tail,
    estimate_univariate_mean,
)


def standardize(x):
    return (x - x.mean()) / x.std()


def estimate_mean(x, **assumptions):
    is_missing = np.isnan(x)
    return estimate_univariate_mean(
        x[~is_missing], UnivariateAssumptions(int(is_missing.sum()), **assumptions)
    )


@pytest.mark.parametrize("n_missing", [None, 40, 900])
@pytest.mark.parametrize("epsilon", [0.2, 0.8])
def test_closed_form_matches_numerical_optimizer(n_missing, epsilon):
    counts = np.array([0.0, 30, 200, 120, 140, 9, 0])
    histogram = Histogram(np.array([-3, -1.5, -0.3, 0.5, 1.7, 3]), counts, n_missing, 100)
    P = histogram.compute_bin_probabilities(0.2, 1.1)

    def compute_loss(h):
        p = h * P
        if n_missing is None:
            return -counts @ np.log(p) + counts.sum() * np.log(p.sum())
        return -counts @ np.log(p) - xlogy(n_missing, 1 - p.sum())

    bounds = [(1 - epsilon, 1 - 1e-9)] * 7
    expected = minimize(compute_loss, np.full(7, 1 - epsilon / 2), bounds=bounds, tol=1e-13).fun
    h = maximize_observed_probabilities(histogram, P[None], epsilon)[0] / P
    assert np.all((h > 1 - epsilon - 1e-12) & (h < 1 + 1e-12))
    assert compute_loss(h) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("threshold", [-1, 0, 1])
def test_grid_refinement_matches_dense_grid(threshold):
    X, _ = make_selected_rows(20_000, 1, make_threshold_mechanism(threshold, 0.7))
    x = drop_incomplete_rows(X).ravel()
    histogram = make_histogram(count_fine_bins(standardize(x)), len(X) - len(x), 0.25)
    mean, log_sd = np.mgrid[-1.3:0.2:200j, -0.3:0.5:120j].reshape(2, -1)
    deviances = compute_band_deviance(histogram, 0.7, mean, np.exp(log_sd))
    expected = np.average(mean, weights=np.exp((deviances.min() - deviances) / 2))
    profile, _ = fit_band(histogram, 0.7, is_sd_known=False)
    assert profile.compute_center()[0] == pytest.approx(expected, abs=0.015)


@pytest.mark.parametrize("step", [0.07, 0.17, 0.4])
def test_bin_counts_of_rounded_values_match_continuous_distribution(step):
    rng = np.random.default_rng(0)
    x = step * np.round(rng.standard_normal(400_000) / step + 0.3) - 0.3 * step
    histogram = make_histogram(count_fine_bins(x), 0, 0.25)
    expected = len(x) * histogram.compute_bin_probabilities(0.0, 1.0)
    is_central = expected > 10_000
    assert_allclose(histogram.counts[is_central], expected[is_central], rtol=0.04)
    assert histogram.n_observed == len(x)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("limit", [-1.2, 0, 0.67])
def test_threshold_fit_matches_tobit_under_censoring(limit, sign):
    x = np.random.default_rng(0).standard_normal(50_000)
    observed = x[x > limit]
    expected = norm.fit(CensoredData.left_censored(x.clip(limit), x <= limit))
    fine_counts = count_fine_bins(sign * standardize(observed))
    fit = fit_threshold(make_histogram(fine_counts, len(x) - len(observed)), is_sd_known=False)
    center, scale = observed.mean(), observed.std()
    mean, sd, _ = fit.profile.compute_center()
    assert_allclose([center + sign * scale * mean, scale * sd], expected, atol=0.003)
    assert center + sign * scale * fit.threshold == pytest.approx(limit, abs=0.01)
    assert fit.missing_probabilities.max() > 0.999


def test_one_sided_model_is_selected_if_one_side_is_complete():
    x = np.random.default_rng(0).standard_normal(20_000)
    observed = x[(x > -0.3) | (np.arange(len(x)) % 5 == 0)]
    histogram = make_histogram(count_fine_bins(standardize(observed)), len(x) - len(observed))
    fit = fit_threshold(histogram, is_sd_known=False)
    assert fit.missing_probabilities[1] == 0
    assert fit.missing_probabilities[0] == pytest.approx(0.8, abs=0.02)


def test_bounded_support_under_mcar_is_corrected_only_if_epsilon_is_one():
    x = np.random.default_rng(0).standard_normal(12_000)
    x = x[x < 1]
    x[::4] = np.nan
    assert estimate_mean(x) == pytest.approx(np.nanmean(x))
    assert estimate_mean(x, epsilon=1) == pytest.approx(0, abs=0.06)


def test_detection_limit_is_corrected_despite_background_missingness():
    x = np.random.default_rng(0).standard_normal(400_000)
    x[x < -0.3] = np.nan
    x[::33] = np.nan
    assert estimate_mean(x) == pytest.approx(0, abs=0.015)


def test_binomial_tail_is_accurate_for_small_and_large_counts():
    assert compute_binomial_tail(40, 60, 0.3) == pytest.approx(binom.sf(39, 100, 0.3))
    assert compute_binomial_tail(0, 10, 0.0) == 1
    n = 10**10
    mean_plus_sd = 0.3 * n + (0.21 * n) ** 0.5
    actual = compute_binomial_tail(mean_plus_sd, n - mean_plus_sd, 0.3)
    assert actual == pytest.approx(0.1587, abs=1e-3)
