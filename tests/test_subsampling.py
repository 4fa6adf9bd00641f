"""Subsamples are uniform, so no row order biases an estimate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skrealizable import DistributionFreeMean, RealizableImputer, RobustMean
from skrealizable._data import subsampling
from skrealizable._data.subsampling import sample_row_mask, subsample_rows


@pytest.mark.parametrize("size", [1, 30, 75, 99])
def test_every_row_has_the_same_inclusion_probability(size):
    rng = np.random.default_rng(0)
    masks = np.array([sample_row_mask(100, size, rng) for _ in range(4000)])
    assert_array_equal(masks.sum(axis=1), size)
    assert_allclose(masks.mean(axis=0), size / 100, atol=0.03)


@pytest.mark.parametrize("period", [2, 3, 4, 5])
def test_sample_is_balanced_over_periodic_rows_and_batches(period, monkeypatch):
    monkeypatch.setattr(subsampling, "INDEX_BATCH_ROWS", 7000)
    mask = sample_row_mask(60_000, 45_000)
    assert mask.sum() == 45_000
    assert_allclose(mask.reshape(-1, period).mean(axis=0), 0.75, atol=0.015)
    assert_allclose(mask.reshape(period, -1).mean(axis=1), 0.75, atol=0.015)


def test_subsample_is_reproducible_and_keeps_row_order():
    rows = np.arange(1000)
    sample = subsample_rows(rows, 100)
    assert_array_equal(sample, subsample_rows(rows, 100))
    assert len(sample) == 100
    assert (np.diff(sample) > 0).all()
    assert_array_equal(subsample_rows(rows, 1000), rows)


@pytest.mark.parametrize(("n_rows", "period"), [(40_000, 4), (30_720, 3), (51_200, 5)])
def test_robust_mean_excludes_periodic_outliers(n_rows, period):
    X = np.random.default_rng(0).normal(size=(n_rows, 5))
    X[::period] += 8
    assert_allclose(RobustMean().fit(X).location_, 0, atol=0.05)


def test_censored_imputation_is_unbiased_under_alternating_visits():
    visit = 1 - np.arange(40_000) % 2
    y = 5 + 2 * visit + np.random.default_rng(0).normal(size=40_000)
    X = np.c_[np.where(y < 6, np.nan, y), visit]
    imputed = RealizableImputer(detection_limit={0: 6}).fit_transform(X)[:, 0]
    assert imputed.mean() == pytest.approx(y.mean(), abs=0.05)


def test_subgroup_of_a_subsample_is_unbiased_under_periodic_rows(monkeypatch):
    monkeypatch.setattr("skrealizable._inference.sharp_bounds.MAX_IN_MEMORY_ELEMENTS", 12_000)
    y = 1.0 * (np.arange(8000) % 4 == 0)
    subgroup = DistributionFreeMean().fit(y[:, None]).subgroup(np.arange(8000) < 7000)
    assert subgroup.location_[0] == pytest.approx(0.25, abs=0.015)
