import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    drop_incomplete_rows,
    make_mcar_mechanism,
    make_moment_matching_mechanism,
    make_orthant_selected_rows,
    make_selected_rows,
    make_threshold_mechanism,
)
from scipy.linalg import subspace_angles

from skrealizable import HermiteSubspace


def is_significant(fitted):
    return fitted.singular_values_[0] > fitted.noise_levels_[0]


@pytest.mark.parametrize("covariance", [None, 1.0])
@pytest.mark.parametrize(
    "mechanism",
    [
        make_threshold_mechanism(0, 0.8),
        make_moment_matching_mechanism(0.6, 0.8),
        lambda z: np.where(abs(z) > 1, 0.2, 1),
    ],
)
def test_finds_one_hidden_direction(mechanism, covariance):
    X, direction = make_selected_rows(60_000, 15, mechanism)
    fitted = HermiteSubspace(covariance=covariance).fit(X)
    assert fitted.n_components_ == 1
    assert is_significant(fitted)
    assert abs(fitted.components_[0] @ direction) > 0.97


def test_finds_two_hidden_directions():
    X, basis = make_orthant_selected_rows(100_000, 8, 2)
    fitted = HermiteSubspace().fit(X)
    assert fitted.n_components_ == 2
    assert subspace_angles(fitted.components_.T, basis.T).max() < 0.15


def test_components_contain_no_duplicate_direction():
    datasets = (
        make_selected_rows(20_000, 5, make_moment_matching_mechanism(0.4, 0.5), seed)[0]
        for seed in range(60)
    )
    for components in (HermiteSubspace(covariance=1.0).fit(X).components_ for X in datasets):
        assert_allclose(components @ components.T, np.eye(len(components)), atol=1e-6)


def test_full_third_order_tensor_finds_direction_missed_by_partial_trace():
    datasets = [
        make_selected_rows(100_000, 50, make_moment_matching_mechanism(0.48, 0.8), seed)
        for seed in range(5)
    ]
    for X, direction in datasets:
        assert abs(HermiteSubspace().fit(X).components_[0] @ direction) > 0.75


def test_finds_low_variance_direction_in_complete_data():
    rng = np.random.default_rng(0)
    sources = np.c_[rng.uniform(-0.1, 0.1, 5000), rng.standard_normal((5000, 4))]
    projected = HermiteSubspace().fit_transform(sources @ rng.standard_normal((5, 5)))
    assert abs(np.corrcoef(projected.T, sources[:, 0])[0, -1]) > 0.99


def test_finds_axis_aligned_direction_in_high_dimension():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 400))
    X[(X[:, 7] < 0) & (rng.random(6000) < 0.8)] = np.nan
    assert_allclose(HermiteSubspace().fit(X).components_, np.eye(400)[[7]], atol=1e-9)


def test_false_positive_rate_on_gaussian_data():
    fits = [
        HermiteSubspace().fit(make_selected_rows(600, 6, make_mcar_mechanism(0.2), seed)[0])
        for seed in range(200)
    ]
    assert sum(map(is_significant, fits)) <= 5
    assert min(fitted.n_components_ for fitted in fits) == 1


def test_transform_is_whitened_projection_with_inverse():
    X = make_orthant_selected_rows(50_000, 5, 2)[0] @ np.triu(np.ones((5, 5))) + 100
    fitted = HermiteSubspace().fit(X)
    Z = fitted.transform(X)
    assert_array_equal(np.isnan(Z).all(axis=1), np.isnan(X[:, 0]))
    assert_allclose(np.cov(drop_incomplete_rows(Z).T, ddof=0), np.eye(2), atol=1e-6)
    assert_allclose(fitted.transform(fitted.inverse_transform(Z)), Z, atol=1e-6)
    assert_allclose(fitted.inverse_transform([[0, 0]])[0], np.nanmean(X, axis=0))
    with pytest.raises(ValueError, match="5 columns, but transform gives 2"):
        fitted.inverse_transform(X)


def test_epsilon_and_delta_set_degree_which_determines_detection():
    X, _ = make_selected_rows(20_000, 4, lambda z: np.where(abs(z) > 1, 0.4, 1))
    coarse, fine = (HermiteSubspace(0.6, delta).fit(X) for delta in (0.9, 0.4))
    assert (coarse.degree_, fine.degree_) == (3, 6)
    assert HermiteSubspace(0.9, 0.9).fit(X).degree_ == 7
    assert is_significant(fine)
    assert not is_significant(coarse)


def test_finds_symmetric_mechanism_with_few_rows_per_column():
    X, direction = make_selected_rows(100_000, 70, lambda z: np.where(abs(z) < 1.5, 0.2, 1.0))
    assert abs(HermiteSubspace().fit(X).components_[0] @ direction) > 0.9
