"""
How do the default stages compare with the paper's algorithm?
=============================================================

Algorithm 1 of Diakonikolas, Kane and Pittas (2026) flattens the full Hermite tensors, and then
applies a quantile estimator within their span. The default stages search along the tensors' partial
traces, and maximize a likelihood. Here both are fitted to the same data, in which 80% of the rows
on one side of an unknown hyperplane are missing.
"""

import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

import skrealizable as sr
from skrealizable.datasets import make_realizable

EPSILON = 0.8
COLUMN_COUNTS = [2, 4, 8, 16, 31]
METHODS = {
    "Algorithm 1": ("tensor", "quantile"),
    "tensors with likelihood": ("tensor", "likelihood"),
    "default": ("pursuit", "likelihood"),
}


def measure_error_and_time(X, true_mean, subspace_method, cover_method):
    pipeline = make_pipeline(
        sr.ListDecodingWarmStart(EPSILON, random_state=0),
        sr.TournamentSelector(epsilon=EPSILON, random_state=0),
        sr.HermiteSubspace(EPSILON, covariance=1.0, degree=4, method=subspace_method),
        sr.CoverBruteForce(EPSILON, covariance=1.0, method=cover_method),
    )
    start = time.perf_counter()
    location = sr.pipeline_location(pipeline.fit(X))
    return np.linalg.norm(location - true_mean), time.perf_counter() - start


datasets = [make_realizable(100_000, d, epsilon=EPSILON, random_state=0) for d in COLUMN_COUNTS]
_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for name, methods in METHODS.items():
    results = [measure_error_and_time(*dataset, *methods) for dataset in datasets]
    errors, seconds = np.transpose(results)
    left.plot(COLUMN_COUNTS, errors, "o-", label=name)
    right.semilogy(COLUMN_COUNTS, seconds, "o-")
observed_errors = [np.linalg.norm(np.nanmean(X, axis=0) - true_mean) for X, true_mean in datasets]
left.plot(COLUMN_COUNTS, observed_errors, "k:", label="observed mean")
left.set(xlabel="number of columns", ylabel="distance from the true mean (sd)", ylim=(0, 0.75))
left.legend(ncols=2, fontsize="small", loc="upper center")
right.set(xlabel="number of columns", ylabel="fit time (seconds)")
plt.show()

# %%
# The two searches give about the same error. The paper's algorithm is less accurate because its
# quantile estimator uses only one point of each tail, and slower because it builds the tensors. At
# degree 4, a tensor exceeds the limit of a million entries with 32 or more columns.
