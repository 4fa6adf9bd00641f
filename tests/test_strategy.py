import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import compute_norm, drop_incomplete_rows, make_selected_rows, make_threshold_mechanism
from scipy.special import expit

from skrealizable import CoverBruteForce, RealizableGaussianMean
from skrealizable.exceptions import ModelCheckWarning


def fit_mean(X, epsilon, strategy):
    return RealizableGaussianMean(epsilon, random_state=0, strategy=strategy).fit(X)


def make_threshold_table(kind):
    if kind == "entries":
        rng = np.random.default_rng(0)
        X = rng.standard_normal((50_000, 2))
        X[rng.random(len(X)) < 0.8 * (X[:, 0] < 0), 0] = np.nan
        return X
    X, _ = make_selected_rows(50_000, 3, make_threshold_mechanism(0, 0.8))
    return drop_incomplete_rows(X) if kind == "dropped" else X


@pytest.mark.parametrize("kind", ["rows", "entries", "dropped"])
def test_adaptive_strategy_uses_threshold_that_minimax_reports_in_summary(kind):
    X = make_threshold_table(kind)
    adaptive, minimax = fit_mean(X, 0.8, "adaptive"), fit_mean(X, 0.8, "minimax")
    assert compute_norm(adaptive.location_) < 0.06 < 0.15 < compute_norm(minimax.location_)
    assert_array_equal(adaptive.epsilon_, minimax.epsilon_)
    assert_allclose(adaptive.confidence_interval(), minimax.confidence_interval(), atol=1e-9)
    assert_array_equal(fit_mean(X, 0.8, "auto").location_, minimax.location_)
    assert not adaptive.summary().notes
    (note,) = minimax.summary().notes
    printed = {int(j): float(value) for j, value in re.findall(r"x(\d) (-?\d+\.\d+)", note)}
    assert 0 in printed
    assert_allclose(list(printed.values()), adaptive.location_[list(printed)], atol=0.006)


def test_adaptive_strategy_is_minimax_under_smooth_mechanism():
    X, _ = make_selected_rows(100_000, 1, lambda z: 1 - 0.8 * expit(-3 * z))
    minimax = fit_mean(X, 0.8, "minimax")
    assert_array_equal(fit_mean(X, 0.8, "adaptive").location_, minimax.location_)
    assert not minimax.summary().notes


def test_adaptive_strategy_ignores_threshold_beyond_an_accepted_epsilon():
    X = drop_incomplete_rows(make_selected_rows(20_000, 1, make_threshold_mechanism(0, 0.6))[0])
    assert np.isfinite(CoverBruteForce(0.6, strategy="adaptive").fit(X).cuts_[0])
    fitted = CoverBruteForce(0.53, strategy="adaptive").fit(X)
    assert_array_equal(fitted.location_, CoverBruteForce(0.53).fit(X).location_)


def test_minimax_strategy_without_epsilon_derives_it_from_missing_proportion():
    X, _ = make_selected_rows(50_000, 1, lambda z: 1 - 0.5 * (abs(z - 0.7) > 1))
    X[: len(X) // 10] = np.nan
    epsilon = 1 - (1 - np.isnan(X).mean()) ** 2
    expected = fit_mean(X, epsilon, "auto").location_
    assert abs(expected - np.nanmean(X)) > 0.05
    assert_allclose(fit_mean(X, None, "minimax").location_, expected)


def test_minimax_strategy_widens_rejected_epsilon_instead_of_assuming_threshold():
    X, _ = make_selected_rows(50_000, 1, make_threshold_mechanism(0, 0.8))
    with pytest.warns(ModelCheckWarning, match="reject epsilon=0.5"):
        auto, minimax = [CoverBruteForce(0.5, strategy=name).fit(X) for name in ("auto", "minimax")]
    assert np.isfinite(auto.cuts_[0])
    assert np.isnan(minimax.cuts_[0])
    assert 0.8 < minimax.epsilon_ < 0.9
    assert abs(minimax.location_[0]) < 0.3


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (RealizableGaussianMean(strategy="center"), "strategy must be one of"),
        (RealizableGaussianMean(strategy="minimax", dropped=True), "needs an epsilon below 1"),
        (CoverBruteForce(1, strategy="minimax"), "needs an epsilon below 1"),
        (CoverBruteForce(strategy="adaptive", method="quantile"), 'needs method="likelihood"'),
    ],
)
def test_invalid_strategy_raises(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(np.random.default_rng(0).standard_normal((100, 2)))
