"""Regression imputation of a column that is missing in most of a group's rows.

Each component is fitted to the previous imputation and generates the next, so in such a column it
reproduces the initial imputation, however biased. This regression uses only the observed values.
With y the column and Z the group's p other columns, standardized, the prediction is

    mean(y) + Z b,  where  b = (Z'Z + p I)^(-1) Z' (y - mean(y))  over the observed rows.

The ridge penalty p corresponds to a prior under which Z explains half of the variance.
"""

import numpy as np

from .._typing import Array, Mask

# A column is sparse within a group if a lower proportion of its values is observed.
MIN_OBSERVED_PROPORTION = 0.25


def reimpute_sparse_columns(
    X_imputed: Array, is_missing: Mask, prior_sd: Array, rng: np.random.Generator | None
) -> None:
    """Overwrite the imputed values in the sparse columns of one group's rows, (n, d), in place.

    `rng` adds residual noise, whose variance includes one pseudo-observation of `prior_sd`, (d,).
    """
    observed_proportions = 1 - is_missing.mean(axis=0)
    is_dense = observed_proportions >= MIN_OBSERVED_PROPORTION
    predictors = X_imputed[:, is_dense]
    p = predictors.shape[1]
    predictors = (predictors - predictors.mean(axis=0)) / predictors.std(axis=0).clip(1e-9)
    for j in np.flatnonzero((observed_proportions > 0) & ~is_dense):
        is_observed = ~is_missing[:, j]
        y = X_imputed[is_observed, j]
        Z = predictors - predictors[is_observed].mean(axis=0)
        gram = Z[is_observed].T @ Z[is_observed]
        predictions = y.mean() + Z @ np.linalg.solve(gram + p * np.eye(p), y @ Z[is_observed])
        if rng is not None:
            sum_of_squares = (y - y.mean()) @ (y - predictions[is_observed])
            residual_sd = np.sqrt((sum_of_squares + prior_sd[j] ** 2) / len(y))
            predictions += residual_sd * rng.standard_normal(len(Z))
        X_imputed[~is_observed, j] = predictions[~is_observed]
