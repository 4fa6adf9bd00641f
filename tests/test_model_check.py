from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    compute_rms,
    make_mcar_mechanism,
    make_moment_matching_mechanism,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)

from skrealizable import DistributionFreeMean, RealizableGaussianMean
from skrealizable.exceptions import ModelCheckWarning

NON_GAUSSIAN_SAMPLERS = {
    "skewed": lambda rng, n: rng.gamma(6, size=n),
    "ordinal": lambda rng, n: rng.normal(4.8, 1.5, n).round().clip(1, 7),
    "count": lambda rng, n: rng.poisson(2, n),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n),
    "binary": lambda rng, n: rng.random(n) < 0.3,
    "bimodal": lambda rng, n: rng.standard_normal(n) + 14 * (rng.random(n) < 0.3),
    "zero-inflated": lambda rng, n: (rng.random(n) < 0.7) * (9 - rng.gamma(2, 0.5, n)),
}


def fit_gaussian_mean(X, epsilon):
    return RealizableGaussianMean(epsilon, random_state=0).fit(X)


@pytest.mark.parametrize("epsilon", [0.5, None])
@pytest.mark.parametrize("n", [4000, 40_000])
@pytest.mark.parametrize("sampler", NON_GAUSSIAN_SAMPLERS.values(), ids=NON_GAUSSIAN_SAMPLERS)
def test_non_gaussian_column_falls_back_to_distribution_free_estimate(sampler, n, epsilon):
    X = mask_entries(1.0 * sampler(np.random.default_rng(0), n)[:, None], 0.75)
    with pytest.warns(ModelCheckWarning, match="No Gaussian") if epsilon else nullcontext():
        estimator = fit_gaussian_mean(X, epsilon)
    assert not estimator.is_gaussian_[0]
    assert_allclose(estimator.location_, np.nanmean(X))
    expected = DistributionFreeMean(epsilon).fit(X).confidence_interval()
    assert_allclose(estimator.confidence_interval(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("is_entrywise", [False, True])
def test_only_rejected_columns_fall_back_and_one_warning_lists_them(is_entrywise):
    rng, n = np.random.default_rng(0), 30_000
    table = pd.DataFrame(
        {name: 1.0 * sampler(rng, n) for name, sampler in NON_GAUSSIAN_SAMPLERS.items()}
    )
    table["score"], table["noise"] = rng.standard_normal((2, n))
    is_missing = (table["score"] < 1) & (rng.random(n) < 0.6)
    if is_entrywise:
        table.iloc[:, :7] = mask_entries(table.iloc[:, :7], 0.9)
        table["score"] = table["score"].mask(is_missing)
    else:
        table[is_missing] = np.nan
    with pytest.warns(ModelCheckWarning) as records:
        estimator = fit_gaussian_mean(table, 0.6)
    assert len(records) == 1
    assert [repr(name) in str(records[0].message) for name in table] == [True] * 7 + [False] * 2
    assert_array_equal(estimator.is_gaussian_, [False] * 7 + [True] * 2)
    assert_allclose(estimator.location_[:7], table.mean()[:7], atol=0.01)
    assert compute_rms(estimator.location_[7:]) < 0.5 * compute_rms(table.mean()[7:])


def test_columns_with_non_gaussian_linear_combination_fall_back():
    rng = np.random.default_rng(0)
    x, y, z = rng.standard_normal((3, 30_000))
    X = np.c_[x, 0.99 * x + 0.14 * np.sign(y), z]
    X[(z < 1) & (rng.random(30_000) < 0.6)] = np.nan
    with pytest.warns(ModelCheckWarning, match="columns 'x0', 'x1', even"):
        assert abs(fit_gaussian_mean(X, 0.6).location_[2]) < 0.5 * np.nanmean(X[:, 2])


def test_covariance_is_positive_definite_if_one_column_falls_back():
    X, _ = make_selected_rows(20_000, 1, lambda z: np.where(abs(z) < 1, 0.2, 1))
    with pytest.warns(ModelCheckWarning, match="column 'x1'"):
        estimator = fit_gaussian_mean(np.c_[X, np.sign(X)], 0.8)
    assert np.linalg.eigvalsh(estimator.covariance_).min() > 0


def test_complete_non_gaussian_column_does_not_warn():
    rng = np.random.default_rng(0)
    X = np.c_[rng.random(2000) < 0.5, mask_entries(rng.standard_normal(2000), 0.8)]
    assert_array_equal(fit_gaussian_mean(X, 0.3).is_gaussian_, [False, True])


@pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")
@pytest.mark.parametrize("epsilon", [0.7, None])
def test_gaussian_data_are_rarely_rejected(epsilon):
    mechanisms = [
        make_mcar_mechanism(0.3),
        make_threshold_mechanism(-1, 0.7),
        make_threshold_mechanism(0.5, 0.7),
        make_moment_matching_mechanism(0.6, 0.7),
    ]
    tables = (
        make_selected_rows(2500, 1 + seed % 3, mechanism, seed)[0]
        for mechanism in mechanisms
        for seed in range(40)
    )
    assert sum(not fit_gaussian_mean(X, epsilon).is_gaussian_.all() for X in tables) <= 3
