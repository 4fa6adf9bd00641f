"""Run time of each public call, against one pass over the data and scikit-learn's estimators."""

import tempfile
import timeit
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.cluster import HDBSCAN
from sklearn.covariance import MinCovDet
from sklearn.decomposition import FastICA
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import LinearRegression
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV

import skrealizable as sr
from skrealizable.datasets import make_adversarial_mixture, make_realizable

# The (n_samples, n_features) of each benchmark.
MISSING_ROW_SIZES = [
    (200, 1),
    (2_000, 5),
    (10**5, 10),
    (10**6, 10),
    (10**7, 10),
    (10**6, 20),
    (10**5, 100),
    (10**5, 1_000),
]
MISSING_ENTRY_SIZES = [(2_000, 5), (10**5, 40), (10**6, 40)]
WIDE_SIZES = [(100, 2_000), (1_000, 200), (2_000, 1_000)]
MIXTURE_SIZES = [(1_000, 10), (10_000, 100), (10**5, 20), (10**6, 20)]
DISK_SIZE = (10**8, 5)


def report_times(title, calls):
    """Print each call's seconds: the best of three runs, or one run if it takes 5 or more."""
    times = {}
    for name, call in calls.items():
        times[name] = timeit.timeit(call, number=1)
        if times[name] < 5:
            times[name] = min(times[name], *timeit.repeat(call, number=1, repeat=2))
    print(f"{title}:", ", ".join(f"{name} {time:.2g}" for name, time in times.items()), flush=True)


def measure_peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def make_fit_calls(X, *estimators):
    return {type(estimator).__name__: partial(estimator.fit, X) for estimator in estimators}


def make_inference_calls(fitted, X):
    contrast = np.eye(X.shape[1])[0]
    return {
        "score": partial(fitted.score, X),
        "intervals": fitted.confidence_interval,
        "summary": fitted.summary,
        "one sensitivity curve": partial(fitted.sensitivity, contrast=contrast),
        "one tipping point": partial(fitted.tipping_point, contrast=contrast),
    }


def benchmark_missing_rows(n, d):
    X, _ = make_realizable(n, d, random_state=0)
    X_mcar, _ = make_realizable(n, d, epsilon=0.25, mechanism="mcar", random_state=0)
    X_observed = X[~np.isnan(X[:, 0])]
    estimator = sr.RealizableGaussianMean(0.5, random_state=0)
    calls = {
        "copy": X.copy,
        "column means": partial(np.nanmean, X, axis=0),
        "medians": partial(np.median, X_observed, axis=0),
        "drop NaN + np.cov": lambda: np.cov(X[~np.isnan(X).any(axis=1)].T),
        "fit, MCAR": partial(estimator.fit, X_mcar),
        "fit, DataFrame": partial(estimator.fit, pd.DataFrame(X)),
        "fit": partial(estimator.fit, X),
        **make_inference_calls(estimator, X),
        "transform": lambda: estimator.pipeline_[:-1].transform(X),
        "contaminate": partial(sr.RealizableContaminator().fit_transform, X),
        **make_fit_calls(X, sr.DistributionFreeMean(0.5), sr.RobustMean()),
    }
    if n * d <= 10**6:
        grid = {"epsilon": [0.3, 0.5, 0.7], "delta": [0.3, 0.6]}
        calls |= make_fit_calls(
            X,
            GridSearchCV(estimator, grid),
            sr.ListDecodingWarmStart(0.5),
            sr.TournamentSelector(epsilon=0.5),
            sr.HermiteSubspace(0.5),
            sr.CoverBruteForce(0.5),
        )
        calls |= make_fit_calls(X_observed, FastICA(random_state=0), MinCovDet(random_state=0))
    report_times(f"missing rows {n} x {d}", calls)
    peak_megabytes = measure_peak_megabytes(calls["fit"])
    print(f"  a fit allocates {peak_megabytes:.0f} MB; X is {X.nbytes / 1e6:.0f} MB")


def benchmark_missing_entries(n, d):
    X, _ = make_realizable(
        n, d, epsilon=0.2, cells=True, covariance=0.5 + 0.5 * np.eye(d), random_state=0
    )
    estimator = sr.RealizableGaussianMean(0.2, random_state=0)
    imputer = sr.RealizableImputer(0.2)
    calls = make_fit_calls(X, estimator, sr.DistributionFreeMean(0.2), imputer)
    calls |= make_inference_calls(estimator, X)
    calls["transform"] = partial(imputer.transform, X)
    sampler = sr.RealizableImputer(sample_posterior=True, random_state=0)
    calls["fit, sample_posterior"] = partial(sampler.fit, X)
    calls["transform, sample_posterior"] = partial(sampler.transform, X)
    calls |= make_fit_calls(X, sr.RobustMean())
    if n <= 10**5:
        calls |= make_fit_calls(X, IterativeImputer())
    report_times(f"missing entries {n} x {d}", calls)


def benchmark_wide_table(n, d):
    rng = np.random.default_rng(0)
    noise, is_missing = rng.standard_normal((n, d)), rng.random((n, d)) < 0.3
    tables = {
        "5 factors": rng.standard_normal((n, 5)) @ rng.standard_normal((5, d)) + noise,
        "AR(1)": lfilter([0.19**0.5], [1, -0.9], noise),
    }
    for name, complete in tables.items():
        X = np.where(is_missing, np.nan, complete)
        imputers = sr.RealizableImputer(), KNNImputer()
        calls = make_fit_calls(X, sr.RealizableGaussianMean(), sr.DistributionFreeMean())
        calls |= {type(imputer).__name__: partial(imputer.fit_transform, X) for imputer in imputers}
        report_times(f"wide {n} x {d}, {name}", calls)
        sd = complete.std(axis=0)
        errors = [
            ((imputer.transform(X) - complete) / sd)[is_missing].std() for imputer in imputers
        ]
        print("  the imputation errors are {:.2f} and {:.2f}".format(*errors))


def benchmark_regression(n, d):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    y = X.sum(axis=1) + rng.standard_normal(n)
    y[(y > 0) & (rng.random(n) < 0.5)] = np.nan
    estimator, is_observed = sr.RealizableRegression(0.5), ~np.isnan(y)
    calls = {
        "fit": partial(estimator.fit, X, y),
        "predict": partial(estimator.predict, X),
        "intervals": estimator.confidence_interval,
        "summary": estimator.summary,
        "LinearRegression": lambda: LinearRegression().fit(X[is_observed], y[is_observed]),
    }
    report_times(f"regression {n} x {d}", calls)


def benchmark_mixture(n, d):
    X, _, _ = make_adversarial_mixture(n, d, random_state=0)
    estimator = sr.ListDecodableMixture(0.02, random_state=0)
    calls = make_fit_calls(X, estimator, sr.ListDecodableMean(0.02, random_state=0))
    calls |= {
        name: partial(getattr(estimator, name), X) for name in ("predict", "predict_proba", "score")
    }
    calls["DataFrame"] = partial(estimator.fit, pd.DataFrame(X))
    calls |= make_fit_calls(X, GaussianMixture(10, random_state=0))
    if n <= 10_000:
        calls |= make_fit_calls(X, HDBSCAN(n // 100, copy=True))
    report_times(f"mixture {n} x {d}", calls)


def benchmark_memory_map(n, d):
    with tempfile.TemporaryDirectory() as directory:
        X = np.lib.format.open_memmap(Path(directory) / "rows.npy", "w+", float, (n, d))
        for seed, block in enumerate(np.split(X, 100)):
            block[:], _ = make_realizable(
                len(block), d, mean=[0] * d, direction=[1] * d, random_state=seed
            )
        fits = make_fit_calls(
            X, sr.RealizableGaussianMean(0.5, random_state=0), sr.DistributionFreeMean()
        )
        report_times(f"disk {n} x {d}", fits)
        peak_megabytes = [round(measure_peak_megabytes(fit)) for fit in fits.values()]
        print(f"  the fits allocate {peak_megabytes} MB; X is {X.nbytes / 1e6:.0f} MB")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for run_benchmark, sizes in (
        (benchmark_missing_rows, MISSING_ROW_SIZES),
        (benchmark_missing_entries, MISSING_ENTRY_SIZES),
        (benchmark_wide_table, WIDE_SIZES),
        (benchmark_regression, MISSING_ENTRY_SIZES),
        (benchmark_mixture, MIXTURE_SIZES),
    ):
        for size in sizes:
            run_benchmark(*size)
    benchmark_memory_map(*DISK_SIZE)
