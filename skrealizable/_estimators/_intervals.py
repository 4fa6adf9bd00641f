"""The methods for intervals and sensitivity analysis that the means and the regression share."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._data.validation import check_boolean, check_confidence_level, check_contrast, check_vector
from .._inference.result import InferenceResult
from .._inference.summary import ConfidenceInterval, Sensitivity
from .._inference.tipping import (
    find_min_compatible_epsilon,
    find_tipping_point,
    find_two_sample_tipping_point,
)
from .._typing import Array

type Contrast = ArrayLike | Mapping[str, float] | None

DEFAULT_EPSILON_GRID = np.linspace(0, 0.95, 20)


def get_inference_result(estimator: IntervalMixin) -> InferenceResult:
    """Return the result of a fitted estimator, a subgroup or a comparison."""
    if isinstance(estimator, BaseEstimator):
        check_is_fitted(estimator)
    return estimator._result


class IntervalMixin:
    """Confidence intervals and tipping points for the estimates in `_result`."""

    _result: InferenceResult

    def confidence_interval(
        self,
        confidence_level: float = 0.95,
        *,
        contrast: Contrast = None,
        simultaneous: bool = False,
        at_random: bool = False,
    ) -> ConfidenceInterval:
        """Return intervals that are valid under every missingness mechanism within `epsilon`.

        If `epsilon` is not set, or the data reject it, nothing is assumed about the mechanism, and
        an interval may be infinite. A complete column gets the t interval.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.95
            The minimum probability that an interval contains the population's value.
        contrast : str, dict or array-like of shape ([n_contrasts,] n_features), default=None
            The weights of a linear combination of the columns, such as
            ``{"after": 1, "before": -1}``, or one column's name. A Series or a DataFrame is aligned
            by its labels. `None` gives an interval for each column.
        simultaneous : bool, default=False
            Whether `confidence_level` applies to all the intervals jointly (Bonferroni).
        at_random : bool, default=False
            Whether to return the t interval, which assumes that values are missing at random (MAR).

        Returns
        -------
        low, high : ndarray of shape (n_features,) or (n_contrasts,)
            The confidence limits, as a named tuple.
        """
        alpha = check_confidence_level(confidence_level)
        contrasts = self._check_contrast(contrast)
        if check_boolean(simultaneous, "simultaneous"):
            alpha /= len(contrasts)
        at_random = check_boolean(at_random, "at_random")
        return self._result.compute_intervals(contrasts, alpha, at_random=at_random)

    def sensitivity(
        self,
        epsilons: ArrayLike | None = None,
        confidence_level: float = 0.95,
        *,
        contrast: Contrast = None,
    ) -> Sensitivity:
        """Return the intervals as a function of epsilon, whatever the estimator's `epsilon` is.

        Parameters
        ----------
        epsilons : array-like of shape (n_epsilons,), default=None
            Values in [0, 1], where 1 assumes nothing. `None` means 0, 0.05, ..., 0.95.
        confidence_level : float in (0, 1), default=0.95
            As in `confidence_interval`.
        contrast : str, dict or array-like, default=None
            As in `confidence_interval`.

        Returns
        -------
        epsilon : ndarray of shape (n_epsilons,)
            The values of epsilon.
        low, high : ndarray of shape (n_epsilons, n_features) or (n_epsilons, n_contrasts)
            The confidence limits; NaN where the data reject epsilon. The three arrays are returned
            as a named tuple.
        """
        alpha = check_confidence_level(confidence_level)
        grid = DEFAULT_EPSILON_GRID if epsilons is None else epsilons
        grid = check_vector(grid, "epsilons", np.size(grid)).copy()
        if grid.min() < 0 or grid.max() > 1:
            raise ValueError(f"epsilons must be in [0, 1]; got {grid.min():g} to {grid.max():g}.")
        contrasts = self._check_contrast(contrast)
        limits = [
            [scalar.compute_interval(epsilon, alpha) for epsilon in grid.tolist()]
            for scalar in self._result.iter_scalars(contrasts)
        ]
        return Sensitivity(grid, *np.transpose(limits))

    def smallest_epsilon(
        self, confidence_level: float = 0.95, *, contrast: Contrast = None
    ) -> Array:
        """Return the smallest epsilon that the data do not reject.

        It is a lower confidence limit for the true epsilon. No data can give an upper limit.

        Parameters
        ----------
        confidence_level : float in (0, 1), default=0.95
            The minimum probability that the true epsilon is at least the result.
        contrast : str, dict or array-like, default=None
            As in `confidence_interval`.

        Returns
        -------
        ndarray of shape (n_features,) or (n_contrasts,)
            The values of epsilon; infinite where the data reject every one.
        """
        alpha = check_confidence_level(confidence_level)
        contrasts = self._check_contrast(contrast)
        scalars = self._result.iter_scalars(contrasts)
        return np.array([find_min_compatible_epsilon(scalar, alpha) for scalar in scalars])

    def tipping_point(
        self,
        value: ArrayLike | Mapping[str, float] | IntervalMixin = 0.0,
        confidence_level: float = 0.95,
        *,
        contrast: Contrast = None,
    ) -> Array:
        """Return the smallest epsilon whose interval contains a value, or another group's estimate.

        A conclusion holds unless some rows had at least this probability of being missing. The
        result is 0 if the interval under MAR already contains the value.

        Parameters
        ----------
        value : float, dict, array-like, fitted estimator or Subgroup, default=0.0
            One value, or one for each column or contrast. An estimator that was fitted on the same
            columns of an independent sample compares the two groups, under one epsilon. So does
            another subgroup of the same fit, allowing for the correlation of the two estimates.
        confidence_level : float in (0, 1), default=0.95
            The level of the interval that has to contain the value.
        contrast : str, dict or array-like, default=None
            As in `confidence_interval`.

        Returns
        -------
        ndarray of shape (n_features,) or (n_contrasts,)
            The values of epsilon; infinite where no mechanism could make the two equal.
        """
        alpha = check_confidence_level(confidence_level)
        contrasts = self._check_contrast(contrast)
        if isinstance(value, IntervalMixin):
            return np.array(self._find_group_tipping_points(value, contrasts, alpha))
        labels = self._result.labels.get_contrast_labels(contrast, len(contrasts))
        values = labels.align(value, "value")
        values = np.full(len(contrasts), values) if np.ndim(values) == 0 else values
        values = check_vector(values, "value", len(contrasts))
        pairs = zip(self._result.iter_scalars(contrasts), values, strict=True)
        return np.array([find_tipping_point(*pair, alpha) for pair in pairs])

    def _find_group_tipping_points(
        self, other: IntervalMixin, contrasts: Array, alpha: float
    ) -> list[float]:
        if (difference := self._compute_difference(other)) is not None:
            scalars = difference.iter_scalars(contrasts)
            return [find_tipping_point(scalar, 0, alpha) for scalar in scalars]
        first, second = self._result, get_inference_result(other)
        names, other_names = first.labels.names, second.labels.names
        if set(first.labels.keys) != set(second.labels.keys) and names != other_names:
            raise ValueError(f"The groups' columns differ: {names} and {other_names}.")
        reordered = contrasts[:, [names.index(name) for name in other_names]]
        pairs = zip(first.iter_scalars(contrasts), second.iter_scalars(reordered), strict=True)
        return [find_two_sample_tipping_point(*pair, alpha) for pair in pairs]

    def _compute_difference(self, other: IntervalMixin) -> InferenceResult | None:
        """Return the result for ``self - other``, or None if they are not from the same fit."""
        return None

    def _check_contrast(self, contrast: Contrast) -> Array:
        """Return the weights of `contrast`, of shape (n_contrasts, n_estimates)."""
        return check_contrast(contrast, get_inference_result(self).labels)
