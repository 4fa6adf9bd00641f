import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from planted import PROPERTY_SETTINGS, SEEDS, compute_rms, make_correlated_rows, mask_entries
from scipy.optimize import linprog
from scipy.special import expit
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skrealizable import DistributionFreeMean
from skrealizable.exceptions import ModelCheckWarning


def make_lognormal_rows(n, d, seed=0):
    """Return correlated Gaussian rows, and their lognormal transform."""
    Z = make_correlated_rows(n, d, 0.5, seed)
    return Z, np.exp(Z / 2)


def mask_first_column(X, observation_probabilities, seed=0):
    probabilities = np.c_[observation_probabilities, np.ones((len(X), X.shape[1] - 1))]
    return mask_entries(X, probabilities, seed)


def contains_value(interval, value):
    return interval.low[0] <= value <= interval.high[0]


@pytest.mark.parametrize("n_incomplete", [1, 5])
def test_shadow_variables_correct_self_masking(n_incomplete):
    errors = []
    for seed in range(5):
        Z, Y = make_lognormal_rows(6000, 5, seed)
        X = mask_entries(Y, np.where(np.arange(5) < n_incomplete, expit(1 - Z), 1), seed)
        fitted = DistributionFreeMean(at_random=False).fit(X)
        errors.append(([fitted.location_, fitted.at_random_location_] - Y.mean(axis=0))[:, 0])
        assert fitted.explained_by_ == ["itself"] * n_incomplete + ["complete"] * (5 - n_incomplete)
    mnar_rmse, mar_rmse = map(compute_rms, np.transpose(errors))
    assert mnar_rmse < 0.3 * mar_rmse


@pytest.mark.parametrize(
    ("slopes", "mechanism", "printed"),
    [
        ([0, 0, 0, 0, 0], "nothing", " MCAR"),
        ([0, 0, 1, 0, 0], "c", " MAR (c)"),
        ([0, 1, 0, -1, 0.5], "several", " MAR"),
    ],
)
def test_ignorable_mechanism_is_classified_and_gives_mar_estimate(slopes, mechanism, printed):
    Z, Y = make_lognormal_rows(6000, 5)
    table = pd.DataFrame(mask_first_column(Y, expit(1 + Z @ slopes)), columns=list("abcde"))
    fitted = DistributionFreeMean(0.99, at_random=False).fit(table)
    assert fitted.explained_by_[0] == mechanism
    assert_array_equal(fitted.location_, fitted.at_random_location_)
    assert contains_value(fitted.confidence_interval(at_random=True), Y[:, 0].mean())
    header, first_row = repr(fitted.summary()).splitlines()[1:3]
    assert header.endswith("mechanism")
    assert first_row.endswith(printed)
    assert len(header) <= 100


@pytest.mark.parametrize("rho", [0, 0.1, 0.6])
@pytest.mark.parametrize("d", [2, 8])
def test_mcar_is_rarely_classified_as_self_masking(d, rho):
    tables = (
        mask_entries(make_correlated_rows(1500, d, rho, seed), 0.7, seed) for seed in range(30)
    )
    fits = [DistributionFreeMean(at_random=False).fit(X) for X in tables]
    assert np.mean([fitted.location_ != fitted.at_random_location_ for fitted in fits]) < 0.02


@pytest.mark.parametrize("masking_column", [0, 1])
def test_self_masking_is_not_identified_by_one_shadow_variable(masking_column):
    Z = make_correlated_rows(20_000, 2, 0.5)
    X = mask_first_column(Z, expit(1 + Z[:, masking_column]))
    fitted = DistributionFreeMean(at_random=False).fit(X)
    assert fitted.explained_by_ == ["x1", "complete"]
    assert_array_equal(fitted.location_, fitted.at_random_location_)


def test_mar_estimate_is_consistent_when_linear_model_is_misspecified():
    x, noise = np.random.default_rng(0).standard_normal((2, 40_000))
    X = mask_first_column(np.c_[np.cos(2 * x) + noise, x], expit(1 + x))
    is_observed = ~np.isnan(X[:, 0])
    expected = np.exp(-2)
    linear_estimate = np.polyval(np.polyfit(x[is_observed], X[is_observed, 0], 1), x).mean()
    assert abs(linear_estimate - expected) > 0.04
    assert DistributionFreeMean().fit(X).at_random_location_[0] == pytest.approx(expected, abs=0.02)


def test_outlying_covariate_does_not_cause_extrapolation():
    Z = make_correlated_rows(1000, 2, 0.8)
    X = mask_first_column(Z, np.full(1000, 0.7))
    X[np.isnan(X[:, 0]).argmax(), 1] = 1e5
    assert DistributionFreeMean().fit(X).location_[0] == pytest.approx(Z[:, 0].mean(), abs=0.05)


@PROPERTY_SETTINGS
@given(SEEDS)
def test_fit_is_affine_and_permutation_equivariant(seed):
    (Z, Y), rng = make_lognormal_rows(2000, 4, seed), np.random.default_rng(seed)
    X = mask_entries(Y, np.c_[expit(1 - Z[:, 0]), expit(2 + Z[:, 2]), np.ones((2000, 2))], seed)
    scale, order = 10.0 ** rng.integers(-8, 9, 4), rng.permutation(4)
    transformed = ((X + 50) * scale)[rng.permutation(len(X))][:, order]
    fits = (DistributionFreeMean(0.95, at_random=False).fit(table) for table in (X, transformed))
    expected, actual = (np.array([fit.location_, *fit.confidence_interval()]) for fit in fits)
    assert_allclose(actual[:, np.argsort(order)] / scale - 50, expected, atol=1e-4)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_bounds_with_complete_column_match_linear_program(is_weighted):
    rng, n = np.random.default_rng(0), 900
    level, weights = np.arange(n) % 3, 1 + is_weighted * rng.random(n)
    y = 4 * level + (1 + level) * rng.exponential(size=n)
    is_observed = rng.random(n) > np.array([0.05, 0.25, 0.45])[level]
    membership = level == np.arange(3)[:, None]
    # The inverse probability weights are in [1, 2.5], and preserve each level's total weight.
    constraints = {
        "A_eq": (membership * weights)[:, is_observed],
        "b_eq": membership @ weights,
        "bounds": (1, 2.5),
    }
    low, high = (
        sign * linprog(sign * (weights * y)[is_observed], **constraints).fun / weights.sum()
        for sign in (1, -1)
    )
    X = np.c_[np.where(is_observed, y, np.nan), level]
    fitted = DistributionFreeMean(0.6).fit(X, None, weights)
    assert_allclose(np.array(fitted.bounds_)[:, 0], [low, high], atol=0.015 * (high - low))


def test_covariate_narrows_bounds_and_preserves_worst_case_coverage():
    is_covered, width_ratios = [], []
    for seed in range(200):
        x, noise = np.random.default_rng(seed).standard_normal((2, 1000))
        X = mask_first_column(np.c_[3 * x + noise, x], np.where(noise > 0, 0.5, 1), seed)
        adjusted, unadjusted = (DistributionFreeMean(0.5).fit(table) for table in (X, X[:, :1]))
        is_covered.append(contains_value(adjusted.confidence_interval(), 0))
        width_ratios.append(np.ptp(adjusted.bounds_, axis=0)[0] / np.ptp(unadjusted.bounds_))
    assert np.mean(is_covered) >= 0.95
    assert np.median(width_ratios) == pytest.approx(0.1**0.5, rel=0.1)


def test_complete_column_can_reject_epsilon():
    Z = make_correlated_rows(4000, 2, 0.3)
    X = mask_first_column(Z, np.where(Z[:, 1] > 0.7, 0.3, 1))
    assert DistributionFreeMean(0.3).fit(X[:, :1]).epsilon_[0] == 0.3
    with pytest.warns(ModelCheckWarning, match="reject epsilon=0.3 for column 'x0'"):
        fitted = DistributionFreeMean(0.3).fit(X)
    assert 0.55 < fitted.smallest_epsilon()[0] <= 0.7
    assert "set a larger epsilon" in repr(fitted.summary())


def test_epsilon_can_be_set_per_column():
    table = pd.DataFrame(mask_entries(make_correlated_rows(2000, 3, 0), 0.9), columns=list("abc"))
    expected = [DistributionFreeMean(value).fit(table).bounds_.high for value in (0.2, 0.6, None)]
    for epsilon in ({"b": 0.6, "a": 0.2}, pd.Series({"b": 0.6, "a": 0.2}), [0.2, 0.6, None]):
        fitted = DistributionFreeMean(epsilon).fit(table)
        assert_array_equal(fitted.epsilon_, [0.2, 0.6, 1])
        assert_allclose(fitted.bounds_.high, np.diag(expected))
    with pytest.raises(ValueError, match="one for each of 3 columns"):
        DistributionFreeMean([0.2, 0.6]).fit(table)
    with pytest.raises(ValueError, match=r"epsilon names \['z'\]"):
        DistributionFreeMean({"z": 0.2}).fit(table)


@pytest.mark.parametrize("is_clustered", [False, True])
def test_complete_column_interval_matches_statsmodels_sandwich(is_clustered):
    rng = np.random.default_rng(0)
    groups, weights = rng.integers(30, size=500), rng.lognormal(size=500)
    Z = make_correlated_rows(500, 2, 0.5) + rng.normal(size=30)[groups, None]
    X = mask_first_column(Z, np.full(500, 0.8))
    cluster_options = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    options = cluster_options if is_clustered else {"cov_type": "HC1"}
    expected = sm.WLS(X[:, 1], np.ones(500), weights).fit(use_t=True, **options).conf_int()
    labels = np.char.add("school ", groups.astype(str)) if is_clustered else None
    fitted = DistributionFreeMean().fit(X, sample_weight=1e6 * weights, groups=labels)
    assert_allclose(np.array(fitted.confidence_interval(at_random=True))[:, 1], expected[0])


def test_weighted_clustered_estimate_is_unbiased_and_intervals_cover():
    errors, is_covered, groups = [], [], np.arange(60).repeat(12)
    for seed in range(100):
        rng, is_oversampled = np.random.default_rng(seed), groups < 48
        x, noise = rng.standard_normal((2, len(groups)))
        y = x + noise + 2 * is_oversampled - 1 + rng.standard_normal(60)[groups]
        X = mask_first_column(np.c_[y, x], 0.4 + 0.6 * expit(2 * x), seed)
        fitted = DistributionFreeMean(0.6).fit(X, None, np.where(is_oversampled, 1, 4), groups)
        errors.append(fitted.location_[0])
        intervals = [fitted.confidence_interval(at_random=flag) for flag in (True, False)]
        is_covered.append([contains_value(interval, 0) for interval in intervals])
    assert abs(np.mean(errors)) < 0.06  # The unweighted estimate's bias is 0.6.
    assert np.all(np.mean(is_covered, axis=0) >= 0.9)


def test_zero_weight_is_equivalent_to_dropping_row():
    X, weights = mask_entries(make_lognormal_rows(600, 3)[1], 0.7), np.arange(600) % 3
    actual, expected = (
        DistributionFreeMean(0.5).fit(X[rows], sample_weight=weights[rows])
        for rows in (slice(None), weights > 0)
    )
    assert_allclose(actual.location_, expected.location_)
    assert_allclose(actual.confidence_interval(), expected.confidence_interval())


def test_pipeline_routes_sample_weight_and_groups():
    X = mask_entries(make_lognormal_rows(300, 2)[1], 0.8)
    design = {"groups": np.arange(300) // 5, "sample_weight": 1 + np.arange(300) % 4}
    scaler = StandardScaler(with_mean=False, with_std=False)
    with config_context(enable_metadata_routing=True):
        estimator = DistributionFreeMean().set_fit_request(sample_weight=True, groups=True)
        make_pipeline(scaler.set_fit_request(sample_weight=False), estimator).fit(X, **design)
    assert_allclose(
        estimator.confidence_interval(at_random=True),
        DistributionFreeMean().fit(X, **design).confidence_interval(at_random=True),
    )


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"sample_weight": [1, -1, 1]}, "must not be negative; got -1"),
        ({"sample_weight": [1, np.nan, 1]}, "sample_weight contains NaN"),
        ({"sample_weight": [0, 0, 0]}, "must not be all zero"),
        ({"sample_weight": [1, 1]}, r"must have shape \(3,\)"),
        ({"sample_weight": [0, 1, 0]}, "no observed value in column 'x0'"),
        ({"groups": [1, np.nan, 2]}, "missing labels"),
        ({"groups": ["a", None, "b"]}, "none missing"),
        ({"groups": [1, 2]}, "one label for each of 3 rows"),
    ],
)
def test_invalid_design_raises(design, message):
    with pytest.raises(ValueError, match=message):
        DistributionFreeMean().fit([[1, 2], [np.nan, 3], [2, 5]], **design)


def test_dropout_on_previous_visit_is_not_classified_as_self_masking():
    errors = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        visits = rng.standard_normal((3000, 4)).cumsum(axis=1)
        X = visits.copy()
        for k in range(3):
            X[rng.random(3000) < 0.4 * expit(visits[:, k]), k + 1 :] = np.nan
        fitted = DistributionFreeMean().fit(X)
        assert fitted.explained_by_[3] != "itself"
        errors.append([fitted.location_[3], np.nanmean(X[:, 3])] - visits[:, 3].mean())
    estimator_rmse, observed_mean_rmse = map(compute_rms, np.transpose(errors))
    assert estimator_rmse < 0.15 * observed_mean_rmse
