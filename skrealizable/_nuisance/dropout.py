"""The steps of a column's sequential regression, when other columns are missing along with it.

After a dropout every later visit is missing too, and no observed row has that pattern. So the
missing values are predicted in steps (Bang and Robins 2005). The first step covers the rows in
which this visit is missing and the previous one is observed. The next covers those in which both
are missing, and uses neither as a predictor; and so on. This applies to any co-missing columns.
"""

from collections.abc import Iterator

import numpy as np

from .._typing import Array, Index, Mask

# A column is co-missing with another if its missing proportion is this much higher in the other's
# missing rows than in the remaining rows,
MIN_PROPORTION_DIFFERENCE = 0.15
# and if the z-score of that difference exceeds the universal threshold by this much.
Z_SCORE_MARGIN = 2.0
# A step with less than this proportion of the missing values is merged into the preceding step.
MIN_STEP_PROPORTION = 0.02
# Size limits on the steps of all blocks together, and of each block.
MAX_TOTAL_STEPS, MAX_BLOCK_STEPS = 300, 12


def plan_dropout_steps(
    is_missing: Mask, blocks: list[Index], is_sequential: bool = False
) -> Iterator[list[Mask]]:
    """Yield for each of `blocks` a list of steps, each a mask of the excluded predictors.

    `is_missing` is (n_columns, n_samples). `is_sequential` treats the earlier blocks as imputed.
    """
    indicators = is_missing.astype(np.float32)
    pair_counts = (indicators @ indicators.T).astype(float)
    is_missing = is_missing.copy()
    for block in blocks:
        max_steps = int(np.clip(MAX_TOTAL_STEPS // len(blocks), 1, MAX_BLOCK_STEPS))
        yield _plan_block_steps(is_missing, pair_counts, block, max_steps)
        if is_sequential:
            is_missing[block] = False
            pair_counts[block] = 0
            pair_counts[:, block] = 0


def _plan_block_steps(
    is_missing: Mask, pair_counts: Array, block: Index, max_steps: int
) -> list[Mask]:
    """Return the excluded predictors of each step of `block`. All are missing in the step's rows.

    `pair_counts`, (n_columns, n_columns), counts the rows in which both columns are missing.
    """
    n_rows = is_missing.shape[1]
    joint_counts = pair_counts[block[0]]
    total_counts = pair_counts.diagonal()
    is_excluded = np.zeros(len(is_missing), bool)
    is_excluded[block] = True
    steps = [is_excluded]
    pending_counts = [joint_counts[block[0]]]  # The number of rows in each step or a later one.
    while True:
        is_comissing = _find_comissing(joint_counts, total_counts, pending_counts[-1], n_rows)
        is_candidate = is_comissing & ~is_excluded
        if not is_candidate.any():
            break
        # Tied columns are excluded together, so that the column order does not matter.
        max_count = joint_counts[is_candidate].max()
        is_excluded = is_excluded | (is_candidate & (joint_counts == max_count))
        if max_count == pending_counts[-1]:
            steps[-1] = is_excluded
            continue
        if max_steps == 1:
            break
        is_pending = is_missing[is_excluded].all(axis=0)
        joint_counts = is_missing.compress(is_pending, axis=1).sum(axis=1)
        steps.append(is_excluded)
        pending_counts.append(joint_counts[block[0]])
    if len(steps) == 1:
        return steps
    sizes = -np.diff(pending_counts, append=0)
    largest_steps = 1 + np.argsort(-sizes[1:], kind="stable")[: max_steps - 1]
    min_size = MIN_STEP_PROPORTION * pending_counts[0]
    return [steps[0], *(steps[k] for k in np.sort(largest_steps) if sizes[k] > min_size)]


def _find_comissing(
    joint_counts: Array, total_counts: Array, n_pending: float, n_rows: int
) -> Mask:
    """Flag the columns that are missing much more often in the pending rows than in the others.

    The counts are of each column's missing values: in the `n_pending` rows, and in all `n_rows`.
    """
    if not 0 < n_pending < n_rows:
        return np.zeros(len(joint_counts), bool)
    difference = joint_counts / n_pending - (total_counts - joint_counts) / (n_rows - n_pending)
    proportion = total_counts / n_rows
    variance = proportion * (1 - proportion) * n_rows / n_pending / (n_rows - n_pending)
    min_z = np.sqrt(2 * np.log(np.count_nonzero(total_counts))) + Z_SCORE_MARGIN
    return np.asarray(difference > np.maximum(MIN_PROPORTION_DIFFERENCE, min_z * np.sqrt(variance)))
