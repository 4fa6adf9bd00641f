"""
Can a grid search choose epsilon and delta?
===========================================

A grid search can rule out an ``epsilon`` that is too small, because the held-out rows then have a
low likelihood. It cannot rule out one that is too large: the score stops increasing at the true
value or below it. So :func:`~skrealizable.select_conservative` refits with the largest ``epsilon``
that scores within one standard error of the best.
"""

import warnings

import matplotlib.pyplot as plt
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skrealizable as sr
from skrealizable.datasets import make_realizable
from skrealizable.exceptions import ModelCheckWarning

X, mean = make_realizable(30_000, 3, epsilon=0.6, threshold=-0.4, random_state=0)
grid = {"delta": [0.3, 1.0], "epsilon": [0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]}

# The data reject the values of epsilon that are too small, and each of those fits warns.
estimator = sr.RealizableGaussianMean(random_state=0)
with warnings.catch_warnings(action="ignore", category=ModelCheckWarning):
    search = GridSearchCV(estimator, grid, cv=3, refit=sr.select_conservative).fit(X)
print("Selected parameters:", search.best_params_)
print("Estimate:", search.best_estimator_.location_.round(2), "true mean:", mean.round(2))

# %%
# A large ``delta`` selects coarse bins and few moments, which miss part of the distribution's
# shape.
_, ax = plt.subplots(layout="constrained")
scores = search.cv_results_["mean_test_score"].reshape(2, -1)
for delta, curve in zip(grid["delta"], scores, strict=True):
    ax.plot(grid["epsilon"], curve, "o-", label=f"delta = {delta}")
ax.axhline(0, color="C3", label="uncorrected fit")
ax.axvline(0.6, color="black", linestyle="--", label="true epsilon")
ax.axvline(search.best_params_["epsilon"], color="C2", linestyle=":", label="selected epsilon")
ax.set(xlabel="epsilon", ylabel="held-out score (nats per row)")
ax.legend(loc="lower right")
plt.show()

# %%
# The same search over the four stages. :func:`~skrealizable.make_param_grid` gives each value to
# every stage that has the parameter.
pipeline = make_pipeline(
    sr.ListDecodingWarmStart(random_state=0),
    sr.TournamentSelector(random_state=0),
    sr.HermiteSubspace(),
    sr.CoverBruteForce(),
)
linked_grid = sr.make_param_grid(pipeline, **grid)
with warnings.catch_warnings(action="ignore", category=ModelCheckWarning):
    search = GridSearchCV(pipeline, linked_grid, cv=3, refit=sr.select_conservative).fit(X)
print("Estimate:", sr.pipeline_location(search).round(2))
