"""ListDecodableMixture with sparse columns, bounded columns and many missing values per row."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import make_collinear_groups, mask_entries
from scipy.stats import multivariate_t
from sklearn.metrics import adjusted_rand_score

from skrealizable import ListDecodableMixture
from skrealizable._mixture.components import DEGREES_OF_FREEDOM, Components
from skrealizable._mixture.density import MixtureDensity
from skrealizable._mixture.metric import Metric


def fit_mixture(X, min_weight=0.2):
    return ListDecodableMixture(min_weight, random_state=0).fit(X)


@pytest.mark.parametrize(
    ("n", "d"), [(300, 1), (300, 30), (300, 70), (3000, 1), (3000, 30), (12_000, 2)]
)
def test_ten_observed_values_determine_group_mean_and_variance(n, d):
    X = np.random.default_rng(0).standard_normal((2 * n, d + 1))
    X[n:] += [*[10 / d**0.5] * d, 5]
    X[10:n, d] = np.nan
    fitted = fit_mixture(X)
    k = fitted.labels_[10]
    assert len(fitted.means_) == 2
    assert np.all(fitted.labels_[:10] == k)
    assert fitted.means_[k, d] == pytest.approx(X[:10, d].mean(), abs=0.35)
    assert 0.2 < fitted.covariances_[k, d, d] < 2.5


def test_mean_of_sparse_mar_column_matches_regression_estimate():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((3000, 3))
    X[:, 2] = 0.8 * X[:, 0] + 0.6 * X[:, 2]
    X[1500:] += 8
    X[:1500, 2][rng.random(1500) > np.where(X[:1500, 0] > 0, 0.3, 0.04)] = np.nan
    complete = X[:1500][~np.isnan(X[:1500, 2])]
    fitted = fit_mixture(X)
    expected = np.polyval(np.polyfit(complete[:, 0], complete[:, 2], 1), X[:1500, 0].mean())
    assert fitted.means_[fitted.labels_[0], 2] == pytest.approx(expected, abs=0.04)


def test_means_stay_within_the_observed_range():
    x = np.random.default_rng(0).standard_normal(1000)
    y = np.where(x < -1, x + 0.1 * np.sin(99 * x), np.nan)
    assert fit_mixture(np.c_[x, y]).means_[:, 1].max() <= np.nanmax(y)


def test_rows_with_many_missing_values_avoid_dense_inverse(monkeypatch):
    monkeypatch.setattr("skrealizable._mixture.density.DenseConditional", None)
    X, labels, _ = make_collinear_groups(160, 14, [150] * 3)
    assert adjusted_rand_score(labels, fit_mixture(mask_entries(X, 0.6)).labels_) > 0.97


@pytest.mark.parametrize("n_missing", [3, 50])
def test_density_of_incomplete_row_matches_scipy_multivariate_t(n_missing):
    rng, d = np.random.default_rng(0), 80
    loadings, sd = rng.standard_normal((d, 2)), rng.uniform(1, 9, d)
    loadings /= np.linalg.norm(loadings, axis=1)[:, None]
    covariance = (np.eye(d) + loadings @ loadings.T) * np.outer(sd, sd)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    metric = Metric(center=np.zeros(d), whitening=whitening, box_widths=np.full(d, 1e9))
    components = Components(
        weights=np.ones(1),
        means=np.zeros((1, d)),
        scale_matrices=np.full((1, 1, 1), 2),
        background_log_density=-1e9,
    )
    x = rng.multivariate_normal(np.zeros(d), covariance)
    x[:n_missing] = np.nan
    marginal = multivariate_t(shape=2 * covariance[n_missing:, n_missing:], df=DEGREES_OF_FREEDOM)
    actual = MixtureDensity(metric, components).compute_log_density(x[None])
    assert_allclose(actual, marginal.logpdf(x[n_missing:]))
