"""
Why are the observed mean and the imputers biased?
==================================================

Low values are missing with probability 0.8, so the data are missing not at random (MNAR). The
observed mean uses only the remaining rows, and an imputer learns from the same rows, so both
converge to the same wrong value. ``RealizableGaussianMean`` uses the tails of the distribution,
where a wrong mean would imply an impossible probability of being observed. Its error decreases
slowly as rows are added.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import norm
from sklearn.impute import IterativeImputer

from skrealizable import RealizableGaussianMean
from skrealizable.datasets import make_realizable


def make_sample(n, seed):
    options = {"epsilon": 0.8, "threshold": 0.5, "direction": [1, 0], "mean": [0, 0]}
    return make_realizable(n, 2, random_state=seed, **options)[0]


ESTIMATORS = {
    "observed mean": lambda X: np.nanmean(X, axis=0),
    "IterativeImputer": lambda X: IterativeImputer().fit_transform(X).mean(axis=0),
    "RealizableGaussianMean": lambda X: (
        RealizableGaussianMean(0.8, random_state=0).fit(X).location_
    ),
}
STYLES = [{"color": "C3"}, {"color": "C1", "linestyle": ":", "linewidth": 3}, {"color": "C0"}]

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
X, edges = make_sample(100_000, 0), np.linspace(-4, 4, 65)
left.hist(X[~np.isnan(X[:, 0]), 0], edges, color="0.75", label="observed")
left.plot(edges, len(X) * np.diff(edges)[0] * norm.pdf(edges), color="black", label="population")
left.axvline(0, color="black", linestyle="--", linewidth=1, label="true mean")
left.set(xlabel="value", ylabel="number of rows")
left.legend(loc="upper left")

sample_sizes = np.geomspace(300, 300_000, 7).astype(int)
for (name, estimate_mean), style in zip(ESTIMATORS.items(), STYLES, strict=True):
    left.axvline(estimate_mean(X)[0], **style)
    errors = [
        np.mean([abs(estimate_mean(make_sample(n, seed))[0]) for seed in range(5)])
        for n in sample_sizes
    ]
    right.semilogx(sample_sizes, errors, label=name, **style)
right.set(xlabel="number of rows", ylabel="mean absolute error (sd)", ylim=(0, 0.7))
right.legend(loc="lower left")
plt.show()
