"""Seeded random subsamples of rows.

Every row has the same inclusion probability, so no order of the rows, sorted or periodic, can bias
a subsample. Without a generator, the sample is fixed by the number of rows and the sample size.
"""

import numpy as np
from numpy.typing import NDArray

from .._typing import Mask

# Row indices are generated in batches of this size, which take 8 MB.
INDEX_BATCH_ROWS = 2**20


def sample_row_mask(n_rows: int, size: int, rng: np.random.Generator | None = None) -> Mask:
    """Return the mask of `size` of `n_rows` rows, drawn without replacement, or of all of them."""
    if n_rows <= size:
        return np.ones(n_rows, bool)
    rng = rng or np.random.default_rng([n_rows, size])
    mask = np.zeros(n_rows, bool)
    for start in range(0, n_rows, INDEX_BATCH_ROWS):
        stop = min(start + INDEX_BATCH_ROWS, n_rows)
        count = stop * size // n_rows - start * size // n_rows
        mask[start + rng.choice(stop - start, count, replace=False, shuffle=False)] = True
    return mask


def subsample_rows[Scalar: np.generic](X: NDArray[Scalar], size: int) -> NDArray[Scalar]:
    """Return `size` random rows of `X` in their order, or `X` itself if it has no more."""
    return X if len(X) <= size else X[np.flatnonzero(sample_row_mask(len(X), size))]
