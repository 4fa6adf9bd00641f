"""ListDecodableMixture and RobustMean on small, discrete, skewed and incomplete data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

from skrealizable import ListDecodableMixture, RobustMean


def fit_mixture(X, min_weight=0.05):
    return ListDecodableMixture(min_weight, random_state=0).fit(X)


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture
def three_groups(rng):
    labels = rng.choice(3, 1200, p=[0.5, 0.3, 0.2])
    means = 7.0 * np.kron(np.eye(3), [1, 1]) + 20
    return means[labels] + rng.standard_normal((1200, 6)), labels, means


@pytest.mark.parametrize("shape", [(25, 2), (40, 4), (80, 8)])
def test_a_small_clean_sample_is_one_group(shape, rng):
    fits = [fit_mixture(rng.standard_normal(shape)) for _ in range(8)]
    assert np.mean([len(fitted.means_) == 1 for fitted in fits]) >= 0.75
    assert np.mean([fitted.labels_ < 0 for fitted in fits]) < 0.06


def test_labels_are_invariant_to_replicating_rows(three_groups):
    X = three_groups[0][:200]
    assert (
        adjusted_rand_score(
            fit_mixture(np.repeat(X, 6, axis=0)).labels_[::6], fit_mixture(X).labels_
        )
        > 0.99
    )


def test_binary_columns_are_averaged_and_do_not_split_groups(three_groups, rng):
    X, labels, _ = three_groups
    binary_columns = rng.random((len(X), 3)) < [0.5, 0.3, 0.1]
    fitted = fit_mixture(np.c_[X, binary_columns])
    assert adjusted_rand_score(labels, fitted.labels_) > 0.98
    assert_allclose(fitted.means_[0, 6:], binary_columns[labels == 0].mean(axis=0), atol=0.01)


def test_recovers_groups_with_half_of_values_missing(three_groups, rng):
    X, _, means = three_groups
    fitted = fit_mixture(np.where(rng.random(X.shape) < 0.5, np.nan, X))
    assert len(fitted.means_) == 3
    assert cdist(means, fitted.means_).min(axis=1).max() < 0.6


def test_recovers_integer_groups_among_continuous_outliers(three_groups, rng):
    X, _, means = three_groups
    fitted = fit_mixture(np.r_[X.round(), rng.uniform(-20, 60, (300, 6))])
    assert cdist(means, fitted.means_).min(axis=1).max() < 0.4


def test_adjacent_clusters_below_min_weight_are_listed_as_one_group(rng):
    offsets = np.repeat([[15, 0, 0], [19, 0, 0], [15, 4, 0]], 70, axis=0)
    X = np.r_[np.zeros((790, 3)), offsets] + rng.standard_normal((1000, 3))
    fitted = fit_mixture(X, 0.1)
    assert np.mean(fitted.labels_[790:] == 1) > 0.95


def test_high_dimensional_groups_have_separate_covariances(rng):
    scales = np.array([np.geomspace(0.3, 3, 24), np.geomspace(3, 0.3, 24)])
    labels = np.repeat([0, 1], [2000, 1000])
    fitted = fit_mixture(rng.standard_normal((3000, 24)) * scales[labels] + 6 * labels[:, None])
    assert adjusted_rand_score(labels, fitted.labels_) > 0.99
    assert_allclose(np.diagonal(fitted.covariances_, 0, 1, 2), scales**2, rtol=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_recovers_classes_that_differ_along_a_direction_of_low_variance(seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(240) % 2
    body_size = 30 * rng.standard_normal((240, 1))
    X = body_size + rng.standard_normal((240, 5)) + np.outer(labels, [3, -3, 3, -3, 0])
    assert adjusted_rand_score(labels, fit_mixture(X, 0.4).labels_) > 0.95


def test_probabilities_and_outlier_scores_agree_with_labels(three_groups, rng):
    X = np.r_[three_groups[0], rng.uniform(-20, 60, (200, 6)), np.full((1, 6), 1e9)]
    fitted = fit_mixture(X)
    is_inlier = fitted.labels_ >= 0
    probabilities = fitted.predict_proba(X)
    assert_array_equal(fitted.outlier_score(X) <= 0.5, is_inlier)
    assert is_inlier[1200:].mean() < 0.05
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1)[is_inlier], fitted.labels_[is_inlier])
    assert_array_equal(fitted.predict(X, assign_all=True), probabilities.argmax(axis=1))
    assert_allclose(fitted.covariances_[0], np.cov(X[fitted.labels_ == 0].T), atol=0.02)


def test_robust_mean_retains_minority_class_of_binary_column(rng):
    X = np.c_[rng.standard_normal((2000, 2)), rng.random(2000) < 0.2]
    assert_allclose(RobustMean().fit(X).location_, X.mean(axis=0), atol=0.01)
    binary_fit = RobustMean().fit(X[:, 2:])
    assert_allclose(binary_fit.location_, X[:, 2].mean())
    assert_array_equal(binary_fit.predict([[0], [1]]), 1)


def test_robust_mean_retains_tied_rows(rng):
    assert RobustMean().fit(load_iris().data[:50]).support_.sum() >= 47
    assert RobustMean().fit(rng.choice(3, (900, 2), p=[0.2, 0.65, 0.15])).support_.all()


def test_robust_mean_excludes_sentinel_values_present_in_most_rows(rng):
    X = rng.normal(30, 4, (3000, 15))
    X[rng.random(X.shape) < 0.1] = -999
    assert_allclose(RobustMean(random_state=0).fit(X).location_, 30, atol=0.35)


@pytest.mark.parametrize("distribution", ["lognormal", "exponential"])
def test_robust_mean_retains_skewed_tail_and_excludes_outliers(distribution, rng):
    X = getattr(rng, distribution)(size=(4000, 2))
    assert_allclose(RobustMean().fit(X).location_, X.mean(axis=0), rtol=0.03)
    X_contaminated = np.r_[X, np.full((200, 2), 1e5)]
    assert_allclose(RobustMean().fit(X_contaminated).location_, X.mean(axis=0), rtol=0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_robust_mean_handles_skewed_column_whose_median_is_an_extreme(sign, rng):
    X = rng.standard_normal((3000, 3))
    X[:, 0] = sign * rng.geometric(0.55, 3000)
    fitted = RobustMean().fit(np.r_[X, rng.normal([0, 9, 9], 1, (150, 3))])
    assert_allclose(fitted.location_, X.mean(axis=0), atol=0.1)
    assert np.isfinite(fitted.score_samples(X)).all()


def test_robust_mean_predicts_and_scores_new_rows(rng):
    covariance = [[1, 0.95], [0.95, 1]]
    fitted = RobustMean().fit(rng.multivariate_normal([0, 0], covariance, 2000))
    X_new = [[0, 0], [2, 2], [2, -2], [40, np.nan]]
    assert_array_equal(fitted.predict(X_new), [1, 1, -1, -1])
    assert np.all(np.diff(fitted.score_samples(X_new[:3])) < 0)
