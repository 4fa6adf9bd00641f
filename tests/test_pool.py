import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from skrealizable import pool

ESTIMATES = pd.DataFrame({"a": [1.0, 1.2, 1.4], "<b>": [10.0, 9, 14]})
VARIANCES = pd.DataFrame({"<b>": [4.0, 5, 6], "a": [0.04, 0.05, 0.03]})
EXPECTED = pool(ESTIMATES.to_numpy(), VARIANCES[["a", "<b>"]].to_numpy(), 50)
CONVERTERS = {
    "series": lambda frame: [row[:: (-1) ** k] for k, row in frame.iterrows()],
    "pandas": lambda frame: frame,
    "dicts": lambda frame: frame.to_dict("records"),
    "dict of lists": lambda frame: frame.to_dict("list"),
    "polars": pl.from_pandas,
}


@pytest.mark.parametrize("container", CONVERTERS)
def test_labels_are_aligned_and_preserved(container):
    convert = CONVERTERS[container]
    pooled = pool(convert(ESTIMATES), convert(VARIANCES), 50)
    assert isinstance(pooled.low, pd.Series if container in ("series", "pandas") else dict)
    pairs = zip([*pooled, pooled.p_value], [*EXPECTED, EXPECTED.p_value], strict=True)
    for actual, expected in pairs:
        assert_allclose([actual["a"], actual["<b>"]], expected)


def test_unlabeled_argument_is_aligned_by_position():
    pooled = pool(ESTIMATES, VARIANCES[["a", "<b>"]].to_numpy(), 50)
    assert_allclose(pooled.high[["a", "<b>"]], EXPECTED.high)


def test_series_is_scalar_estimand_and_result_unpacks_to_six_fields():
    estimate, standard_error, low, high, _, _ = pool(ESTIMATES["a"], VARIANCES["a"])
    assert_allclose([estimate, standard_error**2, low + high], [1.2, 0.04 * 7 / 3, 2.4])


def test_infinite_degrees_of_freedom_equal_default():
    assert_allclose(pool(ESTIMATES, VARIANCES, np.inf), pool(ESTIMATES, VARIANCES))


def test_p_value_is_two_sided_t_test():
    statistic = EXPECTED.estimate / EXPECTED.standard_error
    assert_allclose(EXPECTED.p_value, 2 * stats.t.sf(statistic, EXPECTED.degrees_of_freedom))
    assert pool([-2.0, -2.0], [1, 1]).p_value == pytest.approx(2 * stats.norm.sf(2))
    assert_allclose(pool([[0, 1], [0, 1]], np.zeros((2, 2))).p_value, [1, 0])


def test_unpickled_result_renders_as_text_html_and_dict():
    pooled = pickle.loads(pickle.dumps(pool(ESTIMATES, VARIANCES, confidence_level=0.9)))
    title, _, first_row, second_row = str(pooled).splitlines()
    assert "3 imputations, with 90% intervals" in title
    assert first_row.split()[:3] == ["a", "1.200", "0.306"]
    assert second_row.startswith("<b>")
    assert "<th>&lt;b&gt;</th>" in pooled._repr_html_()
    assert pd.DataFrame(pooled.to_dict())["quantity"].to_list() == ["a", "<b>"]
    assert " inf " in str(pool([2.0, 2.0], [1.0, 1.0]))


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        (ESTIMATES, VARIANCES[["a"]], r"variances\[0\] has the quantities \['a'\]"),
        ([{"a": 1}, {"b": 1}], [[1], [1]], r"estimates\[1\] has the quantities \['b'\]"),
        ([{"a": 1}, [1]], [[1], [1]], r"estimates\[1\]"),
        ([pd.Series([1, 2], ["a", "a"])] * 2, np.ones((2, 2)), r"estimates\[0\] has duplicate"),
        ([[1.0, 2.0], [1.1]], np.ones((2, 2)), "estimates must hold"),
        ([1, 2], [1, np.nan], "variances must hold a finite"),
        ([1, 2], [1, "x"], "variances must hold"),
        ([1, 2], [1, -1], "variances must not be negative"),
        (1.0, [1, 1], "estimates must have an entry"),
        ([1, 2], {"a": 1}, "variances must have an entry"),
        ([], [], "two or more"),
    ],
)
def test_error_message_names_invalid_argument(estimates, variances, message):
    with pytest.raises(ValueError, match=message):
        pool(estimates, variances)


@pytest.mark.parametrize("degrees_of_freedom", [0, -np.inf, np.nan, "9"])
def test_invalid_degrees_of_freedom_raises(degrees_of_freedom):
    with pytest.raises((TypeError, ValueError), match="degrees_of_freedom must"):
        pool([1, 2], [1, 1], degrees_of_freedom)
