import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import skrealizable as sr
from skrealizable.datasets import make_realizable

pytestmark = [
    pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning"),
    pytest.mark.filterwarnings("ignore::skrealizable.exceptions.AccuracyWarning"),
]


def make_stages():
    return [
        sr.ListDecodingWarmStart(random_state=0),
        sr.TournamentSelector(random_state=0),
        sr.HermiteSubspace(),
        sr.CoverBruteForce(),
    ]


def make_cv_results(params, split_scores):
    split_scores = np.array(split_scores, float)
    return {
        "params": params,
        "mean_test_score": split_scores.mean(axis=1),
        "std_test_score": split_scores.std(axis=1),
        **{f"split{k}_test_score": scores for k, scores in enumerate(split_scores.T)},
        **{f"split{k}_train_score": scores for k, scores in enumerate(split_scores.T)},
    }


def test_grid_gives_each_combination_to_all_stages():
    pipeline = make_pipeline(*make_stages())
    grid = sr.make_param_grid(pipeline, epsilon=np.array([0.2, 0.4]), delta=[0.1, None])
    combinations = set()
    for candidate in grid:
        pipeline.set_params(**{name: value for name, (value,) in candidate.items()})
        assert len({stage.epsilon for stage in pipeline}) == 1
        assert pipeline[2].delta == pipeline[3].delta
        combinations.add((pipeline[0].epsilon, pipeline[3].delta))
    assert len(grid) == 4
    assert combinations == {(0.2, 0.1), (0.2, None), (0.4, 0.1), (0.4, None)}


def test_grid_changes_contaminator_and_foreign_steps_only_by_full_name():
    inner = make_pipeline(sr.HermiteSubspace())
    pipeline = make_pipeline(sr.RealizableContaminator(), inner, SVR())
    assert sr.make_param_grid(pipeline, epsilon=[0.3], svr__epsilon=[2]) == [
        {"pipeline__hermitesubspace__epsilon": [0.3], "svr__epsilon": [2]}
    ]


def test_grid_for_single_estimator_keeps_names():
    grid = sr.make_param_grid(sr.RealizableGaussianMean(), epsilon=[0.3, 0.5])
    assert grid == [{"epsilon": [0.3]}, {"epsilon": [0.5]}]


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"epsilons": [0.3]}, ValueError, "No stage.*'epsilons'"),
        ({"covariance": [4.0]}, ValueError, "'hermitesubspace__covariance'"),
        ({"epsilon": 0.3}, TypeError, "'epsilon' needs to be a list"),
        ({"delta": []}, ValueError, "'delta'.*non-empty"),
    ],
)
def test_invalid_grid_raises(values, error, message):
    with pytest.raises(error, match=message):
        sr.make_param_grid(make_pipeline(*make_stages()), **values)


@pytest.mark.parametrize(("deficit", "expected"), [(0.57, 1), (0.58, 0)])
def test_conservative_selection_allows_one_standard_error(deficit, expected):
    best_scores = np.array([1.0, 2.0, 3.0])  # The standard error is 1 / sqrt(3) = 0.577.
    params = [{"epsilon": 0.3}, {"epsilon": 0.5}, {"epsilon": 0.7}]
    results = make_cv_results(params, [best_scores, best_scores - deficit, [np.nan] * 3])
    assert sr.select_conservative(results) == expected


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        ({"epsilon": 0.3, "delta": 0.1}, {"epsilon": 0.5, "delta": 1.0}),
        ({"epsilon": 0.5, "delta": 0.3}, {"epsilon": 0.5, "delta": 0.1}),
        ({"epsilon": 0.5, "delta": 0.1}, {"epsilon": 0.5, "delta": None}),
        ({"epsilon": None}, {"epsilon": 0.1}),
        ({"a__epsilon": 0.3, "b__epsilon": 0.3}, {"a__epsilon": 0.5, "b__epsilon": 0.5}),
        ({"epsilon": {"x": 0.2, "y": 0.5}}, {"epsilon": [0.4, 0.5]}),
    ],
)
def test_conservative_selection_prefers_large_epsilon_then_small_delta(other, expected):
    results = make_cv_results([other, expected], [[1, 2, 3], [1, 2, 2.5]])
    assert sr.select_conservative(results) == 1


def test_conservative_selection_breaks_ties_by_score():
    params = [{"degree": 4}, {"degree": 6}, {"degree": 8}]
    assert sr.select_conservative(make_cv_results(params, [[0, 2], [0, 3], [0, 1]])) == 1


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"mean_test_loss": [1.0]}, "single metric"),
        (make_cv_results([{}], [[np.nan, 1]]), "No candidate"),
    ],
)
def test_conservative_selection_without_scores_raises(results, message):
    with pytest.raises(ValueError, match=message):
        sr.select_conservative(results)


def test_interval_covers_after_conservative_search_and_not_after_best_score():
    X, mean = make_realizable(60_000, 1, epsilon=0.7, mechanism="logistic", random_state=0)
    estimator, grid = sr.RealizableGaussianMean(random_state=0), {"epsilon": [0.4, 0.55, 0.7]}
    is_covered = []
    for refit in (True, sr.select_conservative):
        search = GridSearchCV(estimator, grid, cv=3, refit=refit).fit(X)
        low, high = search.best_estimator_.confidence_interval()
        is_covered.append(bool(low[0] <= mean[0] <= high[0]))
    assert is_covered == [False, True]


def test_search_over_pipeline_equals_search_over_estimator():
    X, _ = make_realizable(10_000, 2, epsilon=0.6, mean=[5, -5], random_state=0)
    values = {"epsilon": [0.4, 0.6], "delta": [0.3, 1.0]}
    searches = [
        GridSearchCV(model, sr.make_param_grid(model, **values), cv=2, refit=sr.select_conservative)
        for model in (make_pipeline(*make_stages()), sr.RealizableGaussianMean(random_state=0))
    ]
    actual, expected = (search.fit(X) for search in searches)
    assert actual.best_index_ == expected.best_index_
    assert_allclose(sr.pipeline_location(actual), expected.best_estimator_.location_, atol=1e-3)
    assert_array_equal(sr.pipeline_location(expected), expected.best_estimator_.location_)


def test_location_of_search_inside_pipeline_has_input_units():
    X = np.random.default_rng(0).normal([100, -3], [10, 0.1], (500, 2))
    search = GridSearchCV(sr.CoverBruteForce(), {"epsilon": [0.1]}, cv=2)
    pipeline = make_pipeline(StandardScaler(), search).fit(X)
    assert_allclose(sr.pipeline_location(pipeline), X.mean(axis=0))


def test_location_of_search_needs_fit_and_refit():
    search = GridSearchCV(sr.CoverBruteForce(), {"epsilon": [0.1]}, cv=2, refit=False)
    with pytest.raises(NotFittedError):
        sr.pipeline_location(search)
    with pytest.raises(ValueError, match="refit=False"):
        sr.pipeline_location(search.fit(np.random.default_rng(0).normal(size=(100, 1))))
