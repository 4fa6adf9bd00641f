"""Properties of the confidence intervals of both mean estimators that hold for any data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from planted import PROPERTY_SETTINGS, SEEDS, make_correlated_rows, mask_entries
from scipy import stats
from scipy.special import expit

from skrealizable import DistributionFreeMean, RealizableGaussianMean

pytestmark = pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")
parametrize_estimators = pytest.mark.parametrize(
    "cls", [RealizableGaussianMean, DistributionFreeMean]
)
TRANSFORMS = [np.positive, np.exp, np.round, lambda z: 1.0 * (z > 0), lambda z: 1.0 * (z > 2)]
EPSILON_GRID = np.r_[0:1:14j, 0.31, 0.97]
EXTENDED_SETTINGS = settings(PROPERTY_SETTINGS, max_examples=25)


@st.composite
def generate_fit_and_contrast(draw, cls):
    seed, n, d = draw(SEEDS), draw(st.sampled_from([15, 80, 900])), draw(st.integers(1, 3))
    Z = make_correlated_rows(n, d, 0.5, seed)
    probabilities = 1 - draw(st.floats(0.1, 0.6)) * expit(draw(st.integers(-3, 3)) * Z[:, -1:])
    X = draw(st.sampled_from(TRANSFORMS))(Z)
    X[2:, :2] = mask_entries(X[2:, :2], probabilities[2:], seed)
    params = {"epsilon": draw(st.sampled_from([None, 0.1, 0.6, 1])), "dropped": draw(st.booleans())}
    if cls is RealizableGaussianMean:
        params["random_state"] = 0
    elif draw(st.booleans()):
        params["value_range"] = np.nanmin(X), np.nanmax(X) + 1
    contrast = draw(st.sampled_from([np.eye(d)[0], (-1.0) ** np.arange(d)]))
    return cls(**params).fit(X), contrast


@parametrize_estimators
@EXTENDED_SETTINGS
@given(data=st.data())
def test_intervals_are_nested_and_contain_estimate_even_if_model_is_rejected(cls, data):
    fitted, contrast = data.draw(generate_fit_and_contrast(cls))
    _, low, high = map(np.ravel, fitted.sensitivity(np.sort(EPSILON_GRID), contrast=contrast))
    first_feasible = np.isnan(low).argmin()
    assert not np.isnan([low[first_feasible:], high[first_feasible:]]).any()
    assert np.all(low[first_feasible + 1 :] <= low[first_feasible:-1] + 1e-9)
    assert np.all(high[first_feasible + 1 :] >= high[first_feasible:-1] - 1e-9)
    assert fitted.smallest_epsilon(contrast=contrast)[0] <= np.sort(EPSILON_GRID)[first_feasible]
    interval = fitted.confidence_interval(contrast=contrast)
    assert low[-1] <= interval.low[0] <= contrast @ fitted.location_ + 1e-9
    assert high[-1] >= interval.high[0] >= contrast @ fitted.location_ - 1e-9


@parametrize_estimators
@EXTENDED_SETTINGS
@given(data=st.data(), offset=st.floats(-1.5, 1.5))
def test_the_tipping_point_agrees_with_the_intervals(cls, data, offset):
    fitted, contrast = data.draw(generate_fit_and_contrast(cls))
    value = contrast @ fitted.location_ + offset
    tipping_point = fitted.tipping_point(value, contrast=contrast)[0]
    _, low, high = map(np.ravel, fitted.sensitivity(EPSILON_GRID, contrast=contrast))
    is_covered = (low <= value) & (value <= high)
    mar_interval = fitted.confidence_interval(contrast=contrast, at_random=True)
    if mar_interval.low[0] <= value <= mar_interval.high[0]:
        assert tipping_point == 0
    else:
        assert not is_covered[tipping_point > EPSILON_GRID].any()
        assert is_covered[tipping_point + 1e-3 < EPSILON_GRID].all()
    assert fitted.tipping_point(fitted, contrast=contrast)[0] == 0


@PROPERTY_SETTINGS
@given(n=st.integers(5, 3000), n_missing=st.integers(0, 20))
def test_upper_limit_with_zero_events_exceeds_exact_binomial_limit(n, n_missing):
    X = np.r_[np.zeros(n), np.full(n_missing, np.nan)][:, None]
    exact_upper_limit = stats.binomtest(0, n).proportion_ci().high
    fitted = DistributionFreeMean(value_range=(0, 1)).fit(X)
    assert (
        exact_upper_limit
        < fitted.confidence_interval(at_random=True).high[0]
        < 2 * exact_upper_limit
    )
    assert fitted.confidence_interval().high[0] > exact_upper_limit
    assert (
        not n_missing
        or RealizableGaussianMean().fit(X).confidence_interval().high[0] > exact_upper_limit
    )


@pytest.mark.parametrize("value_range", [None, (0, 1)])
@pytest.mark.parametrize("expected_events", [3, 8, 20])
def test_rare_proportions_are_covered(expected_events, value_range):
    columns = 1.0 * (
        np.random.default_rng(expected_events).random((300, 200, 1)) < expected_events / 200
    )
    fits = (DistributionFreeMean(value_range=value_range).fit(x) for x in columns if x.any())
    low, high = np.transpose([np.ravel(fitted.confidence_interval()) for fitted in fits])
    assert np.mean((low <= expected_events / 200) & (expected_events / 200 <= high)) > 0.94


def test_interval_covers_non_gaussian_contrast_of_gaussian_columns():
    rng = np.random.default_rng(1)
    baseline = rng.normal(120, 15, 3000)
    X = np.c_[mask_entries(baseline + 3 * (rng.exponential(size=3000) - 1), 0.9), baseline]
    fitted = RealizableGaussianMean(0.3, random_state=0).fit(X)
    low, high = fitted.confidence_interval(contrast=[1, -1])
    assert fitted.is_gaussian_.all()
    assert low < 0.1 < high
    assert fitted.tipping_point(0.2, contrast=[1, -1])[0] < 0.3


@parametrize_estimators
def test_a_complete_column_of_a_large_table_has_its_t_interval(cls):
    X = np.random.default_rng(0).standard_normal((700_000, 8), np.float32)
    X[:, :2] = np.exp(X[:, :2])
    X[[5, 77, 600_001], 0] = 1e4
    X[::9, 2] = np.nan
    expected = stats.ttest_1samp(X[:, :2].astype(float), 0).confidence_interval()
    assert_allclose(np.array(cls().fit(X).confidence_interval())[:, :2], expected, rtol=1e-6)
