"""The population's least-squares fit, estimated from a response with missing values.

It is the least-squares fit to the nuisance model's pseudo-outcomes psi. With columns Q that are
orthonormal under the sampling weights W, its coordinates are Q' W psi.
"""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import iter_chunk_slices
from .._data.chunked import ChunkedArray, check_finite_moments
from .._data.design import SurveyDesign
from .._data.subsampling import sample_row_mask
from .._gaussian.moments import compute_column_moments
from .._nuisance.model import MissingnessAssumptions, NuisanceModel, fit_nuisance_model
from .._nuisance.table_model import compute_training_size
from .._typing import Array, Index
from .linearization import Estimates, Linearization, TiltedEntries
from .variance import InfluenceSums


@dataclass(frozen=True)
class ResponseModel:
    """The pseudo-outcomes of a response. Scenario 0 is MAR, and scenario 1 its tilt, if any."""

    nuisance: NuisanceModel | None  # None if the response is complete.
    pseudo_outcomes: Array  # (n_scenarios, n_samples)
    tilt_derivatives: Array  # (n_errors, n_samples): the effect of the tilt's posterior errors.
    training_rows: Index  # (n_training_rows,)
    influence_correction: Array  # (n_scenarios, n_parameters, n_training_rows)
    observation_weights: Array  # (n_parameters, n_training_rows), under MAR.


def fit_response_model(
    y: Array,
    predictors: list[Array],
    Q: Array,
    design: SurveyDesign,
    assumptions: MissingnessAssumptions,
) -> ResponseModel:
    """Model the missing values of `y`, for its regression on `Q` (n_samples, n_parameters).

    `predictors` are arrays of shape (n_samples, n_columns) that may contain NaN. `assumptions`
    describes `y` and then their columns.
    """
    n, k = Q.shape
    check_finite_moments(compute_column_moments(ChunkedArray.from_array(y[:, None])).sd)
    is_missing = np.isnan(y)
    if not is_missing.any():
        no_rows = np.zeros(0, np.intp)
        return ResponseModel(
            None, y[None], np.zeros((0, n)), no_rows, np.zeros((1, k, 0)), np.zeros((k, 0))
        )

    def stack_columns(rows: Index | slice) -> Array:
        columns = np.column_stack([y[rows], *(block[rows] for block in predictors)])
        return design[rows].append_design_columns(columns)

    source_columns = assumptions.source_columns
    size = compute_training_size(n / np.count_nonzero(~is_missing), len(source_columns))
    is_training = sample_row_mask(n, size)
    is_training[is_missing.argmin()] = True  # The model needs at least one observed response.
    training_rows = np.flatnonzero(is_training)
    X = stack_columns(training_rows)
    nuisance = fit_nuisance_model(X, design[training_rows], source_columns == 0, assumptions)
    weights = design.weights[training_rows]
    estimand_weights = Q[training_rows].T * (weights * design.weights.sum() / weights.sum())
    training = list(nuisance.iter_pseudo_outcomes(X, estimand_weights, weights))

    pseudo_outcomes = np.empty((len(training), n))
    tilt_derivatives = np.empty((len(training[-1].tilt_derivatives), n))
    is_subsample = len(training_rows) < n
    for rows in iter_chunk_slices(n, X.shape[1] // 4) if is_subsample else [slice(None)]:
        chunk = (
            list(nuisance.iter_pseudo_outcomes(stack_columns(rows))) if is_subsample else training
        )
        pseudo_outcomes[:, rows] = [scenario.values[0] for scenario in chunk]
        tilt_derivatives[:, rows] = chunk[-1].tilt_derivatives[:, 0]
    return ResponseModel(
        nuisance,
        pseudo_outcomes,
        tilt_derivatives,
        training_rows,
        np.vstack([np.asarray(scenario.influence_correction) for scenario in training]),
        np.asarray(training[0].observation_weights),
    )


def estimate_coordinates(response: ResponseModel, Q: Array, design: SurveyDesign) -> Estimates:
    """Return the least-squares fit of the pseudo-outcomes, in the coordinates of `Q`."""
    n, k = Q.shape
    weights = design.weights
    coordinates = response.pseudo_outcomes * weights @ Q
    residuals = weights * (response.pseudo_outcomes - coordinates @ Q.T)
    influence = (residuals.T[:, :, None] * Q[:, None]).reshape(n, -1)
    influence[response.training_rows] += np.vstack(list(response.influence_correction)).T
    n_tilted = coordinates.size - k
    tilt_errors = (response.tilt_derivatives * weights @ Q)[:, :n_tilted]
    stacked = Linearization(
        coordinates.ravel(),
        InfluenceSums.from_values(influence, design),
        design.drop_rows(),
        np.pad(tilt_errors, ((0, 0), (k, 0))),
        n_parameters=k,
    )
    tilts = response.nuisance.tilts if response.nuisance else []
    tilt_weights = np.repeat([tilt.mixing_weight for tilt in tilts], k)
    return Estimates.from_stacked(stacked, TiltedEntries(np.arange(n_tilted), tilt_weights))
