"""Algorithm 1 on dense Hermite tensors, and its agreement with projection pursuit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import (
    compute_norm,
    compute_observed_mean_error,
    drop_incomplete_rows,
    make_orthant_selected_rows,
    make_selected_rows,
    make_threshold_mechanism,
)
from sklearn.pipeline import make_pipeline

import skrealizable as sr


def make_tensor_subspace(**params):
    return sr.HermiteSubspace(**{"covariance": 1.0, "degree": 4, "method": "tensor"} | params)


def test_components_span_singular_vectors_of_flattened_tensors():
    X, _ = make_selected_rows(40_000, 6, make_threshold_mechanism(-0.5, 0.8))
    subspace = make_tensor_subspace().fit(X)
    matrices = [sr.hermite_tensor(drop_incomplete_rows(X), t).reshape(6, -1) for t in (1, 2, 3, 4)]
    svds = [np.linalg.svd(matrix) for matrix in matrices]
    assert_allclose(np.sort(subspace.singular_values_), np.sort([svd.S[0] for svd in svds]))
    assert_allclose([compute_norm(subspace.components_ @ svd.U[:, 0]) for svd in svds], 1)
    assert_allclose(subspace.components_ @ subspace.components_.T, np.eye(4), atol=1e-9)
    assert_allclose(subspace.mean_, 0, atol=1e-12)
    assert_allclose(subspace.moments_[:, 1], np.nanmean(subspace.transform(X), axis=0), atol=1e-9)


@pytest.mark.parametrize("covariance", [1.0, None])
def test_singular_values_of_gaussian_rows_are_below_noise_level(covariance):
    for X in np.random.default_rng(0).standard_normal((10, 2000, 4)):
        subspace = make_tensor_subspace(covariance=covariance).fit(X)
        assert subspace.n_components_ == 1
        assert subspace.singular_values_[0] < subspace.noise_levels_[0]


@pytest.mark.parametrize(("d", "rank"), [(5, 1), (12, 1), (8, 2)])
def test_tensor_subspace_contains_pursuit_and_true_directions(d, rank):
    X, true_basis = make_orthant_selected_rows(100_000, d, rank)
    tensor_basis = make_tensor_subspace().fit(X).components_
    pursuit_basis = sr.HermiteSubspace(covariance=1.0, degree=4).fit(X).components_
    assert len(pursuit_basis) == rank
    assert np.linalg.svd(tensor_basis @ pursuit_basis.T).S.min() > 0.99
    assert np.linalg.svd(tensor_basis @ true_basis.T).S.min() > 0.99


def test_rows_far_from_origin_are_centered_on_observed_mean():
    X, direction = make_selected_rows(40_000, 6, make_threshold_mechanism(0, 0.8))
    subspace = make_tensor_subspace(covariance=9.0).fit(3 * X + 100)
    assert_allclose(subspace.mean_, 3 * np.nanmean(X, axis=0) + 100)
    assert compute_norm(subspace.components_ @ direction) > 0.98


def test_pipeline_covers_entire_subspace_and_improves_on_observed_mean(monkeypatch):
    monkeypatch.setattr("skrealizable._estimators.brute_force.select_cover_axes", None)
    X, _ = make_selected_rows(100_000, 6, make_threshold_mechanism(0, 0.8))
    pipeline = make_pipeline(
        sr.ListDecodingWarmStart(0.8, random_state=0),
        sr.TournamentSelector(epsilon=0.8, random_state=0),
        make_tensor_subspace(),
        sr.CoverBruteForce(0.8, covariance=1.0, method="quantile"),
    )
    error = compute_norm(sr.pipeline_location(pipeline.fit(X + 7)) - 7)
    assert error < 0.75 * compute_observed_mean_error(X)


def test_oversized_tensor_raises_unless_default_degree_can_be_reduced():
    X = np.random.default_rng(0).standard_normal((200, 101))
    with pytest.raises(ValueError, match=r"40\^4 entries"):
        make_tensor_subspace().fit(X[:, :40])
    with pytest.raises(ValueError, match=r"101\^3 entries"):
        make_tensor_subspace(degree=None).fit(X)
    assert make_tensor_subspace(degree=None).fit(X[:, :16]).degree_ == 4
    with pytest.raises(ValueError, match="method"):
        make_tensor_subspace(method="svd").fit(X)


@pytest.mark.parametrize("X", [np.ones((40, 2)), np.eye(3), np.ones((1, 3))])
@pytest.mark.parametrize("covariance", [1.0, None])
def test_degenerate_input_gives_finite_output(X, covariance):
    assert np.isfinite(make_tensor_subspace(covariance=covariance).fit_transform(X)).all()
