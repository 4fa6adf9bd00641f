"""Robust mean estimation: the mixture algorithm's base learner for a minority of outliers."""

from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import Tags

from .._data.reading import find_nonempty_rows, get_fitted_labels, read_table
from .._data.validation import make_rng
from .._robust.majority import fit_majority
from .._typing import Array, Index, Seed
from ._base import BaseMissingDataEstimator
from ._callbacks import report_progress

# Scores within this relative distance are tied: equal rows can differ by BLAS rounding error.
TIE_TOLERANCE = 1e-9


class RobustMean(OutlierMixin, BaseMissingDataEstimator):
    """Estimate the inliers' mean when a minority of the rows are arbitrary outliers.

    Outliers can shift the mean only by increasing the variance along some direction. A spectral
    filter trims the tails along the top eigenvectors until the top eigenvalue is no larger than
    sampling noise explains at this ratio of features to samples, or no tail is heavier than a
    Gaussian's. The inliers may have any covariance.

    A reweighting step then iteratively adds the rows within ``sqrt(n_features) + 5`` sd of the
    current inliers. This restores long tails, binary columns and derived columns. An outlier
    cluster that was trimmed from Gaussian columns stays excluded, however near it is. A row is also
    an outlier if it is far from a linear relation that the inliers satisfy, or from the value of a
    constant column. One score determines both `support_` and `predict`.

    Incomplete rows are scored after imputation, by conditional means if the columns have a linear
    relation and otherwise by nearest-neighbor hot deck. They contribute only their observed values
    to the mean. If most rows contain a sentinel value such as -999, those entries are treated as
    missing.

    Parameters
    ----------
    contamination : "auto" or float in (0, 0.5], default="auto"
        The proportion of rows to label as outliers, lowest scores first. "auto" labels the rows
        outside the inlier region, and therefore none in uncontaminated data. Rows with tied scores
        get the same label, so the proportion can differ. scikit-learn's `is_outlier_detector` is
        true only for a float.
    random_state : int, RandomState, Generator or None, default=None
        Controls the selection of hot-deck donors. It has no effect on data without NaN.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The inliers' mean.
    support_ : ndarray of shape (n_samples,)
        Mask of the inliers in the training data.
    offset_ : float
        The score below which `predict` labels a row as an outlier.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`, if they are all strings.

    References
    ----------
    This class departs from its sources, and does not have their guarantees; see :doc:`/papers` and
    :doc:`/methods`.

    - Diakonikolas, Kamath, Kane, Li, Moitra and Stewart (2017). Being robust (in high dimensions)
      can be practical. *ICML*, 999-1008.
    - Dmitriev, Buhai, Tiegel, Wolters, Novikov, Sanyal, Steurer and Yang (2024). Robust mixture
      learning when outliers overwhelm small groups. *NeurIPS*.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import RobustMean
    >>> X = np.random.default_rng(0).normal(0, 1, (20_000, 100))
    >>> X[:2000] = 0.5
    >>> np.linalg.norm([X.mean(axis=0), RobustMean().fit(X).location_], axis=1).round(1)
    array([0.5, 0.1])
    """

    def __init__(self, *, contamination: float | str = "auto", random_state: Seed = None) -> None:
        self.contamination = contamination
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # scikit-learn requires an outlier detector to flag rows of uncontaminated data.
        if not isinstance(self.contamination, Real):
            tags.estimator_type = None
        return tags

    @report_progress(0)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Detect the outliers and estimate the inliers' mean.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data, with NaN for missing values.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        contamination = _check_contamination(self.contamination)
        X = read_table(self, X, fitting=True)
        is_nonempty = find_nonempty_rows(X, get_fitted_labels(self))
        rng = make_rng(self.random_state)
        model = fit_majority(X if is_nonempty.all() else X[is_nonempty], rng)
        scores = -model.compute_distances(X)
        self.offset_ = -model.region.threshold
        if contamination is not None:
            self.offset_ = _compute_quantile_offset(
                scores[is_nonempty], contamination, self.offset_
            )
        self.support_ = scores >= self.offset_
        self.location_ = model.compute_mean(X, self.support_)
        self._majority_model = model
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's negated distance from the inliers, in sd above their typical norm.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            The scores. Lower values are more abnormal.
        """
        X = read_table(self, X, fitting=False)
        return -self._majority_model.compute_distances(X)

    def decision_function(self, X: ArrayLike) -> Array:
        """Return `score_samples` minus `offset_`, which is negative for an outlier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            The shifted scores.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Index:
        """Return 1 for an inlier and -1 for an outlier. On training data this matches `support_`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels; -1 for a row that is all NaN.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)


def _compute_quantile_offset(scores: Array, contamination: float, region_offset: float) -> float:
    """Return the `contamination` quantile of `scores`, moved to one side of the scores tied there.

    Tied scores are outliers if they are below `region_offset`, or if that brings the proportion of
    outliers closer to `contamination`.
    """
    quantile = float(np.quantile(scores, contamination))
    margin = TIE_TOLERANCE * max(abs(quantile), 1)
    low, high = quantile - margin, quantile + margin
    midrank = (np.mean(scores < low) + np.mean(scores < high)) / 2
    return high if quantile < region_offset or midrank < contamination else low


def _check_contamination(contamination: object) -> float | None:
    """Validate `contamination` and return it as a float, or None for "auto"."""
    if isinstance(contamination, str) and contamination == "auto":
        return None
    if not isinstance(contamination, Real) or not 0 < float(contamination) <= 0.5:
        raise ValueError(f'contamination must be "auto" or in (0, 0.5]; got {contamination!r}.')
    return float(contamination)
