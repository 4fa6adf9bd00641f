"""Single and multiple imputation of real mixed-type tables, against other imputers.

With the path of Rscript as an argument, it also runs the R packages missForest and mice, which must
be installed.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from mixed import encode_one_hot, load_table, select_complete_cases
from scipy import stats
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import IterativeImputer

import skrealizable as sr

BENCHMARK_DIRECTORY = Path(__file__).parent
N_IMPUTATIONS = 10


def impute_single(masked):
    return [sr.RealizableImputer().set_output(transform="pandas").fit_transform(masked)]


def impute_multiple(masked):
    return list(sr.multiple_imputations(masked, N_IMPUTATIONS, random_state=0))


def impute_with_forest(masked):
    """Predict each column from the others with a random forest, in two passes, like missForest."""
    imputed = masked.fillna({name: masked[name].mode()[0] for name in masked})
    for name in [*masked.isna().sum().sort_values().index] * 2:
        column, is_missing = masked[name], masked[name].isna().to_numpy()
        forest_class = RandomForestRegressor if column.dtype == float else RandomForestClassifier
        X = encode_one_hot(imputed.drop(columns=name))
        forest = forest_class(50, max_features="sqrt", min_samples_leaf=3, random_state=0)
        forest.fit(X[~is_missing], column[~is_missing])
        imputed.loc[is_missing, name] = forest.predict(X[is_missing])
    return [imputed]


def impute_iteratively(masked):
    """Impute the one-hot encoding, and decode each categorical column by its largest indicator."""
    X, imputed = IterativeImputer().fit_transform(encode_one_hot(masked)), masked.copy()
    widths = [
        1 if column.dtype == float else len(column.cat.categories) for _, column in masked.items()
    ]
    for name, block in zip(masked, np.split(X, np.cumsum(widths)[:-1], axis=1), strict=True):
        if masked[name].dtype == float:
            imputed[name] = block[:, 0]
        else:
            imputed[name] = masked[name].cat.categories[block.argmax(axis=1)]
    return [imputed]


def run_in_python(impute, masked):
    """Return the list of tables that `impute` completes, and the seconds that it takes."""
    start = time.perf_counter()
    return impute(masked), time.perf_counter() - start


def run_in_r(method, masked):
    """Return R's completed tables and its own timing. Categories are passed as integer codes."""
    categorical = masked.select_dtypes("category").columns
    encoded = masked.copy()
    for name in categorical:
        encoded[name] = masked[name].cat.codes.where(masked[name].notna())
    header = [
        f"{'categorical' if name in categorical else 'numeric'}{j}" for j, name in enumerate(masked)
    ]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "table.csv"
        encoded.to_csv(path, index=False, header=header)
        command = [sys.argv[1], BENCHMARK_DIRECTORY / "peers.R", method, path, str(N_IMPUTATIONS)]
        seconds = float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])
        stacked = pd.read_csv(path).set_axis(masked.columns, axis=1)
    for name in categorical:
        stacked[name] = masked[name].cat.categories[stacked[name].astype(int)]
    starts = range(0, len(stacked), len(masked))
    return [stacked[k : k + len(masked)].reset_index(drop=True) for k in starts], seconds


def compute_imputation_errors(table, masked, imputed):
    """Return the numeric columns' root-mean-square error in sd, and the misclassification rate."""
    numeric, categorical = table.select_dtypes("number"), table.select_dtypes("category")
    is_missing = masked.isna()
    squared_errors = (imputed[numeric.columns] - numeric) ** 2 / numeric.var()
    mismatches = (imputed[categorical.columns].astype(str) != categorical.astype(str)).astype(float)
    return squared_errors[is_missing].mean().mean() ** 0.5, mismatches[is_missing].mean().mean()


def compute_moment_noncoverage(table, imputations):
    """Return the proportion of first and second moments outside the imputations' 95% interval."""
    numeric = table.select_dtypes("number")

    def compute_moments(completed):
        Z = ((completed[numeric.columns] - numeric.mean()) / numeric.std()).to_numpy(float)
        return np.r_[Z.mean(axis=0), (Z.T @ Z / len(Z))[np.triu_indices(Z.shape[1])]]

    moments = np.array(list(map(compute_moments, imputations)))
    critical_value = stats.t.ppf(0.975, N_IMPUTATIONS - 1)
    margin = critical_value * moments.std(axis=0, ddof=1) * (1 + 1 / N_IMPUTATIONS) ** 0.5
    return np.mean(abs(moments.mean(axis=0) - compute_moments(table)) > margin + 1e-9)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    single_imputers = {
        "skrealizable": partial(run_in_python, impute_single),
        "random forest": partial(run_in_python, impute_with_forest),
        "IterativeImputer": partial(run_in_python, impute_iteratively),
    }
    multiple_imputers = {"skrealizable": partial(run_in_python, impute_multiple)}
    if sys.argv[1:]:
        single_imputers["missForest"] = partial(run_in_r, "missForest")
        multiple_imputers["mice"] = partial(run_in_r, "mice")
    rng = np.random.default_rng(2027)
    single_results, multiple_results = defaultdict(list), defaultdict(list)
    for source in (BENCHMARK_DIRECTORY / "mixed_tables.txt").read_text().split():
        table = select_complete_cases(load_table(*source.split("::"), 2000), 0.05).iloc[:, :12]
        table = table.reset_index(drop=True)
        masked = table.mask(rng.random(table.shape) < 0.2)
        for name, run in single_imputers.items():
            (imputed,), seconds = run(masked)
            errors = compute_imputation_errors(table, masked, imputed)
            single_results[name].append([*errors, seconds])
        try:
            runs = {name: run(masked) for name, run in multiple_imputers.items()}
        except subprocess.CalledProcessError as error:
            print(source, "is excluded from multiple imputation:", error.stderr.decode().strip())
            continue
        for name, (imputations, seconds) in runs.items():
            multiple_results[name].append([compute_moment_noncoverage(table, imputations), seconds])
    for title, results in {
        "single imputation | tables | numeric error, misclassification, seconds": single_results,
        "multiple imputation | tables | noncoverage of moments, seconds": multiple_results,
    }.items():
        print(title)
        for name, rows in results.items():
            print(name, len(rows), np.mean(rows, axis=0).round(3), sep=" | ")
