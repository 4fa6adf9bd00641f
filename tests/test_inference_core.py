"""The variance formula, the linearizations that feed it, and the table renderer."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from planted import PROPERTY_SETTINGS, SEEDS, make_correlated_rows, mask_entries
from scipy.special import expit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skrealizable import DistributionFreeMean, RealizableRegression, pool
from skrealizable._data.chunked import sum_tuples
from skrealizable._data.design import SurveyDesign
from skrealizable._inference import sharp_bounds
from skrealizable._inference.linearization import Linearization
from skrealizable._inference.variance import (
    InfluenceSums,
    compute_variance,
    count_clusters,
    sum_influence,
)

N_ROWS = 240
STRATA = np.arange(N_ROWS) // 60
CLUSTERS = np.arange(N_ROWS) // 10
DESIGNS = {
    "simple": (None, None),
    "clustered": (CLUSTERS, None),
    "stratified": (None, STRATA),
    "stratified and clustered": (CLUSTERS, STRATA),
}


def make_design(name, weights=None):
    groups, strata = DESIGNS[name]
    return SurveyDesign.from_metadata(weights, groups, N_ROWS, strata)


def compute_reference_variance(influence, name):
    """Apply the with-replacement formula to influence values that sum to 0."""
    groups, strata = DESIGNS[name]
    keys = [
        np.zeros(N_ROWS) if strata is None else strata,
        np.arange(N_ROWS) if groups is None else groups,
    ]
    unit_totals = pd.DataFrame(influence).groupby(keys).sum()
    return sum(len(units) * units.cov().to_numpy() for _, units in unit_totals.groupby(level=0))


@pytest.mark.parametrize("name", DESIGNS)
def test_variance_equals_reference_formula(name):
    influence = make_correlated_rows(N_ROWS, 3, 0.5) + STRATA[:, None]
    influence -= influence.mean(axis=0)
    variance = compute_variance(influence, make_design(name))
    assert_allclose(variance.matrix, compute_reference_variance(influence, name))
    n_units = 24 if "clustered" in name else N_ROWS
    assert variance.degrees_of_freedom == n_units - (4 if "stratified" in name else 1)


@pytest.mark.parametrize("name", DESIGNS)
@PROPERTY_SETTINGS
@given(SEEDS)
def test_variance_is_invariant_to_chunking_and_commutes_with_linear_maps(name, seed):
    rng = np.random.default_rng(seed)
    influence, matrix = rng.normal(size=(N_ROWS, 3)), rng.normal(size=(3, 2))
    design = make_design(name)
    chunks = np.array_split(rng.permutation(N_ROWS), 5)
    partial_sums = [
        sum_influence(influence[rows], design[rows], count_clusters(design)) for rows in chunks
    ]
    sums = InfluenceSums.from_partial_sums(sum_tuples(partial_sums), design)
    expected = compute_variance(influence @ matrix, design).matrix
    assert_allclose(compute_variance(sums @ matrix, design).matrix, expected)


@pytest.mark.parametrize("name", DESIGNS)
def test_ratio_of_totals_needs_only_its_jacobian(name):
    values = 5 + make_correlated_rows(N_ROWS, 2, 0.5)
    design = make_design(name, 1 + STRATA)
    weighted = design.weights[:, None] * values
    numerator, denominator = totals = weighted.sum(axis=0)
    jacobian = np.array([[1], [-numerator / denominator]]) / denominator
    ratio = Linearization(totals, weighted, design, np.zeros((0, 2))).transform(
        jacobian, np.array([numerator / denominator])
    )
    residuals = design.weights * (values[:, 0] - ratio.estimate * values[:, 1]) / denominator
    assert_allclose(ratio.variance.matrix, compute_reference_variance(residuals, name))


def test_logistic_influence_values_give_statsmodels_cluster_robust_covariance():
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.normal(size=(N_ROWS, 2)))
    y = 1.0 * (rng.random(N_ROWS) < expit(X[:, 1] + rng.normal(size=24)[CLUSTERS]))
    expected = sm.Logit(y, X).fit(disp=0, cov_type="cluster", cov_kwds={"groups": CLUSTERS})
    probability = expected.predict()
    information = X.T * (probability * (1 - probability)) @ X
    influence = (y - probability)[:, None] * X @ np.linalg.inv(information)
    variance = compute_variance(influence, make_design("clustered"), n_parameters=3)
    assert_allclose(variance.matrix, expected.cov_params())


def assert_same_inference(actual, expected):
    for name in ("location_", "at_random_location_", "standard_error_", "bounds_"):
        assert_array_equal(getattr(actual, name), getattr(expected, name))
    assert_array_equal(actual.confidence_interval(), expected.confidence_interval())
    assert_array_equal(actual.summary().missing, expected.summary().missing)


def fit_tilt_beyond_bounds(seed):
    """Fit a column whose weak shadow variable drives its missingness, which inflates the tilt."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=3000)
    x = y + 3 * rng.normal(size=3000)
    X = np.c_[mask_entries(y, 0.88 - 0.16 * (x > 0), seed), x]
    return DistributionFreeMean(epsilon=0.35, self_masked=[0]).fit(X)


@pytest.mark.parametrize("seed", range(2))
def test_subgroup_estimates_are_clipped_to_bounds_like_the_fit(seed):
    fitted = fit_tilt_beyond_bounds(seed)
    assert fitted.location_[0] == fitted.bounds_.high[0]
    assert_same_inference(fitted.subgroup(np.ones(3000, bool)), fitted)
    all_but_one = fitted.subgroup(np.arange(3000) > 0)
    assert all_but_one.location_[0] == all_but_one.bounds_.high[0]
    assert_allclose(all_but_one.location_, fitted.location_, atol=0.01)
    assert_allclose(all_but_one.standard_error_, fitted.standard_error_, rtol=0.01)
    first, second = (fitted.subgroup(np.arange(3000) % 2 == parity) for parity in (0, 1))
    assert_allclose((first - second).location_, first.location_ - second.location_)


def test_subgroup_of_all_rows_equals_fit_that_retains_a_subsample(monkeypatch):
    monkeypatch.setattr(sharp_bounds, "MAX_IN_MEMORY_ELEMENTS", 2000)
    X = mask_entries(make_correlated_rows(4000, 2, 0.5), [0.8, 1])
    fitted = DistributionFreeMean(0.4).fit(X)
    assert_same_inference(fitted.subgroup(np.ones(4000, bool)), fitted)


def test_subgroup_excludes_an_outlier_that_the_fit_did_not_retain(monkeypatch):
    monkeypatch.setattr(sharp_bounds, "MAX_IN_MEMORY_ELEMENTS", 2000)
    for row in range(3):
        X = make_correlated_rows(4000, 2, 0.5)
        X[row] = 4000
        fitted = DistributionFreeMean().fit(X)
        assert_allclose(fitted.location_, 1, atol=0.1)
        assert_allclose(fitted.subgroup(np.arange(4000) != row).location_, 0, atol=0.2)


@pytest.mark.parametrize("render", [repr, lambda table: table._repr_html_()])
def test_summary_and_pool_render_labels_identically(render):
    label = "<b>\n" + "x" * 60
    summary = DistributionFreeMean().fit(pd.DataFrame({label: [1.0, 2, 4]})).summary()
    pooled = pool([{label: 1.0}, {label: 1.2}], [{label: 0.04}] * 2)
    expected = "<b>\\n" + "x" * 40 + "..." if render is repr else "<th>&lt;b&gt;\n" + "x" * 60
    assert expected in render(summary)
    assert expected in render(pooled)


def test_column_name_is_not_printed_as_a_mechanism():
    Z = make_correlated_rows(3000, 3, 0.3)
    X = mask_entries(Z, np.c_[expit(2 * Z[:, 1]), np.ones((3000, 2))])
    summary = DistributionFreeMean().fit(pd.DataFrame(X, columns=["y", "itself", "z"])).summary()
    assert repr(summary).splitlines()[2].endswith("MAR (itself)")


@pytest.mark.parametrize("estimator", [DistributionFreeMean, RealizableRegression])
def test_pipeline_propagates_feature_names(estimator):
    frame = pd.DataFrame(make_correlated_rows(50, 2, 0.5), columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), estimator()).fit(frame, frame["a"])
    assert list(pipeline.get_feature_names_out()) == ["a", "b"]


def test_input_features_rename_levels_and_are_validated():
    X = np.array([[1.0, "u"], [2.0, "v"], [4.0, "u"], [3.0, "v"]], object)
    means = DistributionFreeMean().fit(X)
    assert list(means.get_feature_names_out(["a", "b"])) == ["a", "b=u", "b=v"]
    assert list(means.quantile(0.5).get_feature_names_out(["a", "b"])) == ["a"]
    regression = RealizableRegression().fit(X, [1, 2, 3, 5])
    assert list(regression.get_feature_names_out(["a", "b"])) == ["a", "b=v"]
    with pytest.raises(ValueError, match=r"length equal to the number of features \(2\); got 1"):
        means.get_feature_names_out(["a"])
    with pytest.raises(ValueError, match="not equal to feature_names_in_"):
        DistributionFreeMean().fit(pd.DataFrame({"a": [1.0, 2]})).get_feature_names_out(["b"])
