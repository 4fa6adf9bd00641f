"""
Can the other columns show that a column is missing not at random?
==================================================================

In this simulated survey, high earners are less likely to report their income, so income is missing
not at random (MNAR). Nonrespondents then differ from respondents in rent, schooling and car value,
and each difference is proportional to that column's correlation with income. This pattern is
evidence for MNAR, and its size estimates how much higher the missing incomes are.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.impute import IterativeImputer

from skrealizable import DistributionFreeMean
from skrealizable.plot import MissingnessDisplay

rng = np.random.default_rng(0)
z = rng.standard_normal((5000, 1)) + rng.standard_normal((5000, 4))
survey = pd.DataFrame(np.exp(z / 3) * [40, 12, 13, 9], columns=["income", "rent", "school", "car"])
true_mean = survey["income"].mean()
survey.loc[rng.random(5000) < 0.6 * expit(1.5 * z[:, 0]), "income"] = np.nan

print(DistributionFreeMean(epsilon=0.6).fit(survey).summary())

# %%
# The data would look the same if missingness depended on the best prediction of income instead of
# income itself. The default therefore remains missing at random (MAR), and you specify MNAR with
# ``self_masked``. The bounds for ``epsilon`` hold in either case.
fitted = DistributionFreeMean(epsilon=0.6, self_masked=["income"]).fit(survey)
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
MissingnessDisplay.from_estimator(fitted, "income", ax=left)
estimates = {
    "observed mean": survey["income"].mean(),
    "IterativeImputer": IterativeImputer().fit_transform(survey)[:, 0].mean(),
    "MAR": fitted.at_random_location_[0],
    "MNAR (self-masking)": fitted.location_[0],
}
low, high = fitted.confidence_interval(contrast="income")
right.axvspan(low[0], high[0], color="C0", alpha=0.15, label="interval for epsilon = 0.6")
right.axvline(true_mean, color="black", linestyle="--", label="true mean")
right.scatter(estimates.values(), list(estimates), color=["C3", "C1", "0.4", "C0"], zorder=3)
right.set(xlabel="mean income", ylim=(3.5, -1.5))
right.legend(loc="upper right", fontsize="small")
plt.show()
