"""The estimand for the coefficients of a linear regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from .._data.arrays import compute_row_norms, iter_chunk_slices
from .._data.design import SurveyDesign
from .._data.subsampling import sample_row_mask
from .._gaussian.orthonormal_basis import COLLINEARITY_TOLERANCE, OrthonormalBasis, is_orthogonal
from .._nuisance.model import MissingnessAssumptions
from .._nuisance.ridge import compute_weighted_gram
from .._typing import Array, Index, Mask
from .delta_adjustment import DeltaAdjustment
from .estimand import Estimand
from .functional import LinearFunctional, WeightSummary
from .intervals import InfiniteInterval, IntervalMethod, OffsetInterval
from .least_squares import ResponseModel, estimate_coordinates, fit_response_model
from .sharp_bounds import SharpBounds, compute_bounds_sample_size
from .strata import BoundStrata, stratify_rows
from .variance import compute_variance
from .wald import WaldInterval


@dataclass(frozen=True)
class Coefficients(Estimand):
    """The slopes of the population's least-squares fit, and then its intercept if it has one."""

    basis: OrthonormalBasis
    response: ResponseModel
    y: Array  # (n_samples,), with NaN for missing values.
    design: SurveyDesign
    epsilon: float | None
    y_range: tuple[float, float]
    bound_rows: Index  # The subsample on which the bounds are computed.
    complete_columns: Array  # (len(bound_rows), n_complete): its predictors with no missing value.

    @classmethod
    def from_response(
        cls,
        basis: OrthonormalBasis,
        y: Array,
        predictors: list[Array],
        design: SurveyDesign,
        assumptions: MissingnessAssumptions,
        epsilon: float | None,
        y_range: tuple[float, float],
    ) -> Coefficients:
        """Regress `y` on `basis`. `predictors` and `assumptions` are `fit_response_model`'s."""
        response = fit_response_model(y, predictors, basis.columns, design, assumptions)
        estimates = estimate_coordinates(response, basis.columns, design)
        estimates = estimates.transform(basis.coefficient_map.T)
        # Each coefficient's bounds sort the rows again, so they use half as many as a mean's.
        size = compute_bounds_sample_size(len(assumptions.source_columns)) // 2
        rows = np.flatnonzero(sample_row_mask(len(y), size))
        complete = np.hstack([block[rows][:, ~np.isnan(block.sum(axis=0))] for block in predictors])
        return cls(estimates, basis, response, y, design, epsilon, y_range, rows, complete)

    def compute_complete_case_estimate(self) -> Array:
        """Return the coefficients fitted to the rows with an observed response."""
        products = np.nan_to_num(self.y) * self.design.weights @ self.basis.columns
        inverse = np.linalg.pinv(self._observed_gram, COLLINEARITY_TOLERANCE, hermitian=True)
        return np.asarray(self.basis.coefficient_map @ inverse @ products)

    @override
    def build_functional(self, contrast: Array) -> LinearFunctional:
        coordinates = contrast @ self.basis.coefficient_map
        is_estimable = self.basis.is_estimable(contrast)
        return LinearFunctional(
            self.basis.columns,
            coordinates,
            self.y,
            self.design,
            self.y_range,
            self.epsilon,
            is_estimable=is_estimable and is_orthogonal(coordinates, self._null_space),
            weight_summary=self._summarize_weights(coordinates),
        )

    @override
    def compute_nonparametric_bounds(
        self, contrast: Array, functional: LinearFunctional, wald: WaldInterval
    ) -> IntervalMethod:
        if not functional.is_estimable:
            return InfiniteInterval()
        if self.response.nuisance is None:
            return wald
        basis, design, scale = self._bound_sample
        coordinates = functional.coordinates
        y = self.y[self.bound_rows]
        sampled = replace(
            functional, basis=basis, coordinates=scale * coordinates, y=y, design=design
        )
        if not _is_represented(sampled.estimand_weights, design, coordinates):
            return InfiniteInterval()
        # The subsample gives the width of the bounds, and all the rows their location.
        pseudo_outcomes = self.response.pseudo_outcomes[0, self.bound_rows]
        offset = wald.estimate - float(sampled.estimand_weights @ pseudo_outcomes)
        return OffsetInterval(SharpBounds(sampled, lambda: self._strata), offset)

    def build_delta_adjustment(self, contrast: Array, is_shifted: Mask) -> DeltaAdjustment:
        """Return `contrast` as a function of a shift of the missing responses in `is_shifted`."""
        response = self.response
        functional = self.build_functional(contrast)
        wald = self.build_wald_interval(contrast, functional, at_random=True)
        coordinates = functional.coordinates
        indicator = (is_shifted & ~functional.is_observed).astype(float)
        influence = functional.compute_influence(response.pseudo_outcomes[0])
        influence[response.training_rows] += coordinates @ response.influence_correction[0]
        stacked = np.c_[functional.compute_influence(indicator), influence]
        matrix = compute_variance(stacked, self.design, len(coordinates)).matrix
        # A shift of 0 reproduces `wald`, whose variance may have a small-sample factor.
        matrix *= wald.standard_error**2 / matrix[1, 1] if matrix[1, 1] > 0 else 1
        polynomial = np.array([matrix[0, 0], 2 * matrix[0, 1], matrix[1, 1]])
        return DeltaAdjustment(wald, float(functional.estimand_weights @ indicator), polynomial)

    def _summarize_weights(self, coordinates: Array) -> WeightSummary | None:
        """Summarize the training rows' weights; None if those do not represent the contrast."""
        if self.response.nuisance is None:
            return None
        design = self.design[self.response.training_rows]
        estimand_weights = design.weights * (self._training_basis @ coordinates)
        estimand_weights *= self.design.weights.sum() / design.weights.sum()
        if not _is_represented(estimand_weights, design, coordinates):
            return None
        observation_weights = coordinates @ self.response.observation_weights
        return WeightSummary.from_weights(observation_weights, estimand_weights, design)

    @cached_property
    def _training_basis(self) -> Array:
        return self.basis.columns[self.response.training_rows]

    @cached_property
    def _bound_sample(self) -> tuple[Array, SurveyDesign, float]:
        """The basis and design of `bound_rows`, and the factor that keeps the basis orthonormal."""
        design = self.design[self.bound_rows]
        scale = float(self.design.weights.sum() / design.weights.sum()) ** 0.5
        return scale * self.basis.columns[self.bound_rows], design, scale

    @cached_property
    def _strata(self) -> BoundStrata:
        design = self._bound_sample[1]
        return stratify_rows(self.y[self.bound_rows], self.complete_columns, design)

    @cached_property
    def _observed_gram(self) -> Array:
        """Q' W Q over the rows with an observed response."""
        Q = self.basis.columns
        missing_weights = self.design.weights * np.isnan(self.y)
        return np.eye(Q.shape[1]) - compute_weighted_gram(Q.T, missing_weights)

    @cached_property
    def _null_space(self) -> Array:
        """The directions in which no observed row varies, or only one sampling unit does.

        A unit that alone determines a direction has leverage 1, so it leaves no residual from which
        to estimate the variance. The shape is (n_parameters, n_directions).
        """
        Q = self.basis.columns
        design = self.design
        weights = design.weights * ~np.isnan(self.y)
        eigenvalues, eigenvectors = np.linalg.eigh(self._observed_gram)
        is_positive = eigenvalues >= COLLINEARITY_TOLERANCE
        null_directions = [eigenvectors[:, ~is_positive]]
        whitening = eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])
        norms = [compute_row_norms(Q[rows] @ whitening) for rows in iter_chunk_slices(*Q.shape)]
        unit_leverages = design.sum_by_unit(weights * np.concatenate(norms) ** 2)
        for unit in np.flatnonzero(unit_leverages > 0.99):
            rows = np.array([unit]) if design.groups is None else design.groups == unit
            whitened = Q[rows] @ whitening * np.sqrt(weights[rows, None])
            _, singular_values, axes = np.linalg.svd(whitened, full_matrices=False)
            directions = whitening @ axes[singular_values > 1 - 1e-6].T
            null_directions.append(directions / np.linalg.norm(directions, axis=0))
        return np.hstack(null_directions)


def _is_represented(estimand_weights: Array, design: SurveyDesign, coordinates: Array) -> bool:
    """Return whether a subsample has a quarter of the squared weight that all the rows give.

    It may not if a coefficient depends on a few rows, such as those of a rare level.
    """
    squared_weight = estimand_weights @ (estimand_weights / design.weights)
    return bool(squared_weight >= coordinates @ coordinates / 4)
