import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from planted import PROPERTY_SETTINGS, SEEDS, compute_rms, mask_entries
from scipy.optimize import linprog
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skrealizable import DistributionFreeMean, RealizableRegression
from skrealizable.exceptions import ModelCheckWarning

SLOPES = np.array([0.6, -0.4, 0.3, 0])


def make_linear_data(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 4))
    return X, 2 + X @ SLOPES + rng.standard_normal(n)


def make_mnar_trial(n, seed=0, effect=0.0):
    """Dropout follows a negative residual under treatment, and a positive one under control."""
    rng = np.random.default_rng(seed)
    is_treated = rng.random(n) < 0.5
    baseline, noise = rng.standard_normal((2, n))
    y = effect * is_treated + baseline + noise
    probabilities = np.where((noise < 0) == is_treated, 0.6, 1)
    return np.c_[is_treated, baseline], mask_entries(y, probabilities, seed)


def contains_value(interval, value):
    return (interval.low <= value) & (value <= interval.high)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("design", ["simple", "weighted", "clustered"])
def test_complete_data_match_least_squares_with_sandwich_errors(design, fit_intercept):
    X, y = make_linear_data(300)
    X[:, 0] = 2000 + 3 * X[:, 0]
    y = y * (1 + X[:, 1] ** 2)
    weights = None if design == "simple" else 1.0 + np.arange(300) % 5
    groups = np.arange(300) // 10 if design == "clustered" else None
    fitted = RealizableRegression(0.5, fit_intercept=fit_intercept).fit(X, y, weights, groups)
    reference = LinearRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    assert_allclose([*fitted.coef_, fitted.intercept_], [*reference.coef_, reference.intercept_])
    design_matrix = np.c_[X, np.ones(300)] if fit_intercept else X
    wls = sm.WLS(y, design_matrix, 1 if weights is None else weights)
    if groups is None:
        expected = wls.fit(use_t=True, cov_type="HC1")
    else:
        expected = wls.fit(use_t=True, cov_type="cluster", cov_kwds={"groups": groups})
    assert_allclose(fitted.confidence_interval(0.9), expected.conf_int(0.1).T)
    assert fitted.score(X, y) == pytest.approx(reference.score(X, y))


@pytest.mark.parametrize(("explained_by", "max_ratio"), [("itself", 0.4), ("x1", 1.25)])
def test_error_relative_to_complete_case_analysis(explained_by, max_ratio):
    errors = []
    for seed in range(15):
        X, y = make_linear_data(8000, seed)
        selection_variable = y - 2 if explained_by == "itself" else X[:, 1]
        y = mask_entries(y, expit(1 - 1.5 * selection_variable), seed)
        fitted = RealizableRegression(at_random=False).fit(X, y)
        assert fitted.explained_by_ == explained_by
        summary = fitted.summary()
        errors.append(np.array([summary.estimate, summary.complete_case]) - [*SLOPES, 2])
    is_observed = ~np.isnan(y)
    expected = LinearRegression().fit(X[is_observed], y[is_observed]).coef_
    assert_allclose(summary.complete_case[:4], expected)
    rmse, complete_case_rmse = map(compute_rms, np.swapaxes(errors, 0, 1))
    assert rmse < max_ratio * complete_case_rmse


def test_estimates_population_linear_projection_of_nonlinear_response():
    x, noise = np.random.default_rng(0).standard_normal((2, 30_000))
    fitted = RealizableRegression().fit(x[:, None], mask_entries(x**2 + noise, expit(1 + x)))
    assert abs(fitted.coef_[0]) < 0.08 < 0.4 < abs(fitted.summary().complete_case[0])


def test_bounds_cover_effect_under_mnar_dropout_and_mar_interval_does_not():
    fits = [RealizableRegression(0.4).fit(*make_mnar_trial(1500, seed)) for seed in range(30)]
    assert np.mean([contains_value(fit.confidence_interval(), 0)[0] for fit in fits]) >= 0.95
    assert not any(contains_value(fit.confidence_interval(at_random=True), 0)[0] for fit in fits)
    assert 0.25 < np.median([fit.tipping_point()[0] for fit in fits]) < 0.4


def test_bounds_on_difference_in_means_match_linear_program():
    X, y = make_mnar_trial(3000, effect=3)
    is_treated = X[:, 0] == 1
    is_observed = ~np.isnan(y)
    contrast = np.where(is_treated, 1 / is_treated.sum(), -1 / (~is_treated).sum())
    objective = (contrast * y)[is_observed]
    arms = np.array([is_treated, ~is_treated])
    constraints = {"A_eq": arms[:, is_observed], "b_eq": arms.sum(axis=1), "bounds": (1, 2)}
    low, high = (sign * linprog(sign * objective, **constraints).fun for sign in (1, -1))
    bounds = np.array(RealizableRegression(0.5).fit(X[:, :1], y).bounds_)[:, 0]
    assert_allclose(bounds, [low, high], atol=0.02 * (high - low))


def test_auxiliary_visits_correct_dropout_that_depends_on_last_observed_visit():
    errors, is_covered, complete_case_errors = [], [], []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        is_treated = rng.random(500) < 0.5
        baseline = rng.standard_normal(500)
        increments = 0.4 * is_treated[:, None] + rng.normal(size=(500, 3))
        visits = baseline[:, None] + increments.cumsum(axis=1)
        for k in (0, 1):
            is_dropout = rng.random(500) < expit(-1.2 - visits[:, k] * np.where(is_treated, 1, 0.2))
            visits[is_dropout, k + 1 :] = np.nan
        X = np.c_[is_treated, baseline]
        fitted = RealizableRegression().fit(X, visits[:, 2], auxiliary=visits[:, :2])
        errors.append(fitted.at_random_coef_[0] - 1.2)
        is_covered.append(contains_value(fitted.confidence_interval(at_random=True), 1.2)[0])
        complete_case_errors.append(fitted.summary().complete_case[0] - 1.2)
    assert abs(np.mean(errors)) < 0.04 < 0.15 < abs(np.mean(complete_case_errors))
    assert 0.91 <= np.mean(is_covered) < 1


def test_delta_adjustment_equals_shifting_missing_responses():
    X, y = make_mnar_trial(800, effect=0.3)
    is_treated = X[:, 0] == 1
    fitted = RealizableRegression().fit(X, y)
    derivative = LinearRegression().fit(X, is_treated & np.isnan(y)).coef_
    curve = fitted.shifted([0, -2], is_treated)
    assert_allclose(curve.estimate[:, :2], fitted.at_random_coef_ + np.outer([0, -2], derivative))
    assert_allclose([curve.low[0], curve.high[0]], fitted.confidence_interval(at_random=True))
    shift = fitted.tipping_shift(0, is_treated, contrast="x0")[0]
    assert -4 < shift < -1
    assert fitted.shifted(shift, is_treated).low[0] == pytest.approx(0, abs=1e-9)
    assert fitted.tipping_shift(0, ~is_treated)[0] > 1
    assert fitted.tipping_shift(fitted.at_random_coef_[0], is_treated)[0] == 0
    assert fitted.tipping_shift(0, ~np.isnan(y))[0] == np.inf
    with pytest.raises(ValueError, match="rows must be True or False"):
        fitted.shifted(1, np.arange(800))


def test_delta_adjusted_interval_covers_effect_at_true_shift():
    is_covered = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        is_treated, is_missing = rng.random((2, 300)) < [[0.5], [0.3]]
        y = np.where(is_missing, np.nan, rng.standard_normal(300))
        interval = RealizableRegression().fit(is_treated[:, None], y).shifted(6, is_treated)
        is_covered.append(contains_value(interval, 1.8)[0])
    assert 0.91 <= np.mean(is_covered) < 1


def test_binary_response_gives_risk_difference_with_worst_case_bounds():
    is_treated = np.arange(200) < 100
    y = np.r_[[1] * 60, [0] * 20, [np.nan] * 20, [1] * 30, [0] * 60, [np.nan] * 10]
    fitted = RealizableRegression(value_range=(0, 1)).fit(is_treated[:, None], y)
    assert fitted.coef_[0] == pytest.approx(60 / 80 - 30 / 90, abs=1e-4)
    assert_allclose(np.array(fitted.bounds_)[:, 0], [0.6 - 0.4, 0.8 - 0.3], atol=1e-4)
    zero_event_fit = RealizableRegression(value_range=(0, 1)).fit(is_treated[:, None], 0 * y)
    assert zero_event_fit.confidence_interval(at_random=True).high[0] > 0.03
    with pytest.raises(ValueError, match="outside value_range"):
        fitted.fit(is_treated[:, None], 2 * y)


def test_intercept_only_model_matches_distribution_free_mean():
    y = mask_entries(np.random.default_rng(0).exponential(size=2000), 0.8)
    fitted = RealizableRegression(0.5, fit_intercept=False).fit(np.ones((2000, 1)), y)
    reference = DistributionFreeMean(0.5).fit(y[:, None])
    assert_allclose(fitted.bounds_, reference.bounds_)
    assert_allclose(fitted.confidence_interval(), reference.confidence_interval(), atol=1e-3)


def test_unidentified_coefficient_has_infinite_interval():
    X, y = make_linear_data(400)
    y = mask_entries(y, 0.8)

    def has_finite_interval(X, y, **params):
        fitted = RealizableRegression(0.9).fit(X, y)
        interval = fitted.confidence_interval(at_random=False, **params)
        mar_interval = fitted.confidence_interval(at_random=True, **params)
        assert_array_equal(np.isfinite(interval), np.isfinite(mar_interval))
        return np.isfinite(interval.low).tolist()

    X_collinear = np.c_[X[:, :2], 1000 * X[:, 0]]
    assert has_finite_interval(X_collinear, y) == [False, True, False, True]
    assert has_finite_interval(X_collinear, y, contrast=[1, 0, 1000, 0]) == [True]
    in_group = np.arange(400) < 5
    X_grouped = np.c_[X[:, 0], in_group]
    assert has_finite_interval(X_grouped, np.where(in_group, np.nan, y)) == [True, False, True]
    y_singleton = np.r_[1.0, [np.nan] * 4, y[5:]]
    assert has_finite_interval(X_grouped, y_singleton) == [True, False, True]
    assert not any(has_finite_interval(X[:7], np.r_[1.0, 2, 4, 3, [np.nan] * 3]))
    assert "not estimable" in repr(RealizableRegression().fit(X_collinear, y).summary())


@pytest.mark.parametrize("output", ["pandas", "default"])
def test_pipeline_with_one_hot_encoder_supports_inference_and_model_selection(output):
    X, y = make_linear_data(900)
    site = np.array(list("abcdefghij"))[np.arange(900) % 10]
    table = pd.DataFrame({"site": site, "dose": X[:, 0]})
    y = mask_entries(y + (site == "b"), 0.8)
    encoder = OneHotEncoder(sparse_output=output == "default")
    transformer = make_column_transformer((encoder, ["site"]), remainder="passthrough")
    pipeline = make_pipeline(transformer.set_output(transform=output), RealizableRegression(0.4))
    pipeline.fit(table, y)
    names = pipeline[:-1].get_feature_names_out()
    summary = pipeline[-1].summary(names=None if output == "pandas" else names)
    assert summary.names == [*names, "intercept"]
    assert max(map(len, repr(summary).splitlines())) <= 100
    contrast = np.eye(12)[1] - np.eye(12)[0]
    assert contains_value(pipeline[-1].confidence_interval(contrast=contrast), 1)
    assert cross_val_score(pipeline, table, y).min() > 0
    search = GridSearchCV(pipeline, {"realizableregression__fit_intercept": [True, False]})
    assert search.fit(table, y).best_score_ > 0.1


@PROPERTY_SETTINGS
@given(SEEDS)
def test_fit_is_equivariant_to_rescaling_and_permutation(seed):
    X, y = make_linear_data(1500, seed)
    y = mask_entries(y, expit(3 - y), seed)
    rng = np.random.default_rng(seed)
    scale = 10.0 ** rng.integers(-6, 7, 4)
    row_order, column_order = rng.permutation(1500), rng.permutation(4)
    X_transformed = ((X + 30) * scale)[row_order][:, column_order]
    original = RealizableRegression(0.95, at_random=False).fit(X, y)
    transformed = RealizableRegression(0.95, at_random=False).fit(X_transformed, 7 * y[row_order])
    actual, expected = (
        np.array([np.r_[fit.coef_, 0], *fit.confidence_interval()])[:, :4]
        for fit in (transformed, original)
    )
    assert_allclose(actual[:, np.argsort(column_order)] * scale / 7, expected, atol=1e-4)


def test_bounds_from_subsample_match_bounds_from_all_rows(monkeypatch):
    X, y = make_mnar_trial(60_000)
    expected = RealizableRegression(0.4).fit(X, y).bounds_
    monkeypatch.setattr("skrealizable._inference.sharp_bounds.MAX_IN_MEMORY_ELEMENTS", 60_000)
    assert_allclose(RealizableRegression(0.4).fit(X, y).bounds_, expected, atol=0.015)


def test_input_validation():
    X, y = make_linear_data(50)
    with pytest.raises(ValueError, match=r"NaN in column 'x2'.*Impute it first.*RealizableImputer"):
        RealizableRegression().fit(X + np.array([0, 0, np.nan, 0]), y)
    with pytest.raises(ValueError, match="y has no observed value"):
        RealizableRegression().fit(X, y * np.nan)
    with pytest.raises(ValueError, match="50 rows, but auxiliary has 3"):
        RealizableRegression().fit(X, y, auxiliary=[1, 2, 3])
    with pytest.warns(ModelCheckWarning, match="reject epsilon=0.05"):
        fitted = RealizableRegression(0.05).fit(X, mask_entries(y, 0.5))
    assert np.isnan(fitted.score(X, y * np.nan))
    y_nullable = pd.Series(mask_entries(y, 0.5)).astype("Float64")
    assert_array_equal(RealizableRegression().fit(X, y_nullable).coef_, fitted.coef_)
