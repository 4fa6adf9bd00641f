"""A joint Gaussian model, for regressions whose predictors have missing values.

A regression's basis has 0 for a missing predictor. The Gaussian, fitted by EM, supplies an offset:
the response's conditional mean given the row's other observed values, minus its terms in the basis.

It also gives efficiency under nonmonotone missingness. EM's mean averages the pseudo-outcomes

    imputed row + score @ influence,

where the score is the imputed row times the precision matrix (Orchard and Woodbury 1972).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from .._gaussian.conditional import ConditionalDistribution
from .._gaussian.em import Gaussian, fit_gaussian
from .._gaussian.factor_model import initialize_gaussian
from .._typing import Array, Index, Mask
from .scaling import FeatureTable


@dataclass(frozen=True)
class JointGaussianModel:
    """The Gaussian fitted by EM, in the table's units."""

    gaussian: Gaussian
    influence: Array  # (n_columns, n_columns): maps a row's score to its effect on the mean.

    @classmethod
    def from_table(
        cls, table: FeatureTable, weights: Array, known_covariance: Array | None = None
    ) -> JointGaussianModel:
        """Fit the model to `table`. With `known_covariance`, only the mean is estimated."""
        X, center, scale = table.X, table.scaler.center, table.scaler.scale
        if known_covariance is None:
            is_varying = np.ptp(table.standardized, axis=1) > 0
            initial = initialize_gaussian(X, center, scale * is_varying)
        else:
            # Any further columns, such as the design's, are assumed to be independent.
            extra_variances = scale[len(known_covariance) :] ** 2
            initial = Gaussian(center, block_diag(known_covariance, np.diag(extra_variances)))
        gaussian, missing_covariance = fit_gaussian(
            X, weights, initial, known_covariance is not None
        )
        # Without this cap, a column with no observed value would have no information on its mean.
        cap = (table.is_missing @ weights / weights.sum()).clip(max=1 - 0.5 / len(X))
        np.fill_diagonal(missing_covariance, np.minimum(missing_covariance.diagonal(), cap))
        return cls(gaussian, gaussian.compute_influence_matrix(missing_covariance, len(X)))


@dataclass(frozen=True)
class JointFeatureTable(FeatureTable):
    """A feature table with the Gaussian's conditional moments, in the same units and layout."""

    joint: JointGaussianModel | None = None

    @property
    def gaussian(self) -> Gaussian:
        """The Gaussian fitted by EM. It requires `joint`."""
        assert self.joint is not None
        return self.joint.gaussian

    @cached_property
    def marginal_mean(self) -> Array:
        """The Gaussian's mean in standardized units, of shape (n_columns, 1)."""
        return np.asarray((self.gaussian.mean - self.scaler.center) / self.scaler.scale)[:, None]

    def convert_z_scores(self, Z: Array, columns: Index | slice = slice(None)) -> Array:
        """Convert the Gaussian's z-scores of `columns` to standardized units, and transpose."""
        sd = self.gaussian.sd / self.scaler.scale
        return np.asarray(self.marginal_mean[columns] + sd[columns, None] * Z.T)

    @cached_property
    def _conditional(self) -> ConditionalDistribution:
        return self.gaussian.condition(self.is_missing.T)

    @cached_property
    def _imputed(self) -> Array:
        return self._conditional.impute(self.gaussian.standardize(self.X))

    @cached_property
    def likelihood_score(self) -> Array:
        """The score of the mean, (n_samples, n_columns): each residual over its variance."""
        return np.where(self.is_missing.T, 0, self._conditional.compute_scores(self._imputed))

    @cached_property
    def _conditional_precision(self) -> Array:
        return np.where(self.is_missing.T, 1, self._conditional.compute_conditional_precision())

    @cached_property
    def conditional_mean(self) -> Array:
        """Each entry's conditional mean, given the other observed entries of its row."""
        Z = self._imputed - self.likelihood_score / self._conditional_precision
        return np.ascontiguousarray(self.convert_z_scores(Z))

    @cached_property
    def conditional_sd(self) -> Array:
        """Each entry's conditional standard deviation, relative to its marginal one."""
        observed_sd = self._conditional_precision.clip(1) ** -0.5
        sd = np.where(self.is_missing.T, self._conditional.compute_sd(), observed_sd)
        return np.ascontiguousarray(sd.T)

    def mask_columns(self, is_masked: Mask) -> JointFeatureTable:
        """Return a table whose conditional moments do not use the `is_masked` columns."""
        if np.count_nonzero(is_masked) == 1:  # A column's own moments already exclude it.
            return self
        return JointFeatureTable(np.where(is_masked, np.nan, self.X), self.scaler, joint=self.joint)

    @cached_property
    def em_pseudo_outcomes(self) -> Array:
        """The pseudo-outcomes whose average is EM's mean."""
        assert self.joint is not None
        Z = self._imputed + self.likelihood_score @ self.joint.influence.T
        return np.ascontiguousarray(self.convert_z_scores(Z))


@dataclass(frozen=True)
class GaussianPredictor:
    """The Gaussian conditional mean of the columns `responses`, and the offset that it gives."""

    responses: Index
    predictors: Index
    slopes: Array  # (n_responses, n_predictors), in standardized units.
    n_basis_predictors: int  # The number of leading `predictors` whose terms the offset omits.
    marginal: Gaussian | None  # The predictors' distribution. None conditions on all other columns.

    @classmethod
    def from_table(
        cls,
        table: JointFeatureTable,
        responses: Index,
        basis_predictors: Index,
        extra_predictors: Index | None,
    ) -> GaussianPredictor:
        """Derive the slopes. For one response, `extra_predictors=None` means all other columns."""
        gaussian = table.gaussian
        predictors = basis_predictors
        marginal = None
        if extra_predictors is None:
            precision = gaussian.precision[responses]
            slopes = -precision[:, predictors] / precision[:, responses]
        else:
            predictors = np.r_[basis_predictors, extra_predictors]
            covariance = gaussian.covariance[np.ix_(predictors, predictors)]
            marginal = Gaussian(gaussian.mean[predictors], covariance)
            slopes = gaussian.correlation[np.ix_(responses, predictors)] @ marginal.precision
        sd = gaussian.sd / table.scaler.scale
        slopes = slopes * sd[responses, None] / np.where(sd > 0, sd, np.inf)[predictors]
        return cls(responses, predictors, slopes, len(basis_predictors), marginal)

    def predict(self, table: JointFeatureTable) -> tuple[Array, Array]:
        """Return the conditional mean and the offset, each of shape (n_responses, n_samples)."""
        k = self.n_basis_predictors
        basis_terms = self.slopes[:, :k] @ table.standardized[self.predictors[:k]]
        if self.marginal is None:
            mean = table.conditional_mean[self.responses]
            return mean, mean - basis_terms
        X = table.X[:, self.predictors]
        Z = self.marginal.condition(np.isnan(X)).impute(self.marginal.standardize(X))
        centered = table.convert_z_scores(Z, self.predictors) - table.marginal_mean[self.predictors]
        mean = table.marginal_mean[self.responses] + self.slopes @ centered
        return mean, mean - basis_terms
