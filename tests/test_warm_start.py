import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import compute_norm

from skrealizable import ListDecodingWarmStart


def compute_min_error(fitted):
    """Return the distance from the inliers' mean, the origin, to the nearest candidate."""
    return np.linalg.norm(fitted.candidates_, axis=1).min()


@pytest.mark.parametrize("d", [1, 5, 40])
def test_lists_inlier_mean_with_80_percent_outliers(d):
    rng = np.random.default_rng(0)
    centers = np.outer([0, 15, 30, 70, 200], np.ones(d) / d**0.5)
    X = np.repeat(centers, 2000, axis=0) + rng.standard_normal((10_000, d))
    fitted = ListDecodingWarmStart(epsilon=0.8, random_state=0).fit(X)
    assert compute_norm(X.mean(axis=0)) > 50
    assert compute_min_error(fitted) < 0.5
    assert len(fitted.candidates_) == 5


def test_separates_clusters_that_overlap_in_every_column():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 100))
    X[:2800] += rng.choice([-0.8, 0.8], 100)
    assert compute_min_error(ListDecodingWarmStart(epsilon=0.7, random_state=0).fit(X)) < 0.6


def test_finds_inliers_inside_diffuse_noise():
    rng = np.random.default_rng(0)
    X = np.vstack([rng.standard_normal((3000, 20)), rng.normal(5, 20, (7000, 20))])
    assert compute_min_error(ListDecodingWarmStart(epsilon=0.7, random_state=0).fit(X)) < 0.5


def test_ill_conditioned_gaussian_gives_one_candidate():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 6)) @ (rng.standard_normal((6, 6)) * np.logspace(-4, 4, 6))
    assert len(ListDecodingWarmStart(epsilon=0.9, random_state=0).fit(X).candidates_) == 1


def test_centers_on_gaussian_instead_of_larger_point_mass():
    X = np.random.default_rng(0).normal(50, 1, (3000, 2))
    X[:1800], X[-100:] = -999, np.nan
    fitted = ListDecodingWarmStart(random_state=0).fit(X)
    assert_allclose(fitted.location_, 50, atol=0.15)
    assert_allclose(fitted.transform(X), X - fitted.location_)
    assert_allclose(fitted.inverse_transform(fitted.transform(X)), X)
