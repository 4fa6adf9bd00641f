import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    PROPERTY_SETTINGS,
    SEEDS,
    drop_incomplete_rows,
    make_correlated_rows,
    make_mcar_mechanism,
    make_moment_matching_mechanism,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)
from scipy import stats
from scipy.optimize import linprog
from sklearn.exceptions import NotFittedError

from skrealizable import DistributionFreeMean, RealizableGaussianMean
from skrealizable._inference.gaussian_bounds import GaussianBounds, make_binomial_tests
from skrealizable.exceptions import ModelCheckWarning
from skrealizable.limits import error_floor

ESTIMATOR_CLASSES = [RealizableGaussianMean, DistributionFreeMean]
parametrize_estimators = pytest.mark.parametrize("cls", ESTIMATOR_CLASSES)


def contains_value(interval, value=0):
    return bool(np.all((interval.low <= value) & (value <= interval.high)))


def compute_width(interval):
    return interval.high - interval.low


@pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")
@parametrize_estimators
@pytest.mark.parametrize("n", [12, 300, 5000])
@pytest.mark.parametrize("drop_rows", [False, True])
def test_interval_covers_mean_under_mechanisms_that_attain_epsilon(cls, n, drop_rows):
    mechanisms = [
        make_mcar_mechanism(0.6),
        make_threshold_mechanism(0.4, 0.6),
        make_moment_matching_mechanism(0.4, 0.6),
    ]
    datasets = [
        make_selected_rows(n, 1, mechanism, seed)[0]
        for mechanism in mechanisms
        for seed in range(20)
    ]
    fits = [
        cls(0.6).fit(drop_incomplete_rows(X) if drop_rows else X)
        for X in datasets
        if len(drop_incomplete_rows(X))
    ]
    assert np.mean([contains_value(fitted.confidence_interval(0.9)) for fitted in fits]) >= 0.9


@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize("n", [5, 1000, 10**7])
def test_binomial_test_error_rates_sum_to_at_most_alpha(n, dropped):
    tests = make_binomial_tests(n, dropped, 0.4, 0.05)
    cdf = stats.norm.cdf(np.r_[-np.inf, tests.edges, np.inf])
    probabilities = cdf[tests.ends] - cdf[tests.starts]
    low, high = (
        (
            0.6 * probabilities / (1 - 0.4 * probabilities),
            probabilities / (0.6 + 0.4 * probabilities),
        )
        if dropped
        else (0.6 * probabilities, probabilities)
    )
    lower_tails = stats.binom.cdf(tests.min_counts - 1, n, low)
    upper_tails = stats.binom.sf(tests.max_counts, n, high)
    assert 0.003 < (lower_tails + upper_tails).sum() <= 0.05


@pytest.mark.parametrize("epsilon", [0.6, 1.0])
def test_branch_and_bound_matches_a_dense_grid(epsilon):
    X, _ = make_selected_rows(3000, 1, make_threshold_mechanism(0, 0.6))
    x = np.sort(drop_incomplete_rows(X).ravel())
    tests = make_binomial_tests(3000, False, epsilon, 0.05)
    mean, sd = np.mgrid[-0.6:1:321j, 0.7:1.5:161j].reshape(2, -1, 1)
    cumulative_counts = np.searchsorted(x, mean + sd * np.r_[-np.inf, tests.edges, np.inf])
    counts = cumulative_counts[:, tests.ends] - cumulative_counts[:, tests.starts]
    is_accepted = ((counts >= tests.min_counts) & (counts <= tests.max_counts)).all(axis=1)
    accepted_means = mean[is_accepted]
    low, high = GaussianBounds(x, 3000, None).compute_interval(epsilon, 0.05)
    assert 0 <= accepted_means.min() - low < 0.015
    assert 0 <= high - accepted_means.max() < 0.015


def test_width_is_near_minimax_bound_and_below_distribution_free_width():
    X, _ = make_selected_rows(100_000, 1, make_mcar_mechanism(0.4))
    gaussian, distribution_free = (
        cls(0.8).fit(X).confidence_interval() for cls in ESTIMATOR_CLASSES
    )
    assert (
        compute_width(gaussian)
        < 2 * 1.75 * error_floor(100_000, 1, 0.8)
        < 0.65 * compute_width(distribution_free)
    )


def test_interval_assumes_no_bound_if_epsilon_is_unspecified_or_rejected():
    X, _ = make_selected_rows(20_000, 1, make_threshold_mechanism(1, 0.8))
    default_fit = RealizableGaussianMean().fit(X)
    _, low, high = default_fit.sensitivity([1])
    assert contains_value(default_fit.confidence_interval())
    assert_allclose(default_fit.confidence_interval(), [low[0], high[0]])
    assert_array_equal(compute_width(DistributionFreeMean().fit(X).confidence_interval()), np.inf)
    for cls in ESTIMATOR_CLASSES:
        with pytest.warns(ModelCheckWarning, match="reject epsilon=0.3"):
            interval = cls(0.3).fit(X).confidence_interval()
        assert_allclose(interval, cls().fit(X).confidence_interval())


@parametrize_estimators
def test_a_complete_column_gets_the_t_interval(cls):
    X = np.random.default_rng(0).normal(5, 2, (15, 2))
    X[0, 1] = np.nan
    expected = stats.ttest_1samp(X[:, 0], 0).confidence_interval(0.9)
    assert_allclose(np.array(cls().fit(X).confidence_interval(0.9))[:, 0], expected, rtol=1e-6)


def test_rounded_values_are_treated_as_interval_censored():
    X, _ = make_selected_rows(200_000, 1, make_threshold_mechanism(0, 0.5))
    interval = RealizableGaussianMean(0.5).fit(np.round(2 * X + 0.3)).confidence_interval()
    assert contains_value(interval, 0.3)
    unrounded_interval = RealizableGaussianMean(0.5).fit(2 * X).confidence_interval()
    assert compute_width(interval) < 0.5 + compute_width(unrounded_interval)


@parametrize_estimators
def test_contrast_interval_equals_interval_of_the_difference(cls):
    X = make_correlated_rows(20_000, 2, 0.95)
    X[(X[:, 0] < X[:, 1]) & (np.random.default_rng(1).random(20_000) < 0.5)] = np.nan
    fitted = cls(0.5).fit(pd.DataFrame(X, columns=["after", "before"]))
    interval = fitted.confidence_interval(contrast={"after": 1, "before": -1})
    assert_allclose(interval, cls(0.5).fit(X @ [[1], [-1]]).confidence_interval(), atol=1e-3)
    assert_allclose(interval, fitted.confidence_interval(contrast=[1, -1]))
    series = pd.Series({"before": -1, "after": 1})
    assert_allclose(interval, fitted.confidence_interval(contrast=series))
    assert contains_value(interval)


@parametrize_estimators
def test_separately_missing_columns_get_bonferroni_correction(cls):
    fitted = cls(0.3).fit(mask_entries(make_correlated_rows(5000, 2, 0.5), 0.85))
    low, high = simultaneous = fitted.confidence_interval(simultaneous=True)
    assert_allclose(simultaneous, fitted.confidence_interval(0.975))
    assert np.all(compute_width(simultaneous) > compute_width(fitted.confidence_interval()))
    expected = [[low[0] - 2 * high[1]], [high[0] - 2 * low[1]]]
    assert_allclose(fitted.confidence_interval(contrast=[1, -2]), expected)


@parametrize_estimators
def test_interval_is_unchanged_by_input_mutation_and_pickling(cls):
    X, _ = make_selected_rows(2000, 2, make_mcar_mechanism(0.2))
    fitted = cls(0.4).fit(X)
    expected = fitted.confidence_interval()
    X[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).confidence_interval(), expected)


@parametrize_estimators
@PROPERTY_SETTINGS
@given(seed=SEEDS)
def test_interval_is_affine_equivariant(cls, seed):
    X, _ = make_selected_rows(2000, 1, make_threshold_mechanism(0, 0.5), seed)
    scale = -(10.0 ** (seed % 81 - 40))
    low, high = cls(0.6).fit((X + 100) * scale).confidence_interval()
    assert_allclose(
        [high / scale - 100, low / scale - 100], cls(0.6).fit(X).confidence_interval(), atol=5e-3
    )


@PROPERTY_SETTINGS
@given(SEEDS)
def test_sharp_bounds_match_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    x, epsilon = rng.lognormal(size=40).round(1), rng.uniform(0.4, 0.95)
    n, bounds = 40 + rng.integers(1, 25), (1, 1 / (1 - epsilon))
    solutions = [
        linprog(sign * x / n, A_eq=np.ones((1, 40)), b_eq=[n], bounds=bounds) for sign in (1, -1)
    ]
    fitted = DistributionFreeMean(epsilon).fit(np.r_[x, [np.nan] * (n - 40)][:, None])
    assert_allclose(np.ravel(fitted.bounds_), [solutions[0].fun, -solutions[1].fun])
    # With the rows dropped, the weights sum to 1 and lie between t and t / (1 - epsilon).
    A_ub = np.block([[-np.eye(40), np.ones((40, 1))], [np.eye(40), np.full((40, 1), -bounds[1])]])
    solutions = [
        linprog(sign * np.r_[x, 0], A_ub, np.zeros(80), A_eq=[[1] * 40 + [0]], b_eq=[1])
        for sign in (1, -1)
    ]
    dropped_fit = DistributionFreeMean(epsilon).fit(x[:, None])
    assert_allclose(np.ravel(dropped_fit.bounds_), [solutions[0].fun, -solutions[1].fun])


def test_value_range_bounds_the_mean_without_epsilon():
    X = np.array([[0, 10], [1, 10], [1, np.nan], [np.nan, 20]] * 50)
    fitted = DistributionFreeMean(value_range=([0, 0], [1, np.inf])).fit(X)
    assert_allclose(fitted.bounds_, [[0.5, 10], [0.75, np.inf]])
    assert 0.38 < fitted.confidence_interval().low[0] < 0.45
    no_events_fit = DistributionFreeMean(0.3, value_range=(0, 1)).fit([[0]] * 50 + [[np.nan]] * 5)
    assert contains_value(no_events_fit.confidence_interval(), 0.05)


@pytest.mark.parametrize(
    ("value_range", "message"),
    [
        ((0, 1), "outside value_range in column 'x1'"),
        ((2, 1), "low <= high"),
        (5, "a pair"),
        ((0, [1] * 3), "a pair"),
    ],
)
def test_invalid_value_range_raises(value_range, message):
    with pytest.raises(ValueError, match=message):
        DistributionFreeMean(value_range=value_range).fit([[0, 1], [1, 2]])


@parametrize_estimators
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"confidence_level": 95}, r"confidence_level must be in \(0, 1\); got 95"),
        ({"contrast": [1, 2, 3]}, "must have 2 weights"),
        ({"contrast": [0, 0]}, "not all zero"),
        ({"contrast": "age"}, r"names \['age'\], but the columns are"),
    ],
)
def test_invalid_confidence_interval_calls_raise(cls, params, message):
    with pytest.raises(NotFittedError):
        cls().confidence_interval()
    with pytest.raises(ValueError, match=message):
        cls().fit(np.eye(2)).confidence_interval(**params)
