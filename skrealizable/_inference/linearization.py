"""Estimates with their influence values, under each assumption about the missingness mechanism.

A differentiable function of some estimates has their influence values times its Jacobian. So a
ratio, a contrast or a change of coordinates needs `Linearization.transform`, and no variance code.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csc_array

from .._data.design import SurveyDesign
from .._typing import Array, Index
from .variance import InfluenceSums, Matrix, Variance, compute_variance


@dataclass(frozen=True)
class Linearization:
    """A vector of estimates, and the first-order expansion of its error."""

    estimate: Array  # (n_estimates,)
    influence: Array | InfluenceSums  # (n_samples, n_estimates)
    design: SurveyDesign
    # (n_errors, n_estimates): the effect of one sd of each independent error in a model's
    # parameters, such as an exponential tilt's, that the influence values leave out.
    model_errors: Array
    n_parameters: int = 1
    max_degrees_of_freedom: float = np.inf  # A domain has only those of its own units.

    @cached_property
    def variance(self) -> Variance:
        """The sampling variance, plus that of the model errors."""
        variance = compute_variance(self.influence, self.design, self.n_parameters)
        matrix = variance.matrix
        if self.model_errors.any():
            matrix = matrix + self.model_errors.T @ self.model_errors
        degrees_of_freedom = min(variance.degrees_of_freedom, self.max_degrees_of_freedom)
        return Variance(matrix, degrees_of_freedom, variance.n_units)

    def compute_contrast_variance(self, contrast: Array) -> float:
        """Return the variance of ``contrast @ estimate``."""
        used = np.flatnonzero(contrast)
        return float(contrast[used] @ self.variance.matrix[np.ix_(used, used)] @ contrast[used])

    def transform(self, jacobian: Matrix, estimate: Array | None = None) -> Linearization:
        """Apply a function whose `jacobian` has shape (n_estimates, n_outputs).

        `estimate` is the function's value. None means that the function is linear.
        """
        return replace(
            self,
            estimate=self.estimate @ jacobian if estimate is None else estimate,
            influence=self.influence @ jacobian,
            model_errors=self.model_errors @ jacobian,
        )

    def __sub__(self, other: Linearization) -> Linearization:
        """Subtract estimates from the same rows. Both must still have row-level influence."""
        assert isinstance(self.influence, np.ndarray)
        assert isinstance(other.influence, np.ndarray)
        return replace(
            self,
            estimate=self.estimate - other.estimate,
            influence=self.influence - other.influence,
            model_errors=self.model_errors - other.model_errors,
        )


@dataclass(frozen=True)
class Estimates:
    """An estimand's estimates under each assumption about the mechanism."""

    at_random: Linearization  # If every column is missing at random (MAR).
    assumed: Linearization  # Under the assumptions that the user specified.
    self_masked: Array  # If every column that has an exponential tilt is self-masked (MNAR).

    @classmethod
    def from_mar(cls, at_random: Linearization) -> Estimates:
        """Use the MAR estimates under every assumption."""
        return cls(at_random, at_random, at_random.estimate)

    @classmethod
    def from_stacked(cls, stacked: Linearization, tilts: TiltedEntries) -> Estimates:
        """Split `stacked`, which holds the MAR estimates and then one for each tilted entry."""
        if not len(tilts.indices):
            return cls.from_mar(stacked)
        n_estimates = len(stacked.estimate) - len(tilts.indices)
        at_random = stacked.transform(tilts.build_interpolation(n_estimates, 0))
        assumed = at_random
        if tilts.weights.any():
            assumed = stacked.transform(tilts.build_interpolation(n_estimates, tilts.weights))
        return cls(at_random, assumed, stacked.estimate @ tilts.build_interpolation(n_estimates, 1))

    @property
    def is_at_random(self) -> bool:
        """Whether the user's assumptions give the MAR estimates."""
        return np.array_equal(self.assumed.estimate, self.at_random.estimate)

    def transform(self, matrix: Matrix) -> Estimates:
        """Multiply the estimates by `matrix`, of shape (n_estimates, n_outputs)."""
        at_random = self.at_random.transform(matrix)
        assumed = at_random if self.assumed is self.at_random else self.assumed.transform(matrix)
        return Estimates(at_random, assumed, self.self_masked @ matrix)

    def clip(self, low: Array, high: Array) -> Estimates:
        """Clip the estimates that do not assume MAR. Their influence values are unchanged."""
        assumed = self.assumed
        clipped = assumed.estimate.clip(low, high)
        if not np.array_equal(clipped, assumed.estimate):
            assumed = replace(assumed, estimate=clipped)
        return Estimates(self.at_random, assumed, self.self_masked.clip(low, high))

    def __sub__(self, other: Estimates) -> Estimates:
        return Estimates(
            self.at_random - other.at_random,
            self.assumed - other.assumed,
            self.self_masked - other.self_masked,
        )


@dataclass(frozen=True)
class TiltedEntries:
    """The entries of an estimand that also have an estimate under an exponential tilt."""

    indices: Index  # (n_tilted,)
    weights: Array  # (n_tilted,): the tilted estimate's weight against the MAR one, from 0 to 1.

    def build_interpolation(self, n_estimates: int, weights: Array | float) -> Matrix:
        """Return the matrix that gives the tilted estimates `weights`, and MAR ones the rest.

        Its shape is (n_estimates + n_tilted, n_estimates).
        """
        values = np.ones(n_estimates + len(self.indices))
        values[self.indices] -= weights
        values[n_estimates:] = weights
        columns = np.r_[np.arange(n_estimates), self.indices]
        return csc_array((values, (np.arange(len(values)), columns)))
