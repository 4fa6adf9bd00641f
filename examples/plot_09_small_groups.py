"""
Can a small group be found when outliers outnumber it?
======================================================

The data have seven groups in 50 columns. The smallest group has 2% of the rows, and six times as
many outliers form three clusters near it. No method can distinguish such a cluster from a true
group, so the goal is a short list of candidates that includes every true mean.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from skrealizable import ListDecodableMixture
from skrealizable.datasets import make_adversarial_mixture
from skrealizable.plot import MixtureDisplay

X, labels, true_means = make_adversarial_mixture(8000, 50, random_state=0)
mixture = ListDecodableMixture(min_weight=0.02, random_state=0).fit(X)
MixtureDisplay.from_estimator(mixture, X)
plt.show()

# %%
# ``KMeans`` gets as many clusters as ``ListDecodableMixture`` returns, and the minimum cluster size
# of ``HDBSCAN`` is half the size of the smallest group. The means computed from the true labels
# show the attainable error.
estimates = {
    "true labels": np.array([X[labels == k].mean(axis=0) for k in range(7)]),
    "ListDecodableMixture": mixture.means_,
    "KMeans": KMeans(len(mixture.means_), n_init=5, random_state=0).fit(X).cluster_centers_,
    "HDBSCAN": HDBSCAN(80, store_centers="centroid", copy=True).fit(X).centroids_,
}
_, ax = plt.subplots(layout="constrained")
colors = ["0.3", "C0", "C1", "C3"]
for k, (name, means) in enumerate(estimates.items()):
    errors = cdist(true_means, means).min(axis=1)
    positions = np.arange(7) + 0.2 * k - 0.3
    ax.bar(positions, errors, 0.2, color=colors[k], label=f"{name} ({len(means)})")
ax.set_xticks(range(7), [f"{np.mean(labels == k):.0%}" for k in range(7)])
ax.set(yscale="log", xlabel="group's proportion of the rows", ylabel="error (sd)")
ax.legend(title="method (number of means)")
plt.show()

# %%
# A real dataset
# --------------
#
# The data are 13 measurements on 178 wines from three cultivars (Forina and others, from the UCI
# Machine Learning Repository), in their original units. We add 30 rows of uniform noise. The
# adjusted Rand index compares each method's groups with the cultivars, and is 1 for a perfect
# match.
wines, cultivars = load_wine(return_X_y=True)
noise = np.random.default_rng(0).uniform(0, 2 * wines.max(axis=0), (30, 13))
X = np.r_[wines, noise]
mixture = ListDecodableMixture(min_weight=0.1, random_state=0).fit(X)
fits = [GaussianMixture(k, random_state=0).fit(X) for k in range(1, 9)]
baseline = min(fits, key=lambda fitted: fitted.bic(X))
for name, fitted in {"ListDecodableMixture": mixture, "GaussianMixture with BIC": baseline}.items():
    score = adjusted_rand_score(cultivars, fitted.predict(wines))
    print(f"{name} has an adjusted Rand index of {score:z.2f}.")
print(f"{np.mean(mixture.predict(noise) == -1):.0%} of the noise rows are labeled as outliers.")
MixtureDisplay.from_estimator(mixture, X)
plt.show()
