"""Chunked input: memory maps, Dask collections, and bounds on memory and on passes."""

import os
import sys
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from planted import (
    compute_norm,
    make_correlated_rows,
    make_moment_matching_mechanism,
    make_selected_rows,
    make_threshold_mechanism,
    mask_entries,
)

import skrealizable as sr
from skrealizable._data import chunked
from skrealizable._realizable import pursuit

X_MISSING_ROWS = make_selected_rows(60_000, 4, make_threshold_mechanism(0, 0.7))[0] + 5
X_MISSING_ROWS[np.flatnonzero(~np.isnan(X_MISSING_ROWS[:, 0]))[::200]] = -999
Z = make_correlated_rows(60_000, 4, 0.5)
X_MISSING_ENTRIES = mask_entries(Z, np.where(Z < 0, 0.3, 1))

# The memory tests divide these limits by SIZE_DIVISOR, so that moderate arrays exceed them.
SIZE_LIMITS = [
    "INDEX_BATCH_ROWS",
    "MAX_IN_MEMORY_ELEMENTS",
    "MAX_IN_MEMORY_ROWS",
    "MAX_TRAINING_ROWS",
]
SIZE_DIVISOR = 8

pytestmark = pytest.mark.filterwarnings("ignore:Outliers")
parametrize_missingness = pytest.mark.parametrize(
    "X", [X_MISSING_ROWS, X_MISSING_ENTRIES], ids=["missing_rows", "missing_entries"]
)


def fit_gaussian_mean(X):
    return sr.RealizableGaussianMean(0.72, random_state=0).fit(X)


def assert_fits_equal(actual, expected):
    assert_allclose(actual.location_, expected.location_, atol=1e-5)
    assert_allclose(actual.covariance_, expected.covariance_, atol=1e-4)
    assert_allclose(actual.confidence_interval(), expected.confidence_interval(), atol=1e-3)
    assert_array_equal(actual.support_, expected.support_)


def measure_peak_memory(fit, X):
    """Return ``fit(X)`` and its peak allocation in bytes, with Dask on a single thread."""
    tracemalloc.start()
    try:
        with dask.config.set(scheduler="synchronous"):
            return fit(X), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def reduced_size_limits(monkeypatch):
    # Modules import the limits by name, so each module has its own binding.
    modules = [module for name, module in sys.modules.items() if name.startswith("skrealizable.")]
    for name in SIZE_LIMITS:
        namespaces = [vars(module) for module in modules if name in vars(module)]
        assert namespaces, f"No module defines {name}."
        for namespace in namespaces:
            monkeypatch.setitem(namespace, name, namespace[name] // SIZE_DIVISOR)


@pytest.mark.usefixtures("reduced_size_limits")
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_memmap_is_read_in_chunks(tmp_path, dtype):
    X = 1000 * make_selected_rows(2_000_000, 3, make_threshold_mechanism(0, 0.7))[0]
    X = X[~np.isnan(X[:, 0])] if dtype is np.int16 else X
    np.save(tmp_path / "rows.npy", X.astype(dtype))
    memmap = np.load(tmp_path / "rows.npy", mmap_mode="r")
    fitted, peak_bytes = measure_peak_memory(fit_gaussian_mean, memmap)
    assert peak_bytes < 25e6 < X.nbytes
    assert compute_norm(fitted.location_) < 200
    assert fitted.score(memmap) > 0.01


@pytest.mark.usefixtures("reduced_size_limits")
@pytest.mark.parametrize(("masks_entries", "max_passes"), [(False, 15), (True, 18)])
def test_pass_count_and_memory_are_bounded(masks_entries, max_passes):
    n, block_lengths = 1_500_000, []
    array = da.random.default_rng(0).standard_normal((n, 2), chunks=(n // 12, 2))

    def mask_block(block):
        block_lengths.append(len(block))
        return np.where((block if masks_entries else block[:, :1]) % 1e-3 < 2e-4, np.nan, block)

    _, peak_bytes = measure_peak_memory(fit_gaussian_mean, array.map_blocks(mask_block, meta=Z[:0]))
    assert 5 < sum(block_lengths) // n <= max_passes
    assert peak_bytes < 37.5e6


@pytest.mark.usefixtures("reduced_size_limits")
def test_distribution_free_mean_memory_is_bounded():
    array = da.random.default_rng(0).standard_normal((1_250_000, 5), chunks=(62_500, 5))
    array = array.map_blocks(lambda X: np.where((X > 0) & (X % 1e-3 < 4e-4), np.nan, X), meta=Z[:0])
    fitted, peak_bytes = measure_peak_memory(sr.DistributionFreeMean(0.4).fit, array)
    assert peak_bytes < 31e6 < array.nbytes
    assert_allclose(fitted.bounds_.high, 0, atol=0.003)


def test_streamed_search_finds_direction_that_subsample_misses(monkeypatch):
    monkeypatch.setattr(pursuit, "MAX_IN_MEMORY_ROWS", 2000)
    X, direction = make_selected_rows(300_000, 4, make_moment_matching_mechanism(0.45, 0.8))
    assert abs(sr.HermiteSubspace().fit(X).components_[0] @ direction) > 0.97


def test_fit_is_invariant_to_index_batch_size(monkeypatch):
    expected = fit_gaussian_mean(X_MISSING_ROWS)
    monkeypatch.setattr(chunked, "INDEX_BATCH_ROWS", 4096)
    assert_fits_equal(fit_gaussian_mean(X_MISSING_ROWS), expected)


# A client is Dask's default scheduler while it is open, so no other test may overlap with it.
@pytest.fixture(scope="class")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    # The scheduler serves HTTP even with no dashboard, by default on a fixed, public port.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.mark.usefixtures("client")
class TestLocalCluster:
    @parametrize_missingness
    def test_gaussian_mean_matches_in_memory_fit(self, X):
        expected = fit_gaussian_mean(X)
        array = da.from_array(X, chunks=((5000, 0, *[5500] * 10), 3))
        assert_fits_equal(fit_gaussian_mean(array), expected)
        frame = pd.DataFrame(X, columns=list("abcd")).astype("Float64")
        actual = fit_gaussian_mean(dd.from_pandas(frame, npartitions=3))
        assert_fits_equal(actual, expected)
        assert list(actual.feature_names_in_) == list("abcd")
        assert expected.score(array) == pytest.approx(expected.score(X))

    def test_distribution_free_mean_matches_in_memory_fit(self):
        rng, n = np.random.default_rng(0), len(X_MISSING_ENTRIES)
        design = {"sample_weight": rng.random(n), "groups": rng.integers(500, size=n)}
        actual, expected = (
            sr.DistributionFreeMean(0.75).fit(X, **design).summary().to_dict()
            for X in (da.from_array(X_MISSING_ENTRIES, chunks=(7000, 4)), X_MISSING_ENTRIES)
        )
        pd.testing.assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(expected))

    def test_fit_is_unchanged_by_worker_crash(self, tmp_path):
        read_log, crash_marker = tmp_path / "reads", tmp_path / "crashed"
        reads_before_crash, parent_pid = 20, os.getpid()

        def read_block(block):
            with read_log.open("a") as log:
                log.write(".")
            if read_log.stat().st_size >= reads_before_crash and os.getpid() != parent_pid:
                try:
                    crash_marker.touch(exist_ok=False)
                    os._exit(1)
                except FileExistsError:
                    pass
            return block

        array = da.from_array(X_MISSING_ROWS, chunks=(10_000, 4)).map_blocks(read_block, meta=Z[:0])
        assert_fits_equal(fit_gaussian_mean(array), fit_gaussian_mean(X_MISSING_ROWS))
        assert crash_marker.exists()


@pytest.mark.parametrize("cls", [sr.RealizableGaussianMean, sr.DistributionFreeMean])
@parametrize_missingness
def test_dask_frame_may_be_shuffled_on_each_pass(X, cls):
    frame = pd.DataFrame(X[:15_000], columns=list("abcd"))
    shuffled = dd.from_pandas(frame, npartitions=4)
    shuffled = shuffled.map_partitions(lambda partition: partition.sample(frac=1), meta=frame[:0])
    params = {"random_state": 0} if cls is sr.RealizableGaussianMean else {}
    actual, expected = (cls(0.72, **params).fit(data).summary() for data in (shuffled, frame))
    assert_allclose(actual.estimate, expected.estimate, atol=2e-3)
    assert_array_equal(actual.missing, expected.missing)
    assert_array_equal(actual.set_aside, expected.set_aside)


def test_csv_partitions_are_aligned_by_column_name(tmp_path):
    frame = pd.DataFrame(X_MISSING_ENTRIES[:4000] + np.array([0, 10, 20, 30]), columns=list("abcd"))
    frame[:2000].to_csv(tmp_path / "0.csv", index=False)
    frame[2000:][list("dbac")].to_csv(tmp_path / "1.csv", index=False)
    actual = fit_gaussian_mean(dd.read_csv(tmp_path / "*.csv"))
    assert_allclose(actual.location_, fit_gaussian_mean(frame).location_, atol=1e-3)


def test_invalid_dask_blocks_raise():
    array = da.from_array(Z)
    with pytest.raises(ValueError, match="unknown number of columns"):
        fit_gaussian_mean(array[:, array[0] > 0])
    with pytest.raises(ValueError, match="infinity in column 'x1'"):
        fit_gaussian_mean(da.from_array(np.array([[1, 2], [3, np.inf]]), chunks=1))
    frame = pd.DataFrame({"a": [1.0, 2], "b": ["x", "y"]})
    with pytest.raises(ValueError, match="Column 'b'"):
        fit_gaussian_mean(dd.from_pandas(frame, npartitions=2))


@pytest.mark.parametrize("cls", [sr.RealizableGaussianMean, sr.ListDecodableMixture, sr.RobustMean])
def test_too_many_columns_raise_before_data_is_read(cls):
    with pytest.raises(ValueError, match="1000000 columns; the limit is 5000"):
        cls().fit(np.broadcast_to(np.int8(1), (10**6, 10**6)))


@pytest.mark.parametrize("min_rows", [1, 1024, 9000, 10**6])
def test_chunks_partition_rows_and_respect_min_rows(monkeypatch, min_rows):
    # Each index batch ends in a chunk of 8 rows, which must be merged.
    monkeypatch.setattr(chunked, "INDEX_BATCH_ROWS", 2**14 + 8)
    X = np.arange(800_000.0).reshape(-1, 8)
    chunks = chunked.ChunkedArray.from_array(X).map_chunks(np.copy, min_rows)
    assert_array_equal(np.concatenate(chunks), X)
    assert all(len(chunk) >= min_rows for chunk in chunks[:-1])
    assert len(chunks) <= 20
