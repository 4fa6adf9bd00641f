import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import (
    compute_norm,
    compute_observed_mean_error,
    drop_incomplete_rows,
    make_mcar_mechanism,
    make_orthant_selected_rows,
    make_selected_rows,
    make_threshold_mechanism,
)

from skrealizable import CoverBruteForce
from skrealizable._realizable.cover import (
    build_sphere_cover,
    compute_slab_center,
    fit_covariance_to_projections,
)
from skrealizable._realizable.univariate import UnivariateFit
from skrealizable.exceptions import AccuracyWarning, ModelCheckWarning


@pytest.mark.parametrize("d", [1, 2, 3, 25])
def test_removes_most_of_the_bias(d):
    X, _ = make_selected_rows(60_000, d, make_threshold_mechanism(1, 0.8))
    fitted = CoverBruteForce(epsilon=0.8).fit(X)
    assert compute_norm(fitted.location_) < 0.4 * compute_observed_mean_error(X)
    assert_allclose(fitted.covariance_, np.eye(d), atol=0.15)


@pytest.mark.parametrize("rank", [2, 3])
def test_combines_several_directions(rank):
    X, _ = make_orthant_selected_rows(200_000, rank, rank)
    fitted = CoverBruteForce(epsilon=0.8).fit(X)
    assert compute_norm(fitted.location_) < 0.6 * compute_observed_mean_error(X)


@pytest.mark.parametrize("d", [1, 2, 6])
def test_returns_observed_mean_under_mcar(d):
    X, _ = make_selected_rows(20_000, d, make_mcar_mechanism(0.3))
    assert_allclose(CoverBruteForce(epsilon=0.6).fit(X).location_, np.nanmean(X, axis=0))


def test_dropped_true_ignores_remaining_nan_rows():
    X = drop_incomplete_rows(make_selected_rows(60_000, 1, make_threshold_mechanism(0, 0.8))[0])
    expected = CoverBruteForce(epsilon=0.8).fit(X).location_
    fitted = CoverBruteForce(epsilon=0.8, dropped=True).fit(np.r_[X, [[np.nan]]])
    assert_allclose(fitted.location_, expected)
    assert compute_norm(expected) < 0.65 * compute_observed_mean_error(X)


def test_standalone_fit_warns_of_rejected_epsilon_and_unattainable_delta():
    X, _ = make_selected_rows(20_000, 1, make_threshold_mechanism(0, 0.8))
    with pytest.warns(ModelCheckWarning, match="reject epsilon=0.1"):
        assert CoverBruteForce(epsilon=0.1).fit(X).epsilon_ > 0.7
    with pytest.warns(AccuracyWarning):
        CoverBruteForce(epsilon=0.8, delta=0.1).fit(X)


def test_exact_univariate_fits_recover_mean_and_covariance():
    mean, covariance = np.array([0.3, -0.2, 0.1]), np.eye(3) + 0.2
    directions = build_sphere_cover(3, 0.25)
    fits = [
        UnivariateFit(0.5, v @ mean, np.sqrt(v @ covariance @ v), 0.1 + k)
        for k, v in enumerate(directions)
    ]
    assert_allclose(compute_slab_center(directions, fits), mean, atol=1e-7)
    assert_allclose(fit_covariance_to_projections(directions, fits), covariance)


def test_narrow_slab_dominates_wide_slabs():
    directions = build_sphere_cover(2, 0.25)
    narrow_fit, wide_fit = UnivariateFit(0.5, 0.5, 1, 0.01), UnivariateFit(0.5, 0, 1, 1)
    fits = [narrow_fit] + [wide_fit] * (len(directions) - 1)
    assert compute_slab_center(directions, fits)[0] == pytest.approx(0.5, abs=0.01)
