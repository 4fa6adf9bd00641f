"""Root-mean-square errors under missing rows, relative to the minimax lower bound."""

import warnings

import numpy as np
from scenarios import (
    MULTIVARIATE_REGIONS,
    compute_rms,
    make_imitated_threshold,
    make_mechanisms,
    make_sample,
)

from skrealizable import CoverBruteForce, RealizableContaminator, RealizableGaussianMean
from skrealizable.exceptions import ModelCheckWarning
from skrealizable.limits import error_floor

# Rows, columns, epsilon, the parameters that are specified, and the number of repeats.
CASES = [
    (2_000, 1, 0.5, "epsilon", 100),
    (100_000, 1, 0.3, "epsilon, covariance", 40),
    (100_000, 1, 0.8, "epsilon", 40),
    (100_000, 1, 0.8, "epsilon; rows dropped", 40),
    (20_000, 5, 0.5, "epsilon, covariance", 20),
    (100_000, 10, 0.8, "epsilon", 10),
    (100_000, 50, 0.8, "epsilon", 10),
    (1_000_000, 20, 0.8, "epsilon", 3),
    (100_000, 100, 0.8, "epsilon", 5),
]
# Rows, columns and epsilon for the comparison of the strategies, and its number of repeats.
STRATEGY_CASES, STRATEGY_REPEATS = [(100_000, 3, 0.8), (30_000, 10, 0.8)], 10


def compute_errors(n, d, epsilon, specified, mechanism, rng):
    """Return the errors of RealizableGaussianMean, the quantile estimator, the mean and median."""
    is_isotropic = "covariance" in specified
    covariance = 1.0 if is_isotropic else None
    X, true_mean, whitening = make_sample(n, d, epsilon, mechanism, rng, is_isotropic)
    X_observed = X[~np.isnan(X[:, 0])]
    estimator = RealizableGaussianMean(epsilon, covariance=covariance, random_state=0)
    estimates = [
        estimator.fit(X_observed if "dropped" in specified else X).location_,
        CoverBruteForce(epsilon, covariance=covariance, method="quantile").fit(X).location_,
        X_observed.mean(axis=0),
        np.median(X_observed, axis=0),
    ]
    return np.linalg.norm((estimates - true_mean) @ whitening, axis=1)


def compute_strategy_errors(X, epsilon):
    """Return the errors of both strategies, the default and the observed mean, if the mean is 0."""
    estimators = [
        RealizableGaussianMean(epsilon, strategy="minimax", random_state=0),
        RealizableGaussianMean(epsilon, strategy="adaptive", random_state=0),
        RealizableGaussianMean(random_state=0),
    ]
    estimates = [estimator.fit(X).location_ for estimator in estimators]
    return np.linalg.norm([*estimates, np.nanmean(X, axis=0)], axis=1)


def print_strategies(n, d, epsilon, rng):
    def compute_ratios(**parameters):
        contaminator = RealizableContaminator(epsilon, random_state=rng, **parameters)
        samples = (rng.standard_normal((n, d)) for _ in range(STRATEGY_REPEATS))
        errors = [compute_strategy_errors(contaminator.fit_transform(X), epsilon) for X in samples]
        return (compute_rms(errors, axis=0) / error_floor(n, d, epsilon)).round(2)

    print(f"{n} x {d}, epsilon={epsilon} | minimax, adaptive, default, observed mean")
    ratios = {
        name: compute_ratios(mechanism=mechanism)
        for name, mechanism in make_mechanisms(n, epsilon).items()
    }
    print("threshold 0 |", ratios["threshold 0"])
    print("worst of the eleven |", np.max(list(ratios.values()), axis=0))
    print("imitated threshold |", compute_ratios(mechanism=make_imitated_threshold(n, epsilon)))
    for name, region in MULTIVARIATE_REGIONS.items():
        print(name, "|", compute_ratios(missing_probability=lambda X, f=region: epsilon * f(X)))


def print_worst_cases(rng):
    print(
        "rows, columns, epsilon, specified | minimax lower bound | "
        "skrealizable, quantile estimator, observed mean, median | skrealizable's worst mechanism"
    )
    for n, d, epsilon, specified, n_repeats in CASES:
        mechanisms, lower_bound = make_mechanisms(n, epsilon), error_floor(n, d, epsilon)
        errors = [
            [compute_errors(n, d, epsilon, specified, mechanism, rng) for _ in range(n_repeats)]
            for mechanism in mechanisms.values()
        ]
        ratios = compute_rms(errors, axis=1) / lower_bound
        worst_mechanism = list(mechanisms)[ratios[:, 0].argmax()]
        case = f"{n}, {d}, {epsilon}, {specified}"
        print(f"{case} | {lower_bound:.3f} | {ratios.max(axis=0).round(2)} | {worst_mechanism}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ModelCheckWarning)
    print_worst_cases(np.random.default_rng(0))
    for case in STRATEGY_CASES:
        print_strategies(*case, np.random.default_rng(0))
