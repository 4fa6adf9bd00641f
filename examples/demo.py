"""
The error of the observed mean and of skrealizable
==================================================

In the simulated data, rows on the low side of an unknown direction are missing with probability
0.8. The mean of the observed rows is biased, and more rows do not reduce the bias. The second part
uses a real survey with real nonresponse.
"""

import numpy as np

from skrealizable import DistributionFreeMean, RealizableGaussianMean
from skrealizable.datasets import load_nhanes_dxa, make_realizable
from skrealizable.limits import error_floor

print("Simulated data: 10 Gaussian columns, with rows missing not at random (epsilon = 0.8).")
print("The table gives the error of each estimate of the mean, in standard deviations.")
print(f"{'rows':>10} {'observed mean':>15} {'skrealizable':>14} {'minimax lower bound':>21}")
for n in (10_000, 100_000, 1_000_000):
    X, true_mean = make_realizable(n, 10, epsilon=0.8, random_state=0)
    fitted = RealizableGaussianMean(epsilon=0.8, random_state=0).fit(X)
    observed_error = np.linalg.norm(np.nanmean(X, axis=0) - true_mean)
    fitted_error = np.linalg.norm(fitted.location_ - true_mean)
    print(
        f"{n:>10,} {observed_error:>15.2f} {fitted_error:>14.2f} {error_floor(n, 10, 0.8):>21.2f}"
    )
print("The lower bound applies to the worst-case mechanism, so the error here can be smaller.")

survey = load_nhanes_dxa()
X = np.column_stack([survey.table[name] for name in ("weight", "height", "age", "male", "waist")])
X[survey.missing, 0] = np.nan
print("\nReal data: NHANES 2017-2018, with weight masked for the 30% who have no body scan.")
print(f"The true mean weight is {survey.table['weight'].mean():.1f} kg.")
print(f"The observed mean is {np.nanmean(X[:, 0]):.1f} kg.")
print(f"skrealizable estimates {DistributionFreeMean().fit(X).location_[0]:.1f} kg.")
