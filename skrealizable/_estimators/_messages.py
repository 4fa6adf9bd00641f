"""The warnings of a fit. Each `format_*_message` returns "" if it has nothing to report."""

from collections.abc import Sequence

import numpy as np

from .._data.design import SurveyDesign
from .._data.labels import MAX_LISTED_LABELS, ColumnLabels
from .._data.schema import TableSchema
from .._realizable.hidden_shift import compute_max_hidden_shift, solve_moment_matching
from .._realizable.lower_bound import (
    MAX_SAMPLE_SIZE,
    compute_min_sample_size,
    compute_minimax_lower_bound,
)
from .._realizable.pursuit import compute_theoretical_degree, select_hermite_degrees
from .._typing import Array, Mask
from ..exceptions import AccuracyWarning, ModelCheckWarning
from ._warning import warn


def warn_model_check(*messages: str) -> None:
    """Issue one `ModelCheckWarning` with all the nonempty `messages`, if there are any."""
    if any(messages):
        warn(" ".join(filter(None, messages)), ModelCheckWarning)


def format_non_gaussian_message(labels: ColumnLabels, is_rejected: Mask) -> str:
    """Name the columns for which the Gaussian model is rejected."""
    if not is_rejected.any():
        return ""
    return (
        "No Gaussian population (with the specified covariance, if any) explains "
        f"{labels.format_columns(is_rejected)}, even with a larger epsilon, so the estimate does "
        "not assume one."
    )


def format_rejected_epsilon_message(
    labels: ColumnLabels, assumed: Sequence[float | None] | Array, used: Array
) -> str:
    """Name the columns whose `used` epsilon is above the `assumed` one."""
    assumed = np.array(assumed, float)
    is_rejected = used > assumed
    if not is_rejected.any():
        return ""
    listed = ", ".join(f"{epsilon:.3g}" for epsilon in np.unique(assumed[is_rejected])[:3])
    return (
        f"The data reject epsilon={listed} for {labels.format_columns(is_rejected)}; it was "
        f"increased to at most {used[is_rejected].max():.3g}."
    )


def format_singleton_strata_message(design: SurveyDesign) -> str:
    """Name the strata whose variance cannot be estimated."""
    if not design.singleton_strata:
        return ""
    listed = ", ".join(map(repr, design.singleton_strata[:MAX_LISTED_LABELS]))
    return (
        f"Only one cluster or row was sampled in stratum {listed}. It is centered on the whole "
        "sample's mean, which makes the intervals conservative."
    )


def format_outlier_message(labels: ColumnLabels, counts: Array) -> str:
    """Report `counts`, the number of outliers in each column."""
    if not counts.any():
        return ""
    return (
        f"Outliers were excluded and counted as missing: {counts.sum():,.0f} in "
        f"{labels.format_columns(counts)}. They lie far from the Gaussian fitted to the other "
        "values; see support_."
    )


def format_unimputed_message(schema: TableSchema, is_incomplete: Mask) -> str:
    """Name the columns that have missing values and are excluded from the model."""
    is_excluded = [bool(column_type.exclusion_reason) for column_type in schema.column_types]
    is_unimputed = is_incomplete & is_excluded
    if not is_unimputed.any():
        return ""
    return (
        f"The missing values in {schema.columns.format_columns(is_unimputed)} are not imputed, "
        "since identifiers, free text and dates are not modeled."
    )


def format_sentinel_message(labels: ColumnLabels, has_sentinels: Mask) -> str:
    """Name the columns that seem to contain sentinel values, which the imputer keeps."""
    if not has_sentinels.any():
        return ""
    return (
        f"X seems to contain missing-value codes, such as -999, in "
        f"{labels.format_columns(has_sentinels)}. They are kept, and are not used as predictors. "
        "Replace them with NaN to have them imputed."
    )


def check_shadow_variables(labels: ColumnLabels, is_unidentified: Mask) -> None:
    """Raise a ValueError for the self-masked columns that have no shadow variable."""
    if is_unidentified.any():
        raise ValueError(
            f"self_masked names {labels.format_columns(is_unidentified)}, but no other column is "
            "observed both where it is observed and where it is missing, so there is no shadow "
            "variable. Set epsilon to get bounds instead."
        )


def warn_if_delta_unattainable(delta: float | None, n: int, d: int, epsilon: float) -> None:
    """Warn if `delta` is below the minimax lower bound, or needs more moments than n rows give."""
    if delta is None:
        return
    degree = select_hermite_degrees(n, epsilon, None, False)[-1]
    if epsilon == 1:
        reason = "no estimator has a bounded error under every mechanism."
    elif (lower_bound := compute_minimax_lower_bound(n, d, epsilon)) > delta:
        n_needed = min(compute_min_sample_size(delta, d, epsilon), MAX_SAMPLE_SIZE)
        reason = (
            f"no estimator can guarantee an error below {lower_bound:.2g} sd. "
            f"It would take at least {n_needed:.2g} rows."
        )
    elif (
        d > 1
        and degree < compute_theoretical_degree(epsilon, delta)
        and solve_moment_matching(epsilon, degree, delta) is not None
    ):
        shift = compute_max_hidden_shift(epsilon, degree)[0]
        reason = f"the search uses {degree} moments, which cannot detect a shift of {shift:.2g} sd."
    else:
        return
    warn(
        f"delta={delta:g} is unattainable: with {n} rows and epsilon={epsilon:.3g}, {reason}",
        AccuracyWarning,
    )
