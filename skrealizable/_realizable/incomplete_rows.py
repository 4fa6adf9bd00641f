"""Imputation of single missing entries, so that the subspace search can use incomplete rows.

The entries are sampled from their conditional distribution under a Gaussian that EM fits. If they
are missing at random (MAR), the imputed rows are as Gaussian as the complete data were.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._data.chunked import MAX_IN_MEMORY_ELEMENTS, ChunkedArray
from .._gaussian.em import Gaussian, fit_gaussian
from .._gaussian.factor_model import initialize_gaussian
from .._gaussian.moments import ColumnMoments
from .._nuisance.model import MAX_TRAINING_ROWS
from .._nuisance.table_model import compute_training_size
from .._typing import Array


def fit_mar_gaussian(
    rows: ChunkedArray,
    moments: ColumnMoments,
    known_covariance: Array | None,
    subsample_fit: Gaussian | None = None,
) -> Gaussian:
    """Return the Gaussian under MAR: one EM step on all `rows`, whose columns have `moments`.

    The step starts from `subsample_fit`, or else from the result of EM on a subsample.
    """
    if not rows.has_incomplete_rows:
        covariance = rows.moments[1] if known_covariance is None else known_covariance
        return Gaussian(moments.mean, covariance)
    gaussian = subsample_fit or _fit_subsample(rows, moments, known_covariance)
    # The subsample may have missed the few values that make a column vary.
    is_degenerate = (gaussian.sd < moments.sd / MAX_TRAINING_ROWS**0.5) & (known_covariance is None)
    covariance = gaussian.covariance + np.diag(is_degenerate * moments.sd**2)
    gaussian = replace(gaussian, covariance=covariance)
    return gaussian.run_em_step(rows, known_covariance is not None)[0]


def _fit_subsample(
    rows: ChunkedArray, moments: ColumnMoments, known_covariance: Array | None
) -> Gaussian:
    size = compute_training_size(rows.n_observed / moments.count.min(), rows.n_columns)
    X = rows.subsample(size).to_array()
    if known_covariance is None:
        start = initialize_gaussian(X, moments.mean, moments.sd)
    else:
        start = Gaussian(moments.mean, known_covariance)
    return fit_gaussian(X, np.ones(len(X)), start, known_covariance is not None)[0]


def impute_rows(rows: ChunkedArray, sample_missing: Callable[[Array], Array]) -> ChunkedArray:
    """Return `rows`, or a subsample of them, with `sample_missing` applied to each chunk."""
    if not rows.has_incomplete_rows:
        return rows
    max_rows = MAX_IN_MEMORY_ELEMENTS // rows.n_columns
    size = int(0.95 * max_rows)
    if rows.n_observed > size:
        # Rows that exceed the memory limit are imputed on every pass, so few may be incomplete.
        sample = rows.subsample(max_rows)
        n_incomplete = sample.n_observed - sample.drop_incomplete_rows().n_observed
        incomplete_fraction = max(n_incomplete, 1) / sample.n_observed
        rows = rows.subsample(max(size, int(max_rows * (0.1 / incomplete_fraction))))
    return rows.transform(sample_missing, has_incomplete_rows=False).materialize()
