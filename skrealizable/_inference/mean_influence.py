"""The estimates of column means and their influence values, from sums over chunks of rows.

With sampling weights w and pseudo-outcomes psi, a mean is the ratio sum(w psi) / sum(w). Row i has
the influence value w_i (psi_i - mean) / sum(w). If the nuisance model was fitted on it, it also has
the term of `compute_influence_correction`.

The model is fitted on a subsample, and the sums run over every row. A row with no observed value
counts as missing completely at random, unless the chunked array yields it.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.sparse import csc_array

from .._data.arrays import MIN_CHUNK_ROWS, compute_column_extremes, expand_rows
from .._data.chunked import ChunkedArray, Sums, check_finite_moments, sum_tuples
from .._data.design import SurveyDesign
from .._gaussian.moments import ColumnMoments, compute_column_ranges
from .._nuisance.model import MissingnessAssumptions
from .._nuisance.table_model import TableFit, TableModel, fit_table_model
from .._typing import Array, Index, Mask
from .columns import Domain
from .functional import WeightSummary
from .linearization import Estimates, Linearization, TiltedEntries
from .variance import InfluenceSums, count_clusters, sum_influence


@dataclass(frozen=True)
class MeanFit:
    """Estimated column means, and the model behind them."""

    estimates: Estimates
    model: TableModel
    weight_summaries: dict[int, WeightSummary] = field(default_factory=dict)  # By column.


class _Totals(NamedTuple):
    """Weighted sums over some rows. Values are centered on their column's observed mean."""

    outcomes: Array  # The column sums of `_RowValues.outcomes`.
    missing_weight: Array  # (n_columns,)
    observed_values: Array  # (n_columns,)
    tilt_errors: Array  # (n_errors, n_tilted): the effect of each posterior error of the tilts.


@dataclass(frozen=True)
class _RowValues:
    """Each row's contribution to the totals, and to their errors."""

    # (n_samples, n_columns + n_tilted + 1): w psi under MAR, w psi under each tilt, and w.
    outcomes: Array
    # The same shape: the influence values due to fitting the model, on the scale of the means.
    correction: Array | None
    totals: _Totals
    weight_summaries: dict[int, WeightSummary]

    def compute_total_influence(self, total_weight: float) -> Array:
        """Return the totals' influence values, in a table whose weights sum to `total_weight`."""
        assert self.correction is not None
        return self.outcomes + total_weight * self.correction


def estimate_means(
    rows: ChunkedArray,
    moments: ColumnMoments,
    design: SurveyDesign,
    assumptions: MissingnessAssumptions,
    *,
    require_joint: bool = False,
    known_covariance: Array | None = None,
) -> MeanFit:
    """Estimate the mean of each column of `rows`. The arguments are those of `fit_table_model`."""
    n, d = rows.n_observed, rows.n_columns
    check_finite_moments(moments.sd)
    if not rows.has_incomplete_rows and design.is_simple_random and not require_joint:
        # The influence values are (x - mean) / n, so the moments already hold their sums.
        mean, covariance = rows.moments
        sums = InfluenceSums(n, np.array([n]), np.zeros((1, d)), covariance / n)
        linearization = Linearization(mean, sums, design.drop_rows(), np.zeros((0, d)))
        model = TableModel(None, moments, assumptions.source_columns, n, np.zeros(d, bool))
        return MeanFit(Estimates.from_mar(linearization), model)
    fit = fit_table_model(
        rows,
        moments,
        design,
        assumptions,
        require_joint=require_joint,
        known_covariance=known_covariance,
    )
    training = _compute_row_values(fit.model, fit.X, fit.design, fit.design.weights)
    totals, influence = _sum_table(fit, training, rows, design)
    linearization = _linearize_totals(totals, influence, design.drop_rows())
    estimates = _divide_totals(fit.model, linearization, totals, compute_column_ranges(rows))
    return MeanFit(estimates, fit.model, training.weight_summaries)


def estimate_domain_means(domain: Domain) -> MeanFit:
    """Estimate the column means in `domain`, with an influence value for each retained row."""
    used = domain.is_member | (domain.training_weights > 0)  # Other rows have no influence.
    values = _compute_row_values(
        domain.model,
        domain.X[used],
        domain.design[used],
        domain.training_weights[used],
        domain.is_member[used],
    )
    totals = values.totals
    influence = expand_rows(values.compute_total_influence(totals.outcomes[-1]), used)
    linearization = _linearize_totals(totals, influence, domain.design, domain.degrees_of_freedom)
    ranges = compute_column_extremes(domain.X).T
    estimates = _divide_totals(domain.model, linearization, totals, ranges)
    return MeanFit(estimates, domain.model, values.weight_summaries)


def approximate_means(fit: TableFit, rows: ChunkedArray, design: SurveyDesign) -> Array:
    """Return the column means of `rows` under the user's assumptions, with no variance.

    The model is applied only to its training rows. They give the adjustment for nonresponse, and
    all the rows give the observed mean to which it is added.
    """
    model = fit.model
    totals = _compute_row_values(model, fit.X, fit.design).totals
    means = _compute_clipped_means(model, totals, compute_column_extremes(fit.X).T)
    tilts = _get_tilted_entries(model)
    means = np.asarray(means @ tilts.build_interpolation(rows.n_columns, tilts.weights))
    if len(fit.X) == rows.n_observed:
        return means
    adjustment = means - _compute_observed_means(ChunkedArray.from_array(fit.X), fit.design)
    return _compute_observed_means(rows, design) + np.where(model.is_sparse, 0, adjustment)


def _compute_observed_means(rows: ChunkedArray, design: SurveyDesign) -> Array:
    def sum_chunk(X: Array, weights: Array) -> Sums:
        is_missing = np.isnan(X)
        return weights @ np.where(is_missing, 0, X), weights @ ~is_missing

    totals, observed_weights = rows.sum_chunks(sum_chunk, design.weights)
    return np.asarray(totals / observed_weights.clip(1e-300))


def _get_tilted_entries(model: TableModel) -> TiltedEntries:
    tilts = model.nuisance.tilts if model.nuisance else []
    indices = [column for tilt in tilts for column in tilt.regression.block]
    weights = [tilt.mixing_weight for tilt in tilts for _ in tilt.regression.block]
    return TiltedEntries(np.array(indices, np.intp), np.array(weights, float))


def _compute_row_values(
    model: TableModel,
    X: Array,
    design: SurveyDesign,
    training_weights: Array | None = None,
    is_member: Mask | None = None,
) -> _RowValues:
    """Apply the model to the rows X, of shape (n_samples, n_columns).

    `training_weights` are the rows' weights in the model's fit, and request the `correction`.
    `is_member` restricts the totals to a domain.
    """
    n, d = X.shape
    center = model.moments.mean
    tilted_columns = _get_tilted_entries(model).indices
    weights = design.weights if is_member is None else design.weights * is_member
    outcomes = np.empty((n, d + len(tilted_columns) + 1))
    centered = np.subtract(X, center, out=outcomes[:, :d])
    is_missing = np.isnan(centered)
    centered[is_missing] = 0
    missing_weight, observed_values = weights @ is_missing, weights @ centered
    outcomes[:, d:-1] = centered[:, tilted_columns]
    outcomes[:, -1] = 1
    # A column with too few values for a regression is weighted by its overall response rate.
    centered[:, model.is_sparse] *= model.n_rows / model.moments.count[model.is_sparse]

    correction = estimand_weights = None
    if training_weights is not None:
        correction = np.zeros(outcomes.shape)
        estimand_weights = weights[None] / weights.sum()
    blocks = (
        model.nuisance.iter_pseudo_outcomes(
            design.append_design_columns(X), estimand_weights, training_weights
        )
        if model.nuisance
        else ()
    )
    tilt_errors = [np.zeros((0, 0))]
    weight_summaries: dict[int, WeightSummary] = {}
    next_tilted = d
    for pseudo in blocks:
        # A column that is complete within the domain keeps its observed mean.
        is_used = (missing_weight[pseudo.block] > 0) | (is_member is None)
        indices: Index = pseudo.block
        if pseudo.tilt is not None:
            indices = next_tilted + np.arange(len(indices))
            next_tilted += len(indices)
            tilt_errors.append(pseudo.tilt_derivatives @ weights * is_used)
        indices = indices[is_used]
        outcomes[:, indices] = (pseudo.values.T - center[pseudo.block])[:, is_used]
        if correction is not None and pseudo.influence_correction is not None:
            correction[:, indices] = pseudo.influence_correction[is_used, 0].T
        if estimand_weights is not None and pseudo.observation_weights is not None:
            summary = WeightSummary.from_weights(
                pseudo.observation_weights[0], estimand_weights[0], design
            )
            weight_summaries |= dict.fromkeys(indices.tolist(), summary)
    outcomes *= weights[:, None]
    totals = _Totals(
        np.ones(n) @ outcomes, missing_weight, observed_values, block_diag(*tilt_errors)
    )
    return _RowValues(outcomes, correction, totals, weight_summaries)


def _sum_table(
    fit: TableFit, training: _RowValues, rows: ChunkedArray, design: SurveyDesign
) -> tuple[_Totals, InfluenceSums]:
    """Return the totals over all the rows, and the sums of their influence values."""
    if len(fit.X) == rows.n_observed:
        influence = training.compute_total_influence(training.totals.outcomes[-1])
        return training.totals, InfluenceSums.from_values(influence, fit.design)
    n_clusters = count_clusters(design)
    sums = rows.sum_chunks(
        partial(_sum_chunk, fit.model, design.drop_rows(), n_clusters),
        *design.get_row_arrays(),
        min_rows=max(n_clusters, MIN_CHUNK_ROWS),
    )
    n_totals = len(_Totals._fields)
    totals = _Totals(*sums[:n_totals])
    # Replace the training rows' influence values by those that include the correction.
    influence = training.compute_total_influence(totals.outcomes[-1])
    corrected = sum_influence(influence, fit.design, n_clusters)
    uncorrected = sum_influence(training.outcomes, fit.design, n_clusters)
    sums = sum_tuples([sums[n_totals:], tuple(-part for part in uncorrected), corrected])
    return totals, InfluenceSums.from_partial_sums(sums, design)


def _sum_chunk(
    model: TableModel, design: SurveyDesign, n_clusters: int, X: Array, *row_arrays: NDArray[Any]
) -> Sums:
    design = design.with_row_arrays(len(X), *row_arrays)
    values = _compute_row_values(model, X, design)
    return *values.totals, *sum_influence(values.outcomes, design, n_clusters)


def _linearize_totals(
    totals: _Totals,
    influence: Array | InfluenceSums,
    design: SurveyDesign,
    max_degrees_of_freedom: float = np.inf,
) -> Linearization:
    """Return the linearization of `totals.outcomes`."""
    n_columns = len(totals.missing_weight)
    model_errors = np.pad(totals.tilt_errors, ((0, 0), (n_columns, 1)))
    return Linearization(
        totals.outcomes, influence, design, model_errors, 1, max_degrees_of_freedom
    )


def _divide_totals(
    model: TableModel, linearization: Linearization, totals: _Totals, observed_ranges: Array
) -> Estimates:
    """Return the means, as the ratios of the totals to the total weight."""
    numerators, total_weight = totals.outcomes[:-1], totals.outcomes[-1]
    k = len(numerators)
    # Column j of the Jacobian has two entries: for numerator j, and for the total weight.
    derivatives = np.c_[np.ones(k), -numerators / total_weight] / total_weight
    row_indices = np.c_[np.arange(k), np.full(k, k)]
    jacobian = csc_array((derivatives.ravel(), row_indices.ravel(), 2 * np.arange(k + 1)))
    means = _compute_clipped_means(model, totals, observed_ranges)
    stacked = linearization.transform(jacobian, means)
    return Estimates.from_stacked(stacked, _get_tilted_entries(model))


def _compute_clipped_means(model: TableModel, totals: _Totals, observed_ranges: Array) -> Array:
    """Return the MAR means and then the tilted ones, of shape (n_columns + n_tilted,).

    The mean of a column's missing values is clipped to its row of `observed_ranges`, of shape
    (n_columns, 2). Those of a categorical column's indicators are rescaled to sum to 1.
    """
    source = model.source_columns
    tilted_columns = _get_tilted_entries(model).indices
    columns = np.r_[np.arange(len(source)), tilted_columns]
    center = model.moments.mean[columns]
    total_weight = totals.outcomes[-1]
    missing_proportion = totals.missing_weight[columns] / total_weight
    observed_part = totals.observed_values[columns] / total_weight
    missing_part = totals.outcomes[:-1] / total_weight - observed_part
    missing_mean = center + missing_part / np.where(missing_proportion, missing_proportion, np.inf)
    low, high = observed_ranges[columns].T
    missing_mean = np.fmin(np.fmax(missing_mean, low), high)
    blocks = np.r_[source, source[tilted_columns] + source.max() + 1]
    is_level = np.bincount(blocks)[blocks] > 1
    missing_mean[is_level] /= np.bincount(blocks, missing_mean)[blocks[is_level]]
    return np.asarray(center + observed_part + missing_proportion * (missing_mean - center))
