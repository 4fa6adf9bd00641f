"""
Does the imputer help a regressor?
==================================

While the training data are collected, a sensor often fails on high readings. It is repaired before
the model is used. An imputer that assumes missing at random (MAR) underestimates the missing
readings, so the regressor's predictions from the repaired sensor are too high.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from skrealizable import RealizableContaminator, RealizableImputer

rng = np.random.default_rng(0)
X_train, X_test = rng.multivariate_normal(np.zeros(3), 0.4 + 0.6 * np.eye(3), (2, 30_000))
y_train, y_test = (X @ [2, 1, -1] + rng.normal(0, 0.5, len(X)) for X in (X_train, X_test))
sensor = RealizableContaminator(
    0.7, threshold=-0.3, direction=[-1, 0, 0], cells=True, random_state=0
)
X_masked = sensor.fit_transform(X_train)

imputers = [SimpleImputer(), IterativeImputer(), RealizableImputer(at_random=False, random_state=0)]
models = {
    type(imputer).__name__: make_pipeline(imputer, LinearRegression()).fit(X_masked, y_train)
    for imputer in imputers
}
models["complete data"] = LinearRegression().fit(X_train, y_train)

# %%
# With ``at_random=False``, the imputer estimates the threshold above which readings are missing,
# and imputes values above it.
_, axes = plt.subplots(1, 2, figsize=(10, 3), sharey=True, layout="constrained")
errors = np.array([model.predict(X_test) - y_test for model in models.values()])
metrics = {
    "mean error": errors.mean(axis=1),
    "root-mean-square error": np.sqrt((errors**2).mean(axis=1)),
}
for ax, (name, values) in zip(axes, metrics.items(), strict=True):
    bars = ax.barh(list(models), values, color=["C3", "C1", "C0", "0.3"])
    ax.bar_label(bars, fmt="{:z.2f}", padding=3)
    ax.set_xlabel(f"{name} with the repaired sensor")
    ax.margins(x=0.15)
axes[0].invert_yaxis()
plt.show()
