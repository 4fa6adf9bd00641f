"""Prediction of a block of columns, in rows with any missingness pattern.

A block is one numeric column, or the indicators of one categorical column.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from .._nuisance.joint_gaussian import JointFeatureTable
from .._nuisance.regression import OutcomePropensityModel
from .._typing import Array, Index, Mask

# A regression is shrunk to the Gaussian conditional mean where the predictive sd is this many times
# smaller than in its training rows, as it is when a near-duplicate column is observed.
SHRINKAGE_SD_RATIO = 3.0


@dataclass(frozen=True)
class Predictor:
    """A block's regressions, one for each dropout step. With none, the joint Gaussian predicts."""

    block: Index  # (block_size,): column indices.
    excluded_predictors: list[Mask] = field(default_factory=list)  # Each is (n_features,).
    models: list[OutcomePropensityModel] = field(default_factory=list)
    typical_sds: list[float] = field(default_factory=list)  # RMS predictive sd in a step's rows.

    @classmethod
    def from_models(
        cls,
        block: Index,
        excluded_predictors: list[Mask],
        models: list[OutcomePropensityModel],
        table: JointFeatureTable,
    ) -> Predictor:
        """Store the parts of `models` that prediction needs. `table` holds their training rows."""
        unfitted = cls(block, excluded_predictors)
        n_steps = len(excluded_predictors)
        steps = np.where(table.is_missing[block[0]], unfitted.assign_steps(table), n_steps)
        variance_sums = np.bincount(steps, compute_predictive_sd(table, block) ** 2, n_steps + 1)
        typical_sds = np.sqrt(variance_sums / np.bincount(steps, minlength=n_steps + 1).clip(1))
        stripped = [replace(model, inverse_gram=np.zeros((0, 0))) for model in models]
        return cls(block, excluded_predictors, stripped, typical_sds[: len(models)].tolist())

    def shift_coefficients(self, shifts: list[Array]) -> Predictor:
        """Return a copy with `shifts`, each (block_size, n_terms), added to the coefficients."""
        pairs = zip(self.models, shifts, strict=True)
        models = [replace(model, coefficients=model.coefficients + shift) for model, shift in pairs]
        return replace(self, models=models)

    def assign_steps(self, table: JointFeatureTable) -> Index:
        """Return the index of the dropout step that predicts each row, (n_samples,)."""
        has_reached = [table.is_missing[mask].all(axis=0) for mask in self.excluded_predictors[1:]]
        return np.asarray(sum(has_reached, np.zeros(len(table.X), np.intp)))

    def predict(self, table: JointFeatureTable, rows: Index) -> Array:
        """Return the standardized predictions for `rows` of `table`, (block_size, n_rows)."""
        Z = table.conditional_mean[self.block][:, rows]
        steps = self.assign_steps(table)[rows]
        sd = compute_predictive_sd(table, self.block)[rows]
        for step, model in enumerate(self.models):
            in_step = steps == step
            if in_step.any():
                fitted = model.predict(table).prediction[:, rows[in_step]]
                Z[:, in_step] = self.shrink_to_gaussian(step, fitted, Z[:, in_step], sd[in_step])
        return Z

    def shrink_to_gaussian(
        self, step: int, fitted: Array, gaussian_mean: Array, sd: Array
    ) -> Array:
        """Shrink `fitted` to `gaussian_mean` where the predictive `sd` is low for this `step`."""
        weight = np.minimum(SHRINKAGE_SD_RATIO * sd / max(self.typical_sds[step], 1e-300), 1)
        return np.asarray(gaussian_mean + weight * (fitted - gaussian_mean))

    def compute_residuals(self, table: JointFeatureTable) -> Array:
        """Return the standardized residuals, (block_size, n_samples), with 0 for missing values."""
        residuals = np.zeros((len(self.block), len(table.X)))
        rows = np.flatnonzero(~table.is_missing[self.block[0]])
        masked = table.mask_columns(np.isin(np.arange(len(table.is_missing)), self.block))
        residuals[:, rows] = table.standardized[self.block][:, rows] - self.predict(masked, rows)
        return residuals


def compute_predictive_sd(table: JointFeatureTable, block: Index) -> Array:
    """Return the Gaussian conditional sd of `block` relative to its marginal sd, (n_samples,)."""
    return np.asarray(np.sqrt(np.mean(table.conditional_sd[block] ** 2, axis=0)))
