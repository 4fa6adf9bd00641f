"""scikit-learn's callbacks: progress bars, propagation and score monitoring."""

import numpy as np
import pytest
from planted import make_correlated_rows, make_selected_rows, make_threshold_mechanism
from sklearn import config_context
from sklearn.callback import AutoPropagatedCallbackMixin, FitCallback, ProgressBar, ScoringMonitor
from sklearn.metrics import get_scorer

import skrealizable as sr

Z = make_correlated_rows(60_000, 4, 0.5)


@pytest.mark.parametrize("cls", [getattr(sr, name) for name in sr.__all__ if name[0].isupper()])
def test_progress_bar_reaches_completion(cls, capsys):
    cls().set_callbacks(ProgressBar()).fit(Z, Z[:, 0])
    output = capsys.readouterr().out
    assert cls.__name__ in output
    assert "100%" in output


class RecordingCallback(AutoPropagatedCallbackMixin, FitCallback):
    def __init__(self):
        self.max_propagation_depth = None
        self.estimator_names = set()

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_end = setup

    def on_fit_task_begin(self, estimator, context):
        self.estimator_names.add(type(estimator).__name__)


@pytest.mark.parametrize(
    ("estimator", "expected_names"),
    [
        (sr.RealizableGaussianMean(), {"Pipeline", "TournamentSelector", "CoverBruteForce"}),
        (
            sr.ListDecodableMixture(list_learner=sr.ListDecodableMean(), refiner=sr.RobustMean()),
            {"ListDecodableMean", "RobustMean"},
        ),
        (sr.RealizableImputer(at_random=False), {"RealizableGaussianMean", "HermiteSubspace"}),
        (sr.TournamentSelector(sr.RobustMean()), {"RobustMean"}),
    ],
)
def test_callbacks_propagate_to_subestimators(estimator, expected_names):
    estimator.set_callbacks(callback := RecordingCallback()).fit(Z[:2000])
    assert expected_names <= callback.estimator_names


def test_scoring_monitor_logs_training_score():
    monitor = ScoringMonitor(scoring_train=lambda estimator, X, y: {"score": estimator.score(X)})
    X, _ = make_selected_rows(5000, 2, make_threshold_mechanism(0, 0.7))
    fitted = sr.RealizableGaussianMean(0.7, random_state=0).set_callbacks(monitor).fit(X, X)
    assert monitor.get_logs().train_scores[-1]["score"] == pytest.approx(fitted.score(X))


def make_heteroscedastic_regression():
    X = Z[:400, 1:]
    is_noisy = X[:, 1] > 0
    return X, X[:, 0] + Z[:400, 0] * np.where(is_noisy, 3, 0.3), np.where(is_noisy, 1.0, 20.0)


def test_scoring_monitor_receives_sample_weight():
    X, y, weights = make_heteroscedastic_regression()
    monitor = ScoringMonitor(scoring_train="r2")
    fitted = sr.RealizableRegression().set_callbacks(monitor).fit(X, y, weights)
    assert monitor.get_logs().train_scores[0]["r2"] == pytest.approx(fitted.score(X, y, weights))


def test_scoring_monitor_receives_routed_metadata():
    X, y, weights = make_heteroscedastic_regression()
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        monitor = ScoringMonitor(scoring_train=scorer)
        regression = sr.RealizableRegression().set_callbacks(monitor)
        regression.fit(X, y, weights, groups=np.arange(len(X)) // 4)
        with pytest.raises(TypeError, match="exposure"):
            regression.fit(X, y, exposure=weights)
    (record,) = monitor.get_logs().train_scores
    assert record["score"] == pytest.approx(regression.score(X, y, weights))


def test_scoring_monitor_receives_validation_data():
    X, y, _ = make_heteroscedastic_regression()
    with config_context(enable_metadata_routing=True):
        monitor = ScoringMonitor(scoring_val="r2")
        monitor.set_on_fit_task_end_request(X_val=True, y_val=True)
        regression = sr.RealizableRegression().set_callbacks(monitor)
        regression.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    (record,) = monitor.get_logs().val_scores
    assert record["r2"] == pytest.approx(regression.score(X[300:], y[300:]))
