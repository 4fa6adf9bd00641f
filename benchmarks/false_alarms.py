"""False-positive rates of RealizableGaussianMean under MCAR, where no correction is needed."""

import warnings

import numpy as np

from skrealizable import RealizableGaussianMean
from skrealizable.datasets import make_realizable
from skrealizable.exceptions import ModelCheckWarning

SIZES = [
    (100, 3),
    (300, 20),
    (2_000, 1),
    (2_000, 5),
    (2_000, 50),
    (20_000, 10),
    (15_000, 40),
    (40_000, 20),
    (100_000, 1),
]
N_REPEATS = 500


def simulate_fit(n, d, covariance, rng):
    """Return three false-positive flags, and the squared errors of the fit and observed mean."""
    X, true_mean = make_realizable(n, d, epsilon=0.25, mechanism="mcar", random_state=rng)
    fitted = RealizableGaussianMean(0.5, covariance=covariance, random_state=0).fit(X)
    subspace, observed_mean = fitted.pipeline_[2], np.nanmean(X, axis=0)
    return (
        subspace.singular_values_[0] > subspace.noise_levels_[0],
        not np.allclose(fitted.location_, observed_mean),
        not fitted.is_gaussian_.all() or fitted.epsilon_.max() > 0.5,
        np.sum((fitted.location_ - true_mean) ** 2),
        np.sum((observed_mean - true_mean) ** 2),
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", ModelCheckWarning)
    rng = np.random.default_rng(0)
    print(
        "rows, columns, covariance | % with a direction detected, a correction, the model rejected"
        " | RMSE / observed mean's"
    )
    for n, d in SIZES:
        for covariance in (None, 1.0):
            results = [simulate_fit(n, d, covariance, rng) for _ in range(N_REPEATS)]
            *rates, mse, observed_mse = np.mean(results, axis=0)
            percentages = np.multiply(rates, 100).round(1)
            print(f"{n}, {d}, {covariance} | {percentages} | {np.sqrt(mse / observed_mse):.2f}")
