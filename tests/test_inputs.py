import io
import subprocess
import sys
from datetime import date, timedelta
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import make_selected_rows, make_threshold_mechanism

import skrealizable as sr
from skrealizable._data.reading import scan_table
from skrealizable._data.sample_metadata import (
    check_index_alignment,
    require_fixed_row_order,
    validate_sample_metadata,
)

STAGES = [sr.ListDecodingWarmStart, sr.TournamentSelector, sr.HermiteSubspace, sr.CoverBruteForce]
ESTIMATORS = [*STAGES, sr.RealizableGaussianMean]
X = np.round(100 * make_selected_rows(8000, 3, make_threshold_mechanism(0, 0.8))[0])
TABLE_FACTORIES = {
    "list": lambda: X.tolist(),
    "column-major": lambda: np.asfortranarray(X),
    "strided": lambda: np.repeat(X, 2, axis=1)[:, ::2],
    "float32": lambda: X.astype(np.float32),
    "masked": lambda: np.ma.array(np.nan_to_num(X).astype(int), mask=np.isnan(X)),
    "pandas": lambda: pd.DataFrame(X, columns=list("abc")),
    "nullable": lambda: pd.DataFrame(X).astype({0: "Int64", 1: "Float32", 2: "Float64"}),
    "objects": lambda: pd.DataFrame(X).astype(object).mask(np.isnan(X), pd.NA),
    "polars": lambda: pl.DataFrame(X).fill_nan(None).cast({"column_0": pl.Int32}),
}


@pytest.mark.parametrize("make_table", TABLE_FACTORIES.values(), ids=TABLE_FACTORIES)
def test_fit_is_invariant_to_container(make_table):
    estimator = sr.RealizableGaussianMean(0.8, random_state=0)
    location, score = estimator.fit(X).location_, estimator.score(X)
    assert_allclose(estimator.fit(make_table()).location_, location, atol=1e-6)
    assert estimator.score(make_table()) == pytest.approx(score)


@pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")
@pytest.mark.parametrize("cls", [*ESTIMATORS, sr.RealizableContaminator])
def test_input_array_is_not_modified(cls):
    data = X.copy()
    data[:20] = -1e5
    before = data.copy()
    fitted = cls().fit(data)
    for method in ("transform", "fit_transform", "score"):
        getattr(fitted, method, len)(data)
    assert_array_equal(data, before)


@pytest.mark.parametrize("cls", ESTIMATORS)
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1.0], [np.inf]], "infinity"),
        ([[1.0], ["tall"]], "tall|strings"),
        (pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]}), "'x'"),
        (np.full((5, 2), np.nan), "no observed"),
        (np.zeros((0, 2)), "0 sample"),
        (np.zeros(5), "2D array"),
    ],
)
def test_invalid_data_raises(cls, data, message):
    with pytest.raises(ValueError, match=message):
        cls().fit(data)


@pytest.mark.parametrize("cls", [*ESTIMATORS, sr.RealizableContaminator])
@pytest.mark.parametrize("epsilon", [-0.1, 1.5, np.nan, np.inf, True, "0.3"])
def test_invalid_epsilon_raises(cls, epsilon):
    with pytest.raises((ValueError, TypeError), match=f"epsilon must be .*; got '?{epsilon}"):
        cls(epsilon=epsilon).fit(X)


@pytest.mark.parametrize("cls", ESTIMATORS[2:])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"delta": 0}, "delta must be above 0"),
        ({"delta": np.nan}, "delta must be finite"),
        ({"covariance": -1.0}, "covariance must be above 0"),
        ({"covariance": np.eye(2)}, r"shape \(3, 3\); got \(2, 2\)"),
        ({"covariance": np.ones(3)}, r"shape \(3, 3\); got \(3,\)"),
        ({"covariance": np.ones((3, 3))}, "positive definite"),
        ({"covariance": -np.eye(3)}, "positive definite"),
        ({"covariance": np.tri(3)}, "not symmetric"),
        ({"covariance": np.full((3, 3), np.nan)}, "covariance contains NaN"),
    ],
)
def test_invalid_parameter_raises(cls, params, message):
    with pytest.raises(ValueError, match=message):
        cls(**params).fit(X)


MEAN_ESTIMATORS = [sr.RealizableGaussianMean, sr.DistributionFreeMean]
TEMPORAL_TABLE_FACTORIES = {
    "date": lambda: pd.DataFrame({"x": [1.0, 2, 3], "when": pd.date_range("2020", periods=3)}),
    "zoned": lambda: pd.DataFrame({"when": pd.date_range("2020", periods=3, tz="UTC")}),
    "duration": lambda: pd.DataFrame({"when": pd.to_timedelta([2, None, 6], unit="D")}),
    "category": lambda: pd.DataFrame({"when": pd.date_range("2020", periods=3)}).astype("category"),
    "polars": lambda: pl.DataFrame({"x": [1.0, 2], "when": [date(2020, 1, 1), None]}),
    "arrow": lambda: pa.table({"x": [1.0, 2], "when": [timedelta(1), None]}),
}


@pytest.mark.parametrize("cls", [sr.RealizableGaussianMean, sr.RobustMean, sr.ListDecodableMixture])
@pytest.mark.parametrize(
    "make_table", TEMPORAL_TABLE_FACTORIES.values(), ids=TEMPORAL_TABLE_FACTORIES
)
def test_temporal_column_error_names_column(make_table, cls):
    with pytest.raises(TypeError, match="Column 'when' contains dates or durations"):
        cls().fit(make_table())


@pytest.mark.parametrize("cls", MEAN_ESTIMATORS)
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (np.array([[1], ["NaT"]], "timedelta64[D]"), "dates or durations"),
        (pd.DataFrame(X[:50], columns=list("aab")), r"duplicate column names: \['a'\]"),
        (pl.DataFrame(np.eye(3)).lazy(), r"lazy frame. Call its collect\(\)"),
        (pd.DataFrame({"a": [1.0, 2], "b": [1, np.inf]}), "infinity in column 'b'"),
    ],
)
def test_input_error_names_cause(table, message, cls):
    with pytest.raises((TypeError, ValueError), match=message):
        cls().fit(table)


@pytest.mark.parametrize("cls", MEAN_ESTIMATORS)
def test_means_accept_pandas_na_arrow_table_and_series(cls):
    objects = np.where(np.isnan(X[:40]), pd.NA, X[:40].astype(object))
    arrow = pa.table(
        {name: pa.array(x, from_pandas=True) for name, x in zip("abc", X[:40].T, strict=True)}
    )
    for table in (objects, objects.tolist(), arrow):
        assert_allclose(cls().fit(table).location_, np.nanmean(X[:40], axis=0))
    for series in (pd.Series(X[:40, 0], name="pay"), pl.Series("pay", X[:40, 0])):
        assert cls().fit(series).summary().names == ["pay"]


@pytest.mark.parametrize("names", [list("abc"), [2, 0, 1]])
def test_labeled_arguments_are_aligned_by_label(names):
    table = pd.DataFrame(X * [1, 2, 3], columns=names)
    reversed_names = names[::-1]
    covariance = pd.DataFrame(np.diag([1e4, 4e4, 9e4]), names, names)
    fits = [
        sr.RealizableGaussianMean(0.8, covariance=matrix, random_state=0).fit(table)
        for matrix in (
            covariance.to_numpy(),
            covariance.loc[reversed_names, reversed_names],
            covariance[reversed_names],
        )
    ]
    assert_allclose([fits[1].location_, fits[2].location_], [fits[0].location_] * 2)

    low, high = table.min() - 1, table.max() + 1
    positional_fit = sr.DistributionFreeMean(value_range=(list(low), list(high))).fit(table)
    pairs = {name: (low[name], high[name]) for name in reversed_names}
    for value_range in (
        (low[reversed_names], high[reversed_names]),
        pairs,
        pd.DataFrame([low, high])[reversed_names],
    ):
        fitted = sr.DistributionFreeMean(value_range=value_range).fit(table)
        assert_array_equal(fitted.bounds_, positional_fit.bounds_)

    weights = pd.DataFrame([[0, -1, 1], [2, 1, 0]], columns=reversed_names, index=["p", "q"])
    assert_array_equal(
        fitted.confidence_interval(contrast=weights),
        fitted.confidence_interval(contrast=weights[names].to_numpy()),
    )
    values = pd.Series([60.0, 90, 120], names)
    assert_array_equal(
        fitted.tipping_point(values[reversed_names]), fitted.tipping_point(list(values))
    )
    assert_array_equal(
        fitted.tipping_point({"q": 300, "p": 90}, contrast=weights),
        fitted.tipping_point([90, 300], contrast=weights),
    )
    with pytest.raises(ValueError, match="value has no entry for column"):
        fitted.tipping_point(values.iloc[:2])


STRING_COLUMNS = {"x0": [1.0, 2], "x1": ["x", "y"]}


@pytest.mark.parametrize("cls", [sr.RealizableGaussianMean, sr.RobustMean, sr.ListDecodableMixture])
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(STRING_COLUMNS),
        pl.DataFrame(STRING_COLUMNS),
        pa.table(STRING_COLUMNS),
        [[1.0, "x"], [2, "y"]],
    ],
    ids=["pandas", "polars", "arrow", "list"],
)
def test_string_column_error_names_column_and_alternatives(table, cls):
    with pytest.raises(ValueError, match=r"Column 'x1' must contain numbers.*DistributionFreeMean"):
        cls().fit(table)


ARROW_COLUMNS = {
    "dictionary": pa.array([1, None, 5, None, 5, 3]).dictionary_encode(),
    "null level": pa.array([1, None, 5, None, 5, 3]).dictionary_encode(null_encoding="encode"),
    "decimal": pa.array([Decimal(1), None, Decimal(5), None, Decimal("5.5"), Decimal("2.5")]),
}


@pytest.mark.parametrize("column", ARROW_COLUMNS.values(), ids=ARROW_COLUMNS)
def test_nulls_of_arrow_types_are_missing(column):
    table = pa.table({"k": column})
    frame = table.to_pandas(types_mapper=pd.ArrowDtype)
    for data in (table, frame):
        assert sr.DistributionFreeMean().fit(data).location_[0] == pytest.approx(3.5)
    for y in (column, table["k"], frame["k"]):
        assert sr.RealizableRegression().fit(np.zeros((6, 1)), y).intercept_ == pytest.approx(3.5)
    assert isinstance(frame.dtypes["k"], pd.ArrowDtype)


def test_missing_numeric_category_with_integer_column():
    table = pd.DataFrame({"k": pd.Categorical([1, None, 5, None, 5, 3]), "n": range(6)})
    assert sr.DistributionFreeMean().fit(table).summary().plain_mean[0] == pytest.approx(3.5)


@pytest.mark.parametrize("name", ["collect", "to_frame", "column_names", "dask", "schema"])
def test_column_name_may_equal_method_name(name):
    table = pd.DataFrame({"a": [1.0, 2, 6], name: [2.0, 4, 3]})
    for data in (table, dd.from_pandas(table, npartitions=2)):
        assert_allclose(sr.DistributionFreeMean().fit(data).location_, [3, 3])


PEOPLE = pd.DataFrame({"age": np.arange(20.0, 80), "w": np.arange(1.0, 61) ** 2})


def make_shuffled_dask_frame():
    """Return a Dask frame whose rows take a new order each time that it is computed."""
    rng = np.random.default_rng(0)
    lazy = dd.from_pandas(PEOPLE, npartitions=2)
    return lazy.map_partitions(
        lambda partition: partition.sample(frac=1, random_state=rng), meta=PEOPLE[:0]
    )


def test_response_accepts_dask_series():
    y = dd.from_pandas(3 * PEOPLE["age"], npartitions=2)
    assert_allclose(sr.RealizableRegression().fit(PEOPLE[["age"]], y).coef_, [3])


def test_string_response_error_names_y():
    with pytest.raises(ValueError, match=r"'y' must contain numbers.*'no'"):
        sr.RealizableRegression().fit(np.eye(2), ["no", "yes"])


def test_permuted_index_raises():
    reversed_frame = PEOPLE[::-1]
    for X in (PEOPLE, PEOPLE.index):
        with pytest.raises(ValueError, match=r"groups has the index of X .*\[59, 58, 57\]"):
            check_index_alignment(X, y=PEOPLE["w"], groups=reversed_frame["w"])
    with pytest.raises(ValueError, match="auxiliary has the index"):
        check_index_alignment(PEOPLE, auxiliary=reversed_frame)


def test_unrelated_index_is_aligned_by_position():
    weights = PEOPLE["w"][::-1]
    expected = np.average(PEOPLE["age"].to_numpy(), weights=weights.to_numpy())
    multi_index = pd.MultiIndex.from_product([range(30), ["a", "b"]])
    for table, sample_weight in [
        (PEOPLE[["age"]], weights.set_axis(weights.index + 1)),
        (PEOPLE[["age"]], weights.set_axis(multi_index)),
        (PEOPLE[["age"]], list(weights)),
        (PEOPLE[["age"]].to_numpy(), weights),
    ]:
        fitted = sr.DistributionFreeMean().fit(table, sample_weight=sample_weight)
        assert_allclose(fitted.location_, [expected])


def test_dask_metadata_with_fixed_row_order_is_accepted():
    for lazy in (dd.from_pandas(PEOPLE, npartitions=3), make_shuffled_dask_frame().persist()):
        X = lazy[["age"]]
        w, groups, absent = validate_sample_metadata(
            X, w=lazy["w"], groups=da.arange(60), absent=None
        )
        rows = require_fixed_row_order(scan_table(sr.RealizableGaussianMean(), X, fitting=True))
        assert rows.to_array()[:, 0] @ w == PEOPLE["age"] @ PEOPLE["w"]
        assert_array_equal(groups, range(60))
        assert absent is None


def test_nondeterministic_dask_row_order_raises():
    lazy = make_shuffled_dask_frame()
    for weights in (lazy["w"], lazy["w"].reset_index(drop=True), lazy["w"].values, PEOPLE["w"]):
        with pytest.raises(ValueError, match=r"sample_weight has .*persist"):
            validate_sample_metadata(lazy[["age"]], sample_weight=weights)
    rows = require_fixed_row_order(scan_table(sr.RealizableGaussianMean(), lazy, fitting=True))
    with pytest.raises(ValueError, match=r"X has a different row order.*persist"):
        rows.to_array()


def read_from_parquet(array):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"values": array}), buffer)
    return pq.read_table(buffer)["values"]


def make_masked_array(values):
    placeholder = next(value for value in values if value is not None)
    data = [placeholder if value is None else value for value in values]
    return np.ma.array(data, mask=[value is None for value in values])


def make_arrow_backed_series(array):
    return pd.Series(array, dtype=pd.ArrowDtype(array.type))


# Each takes a list in which None is missing.
COLUMN_FACTORIES = {
    "list": list,
    "masked": make_masked_array,
    "list of masked": lambda values: list(make_masked_array(values)),
    "masked dask": lambda values: da.from_array(make_masked_array(values), 4),
    "pandas nullable": lambda values: pd.Series(pd.array(values)),
    "pandas array": pd.array,
    "pandas object": lambda values: pd.Series(values, dtype=object).fillna(pd.NA),
    "pandas category": lambda values: pd.Series(values, dtype="category"),
    "pandas arrow": lambda values: make_arrow_backed_series(pa.array(values)),
    "pandas arrow null level": lambda values: make_arrow_backed_series(
        pa.array(values).dictionary_encode(null_encoding="encode")
    ),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow dictionary": lambda values: pa.chunked_array([pa.array(values).dictionary_encode()]),
    "arrow null level": lambda values: pa.array(values).dictionary_encode(null_encoding="encode"),
    "parquet dictionary": lambda values: read_from_parquet(pa.array(values).dictionary_encode()),
}
for_each_column_factory = pytest.mark.parametrize(
    "make_column", COLUMN_FACTORIES.values(), ids=COLUMN_FACTORIES
)
PAIRS = np.random.default_rng(0).normal(size=(60, 2))
ROW_ARGUMENTS = [
    ("sample_weight", [1.0, 2.0, 9.0] * 20),
    ("sample_weight", [1, 2, 9] * 20),
    ("groups", list("fedcba") * 10),
    ("groups", [6, 5, 4, 3, 2, 1] * 10),
    ("strata", list("cab") * 20),
]


@for_each_column_factory
@pytest.mark.parametrize(("name", "values"), ROW_ARGUMENTS)
def test_design_argument_is_read_and_missing_value_raises(make_column, name, values):
    expected = sr.DistributionFreeMean().fit(PAIRS, **{name: np.array(values)})
    actual = sr.DistributionFreeMean().fit(PAIRS, **{name: make_column(values)})
    assert_allclose(actual.location_, expected.location_)
    assert_allclose(actual.standard_error_, expected.standard_error_)
    incomplete = {name: make_column([*values[:-1], None])}
    estimators = [sr.DistributionFreeMean(), sr.RealizableRegression(), sr.RealizableImputer()]
    for estimator in estimators[:2] if name == "strata" else estimators:
        with pytest.raises(ValueError, match=f"{name} (contains NaN|has missing labels)"):
            estimator.fit(PAIRS, PAIRS[:, 0], **incomplete)


@for_each_column_factory
def test_missing_response_and_auxiliary_equal_nan(make_column):
    y = [None if k % 7 == 0 else value for k, value in enumerate(PAIRS.sum(axis=1).tolist())]
    auxiliary = [None if k % 5 == 0 else float(value > 0) for k, value in enumerate(PAIRS[:, 1])]
    expected = sr.RealizableRegression().fit(
        PAIRS[:, :1], np.array(y, float), auxiliary=np.array(auxiliary, float)
    )
    actual = sr.RealizableRegression().fit(
        PAIRS[:, :1], make_column(y), auxiliary=make_column(auxiliary)
    )
    assert_allclose([actual.coef_[0], actual.intercept_], [expected.coef_[0], expected.intercept_])


@for_each_column_factory
def test_row_mask_and_contrast_are_read_and_missing_value_raises(make_column):
    fitted = sr.DistributionFreeMean().fit(PAIRS)
    rows = [True, False] * 30
    assert_allclose(fitted.subgroup(make_column(rows)).location_, PAIRS[::2].mean(axis=0))
    with pytest.raises(ValueError, match="rows contains NaN"):
        fitted.subgroup(make_column([None, *rows[1:]]))
    interval = fitted.confidence_interval(contrast=make_column([1.0, -1.0]), at_random=True)
    assert np.mean(interval) == pytest.approx(np.mean(PAIRS[:, 0] - PAIRS[:, 1]))
    with pytest.raises(ValueError, match="contrast contains NaN"):
        fitted.confidence_interval(contrast=make_column([1.0, None]))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_contrast_frame_is_aligned_by_label(make_frame):
    fitted = sr.DistributionFreeMean().fit(make_frame({"a": PAIRS[:, 0], "b": PAIRS[:, 1]}))
    contrast = make_frame({"b": [1, 0], "a": [0, 2]})
    interval = fitted.confidence_interval(contrast=contrast, at_random=True)
    assert_allclose(np.mean(interval, axis=0), PAIRS.mean(axis=0)[::-1] * [1, 2])
    with pytest.raises(ValueError, match="contrast contains NaN"):
        fitted.confidence_interval(contrast=make_frame({"b": [1, None], "a": [1, 2]}))


@for_each_column_factory
@pytest.mark.parametrize("name", ["estimates", "variances"])
@pytest.mark.parametrize(
    "arrange",
    [lambda column: column, lambda column: {"a": column}, lambda column: [column, column]],
    ids=["column", "dict", "rows"],
)
def test_pooled_argument_is_read_and_missing_value_raises(make_column, name, arrange):
    arguments = dict.fromkeys(["estimates", "variances"], arrange([1.0, 2.0, 6.0]))
    assert repr(sr.pool(**arguments | {name: arrange(make_column([1.0, 2.0, 6.0]))})) == repr(
        sr.pool(**arguments)
    )
    with pytest.raises(ValueError, match=f"{name} must hold a finite"):
        sr.pool(**arguments | {name: arrange(make_column([1.0, None, 6.0]))})


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("wrap", [lambda X: X, list, lambda X: da.from_array(X, 25)])
def test_masked_values_equal_nan(dtype, wrap):
    values = np.round(10 * PAIRS).astype(dtype)
    values[::7, 0] = -999
    masked = np.ma.masked_equal(values, -999)
    with_nan = np.where(masked.mask, np.nan, values)
    for cls in (*MEAN_ESTIMATORS, sr.RobustMean):
        estimator = cls(random_state=0) if "random_state" in cls().get_params() else cls()
        expected = estimator.fit(with_nan).location_
        assert_allclose(estimator.fit(wrap(masked)).location_, expected)
    imputer = sr.RealizableImputer(add_indicator=True, random_state=0)
    assert_allclose(imputer.fit_transform(wrap(masked)), imputer.fit_transform(with_nan))
    assert_array_equal(masked.data[::7, 0], -999)


def test_numpy_input_imports_no_frame_library():
    # scikit-learn itself imports pandas if it is installed.
    script = """
import sys
sys.modules.update(pandas=None, polars=None, pyarrow=None, dask=None)
import numpy as np, skrealizable as sr
X = np.array([[1.0, "a"], [None, "b"], [3.0, None], [2.0, "a"], [np.nan, "a"]] * 4, object)
assert sr.RealizableImputer().fit_transform(X, groups=list("pqrs") * 5)[2, 1] in ("a", "b")
assert np.isclose(sr.DistributionFreeMean().fit(X[:, :1]).location_[0], 2)
assert sr.pool([1.0, 2.0], [1.0, 1.0]).estimate == 1.5
"""
    subprocess.run([sys.executable, "-c", script], check=True)
