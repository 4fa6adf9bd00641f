"""
How much nonresponse bias can the other columns remove?
=======================================================

The table contains the 3,212 people aged 20 to 59 who were weighed and measured in NHANES 2017-2018.
A whole-body scan was offered at ages 8 to 59, except in pregnancy, and 30% of these people have no
usable scan. Masking their body weights gives real nonresponse with a known true mean. The data are
from the US National Center for Health Statistics, and are used without survey weights.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.impute import IterativeImputer

from skrealizable import DistributionFreeMean, RealizableGaussianMean
from skrealizable.datasets import load_nhanes_dxa

survey = load_nhanes_dxa()
table = pd.DataFrame(survey.table)[["weight", "height", "age", "male", "waist"]]
true_weight = table["weight"].copy()
table.loc[survey.missing, "weight"] = None

# %%
# Heavier people are less likely to have a scan. Height, age and sex are weak predictors of weight,
# and remove a fifth of the bias. Waist circumference is a strong predictor, and removes most of it.
# An ordinary imputer does nearly as well here, since waist and height explain the missingness.
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
bin_centers = (true_weight // 20 * 20).clip(40, 160) + 10
missing_rates = pd.Series(survey.missing).groupby(bin_centers).mean()
left.bar(missing_rates.index, 100 * missing_rates, width=19, color="0.75")
left.set(xlabel="weight (kg)", ylabel="people with no scan (%)", ylim=(0, 100))
left.set_xticks(range(40, 161, 20), [*map(str, range(40, 160, 20)), "160+"])

column_counts = {
    "no predictors\n(observed mean)": 1,
    "height, age, sex": 4,
    "height, age, sex, waist": 5,
}
for position, n_columns in enumerate(column_counts.values()):
    X = table.iloc[:, :n_columns]
    estimate = DistributionFreeMean().fit(X).location_[0]
    imputed_mean = IterativeImputer(max_iter=100).fit_transform(X)[:, 0].mean()
    markers = right.plot(estimate, position - 0.1, "C0o", imputed_mean, position + 0.1, "C1s")
true_line = right.axvline(true_weight.mean(), color="black", linestyle="--")
labels = ["DistributionFreeMean", "IterativeImputer", "true mean"]
right.legend([*markers, true_line], labels, loc="lower left")
right.set(xlabel="estimated mean weight (kg)", ylim=(2.6, -0.6))
right.set_yticks(range(len(column_counts)), list(column_counts))
plt.show()

# %%
# Nobody over 204 kg or 196 cm could be scanned, so the true ``epsilon`` is 1. The mean can then be
# bounded only with a ``value_range``, and the bounds are wide. The interval under missing at random
# (MAR) is narrow, but it assumes that the other columns explain the missingness.
value_ranges = {"weight": (30, 250), "waist": (50, 200)}
print(DistributionFreeMean(epsilon=1, value_range=value_ranges).fit(table).summary())
print(f"The true mean weight is {true_weight.mean():.1f} kg.")

# %%
# The shape of the distribution does not help here. Weight is skewed, so by default
# ``RealizableGaussianMean`` applies no Gaussian correction.
print(RealizableGaussianMean(random_state=0).fit(table[["weight"]]).summary())
