"""Ablation tests: replacing any stage with a trivial stub makes the estimator inaccurate."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import compute_norm, drop_incomplete_rows, make_selected_rows, make_threshold_mechanism
from sklearn import clone
from sklearn.pipeline import Pipeline

from skrealizable import (
    RealizableGaussianMean,
    RealizableImputer,
    TournamentSelector,
    pipeline_location,
)
from skrealizable._estimators import brute_force, subspace, tournament, warm_start
from skrealizable._realizable.cover import CoverFit
from skrealizable._realizable.search import Direction
from skrealizable._realizable.univariate import UnivariateFit

pytestmark = pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")


def compute_error(X, epsilon):
    fitted = RealizableGaussianMean(epsilon, dropped=False, random_state=0).fit(X)
    return compute_norm(fitted.location_)


def test_warm_start_finds_gaussian_among_majority_of_sentinels(monkeypatch):
    X = np.random.default_rng(0).standard_normal((6000, 3))
    X[:2000], X[2000:4000] = -999, -888

    def list_median_only(rows, epsilon, rng):
        return np.median(rows.to_array(), axis=0)[None]

    assert compute_error(X, None) < 0.1
    monkeypatch.setattr(warm_start, "list_candidate_means", list_median_only)
    assert compute_error(X, None) > 100


def test_tournament_selects_gaussian_over_larger_cluster(monkeypatch):
    rng = np.random.default_rng(0)
    X = np.r_[rng.standard_normal((2500, 2)), rng.uniform(200, 204, (3500, 2))]
    assert compute_error(X, 0.7) < 0.1
    monkeypatch.setattr(tournament, "select_candidate", lambda *args: 0)
    assert compute_error(X, 0.7) > 100


def test_subspace_finds_biased_direction(monkeypatch):
    X, _ = make_selected_rows(60_000, 20, make_threshold_mechanism(1, 0.8))

    def select_last_axis(rows, whitening, degrees):
        direction = Direction(np.eye(whitening.rank)[-1], np.zeros(len(degrees)), 0, 1)
        return [direction], rows.n_observed

    assert compute_error(X, 0.8) < 0.15
    monkeypatch.setattr(subspace, "find_directions", select_last_axis)
    assert compute_error(X, 0.8) > 0.5


def test_cover_corrects_bias(monkeypatch):
    X, _ = make_selected_rows(60_000, 3, make_threshold_mechanism(1, 0.8))

    def fit_observed_mean(Z, assumptions):
        d = Z.n_columns
        return CoverFit(np.zeros(d), np.eye(d), 0.8, [UnivariateFit(0.8)] * d)

    assert compute_error(X, 0.8) < 0.15
    monkeypatch.setitem(brute_force.METHODS, "likelihood", fit_observed_mean)
    assert compute_error(X, 0.8) > 0.5


@pytest.mark.parametrize("epsilon", [0.82, None])
@pytest.mark.parametrize("dropped", [False, True])
def test_pipeline_reproduces_estimator(epsilon, dropped, monkeypatch):
    X = make_selected_rows(40_000, 4, make_threshold_mechanism(0, 0.8))[0] * [1, 10, 100, 0.1] + 50
    X[np.flatnonzero(~np.isnan(X[:, 0]))[::100]] = -99_999
    if dropped:
        X = drop_incomplete_rows(X)
    fitted_steps = []
    for name in ("fit", "fit_transform"):
        method = getattr(Pipeline, name)

        def record_steps(self, X, method=method):
            fitted_steps.extend(self.named_steps)
            return method(self, X)

        monkeypatch.setattr(Pipeline, name, record_steps)
    fitted = RealizableGaussianMean(epsilon, random_state=0).fit(X)
    assert fitted_steps == list(fitted.pipeline_.named_steps)
    assert_allclose(pipeline_location(fitted.pipeline_), fitted.location_, rtol=1e-10)
    assert_allclose(pipeline_location(clone(fitted.pipeline_).fit(X)), fitted.location_, rtol=1e-4)
    assert fitted.pipeline_.score(X) == pytest.approx(fitted.score(X))


def test_nested_fits_are_silent_and_later_fits_warn():
    X = np.random.default_rng(0).standard_normal((3000, 2))
    X[:30, 1] = 500
    X[30:300] = np.nan
    with warnings.catch_warnings(record=True, action="always") as records:
        RealizableImputer(at_random=False).fit(X)
        assert not records
        RealizableGaussianMean().fit(X)
        assert len(records) == 1
        with pytest.raises(ValueError, match="no observed value"):
            RealizableGaussianMean().fit(np.c_[X, np.full(3000, np.nan)])
        TournamentSelector().fit(X)
    assert len(records) == 2
    assert all("30 in column 'x1'" in str(record.message) for record in records)
    assert {record.filename for record in records} == {__file__}
