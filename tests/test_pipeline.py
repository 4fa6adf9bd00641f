"""The four stages, assembled by the user."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import compute_norm, make_selected_rows, make_threshold_mechanism
from sklearn.pipeline import make_pipeline

import skrealizable as sr

pytestmark = pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")


def estimate_mean(X, epsilon):
    pipeline = make_pipeline(
        sr.ListDecodingWarmStart(epsilon, random_state=0),
        sr.TournamentSelector(epsilon=epsilon, random_state=0),
        sr.HermiteSubspace(epsilon),
        sr.CoverBruteForce(epsilon),
    )
    return sr.pipeline_location(pipeline.fit(X))


def mask_entries(X, probability):
    return np.where(np.random.default_rng(1).random(X.shape) < probability, np.nan, X)


@pytest.mark.parametrize(
    "make_outliers",
    [
        lambda rng: np.full((100, 3), -999),
        lambda rng: rng.normal(0, 1000, (300, 3)),
        lambda rng: rng.exponential(1, (12_000, 3)) + 200,
        lambda rng: np.full((12_000, 3), -999),
    ],
    ids=["sentinels", "scattered", "majority cluster", "majority sentinels"],
)
def test_equals_main_estimator_with_outliers(make_outliers):
    X, _ = make_selected_rows(10_000, 3, make_threshold_mechanism(0, 0.4))
    X = np.r_[make_outliers(np.random.default_rng(0)), X]
    expected = sr.RealizableGaussianMean(0.8, random_state=0).fit(X).location_
    assert compute_norm(expected) < 0.3
    assert_allclose(estimate_mean(X, 0.8), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(5000, 30), (200, 100)])
def test_is_as_accurate_as_observed_mean_if_few_rows_are_complete(shape):
    X = mask_entries(np.random.default_rng(0).standard_normal(shape), 0.2)
    assert compute_norm(estimate_mean(X, 0.2)) < 1.1 * compute_norm(np.nanmean(X, axis=0))


def test_corrects_entries_that_are_missing_at_random():
    X = np.random.default_rng(0).multivariate_normal([0, 0, 0], 0.7 + 0.3 * np.eye(3), 10_000)
    X = mask_entries(X, np.outer(X[:, 0] > 0, [0, 0.6, 0.6]))
    assert compute_norm(np.nanmean(X, axis=0)) > 0.3
    assert compute_norm(estimate_mean(X, 0.6)) < 0.05


def test_corrects_missing_rows_if_most_other_rows_are_incomplete():
    X, _ = make_selected_rows(30_000, 10, make_threshold_mechanism(0, 0.8))
    X = mask_entries(X, 0.1)
    expected = sr.RealizableGaussianMean(0.8, random_state=0).fit(X).location_
    assert compute_norm(expected - np.nanmean(X, axis=0)) > 0.1
    assert compute_norm(estimate_mean(X, 0.8) - expected) < 0.06


@pytest.mark.parametrize("is_training_complete", [False, True])
def test_subspace_output_is_nan_only_for_empty_rows(is_training_complete):
    X, _ = make_selected_rows(3000, 3, make_threshold_mechanism(0, 0.5))
    X_incomplete = mask_entries(X, 0.3)
    X_before = X_incomplete.copy()
    subspace = sr.HermiteSubspace().fit(X if is_training_complete else X_incomplete)
    Z = subspace.transform(X_incomplete)
    assert_array_equal(X_incomplete, X_before)
    assert_array_equal(np.isnan(Z).any(axis=1), np.isnan(X_incomplete).all(axis=1))
    assert np.nanstd(Z) == pytest.approx(1, abs=0.05)
    assert_allclose(subspace.transform(X_incomplete[::-1])[::-1], Z, atol=1e-9)
    assert np.isnan(subspace.transform(np.full((2, 3), np.nan))).all()


def test_subspace_names_column_without_observed_values():
    X = np.c_[np.random.default_rng(0).standard_normal((50, 2)), np.full(50, np.nan)]
    with pytest.raises(ValueError, match="no observed value in column 'x2'"):
        sr.HermiteSubspace().fit(X)
