import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    COLUMN_COUNTS,
    PROPERTY_SETTINGS,
    SEEDS,
    compute_max_mean_error,
    compute_norm,
    compute_oracle_error,
    make_collinear_groups,
)
from scipy.integrate import trapezoid
from sklearn.base import BaseEstimator
from sklearn.cluster import KMeans
from sklearn.covariance import MinCovDet
from sklearn.datasets import load_iris, load_wine
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import StandardScaler

from skrealizable import ListDecodableMean, ListDecodableMixture
from skrealizable.datasets import make_adversarial_mixture
from skrealizable.exceptions import ModelCheckWarning

GROUP_SIZES = [1000, 500, 300]


def fit_mixture(X, min_weight=0.05, **params):
    return ListDecodableMixture(min_weight, random_state=0, **params).fit(X)


def is_near_oracle(estimates, X, labels, means):
    oracle_error = compute_oracle_error(X, labels, means)
    return compute_max_mean_error(means, estimates) <= 1.2 * oracle_error + 0.1


@pytest.mark.parametrize("df", [None, 5])
@pytest.mark.parametrize("attack", ["clusters", "line", "noise"])
def test_error_is_near_oracle_under_the_papers_attacks(attack, df):
    X, labels, means = make_adversarial_mixture(attack=attack, df=df, random_state=1)
    fitted = fit_mixture(X, 0.02)
    assert is_near_oracle(fitted.means_, X, labels, means)
    assert len(fitted.means_) <= 7 + 0.12 / 0.02
    assert_array_equal(fitted.predict(X), fitted.labels_)
    assert_allclose(fitted.weights_, np.bincount(fitted.labels_ + 1)[1:] / len(X))
    assert np.all(np.diff(fitted.weights_) <= 0)


def test_low_min_weight_does_not_increase_error_of_large_groups():
    X, labels, means = make_adversarial_mixture(20_000, 50, attack="min_weight", random_state=0)
    fits = [fit_mixture(X, min_weight) for min_weight in (0.04, 0.02, 0.005)]
    errors = [compute_max_mean_error(means[:2], fitted.means_) for fitted in fits]
    assert_allclose(errors, compute_oracle_error(X, labels, means[:2]), atol=0.01)


@pytest.mark.parametrize("d", [2, 5, 40])
def test_recovers_groups_when_outliers_are_the_majority(d):
    X, labels, means = make_collinear_groups(d, 9, [1500, 500, 250])
    noise = np.random.default_rng(1).uniform(-30, 30, (5000, d))
    fitted = fit_mixture(np.vstack([X, noise]), 0.03)
    assert is_near_oracle(fitted.means_, X, labels, means)
    assert np.mean(fitted.labels_[: len(X)] == labels) > 0.9
    assert np.mean(fitted.labels_[len(X) :] == -1) > 0.9


@pytest.mark.parametrize("d", [1, 2, 10, 50])
def test_recovers_groups_four_sd_apart(d):
    X, labels, means = make_collinear_groups(d, 4, [3000, 2000, 500])
    fitted = fit_mixture(X)
    assert len(fitted.means_) == 3
    oracle_error = compute_oracle_error(X, labels, means)
    assert compute_max_mean_error(means, fitted.means_) < oracle_error + 0.2


@pytest.mark.parametrize("d", [1, 3, 30])
def test_one_gaussian_is_one_group_with_no_outliers(d):
    assert np.mean(fit_mixture(make_collinear_groups(d, 0, [3000])[0]).labels_ == 0) > 0.995


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("d", [6, 30])
def test_recovers_groups_with_correlated_columns_and_unequal_scales(d, seed):
    X, labels, means = make_collinear_groups(d, 14, GROUP_SIZES, seed)
    X = means[labels] + (X - means[labels]) * np.array([1, 0.5, 1.5])[labels, None]
    mixing_matrix = np.linalg.cholesky(0.8 + 0.2 * np.eye(d)).T * np.geomspace(0.01, 100, d)
    estimates = fit_mixture(X @ mixing_matrix).means_ @ np.linalg.inv(mixing_matrix)
    assert len(estimates) == 3
    assert is_near_oracle(estimates, X, labels, means)


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_recovers_class_means_of_unscaled_real_datasets(load):
    frame, labels = load(return_X_y=True, as_frame=True)
    within_sd = (frame - frame.groupby(labels).transform("mean")).std().to_numpy()
    expected = frame.groupby(labels).mean().to_numpy()
    actual = fit_mixture(frame, 0.2).means_
    error = compute_max_mean_error(expected / within_sd, actual / within_sd)
    assert error < 0.5 * len(within_sd) ** 0.5


@pytest.mark.parametrize("d", [2, 8, 30])
def test_recovers_groups_with_missing_values(d):
    X, labels, means = make_collinear_groups(d, 12, GROUP_SIZES)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    X[:5] = np.nan
    fitted = fit_mixture(pd.DataFrame(X).astype("Float64"))
    is_empty = np.isnan(X).all(axis=1)
    assert len(fitted.means_) == 3
    assert is_near_oracle(fitted.means_, X, labels, means)
    assert_array_equal(fitted.labels_[is_empty], -1)
    assert np.mean(fitted.labels_[~is_empty] == labels[~is_empty]) > 0.97
    assert_array_equal(fitted.predict(X), fitted.labels_)


def test_density_of_incomplete_row_is_the_marginal():
    X = make_collinear_groups(2, 8, GROUP_SIZES)[0] @ [[1, 0.7], [0, 3]]
    fitted, grid = fit_mixture(X), np.linspace(-60, 60, 4001)
    joint = np.exp(fitted.score_samples(np.c_[np.full_like(grid, X[0, 0]), grid]))
    marginal, empty_row_density = np.exp(
        fitted.score_samples([[X[0, 0], np.nan], [np.nan, np.nan]])
    )
    assert trapezoid(joint, grid) == pytest.approx(marginal, rel=0.01)
    assert empty_row_density == 1


def test_grid_search_selects_min_weight_that_lists_the_small_group():
    X = make_collinear_groups(3, 6, [2000, 1500, 100])[0]
    folds = KFold(3, shuffle=True, random_state=0)
    grid = {"min_weight": [0.3, 0.02]}
    search = GridSearchCV(ListDecodableMixture(random_state=0), grid, cv=folds).fit(X)
    assert len(search.best_estimator_.means_) == 3


EDGE_CASES = {
    "zero variance": lambda X, means: (np.r_[X[:-300], [means[-1]] * 300], means),
    "constant": lambda X, means: (np.c_[X, 0 * X[:, 0] + 7e9], np.c_[means, [7e9] * 3]),
    "duplicated": lambda X, means: (np.c_[X, X[:, 0]], np.c_[means, means[:, 0]]),
    "rounded": lambda X, means: (X.round(), means),
    "float32": lambda X, means: ((X + 1e4).astype(np.float32), means + 1e4),
    "rows at 1e30": lambda X, means: (np.r_[X, np.full_like(X[:20], 1e30), -1e30 * X[:9]], means),
}


@pytest.mark.parametrize("transform", EDGE_CASES.values(), ids=EDGE_CASES)
@pytest.mark.parametrize("d", [1, 3, 30])
def test_recovers_groups_in_numerical_edge_cases(transform, d):
    X, labels, means = make_collinear_groups(d, 10, GROUP_SIZES)
    X_transformed, expected = transform(X, means)
    actual = fit_mixture(X_transformed).means_
    oracle_error = compute_oracle_error(X, labels, means)
    assert len(actual) == 3
    assert compute_max_mean_error(expected, actual) < 1.5 * oracle_error + 0.1


def test_identical_rows_are_one_group():
    fitted = fit_mixture(np.full((40, 3), 0.1))
    assert_array_equal(fitted.means_, [[0.1] * 3])
    assert_array_equal(fitted.predict([[0.1] * 3, [5, 5, 5]]), [0, -1])


def test_warns_if_no_group_has_min_weight():
    X = make_collinear_groups(3, 10, GROUP_SIZES)[0]
    with pytest.warns(ModelCheckWarning, match="No group has a weight of at least min_weight=0.9"):
        fitted = fit_mixture(X, 0.9)
    assert fitted.means_.shape == (0, 3)
    assert_array_equal(fitted.predict(X), -1)


def test_means_use_all_rows_although_search_uses_a_subsample():
    X, labels, means = make_collinear_groups(5, 10, [200_000, 100_000, 20_000])
    oracle_error = compute_oracle_error(X, labels, means)
    assert compute_max_mean_error(means, fit_mixture(X).means_) < oracle_error + 0.003


class KMeansLearner(KMeans):
    @property
    def candidates_(self):
        return self.cluster_centers_


class ShiftedMean(BaseEstimator):
    def __init__(self, shift):
        self.shift = shift

    def fit(self, X, y=None):
        self.location_ = X.mean(axis=0) + self.shift
        return self


@pytest.mark.parametrize(
    "learners",
    [
        {"refiner": MinCovDet()},
        {"list_learner": ListDecodableMean()},
        {"list_learner": KMeansLearner(6)},
    ],
    ids=repr,
)
def test_custom_base_learners_are_accurate_and_reproducible(learners):
    X, labels, means = make_collinear_groups(4, 10, GROUP_SIZES)
    estimates = fit_mixture(X, **learners).means_
    assert len(estimates) == 3
    assert is_near_oracle(estimates, X, labels, means)
    assert_array_equal(fit_mixture(X, **learners).means_, estimates)


def test_list_learner_output_is_used():
    # Above 64 columns there is no refit, which would split the learner's single cluster.
    X, _, means = make_collinear_groups(70, 10, GROUP_SIZES)
    assert compute_max_mean_error(means, fit_mixture(X, list_learner=ShiftedMean(0)).means_) > 3


def test_refiner_output_is_used_unless_its_shift_is_too_large():
    X = make_collinear_groups(4, 10, GROUP_SIZES)[0]
    sample_means = fit_mixture(X, refiner=ShiftedMean(0)).means_
    shifted_means = fit_mixture(X, refiner=ShiftedMean(0.25)).means_
    assert compute_norm((shifted_means - sample_means)[0]) == pytest.approx(0.5, abs=0.1)
    assert_allclose(fit_mixture(X, refiner=ShiftedMean(50)).means_, sample_means)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"min_weight": 0}, r"min_weight must be in \[0.001, 1\]; got 0"),
        ({"min_weight": 1.5}, "got 1.5"),
        ({"min_weight": np.nan}, "min_weight must be finite"),
        ({"refiner": "mcd"}, "refiner must be an estimator"),
        ({"list_learner": StandardScaler()}, "no candidates_ and no location_"),
    ],
)
def test_invalid_parameters_raise(params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ListDecodableMixture(**params).fit(make_collinear_groups(2, 10, GROUP_SIZES)[0])


@PROPERTY_SETTINGS
@given(COLUMN_COUNTS, SEEDS)
def test_means_are_equivariant_under_scaling_shift_and_permutation(d, seed):
    X = make_collinear_groups(d, 12, GROUP_SIZES, seed)[0]
    rng = np.random.default_rng(seed)
    scale, shift = rng.choice([-1, 1], d) * 10.0 ** rng.integers(-8, 9, d), rng.normal(0, 100, d)
    column_order = rng.permutation(d)
    X_transformed = ((X + shift) * scale)[rng.permutation(len(X))][:, column_order]
    estimates = fit_mixture(X_transformed).means_[:, np.argsort(column_order)] / scale - shift
    assert_allclose(estimates, fit_mixture(X).means_, atol=0.03)
