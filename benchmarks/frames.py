"""Run time of each method on a mixed-type DataFrame, against one pass over the same frame."""

import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import skrealizable as sr


def make_survey(n, rng):
    """Return four numeric and three categorical columns, three incomplete, and a survey design."""
    table = pd.DataFrame(rng.normal(size=(n, 1)) + rng.normal(size=(n, 4)), columns=list("abcd"))
    table["sex"] = rng.choice(["f", "m"], n)
    table["region"] = rng.choice([f"region {k}" for k in range(8)], n)
    table["grade"] = np.array(["low", "mid", "top"])[np.digitize(rng.normal(table["c"]), [-1, 1])]
    for name in ("a", "b", "grade"):
        table.loc[rng.random(n) < 0.4 * expit(table["d"]), name] = None
    groups = np.arange(n) * 40 // n
    return table, {"sample_weight": rng.uniform(1, 3, n), "groups": groups, "strata": groups // 2}


def make_calls(table, design):
    fitted = sr.DistributionFreeMean().fit(table, **design)
    imputer = sr.RealizableImputer().set_output(transform="pandas").fit(table)
    X, y, auxiliary = table[["c", "sex", "region"]], table["a"], table[["b", "d", "grade"]]
    return {
        "one pass: describe": lambda: table.describe(include="all"),
        "means": lambda: sr.DistributionFreeMean().fit(table).summary(),
        "means, with the design": lambda: sr.DistributionFreeMean().fit(table, **design).summary(),
        "a subgroup": lambda: fitted.subgroup({"sex": "f"}).summary(),
        "medians": lambda: fitted.quantile(0.5).summary(),
        "summary by region": lambda: fitted.summary(by="region"),
        "regression": lambda: sr.RealizableRegression().fit(X, y, auxiliary=auxiliary).summary(),
        "imputer: fit": lambda: imputer.fit(table),
        "imputer: transform": lambda: imputer.transform(table),
        "five imputations": lambda: list(sr.multiple_imputations(table, 5)),
    }


def measure_seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(0)
    small_calls, large_calls = (make_calls(*make_survey(n, rng)) for n in (200, 10**6))
    print("call | seconds at 200 rows | seconds at a million rows")
    for name, call in small_calls.items():
        best_seconds = min(measure_seconds(call) for _ in range(3))
        print(f"{name} | {best_seconds:.3f} | {measure_seconds(large_calls[name]):.2f}")
