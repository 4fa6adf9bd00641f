"""The information-computation gap: errors on the hard instances, by the degree searched.

If the direction is known, an estimator removes the bias with few rows. Finding the direction needs
moments of a higher degree than the matched ones, and more rows as the number of columns grows.
"""

import warnings

import numpy as np
from scenarios import compute_rms, make_mechanisms
from sklearn.pipeline import make_pipeline

from skrealizable import CoverBruteForce, HermiteSubspace, pipeline_location
from skrealizable.datasets import make_hidden_direction, strongest_adversary
from skrealizable.limits import error_floor, low_degree_norm

EPSILON, N_REPEATS = 0.8, 5
DEGREES = (4, 6, 8, 10)


def compute_errors(instance, n, d, rng):
    """Return the errors of the observed mean, the search at each degree, and a known direction."""
    X, true_mean = make_hidden_direction(instance, n, d, random_state=rng)
    cover, observed_mean = CoverBruteForce(EPSILON, covariance=1.0), np.nanmean(X, axis=0)
    searches = (HermiteSubspace(covariance=1.0, degree=degree) for degree in DEGREES)
    estimates = [pipeline_location(make_pipeline(search, cover).fit(X)) for search in searches]
    direction = true_mean / np.linalg.norm(true_mean)
    correction = cover.fit(X @ direction[:, None]).location_ - observed_mean @ direction
    oracle_estimate = observed_mean + direction * correction
    return np.linalg.norm([observed_mean, *estimates, oracle_estimate] - true_mean, axis=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(0)
    print(
        "matched moments, rows, columns | minimax lower bound | "
        f"error of observed mean, degrees {DEGREES}, known direction"
    )
    for n_moments in (4, 6):
        instance = strongest_adversary(EPSILON, n_moments)
        for n in (10**4, 10**5, 10**6):
            for d in (4, 16, 64):
                errors = [compute_errors(instance, n, d, rng) for _ in range(N_REPEATS)]
                rmse, lower_bound = compute_rms(errors, axis=0).round(2), error_floor(n, d, EPSILON)
                print(f"{n_moments}, {n}, {d} | {lower_bound:.2f} | {rmse}", flush=True)
    print("rows, columns | maximum power of a test at level 2% against 'moment-matching 0.7'")
    for n, d in ((10**5, 10), (10**5, 50), (10**6, 20)):
        norm = low_degree_norm(make_mechanisms(n, EPSILON)["moment-matching 0.7"], n, d)
        print(f"{n}, {d} | {0.02 + norm * 0.02**0.5:.2f}")
