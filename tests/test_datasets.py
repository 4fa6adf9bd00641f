import numpy as np
import pytest
from numpy.testing import assert_allclose
from planted import compute_norm, compute_oracle_error
from scipy.spatial.distance import pdist
from scipy.stats import kurtosis

from skrealizable.datasets import load_nhanes_dxa, make_adversarial_mixture


@pytest.mark.parametrize("attack", ["clusters", "line", "noise", "min_weight"])
@pytest.mark.parametrize("shape", [(100, 1), (1234, 3), (20_000, 10)])
def test_adversarial_mixture_matches_returned_labels_and_means(attack, shape):
    X, labels, means = make_adversarial_mixture(*shape, attack=attack, random_state=0)
    assert X.shape == shape
    assert np.mean(labels < 0) == pytest.approx(0.555 if attack == "min_weight" else 0.12, abs=0.01)
    assert pdist(means).min() == pytest.approx(40)
    assert compute_oracle_error(X, labels, means) < 3 * (shape[1] / (0.02 * shape[0])) ** 0.5


def test_student_t_groups_and_line_attack_have_expected_moments():
    X, labels, means = make_adversarial_mixture(100_000, 8, attack="line", df=5, random_state=0)
    assert_allclose(X[labels == 0].var(axis=0), 1, atol=0.08)
    assert kurtosis(X[labels == 0]).min() > 2
    assert compute_norm(X[labels < 0].mean(axis=0) - means[-1]) == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize("params", [{"attack": "ring"}, {"df": 2}, {"n_samples": 99}])
def test_adversarial_mixture_raises_on_invalid_parameters(params):
    with pytest.raises(ValueError, match=f"{next(iter(params))} must be"):
        make_adversarial_mixture(**params)


def test_nhanes_fields_are_consistent():
    survey = load_nhanes_dxa()
    assert survey.complete.shape == (3212, 2)
    assert np.isfinite(survey.complete).all()
    assert_allclose(survey.data[~survey.missing], survey.complete[~survey.missing])
    assert np.isnan(survey.data[survey.missing]).all()
    assert "National Center for Health Statistics" in survey.DESCR
    assert_allclose(survey.complete, np.c_[np.log(survey.table["weight"]), survey.table["height"]])
    assert (survey.missing == np.isnan(survey.table["body_fat"])).all()
    assert np.unique(survey.table["age"]).tolist() == list(range(20, 60))
    assert survey.missing[survey.table["weight"] > 204].tolist() == [True, True]
