"""RobustMean on real tables and near outlier clusters, and estimated detection limits.

The detection limits are compared with a Tobit model that is given the limit. Needs the `bench`
extra.
"""

import warnings
from itertools import product

import numpy as np
from real import iter_tables
from scenarios import compute_rms
from scipy.stats import CensoredData, norm

from skrealizable import RealizableGaussianMean, RobustMean


def evaluate_real_table(X, rng):
    """Return the error and the inlier exclusion rate, with no, clustered and diffuse outliers."""
    n, d = X.shape
    mean, sd = X.mean(axis=0), X.std(axis=0)
    signs, noise = rng.choice([-1, 1], d), rng.standard_normal((n // 9, d))
    results = []
    for outliers in (noise[:0], 6 * signs + 0.3 * noise, 5 * signs + 10 * noise):
        fitted = RobustMean().fit(np.r_[X, mean + sd * outliers])
        results.append(
            [compute_rms((fitted.location_ - mean) / sd), 1 - fitted.support_[:n].mean()]
        )
    return results


def compute_false_inlier_rate(n, d, n_clusters, contamination, distance, rng):
    """Return the proportion of clustered outliers that are accepted, for a correlated Gaussian."""
    X, m = rng.standard_normal((n, d)), int(contamination * n)
    directions = rng.standard_normal((n_clusters, d))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    X[:m] = rng.uniform(0.2, 1) * X[:m] + distance * directions[np.arange(m) % n_clusters]
    mixing = np.linalg.cholesky(0.5 + 0.5 * np.eye(d)).T
    return RobustMean().fit(X @ mixing).support_[:m].mean()


def compare_with_tobit(n, censored_proportion, epsilon, rng):
    """Return the errors of skrealizable and Tobit, and whether the limit went undetected."""
    x, limit = rng.standard_normal(n), norm.ppf(censored_proportion)
    tobit_estimate = norm.fit(CensoredData.left_censored(x.clip(limit), x < limit))[0]
    masked = np.where(x < limit, np.nan, x)[:, None]
    estimate = RealizableGaussianMean(epsilon, random_state=0).fit(masked).location_[0]
    return estimate, tobit_estimate, np.isclose(estimate, np.nanmean(masked))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    errors, exclusion_rates = np.transpose([evaluate_real_table(X, rng) for X in iter_tables(rng)])
    print(f"{errors.shape[1]} real tables: no outliers, an outlier cluster, diffuse outliers")
    print("mean error", errors.mean(axis=1).round(3))
    print("tables with over 20% of inliers excluded", np.mean(exclusion_rates > 0.2, 1).round(3))

    print("rows, contamination | proportion of outliers accepted at 5, 6.5 and 9 sd")
    for n, contamination in product((300, 3000), (0.02, 0.15)):
        cases = list(product((2, 4, 10, 30), (1, 3), range(5)))
        rates = [
            [compute_false_inlier_rate(n, d, k, contamination, distance, rng) for d, k, _ in cases]
            for distance in (5, 6.5, 9)
        ]
        print(n, contamination, "|", np.mean(rates, axis=1).round(2))

    print("rows, proportion censored, epsilon | error / Tobit's if detected, proportion undetected")
    for case in [(600, 0.5, None), (600, 0.5, 1), *product((3000, 10_000), (0.5, 0.75), [None])]:
        results = [compare_with_tobit(*case, rng) for _ in range(60)]
        errors, tobit_errors, undetected = np.transpose(results)
        ratio = compute_rms(errors[undetected == 0]) / compute_rms(tobit_errors[undetected == 0])
        print(*case, f"| {ratio:.2f}, {undetected.mean():.2f}")
