"""Coverage of the 95% MAR intervals, in difficult simulated designs with ignorable missingness.

Each simulation returns the confidence limits minus the true value.
"""

import numpy as np
from scenarios import compute_rms
from scipy.special import expit

import skrealizable as sr

N_REPEATS, N_ROWS = 400, 1000
rng = np.random.default_rng(2027)


def compute_mar_interval(result):
    return np.array(result.confidence_interval(at_random=True))[:, 0]


def simulate_mean(
    missing_probability=expit,
    response=lambda X: X[:, 0],
    true_value=0.0,
    n=N_ROWS,
    predictor_missing_rate=0.0,
    select_estimand=lambda fitted: fitted,
):
    X = rng.normal(size=(n, 1)) + rng.normal(size=(n, 3))
    y = response(X)
    X[:, 1:][rng.random((n, 2)) < predictor_missing_rate] = np.nan
    X[:, 0] = np.where(rng.random(n) < missing_probability(np.nan_to_num(X[:, 1])), np.nan, y)
    return compute_mar_interval(select_estimand(sr.DistributionFreeMean().fit(X))) - true_value


def simulate_trial(endpoint):
    arm, Y = np.arange(N_ROWS) % 2, rng.normal(size=(N_ROWS, 5)).cumsum(axis=1) / 2
    y, visits = endpoint(Y[:, 4]).astype(float), Y.copy()
    for k in (2, 3, 4):
        dropout_probability = expit(np.where(arm, 1.5 * Y[:, k - 1] - 1.9, -2.7))
        visits[rng.random(N_ROWS) < dropout_probability, k:] = np.nan
    y[np.isnan(visits[:, 4])] = np.nan
    fitted = sr.RealizableRegression().fit(np.c_[arm, Y[:, 0]], y, auxiliary=visits[:, 1:4])
    return compute_mar_interval(fitted)


def simulate_survey(select_estimand=lambda fitted: fitted):
    clusters, (x, noise) = np.arange(N_ROWS) // 25, rng.normal(size=(2, N_ROWS))
    strata = clusters // 2
    stratum_means = np.linspace(-2, 2, 20)[strata]
    y = stratum_means + x + noise + rng.normal(0, 0.4, 40)[clusters]
    y[rng.random(N_ROWS) < 0.5 * expit(2 * x)] = np.nan
    design = {"sample_weight": 1 + abs(stratum_means), "groups": clusters % 2, "strata": strata}
    fitted = sr.DistributionFreeMean().fit(np.c_[y, x, rng.random(N_ROWS) < 0.3], **design)
    return compute_mar_interval(select_estimand(fitted))


DESIGNS = {
    "half missing, given a predictor": simulate_mean,
    "all missing above a threshold": lambda: simulate_mean(lambda x: x > 0.5),
    "90% missing": lambda: simulate_mean(lambda x: expit(x + 3)),
    "50 rows": lambda: simulate_mean(n=50),
    "lognormal outcome": lambda: simulate_mean(
        response=lambda X: np.exp(X[:, 0] / 2), true_value=np.exp(0.25)
    ),
    "outcome quadratic in the predictor": lambda: simulate_mean(
        response=lambda X: X[:, 0] + X[:, 1] ** 2 / 2, true_value=1
    ),
    "missing values in every column": lambda: simulate_mean(predictor_missing_rate=0.25),
    "median under strong selection": lambda: simulate_mean(
        lambda x: expit(2 * x), select_estimand=lambda fitted: fitted.quantile(0.5)
    ),
    "trial with dropout": lambda: simulate_trial(np.positive),
    "trial with a binary endpoint": lambda: simulate_trial(lambda y: y > 0.8),
    "stratified survey": simulate_survey,
    "subgroup median in that survey": lambda: simulate_survey(
        lambda fitted: fitted.subgroup({2: 1}).quantile(0.5)
    ),
}

if __name__ == "__main__":
    print("design | coverage | median width / width implied by the root-mean-square error")
    for name, simulate in DESIGNS.items():
        low, high = np.transpose([simulate() for _ in range(N_REPEATS)])
        relative_width = np.median(high - low) / 3.92 / compute_rms((low + high) / 2)
        print(f"{name} | {np.mean((low <= 0) & (high >= 0)):.1%} | {relative_width:.2f}")
