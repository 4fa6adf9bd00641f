"""The specification of each column's regression: its response and its candidate predictors."""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import normalize_rows
from .._typing import Array, Index, Mask
from .features import QUADRATIC_COST, compute_relevance, compute_relevance_threshold
from .joint_gaussian import JointFeatureTable
from .scaling import center_observed

# Size limits on the predictors of all regressions together, and of each one. The columns beyond
# the limit enter through the Gaussian's offset.
MAX_TOTAL_PREDICTORS, MAX_PREDICTORS = 1200, 300


@dataclass(frozen=True)
class RegressionTask:
    """The inputs of one outcome regression and its propensity model."""

    y: Array  # (n_responses, n_samples), in standardized units.
    limits: Array  # (2, n_responses, 1): the lower and upper bounds of the predictions.
    is_observed: Mask  # (n_samples,): the rows in which `y` is available.
    is_missing: Mask  # (n_samples,): the rows to predict. A row may be in neither mask.
    weights: Array  # (n_samples,)
    relevance: Array  # (n_columns,): a z-score for each column, or negative to exclude it.
    max_predictors: int
    columns: Index | None = None  # The columns whose Gaussian conditional mean is used.
    is_untransformed: bool = False  # Whether `y` estimates `columns`, not a function of them.
    is_em_sufficient: bool = False  # No nonlinear term is allowed; nothing predicts missingness.
    is_response_dependent: Mask | None = None  # The columns whose missingness depends on `y`.


def group_columns_by_source(source_columns: Index, is_target: Mask) -> list[Index]:
    """Return a block for each source of an `is_target` column: the columns that encode it."""
    return [np.flatnonzero(source_columns == k) for k in np.unique(source_columns[is_target])]


def compute_max_predictors(n_blocks: int) -> int:
    """Return the maximum number of predictors in each of `n_blocks` regressions."""
    return int(np.clip(MAX_TOTAL_PREDICTORS // n_blocks, 1, MAX_PREDICTORS))


def make_regression_tasks(
    table: JointFeatureTable, blocks: list[Index], weights: Array
) -> list[RegressionTask]:
    """Return a task for each of `blocks`, to predict its missing values from the other columns."""
    if not blocks:
        return []
    max_predictors = compute_max_predictors(len(blocks))
    columns = np.concatenate(blocks)
    relevance = compute_relevance(table, table.standardized[columns], table.is_missing[columns])
    threshold = compute_relevance_threshold(len(table.is_missing))
    tasks = []
    start = 0
    for block in blocks:
        value_z, missingness_z = relevance[:, start : start + len(block)].max(axis=1)
        start += len(block)
        is_em_sufficient = False
        is_response_dependent = None
        if table.joint is not None and len(block) == 1:
            is_em_sufficient = max_predictors < QUADRATIC_COST and missingness_z.max() < threshold
            # A predictor whose missingness depends on y biases a regression on the observed rows,
            # but not EM. So only the Gaussian uses it, unless the propensity model needs it more.
            if not is_em_sufficient:
                is_response_dependent = _find_response_dependent(table, block, threshold + 1)
        is_missing = table.is_missing[block[0]]
        task = RegressionTask(
            y=table.standardized[block],
            limits=table.scaler.compute_limits(block),
            is_observed=~is_missing,
            is_missing=is_missing,
            weights=weights,
            relevance=np.maximum(value_z, missingness_z),
            max_predictors=max_predictors,
            columns=block,
            is_untransformed=True,
            is_em_sufficient=is_em_sufficient,
            is_response_dependent=is_response_dependent,
        )
        tasks.append(task)
    return tasks


def _find_response_dependent(table: JointFeatureTable, block: Index, threshold: float) -> Mask:
    """Flag the columns whose missingness correlates with the residuals of `block`.

    The z-score must exceed `threshold`, and that of the block's missingness on their residuals.
    """
    is_observed = ~table.is_missing[block]
    errors = table.standardized[block] - table.conditional_mean[block]
    residuals = normalize_rows(center_observed(errors, is_observed))[0]
    n = np.count_nonzero(is_observed)
    summands = np.array([residuals, residuals**2, is_observed[0]], np.float32)
    sums, squares, counts = summands @ table.missing_indicators.T
    # A heteroscedasticity-robust variance, because incomplete rows have larger residuals.
    proportions = counts / n
    variances = squares * (1 - proportions) ** 2 + (1 - squares) * proportions**2
    z = abs(sums) / np.sqrt(variances.clip(1 / n))
    candidates = np.flatnonzero(z > threshold)
    products = table.likelihood_score[:, candidates] * (is_observed - is_observed.mean()).T
    is_response_dependent = np.zeros(len(z), bool)
    is_response_dependent[candidates] = z[candidates] > abs(normalize_rows(products.T).sum(axis=1))
    return is_response_dependent
