"""A transformer that masks rows or entries with a probability that depends on their values."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags

from .._data.arrays import iter_chunk_slices
from .._data.hashing import generate_uniforms, hash_rows
from .._data.reading import get_fitted_labels, read_table, read_transformed
from .._data.validation import check_boolean, check_direction, check_epsilon, make_rng
from .._estimators._base import BaseMissingDataEstimator
from .._estimators._callbacks import report_progress
from .._typing import Array, Seed
from ._mechanisms import Mechanism, compute_observation_probability, evaluate_missing_probability

# `fit` evaluates `mechanism` on these scores, so that an invalid one raises before `transform`.
VALIDATION_SCORES = np.linspace(-6, 6, 241)


class RealizableContaminator(OneToOneFeatureMixin, TransformerMixin, BaseMissingDataEstimator):
    """Set rows or entries to NaN with a value-dependent probability of at most `epsilon`.

    Apply it to complete data to test an analysis against data that are missing not at random
    (MNAR). The probability is `missing_probability`, any function of the row, or else `mechanism`,
    a function of a standard score z: that of the entry, or that of the row along `direction`. `fit`
    estimates the means and sds. Whether a row is masked does not depend on the other rows or on
    their order, except that duplicate rows are masked independently. Existing NaN values are
    preserved.

    Parameters
    ----------
    epsilon : float in [0, 1], default=0.5
        Upper bound on the probability of being missing.
    mechanism : {"threshold", "logistic", "tails", "mcar"} or callable, default="threshold"
        The probability of being missing is, in that order: `epsilon` where z < `threshold`;
        ``epsilon * expit(2 * (threshold - z))``; `epsilon` where abs(z) > `threshold`; or `epsilon`
        everywhere. A callable maps a vector of scores to their probabilities of being *observed*.
        A probability outside [1 - `epsilon`, 1] raises `ValueError`.
    threshold : float, default=None
        The mechanism's threshold, in sd. `None` means 1 for "tails" and 0 otherwise.
    direction : array-like of shape (n_features,), default=None
        Weights of the standardized columns in a row's score. `None` means equal weights. With
        ``cells=True`` only the signs matter: a negative weight negates the column's scores, and a
        column with weight 0 is not masked.
    missing_probability : callable, default=None
        The function r(x) of Definition 1.1, in place of `mechanism`, `threshold` and `direction`.
        It maps an array of shape (n_samples, n_features), in the units of X, to probabilities of
        being *missing*, with shape (n_samples,), or (n_samples, n_features) with ``cells=True``.
        Another shape, or a probability outside [0, `epsilon`], raises `ValueError`.
    cells : bool, default=False
        Whether to mask individual entries instead of entire rows.
    random_state : int, RandomState, Generator or None, default=None
        Controls the masking. The seed is drawn in `fit`.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        The mean of each column.
    scale_ : ndarray of shape (n_features,)
        The sd of each column; 1 for a constant column.
    direction_ : ndarray of shape (n_features,)
        The weights, scaled so that the row scores have unit variance.
    n_features_in_ : int
        Number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the columns seen in `fit`. Defined only if they are all strings.

    References
    ----------
    - Diakonikolas, Kane and Pittas (2026). High-dimensional Gaussian mean estimation under
      realizable contamination. *COLT*, 1814-1856. Definition 1.1.
    - Ma, Verchand, Berrett, Wang and Samworth (2024). Estimation beyond missing (completely) at
      random. arXiv:2410.10704.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import RealizableContaminator
    >>> X = np.arange(10_000.0)[:, None]
    >>> is_missing = np.isnan(RealizableContaminator(epsilon=0.8, random_state=0).fit_transform(X))
    >>> float(is_missing[:5000].mean().round(1)), float(is_missing[5000:].mean())
    (0.8, 0.0)

    A function of the entire row:

    >>> X = np.array([[1.0, 2.0], [2.0, 1.0]])
    >>> contaminator = RealizableContaminator(1.0, missing_probability=lambda X: X[:, 0] > X[:, 1])
    >>> contaminator.fit_transform(X)
    array([[ 1.,  2.],
           [nan, nan]])
    """

    def __init__(
        self,
        epsilon: float = 0.5,
        mechanism: Mechanism = "threshold",
        *,
        threshold: float | None = None,
        direction: ArrayLike | None = None,
        missing_probability: Callable[[Array], ArrayLike] | None = None,
        cells: bool = False,
        random_state: Seed = None,
    ) -> None:
        self.epsilon = epsilon
        self.mechanism = mechanism
        self.threshold = threshold
        self.direction = direction
        self.missing_probability = missing_probability
        self.cells = cells
        self.random_state = random_state

    @report_progress(0)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the means and sds that define the standard scores.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_boolean(self.cells, "cells")
        self._compute_observation_probability(VALIDATION_SCORES)
        X = read_table(self, X, fitting=True)
        if self.missing_probability is not None:
            if (self.mechanism, self.threshold) != (
                "threshold",
                None,
            ) or self.direction is not None:
                raise ValueError(
                    "missing_probability replaces mechanism, threshold and direction; "
                    "leave those at their defaults."
                )
            self._evaluate_missing_probability(X)
        d = X.shape[1]
        direction = get_fitted_labels(self).align(self.direction, "direction", default=0.0)
        weights = np.ones(d) if direction is None else check_direction(direction, d)
        with np.errstate(invalid="ignore"):  # An all-NaN column has no mean.
            scaler = StandardScaler().fit(X)
        self.mean_ = scaler.mean_
        self.scale_ = np.nan_to_num(scaler.scale_, nan=1.0)
        self.direction_ = weights / (self._compute_row_scores(X, weights).std() or 1.0)
        self._seed = int(make_rng(self.random_state).integers(2**63))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """Mask rows or entries of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data to mask.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A copy of `X`, with NaN for the masked values.
        """
        X = read_table(self, X, fitting=False)
        row_hashes = hash_rows(X, self._seed)
        X_masked = X.copy()
        for j, probabilities in self._iter_observation_probabilities(X):
            is_masked = generate_uniforms(row_hashes, j) >= probabilities
            X_masked[is_masked, j if self.cells else slice(None)] = np.nan
        return X_masked

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Return `X` unchanged, since masking does not change the coordinates.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The transformed data.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A copy of `X`.
        """
        return read_transformed(self, X).copy()

    def _iter_observation_probabilities(self, X: Array) -> Iterator[tuple[int, Array]]:
        """Yield each masked column's index and probabilities (n_samples,); index 0 for the rows."""
        if self.missing_probability is not None:
            yield from enumerate(1 - self._evaluate_missing_probability(X).reshape(len(X), -1).T)
        elif self.cells:
            for j in np.flatnonzero(self.direction_).tolist():
                z = np.sign(self.direction_[j]) * (X[:, j] - self.mean_[j]) / self.scale_[j]
                yield j, self._compute_observation_probability(np.nan_to_num(z))
        else:
            z = self._compute_row_scores(X, self.direction_)
            yield 0, self._compute_observation_probability(z)

    def _evaluate_missing_probability(self, X: Array) -> Array:
        epsilon = check_epsilon(self.epsilon)
        return evaluate_missing_probability(self.missing_probability, X, epsilon, self.cells)

    def _compute_observation_probability(self, z: Array) -> Array:
        return compute_observation_probability(
            z, self.mechanism, check_epsilon(self.epsilon), self.threshold
        )

    def _compute_row_scores(self, X: Array, weights: Array) -> Array:
        """Return each row's weighted sum of standard scores; a missing entry has score 0."""
        scores = np.empty(len(X))
        for chunk in iter_chunk_slices(*X.shape):
            centered = X[chunk] - self.mean_
            scores[chunk] = np.where(np.isnan(centered), 0, centered) @ (weights / self.scale_)
        return scores

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
