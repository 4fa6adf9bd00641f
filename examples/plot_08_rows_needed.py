"""
How many rows are needed?
=========================

Every estimator has an error of at least the minimax lower bound on some missingness mechanism, and
that bound decreases very slowly with the number of rows. Lowering ``epsilon``, for example by
following up nonrespondents, helps far more than adding rows.
"""

import matplotlib.pyplot as plt
import numpy as np

from skrealizable import CoverBruteForce, RealizableGaussianMean
from skrealizable.datasets import make_hidden_direction, strongest_adversary
from skrealizable.limits import error_floor, hidden_shift, rows_needed

sample_sizes = np.geomspace(1e2, 1e9, 30).astype(int)
_, ax = plt.subplots(layout="constrained")
for epsilon in (0.8, 0.5, 0.2):
    min_rows = rows_needed(0.1, 1, epsilon)
    print(f"With epsilon = {epsilon}, an error of 0.1 sd needs at least {min_rows:.1g} rows.")
    lower_bounds = [error_floor(int(n), 1, epsilon) for n in sample_sizes]
    label = f"minimax lower bound, epsilon = {epsilon}"
    (line,) = ax.semilogx(sample_sizes, lower_bounds, label=label)
    ax.axhline(hidden_shift(epsilon, 1), color=line.get_color(), linestyle=":")
ax.plot([], [], "k:", label="worst-case bias of the observed mean")
ax.set(xlabel="number of rows", ylabel="error (sd)", ylim=(0, 0.8))
ax.legend(ncols=2, fontsize="small", loc="upper center")
plt.show()

# %%
# With many columns there is a second limit. This mechanism shifts the mean by 0.32 sd, while the
# first six moments of the observed rows stay exactly Gaussian. If the direction of the shift is
# known, an estimator removes the bias with few rows. Finding the direction needs more rows as the
# number of columns grows. This is the information-computation gap.
instance, sample_sizes = strongest_adversary(0.8, 6), np.geomspace(3e3, 1e6, 6).astype(int)
_, ax = plt.subplots(layout="constrained")
for d in (3, 10, 24):
    errors = []
    for n in sample_sizes:
        X, true_mean = make_hidden_direction(instance, n, d, random_state=0)
        fitted = RealizableGaussianMean(0.8, covariance=1.0, random_state=0).fit(X)
        errors.append(np.linalg.norm(fitted.location_ - true_mean))
    ax.semilogx(sample_sizes, errors, "o-", label=f"{d} columns")
oracle_errors = []
for n in sample_sizes:
    X, _ = make_hidden_direction(instance, n, 1, direction=[1], random_state=0)
    fitted = CoverBruteForce(0.8, covariance=1.0).fit(X)
    oracle_errors.append(abs(fitted.location_[0] - instance.mean))
ax.semilogx(sample_sizes, oracle_errors, "k--", label="known direction")
ax.axhline(instance.mean, color="C3", label="observed mean")
ax.set(xlabel="number of rows", ylabel="distance from the true mean (sd)", ylim=(0, 0.48))
ax.legend(ncols=3, fontsize="small", loc="upper center")
plt.show()
