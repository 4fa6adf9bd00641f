import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    compute_norm,
    compute_rms,
    drop_incomplete_rows,
    make_correlated_rows,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)
from scipy.special import expit

from skrealizable import DistributionFreeMean, RealizableGaussianMean, pipeline_location
from skrealizable.exceptions import ModelCheckWarning
from skrealizable.limits import error_floor

SAMPLERS = {
    "Gaussian": lambda rng, n: rng.standard_normal(n),
    "t(4)": lambda rng, n: rng.standard_t(4, n),
    "skew 0.3": lambda rng, n: rng.gamma(44, size=n),
    "skew 0.8": lambda rng, n: rng.gamma(6, size=n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "uniform": lambda rng, n: rng.random(n),
    "ages of adults": lambda rng, n: (x := rng.normal(45, 16, 2 * n))[x > 18][:n],
}


def fit_mean(X, epsilon=None, **params):
    return RealizableGaussianMean(epsilon, random_state=0, **params).fit(X)


def make_censored_column(n, limit, seed=0):
    X = np.random.default_rng(seed).standard_normal((n, 1))
    return np.where(limit < X, X, np.nan)


@pytest.mark.filterwarnings("ignore:Outliers")
@pytest.mark.parametrize("n", [300, 3000, 30_000])
@pytest.mark.parametrize("sampler", SAMPLERS.values(), ids=SAMPLERS)
def test_default_gives_observed_mean_under_mcar(sampler, n):
    columns = [sampler(np.random.default_rng(seed), n) for seed in range(30)]
    datasets = [mask_entries(x[:, None], 0.6, seed) for seed, x in enumerate(columns)]
    assert sum(np.isclose(fit_mean(X).location_[0], np.nanmean(X)) for X in datasets) >= 29


def test_default_equals_distribution_free_estimate_without_a_threshold():
    Z = make_correlated_rows(5000, 4, 0.6)
    probabilities = np.c_[expit(1 - Z[:, 0]), expit(2 + Z[:, 2]), np.ones((5000, 2))]
    X = mask_entries(np.exp(Z / 2), probabilities)
    fitted, distribution_free = fit_mean(X), DistributionFreeMean().fit(X)
    assert_allclose(fitted.location_, distribution_free.location_)
    assert fitted.summary().verdicts[:2] == ["at random, not Gaussian"] * 2


@pytest.mark.parametrize("d", [1, 6])
@pytest.mark.parametrize("threshold", [-0.8, 0.2, 1.1])
def test_default_corrects_threshold_selection(threshold, d):
    fitted = fit_mean(make_selected_rows(60_000, d, make_threshold_mechanism(threshold, 0.7))[0])
    assert compute_norm(fitted.location_) < 0.25 * error_floor(60_000, d, 0.7)
    assert_allclose(fitted.epsilon_, 0.7, atol=0.03)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("n", "epsilon", "max_rmse"), [(2000, None, 0.08), (200, 1, 0.17)])
def test_corrects_censoring_at_detection_limit(n, epsilon, max_rmse, sign):
    datasets = [sign * make_censored_column(n, -0.5, seed) for seed in range(20)]
    assert compute_rms([fit_mean(X, epsilon).location_ for X in datasets]) < max_rmse


def test_detection_limit_rejects_specified_epsilon_with_a_warning():
    with pytest.warns(ModelCheckWarning, match=r"reject epsilon=0\.5 .* increased to at most 1"):
        assert abs(fit_mean(make_censored_column(5000, -0.5), 0.5).location_[0]) < 0.06


def test_warns_if_epsilon_implied_by_known_covariance_is_rejected():
    X, _ = make_selected_rows(50_000, 1, make_threshold_mechanism(-1, 0.8))
    with pytest.warns(ModelCheckWarning, match=r"reject epsilon=0\.2"):
        assert fit_mean(X, covariance=1.0).epsilon_[0] > 0.75


@pytest.mark.parametrize("rho", [0, 0.5, 0.8])
def test_corrects_detection_limits_in_correlated_columns(rho):
    Z = make_correlated_rows(10_000, 3, rho)
    X = np.where([-0.5, -1, -np.inf] < Z, Z, np.nan)
    assert_allclose(fit_mean(X).location_, 0, atol=0.06)
    assert_allclose(fit_mean(X[:, :2]).location_, 0, atol=0.06)


@pytest.mark.filterwarnings("ignore:No Gaussian")
@pytest.mark.parametrize("is_mar", [False, True])
def test_skips_correction_that_other_columns_contradict(is_mar):
    errors = []
    for seed in range(10):
        Z = make_correlated_rows(3000, 4, 0.6, seed)
        Z[:, 0] += 0.06 * (Z[:, 0] ** 2 - 1)
        probabilities = 0.5 + 0.5 * expit(2 * Z[:, 1]) if is_mar else np.full(3000, 0.75)
        X = mask_entries(Z, np.c_[probabilities, np.ones((3000, 3))], seed)
        X_univariate = mask_entries(Z[:, :1], 0.75, seed)
        estimates = np.r_[fit_mean(X, 0.5).location_[0], fit_mean(X_univariate, 0.5).location_]
        errors.append(estimates - Z[:, 0].mean())
    multivariate_rmse, univariate_rmse = map(compute_rms, np.transpose(errors))
    assert multivariate_rmse < 0.02 < 0.1 < univariate_rmse


@pytest.mark.parametrize("epsilon", [0.8, None])
def test_fit_is_stable_under_one_partially_missing_row(epsilon):
    X, _ = make_selected_rows(50_000, 3, make_threshold_mechanism(0, 0.8))
    X_partial = X.copy()
    X_partial[np.flatnonzero(~np.isnan(X[:, 0]))[0], 1] = np.nan
    baseline, perturbed = fit_mean(X, epsilon), fit_mean(X_partial, epsilon)
    assert_allclose(perturbed.location_, baseline.location_, atol=5e-3)
    assert_allclose(perturbed.covariance_, baseline.covariance_, atol=5e-3)
    assert perturbed.score(X) == pytest.approx(baseline.score(X), rel=0.02)
    assert baseline.score(X_partial) == pytest.approx(baseline.score(X), rel=0.02)
    assert_allclose(pipeline_location(perturbed.pipeline_), perturbed.location_, atol=1e-3)


def test_dropped_parameter_overrides_detection_from_nan():
    X = drop_incomplete_rows(make_selected_rows(50_000, 3, make_threshold_mechanism(0, 0.8))[0])
    X_partial = np.r_[X, [[0, np.nan, 0]]]
    assert_allclose(
        fit_mean(X_partial, 0.8, dropped=True).location_, fit_mean(X, 0.8).location_, atol=5e-3
    )
    assert compute_norm(fit_mean(X, dropped=True).location_) < 0.05
    assert_allclose(fit_mean(X, 0.8, dropped=False).location_, X.mean(axis=0))
    distribution_free = DistributionFreeMean(0.8, dropped=False).fit(X)
    assert_allclose(distribution_free.bounds_, [X.mean(axis=0)] * 2)
    with pytest.raises(ValueError, match="dropped must be 'auto', True or False; got 'yes'"):
        fit_mean(X, dropped="yes")


def test_complete_non_gaussian_columns_have_no_excluded_values():
    rng, n = np.random.default_rng(0), 900
    columns = [
        rng.choice([4601, 4602, 4603, 5389, 5392, 8050, 8442], n),
        (rng.random(n) < 0.1) * rng.lognormal(5, 2, n),
        rng.poisson(0.05, n),
        rng.pareto(1.2, n),
        rng.normal(size=n) + 60 * (rng.random(n) < 0.4),
    ]
    X = np.transpose(columns)
    fitted = fit_mean(X)
    assert fitted.support_.all()
    assert_allclose(fitted.location_, X.mean(axis=0))


def test_summary_counts_outliers_and_matches_pandas_statistics():
    frame = pd.DataFrame(
        mask_entries(make_correlated_rows(4000, 2, 0.3) * 8 + 100, 0.9), columns=["a", "b"]
    )
    frame.loc[:36, "a"] = -999
    with pytest.warns(ModelCheckWarning, match="counted as missing: 37 in column 'a'"):
        summary = fit_mean(frame).summary()
    assert_array_equal(summary.set_aside, [37, 0])
    assert_allclose(summary.plain_mean, frame.mean())
    assert_allclose(summary.missing, frame.isna().mean())
    assert_allclose(summary.estimate, 100, atol=0.5)
    assert "outliers" in repr(summary)


def test_summary_reports_assumption_of_each_estimate():
    rng, n = np.random.default_rng(0), 20_000
    Z = rng.standard_normal((n, 5))
    probabilities = np.c_[
        np.ones(n), [0.8] * n, Z[:, 2] > -0.8, 0.4 + 0.6 * expit(3 * Z[:, 3]), np.arange(n) < 9
    ]
    frame = pd.DataFrame(mask_entries(Z, probabilities) + 4, columns=list("abcde"))
    summary = fit_mean(frame, {"d": 0.6}).summary()
    assert summary.verdicts == [
        "complete",
        "at random",
        "a cut at 3.20",
        "Gaussian within 0.6",
        "at random, too few values to check",
    ]
    assert repr(summary).count("[-inf, inf] set epsilon") >= 3
    assert max(map(len, repr(summary).splitlines())) <= 100
    assert "set value_range" in repr(DistributionFreeMean(1).fit(frame).summary())


def mask_rows(X, probability, rng):
    return np.where((rng.random(len(X)) < probability)[:, None], np.nan, X)


@pytest.mark.parametrize("seed", range(4))
def test_parity_mechanism_is_not_taken_for_a_threshold(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((30_000, 3))
    X = mask_rows(X, 0.5 * (X.prod(axis=1) > 0), rng)
    assert_allclose(RealizableGaussianMean(random_state=0).fit(X).location_, np.nanmean(X, axis=0))
    minimax, adaptive = (
        RealizableGaussianMean(0.5, random_state=0, strategy=strategy).fit(X)
        for strategy in ("minimax", "adaptive")
    )
    assert_allclose(adaptive.location_, minimax.location_)
    assert not minimax.summary().notes


def test_thresholds_on_two_columns_are_corrected():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, 3))
    X = mask_rows(X, 0.7 * ((X[:, 0] > 0) | (X[:, 1] < -0.7)), rng)
    assert abs(np.nanmean(X, axis=0)[:2]).min() > 0.15
    assert_allclose(RealizableGaussianMean(random_state=0).fit(X).location_, 0, atol=0.08)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("background", [0, 0.25])
def test_nearly_empty_side_is_corrected_only_if_other_side_is_complete(sign, background):
    rng = np.random.default_rng(0)
    x = rng.standard_normal(20_000)
    is_beyond_ceiling = (x > 1) & (rng.random(len(x)) > 0.04)
    if background:  # The population itself has the ceiling, and its values are MCAR.
        x = x[~is_beyond_ceiling]
    X = sign * mask_rows(x[:, None], background or is_beyond_ceiling, rng)
    estimate = RealizableGaussianMean(random_state=0).fit(X).location_[0]
    assert estimate == pytest.approx(sign * x.mean(), abs=0.03)
