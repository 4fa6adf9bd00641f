"""Interval coverage, entrywise missingness, the model check and clustered outliers."""

import warnings

import numpy as np
from scenarios import compute_rms, make_mechanisms, make_sample
from scipy.special import expit
from sklearn.impute import IterativeImputer

from skrealizable import DistributionFreeMean, RealizableGaussianMean, RobustMean
from skrealizable.limits import error_floor

# Each maps the complete table to its entries' probabilities of being observed.
ENTRY_MECHANISMS = {
    "MCAR": lambda Z: 0.7,
    "MAR": lambda Z: np.where(np.arange(Z.shape[1]), 0.4 + 0.6 * expit(2 * Z[:, :1]), 1),
    "MNAR, threshold": lambda Z: np.where(Z < 0, 0.4, 1),
    "MNAR, logistic": lambda Z: 0.4 + 0.6 * expit(2 * Z),
    "MNAR, sum with another column": lambda Z: np.where(Z + np.roll(Z, 1, axis=1) < 0, 0.4, 1),
}
NON_GAUSSIAN_SAMPLERS = {
    "gamma, skew 0.3": lambda rng, n: rng.gamma(44, size=n),
    "gamma, skew 0.5": lambda rng, n: rng.gamma(16, size=n),
    "gamma, skew 1": lambda rng, n: rng.gamma(4, size=n),
    "Poisson(3)": lambda rng, n: rng.poisson(3, n),
    "seven-point item": lambda rng, n: rng.normal(4.8, 1.5, n).round().clip(1, 7),
    "t(5)": lambda rng, n: rng.standard_t(5, n),
}


def report_intervals(n, epsilon, rng):
    """Print each estimator's worst coverage and worst half-width over the mechanisms."""
    limits = np.empty((11, 40, 2, 2))  # Mechanism, repeat, estimator, (low, high).
    for k, mechanism in enumerate(make_mechanisms(n, epsilon).values()):
        for repeat in range(40):
            X, true_mean, _ = make_sample(n, 1, epsilon, mechanism, rng, is_isotropic=True)
            fits = (cls(epsilon).fit(X) for cls in (RealizableGaussianMean, DistributionFreeMean))
            limits[k, repeat] = [np.ravel(fit.confidence_interval()) - true_mean for fit in fits]
    coverage = ((limits[..., 0] <= 0) & (limits[..., 1] >= 0)).mean(axis=1).min(axis=0)
    half_widths = np.median(np.ptp(limits, axis=-1), axis=1).max(axis=0) / 2
    print(f"{n}, {epsilon} | {coverage} | {(half_widths / error_floor(n, 1, epsilon)).round(2)}")


def compute_entrywise_errors(n, mechanism, rng):
    Z = rng.multivariate_normal(np.zeros(5), 0.5 + 0.5 * np.eye(5), n)
    X = np.where(rng.random(Z.shape) < mechanism(Z), Z, np.nan)
    estimates = [
        RealizableGaussianMean(0.6, random_state=0).fit(X).location_,
        DistributionFreeMean(at_random=False).fit(X).location_,
        IterativeImputer().fit_transform(X).mean(axis=0),
        np.nanmean(X, axis=0),
    ]
    return compute_rms(estimates, axis=1)


def evaluate_model_check(n, sampler, rng):
    """Return whether the Gaussian model is rejected, and the size of the correction in sd."""
    x = sampler(rng, n)
    X = np.where(rng.random(n) < 0.75, x, np.nan)[:, None]
    fitted = RealizableGaussianMean(0.5, random_state=0).fit(X)
    return ~fitted.is_gaussian_[0], abs(fitted.location_[0] - np.nanmean(X)) / x.std()


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    rng = np.random.default_rng(0)
    print(
        "rows, epsilon | worst coverage | worst half-width / minimax lower bound "
        "(Gaussian, distribution-free)"
    )
    for n, epsilon in ((200, 0.5), (2_000, 0.5), (100_000, 0.3), (100_000, 0.8)):
        report_intervals(n, epsilon, rng)
    print(
        "missing entries: error of Gaussian, distribution-free, IterativeImputer, observed mean, "
        "at 5,000 and 100,000 rows"
    )
    for name, mechanism in ENTRY_MECHANISMS.items():
        errors = [
            [compute_entrywise_errors(n, mechanism, rng) for _ in range(5)]
            for n in (5_000, 100_000)
        ]
        print(name, *compute_rms(errors, axis=1).round(3), sep=" | ")
    print("25% MCAR: rejection rate, mean spurious correction, at 300, 3,000 and 30,000 rows")
    for name, sampler in NON_GAUSSIAN_SAMPLERS.items():
        results = [
            [evaluate_model_check(n, sampler, rng) for _ in range(100)]
            for n in (300, 3_000, 30_000)
        ]
        print(name, *np.mean(results, axis=1).round(2), sep=" | ")
    print("10% clustered outliers, 20,000 x 100: error of inlier mean, RobustMean, mean, median")
    for distance in (3, 10, 1000):
        X = rng.standard_normal((20_000, 100))
        X[:2000] = 0.1 * X[:2000] + distance / 10
        robust_mean = RobustMean().fit(X).location_
        estimates = [X[2000:].mean(axis=0), robust_mean, X.mean(axis=0), np.median(X, axis=0)]
        print(distance, "|", np.linalg.norm(estimates, axis=1).round(2))
