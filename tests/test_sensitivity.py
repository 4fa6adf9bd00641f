import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    make_correlated_rows,
    make_mcar_mechanism,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)
from scipy.stats import ttest_ind

from skrealizable import DistributionFreeMean, RealizableGaussianMean
from skrealizable.exceptions import ModelCheckWarning

parametrize_estimators = pytest.mark.parametrize(
    "cls", [RealizableGaussianMean, DistributionFreeMean]
)


@parametrize_estimators
def test_sensitivity_curve_widens_from_smallest_feasible_epsilon(cls):
    fitted = cls(0.6).fit(make_selected_rows(20_000, 1, make_threshold_mechanism(0, 0.6))[0])
    epsilon, low, high = fitted.sensitivity()
    is_feasible = ~np.isnan(low[:, 0])
    assert_array_equal(is_feasible, epsilon > fitted.smallest_epsilon())
    assert np.all(np.diff(low[is_feasible], axis=0) < 0.004)
    assert np.all(np.diff(high[is_feasible], axis=0) > -0.004)
    assert_allclose([low[12], high[12]], fitted.confidence_interval())


def test_gaussian_lower_bound_on_epsilon_exceeds_missing_proportion():
    X, _ = make_selected_rows(100_000, 1, make_threshold_mechanism(-1, 0.7))
    assert DistributionFreeMean().fit(X).smallest_epsilon() == pytest.approx(0.11, abs=0.01)
    assert 0.55 < RealizableGaussianMean().fit(X).smallest_epsilon() <= 0.7


@parametrize_estimators
def test_confidence_limit_crosses_value_at_tipping_point(cls):
    fitted = cls().fit(make_selected_rows(5000, 1, make_mcar_mechanism(0.2))[0] + 0.2)
    tipping_point = fitted.tipping_point(0)[0]
    low_before, low_after = fitted.sensitivity([tipping_point - 0.01, tipping_point + 0.01]).low
    assert 0.25 < tipping_point < 0.9
    assert low_after < 0 < low_before


def test_gaussian_model_can_reject_a_value_for_every_epsilon():
    X, _ = make_selected_rows(5000, 2, make_mcar_mechanism(0.2))
    assert_array_equal(RealizableGaussianMean().fit(X).tipping_point([3, 0]) < 1, [False, True])
    assert 0.99 < DistributionFreeMean().fit(X).tipping_point(3)[0] < 1


@parametrize_estimators
def test_two_sample_tipping_point_is_symmetric_and_increases_with_effect(cls):
    control, treated = (
        make_selected_rows(5000, 1, make_mcar_mechanism(0.2), seed)[0] for seed in (0, 1)
    )
    control_fit = cls().fit(control)
    tipping_points = []
    for effect in (0, 0.3, 0.5):
        treated_fit = cls().fit(treated + effect)
        tipping_points.append(control_fit.tipping_point(treated_fit)[0])
        assert_array_equal(treated_fit.tipping_point(control_fit), tipping_points[-1])
    assert tipping_points[0] < 0.2 < tipping_points[1] < tipping_points[2] < 1
    with pytest.raises(ValueError, match="columns differ"):
        control_fit.tipping_point(cls().fit(np.eye(2)))


@parametrize_estimators
def test_two_complete_samples_match_welch_test(cls):
    a, b = np.random.default_rng(0).normal([[[0]], [[0.15]]], 1, (2, 800, 1))
    p_value = ttest_ind(a, b, equal_var=False).pvalue[0]
    tipping_points = [
        cls().fit(a).tipping_point(cls().fit(b), 1 - p_value * factor)[0] for factor in (0.9, 1.1)
    ]
    assert tipping_points == [0, np.inf]


def test_summary_matches_fitted_values_and_escapes_column_names():
    Z = make_correlated_rows(5000, 3, 0.3)
    frame = pd.DataFrame({"<b>age": 40 + 10 * Z[:, 0], "pay": np.exp(Z[:, 1]), "a\nb": Z[:, 2]})
    frame.iloc[:, :2] = mask_entries(frame.iloc[:, :2], 0.9)
    with pytest.warns(ModelCheckWarning):
        fitted = RealizableGaussianMean(0.3, random_state=0).fit(frame)
    summary = fitted.summary()
    summary_frame = pd.DataFrame(summary.to_dict()).set_index("column")
    assert list(summary_frame["verdict"]) == ["at random", "at random, not Gaussian", "complete"]
    assert_allclose(summary_frame["missing"], frame.isna().mean())
    assert_allclose(summary_frame["plain_mean"], frame.mean())
    assert_allclose(summary_frame["estimate"], fitted.location_)
    assert_allclose(
        summary_frame["gaussian_low"], fitted.confidence_interval().low * [1, np.nan, 1]
    )
    distribution_free = DistributionFreeMean(0.3).fit(frame)
    assert_allclose(
        summary_frame["distribution_free_high"],
        distribution_free.confidence_interval().high,
        rtol=1e-4,
    )
    title, header, *lines = repr(summary).splitlines()
    assert title == "Means with 95% intervals, epsilon = 0.3"
    assert header.split()[:3] == ["column", "missing", "observed"]
    assert lines[2].startswith(r"a\nb  ")
    assert "<th>&lt;b&gt;age</th>" in summary._repr_html_()
    assert "Gaussian" not in repr(distribution_free.summary())
