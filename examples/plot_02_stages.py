"""
What does each of the four stages do?
=====================================

These data have two problems. Along one unknown direction, rows with low values are missing with
probability 0.8. In addition, 2% of the observed rows contain the sentinel value -999. The stages
are ordinary scikit-learn pipeline steps, so each can be fitted and inspected separately.
"""

import textwrap
import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline

import skrealizable as sr
from skrealizable.datasets import make_realizable
from skrealizable.plot import HermiteSpectrumDisplay

X, true_mean = make_realizable(100_000, 10, epsilon=0.8, threshold=0.5, random_state=0)
X[np.flatnonzero(~np.isnan(X[:, 0]))[::50]] = -999

pipeline = make_pipeline(
    sr.ListDecodingWarmStart(epsilon=0.81, random_state=0),
    sr.TournamentSelector(epsilon=0.81, random_state=0),
    sr.HermiteSubspace(epsilon=0.81),
    sr.CoverBruteForce(epsilon=0.81),
)
with warnings.catch_warnings(record=True, action="always") as caught:
    pipeline.fit(X)
warm_start, tournament, subspace, cover = pipeline

# %%
# The warm start finds the dominant Gaussian component. The tournament treats the rows that are far
# from it as outliers, replaces them with NaN, and issues a warning.
print(textwrap.fill(str(caught[0].message), 90))
print("Number of rows excluded as outliers:", np.sum(~np.isnan(X[:, 0]) & ~tournament.support_))

# %%
# The third stage finds the one direction in which the data are not Gaussian. In the other
# directions, the observed mean can have only a small bias.
HermiteSpectrumDisplay.from_estimator(subspace)
plt.show()

# %%
# The last stage estimates the mean along that direction.
estimates = {
    "observed mean": np.nanmean(X, axis=0),
    "warm start and tournament": warm_start.location_ + tournament.location_,
    "all four stages": sr.pipeline_location(pipeline),
}
errors = [np.linalg.norm(estimate - true_mean) for estimate in estimates.values()]

_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
projected = pipeline[:-1].transform(X)[tournament.support_, 0]
left.hist(projected, 60, color="0.75")
projected_mean = pipeline[:-1].transform(true_mean[None])[0, 0]
left.axvline(projected_mean, color="black", ls="--", label="true mean")
left.axvline(0, color="C3", label="inlier mean")
left.axvline(cover.location_[0], color="C0", label="estimate")
left.set(xlabel="projection on the estimated direction", ylabel="number of rows", xlim=(-4, 7))
left.legend(loc="upper right", fontsize="small")
bars = right.barh(list(estimates), errors, color=["C3", "0.6", "C0"])
right.bar_label(bars, fmt="%.2f", padding=3)
right.set(xscale="log", xlim=(0.03, 300), xlabel="distance from the true mean (sd)")
right.invert_yaxis()
plt.show()
