import pickle
from datetime import date
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from polars.testing import assert_frame_equal as assert_polars_equal
from scipy.sparse import csr_array
from sklearn import clone, config_context
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

from skrealizable._data.column_parameters import (
    encode_column_mask,
    encode_epsilons,
    encode_value_ranges,
    select_rows,
)
from skrealizable._data.output import FrameOutputMixin
from skrealizable._data.reading import read_mixed_predictors, read_mixed_table, scan_mixed_table
from skrealizable._data.response import read_mixed_auxiliary
from skrealizable._data.schema import TableSchema
from skrealizable._estimators._base import BaseMissingDataEstimator

nan = np.nan
COLUMNS = {"age": [30.0, nan, 50, 70], "region": ["south", "north", None, "south"]}
ENCODED = [[30, 0, 1], [nan, 1, 0], [50, nan, nan], [70, 0, 1]]
FRAME_WITH_DATES = pd.DataFrame(COLUMNS).assign(visit=pd.date_range("2020", periods=4))


class MeanImputer(OneToOneFeatureMixin, FrameOutputMixin, BaseMissingDataEstimator):
    """Impute each encoded column's mean."""

    def __init__(self, add_indicator=False):
        self.add_indicator = add_indicator

    def fit(self, X, y=None):
        table, schema = read_mixed_table(self, X, fitting=True)
        self.means_ = np.ma.masked_invalid(table).mean(axis=0).filled(nan)
        self._output_mask = np.ones(self.n_features_in_, bool)
        self._output_mask[schema.source_columns[np.isnan(self.means_)]] = False
        self._indicator_mask = schema.find_missing(X).any(axis=0) & self.add_indicator
        return self

    def transform(self, X):
        table, schema = read_mixed_table(self, X, fitting=False)
        imputed = np.broadcast_to(self.means_, table.shape)
        return schema.restore_table(
            X,
            imputed,
            self._output_container,
            output_mask=self._output_mask,
            indicator_mask=self._indicator_mask,
        )


class TableScanner(BaseMissingDataEstimator):
    def fit(self, X, y=None):
        self.rows_, self.schema_ = scan_mixed_table(self, X)
        return self


def impute_means(X, output="pandas", **params):
    return MeanImputer(**params).set_output(transform=output).fit_transform(X)


TABLE_FACTORIES = {
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "objects": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "arrow-backed": lambda: pd.DataFrame(COLUMNS).convert_dtypes(dtype_backend="pyarrow"),
    "category": lambda: pd.DataFrame(COLUMNS).astype({"region": "category"}),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categorical": lambda: pl.DataFrame(COLUMNS).cast({"region": pl.Categorical}),
    "arrow": lambda: pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]]),
    "array": lambda: pd.DataFrame(COLUMNS).convert_dtypes().to_numpy(),
    "list": lambda: [list(row) for row in zip(*COLUMNS.values(), strict=True)],
}


@pytest.mark.parametrize("make_table", TABLE_FACTORIES.values(), ids=TABLE_FACTORIES)
def test_encoding_and_imputation_are_invariant_to_container(make_table):
    schema = pickle.loads(pickle.dumps(TableSchema.from_table(make_table())))
    age, region = schema.columns.keys
    assert schema.labels.keys == (age, f"{region}=north", f"{region}=south")
    assert_array_equal(schema.source_columns, [0, 1, 1])
    assert_array_equal(schema.is_level, [False, True, True])
    assert_array_equal(schema.is_reference, [False, True, False])
    assert_array_equal(schema.encode(make_table()), ENCODED)
    assert_array_equal(TableScanner().fit(make_table()).rows_.to_array(), ENCODED)
    expected = [[30, "south"], [50, "north"], [50, "south"], [70, "south"]]
    assert impute_means(make_table(), "default").tolist() == expected
    assert impute_means(make_table(), "pandas").to_numpy().tolist() == expected
    assert list(map(list, impute_means(make_table(), "polars").rows())) == expected


def test_categorical_keeps_order_and_drops_unused_levels():
    order = ["low", "unused", "high"]
    frame = pd.DataFrame({"k": pd.Categorical(["high", None, "low"], order)})
    enum = pl.DataFrame({"k": ["high", None, "low"]}, {"k": pl.Enum(order)})
    arrow = pa.Table.from_pandas(frame)
    for table in (frame, enum, arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        schema = TableSchema.from_table(table)
        assert schema.labels.keys == ("k=low", "k=high")
        assert_array_equal(schema.encode(table), [[0, 1], [nan, nan], [1, 0]])


def test_column_type_inference():
    k = np.arange(200)
    table = pd.DataFrame(
        {
            "count": k,
            "flag": k > 5,
            "dose": pd.Categorical(k % 3 * 2.5),
            "digits": [f"0{i % 2}" for i in k],
            "name": [f"secret{i}" for i in k],
            "visit": pd.date_range("2020", periods=200),
            "born": date(2000, 1, 1),
        }
    )
    schema = TableSchema.from_table(table)
    assert schema.labels.keys == ("count", "flag", "dose", "digits=00", "digits=01")
    assert_array_equal(schema.is_integer, [1, 0, 0, 0, 0])
    assert_array_equal(schema.is_discrete, [0, 1, 1, 0, 0])
    assert list(schema.excluded_columns) == ["name", "visit", "born"]
    assert not schema.notes
    assert b"secret" not in pickle.dumps(schema)


@pytest.mark.parametrize(
    ("n_levels", "n_rows", "width"),
    [(30, 31, 30), (9, 9, 9), (10, 10, 0), (31, 154, 0), (60, 300, 60), (61, 9000, 0)],
)
def test_level_count_limit(n_levels, n_rows, width):
    assert (
        len(TableSchema.from_table([[f"v{k % n_levels}"] for k in range(n_rows)]).labels) == width
    )


@pytest.mark.parametrize("non_numeric", ["<0.5", "n/a", "1,5"])
@pytest.mark.parametrize("n_rows", [20, 2000])
def test_non_numeric_value_is_reported_and_preserved(non_numeric, n_rows):
    table = pd.DataFrame({"x": 1.0, "lead": [*map(str, np.arange(n_rows) / 8), non_numeric]})
    for X in (table, dd.from_pandas(table, npartitions=3)):
        (note,) = TableScanner().fit(X).schema_.notes
        assert f"'lead' contains text among numbers: '{non_numeric}'." in note
    assert_frame_equal(impute_means(table), table)


def test_ambiguous_values_are_reported():
    assert (
        "'North ' and 'north'"
        in TableSchema.from_table([["north"], ["North "], ["south"]]).notes[0]
    )
    assert "'<1'" in TableSchema.from_table([[1.5], [2], ["<1"]]).notes[0]
    assert "numbers as text" in TableSchema.from_table([[str(k)] for k in range(99)]).notes[0]
    assert not TableSchema.from_table([["0"], ["1"], ["2"], ["3+"]]).notes


def test_numeric_array_is_not_copied():
    X = np.random.default_rng(0).normal(size=(9, 3)).astype(np.float32)
    assert read_mixed_table(MeanImputer(), X, fitting=True)[0] is X
    X = X.astype(np.int8)
    assert TableScanner().fit(X).rows_.blocks.X is X


LARGE_INTEGER = 10**17 + 1
DECIMALS = [Decimal("1.10"), None, Decimal("1.10"), Decimal("2.11")]
# The dtype, values of which the second is missing, and the expected imputed value.
PANDAS_CASES = [
    ("Int64", [1, None, 2, 2], 2),
    ("UInt8", [255, None, 255, 255], 255),
    ("int16[pyarrow]", [1, None, 2, 2], 2),
    ("boolean", [True, None, True, False], True),
    ("bool[pyarrow]", [False, None, True, False], False),
    ("float32", [0.5, None, 1, 3], 1.5),
    ("Float64", [0.5, None, 1, 3], 1.5),
    ("double[pyarrow]", [0.5, None, 1, 3], 1.5),
    (pd.SparseDtype(float), [0.5, nan, 1, 3], 1.5),
    (pd.SparseDtype(int, nan), [1, nan, 2, 2], 2),
    (
        "interval",
        [pd.Interval(0.0, 1.0), None, *[pd.Interval(1.0, 2.0)] * 2],
        pd.Interval(1.0, 2.0),
    ),
    (pd.ArrowDtype(pa.decimal256(5, 2)), DECIMALS, Decimal("1.44")),
    (object, [True, None, True, False], True),
    (object, [1, None, 2, 2], 2),
    (object, [Decimal(1), None, Decimal(1), Decimal("2.5")], Decimal("1.5")),
    (object, ["01", None, "01", "10"], "01"),
    ("string", ["01", None, "01", "10"], "01"),
    (pd.ArrowDtype(pa.decimal128(5, 2)), DECIMALS, Decimal("1.44")),
    (pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())), ["b", None, "a", "b"], "b"),
    (pd.ArrowDtype(pa.dictionary(pa.int8(), pa.int64())), [1, None, 1, 9], 1),
    (pd.CategoricalDtype(["z", "b", "a"], ordered=True), ["b", None, "a", "b"], "b"),
    (pd.CategoricalDtype([9, 4, 1]), [1, None, 1, 9], 1),
    (
        "category",
        [pd.Interval(0, 1), None, pd.Interval(1, 2), pd.Interval(0, 1)],
        pd.Interval(0, 1),
    ),
]


@pytest.mark.parametrize(("dtype", "values", "expected"), PANDAS_CASES, ids=str)
@pytest.mark.parametrize(
    "extra_columns", [{}, {"text": "a", "visit": pd.NaT}], ids=["alone", "mixed"]
)
def test_imputed_pandas_frame_preserves_dtypes_and_labels(dtype, values, expected, extra_columns):
    def make_frame(values):
        table = pd.DataFrame(
            {2019: pd.Series(values, dtype=dtype), "key": LARGE_INTEGER + np.arange(4)}
        )
        return table.assign(**extra_columns).set_axis([3, 3, 1, 0]).rename_axis(columns="wave")

    table = make_frame(values)
    completed = impute_means(table)
    assert_frame_equal(completed, make_frame([values[0], expected, *values[2:]]), check_exact=True)
    completed.iloc[0, 1] = 0
    assert_frame_equal(table, make_frame(values), check_exact=True)


POLARS_CASES = [
    (pl.Int8, [1, None, 2, 2], 2),
    (pl.Boolean, [True, None, True, False], True),
    (pl.Float32, [0.5, nan, 1, 3], 1.5),
    (pl.Decimal(5, 2), DECIMALS, Decimal("1.44")),
    (pl.String, ["01", None, "01", "10"], "01"),
    (pl.Categorical, ["b", None, "a", "b"], "b"),
    (pl.Enum(["z", "b", "a"]), ["b", None, "a", "b"], "b"),
    (pl.Date, [date(2020, 1, 1), None, None, None], None),
    (pl.List(pl.Int8), [[1], None, [], [2]], None),
]


@pytest.mark.parametrize(("dtype", "values", "expected"), POLARS_CASES, ids=str)
def test_imputed_polars_frame_preserves_dtypes(dtype, values, expected):
    def make_frame(values):
        return pl.DataFrame(
            {"v": pl.Series(values, dtype=dtype), "key": LARGE_INTEGER + np.arange(4)}
        )

    completed = impute_means(make_frame(values), "polars")
    assert_polars_equal(completed, make_frame([values[0], expected, *values[2:]]), check_exact=True)


def test_imputed_integers_are_clipped_and_large_integers_are_exact():
    table = pd.DataFrame(
        {"a": pd.array([1, None], "UInt8"), "b": pd.array([LARGE_INTEGER, None], "Int64")},
    )
    completed = TableSchema.from_table(table).restore_table(table, np.array([[0, 0], [-3, 1e30]]))
    assert completed.to_dict("list") == {"a": [1, 0], "b": [LARGE_INTEGER, 2**63 - 1]}


def test_unknown_level_is_preserved_by_transform_and_rejected_as_predictor():
    row = pd.DataFrame({"age": [40.0], "region": ["east"]})
    imputer = MeanImputer().set_output(transform="pandas").fit(pd.DataFrame(COLUMNS))
    assert_array_equal(read_mixed_table(imputer, row, fitting=False)[0], [[40, nan, nan]])
    assert_frame_equal(imputer.transform(row), row)
    with pytest.raises(
        ValueError, match="'region' has the level 'east', which was not seen in fit"
    ):
        read_mixed_predictors(imputer, row, fitting=False)


@pytest.mark.parametrize(
    "row",
    [
        pd.DataFrame({"age": [None], "region": [nan]}),
        pd.DataFrame({"age": pd.array([None], "string"), "region": pd.Categorical([None], ["x"])}),
        pd.DataFrame({"age": [nan], "region": [pd.NaT]}),
        pl.DataFrame({"age": [None], "region": [None]}),
        pl.DataFrame({"age": [nan], "region": pl.Series([None], dtype=pl.Object)}),
        pl.DataFrame({"age": [nan], "region": pl.Series([None], dtype=pl.Enum(["x"]))}),
    ],
)
def test_dtype_is_promoted_to_store_imputed_values(row):
    imputer = MeanImputer().set_output(transform=type(row).__module__.partition(".")[0])
    assert imputer.fit(pd.DataFrame(COLUMNS)).transform(row).to_numpy().tolist() == [[50, "south"]]


def test_indicators_are_appended_and_empty_columns_dropped():
    table = pd.DataFrame(
        {7: pd.array([1, None, 3], "Int8"), "none": pd.array([None] * 3, "string")}
    )
    expected = pd.DataFrame({7: pd.array([1, 2, 3], "Int8"), "missingindicator_7": [0.0, 1, 0]})
    assert_frame_equal(
        impute_means(table, add_indicator=True), expected.assign(missingindicator_none=1.0)
    )
    array = np.array([[1, nan], [nan, nan], [3, nan]])
    floats = impute_means(array, "default", add_indicator=True)
    assert_array_equal(floats, [[1.0, 0, 1], [2, 1, 1], [3, 0, 1]], strict=True)
    for output in ("pandas", "polars"):
        frame = impute_means(array, output, add_indicator=True)
        assert list(frame.columns) == ["x0", "missingindicator_x0", "missingindicator_x1"]
        assert_array_equal(frame, floats)


def test_output_container_follows_clone_pipeline_and_global_config():
    table = pd.DataFrame(COLUMNS).rename(columns={"age": 2019}).convert_dtypes()
    expected = impute_means(table)
    pipeline = make_pipeline(MeanImputer()).set_output(transform="pandas")
    assert_frame_equal(pickle.loads(pickle.dumps(clone(pipeline))).fit_transform(table), expected)
    with config_context(transform_output="pandas"):
        assert_frame_equal(MeanImputer().fit_transform(table), expected)
        assert isinstance(impute_means(table, "default"), np.ndarray)
    columns = make_column_transformer((MeanImputer(), ["region"])).set_output(transform="pandas")
    assert columns.fit_transform(pd.DataFrame(COLUMNS))["meanimputer__region"][2] == "south"


@checks.parametrize_with_checks([MeanImputer(), TableScanner()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
        checks.check_global_set_output_transform_polars,
    ],
)
def test_scikit_learn_checks_of_frames(check):
    check("MeanImputer", MeanImputer())


def test_non_string_labels_are_validated():
    table = pd.DataFrame({2019: [1.0, 2], "b": [3.0, 4]})
    with pytest.raises(ValueError, match=r"fit saw \[2019, 'b'\]"):
        MeanImputer().fit(table).transform(table[["b", 2019]])


@pytest.mark.parametrize("cls", [MeanImputer, TableScanner])
@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME_WITH_DATES[["visit"]], "no column that can be modeled.*visit"),
        (FRAME_WITH_DATES[:0], "0 sample"),
        (FRAME_WITH_DATES.assign(age=np.inf), "'age' contains infinity"),
        (FRAME_WITH_DATES.assign(age=1j), "Complex data.*'age'"),
        (FRAME_WITH_DATES.assign(age=[[1]] * 4), "Column 'age' cannot be read"),
        (
            FRAME_WITH_DATES.assign(**{"region=north": 1}),
            r"duplicate column names: \['region=north'\]",
        ),
        (
            np.tile(np.arange(30).astype(str)[:, None], (2, 167)),
            "5010 columns after one-hot encoding",
        ),
    ],
)
def test_invalid_table_raises(cls, table, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cls().fit(table)


def test_string_in_numeric_column_raises_in_transmake_table():
    with pytest.raises(ValueError, match=r"'age' must contain numbers.*'old'"):
        MeanImputer().fit(FRAME_WITH_DATES).transform(FRAME_WITH_DATES.assign(age="old"))


def test_dask_schema_includes_levels_of_every_block():
    k = np.arange(300)
    table = pd.DataFrame(
        {
            "x": k / 2,
            "region": np.array(["west", None, "east"])[k // 100],
            "size": pd.Categorical.from_codes(k // 150, ["small", "large"]),
            "name": [f"p{i}" for i in k],
            "empty": pd.array([None] * 300, "string"),
        }
    )
    lazy = TableScanner().fit(dd.from_pandas(table, npartitions=12))
    assert lazy.schema_ == TableSchema.from_table(table)
    assert lazy.schema_.labels.keys[3:] == ("size=small", "size=large", "empty")
    assert_array_equal(lazy.rows_.to_array(), lazy.schema_.encode(table))


def test_predictors_are_dense_and_complete():
    with pytest.raises(ValueError, match="NaN in column 'region', and only y may"):
        read_mixed_predictors(BaseEstimator(), FRAME_WITH_DATES.assign(age=1), fitting=True)
    X, schema = read_mixed_predictors(
        BaseEstimator(), FRAME_WITH_DATES.dropna().assign(visit=pd.NaT), fitting=True
    )
    assert_array_equal(X, [[30, 1], [70, 1]])
    assert list(schema.excluded_columns) == ["visit"]
    X, _ = read_mixed_predictors(BaseEstimator(), csr_array(np.eye(2)), fitting=True)
    assert_array_equal(X, np.eye(2))


def test_auxiliary_columns_are_encoded():
    assert_array_equal(read_mixed_auxiliary(FRAME_WITH_DATES, 4)[0], ENCODED)
    for column in (COLUMNS["region"], np.array(COLUMNS["region"]), FRAME_WITH_DATES["region"]):
        values, schema = read_mixed_auxiliary(column, 4)
        assert_array_equal(values, np.array(ENCODED)[:, 1:])
        assert schema.labels.keys[0] in ("auxiliary0=north", "region=north")


def test_column_parameters_map_to_encoded_columns():
    schema = TableSchema.from_table(FRAME_WITH_DATES)
    assert encode_epsilons({"region": 0.2}, schema) == [None, 0.2, 0.2]
    assert encode_epsilons([0.1, 0.2, 0.3], schema) == [0.1, 0.2, 0.2]
    assert_array_equal(encode_value_ranges((18, 99), schema), [[18, 99], [0, 1], [0, 1]])
    for columns in ("region", ["region"], 1, np.array([-2])):
        assert_array_equal(encode_column_mask(columns, schema), [False, True, True])
    assert not encode_column_mask(None, schema).any()
    for columns, message in [("sex", "'sex'"), (3, "3"), ("visit", "not modeled"), (True, "True")]:
        with pytest.raises((TypeError, ValueError), match=f"self_masked .*{message}"):
            encode_column_mask(columns, schema)


def test_select_rows_matches_conditions():
    schema = TableSchema.from_table(FRAME_WITH_DATES)
    encoded = schema.encode(FRAME_WITH_DATES)
    actual = select_rows({"region": "south"}, schema, encoded)
    assert_array_equal(actual, [[1, 0, 0, 1], [0, 0, 1, 0]])
    actual = select_rows({"region": ["north", "south"], "age": [30, 50.0]}, schema, encoded)
    assert_array_equal(actual, [[1, 0, 0, 0], [0, 1, 1, 0]])
    for conditions in ({"sex": "f"}, {"region": "east"}, {"age": "old"}):
        with pytest.raises(ValueError, match=r"rows (names 'sex'|requests .*'(east|old)')"):
            select_rows(conditions, schema, encoded)
