"""
How do I pool a logistic regression over multiple imputations?
==============================================================

In this simulated study, dose and smoking status are more often missing for patients who fell ill
after a long stay. A complete-case analysis therefore underestimates the effect of the stay. A
single imputation would treat the imputed values as observed. Twenty random imputations propagate
their uncertainty into the confidence intervals.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

from skrealizable import multiple_imputations, pool

rng, n = np.random.default_rng(0), 4000
complete = pd.DataFrame({"stay": rng.gamma(4, 1, n), "smoker": rng.choice(["no", "yes"], n)})
complete["dose"] = rng.gamma(6, 0.3 + 0.04 * complete["stay"])
true_coef = pd.Series({"smoker[T.yes]": 0.7, "dose": 0.5, "stay": 0.4})
log_odds = np.c_[complete["smoker"] == "yes", complete["dose"], complete["stay"]] @ true_coef - 3.5
complete["ill"] = (rng.random(n) < expit(log_odds)).astype(int)
table = complete.copy()
missing_probability = 0.05 + 0.5 * complete["ill"] * expit(2 * complete["stay"] - 8)
for name in ("dose", "smoker"):
    table.loc[rng.random(n) < missing_probability, name] = None

# %%
# Impute with the response in the table, analyze each completed table, and pool the results. The
# tables keep their categorical column, and ``pool`` keeps the names of the coefficients.
formula = "ill ~ smoker + dose + stay"
imputations = list(multiple_imputations(table, 20, random_state=0))
fits = [smf.logit(formula, imputed).fit(disp=False) for imputed in imputations]
pooled = pool([fit.params for fit in fits], [fit.bse**2 for fit in fits])
print(pooled)

# %%
# The imputed doses have the skewness of the true values, and stay within the observed range.
_, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
is_missing, edges = table["dose"].isna(), np.linspace(0, 10, 21)
true_doses = complete["dose"][is_missing]
imputed_doses = pd.concat(imputed["dose"][is_missing] for imputed in imputations)
left.hist(true_doses, edges, density=True, color="0.75", label="true missing values")
left.hist(imputed_doses, edges, density=True, histtype="step", linewidth=2, label="imputed values")
left.set(xlabel="dose", ylabel="density")
left.legend()

complete_case_fit = smf.logit(formula, table).fit(disp=False)
results = {
    "complete cases": (complete_case_fit.params, complete_case_fit.bse, "C3", -0.15),
    "pooled": (pooled.estimate, pooled.standard_error, "C0", 0.15),
}
terms, positions = true_coef.index, np.arange(len(true_coef))
for name, (estimate, standard_error, color, offset) in results.items():
    style = {"fmt": "o", "color": color, "label": name}
    right.errorbar(estimate[terms], positions + offset, xerr=1.96 * standard_error[terms], **style)
right.vlines(true_coef, positions - 0.35, positions + 0.35, "black", "--", label="true value")
right.set_yticks(positions, ["smoker", "dose", "stay"])
right.set(xlabel="log odds ratio, with its 95% interval", ylim=(2.5, -0.5))
right.legend(loc="lower right")
plt.show()
