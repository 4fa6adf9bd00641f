"""
How do I go from a survey's DataFrame to a report?
==================================================

This simulated survey samples two villages (clusters) from each of 30 districts (strata), and
oversamples the poorer districts. The village numbers restart in each district. Older people are
more likely to skip the questions on pay and insurance.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

from skrealizable import DistributionFreeMean
from skrealizable.plot import SensitivityDisplay

rng, n = np.random.default_rng(0), 3600
district, village = np.arange(n) // 120, np.arange(n) // 60 % 2
wealth = np.linspace(-0.3, 0.3, 30)[district]
complete = pd.DataFrame({"sex": rng.choice(["f", "m"], n), "age": rng.uniform(20, 65, n).round()})
log_pay = 2.4 + wealth + complete["age"] / 60 + 0.18 * (complete["sex"] == "m")
village_effect = rng.normal(0, 0.05, 60)[2 * district + village]
complete["pay"] = rng.lognormal(log_pay + village_effect, 0.3)
complete["insured"] = np.where(rng.random(n) < expit(complete["pay"] / 10 - 2), "yes", "no")
survey, weights = complete.copy(), np.exp(2 * wealth)
for name in ("pay", "insured"):
    survey.loc[rng.random(n) < 0.4 * expit((complete["age"] - 50) / 8), name] = None

fitted = DistributionFreeMean().fit(survey, sample_weight=weights, groups=village, strata=district)
medians = fitted.quantile(0.5)
print(medians.summary(by="sex"))

# %%
# The report gives a proportion, a difference between two medians, and the amount of nonresponse at
# which that difference is no longer significant.
low, high = np.ravel(fitted.confidence_interval(contrast="insured=yes", at_random=True))
print(f"Between {low:.0%} and {high:.0%} are insured, if the answers are missing at random (MAR).")
groups = {sex: medians.subgroup({"sex": sex}) for sex in "fm"}
difference = groups["m"] - groups["f"]
low, high = np.ravel(difference.confidence_interval(contrast="pay", at_random=True))
print(f"Men's median pay is {low:.1f} to {high:.1f} higher than women's.")
tipping_point = difference.tipping_point(0, contrast="pay")[0]
print(f"The difference holds unless the nonresponse probability can reach {tipping_point:.0%}.")

# %%
# The observed median ignores the sampling weights and the nonresponse. The dashed lines are the
# weighted medians of the complete data.
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for position, (sex, group) in enumerate(groups.items()):
    is_member = (complete["sex"] == sex).to_numpy()
    true_pay = complete["pay"][is_member]
    true_median = np.quantile(true_pay, 0.5, weights=weights[is_member], method="inverted_cdf")
    line = left.vlines(true_median, position - 0.35, position + 0.35, color="black", linestyle="--")
    marker = left.plot(survey["pay"][is_member].median(), position - 0.12, "C3s")[0]
    limits = np.ravel(group.confidence_interval(contrast="pay", at_random=True))
    interval = left.plot(limits, [position + 0.12] * 2, "C0", linewidth=4)[0]
labels = ["observed median", "95% interval under MAR", "true median"]
left.legend([marker, interval, line], labels, loc="upper right")
left.set_yticks([0, 1], ["women", "men"])
left.set(xlabel="median pay", ylim=(1.5, -0.5))
SensitivityDisplay.from_estimator(difference, "pay", value=0, ax=right)
plt.show()
