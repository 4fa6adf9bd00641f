"""The imputation pipeline: mask sentinels, apply selection models, then impute by regression."""

from dataclasses import dataclass, replace

import numpy as np

from .._data.arrays import find_empty_rows
from .._data.chunked import ChunkedArray, check_finite_moments
from .._data.design import SurveyDesign
from .._data.hashing import hash_rows, split_stream
from .._data.sentinels import SentinelValues
from .._gaussian.moments import compute_column_moments
from .._nuisance.model import MissingnessAssumptions
from .._nuisance.table_model import TableFit, fit_table_model
from .._typing import Array, Index, Mask
from .conditional_mean import ConditionalMeanImputer, fit_conditional_mean_imputer
from .constraints import ValueConstraints
from .posterior import Posterior, PosteriorSampler, fit_posterior
from .selection_models import SelectionModels


@dataclass(frozen=True)
class Imputer:
    """The parameters of one imputation, single or sampled. It stores no training row."""

    sentinels: SentinelValues
    selection_models: SelectionModels
    method: ConditionalMeanImputer | PosteriorSampler
    is_weighted: bool  # Whether the log sampling weight is a predictor.
    seed: int = 0

    def impute(
        self, X: Array, groups: Index | None, weights: Array | None, is_integer: Mask
    ) -> Array:
        """Return a copy of X with NaN and sentinels imputed. `weights` are on the fit's scale."""
        d = X.shape[1]
        values = np.array(X, np.float64)
        hashes = hash_rows(X, self.seed) if isinstance(self.method, PosteriorSampler) else None
        selection_hashes = None if hashes is None else split_stream(hashes, 0)
        self.selection_models.impute(self.sentinels.replace_with_nan(values), selection_hashes)
        if self.is_weighted:
            log_weights = np.full(len(X), np.nan)
            if weights is not None:
                np.log(weights, out=log_weights, where=weights > 0)
            values = np.column_stack([values, log_weights])
        if isinstance(self.method, ConditionalMeanImputer):
            return self.method.impute(values, groups, is_integer)[:, :d]
        assert hashes is not None
        return self.method.impute(values, groups, split_stream(hashes, 1), self.seed)[:, :d]


@dataclass(frozen=True)
class ImputationModel:
    """The fitted model that all the imputations of a table share."""

    rows: ChunkedArray  # The table, after the selection models have imputed their entries.
    table_fit: TableFit
    imputer: Imputer  # At the point estimates of the parameters.
    posterior: Posterior | None  # None for single imputation.

    def sample(self, rng: np.random.Generator) -> Imputer:
        """Return an imputer with sampled parameters, or `imputer` if there is no `posterior`."""
        if self.posterior is None:
            return self.imputer
        selection_models = self.imputer.selection_models.sample(rng)
        method = self.posterior.sample(rng)
        seed = int(rng.integers(2**63))
        return replace(self.imputer, selection_models=selection_models, method=method, seed=seed)


def fit_imputation_model(
    X: Array,
    design: SurveyDesign,
    sentinels: SentinelValues,
    selection_models: SelectionModels,
    assumptions: MissingnessAssumptions,
    *,
    is_one_hot: Mask,
    is_discrete: Mask,
    known_covariance: Array | None,
    rng: np.random.Generator | None,
) -> ImputationModel:
    """Fit the model, and its posterior if `rng` is given. X has NaN for sentinels; it is modified.

    `is_one_hot` marks the indicators of categorical columns, and `is_discrete` discrete numbers.
    """
    rows = ChunkedArray.from_array(selection_models.impute(X))
    if not design.is_informative:
        rows = rows.exclude_rows(find_empty_rows(X))
    moments = compute_column_moments(rows)
    check_finite_moments(moments.sd)
    table_fit = fit_table_model(
        rows, moments, design, assumptions, require_joint=True, known_covariance=known_covariance
    )
    model = table_fit.model
    assert model.nuisance is not None
    constraints = ValueConstraints.from_array(
        X, moments.count, model.gaussian, is_one_hot, is_discrete, sample_posterior=rng is not None
    )
    X_train = table_fit.design.append_design_columns(table_fit.X)
    arguments = model.nuisance, X_train, table_fit.design, assumptions.source_columns, constraints
    posterior = None if rng is None else fit_posterior(*arguments, rng)
    method = fit_conditional_mean_imputer(*arguments) if posterior is None else posterior.sampler
    imputer = Imputer(sentinels, selection_models, method, design.has_unequal_weights)
    return ImputationModel(rows, table_fit, imputer, posterior)
