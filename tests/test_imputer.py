import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    PROPERTY_SETTINGS,
    SEEDS,
    compute_rms,
    make_correlated_rows,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)
from scipy import stats
from scipy.special import expit
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from statsmodels.imputation.mice import MICE

from skrealizable import RealizableImputer, multiple_imputations, pool
from skrealizable.exceptions import ModelCheckWarning

Z = make_correlated_rows(20_000, 4, 0.6)
X_SELF_MASKED = mask_entries(Z, np.c_[np.ones(len(Z)), np.where(Z[:, 1:] < 0.5, 0.4, 1)])
parametrize_sample_posterior = pytest.mark.parametrize("sample_posterior", [False, True])


def impute_table(X, sample_posterior=False, **params):
    imputer = RealizableImputer(sample_posterior=sample_posterior, random_state=0, **params)
    return imputer.fit_transform(X)


@parametrize_sample_posterior
@pytest.mark.parametrize(
    "X",
    [X_SELF_MASKED, make_selected_rows(20_000, 3, make_threshold_mechanism(1, 0.6))[0]],
    ids=["entries", "rows"],
)
def test_threshold_mechanism_is_corrected_and_observed_values_are_preserved(X, sample_posterior):
    imputed = impute_table(X, sample_posterior, at_random=False)
    is_observed = ~np.isnan(X)
    assert_array_equal(imputed[is_observed], X[is_observed])
    mar_error = compute_rms(impute_table(X, sample_posterior).mean(axis=0))
    assert compute_rms(imputed.mean(axis=0)) < 0.03 < 0.1 < mar_error
    if sample_posterior:
        expected = np.cov(Z.T) if X is X_SELF_MASKED else np.eye(3)
        assert_allclose(np.cov(imputed.T), expected, atol=0.06)


@parametrize_sample_posterior
def test_mnar_correction_reduces_bias_of_skewed_self_masked_column(sample_posterior):
    complete = np.exp(Z[:8000] / 2)
    X = mask_entries(complete, np.c_[expit(1 - Z[:8000, 0]), np.ones((8000, 3))])
    mnar_bias, mar_bias = (
        impute_table(X, sample_posterior, at_random=at_random)[:, 0].mean() - complete[:, 0].mean()
        for at_random in (False, True)
    )
    assert abs(mnar_bias) < 0.5 * abs(mar_bias)


def test_known_covariance_reduces_bias_under_smooth_mechanism():
    X, _ = make_selected_rows(50_000, 1, lambda z: 0.3 + 0.7 * expit(2 * z))
    assert abs(impute_table(X, epsilon=0.7, covariance=1.0).mean()) < 0.7 * np.nanmean(X)
    assert impute_table(X, epsilon=0.7).mean() == pytest.approx(np.nanmean(X), abs=0.005)
    with pytest.warns(ModelCheckWarning, match="reject epsilon=0.1"):
        impute_table(X, epsilon=0.1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("d", [1, 3])
def test_imputations_lie_beyond_estimated_detection_limit(d, sign):
    X = Z[:4000, :d].copy()
    is_censored = X[:, 0] < -0.5
    X[is_censored, 0] = np.nan
    means, samples = (
        sign * impute_table(sign * X, sample_posterior, at_random=False)[is_censored, 0]
        for sample_posterior in (False, True)
    )
    expected = Z[:4000][is_censored, 0]
    assert max(means.max(), samples.max()) < -0.45
    assert means.mean() == pytest.approx(expected.mean(), abs=0.08)
    assert stats.ks_2samp(samples, expected).statistic < 0.1


@parametrize_sample_posterior
@PROPERTY_SETTINGS
@given(seed=SEEDS)
def test_imputations_stay_in_observed_range_and_are_affine_equivariant(sample_posterior, seed):
    X = mask_entries(np.exp(make_correlated_rows(300, 4, 0.7, seed)), 0.75, seed)
    imputed = impute_table(X, sample_posterior)
    assert np.all((imputed >= np.nanmin(X, axis=0)) & (imputed <= np.nanmax(X, axis=0)))
    if not sample_posterior:
        scale = 10.0 ** np.random.default_rng(seed).integers(-6, 7, 4)
        actual = impute_table(((X + 9) * scale)[::-1])[::-1] / scale - 9
        assert_allclose(actual, imputed, atol=1e-4)


@parametrize_sample_posterior
@pytest.mark.parametrize("n", [200, 3000])
def test_imputed_items_sum_to_total(n, sample_posterior):
    items = np.exp(Z[:n, :3] / 3)
    imputed = impute_table(mask_entries(np.c_[items, items.sum(axis=1)], 0.8), sample_posterior)
    assert_allclose(imputed[:, :3].sum(axis=1), imputed[:, 3], atol=1e-3)


def test_samples_preserve_covariance_and_do_not_depend_on_other_rows():
    X = mask_entries(Z, 0.6)
    imputer = RealizableImputer(sample_posterior=True, random_state=0).fit(X)
    imputed = imputer.transform(X)
    assert_allclose(np.cov(imputed.T), np.cov(Z.T), atol=0.04)
    rows = np.flatnonzero(~np.isnan(X).all(axis=1))[::-7]
    assert_allclose(imputer.transform(X[rows]), imputed[rows])
    assert RealizableImputer().fit_transform(X).var(axis=0).max() < 0.85


def test_samples_preserve_skewness_and_discrete_support():
    counts = np.random.default_rng(0).poisson(np.exp(Z[:6000, 1]))
    ordinal = np.digitize(Z[:6000, 2], [-1, 0, 2]) / 4
    complete = np.c_[np.exp(Z[:6000, 0] / 2), 5 * counts, ordinal, Z[:6000, 3]]
    X = mask_entries(complete, [0.6, 0.6, 0.6, 1])
    imputed = impute_table(X, sample_posterior=True)
    samples = imputed[np.isnan(X[:, 0]), 0]
    assert stats.skew(samples) == pytest.approx(stats.skew(complete[:, 0]), rel=0.3)
    assert set(imputed[:, 1]) <= set(X[:, 1])
    assert set(imputed[:, 2]) <= set(X[:, 2])
    assert_allclose((imputed - complete).mean(axis=0) / complete.std(axis=0), 0, atol=0.04)


@parametrize_sample_posterior
def test_categorical_column_is_imputed_with_its_levels(sample_posterior):
    grade = mask_entries(np.array([1, 2, 10.0])[np.digitize(Z[:500, 0], [-1, 1])], 0.7)
    table = pd.DataFrame({"x": Z[:500, 1], "grade": pd.Categorical(grade)})
    table["flag"] = pd.array(mask_entries(1.0 * (Z[:500, 2] > 0), 0.7, 1), "boolean")
    imputed = impute_table(table, sample_posterior)
    assert set(imputed[:, 1]) <= {1, 2, 10}
    assert set(imputed[:, 2]) == {0, 1}
    string_table = table.assign(grade=table["grade"].cat.rename_categories(["a", "b", "c"]))
    assert set(impute_table(string_table, sample_posterior)[:, 1]) <= {"a", "b", "c"}


def test_single_imputation_is_as_accurate_as_iterative_imputer():
    complete = np.exp(make_correlated_rows(1500, 6, 0.6) / 2)
    X = mask_entries(complete, 0.8)
    reference_error = compute_rms(IterativeImputer().fit_transform(X) - complete)
    assert compute_rms(impute_table(X) - complete) < 1.01 * reference_error


def test_transform_imputes_column_that_was_complete_in_fit():
    imputer = RealizableImputer(0.5).fit(Z)
    expected = LinearRegression().fit(Z[:, 1:], Z[:, 0]).predict([[1, 2, 3]])[0]
    imputed = imputer.transform([[np.nan, 1, 2, 3], [np.nan] * 4])
    assert_allclose(imputed, [[expected, 1, 2, 3], Z.mean(axis=0)], rtol=1e-4)


@pytest.mark.parametrize("transform", [np.positive, np.exp])
def test_sentinel_values_are_reported_and_preserved(transform):
    X = mask_entries(transform(Z[:3000]), 0.9)
    X[:30, 1] = -999
    is_missing = np.isnan(X)
    with pytest.warns(ModelCheckWarning, match="codes, such as -999, in column 'x1'.*Replace"):
        imputed = impute_table(X)
    assert_array_equal(imputed[~is_missing], X[~is_missing])
    expected = impute_table(np.where(X == -999, np.nan, X))
    assert_allclose(imputed[is_missing], expected[is_missing])


@pytest.mark.filterwarnings("ignore:Dropping column 'b'", "ignore:Skipping features")
@pytest.mark.parametrize("keep_empty_features", [False, True])
def test_indicators_and_empty_columns_match_simple_imputer(keep_empty_features):
    table = pd.DataFrame(mask_entries(Z[:50], [0.8, 0, 1, 0.8]), columns=list("abcd"))
    actual, expected = (
        imputer_class(add_indicator=True, keep_empty_features=keep_empty_features)
        .set_output(transform="pandas")
        .fit_transform(table)
        for imputer_class in (RealizableImputer, SimpleImputer)
    )
    assert list(actual) == list(expected)
    incomplete = ["a", "d"]
    pd.testing.assert_frame_equal(
        actual.drop(columns=incomplete), expected.drop(columns=incomplete)
    )


@parametrize_sample_posterior
def test_fitted_imputer_stores_no_training_rows(sample_posterior):
    X = np.r_[X_SELF_MASKED, [[-999, 0, 0, 0]] * 9]
    with pytest.warns(ModelCheckWarning):
        pickled = pickle.dumps(RealizableImputer(sample_posterior=sample_posterior).fit(X))
    assert len(pickled) < X.nbytes / 10
    assert np.mean([value.tobytes() in pickled for value in X_SELF_MASKED[:500, 0]]) < 0.01


def test_regression_pipeline_outperforms_simple_imputer():
    y = Z @ [1, 2, -1, 1]
    scores, baseline_scores = (
        cross_val_score(make_pipeline(imputer, LinearRegression()), X_SELF_MASKED, y, cv=3)
        for imputer in (RealizableImputer(0.6, random_state=0), SimpleImputer())
    )
    assert scores.min() > baseline_scores.max()


def test_pooled_intervals_cover_mean_and_slope():
    is_covered = []
    for seed in range(80):
        x, noise = np.random.default_rng(seed).standard_normal((2, 200))
        complete = np.c_[x + (noise**2 + 3 * noise - 1) / 3, x]
        X = mask_entries(complete, np.c_[expit(0.5 - x), np.ones(200)], seed)
        responses = [table[:, 0] for table in multiple_imputations(X, 6, random_state=seed)]
        fits = [stats.linregress(x, y) for y in responses]
        mean = pool([y.mean() for y in responses], [stats.sem(y) ** 2 for y in responses], 199)
        slope = pool([fit.slope for fit in fits], [fit.stderr**2 for fit in fits], 198)
        is_covered.append([mean.low < 0 < mean.high, slope.low < 1 < slope.high])
    assert np.all(np.mean(is_covered, axis=0) >= 0.89)


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_multiple_imputations_preserve_frame_type_and_are_reproducible(frame_class):
    table = frame_class({"a": mask_entries(Z[:99, 0], 0.7), "b": Z[:99, 1]})
    first, second = multiple_imputations(table, 2, random_state=0)
    assert isinstance(first, frame_class)
    assert list(first.columns) == ["a", "b"]
    assert not first.equals(second)
    assert first.equals(next(multiple_imputations(table, 2, random_state=0)))


def test_pooling_matches_statsmodels():
    fits = [sm.OLS(Z[k::80, 0], sm.add_constant(Z[k::80, 1])).fit() for k in range(5)]
    reference = MICE(None, None, None)
    reference.results_list, reference.exog_names, reference.endog_names = fits, ["c", "x"], "y"
    expected = reference.combine()
    pooled = pool([fit.params for fit in fits], [fit.bse**2 for fit in fits])
    assert_allclose([pooled.estimate, pooled.standard_error], [expected.params, expected.bse])
    fraction = expected.frac_miss_info
    degrees_of_freedom = 4 / fraction**2
    assert_allclose(pooled.degrees_of_freedom, degrees_of_freedom)
    assert_allclose(
        pooled.missing_information,
        (fraction / (1 - fraction) + 2 / (degrees_of_freedom + 3)) * (1 - fraction),
    )


def test_barnard_rubin_degrees_of_freedom():
    # The between- and within-imputation variances are both 0.04, so 4/7 of the total variance is
    # due to missing data, and Rubin's degrees of freedom are 2 * (7/4)^2 = 6.125.
    observed_data_dof = 11 / 13 * 10 * 3 / 7
    pooled = pool([1.0, 1.2, 1.4], [0.04] * 3, degrees_of_freedom=10)
    assert pooled.degrees_of_freedom == pytest.approx(1 / (1 / 6.125 + 1 / observed_data_dof))
    constant = pool([2.0, 2.0], [1.0, 1.0])
    assert_allclose(
        [constant.high, constant.missing_information], [2 + stats.norm.ppf(0.975), 0], atol=1e-9
    )
    with pytest.raises(ValueError, match="two or more"):
        pool([1.0], [1.0])
