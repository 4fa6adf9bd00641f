"""Validation of an estimator's `X`, and its conversion to an array or a `ChunkedArray`."""

from functools import partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._typing import Array, Mask
from .arrays import find_complete_rows, iter_chunk_slices
from .chunked import Blocks, ChunkedArray, SingleBlock, concatenate_lists
from .conversion import FLOAT_DTYPES, read_raw_table, to_float_array
from .frames import get_column_labels, has_class_attribute, is_dask
from .labels import ColumnLabels
from .sample_metadata import materialize_argument
from .schema import ColumnProfiler, TableSchema
lazy from .dask import DaskBlocks, profile_dask_columns

# Every estimator factors d x d matrices, which at this size take 200 MB each, and a minute.
MAX_COLUMNS = 5000


def read_table(estimator: BaseEstimator, X: ArrayLike, *, fitting: bool) -> Array:
    """Return `X` as floats with NaN for missing values. The result may share memory with `X`."""
    return _validate_table(estimator, X, fitting, ensure_all_finite="allow-nan")


def read_transformed(estimator: BaseEstimator, X: ArrayLike, n_columns: int | None = None) -> Array:
    """Validate the `X` of `inverse_transform`. `n_columns` defaults to `n_features_in_`."""
    check_is_fitted(estimator)
    array = to_float_array(X, ensure_all_finite="allow-nan")
    expected = n_columns or estimator.n_features_in_
    if array.shape[1] != expected:
        raise ValueError(f"X has {array.shape[1]} columns, but transform gives {expected}.")
    return array


def scan_table(estimator: BaseEstimator, X: Any, *, fitting: bool) -> ChunkedArray:
    """Return a view of the nonempty rows of `X`, after one pass. An array is never copied."""
    if isinstance(X, ChunkedArray):  # The output of the previous stage.
        if fitting:
            _validate_columns(estimator, np.empty((0, X.n_columns)), fitting)
        return X
    blocks: Blocks
    X = _convert_series_to_frame(X)
    if is_dask(X):
        header = _get_dask_header(X)
        _validate_table(estimator, header, fitting, ensure_min_samples=0)
        blocks = DaskBlocks.from_collection(X, partial(_convert_block, get_column_labels(header)))
    else:
        is_numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf"
        dtype = None if is_numeric else FLOAT_DTYPES
        array = _validate_table(estimator, X, fitting, dtype=dtype, ensure_all_finite=False)
        blocks = SingleBlock(array)
    return _scan_blocks(blocks, get_fitted_labels(estimator))


def scan_mixed_table(estimator: BaseEstimator, X: Any) -> tuple[ChunkedArray, TableSchema]:
    """Fit the schema of `X`, which may have categorical columns, and scan its encoding."""
    X = _convert_series_to_frame(X)
    blocks: Blocks
    if is_dask(X) and has_class_attribute(X, "columns"):
        header = _validate_columns(estimator, X._meta, fitting=True)
        schema = _fit_schema(estimator, header, partial(profile_dask_columns, X))
        blocks = DaskBlocks.from_collection(X, partial(_encode_block, schema))
    elif is_dask(X) or (isinstance(X, np.ndarray) and X.dtype.kind in "biuf"):
        rows = scan_table(estimator, X, fitting=True)
        dtype = X.dtype if X.dtype.kind in "biuf" else np.float64
        return rows, _fit_schema(estimator, np.empty((0, rows.n_columns), dtype))
    else:
        X, schema = _validate_mixed_table(estimator, X, fitting=True)
        # The scan checks for infinity, so a numeric table skips that check here.
        encoded = (
            to_float_array(X, ensure_all_finite=False) if schema.is_numeric else schema.encode(X)
        )
        blocks = SingleBlock(encoded)
    return _scan_blocks(blocks, schema.labels), schema


def read_mixed_table(
    estimator: BaseEstimator, X: Any, *, fitting: bool
) -> tuple[Array, TableSchema]:
    """Return `X` encoded, shape (n_samples, n_encoded), and its schema. Unknown levels are NaN."""
    X, schema = _validate_mixed_table(estimator, X, fitting=fitting)
    return schema.encode(X), schema


def read_mixed_predictors(
    estimator: BaseEstimator, X: Any, *, fitting: bool
) -> tuple[Array, TableSchema]:
    """Return a regression's `X`, which must be complete, densely encoded with every level."""
    X, schema = _validate_mixed_table(estimator, X, fitting=fitting)
    encoded = schema.encode(
        X.toarray() if has_class_attribute(X, "toarray") else X, handle_unknown="error"
    )
    if not find_complete_rows(encoded).all():
        incomplete = schema.source_columns[np.isnan(encoded).any(axis=0)]
        columns = schema.columns.format_columns(j in incomplete for j in range(len(schema.columns)))
        raise ValueError(
            f"X contains NaN in {columns}, and only y may. Impute it first: "
            "make_pipeline(RealizableImputer(), ...)."
        )
    return encoded, schema


def check_rows_observed(rows: ChunkedArray) -> ChunkedArray:
    """Return `rows`, or raise ValueError if none is observed."""
    if not rows.n_observed:
        raise ValueError(
            f"X has no observed row: each of its {rows.n_rows} rows is missing or contains NaN."
        )
    return rows


def check_columns_observed(labels: ColumnLabels, has_observed_value: Mask) -> None:
    """Raise ValueError unless `has_observed_value`, shape (n_features,), is all true."""
    if not has_observed_value.all():
        columns = labels.format_columns(~has_observed_value)
        raise ValueError(f"X has no observed value in {columns}.")


def find_nonempty_rows(X: Array, labels: ColumnLabels) -> Mask:
    """Return the mask of the rows that are not all NaN. No column may be all NaN."""
    is_complete = find_complete_rows(X)
    if is_complete.all():
        return is_complete
    is_missing = np.isnan(X)
    check_columns_observed(labels, np.asarray(~is_missing.all(axis=0)))
    return np.asarray(~is_missing.all(axis=1))


def get_fitted_labels(estimator: BaseEstimator) -> ColumnLabels:
    """Return the column labels from `fit`. Unlike `feature_names_in_`, they can be non-strings."""
    labels: ColumnLabels = estimator._column_labels
    return labels


def get_fitted_schema(estimator: BaseEstimator) -> TableSchema:
    """Return the schema from `fit`, for an estimator that accepts categorical columns."""
    schema: TableSchema = estimator._schema
    return schema


def _validate_table(estimator: BaseEstimator, X: Any, fitting: bool, **options: Any) -> Array:
    return to_float_array(_validate_columns(estimator, X, fitting), estimator=estimator, **options)


def _validate_columns(estimator: BaseEstimator, X: Any, fitting: bool) -> Any:
    """Return the raw table, after storing or checking the number and labels of its columns."""
    if not fitting:
        check_is_fitted(estimator)
    table = read_raw_table(X)
    d = table.shape[1]
    _check_column_count(d)
    keys = get_column_labels(table)
    # scikit-learn rejects labels of mixed types, and ignores those that are not strings.
    header = table if all(type(key) is str for key in keys) else np.empty((0, d))
    validate_data(
        estimator, nw.to_native(header, pass_through=True), reset=fitting, skip_check_array=True
    )
    if fitting:
        estimator._column_labels = ColumnLabels(tuple(keys)) if keys else ColumnLabels.from_count(d)
    return table


def _validate_mixed_table(
    estimator: BaseEstimator, X: Any, *, fitting: bool
) -> tuple[Any, TableSchema]:
    """Return the raw table in memory, and its schema."""
    X = _validate_columns(estimator, materialize_argument(X, "X"), fitting)
    if 0 in X.shape:
        to_float_array(np.empty(X.shape))  # Raises scikit-learn's error for empty input.
    if fitting:
        return X, _fit_schema(estimator, X)
    schema = get_fitted_schema(estimator)
    keys = get_column_labels(X)
    if keys and schema.columns.is_user_defined and tuple(keys) != schema.columns.keys:
        raise ValueError(f"X has the columns {keys}, but fit saw {list(schema.columns.keys)}.")
    return X, schema


def _fit_schema(
    estimator: BaseEstimator, X: Any, profile_columns: ColumnProfiler | None = None
) -> TableSchema:
    schema = estimator._schema = TableSchema.from_table(X, profile_columns)
    if not len(schema.labels):
        raise ValueError(f"X has no column that can be modeled: {schema.excluded_columns}.")
    _check_column_count(len(schema.labels), " after one-hot encoding")
    return schema


def _check_column_count(n_columns: int, qualifier: str = "") -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns} columns{qualifier}; the limit is {MAX_COLUMNS}.")


def _convert_series_to_frame(X: Any) -> Any:
    return X.to_frame() if has_class_attribute(X, "to_frame") else X


def _get_dask_header(X: Any) -> Any:
    """Return a table with the columns of the Dask collection `X` and no rows."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D array or a DataFrame; got {X.ndim} dimension(s).")
    if hasattr(X, "columns"):
        return X._meta
    if np.isnan(X.shape[1]):
        raise ValueError("X has an unknown number of columns. Call X.compute_chunk_sizes() first.")
    return np.empty((0, X.shape[1]), X.dtype)


def _convert_block(keys: list[Any], block: Any) -> Array:
    # Each file of a Dask DataFrame may have its own column order.
    return to_float_array(
        block[keys] if keys else block, ensure_all_finite=False, ensure_min_samples=0
    )


def _encode_block(schema: TableSchema, block: Any) -> Array:
    keys = list(schema.columns.keys)
    return _convert_block(keys, block) if schema.is_numeric else schema.encode(block[keys])


def _scan_blocks(blocks: Blocks, labels: ColumnLabels) -> ChunkedArray:
    scan_block = partial(_scan_block, labels)
    results = blocks.reduce(dict.fromkeys(range(len(blocks)), scan_block), concatenate_lists)
    masks = [mask for mask, _ in results]
    row_mask = np.concatenate(masks) if len(masks) > 1 else masks[0]
    return ChunkedArray(
        blocks.fix_row_order(masks),
        list(map(len, masks)),
        row_mask,
        n_observed=int(np.count_nonzero(row_mask)),
        n_rows=len(row_mask),
        n_columns=len(labels),
        has_incomplete_rows=any(has_incomplete_rows for _, has_incomplete_rows in results),
    )


def _scan_block(labels: ColumnLabels, X: Array) -> list[tuple[Mask, bool]]:
    """Return the mask of the nonempty rows of `X`, and whether any of them contains NaN."""
    is_nonempty = np.ones(len(X), bool)
    has_incomplete_rows = False
    d = X.shape[1]
    for rows in iter_chunk_slices(*X.shape) if X.dtype.kind == "f" else ():
        chunk = X[rows]
        n_nonfinite = chunk.size - np.count_nonzero(np.isfinite(chunk))
        if not n_nonfinite:
            continue
        is_missing = np.isnan(chunk)
        if np.count_nonzero(is_missing) < n_nonfinite:
            columns = labels.format_columns(np.isinf(chunk).sum(axis=0))
            raise ValueError(f"X contains infinity in {columns}. Only NaN means missing.")
        is_empty = is_missing[:, 0].copy()
        if np.count_nonzero(is_empty) * d != n_nonfinite or not is_missing[is_empty].all():
            is_empty[is_empty] = is_missing[is_empty].all(axis=1)
            has_incomplete_rows = True
        is_nonempty[rows] = ~is_empty
    return [(is_nonempty, has_incomplete_rows)]
