"""
When is skewness mistaken for selective missingness?
====================================================

Here a quarter of the rows are missing completely at random (MCAR), so the observed mean is
unbiased. But the population is skewed, and a mildly skewed distribution looks like a Gaussian with
values missing on one side.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np

from skrealizable import RealizableGaussianMean
from skrealizable.exceptions import ModelCheckWarning
from skrealizable.plot import SelectionDisplay

rng = np.random.default_rng(0)


def make_sample(skew, n=5000):
    """Return a gamma column with mean 0 and sd 1, of which 25% is MCAR."""
    x = (rng.gamma(4 / skew**2, size=n) - 4 / skew**2) * skew / 2
    return np.where(rng.random(n) < 0.75, x, np.nan)[:, None]


# %%
# At a skewness of 0.3, a Gaussian with selection fits these data, so no test can reject it.
fitted = RealizableGaussianMean(0.5, random_state=0).fit(make_sample(0.3))
SelectionDisplay.from_estimator(fitted)
plt.show()

# %%
# Specifying ``epsilon`` also assumes that the population is Gaussian. At a high skewness, the model
# check rejects that assumption and the fit falls back to the observed mean. At a moderate skewness,
# the correction adds bias. By default, the estimator corrects only for a jump in the probability of
# being observed at a threshold, which skewness cannot imitate.
skews, results = np.linspace(0.02, 1, 15), []
with warnings.catch_warnings(action="ignore", category=ModelCheckWarning):
    for X in map(make_sample, np.repeat(skews, 20)):
        fitted = RealizableGaussianMean(0.5, random_state=0).fit(X)
        default = RealizableGaussianMean(random_state=0).fit(X)
        is_rejected = not fitted.is_gaussian_[0]
        results.append([fitted.location_[0], default.location_[0], np.nanmean(X), is_rejected])
averages = np.reshape(results, (len(skews), 20, 4)).mean(axis=1)
epsilon_estimates, default_estimates, observed_means, rejection_rates = averages.T

_, (top, bottom) = plt.subplots(2, sharex=True, height_ratios=(2, 1), layout="constrained")
top.plot(skews, epsilon_estimates, label="epsilon = 0.5")
top.plot(skews, observed_means, color="C3", label="observed mean")
top.plot(skews, default_estimates, ":", color="C2", linewidth=3, label="default (no epsilon)")
top.axhline(0, color="black", linestyle="--", linewidth=1, label="true mean")
top.set_ylabel("average estimate (sd)")
top.legend()
bottom.plot(skews, rejection_rates)
bottom.set(xlabel="skewness of the population", ylabel="rejection rate of\nthe Gaussian model")
plt.show()
