"""The nuisance model. Each test fails if one of its components is removed."""

import warnings
from concurrent.futures import ThreadPoolExecutor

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

from skrealizable import DistributionFreeMean, RealizableImputer, RealizableRegression
from skrealizable._gaussian.em import Gaussian, fit_gaussian
from skrealizable._nuisance.dropout import plan_dropout_steps
from skrealizable._nuisance.ridge import choose_penalties, fit_logistic


def mask_column(X, is_missing, column=0):
    X = np.array(X, float)
    X[is_missing, column] = nan
    return X


def compute_calibration(fits, true_value=0.0):
    """Return the MAR intervals' noncoverage rate, and their median width over the nominal width."""
    low, high = np.transpose(
        [np.array(fitted.confidence_interval(at_random=True))[:, 0] for fitted in fits]
    )
    nominal_width = 2 * 1.96 * compute_rms((low + high) / 2 - true_value)
    return np.mean((low > true_value) | (high < true_value)), np.median(high - low) / nominal_width


def simulate_dropout(Y, compute_log_odds, seed):
    X, rng = Y.copy(), default_rng(seed + 1)
    for k in range(1, Y.shape[1]):
        X[rng.random(len(Y)) < expit(compute_log_odds(Y[:, :k])), k:] = nan
    return X


class TestAssumptions:
    def test_missingness_that_depends_on_prediction_is_mar_by_default(self):
        Z = make_correlated_rows(20_000, 4, 0.5)
        X = mask_column(Z, default_rng(1).random(20_000) < expit(2 * Z[:, 1:].mean(axis=1) - 1))
        mar, adaptive = (DistributionFreeMean(at_random=flag).fit(X) for flag in (True, False))
        assert abs(mar.location_[0] - Z[:, 0].mean()) < 0.02 < 0.1 < adaptive.location_[0]
        slopes = RealizableRegression().fit(X[:, 1:], X[:, 0]).coef_
        assert_allclose(slopes, 0.25, atol=0.03)
        assert RealizableImputer().fit_transform(X)[:, 0].mean() == pytest.approx(0, abs=0.03)

    def test_summary_reports_self_masked_estimate(self):
        Z = make_correlated_rows(5000, 4, 0.5)
        is_missing = default_rng(1).random(5000) < expit(Z[:, 0])
        table = pd.DataFrame(mask_column(Z, is_missing), columns=list("abcd"))
        mar = DistributionFreeMean(self_masked=None).fit(table)
        mnar = DistributionFreeMean(self_masked=["a"]).fit(table)
        assert_array_equal(mar.location_, mnar.at_random_location_)
        assert f"self_masked=['a'] gives: a {mnar.location_[0]:.3f}." in mar.summary().notes[0]
        assert not mnar.summary().notes
        X, y = table[list("bcd")], table["a"]
        slope = RealizableRegression(self_masked=True).fit(X, y).coef_[0]
        note = RealizableRegression().fit(X, y).summary().notes[0]
        assert f"self_masked=True gives: b {slope:.3f}" in note
        specified = RealizableRegression(at_random=False, self_masked=False).fit(X, y)
        assert_array_equal(specified.coef_, specified.at_random_coef_)

    @pytest.mark.parametrize("self_masked", [None, [0]])
    def test_summary_rows_have_no_duplicate_numbers(self, self_masked):
        Z = 5 + make_correlated_rows(2000, 3, 0.5)
        X = mask_column(Z, default_rng(1).random(2000) < expit(Z[:, 0] - 6))
        summary = DistributionFreeMean(0.9, self_masked=self_masked).fit(X).summary()
        for line in repr(summary).splitlines()[2:5]:
            numbers = [token.strip("[],") for token in line.split() if "." in token]
            assert 4 <= len(numbers) == len(set(numbers))

    def test_one_shadow_variable_gives_calibrated_self_masked_estimate(self):
        errors, standard_errors = [], []
        for seed in range(60):
            Z = make_correlated_rows(2000, 2, 0.6, seed)
            X = mask_column(Z, default_rng(seed + 100).random(2000) < expit(1.2 * Z[:, 0] - 1))
            fitted = DistributionFreeMean(self_masked=[0]).fit(X)
            errors.append([fitted.location_[0], fitted.at_random_location_[0]])
            standard_errors.append(fitted.standard_error_[0])
        mnar_errors, mar_errors = np.transpose(errors)
        assert compute_rms(mnar_errors) < 0.25 * compute_rms(mar_errors)
        assert np.mean(standard_errors) == pytest.approx(compute_rms(mnar_errors), rel=0.25)
        margin = fitted.summary().to_dict()["estimate_high"][0] - mnar_errors[-1]
        assert margin == pytest.approx(1.96 * standard_errors[-1], rel=0.01)

    def test_uninformative_shadow_variable_retains_prior_variance(self):
        X = mask_column(make_correlated_rows(4000, 2, 0), default_rng(1).random(4000) < 0.3)
        assert DistributionFreeMean(self_masked=[0]).fit(X).standard_error_[0] > 0.2

    @pytest.mark.parametrize(
        ("params", "error", "message"),
        [
            ({"self_masked": [0]}, ValueError, "no shadow variable"),
            ({"self_masked": ["pay"]}, ValueError, "self_masked names 'pay'"),
            ({"self_masked": True}, TypeError, "labels or positions"),
            ({"at_random": "no"}, TypeError, "at_random must be True or False"),
        ],
    )
    @pytest.mark.parametrize("estimator_class", [DistributionFreeMean, RealizableImputer])
    def test_invalid_assumptions_raise(self, estimator_class, params, error, message):
        with pytest.raises(error, match=message):
            estimator_class(**params).fit(mask_entries(make_correlated_rows(100, 1, 0), 0.7))

    def test_concurrent_fits_preserve_warning_filters(self):
        X = mask_entries(make_correlated_rows(300, 3, 0.5), 0.8)
        expected = list(warnings.filters)
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(lambda _: RealizableImputer(at_random=False).fit(X), range(12)))
        assert warnings.filters == expected


class TestOutcomeAndPropensity:
    @pytest.mark.parametrize("missing_proportion", [0, 0.05])
    def test_predictor_constant_in_observed_rows_is_reported(self, missing_proportion):
        Z = make_correlated_rows(4000, 2, 0.6)
        is_missing = Z[:, 1] + default_rng(1).normal(size=4000) > 0
        indicator = mask_entries(1.0 * is_missing, 1 - missing_proportion)
        fitted = DistributionFreeMean().fit(np.c_[mask_column(Z, is_missing), indicator])
        assert fitted.location_[0] == pytest.approx(Z[:, 0].mean(), abs=0.06)
        assert (
            "of the missing values in 'x0' lie where no similar row" in fitted.summary().notes[-1]
        )

    @pytest.mark.parametrize(
        "compute_mean",
        [lambda a, b: a**2, lambda a, b: 2 * a * b, lambda a, b: 3.0 * (np.sin(4 * a) > 0)],
        ids=["square", "product", "piecewise_constant"],
    )
    def test_imputations_fit_nonlinear_mean(self, compute_mean):
        a, b, noise = default_rng(0).normal(size=(3, 3000))
        is_missing, expected = default_rng(1).random(3000) < 0.3, compute_mean(a, b)
        X = mask_column(np.c_[expected + noise, a, b], is_missing)
        actual = RealizableImputer().fit_transform(X)[:, 0]
        assert compute_rms((actual - expected)[is_missing]) < 0.65 * expected.std()

    def test_propensity_corrects_misspecified_outcome_regression(self):
        # All 16 predictors have nonlinear effects, and MAX_EXPANDED_FEATURES is 8.
        errors = []
        for seed in range(4):
            Z = default_rng(seed).normal(size=(15_000, 16))
            y = np.sum(Z, axis=1) ** 2 / 16
            is_missing = default_rng(seed + 9).random(15_000) < expit(Z.sum(axis=1) / 4)
            X = mask_column(np.c_[y, Z], is_missing)
            errors.append(DistributionFreeMean().fit(X).location_[0] - y.mean())
        assert abs(np.mean(errors)) < 0.05

    def test_missingness_in_both_tails_of_predictor_is_attributed_to_it(self):
        Z = default_rng(0).normal(size=(3000, 4))
        Z[:, 0] += abs(Z[:, 2])
        X = mask_column(Z, default_rng(1).random(3000) < expit(Z[:, 2] ** 2 - 2))
        fitted = DistributionFreeMean().fit(X)
        assert fitted.explained_by_[0] == "x2"
        assert fitted.location_[0] == pytest.approx(Z[:, 0].mean(), abs=0.04)

    def test_mcar_columns_of_wide_table_are_classified_as_mcar(self):
        X = mask_entries(default_rng(0).normal(size=(600, 120)), 0.7)
        assert DistributionFreeMean().fit(X).explained_by_.count("nothing") >= 114

    def test_mean_matches_em_under_nonmonotone_gaussian_missingness(self):
        Z = make_correlated_rows(2000, 3, 0.5)
        X = mask_entries(np.c_[Z, Z[:, 0] + 0.05 * default_rng(1).normal(size=2000)], 0.55)
        X = X[~np.isnan(X).all(axis=1)]
        expected = fit_gaussian(X, np.ones(len(X)), Gaussian(np.zeros(4), np.eye(4)), False)[0].mean
        actual = DistributionFreeMean().fit(X).location_
        assert abs(actual[0] - actual[3] - expected[0] + expected[3]) < 0.003
        assert_allclose(actual, expected, atol=0.005)

    def test_predictor_with_response_dependent_missingness_adds_no_bias(self):
        Z = make_correlated_rows(20_000, 2, 0.75)
        X = mask_column(Z, default_rng(1).random(20_000) < 0.3)
        is_missing = default_rng(2).random(20_000) < expit(2 * np.nan_to_num(X[:, 0]))
        X = mask_column(X, is_missing, column=1)
        assert_allclose(DistributionFreeMean().fit(X).location_, Z.mean(axis=0), atol=0.02)

    def test_predictor_constant_in_observed_rows_is_excluded_from_offset(self):
        Z = make_correlated_rows(3000, 4, 0.6)
        is_missing = default_rng(1).random(3000) < expit(Z[:, 1])
        X = np.c_[mask_column(Z, is_missing), is_missing * default_rng(2).integers(1, 4, 3000)]
        X[:, 2:4] = mask_entries(X[:, 2:4], 0.7)
        assert DistributionFreeMean().fit(X).location_[0] == pytest.approx(Z[:, 0].mean(), abs=0.08)

    @pytest.mark.parametrize("seed", range(3))
    def test_row_with_extreme_odds_has_bounded_influence(self, seed):
        Z = default_rng(seed).normal(size=(2000, 2))
        Z[:, 0] += Z[:, 1]
        X = mask_column(Z, default_rng(seed + 1).random(2000) < expit(4 * Z[:, 1] - 2))
        X[0] = 4.5, 2.5
        assert abs(DistributionFreeMean().fit(X).location_[0] - Z[:, 0].mean()) < 0.15

    def test_penalty_maximizes_marginal_likelihood(self):
        B = np.vstack([np.ones(400), default_rng(0).normal(size=(60, 400))])
        noise = default_rng(2).normal(size=400)
        for sd in (0.1, 0.5):
            y = default_rng(1).normal(0, sd, 60) @ B[1:] + noise
            penalties = choose_penalties(B @ B.T, (B @ y)[:, None], y @ y, [60])
            assert 0.4 < penalties[1] * sd**2 < 2.5
        assert choose_penalties(B @ B.T, (B @ noise)[:, None], noise @ noise, [60])[1] == np.inf

    def test_logistic_likelihood_for_rare_event_is_at_least_null_model(self):
        for seed in range(10):
            levels = default_rng(seed).choice(30, 2000, p=np.r_[[0.002] * 20, [0.096] * 10])
            indicators = levels == np.arange(30)[:, None]
            features = stats.zscore(1.0 * indicators[indicators.any(axis=1)], axis=1)
            B = np.vstack([np.ones(2000), features])
            is_event = (levels < 2) & (default_rng(seed + 99).random(2000) < 0.6)
            logits = fit_logistic(B, is_event, np.ones(2000), B @ B.T, [len(B) - 1]) @ B
            log_likelihood = stats.bernoulli.logpmf(is_event, expit(logits)).sum()
            assert log_likelihood >= stats.bernoulli.logpmf(is_event, is_event.mean()).sum()

    def test_logistic_coefficients_match_statsmodels(self):
        B = np.vstack([np.ones(20_000), default_rng(0).normal(size=(2, 20_000))])
        is_event = default_rng(1).random(20_000) < expit([-1, 1.5, -0.5] @ B)
        actual = fit_logistic(B, is_event, np.ones(20_000), B @ B.T, [2])
        assert_allclose(actual, sm.Logit(is_event, B.T).fit(disp=0).params, atol=0.01)


class TestDropout:
    def test_steps_follow_reverse_visit_order_for_permuted_columns(self):
        X = simulate_dropout(make_correlated_rows(1000, 4, 0.5), lambda Y: -1.5, 0)[:, [2, 0, 3, 1]]
        last_visit, first_visit = plan_dropout_steps(np.isnan(X).T, [np.array([2]), np.array([3])])
        assert [np.flatnonzero(step).tolist() for step in last_visit] == [[2], [0, 2], [0, 2, 3]]
        assert [np.flatnonzero(step).tolist() for step in first_visit] == [[0, 2, 3]]
        mcar_mask = np.isnan(mask_entries(make_correlated_rows(1000, 4, 0.5), 0.7)).T
        assert len(next(plan_dropout_steps(mcar_mask, [np.array([0])]))) == 1

    def test_mean_of_nonlinear_endpoint_is_unbiased(self):
        errors = []
        for seed in range(4):
            Y = default_rng(seed).normal(size=(15_000, 4)).cumsum(axis=1)
            X = simulate_dropout(Y, lambda Y: 0.5 * Y[:, -1] - 1.2, seed)
            X[:, 3] = X[:, 3] ** 2
            errors.append(DistributionFreeMean().fit(X).location_[3] - np.mean(Y[:, 3] ** 2))
        assert abs(np.mean(errors)) < 0.12

    def test_interval_covers_treatment_effect_on_binary_endpoint(self):
        fits, arm = [], np.arange(500) % 2
        for seed in range(80):
            Y = make_correlated_rows(500, 4, 0.6, seed)
            X = simulate_dropout(Y, lambda Y: np.where(arm, 1.5 * Y[:, -1] - 1.5, -2.5), seed)
            y = np.where(np.isnan(X[:, 3]), nan, Y[:, 3] > 0.8)
            fits.append(RealizableRegression().fit(np.c_[arm, Y[:, 0]], y, auxiliary=X[:, 1:3]))
        noncoverage, relative_width = compute_calibration(fits)
        assert noncoverage <= 0.1
        assert relative_width < 1.35


class TestStandardErrors:
    def test_self_masked_error_includes_misspecification_in_large_sample(self):
        Z = default_rng(0).normal(size=(30_000, 1)) + default_rng(1).normal(size=(30_000, 5))
        X = mask_column(Z, default_rng(2).random(30_000) < 0.8 * (Z[:, 0] > 0))
        fitted = DistributionFreeMean(self_masked=[0]).fit(X)
        shift = fitted.location_[0] - DistributionFreeMean().fit(X).location_[0]
        assert 0.05 < fitted.standard_error_[0] / shift < 0.1
        assert abs(fitted.location_[0] - Z[:, 0].mean()) < 2 * fitted.standard_error_[0]

    def test_error_without_overlap_matches_linear_extrapolation(self):
        Z = make_correlated_rows(2000, 2, 0.6)
        is_observed = Z[:, 1] < 0
        ols = sm.OLS(Z[is_observed, 0], sm.add_constant(Z[is_observed, 1])).fit()
        expected = np.hypot(ols.get_prediction([1, Z[:, 1].mean()]).se[0], 0.6 / 2000**0.5)
        fitted = DistributionFreeMean().fit(mask_column(Z, ~is_observed))
        assert fitted.standard_error_[0] == pytest.approx(expected, rel=0.1)
        assert fitted.summary().notes[0].startswith("100% of the missing values")

    def test_interval_covers_mean_with_many_predictors_and_few_rows(self):
        tables = (make_correlated_rows(90, 30, 0.3, seed) for seed in range(100))
        fits = [DistributionFreeMean().fit(mask_column(Z, Z[:, 1] + Z[:, 2] > 0.3)) for Z in tables]
        assert compute_calibration(fits)[0] <= 0.1

    def test_residuals_are_corrected_for_leverage(self):
        X = mask_column(make_correlated_rows(40, 2, 0), np.arange(40) >= 5)
        X[:, 1] = 1
        expected = np.nanstd(X[:, 0], ddof=1) / 5**0.5
        fitted = DistributionFreeMean().fit(X)
        assert fitted.standard_error_[0] == pytest.approx(expected, rel=0.02)
        low, high = fitted.confidence_interval(at_random=True)
        assert (high - low)[0] == pytest.approx(2 * 2.776 * expected, rel=0.02)

    def test_error_includes_variance_of_training_subsample(self):
        Z = make_correlated_rows(400_000, 2, 0.6)
        X = mask_column(Z, Z[:, 1] > 0)
        small, large = (DistributionFreeMean().fit(rows) for rows in (X[:40_000], X))
        assert 0.7 < large.standard_error_[0] / small.standard_error_[0] < 1.05

    def test_degrees_of_freedom_count_only_clusters_with_observed_values(self):
        groups = np.arange(800) // 20
        y = default_rng(0).normal(size=40)[groups] + default_rng(1).normal(size=800)
        y[groups >= 3] = nan
        expected = sm.OLS(y[:60], np.ones(60)).fit("pinv", "cluster", {"groups": groups[:60]}, True)
        for X in (y[:, None], np.c_[y, default_rng(2).normal(size=800)]):
            fitted = DistributionFreeMean().fit(X, groups=groups)
            actual = fitted.confidence_interval(at_random=True)
            assert_allclose(np.ptp(actual, axis=0)[0], np.ptp(expected.conf_int()), rtol=0.1)

    def test_interval_covers_effect_with_few_treated_clusters(self):
        groups = np.arange(300) // 10
        responses = [
            default_rng(seed).normal(size=30)[groups] + default_rng(seed + 500).normal(size=300)
            for seed in range(150)
        ]
        one_treated = RealizableRegression().fit((groups < 1)[:, None], responses[0], groups=groups)
        assert one_treated.standard_error_[0] == np.inf
        assert "not estimable" in repr(one_treated.summary())
        X = (groups < 3)[:, None]
        fits = [RealizableRegression().fit(X, y, groups=groups) for y in responses]
        assert compute_calibration(fits)[0] <= 0.07

    def test_interval_for_arms_without_events_matches_newcombe(self):
        arm = np.repeat([0, 1, 2], 100)
        y = 1.0 * (arm == 2) * (np.arange(300) % 2)
        fitted = RealizableRegression().fit(np.c_[arm == 1, arm == 2], y)
        # Newcombe's interval for 0 of 100 against 0 of 100 is [-0.037, 0.037].
        assert_allclose(np.array(fitted.confidence_interval())[:, 0], [-0.037, 0.037], rtol=0.06)

    def test_zero_weight_row_does_not_count_as_missing(self):
        X = np.r_[nan, default_rng(0).normal(size=200)][:, None]
        weighted = DistributionFreeMean(0.4).fit(X, sample_weight=np.arange(201) > 0)
        assert_allclose(weighted.bounds_, DistributionFreeMean(0.4).fit(X[1:]).bounds_)

    def test_mean_equals_regression_on_constant(self):
        Z = make_correlated_rows(900, 3, 0.5)
        X = mask_entries(Z, np.c_[expit(1 + Z[:, 1]), np.ones(900), np.full(900, 0.8)])
        weights = default_rng(0).uniform(1, 3, 900)
        design = {"sample_weight": weights, "groups": np.arange(900) // 15}
        mean = DistributionFreeMean().fit(X, **design)
        regression = RealizableRegression(fit_intercept=False)
        regression.fit(np.ones((900, 1)), X[:, 0], auxiliary=X[:, 1:], **design)
        assert_allclose(
            [regression.coef_[0], regression.standard_error_[0]],
            [mean.location_[0], mean.standard_error_[0]],
        )


@PROPERTY_SETTINGS
@given(SEEDS)
def test_fit_is_affine_and_permutation_equivariant_under_nonlinear_dropout(seed):
    rng, Y = default_rng(seed), make_correlated_rows(900, 5, 0.5, seed)
    Y[:, 3] += Y[:, 2] ** 2
    X = mask_entries(simulate_dropout(Y, lambda Y: Y[:, -1] - 2, seed), [1, 0.9, 0.9, 1, 1], seed)
    scale, order = rng.choice([-1, 1], 5) * 10.0 ** rng.integers(-8, 9, 5), rng.permutation(5)
    expected = DistributionFreeMean(self_masked=[4]).fit(X)
    actual = DistributionFreeMean(self_masked=[order.argmax()])
    actual.fit(((X + 50) * scale)[rng.permutation(900)][:, order])
    assert_allclose(actual.location_ / scale[order] - 50, expected.location_[order], atol=1e-5)
    assert_allclose(
        actual.standard_error_ / abs(scale[order]), expected.standard_error_[order], rtol=1e-4
    )
