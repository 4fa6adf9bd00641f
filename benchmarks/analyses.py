"""Threshold selection, regression and multiple imputation, on simulated data."""

import warnings

import numpy as np
from scenarios import compute_rms
from scipy import stats
from scipy.special import expit

import skrealizable as sr

# Rows, columns, the threshold, the probability of being missing below it, and `epsilon`.
THRESHOLD_CASES = [
    (100_000, 1, 0, 0.8, None),
    (100_000, 10, 0, 0.8, None),
    (10_000, 1, 0, 0.3, None),
    (2_000, 1, 0, 0.3, None),
    (2_000, 1, -0.5, 1, None),
    (500, 1, -0.5, 1, None),
    (200, 1, -0.5, 1, 1),
]
NOISE_SAMPLERS = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.gamma(4, 0.5, n) - 2,
}


def compute_threshold_errors(n, d, threshold, missing_probability, epsilon, rng):
    """Return the errors of RealizableGaussianMean and of the observed mean."""
    X = rng.standard_normal((n, d))
    X[(X.sum(axis=1) < threshold * d**0.5) & (rng.random(n) < missing_probability)] = np.nan
    estimate = sr.RealizableGaussianMean(epsilon, random_state=0).fit(X).location_
    return np.linalg.norm([estimate, np.nanmean(X, axis=0)], axis=1)


def compute_regression_errors(is_self_masked, sample_noise, rng):
    """Return the coefficient errors of RealizableRegression and of the complete-case fit."""
    X, slopes = rng.standard_normal((10_000, 5)), np.linspace(0.45, -0.2, 5)
    y = X @ slopes + sample_noise(rng, len(X))
    y[rng.random(len(y)) < expit(1.5 * (y if is_self_masked else X[:, 1]) - 1)] = np.nan
    summary = sr.RealizableRegression(self_masked=is_self_masked).fit(X, y).summary()
    return compute_rms(np.array([summary.estimate, summary.complete_case]) - [*slopes, 0], axis=1)


def simulate_trial(rng):
    """Return whether the bounds and the MAR interval cover a null effect under MNAR dropout."""
    treated, baseline, noise = rng.random(600) < 0.5, *rng.standard_normal((2, 600))
    y = np.where(((noise < 0) == treated) & (rng.random(600) < 0.4), np.nan, 2 * baseline + noise)
    fitted = sr.RealizableRegression(0.4).fit(np.c_[treated, baseline], y)
    intervals = (fitted.confidence_interval(at_random=flag) for flag in (False, True))
    return [low[0] <= 0 <= high[0] for low, high in intervals]


def simulate_pooling(rng):
    """Return whether the pooled intervals cover the true mean and the true slope."""
    x = rng.standard_normal(200)
    X = np.c_[0.7 * x + rng.exponential(size=200) - 1, x]
    X[rng.random(200) < 0.2 + 0.5 * expit(2 * x), 0] = np.nan
    estimates, variances = [], []
    for y, _ in map(np.transpose, sr.multiple_imputations(X, 10, random_state=rng)):
        line = stats.linregress(x, y)
        estimates.append([y.mean(), line.slope])
        variances.append([stats.sem(y) ** 2, line.stderr**2])
    pooled = sr.pool(estimates, variances, degrees_of_freedom=198)
    return (pooled.low <= [0, 0.7]) & (pooled.high >= [0, 0.7])


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(0)
    print("rows, columns, threshold, probability, epsilon | error of skrealizable, observed mean")
    for case in THRESHOLD_CASES:
        errors = [compute_threshold_errors(*case, rng) for _ in range(100)]
        print(case, "|", compute_rms(errors, axis=0).round(3))
    print("mechanism, noise | regression error of skrealizable, complete cases")
    for mechanism, is_self_masked in (("MNAR", True), ("MAR", False)):
        for name, sampler in NOISE_SAMPLERS.items():
            errors = [compute_regression_errors(is_self_masked, sampler, rng) for _ in range(50)]
            print(f"{mechanism}, {name} | {compute_rms(errors, axis=0).round(3)}")
    coverage = np.mean([simulate_trial(rng) for _ in range(500)], axis=0)
    print("trial: coverage of the bounds, the MAR interval", coverage)
    coverage = np.mean([simulate_pooling(rng) for _ in range(500)], axis=0)
    print("pooling: coverage of the mean, the slope", coverage)
