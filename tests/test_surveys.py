"""Strata, subgroups and quantiles."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from numpy import nan
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from planted import PROPERTY_SETTINGS, SEEDS, compute_rms, make_correlated_rows, mask_entries
from scipy import stats
from scipy.special import expit
from sklearn import config_context
from sklearn.pipeline import make_pipeline

from skrealizable import DistributionFreeMean, RealizableRegression
from skrealizable.exceptions import ModelCheckWarning
from skrealizable.plot import SensitivityDisplay

STRATA, GROUPS = np.arange(600) // 60, np.arange(600) // 20 % 3


def make_survey(seed=0, max_missing_probability=0.5):
    """Return 10 strata of 3 clusters, labeled 0 to 2 in each. The mean and median of y are 0."""
    rng = default_rng(seed)
    stratum_means = np.linspace(-2, 2, 10)[STRATA]
    x, noise = rng.normal(size=(2, 600))
    y = stratum_means + x + noise + 0.5 * rng.normal(size=30)[3 * STRATA + GROUPS]
    table = pd.DataFrame({"y": y, "x": x, "sex": rng.choice(["f", "m"], 600)})
    table.loc[rng.random(600) < max_missing_probability * expit(2 * x), "y"] = nan
    return table, {"sample_weight": 1 + abs(stratum_means), "groups": GROUPS, "strata": STRATA}


def compute_linearization_se(influence):
    cluster_totals = np.reshape(influence, (10, 3, 20)).sum(axis=2)
    return np.sqrt(3 * cluster_totals.var(axis=1, ddof=1).sum())


def compute_mean_influence(y, weights):
    return weights * (y - np.average(y, weights=weights)) / weights.sum()


def compute_mar_interval(result):
    return np.array(result.confidence_interval(at_random=True))[:, 0]


def test_complete_columns_have_linearization_standard_errors():
    table, design = make_survey(max_missing_probability=0)
    y, weights = table["y"].to_numpy(), design["sample_weight"]
    is_female = (table["sex"] == "f").to_numpy()
    fitted = DistributionFreeMean().fit(table, **design)
    women, men = (fitted.subgroup({"sex": sex}) for sex in "fm")
    female_influence = compute_mean_influence(y, weights * is_female)
    male_influence = compute_mean_influence(y, weights * ~is_female)
    for result, influence in [
        (fitted, compute_mean_influence(y, weights)),
        (women, female_influence),
        (women - men, female_influence - male_influence),
    ]:
        expected = compute_linearization_se(influence)
        assert result.standard_error_[0] == pytest.approx(expected)
        width = np.ptp(compute_mar_interval(result))
        assert width == pytest.approx(2 * stats.t.ppf(0.975, 20) * expected)
    assert women.location_[0] == pytest.approx(np.average(y, weights=weights * is_female))


def test_regression_has_linearization_standard_error():
    table, design = make_survey(max_missing_probability=0)
    X, weights = sm.add_constant(table["x"].to_numpy()), design["sample_weight"]
    wls = sm.WLS(table["y"].to_numpy(), X, weights).fit()
    influence = (X * (weights * wls.resid)[:, None]) @ wls.normalized_cov_params[1]
    expected = compute_linearization_se(influence) * (599 / 598) ** 0.5
    fitted = RealizableRegression().fit(table[["x"]], table["y"], **design)
    assert fitted.standard_error_[0] == pytest.approx(expected)


def test_stratified_standard_error_on_table_larger_than_training_sample():
    strata = np.arange(60_000) % 4
    y = 5 * strata + default_rng(0).normal(size=60_000) * (1 + strata)
    expected = np.sqrt(sum(y[k::4].var(ddof=1) / 15_000 for k in range(4))) / 4
    fitted = DistributionFreeMean().fit(y[:, None], strata=strata)
    assert fitted.standard_error_[0] == pytest.approx(expected)


def test_singleton_stratum_warns_and_increases_standard_error():
    table, design = make_survey(max_missing_probability=0)
    singleton_design = design | {"groups": np.where(STRATA == 9, 0, GROUPS)}
    with pytest.warns(ModelCheckWarning, match="sampled in stratum 9"):
        fitted = DistributionFreeMean().fit(table, **singleton_design)
    reference = DistributionFreeMean().fit(table, **design)
    assert fitted.standard_error_[0] > 2 * reference.standard_error_[0]


@pytest.mark.parametrize("parameter", ["strata", "sample_weight"])
def test_design_variable_is_a_predictor(parameter):
    design_variable = 1 + np.arange(3000) % 2
    y = 2 * design_variable + default_rng(0).normal(size=3000)
    X = mask_entries(y, 1.3 - 0.45 * design_variable)[:, None]
    fitted = DistributionFreeMean().fit(X, **{parameter: design_variable})
    expected = np.average(y, weights=design_variable if parameter == "sample_weight" else None)
    assert fitted.location_[0] == pytest.approx(expected, abs=0.05)


def test_strata_support_metadata_routing():
    table, design = make_survey()
    with config_context(enable_metadata_routing=True):
        routed = DistributionFreeMean().set_fit_request(
            sample_weight=True, groups=True, strata=True
        )
        make_pipeline(routed).fit(table, **design)
    expected = DistributionFreeMean().fit(table, **design).standard_error_
    assert_allclose(routed.standard_error_, expected)


def test_intervals_cover_under_item_nonresponse():
    intervals = []
    for seed in range(60):
        table, design = make_survey(seed)
        fitted = DistributionFreeMean().fit(table, **design)
        women, men = (fitted.subgroup({"sex": sex}) for sex in "fm")
        results = fitted, women, fitted.quantile(0.5), women.quantile(0.5) - men.quantile(0.5)
        intervals.append([compute_mar_interval(result) for result in results])
    low, high = np.transpose(intervals)
    assert np.all(np.mean((low < 0) & (high > 0), axis=1) >= 0.88)
    rmse = np.array([compute_rms(midpoints) for midpoints in (low + high) / 2])
    assert np.all(np.median(high - low, axis=1) < 1.4 * 3.92 * rmse)


def test_subgroup_uses_full_sample_model_and_subgroup_of_all_rows_equals_fit():
    Z = make_correlated_rows(3000, 2, 0.8)
    is_high = Z[:, 1] > 1
    X = mask_entries(Z, np.c_[np.where(is_high, 0.05, 0.9), np.ones(3000)])
    fitted = DistributionFreeMean(0.99).fit(X)
    assert fitted.subgroup(is_high).location_[0] == pytest.approx(Z[is_high, 0].mean(), abs=0.12)
    full_sample = fitted.subgroup(np.ones(3000, bool))
    assert_allclose(full_sample.confidence_interval(), fitted.confidence_interval())
    assert_allclose(full_sample.standard_error_, fitted.standard_error_)
    respondents = fitted.subgroup(~np.isnan(X[:, 0]))
    assert respondents.location_[0] == pytest.approx(np.nanmean(X[:, 0]))


def test_subgroups_compose_and_report_excluded_rows():
    table, design = make_survey()
    table.loc[:59, "sex"] = None
    fitted = DistributionFreeMean().fit(table, **design)
    with pytest.warns(UserWarning, match="10.0% of the rows are missing 'sex', and are excluded"):
        women = fitted.subgroup({"sex": "f"})
    by_mask = fitted.quantile(0.25).subgroup((table["sex"] == "f") & (table["x"] > 0))
    assert_array_equal(women.subgroup(table["x"] > 0).quantile(0.25).location_, by_mask.location_)
    assert list(by_mask.get_feature_names_out()) == ["y", "x"]
    assert "missing 'sex'" in repr(women.quantile(0.5).summary())
    with pytest.raises(ValueError, match="subgroup is empty"):
        women.subgroup(table["sex"] == "m")
    with pytest.raises(ValueError, match="subgroups of one fit"):
        women - by_mask
    with pytest.raises(ValueError, match=r"q must be in \(0, 1\)"):
        fitted.quantile(50)


def test_difference_within_shared_clusters_is_more_precise_than_between_separate_fits():
    groups, is_male = np.arange(1200) // 40, np.arange(1200) % 2 == 1
    intercepts = 2 * default_rng(0).normal(size=30)[groups]
    y = mask_entries(intercepts + 0.8 * is_male + default_rng(1).normal(size=1200), 0.95)
    fitted = DistributionFreeMean().fit(y[:, None], groups=groups)
    men, women = fitted.subgroup(is_male), fitted.subgroup(~is_male)
    tipping_point = men.tipping_point(women)[0]
    curve = (men - women).sensitivity([tipping_point - 0.01, tipping_point + 0.01])
    low_before, low_after = curve.low
    assert low_after < 0 < low_before
    male_fit, female_fit = (
        DistributionFreeMean().fit(y[rows, None], groups=groups[rows])
        for rows in (is_male, ~is_male)
    )
    assert male_fit.tipping_point(female_fit)[0] == 0 < tipping_point


def test_median_of_complete_column_has_woodruff_interval():
    table, design = make_survey(max_missing_probability=0)
    y, weights = table["y"].to_numpy(), design["sample_weight"]
    median = DistributionFreeMean().fit(table, **design).quantile(0.5)
    expected = np.quantile(y, 0.5, weights=weights, method="inverted_cdf")
    influence = compute_mean_influence(y <= expected, weights)
    margin = stats.t.ppf(0.975, 20) * compute_linearization_se(influence)
    assert median.location_[0] == expected
    limits = np.quantile(y, [0.5 - margin, 0.5 + margin], weights=weights, method="inverted_cdf")
    assert_allclose(compute_mar_interval(median), limits, atol=0.02)


@pytest.mark.parametrize(("epsilon", "expected"), [(None, [300, 500]), (0.25, [375, 425])])
def test_bounds_on_median_match_closed_form(epsilon, expected):
    # Each observed value represents at most epsilon / (1 - epsilon) of the 200 missing values.
    x = np.r_[np.arange(1, 801), [nan] * 200][:, None]
    median = DistributionFreeMean(epsilon).fit(x).quantile(0.5)
    assert_allclose(np.ravel(median.bounds_), expected, atol=1)
    low, high = median.confidence_interval()
    assert expected[0] - 60 < low[0] < expected[0] < expected[1] < high[0] < expected[1] + 60
    assert median.tipping_point(700)[0] == np.inf
    assert DistributionFreeMean().fit(x).quantile(0.1).bounds_.low[0] == -np.inf


def test_quantiles_of_ordinal_column_are_its_levels():
    Z = make_correlated_rows(1500, 2, 0.6)
    complete = np.c_[10 * np.digitize(Z[:, 0], [-1, -0.3, 0.2, 1]), Z[:, 1]]
    X = mask_entries(complete, np.c_[expit(-1.5 * Z[:, 1] + 0.5), np.ones(1500)])
    median = DistributionFreeMean().fit(X).quantile(0.5)
    assert median.location_[0] == 20
    limits = {*compute_mar_interval(median), *np.array(median.confidence_interval())[:, 0]}
    assert limits <= {0, 10, 20, 30, 40}


def test_median_of_self_masked_column_is_corrected():
    Z = make_correlated_rows(8000, 3, 0.6)
    X = mask_entries(Z, np.c_[expit(1 - 1.2 * Z[:, 0]), np.ones((8000, 2))])
    median = DistributionFreeMean(self_masked=[0]).fit(X).quantile(0.5)
    assert abs(median.location_[0]) < 0.06 < 0.12 < -median.at_random_location_[0]


@PROPERTY_SETTINGS
@given(SEEDS)
def test_quantiles_are_equivariant_and_intervals_are_nested(seed):
    Z = make_correlated_rows(400, 2, 0.5, seed)
    X = mask_entries(Z, np.c_[expit(2 + Z[:, 1]), np.ones(400)], seed)
    row_order = default_rng(seed).permutation(400)
    scale = 10.0 ** (seed % 13 - 6)
    original = DistributionFreeMean().fit(X).quantile(0.4)
    transformed = DistributionFreeMean().fit(scale * X[row_order]).quantile(0.4)
    actual, expected = (
        np.array(result.sensitivity([0.6, 0.8, 1])[1:])[..., 0]
        for result in (transformed, original)
    )
    assert_allclose(actual / scale, expected)
    assert_allclose(transformed.location_ / scale, original.location_)
    assert np.all(np.diff(expected * [[-1], [1]]) >= 0)


def test_summary_by_level_and_sensitivity_display_of_subgroup():
    table, design = make_survey()
    table["sex"] = table["sex"].map({"f": "<f>", "m": "m"})
    fitted = DistributionFreeMean().fit(table, **design)
    summary, women = fitted.summary(by="sex"), fitted.subgroup({"sex": "<f>"})
    frame = pd.DataFrame(summary.to_dict()).set_index(["level", "column"])
    assert list(frame.index) == [("<f>", "y"), ("<f>", "x"), ("m", "y"), ("m", "x")]
    assert_allclose(frame.loc["<f>", "estimate"], women.location_[:2])
    assert repr(summary).startswith("sex = <f>: Means")
    assert "sex = &lt;f&gt;" in summary._repr_html_()
    with pytest.raises(ValueError, match="by names 'x', which has 600 values"):
        fitted.summary(by="x")
    display = SensitivityDisplay.from_estimator(women.quantile(0.5), contrast="y", value=1)
    assert display.ax_.get_ylabel() == "median of y"
    assert display.low.max() < women.quantile(0.5).location_[0] < display.high.min()


@pytest.mark.parametrize("q", [0.01, 0.99])
def test_woodruff_interval_reflects_the_asymmetric_interval_of_a_rare_proportion(q):
    n = 2000
    ranks = default_rng(0).permutation(n) + 1.0
    t = stats.t.ppf(0.975, n - 1)
    standard_error = np.sqrt(q * (1 - q) / (n - 1))
    # The score interval of F: one more value above the threshold would lower it by q / n.
    below, above = (
        t * (t * size / 2 + np.hypot(standard_error, t * size / 2)) for size in (q / n, (1 - q) / n)
    )
    assert abs(below - above) * n > 2
    quantile = DistributionFreeMean().fit(ranks[:, None]).quantile(q)
    assert_array_equal(
        compute_mar_interval(quantile), np.ceil(n * np.array([q - above, q + below]))
    )


def test_standard_error_of_self_masked_median_includes_the_error_of_the_tilt():
    medians = []
    for seed in range(30):
        Z = make_correlated_rows(1500, 2, 0.35, seed)
        X = mask_entries(Z, np.c_[expit(0.5 - 0.5 * Z[:, 0]), np.ones(1500)], seed)
        medians.append(DistributionFreeMean(self_masked=[0]).fit(X).quantile(0.5))
    rmse = compute_rms([median.location_[0] for median in medians])
    standard_error = compute_rms([median.standard_error_[0] for median in medians])
    assert standard_error == pytest.approx(rmse, rel=0.3)
