"""
How much dropout would change the conclusion of a trial?
========================================================

In this simulated trial, the treatment raises a score by 4 points at the last of three visits.
Patients tend to drop out after a visit with a poor score, more often in the treated arm, so a
complete-case analysis overestimates the effect. The earlier visits are auxiliary columns: they help
to predict the last visit, but are not covariates of the regression.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from skrealizable import RealizableRegression
from skrealizable.plot import SensitivityDisplay

rng, n = np.random.default_rng(0), 2000
X = pd.DataFrame({"treated": rng.random(n) < 0.5, "baseline": rng.normal(50, 10, n)})
gains = (4 / 3 * X[["treated"]].to_numpy() + rng.normal(0, 5, (n, 3))).cumsum(axis=1)
visits = X[["baseline"]].to_numpy() + gains
for k in (0, 1):
    drops_out = rng.random(n) < np.where(X["treated"], 0.3, 0.08) * expit(-gains[:, k] / 2)
    visits[drops_out, k + 1 :] = np.nan
earlier_visits = pd.DataFrame(visits[:, :2], columns=["visit 1", "visit 2"])

fitted = RealizableRegression(epsilon=0.5).fit(X, visits[:, 2], auxiliary=earlier_visits)
print(fitted.summary())

# %%
# Two sensitivity analyses show how far the data must depart from missing at random (MAR) to change
# the conclusion. On the left, patients may drop out for any reason, with a probability of at most
# ``epsilon``. On the right, the missing scores of the treated arm are lower than their earlier
# visits predict, by a specified number of points (a delta adjustment).
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
SensitivityDisplay.from_estimator(fitted, "treated", value=0, ax=left)

shifts = np.linspace(-25, 0, 26)
estimate, low, high = map(np.ravel, fitted.shifted(shifts, X["treated"], contrast="treated"))
tipping_shift = fitted.tipping_shift(0, X["treated"], contrast="treated")[0]
right.fill_between(shifts, low, high, alpha=0.25, label="95% interval")
right.plot(shifts, estimate)
right.axhline(0, color="black", linestyle="--", linewidth=1)
right.plot(tipping_shift, 0, "C0o", mec="black", label=f"tipping shift {tipping_shift:.1f}")
right.axhline(4, color="black", linewidth=1, label="true effect")
right.axhline(fitted.summary().complete_case[0], color="C3", linewidth=1, label="complete cases")
right.set(xlabel="shift in the treated arm's missing scores")
right.legend(loc="upper left", ncols=2, fontsize="small")
plt.show()
