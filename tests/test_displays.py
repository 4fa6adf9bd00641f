import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from planted import (
    drop_incomplete_rows,
    make_collinear_groups,
    make_correlated_rows,
    make_orthant_selected_rows,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)
from scipy.special import expit
from sklearn.exceptions import NotFittedError

import skrealizable as sr
from skrealizable import plot

NAME = r"cost in $\oops$"
TABLE = pd.DataFrame(
    make_selected_rows(50_000, 1, make_threshold_mechanism(1, 0.6))[0], columns=[NAME]
)


@pytest.mark.parametrize("cls", [sr.RealizableGaussianMean, sr.DistributionFreeMean])
def test_sensitivity_curve_matches_estimator(cls):
    fitted = cls(0.6).fit(TABLE)
    display = plot.SensitivityDisplay.from_estimator(fitted, NAME, value=0.05, label=NAME)
    display.figure_.canvas.draw()
    epsilon, low = display.ax_.lines[0].get_data()
    assert_allclose(low, fitted.sensitivity(epsilon).low[:, 0], equal_nan=False)
    assert_allclose(display.ax_.lines[-1].get_xydata(), [[fitted.tipping_point(0.05)[0], 0.05]])
    assert display.ax_.get_ylabel() == f"mean of {NAME}"


def test_sensitivity_of_coefficient_preserves_existing_legend_entries():
    Z = make_correlated_rows(500, 2, 0.5)
    fitted = sr.RealizableRegression().fit(Z[:, :1], mask_entries(Z[:, 1], 0.8))
    _, ax = plt.subplots()
    ax.axhline(0.5, label=r"$\beta$")
    plot.SensitivityDisplay.from_estimator(fitted, value=0, label=NAME, ax=ax).figure_.canvas.draw()
    assert ax.get_ylabel() == "coefficient of x0"
    assert ax.get_legend().get_texts()[0].get_parse_math()


@pytest.mark.parametrize("table", [TABLE, TABLE.dropna()], ids=["nan", "dropped"])
def test_selection_display_recovers_threshold_mechanism(table):
    display = plot.SelectionDisplay.from_estimator(sr.RealizableGaussianMean(0.6).fit(table))
    display.figure_.canvas.draw()
    x, probability = display.ax_[1].lines[0].get_data()
    below, above = np.interp([0.6, 1.4], x, probability)
    assert below / above == pytest.approx(0.4, abs=0.1)
    assert 0.38 < below < above < 1
    assert display.counts.sum() == len(drop_incomplete_rows(TABLE.to_numpy()))


def test_spectrum_bars_match_singular_values():
    X, _ = make_orthant_selected_rows(50_000, 4, 2)
    fitted = sr.RealizableGaussianMean(0.8, random_state=0).fit(X)
    display, subspace = plot.HermiteSpectrumDisplay.from_estimator(fitted), fitted.pipeline_[2]
    heights = np.array([bars.datavalues for bars in display.ax_.containers])
    assert_allclose(heights[:, -1], subspace.singular_values_)
    assert_allclose(np.linalg.norm(heights[:, :-1], axis=1), heights[:, -1], rtol=0.02)


@pytest.mark.parametrize("d", [1, 2, 10])
def test_mixture_display_preserves_separation_and_weights(d):
    complete, _, _ = make_collinear_groups(d, 12, [600, 400])
    X = pd.DataFrame(mask_entries(complete, 0.97)).add_prefix(NAME)
    display = plot.MixtureDisplay.from_estimator(sr.ListDecodableMixture(random_state=0).fit(X), X)
    display.figure_.canvas.draw()
    assert np.linalg.norm(display.means[0] - display.means[1]) == pytest.approx(12, rel=0.06)
    assert [round(float(text.get_text()[:-1]), -1) for text in display.ax_.texts] == [60, 40]


def test_weight_labels_of_close_means_do_not_overlap():
    means = np.r_[np.random.default_rng(0).normal(0, 0.05, (5, 2)), [[9, 9]]]
    display = plot.MixtureDisplay(means, np.arange(6), means, np.full(6, 0.15), ("x", "y")).plot()
    display.figure_.canvas.draw()
    boxes = [text.get_bbox_patch().get_window_extent() for text in display.ax_.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 6


def test_wrong_or_unfitted_estimator_raises():
    with pytest.raises(TypeError, match="must be a fitted RealizableGaussianMean; got Distr"):
        plot.SelectionDisplay.from_estimator(sr.DistributionFreeMean())
    with pytest.raises(NotFittedError):
        plot.HermiteSpectrumDisplay.from_estimator(sr.HermiteSubspace())


@pytest.mark.parametrize(
    ("selection_column", "expected", "expected_label"),
    [(0, "itself", "MNAR (self-masking)"), (2, NAME + "2", f"MAR ({NAME}2)")],
)
def test_missingness_display_ranks_true_mechanism_first(selection_column, expected, expected_label):
    Z = make_correlated_rows(5000, 4, 0.5)
    probabilities = np.c_[expit(1 + Z[:, selection_column]), np.ones((5000, 3))]
    X = pd.DataFrame(mask_entries(Z, probabilities)).add_prefix(NAME)
    fitted = sr.DistributionFreeMean().fit(X)
    display = plot.MissingnessDisplay.from_estimator(fitted)
    display.figure_.canvas.draw()
    assert display.ax_.get_yticklabels()[0].get_text() == expected_label
    assert display.explanations[display.support.argmax()] == expected == fitted.explained_by_[0]
    with pytest.raises(ValueError, match="no evidence on the missingness mechanism"):
        plot.MissingnessDisplay.from_estimator(fitted, NAME + "1")


@pytest.mark.parametrize(
    ("outlier", "count"), [(9999, 5), (1e12, 1), (-999, 1500), ([-1e4, 1e4], 2)]
)
def test_histogram_range_excludes_outliers(outlier, count):
    x = np.random.default_rng(0).gamma(3, size=(5000, 1))
    x[:count, 0] = outlier
    display = plot.SelectionDisplay.from_estimator(sr.RealizableGaussianMean().fit(x))
    assert np.count_nonzero(display.counts > 0.01 * display.counts.sum()) >= 12
    assert_allclose(display.counts, np.histogram(x, display.edges)[0], atol=2)
    assert count <= display.n_beyond == 5000 - display.counts.sum() <= count + 3
    assert f"{display.n_beyond:,}" in display.ax_[0].get_legend().get_texts()[0].get_text()
