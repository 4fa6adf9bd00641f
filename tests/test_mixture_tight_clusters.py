"""ListDecodableMixture beside outlier clusters that are much tighter than the groups."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from skrealizable import ListDecodableMixture

GROUP_SIZES = [240, 180, 120]


def make_groups(d, rng):
    means = 14 * np.outer([0, 1, -1], np.ones(d) / np.sqrt(d))
    return means.repeat(GROUP_SIZES, axis=0) + rng.standard_normal((sum(GROUP_SIZES), d))


def make_tight_clusters(n_clusters, n_rows, distance, sd, d, rng):
    centers = distance * rng.choice([-1, 1], (n_clusters, d)) * rng.uniform(1, 3, (n_clusters, d))
    return centers[np.arange(n_rows) % n_clusters] + sd * rng.standard_normal((n_rows, d))


def assert_groups_are_recovered(inliers, outliers, units=1.0, **params):
    fitted = ListDecodableMixture(random_state=0, **params).fit(np.r_[inliers, outliers] * units)
    labels = np.repeat(range(3), GROUP_SIZES)
    sample_means = [inliers[labels == k].mean(axis=0) for k in range(3)]
    distances = cdist(sample_means, fitted.means_ / units)
    assert distances.min(axis=1, initial=np.inf).max() < 0.3
    assert np.mean(fitted.labels_[: len(labels)] == distances.argmin(axis=1)[labels]) > 0.97


@pytest.mark.parametrize(
    ("d", "n_clusters", "n_rows", "sd", "min_weight"),
    [
        (1, 2, 300, 1e-6, 0.05),
        (2, 4, 200, 1e-3, 0.05),
        (5, 12, 600, 1e-4, 0.02),
        (20, 2, 300, 1e-9, 0.1),
        (80, 3, 300, 1e-12, 0.05),
    ],
)
def test_recovers_groups_at_any_tightness_and_in_any_units(d, n_clusters, n_rows, sd, min_weight):
    rng = np.random.default_rng(0)
    inliers = make_groups(d, rng)
    outliers = make_tight_clusters(n_clusters, n_rows, 50, sd, d, rng)
    assert_groups_are_recovered(
        inliers, outliers, np.geomspace(1e-4, 1e4, d), min_weight=min_weight
    )


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("sd", [1e-3, 1e-14])
def test_recovers_groups_when_one_tight_cluster_is_the_majority(sd, d):
    rng = np.random.default_rng(1)
    assert_groups_are_recovered(make_groups(d, rng) + 40, sd * rng.standard_normal((900, d)))


def test_point_masses_are_not_a_rounding_grid_for_the_groups():
    rng = np.random.default_rng(2)
    assert_groups_are_recovered(make_groups(6, rng), make_tight_clusters(8, 800, 1000, 0, 6, rng))


@pytest.mark.parametrize("d", [4, 30])
def test_tight_clusters_do_not_impose_their_shape_on_the_groups(d):
    rng = np.random.default_rng(3)
    outliers = make_tight_clusters(4, 500, 50, np.geomspace(1e-8, 1e-3, d), d, rng)
    assert_groups_are_recovered(make_groups(d, rng), outliers)


@pytest.mark.parametrize("d", [3, 40])
def test_recovers_groups_between_tight_and_extremely_diffuse_outliers(d):
    rng = np.random.default_rng(4)
    tight = make_tight_clusters(2, 200, 50, 1e-5, d, rng)
    diffuse = 1e30 * rng.standard_normal((60, d))
    assert_groups_are_recovered(make_groups(d, rng), np.r_[tight, diffuse])
