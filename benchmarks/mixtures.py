"""The comparison of Dmitriev et al. (2024): the worst group's error against the list size.

Each baseline is run over a grid of its parameter, and its best run is selected by the true means.
"""

import time

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import DBSCAN, HDBSCAN, KMeans
from sklearn.mixture import GaussianMixture

from skrealizable import ListDecodableMean, ListDecodableMixture
from skrealizable.datasets import make_adversarial_mixture

MIN_WEIGHT = 0.02
LIST_SIZES = range(7, 22)
ESTIMATOR_GRIDS = {
    "skrealizable": [ListDecodableMixture(MIN_WEIGHT, random_state=0)],
    "base learner": [ListDecodableMean(MIN_WEIGHT, random_state=0)],
    "KMeans": [KMeans(k, n_init=5, random_state=0) for k in LIST_SIZES],
    "GaussianMixture": [
        GaussianMixture(k, covariance_type="spherical", n_init=2, random_state=0)
        for k in LIST_SIZES
    ],
    "DBSCAN": [DBSCAN(radius, min_samples=40) for radius in np.arange(9, 16, 0.5)],
    "HDBSCAN": [HDBSCAN(100, min_samples=k, copy=True) for k in (5, 20, 100)],
}


def compute_max_error(true_means, estimates):
    """Return the largest distance from a true mean to its nearest estimate."""
    return cdist(true_means, estimates).min(axis=1, initial=np.inf).max()


def compute_group_means(X, labels):
    means = [X[labels == k].mean(axis=0) for k in range(labels.max() + 1)]
    return np.reshape(means, (-1, X.shape[1]))


def evaluate_estimator(estimator, X, true_means):
    """Return the list size, the worst group's error and the fit time in seconds."""
    start = time.perf_counter()
    attributes = vars(estimator.fit(X))
    seconds = time.perf_counter() - start
    name = next((name for name in ("means_", "candidates_") if name in attributes), None)
    estimates = attributes[name] if name else compute_group_means(X, estimator.labels_)
    return len(estimates), compute_max_error(true_means, estimates), seconds


if __name__ == "__main__":
    print("error at skrealizable's list size | smallest list within 10% of its error | seconds")
    for df in (None, 5):
        for attack in ("clusters", "line", "noise"):
            X, labels, means = make_adversarial_mixture(attack=attack, df=df, random_state=0)
            oracle_error = compute_max_error(means, compute_group_means(X, labels))
            print(f"{attack}, df={df}: error with the true labels {oracle_error:.2f}")
            results = {
                name: np.array([evaluate_estimator(estimator, X, means) for estimator in grid])
                for name, grid in ESTIMATOR_GRIDS.items()
            }
            reference_size, reference_error, _ = results["skrealizable"][0]
            for name, runs in results.items():
                sizes, errors, seconds = runs.T
                min_error = errors[sizes <= reference_size].min(initial=np.inf)
                min_size = sizes[errors <= 1.1 * reference_error].min(initial=np.inf)
                print(f"  {name:16} {min_error:6.2f} | {min_size:3.0f} | {np.median(seconds):.2f}")

    print("min_weight | list size and large groups' error of skrealizable, base learner")
    X, _, means = make_adversarial_mixture(22_650, attack="min_weight", random_state=0)
    for min_weight in (0.04, 0.02, 0.01, 0.005):
        results = [
            evaluate_estimator(cls(min_weight, random_state=0), X, means[:2])
            for cls in (ListDecodableMixture, ListDecodableMean)
        ]
        print(min_weight, "|", ", ".join(f"{size} {error:.3f}" for size, error, _ in results))

    print("1,500 x 400 in three groups: proportion missing | list size, worst error, seconds")
    rng = np.random.default_rng(0)
    means = rng.normal(0, 0.7, (3, 400))
    X = means.repeat(500, axis=0) + rng.standard_normal((1500, 400))
    for missing_rate in (0, 0.2, 0.4):
        masked = np.where(rng.random(X.shape) < missing_rate, np.nan, X)
        result = evaluate_estimator(ListDecodableMixture(random_state=0), masked, means)
        print(missing_rate, "|", np.round(result, 2))
