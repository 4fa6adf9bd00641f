"""Frames with categorical, identifier and date columns, through the public estimators."""

from decimal import Decimal
from uuid import UUID

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.random import default_rng
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import skrealizable as sr
from skrealizable._data.frames import MAX_PYTHON_LOOP_ROWS
from skrealizable.exceptions import ModelCheckWarning

nan = np.nan


def make_staff_tables(n=3000, seed=0):
    """Return a complete table, and a copy whose pay is missing by site and whose grade by age."""
    rng = default_rng(seed)
    complete = pd.DataFrame(
        {"age": rng.uniform(20, 60, n), "site": rng.choice(["a", "b", "c", "d"], n)}
    )
    complete["grade"] = np.array(["low", "mid", "top"])[
        np.digitize(rng.normal(complete["age"], 5), [35, 52])
    ]
    complete["pay"] = complete["age"] + 15 * complete["site"].isin(["b", "d"]) + rng.normal(0, 4, n)
    table = complete.copy()
    table.loc[complete["site"].isin(["b", "d"]) & (rng.random(n) < 0.6), "pay"] = nan
    table.loc[rng.random(n) < expit((complete["age"] - 50) / 8), "grade"] = None
    return complete, table


COMPLETE, TABLE = make_staff_tables()
PROPORTIONS = COMPLETE["grade"].value_counts(normalize=True).sort_index().to_numpy()


def test_categorical_column_is_a_predictor_and_has_proportions():
    fitted = sr.DistributionFreeMean().fit(TABLE)
    names = list(fitted.get_feature_names_out())
    assert names == [
        "age",
        *(f"site={k}" for k in "abcd"),
        "grade=low",
        "grade=mid",
        "grade=top",
        "pay",
    ]
    assert fitted.explained_by_[8] == "site"
    assert fitted.location_[8] == pytest.approx(COMPLETE["pay"].mean(), abs=0.2)
    assert fitted.location_[5:8].sum() == pytest.approx(1, abs=1e-12)
    assert_allclose(fitted.location_[5:8], PROPORTIONS, atol=0.015)
    counts = TABLE["grade"].value_counts().sort_index().to_numpy() / len(TABLE)
    assert_allclose(np.array(fitted.bounds_)[:, 5:8], [counts, counts + 1 - counts.sum()])
    low, high = fitted.confidence_interval(
        contrast={"grade=top": 1, "grade=low": -1}, at_random=True
    )
    assert low < PROPORTIONS[2] - PROPORTIONS[0] < high


def test_epsilon_and_self_masked_accept_categorical_column():
    is_missing = default_rng(1).random(len(COMPLETE)) < COMPLETE["grade"].map(
        {"low": 0.1, "mid": 0.2, "top": 0.55}
    )
    table = COMPLETE.assign(grade=COMPLETE["grade"].mask(is_missing))
    fitted = sr.DistributionFreeMean({"grade": 0.7}, self_masked=["grade"]).fit(table)
    assert_array_equal(fitted.epsilon_, [1] * 5 + [0.7] * 3 + [1])
    assert fitted.location_[5:8].sum() == pytest.approx(1)
    errors = abs(np.array([fitted.location_, fitted.at_random_location_])[:, 7] - PROPORTIONS[2])
    assert errors[0] < 0.012 < 0.025 < errors[1]
    imputed = next(
        sr.multiple_imputations(
            table, 2, imputer=sr.RealizableImputer(self_masked=["grade"]), random_state=0
        )
    )
    assert np.mean(imputed["grade"] == "top") == pytest.approx(PROPORTIONS[2], abs=0.02)


def test_pandas_polars_and_dask_agree():
    tables = TABLE, pl.from_pandas(TABLE), dd.from_pandas(TABLE, npartitions=3)
    first, *other_fits = (sr.DistributionFreeMean().fit(X) for X in tables)
    for fitted in other_fits:
        assert_allclose(
            [fitted.location_, fitted.standard_error_], [first.location_, first.standard_error_]
        )


def test_identifiers_and_dates_are_listed_and_passed_through():
    extra_columns = {
        "name": [f"p{k}" for k in range(3000)],
        "hired": pd.date_range("2001", periods=3000),
    }
    table = TABLE.assign(**extra_columns)
    fitted = sr.DistributionFreeMean().fit(table)
    assert_array_equal(fitted.location_, sr.DistributionFreeMean().fit(TABLE).location_)
    assert "Not modeled: 'name' (identifiers or free text), 'hired'" in repr(fitted.summary())
    table.loc[0, "hired"] = None
    with pytest.warns(ModelCheckWarning, match="missing values in column 'hired' are not imputed"):
        imputed = sr.RealizableImputer().set_output(transform="pandas").fit_transform(table)
    pd.testing.assert_frame_equal(imputed[list(extra_columns)], table[list(extra_columns)])


def test_categorical_predictor_matches_statsmodels():
    fitted = sr.RealizableRegression().fit(COMPLETE[["site", "age"]], COMPLETE["pay"])
    expected = smf.ols("pay ~ site + age", COMPLETE).fit(cov_type="HC1")
    assert list(fitted.get_feature_names_out()) == ["site=b", "site=c", "site=d", "age"]
    assert_allclose(fitted.coef_, expected.params[1:])
    assert_allclose(fitted.standard_error_, np.roll(expected.bse, -1))
    assert_allclose(fitted.predict(COMPLETE[["site", "age"]][:2]), expected.predict(COMPLETE[:2]))
    with pytest.raises(ValueError, match="'site' has the level 'z'"):
        fitted.predict(COMPLETE[["site", "age"]][:1].assign(site="z"))


def test_auxiliary_accepts_categorical_columns():
    fitted = sr.RealizableRegression().fit(
        TABLE[["age"]], TABLE["pay"], auxiliary=TABLE[["site", "grade"]]
    )
    assert fitted.explained_by_ == "site"
    assert fitted.intercept_ == pytest.approx(7.5, abs=1)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_imputation_preserves_dtypes_and_observed_values(library):
    table = TABLE[:400].assign(
        key=np.arange(400) + 2**60,
        code=pd.Categorical(default_rng(1).choice(["01", "1", "10", None], 400)),
        visits=pd.array(default_rng(2).choice([0, 1, 5, None], 400), "Int64"),
        weight=pd.Series(default_rng(3).normal(size=400), dtype="float32").mask(lambda x: x > 1),
    )
    X = table.set_axis(np.arange(400)[::-1]) if library == "pandas" else pl.from_pandas(table)
    single_imputation = sr.RealizableImputer().set_output(transform=library).fit_transform(X)
    for imputed in (single_imputation, next(sr.multiple_imputations(X, 2, random_state=0))):
        assert list(imputed.dtypes) == list(X.dtypes)
        if library == "pandas":
            assert imputed.notna().all(axis=None)
            pd.testing.assert_frame_equal(imputed.where(X.notna()), X.where(X.notna()))
        else:
            assert not imputed.null_count().to_numpy().any()
            assert imputed["key"].equals(X["key"])


def test_imputed_integer_items_sum_to_total():
    items = default_rng(0).poisson(6, (600, 3))
    table = pd.DataFrame(np.c_[items, items.sum(axis=1)]).astype("Int64")
    table = table.mask(default_rng(1).random(table.shape) < 0.2)
    imputed = sr.RealizableImputer().set_output(transform="pandas").fit_transform(table)
    assert (imputed[[0, 1, 2]].sum(axis=1) == imputed[3]).all()


def test_category_is_imputed_from_non_monotonic_integer_code():
    month = default_rng(0).integers(12, size=1500)
    table = pd.DataFrame({"month": month, "name": np.array(list("qwertyuiopas"))[month]})
    is_missing = default_rng(1).random(1500) < 0.2
    imputed = sr.RealizableImputer().fit_transform(
        table.assign(name=table["name"].mask(is_missing))
    )
    assert np.mean(imputed[is_missing, 1] == table["name"][is_missing]) > 0.9


def test_unknown_level_is_preserved():
    imputer = sr.RealizableImputer().set_output(transform="pandas").fit(TABLE)
    row = imputer.transform(TABLE[:1].assign(age=40.0, site="z", grade="mid", pay=nan)).iloc[0]
    assert row["site"] == "z"
    assert row["pay"] == pytest.approx(47.5, abs=4)


@pytest.mark.parametrize("cls", [sr.DistributionFreeMean, sr.RealizableImputer])
def test_non_numeric_value_among_numerals_warns(cls):
    table = TABLE[:300].assign(
        lead=["<0.5", *map(str, default_rng(0).lognormal(size=299).round(2))]
    )
    with pytest.warns(ModelCheckWarning, match="'lead' contains text among numbers: '<0.5'"):
        cls().fit(table)


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "strata", "auxiliary"])
def test_series_with_permuted_index_raises(name):
    arguments = {"y": TABLE["pay"], name: TABLE["age"][::-1]}
    with pytest.raises(ValueError, match=f"{name} has the index of X in another order"):
        sr.RealizableRegression().fit(TABLE[["age"]], **arguments)


def test_row_mask_with_permuted_index_raises():
    rows = (TABLE["site"] == "a")[::-1]
    with pytest.raises(ValueError, match="rows has the index"):
        sr.RealizableRegression().fit(TABLE[["age"]], TABLE["pay"]).shifted(1, rows)
    with pytest.raises(ValueError, match="rows has the index"):
        sr.DistributionFreeMean().fit(TABLE).subgroup(rows)


@pytest.mark.parametrize("container", [list, lambda labels: np.array(labels, object), pd.Series])
def test_nan_cluster_label_raises(container):
    with pytest.raises(ValueError, match="groups has missing labels"):
        sr.DistributionFreeMean().fit([[1.0], [2], [3]], groups=container(["a", nan, "b"]))


@pytest.mark.parametrize("template", ["\N{MINUS SIGN}{}", "({})", "{}-", "${}", "{}%"])
def test_spreadsheet_formatted_numbers_warn(template):
    amounts = [template.format(k + 0.5) if k % 2 else str(k) for k in range(80)]
    with pytest.warns(UserWarning, match="'amount' contains text among numbers"):
        sr.DistributionFreeMean().fit(pd.DataFrame({"amount": amounts, "x": np.arange(80.0)}))


# Each converts a pandas frame with NumPy dtypes.
FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "arrow batch": pa.RecordBatch.from_pandas,
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}
for_each_frame_converter = pytest.mark.parametrize(
    "convert", FRAME_CONVERTERS.values(), ids=FRAME_CONVERTERS
)


@for_each_frame_converter
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("extra_columns", [{}, {"site": "a"}], ids=["numeric", "mixed"])
def test_subgroup_and_summary_compare_in_column_dtype(convert, dtype, extra_columns):
    doses = np.tile([0.1, 0.7, 2.3], 20).astype(dtype)
    table = pd.DataFrame({"x": np.arange(60.0), "dose": doses, **extra_columns})
    fitted = sr.DistributionFreeMean().fit(convert(table))
    assert fitted.subgroup({"dose": 0.1}).location_[0] == pytest.approx(28.5)
    assert fitted.subgroup({"dose": [0.7, 2.3]}).location_[0] == pytest.approx(30)
    assert list(fitted.summary(by="dose").blocks) == [0.1, 0.7, 2.3]


@pytest.mark.parametrize(
    "table",
    [
        np.float16([[0.1, 1], [0.7, 5]] * 10),
        np.float32([[0.1, 1], [0.7, 5]] * 10),
        pd.DataFrame({0: pd.Categorical(np.float32([0.1, 0.7] * 10)), 1: [1, 5] * 10}),
        pa.table({"a": [Decimal("0.1"), Decimal("0.7")] * 10, "b": [1, 5] * 10}),
    ],
    ids=["float16", "float32", "category", "decimal"],
)
def test_subgroup_compares_in_array_category_and_decimal_dtype(table):
    fitted = sr.DistributionFreeMean().fit(table)
    assert fitted.subgroup({0: 0.7}).location_[1] == pytest.approx(5)
    assert list(fitted.summary(by=0).blocks) == [0.1, 0.7]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_value_equal_to_detection_limit_in_column_dtype_is_accepted(dtype):
    lead = default_rng(0).normal(1, 0.3, 400).round(1)
    table = pd.DataFrame({"lead": np.where(lead < 0.9, nan, lead).astype(dtype), "site": "a"})
    assert float(table["lead"].min()) < 0.9
    imputer = sr.RealizableImputer(detection_limit={"lead": 0.9}).set_output(transform="pandas")
    imputed = imputer.fit_transform(table)["lead"]
    assert imputed.dtype == dtype
    assert (imputed[lead < 0.9] <= dtype(0.9)).all()
    with pytest.raises(ValueError, match="under its detection_limit"):
        imputer.set_params(detection_limit={"lead": 0.91}).fit(table)


@for_each_frame_converter
def test_boolean_column_has_unit_range(convert):
    table = pd.DataFrame({"event": pd.array([True] * 2 + [False] * 178 + [None] * 20)})
    fitted = sr.DistributionFreeMean().fit(convert(table))
    assert_allclose(np.ravel(fitted.bounds_), [0.01, 0.11])
    assert fitted.confidence_interval(at_random=True)[0] >= 0
    fitted = sr.DistributionFreeMean(value_range=(18, 99)).fit(convert(table.assign(age=30)))
    assert_allclose(np.array(fitted.bounds_)[:, 0], [0.01, 0.11])


@pytest.mark.parametrize(
    "wrap", [lambda X: X, lambda X: X.tolist(), lambda X: da.from_array(X, 50)]
)
def test_masked_boolean_array_has_unit_range(wrap):
    rows = np.arange(200)[:, None]
    fitted = sr.DistributionFreeMean().fit(wrap(np.ma.array(rows < 2, mask=rows >= 180)))
    assert_allclose(np.ravel(fitted.bounds_), [0.01, 0.11])


@pytest.mark.parametrize(
    "array",
    [
        pa.array([UUID(int=k % 2).bytes for k in range(20)], pa.uuid()),
        pa.array(["{}", "[1]"] * 10, pa.json_()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((20, 2, 2))),
        pa.array([b"ab", None] * 10, pa.binary(2)),
    ],
    ids=lambda array: str(array.type),
)
def test_extension_column_is_excluded_and_passed_through(array):
    table = pa.table({"id": array.take([0] * 20), "x": [1.0, 3.0, None, 2.0] * 5})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    for X in (table, frame):
        fitted = sr.DistributionFreeMean().fit(X)
        assert_allclose(fitted.location_, [2])
        assert "'id' (values of an unsupported dtype)" in repr(fitted.summary())
    imputed = sr.RealizableImputer().set_output(transform="pandas").fit_transform(frame)
    assert pa.array(imputed["id"]).equals(pa.array(frame["id"]))


@pytest.mark.parametrize("dtype", [None, "category"])
def test_period_column_is_excluded(dtype):
    months = pd.Series(pd.period_range("2020", periods=2, freq="M").repeat(10), dtype=dtype)
    fitted = sr.DistributionFreeMean().fit(pd.DataFrame({"month": months, "x": range(20)}))
    assert "'month' (dates or durations)" in repr(fitted.summary())


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_sparse_columns_equal_dense_columns(dtype):
    sparse, dense = (
        pd.get_dummies(TABLE["site"][:300], sparse=is_sparse, drop_first=True, dtype=dtype)
        for is_sparse in (True, False)
    )
    age, pay = TABLE[["age"]][:300], TABLE["pay"][:300]
    for compute_result in (
        lambda X: sr.RealizableRegression().fit(X, pay).predict(X),
        lambda X: sr.RealizableRegression().fit(age, pay, auxiliary=X).coef_,
        lambda X: sr.DistributionFreeMean().fit(X).location_,
        lambda X: sr.RealizableGaussianMean().fit(X).location_,
        lambda X: sr.DistributionFreeMean().fit(X.assign(pay=pay)).location_,
        lambda X: sr.RealizableImputer(random_state=0).fit_transform(X.assign(pay=pay)),
    ):
        assert_allclose(compute_result(sparse), compute_result(dense))


@for_each_frame_converter
@pytest.mark.parametrize(
    ("level", "message"),
    [
        ("cafe\u0301", r"'city' has levels that differ only in .*Unicode.*'cafe\\u0301'"),
        ("\uff43af\u00e9", "'city' has levels that differ only in .*Unicode"),
        ("", "'city' has an empty or blank string as a level: ''"),
        (" \t", "'city' has an empty or blank string"),
    ],
)
def test_ambiguous_level_warns_and_is_preserved(convert, level, message):
    table = pd.DataFrame({"city": ["caf\u00e9", level, "bar", "bar"] * 10})
    with pytest.warns(ModelCheckWarning, match=message):
        fitted = sr.DistributionFreeMean().fit(convert(table))
    proportions = dict(zip(fitted.get_feature_names_out(), fitted.location_, strict=True))
    assert proportions == pytest.approx(
        {"city=bar": 0.5, "city=caf\u00e9": 0.25, f"city={level}": 0.25}
    )


@for_each_frame_converter
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_matches_level_with_equal_number(convert, dtype):
    costs = np.repeat([10, 20, 30, 40], 100) + default_rng(0).normal(0, 0.1, 400)
    table = pd.DataFrame({"dose": np.repeat(["0", "0.10", "2", "3+"], 100), "cost": costs})
    rows = pd.DataFrame({"dose": np.array([0, 0.1, 2, nan], dtype), "cost": [nan, nan, nan, 40]})
    imputed = sr.RealizableImputer().fit(table).transform(convert(rows))
    assert_allclose(imputed[:, 1].astype(float), [10, 20, 30, 40], atol=0.5)
    assert imputed[3, 0] == "3+"
    regression = sr.RealizableRegression().fit(table[["dose"]], costs)
    assert_allclose(regression.predict(convert(rows[["dose"]][:3])), [10, 20, 30], atol=0.1)
    subgroup = sr.DistributionFreeMean().fit(convert(table)).subgroup({"dose": 2.0})
    assert subgroup.location_[-1] == pytest.approx(30, abs=0.1)


def test_distinct_numerals_are_distinct_levels():
    fitted = sr.DistributionFreeMean().fit(
        pd.DataFrame({"x": [1, 2, 3] * 5, "code": ["01", "1", "a"] * 5})
    )
    assert fitted.subgroup({"code": 1.0}).location_[0] == pytest.approx(2)
    with pytest.raises(ValueError, match=r"rows requests \['1.0'\]"):
        fitted.subgroup({"code": "1.0"})


def test_float_and_numeral_in_one_column_are_one_level():
    with pytest.warns(ModelCheckWarning, match="text among numbers"):
        fitted = sr.DistributionFreeMean().fit([[0.0], ["0"], ["3+"], ["0"]] * 5)
    assert list(fitted.get_feature_names_out()) == ["x0=0", "x0=3+"]
    assert_allclose(fitted.location_, [0.75, 0.25])


STRING_FRAME_FACTORIES = {
    "pandas": lambda values: pd.DataFrame({"k": values}),
    "category": lambda values: pd.DataFrame({"k": values}, dtype="category"),
    "ordered": lambda values: pd.DataFrame({"k": pd.Categorical(values, ordered=True)}),
    "arrow-backed": lambda values: pd.DataFrame({"k": values}, dtype=pd.ArrowDtype(pa.string())),
    "polars": lambda values: pl.DataFrame({"k": values}),
    "polars categorical": lambda values: pl.DataFrame({"k": values}, {"k": pl.Categorical}),
    "polars enum": lambda values: pl.DataFrame({"k": values}, {"k": pl.Enum(["a", "b"])}),
    "arrow view": lambda values: pa.table({"k": pa.array(values, pa.string_view())}),
    "arrow view dictionary": lambda values: pa.table(
        pl.DataFrame({"k": values}, {"k": pl.Enum(["a", "b"])})
    ),
    "arrow null level": lambda values: pa.table(
        {"k": pa.array(values).dictionary_encode(null_encoding="encode")}
    ),
    "arrow chunked dictionaries": lambda values: pa.concat_tables(
        pa.table({"k": pa.array(chunk).dictionary_encode()}) for chunk in (values[:1], values[1:])
    ),
}


@pytest.mark.parametrize("make_frame", STRING_FRAME_FACTORIES.values(), ids=STRING_FRAME_FACTORIES)
@pytest.mark.parametrize("n_repeats", [10, MAX_PYTHON_LOOP_ROWS // 4])
def test_string_column_is_read_at_any_length(make_frame, n_repeats):
    table = make_frame(["a", "b", None, "b", "b"] * n_repeats)
    fitted = sr.DistributionFreeMean().fit(table)
    assert list(fitted.get_feature_names_out()) == ["k=a", "k=b"]
    assert_allclose(fitted.bounds_, [[0.2, 0.6], [0.4, 0.8]])
    imputed = sr.RealizableImputer().fit_transform(table)
    assert imputed[:, 0].tolist() == ["a", "b", "b", "b", "b"] * n_repeats


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda y: pd.Series(y, dtype="boolean"),
        pl.Series,
        pa.array,
        lambda y: np.array(y, object),
    ],
)
def test_boolean_response_has_unit_range(convert):
    treated = np.arange(200)[:, None] % 2
    y = [None if k % 7 == 0 else k % 3 == 0 for k in range(200)]
    actual = sr.RealizableRegression().fit(treated, convert(y))
    expected = sr.RealizableRegression(value_range=(0, 1)).fit(treated, np.array(y, float))
    assert np.isfinite(expected.bounds_).all()
    assert_allclose(actual.bounds_, expected.bounds_)


def test_subgroup_rejects_integers_that_floats_cannot_distinguish():
    table = pd.DataFrame({"site": 2**53 + np.arange(40) % 2, "y": np.arange(40.0) % 2})
    fitted = sr.DistributionFreeMean().fit(table)
    with pytest.raises(ValueError, match=r"'site', but integers from 2\*\*53"):
        fitted.subgroup({"site": 2**53 + 1})
    assert fitted.subgroup(table["site"] == 2**53 + 1).location_[1] == pytest.approx(1)
