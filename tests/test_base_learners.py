import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import compute_max_mean_error, compute_norm, make_collinear_groups

from skrealizable import ListDecodableMean, RobustMean


@pytest.mark.parametrize("distance", [3, 5, 10, 1000])
@pytest.mark.parametrize("cluster_sd", [0.1, 1])
@pytest.mark.parametrize("is_correlated", [False, True])
def test_robust_mean_ignores_outlier_cluster(distance, cluster_sd, is_correlated):
    X, _, _ = make_collinear_groups(100, 0, [20_000])
    oracle_error = compute_norm(X.mean(axis=0))
    X[:2000] = cluster_sd * X[:2000] + distance / 10
    mixing = np.eye(100)
    if is_correlated:
        mixing += np.random.default_rng(1).normal(0, 0.06, (100, 100))
    location = RobustMean().fit(X @ mixing).location_ @ np.linalg.inv(mixing)
    assert compute_norm(location) < oracle_error + 0.08


@pytest.mark.parametrize("shape", [(5000, 1), (5000, 20), (300, 100), (50, 400)])
def test_robust_mean_retains_uncontaminated_rows(shape):
    X = np.random.default_rng(0).standard_normal(shape) * np.geomspace(1e-6, 1e6, shape[1])
    fitted = RobustMean().fit(X)
    assert fitted.support_.all()
    assert_allclose(fitted.location_, X.mean(axis=0))


def test_robust_mean_with_many_outlier_clusters_and_missing_values():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 30))
    X[:1800] = np.repeat(rng.normal(0.8, 1, (9, 30)), 200, axis=0) + 0.2 * X[:1800]
    X[rng.random(X.shape) < 0.05], X[-1] = np.nan, np.nan
    fitted = RobustMean(random_state=0).fit(X)
    assert compute_norm(fitted.location_) < 0.2 < 1 < compute_norm(np.nanmean(X, axis=0))
    assert fitted.support_[:1800].mean() < 0.02
    assert not fitted.support_[-1]


@pytest.mark.parametrize("d", [1, 5, 60])
def test_candidates_include_each_of_ten_equal_clusters(d):
    X, _, means = make_collinear_groups(d, 9, [500] * 10)
    candidates = ListDecodableMean(0.1, random_state=0).fit(X).candidates_
    assert compute_max_mean_error(means, candidates) < 0.6
    assert len(candidates) <= 25
