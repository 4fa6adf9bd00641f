import numpy as np
import pytest
from planted import (
    drop_incomplete_rows,
    make_mcar_mechanism,
    make_selected_rows,
    make_threshold_mechanism,
)
from scipy.stats import norm
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skrealizable as sr

pytestmark = pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")


def fit_gaussian_mean(X, epsilon):
    return sr.RealizableGaussianMean(epsilon, random_state=0).fit(X)


@pytest.mark.parametrize("dropped", [False, True])
def test_score_approaches_true_log_likelihood_ratio(dropped):
    mechanism = make_threshold_mechanism(-1, 0.7)
    X_train, X_test = (make_selected_rows(200_000, 1, mechanism, seed)[0] for seed in (0, 1))
    x = drop_incomplete_rows(X_test).ravel()
    probability_ratios = mechanism(x) / (1 - 0.7 * norm.cdf(-1))
    log_ratios = np.log(probability_ratios) + norm.logpdf(x) - norm.logpdf(x, x.mean(), x.std())
    if dropped:
        X_train, X_test = drop_incomplete_rows(X_train), drop_incomplete_rows(X_test)
    expected = log_ratios.sum() / len(X_test)
    assert 0.6 * expected < fit_gaussian_mean(X_train, 0.7).score(X_test) <= expected


def test_score_is_invariant_to_units_and_to_added_gaussian_columns():
    X, _ = make_selected_rows(40_000, 1, make_threshold_mechanism(0, 0.6))
    X_wide = np.c_[1e6 * X + 5, X + np.random.default_rng(1).standard_normal((40_000, 4))]
    expected = fit_gaussian_mean(X, 0.6).score(X)
    assert fit_gaussian_mean(X_wide, 0.6).score(X_wide) == pytest.approx(expected, rel=1e-3)


def test_score_is_zero_under_mcar_unless_epsilon_is_too_small():
    X, _ = make_selected_rows(10_000, 3, make_mcar_mechanism(0.3))
    assert fit_gaussian_mean(X, 0.5).score(X) == pytest.approx(0, abs=1e-12)
    assert fit_gaussian_mean(X, 0.1).score(X) < -0.1
    assert -np.inf < fit_gaussian_mean(X, 0.0).score(X) < -1


def test_score_treats_sample_weight_as_frequencies_and_accepts_all_nan_rows():
    X, _ = make_selected_rows(5000, 2, make_threshold_mechanism(0, 0.8))
    estimator = fit_gaussian_mean(X, 0.8)
    weights = np.arange(5000) % 3
    expected = estimator.score(np.repeat(X, weights, axis=0))
    assert estimator.score(X, sample_weight=weights) == pytest.approx(expected)
    assert abs(estimator.score(np.full((4, 2), np.nan))) < 0.01
    with pytest.raises(ValueError, match="sample_weight"):
        estimator.score(X, sample_weight=-weights)


def test_grid_search_selects_true_epsilon_for_gaussian_mean():
    X, _ = make_selected_rows(30_000, 3, make_threshold_mechanism(0.3, 0.6))
    grid = {"epsilon": [0.1, 0.35, 0.6], "delta": [0.25, 1.0]}
    search = GridSearchCV(sr.RealizableGaussianMean(random_state=0), grid, cv=3)
    with pytest.warns(UserWarning, match="reject"):
        assert search.fit(X).best_params_ == {"epsilon": 0.6, "delta": 0.25}


def test_grid_search_selects_true_epsilon_for_pipeline():
    X, _ = make_selected_rows(30_000, 3, lambda z: np.where(abs(z) > 1, 0.4, 1))
    pipeline = make_pipeline(
        sr.ListDecodingWarmStart(random_state=0),
        sr.TournamentSelector(random_state=0),
        sr.HermiteSubspace(epsilon=0.6),
        sr.CoverBruteForce(),
    )
    grid = {"coverbruteforce__epsilon": [0.2, 0.6], "hermitesubspace__delta": [1.0, 0.3]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X)
    assert search.best_params_ == {"coverbruteforce__epsilon": 0.6, "hermitesubspace__delta": 0.3}


@pytest.mark.parametrize("dropped", [False, True])
def test_score_is_constant_over_accepted_epsilons(dropped):
    X_train, X_test = (
        make_selected_rows(20_000, 1, make_threshold_mechanism(0, 0.4), seed)[0] for seed in (0, 1)
    )
    if dropped:
        X_train, X_test = drop_incomplete_rows(X_train), drop_incomplete_rows(X_test)
    scores = [fit_gaussian_mean(X_train, epsilon).score(X_test) for epsilon in (0.2, 0.6, 0.9)]
    assert scores[0] < scores[1] == pytest.approx(scores[2], rel=1e-9)
