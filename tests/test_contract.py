import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import make_selected_rows, make_threshold_mechanism
from sklearn import clone, config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import skrealizable as sr

PUBLIC_OBJECTS = [getattr(sr, name) for name in sr.__all__]
ESTIMATORS = [
    cls() for cls in PUBLIC_OBJECTS if isinstance(cls, type) and issubclass(cls, BaseEstimator)
]
CHECKED_ESTIMATORS = [*ESTIMATORS, sr.RobustMean(contamination=0.1)]
TRANSFORMERS = [estimator for estimator in ESTIMATORS if hasattr(estimator, "transform")]
FRAME = pd.DataFrame(
    make_selected_rows(20_000, 3, make_threshold_mechanism(0, 0.7))[0] + 5,
    columns=["age", "mass", "height"],
)

pytestmark = pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")


def make_four_stage_pipeline(**params):
    return make_pipeline(
        sr.ListDecodingWarmStart(epsilon=0.7, random_state=1),
        sr.TournamentSelector(epsilon=0.7, random_state=2),
        sr.HermiteSubspace(epsilon=0.7),
        sr.CoverBruteForce(epsilon=0.7),
        **params,
    )


@checks.parametrize_with_checks(CHECKED_ESTIMATORS)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_feature_names_are_checked_for_consistency(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
    ],
)
def test_output_feature_names_and_containers(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_explicit_pipeline_matches_realizable_gaussian_mean(output):
    with config_context(transform_output=output):
        pipeline = make_four_stage_pipeline().fit(FRAME)
        estimator = sr.RealizableGaussianMean(0.7).fit(FRAME)
        assert_allclose(sr.pipeline_location(pipeline), estimator.location_, atol=1e-4)
        assert pipeline.score(FRAME) == pytest.approx(estimator.score(FRAME), abs=1e-4)
    assert list(pipeline[:2].get_feature_names_out()) == list(FRAME)
    assert list(pipeline[:3].get_feature_names_out()) == ["hermitesubspace0"]
    assert [type(step) for step in estimator.pipeline_] == [type(step) for step in pipeline]


def test_pipeline_memory_caches_each_transformer(tmp_path):
    expected = sr.pipeline_location(make_four_stage_pipeline().fit(FRAME))
    for _ in range(2):
        cached = make_four_stage_pipeline(memory=str(tmp_path)).fit(FRAME)
        assert_array_equal(sr.pipeline_location(cached), expected)
    assert len(list(tmp_path.rglob("output.pkl"))) == 3


@pytest.mark.parametrize("make_random_state", [int, np.random.RandomState, np.random.default_rng])
def test_fit_is_reproducible_after_clone_and_pickle(make_random_state):
    estimator = sr.RealizableGaussianMean(random_state=make_random_state(3))
    first, second = clone(estimator).fit(FRAME), clone(estimator).fit(FRAME)
    second = pickle.loads(pickle.dumps(second))
    assert_array_equal(first.location_, second.location_)
    assert first.score(FRAME) == second.score(FRAME)


def test_score_with_metadata_routing():
    fitted, weights = sr.RealizableGaussianMean(0.7).fit(FRAME), np.arange(len(FRAME))
    expected = fitted.score(FRAME, sample_weight=weights)
    with config_context(enable_metadata_routing=True):
        assert fitted.fit(FRAME).score(FRAME, sample_weight=weights) == pytest.approx(expected)
