"""Stage 3 of Algorithm 1: the non-Gaussian subspace."""

from dataclasses import replace
from typing import override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._data.chunked import ChunkedArray
from .._data.reading import check_columns_observed, get_fitted_labels, read_transformed, scan_table
from .._data.validation import (
    check_choice,
    check_column_mask,
    check_degree,
    check_optional_covariance,
    check_optional_delta,
    check_optional_epsilon,
)
from .._gaussian.em import Gaussian
from .._gaussian.moments import compute_column_moments
from .._gaussian.whitening import Whitening
from .._realizable.incomplete_rows import fit_mar_gaussian, impute_rows
from .._realizable.pursuit import find_directions, select_hermite_degrees
from .._realizable.search import Direction
from .._realizable.spectral import (
    center_on_warm_start,
    clip_tensor_degree,
    find_spectral_directions,
)
from .._realizable.univariate import UnivariateAssumptions
from .._typing import Array
from ._base import PipelineStage


class HermiteSubspace(ClassNamePrefixFeaturesOutMixin, TransformerMixin, PipelineStage):
    """Project onto the directions along which the observed rows are not Gaussian.

    Selective missingness can bias the mean substantially only along such directions. They are
    initialized from partial traces of the Hermite moment tensors, refined by projection pursuit,
    and retained if a test that accounts for the search rejects normality. On Gaussian data about 1%
    of fits retain one. `method="tensor"` runs the paper's own steps instead.

    The output has unit variance: under `covariance` if that is given, and otherwise on the training
    data. A row that is all NaN stays so. In any other row, the missing entries are sampled from a
    Gaussian that is fitted as if they were missing at random, with a seed derived from the row.

    Parameters
    ----------
    epsilon : float in [0, 1], default=None
        Upper bound on the probability that a row is missing. `None` derives it from the proportion
        of missing rows.
    delta : float > 0, default=None
        The target accuracy, in sd. The highest Hermite degree is
        ``(log(1 - epsilon) / delta) ** 2``, clipped between 3 and the maximum for the sample size,
        which is at most 10. `None` uses that maximum.
    covariance : float or array-like of shape (n_features, n_features), default=None
        The population covariance, if known. A scalar is the variance of every column.
    degree : int from 3 to 16, default=None
        The highest Hermite degree. It overrides the degree that `delta` implies.
    columns : array-like of int or bool, default=None
        The columns to search; `None` means all. The others have zero weight in every component,
        and `inverse_transform` sets them to their observed mean.
    method : {"pursuit", "tensor"}, default="pursuit"
        "tensor" is lines 8 to 13 of Algorithm 1, for comparison. It flattens the full Hermite
        tensors of degrees 1 to `degree`, and spans the singular vectors whose singular values
        exceed the sampling noise. One hidden direction can thus give a component for each degree.
        The tensors are centered at the origin, which the earlier stages have moved to a warm start,
        or at the observed mean if that is over 1 sd from the origin. ``n_features ** degree`` may
        be at most a million. If `degree` and `delta` are `None`, the degree is reduced to comply.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit projection vectors, in the order found. If no direction is significant, the only
        component is the column, or singular vector, that is closest to Gaussian.
    n_components_ : int
        The number of components: at least 1, and at most 6 for "pursuit".
    singular_values_ : ndarray of shape (n_components,)
        The norm of each component's vector of Hermite moments. For one hidden direction it is the
        top singular value of the concatenated flattened tensors. For "tensor", it is the singular
        value of the vector that added the component to the span.
    noise_levels_ : ndarray of shape (n_components,)
        The significance thresholds for `singular_values_`.
    moments_ : ndarray of shape (n_components, degree + 1)
        Each component's normalized Hermite moments, by degree; NaN for degrees not searched.
    degree_ : int
        The highest Hermite degree searched.
    mean_ : ndarray of shape (n_features,)
        The observed mean, by EM if entries are missing; for "tensor", the center of the tensors.
    covariance_ : ndarray of shape (n_features, n_features)
        The covariance of the observed rows, or `covariance` if that is given.
    scale_ : ndarray of shape (n_components,)
        The sd by which each projection is divided.
    mixing_ : ndarray of shape (n_features, n_components)
        The change in each column per unit of each output.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`, if they are all strings.

    References
    ----------
    This class departs from its source, and does not have its guarantee; see :doc:`/papers` and
    :doc:`/methods`.

    - Diakonikolas, Kane and Pittas (2026). High-dimensional Gaussian mean estimation under
      realizable contamination. *COLT*, 1814-1856. Algorithm 1, lines 8 to 13.

    Examples
    --------
    >>> from skrealizable import HermiteSubspace
    >>> from skrealizable.datasets import make_realizable
    >>> X, _ = make_realizable(50_000, 4, epsilon=0.8, direction=[3, 0, 4, 0], random_state=0)
    >>> abs(HermiteSubspace().fit(X).components_).round(1)
    array([[0.6, 0. , 0.8, 0. ]])
    """

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float | None = None,
        *,
        covariance: ArrayLike | None = None,
        degree: int | None = None,
        columns: ArrayLike | None = None,
        method: str = "pursuit",
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.covariance = covariance
        self.degree = degree
        self.columns = columns
        self.method = method

    @override
    def _fit(self, rows: ChunkedArray) -> None:
        epsilon = check_optional_epsilon(self.epsilon)
        delta = check_optional_delta(self.delta)
        method = check_choice(self.method, "method", ["pursuit", "tensor"])
        degree = None if self.degree is None else check_degree(self.degree, 3)
        known_covariance = check_optional_covariance(self.covariance, get_fitted_labels(self))
        column_mask = check_column_mask(self.columns, rows.n_columns)
        if rows.has_incomplete_rows:
            moments = compute_column_moments(rows)
            check_columns_observed(get_fitted_labels(self), moments.count > 0)
            self._gaussian = fit_mar_gaussian(rows, moments, known_covariance)
            rows = impute_rows(rows, self._sample_missing)
            whitening = Whitening.from_rows(rows, known_covariance, column_mask)
            whitening = replace(whitening, mean=self._gaussian.mean)  # It has no imputation noise.
        else:
            whitening = Whitening.from_rows(rows, known_covariance, column_mask)
            self._gaussian = Gaussian(whitening.mean, whitening.covariance)
        n = rows.n_observed
        epsilon = UnivariateAssumptions(rows.n_missing, epsilon).compute_initial_epsilon(n)
        degrees = select_hermite_degrees(n, epsilon, delta, known_covariance is not None, degree)
        if method == "pursuit":
            directions, n = find_directions(rows, whitening, degrees)
        else:
            max_degree = degrees[-1]
            if degree is None and delta is None:
                max_degree = clip_tensor_degree(whitening.rank, max_degree)
            degrees = range(1, max_degree + 1)
            whitening = center_on_warm_start(whitening)
            directions = find_spectral_directions(rows, whitening, max_degree)
        self._store_components(directions, n, whitening, degrees)

    def _store_components(
        self, directions: list[Direction], n: int, whitening: Whitening, degrees: range
    ) -> None:
        """Set the fitted attributes from whitened `directions` that were tested on `n` rows."""
        vectors = np.array([direction.vector for direction in directions])
        weights = vectors @ whitening.whitening_matrix.T
        loadings = weights * np.sqrt(whitening.covariance.diagonal())
        signs = np.copysign(1, loadings.max(axis=1) + loadings.min(axis=1))[:, None]
        norms = np.linalg.norm(weights, axis=1)
        self.scale_ = np.divide(1, norms, out=np.ones_like(norms), where=norms > 0)
        self.components_ = signs * weights * self.scale_[:, None]
        self.mixing_ = (signs * vectors @ whitening.coloring_matrix).T
        self.n_components_ = self._n_features_out = len(directions)
        self.singular_values_ = np.sqrt([direction.statistic / n for direction in directions])
        self.noise_levels_ = np.sqrt([direction.threshold / n for direction in directions])
        self.degree_ = degrees[-1]
        self.moments_ = np.full((len(directions), degrees.stop), np.nan)
        self.moments_[:, degrees] = [direction.moments for direction in directions] * signs**degrees
        self.mean_ = whitening.mean
        self.covariance_ = whitening.covariance

    def _sample_missing(self, X: Array) -> Array:
        return self._gaussian.sample_missing(X, seed=0)

    def transform(self, X: ArrayLike | ChunkedArray) -> Array | ChunkedArray:
        """Project the rows onto the components.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            The standardized projections; all NaN for a row that is all NaN.
        """
        check_is_fitted(self)
        projection_matrix = self.components_.T / self.scale_
        rows = scan_table(self, X, fitting=False)
        if rows.has_incomplete_rows:
            rows = rows.transform(self._sample_missing, has_incomplete_rows=False)
        projections = rows.subtract(self.mean_).project(projection_matrix)
        if isinstance(X, ChunkedArray):
            return projections
        Z = np.full((rows.n_rows, self.n_components_), np.nan)
        Z[rows.row_mask] = projections.to_array()
        return Z

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return the rows that have projections `X` and equal `mean_` in all other directions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_components)
            Standardized projections.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The data in the original coordinates.
        """
        check_is_fitted(self)
        projections = read_transformed(self, X, self.n_components_)
        return np.asarray(self.mean_ + projections @ self.mixing_.T)
