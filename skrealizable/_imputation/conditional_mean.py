"""Single imputation: the nuisance model's conditional means, constrained to feasible values."""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import find_complete_rows, iter_chunk_slices
from .._data.design import SurveyDesign
from .._nuisance.joint_gaussian import JointFeatureTable, JointGaussianModel
from .._nuisance.model import NuisanceModel
from .._nuisance.scaling import ColumnScaler
from .._nuisance.tasks import group_columns_by_source
from .._typing import Array, Index, Mask
from .constraints import ValueConstraints
from .predictor import Predictor
from .random_intercept import RandomIntercept

# A size limit. The overhead per chunk is high, so a chunk is this many times the default size.
CHUNK_FACTOR = 8


def split_into_chunks(rows: Index, n_columns: int) -> list[Index]:
    """Split the row indices `rows` of a table with `n_columns` columns into chunks."""
    return [rows[chunk] for chunk in iter_chunk_slices(len(rows), n_columns // CHUNK_FACTOR + 1)]


@dataclass(frozen=True)
class ConditionalMeanImputer:
    """A predictor for each block of columns. It stores no training row."""

    scaler: ColumnScaler
    joint: JointGaussianModel | None
    constraints: ValueConstraints
    predictors: list[Predictor]
    random_intercepts: dict[int, RandomIntercept]  # By predictor index; empty without clusters.

    def prepare_rows(self, X: Array) -> JointFeatureTable:
        """Return the features of X under the fitted scaler and joint Gaussian."""
        return JointFeatureTable(X, self.scaler, joint=self.joint)

    def predict_intercepts(self, X: Array, groups: Index | None) -> dict[int, Array]:
        """Predict cluster intercepts from X itself: (block_size, n_samples) by predictor index."""
        if groups is None or not self.random_intercepts:
            return {}
        blocks = {k: self.predictors[k].block for k in self.random_intercepts}
        residuals = {k: np.zeros((len(block), len(X))) for k, block in blocks.items()}
        for rows in split_into_chunks(np.arange(len(X)), X.shape[1]):
            table = self.prepare_rows(X[rows])
            for k in blocks:
                residuals[k][:, rows] = self.predictors[k].compute_residuals(table)
        return {
            k: model.predict_leave_one_out(residuals[k], ~np.isnan(X[:, blocks[k][0]]), groups)
            for k, model in self.random_intercepts.items()
        }

    def impute(self, X: Array, groups: Index | None, is_integer: Mask) -> Array:
        """Impute the first `len(is_integer)` columns of X in place; the others only predict."""
        intercepts = self.predict_intercepts(X, groups)
        d = len(is_integer)
        for rows in split_into_chunks(np.flatnonzero(~find_complete_rows(X[:, :d])), X.shape[1]):
            table = self.prepare_rows(X[rows])
            imputed = X[rows, :d]
            for k, predictor in enumerate(self.predictors):
                block = predictor.block
                missing_rows = np.flatnonzero(table.is_missing[block[0]])
                if len(missing_rows):
                    intercept = intercepts[k][:, rows[missing_rows]] if k in intercepts else 0
                    Z = predictor.predict(table, missing_rows) + intercept
                    values = self.scaler.inverse_transform(Z, block).T
                    low, high = self.constraints.ranges[block].T
                    imputed[np.ix_(missing_rows, block)] = values.clip(low, high)
            self.constraints.constrain_means(imputed, table.is_missing[:d].T.copy(), is_integer)
            X[rows, :d] = imputed
        return X


def fit_random_intercepts(
    predictors: list[Predictor], table: JointFeatureTable, groups: Index | None
) -> dict[int, RandomIntercept]:
    """Fit the variance components of each predictor that has a regression, by predictor index."""
    return {
        k: RandomIntercept.from_residuals(
            predictor.compute_residuals(table), ~table.is_missing[predictor.block[0]], groups
        )
        for k, predictor in enumerate(predictors)
        if groups is not None and predictor.models
    }


def fit_conditional_mean_imputer(
    model: NuisanceModel,
    X: Array,
    design: SurveyDesign,
    source_columns: Index,
    constraints: ValueConstraints,
) -> ConditionalMeanImputer:
    """Build an imputer from the regressions of `model`, which was fitted on X and `design`."""
    table = model.prepare_rows(X)
    weights = design.weights
    by_column = {
        int(regression.block[0]): Predictor.from_models(
            regression.block, regression.excluded_predictors, regression.models, table
        )
        for regression in model.regressions
    }
    for tilt in filter(lambda tilt: tilt.mixing_weight, model.tilts):
        # Shift the intercepts, so that the mean of the imputed column is the MNAR estimate.
        step = tilt.evaluate_step(table)[0]
        j = int(tilt.regression.block[0])
        missing_rows = np.flatnonzero(step.is_missing)
        predictions = by_column[j].predict(table, missing_rows)
        correction = (step.pseudo_outcomes[:, missing_rows] - predictions) @ weights[missing_rows]
        correction += step.nonresponse_odds * step.residuals @ weights
        shift = tilt.mixing_weight * correction[:, None] / weights[missing_rows].sum()
        term_counts = [len(fit.log_odds_coefficients) for fit in by_column[j].models]
        shifts = [shift * (np.arange(n_terms) == 0) for n_terms in term_counts]
        by_column[j] = by_column[j].shift_coefficients(shifts)
    blocks = group_columns_by_source(source_columns, np.ones(len(source_columns), bool))
    predictors = [by_column.get(int(block[0])) or Predictor(block) for block in blocks]
    intercepts = fit_random_intercepts(predictors, table, design.groups)
    return ConditionalMeanImputer(model.scaler, model.joint, constraints, predictors, intercepts)
