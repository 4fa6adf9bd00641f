"""List-decodable mean estimation, the base learner of Dmitriev et al. (2024)."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .._data.reading import get_fitted_labels, read_table
from .._data.validation import make_rng
from .._mixture.meta_algorithm import decode_with_multifilter, run_outer_stage
from .._mixture.sampling import check_min_weight, sample_search_rows
from .._robust.hot_deck import impute_hot_deck
from .._typing import Seed
from ._base import BaseMissingDataEstimator
from ._callbacks import report_progress

# Splits trim a group, so a cluster is listed from this proportion of min_weight * n_samples rows.
MIN_LISTED_PROPORTION = 0.4


class ListDecodableMean(BaseMissingDataEstimator):
    """Estimate a list of means that includes the inliers', even if they are a small minority.

    The spectral multifilter of :class:`ListDecodingWarmStart` splits a subsample of the rows until
    each cluster is consistent with a single group. EM then reassigns the rows, and clusters of the
    same group are merged. :class:`ListDecodableMixture` builds on this to give a shorter and more
    accurate list.

    Parameters
    ----------
    min_weight : float in [0.001, 1], default=0.05
        Lower bound on the proportion of rows that are inliers.
    random_state : int, RandomState, Generator or None, default=None
        Controls the subsampling.

    Attributes
    ----------
    candidates_ : ndarray of shape (n_candidates, n_features)
        The candidate means, by decreasing cluster size; 1 <= n_candidates <= 2.5 / `min_weight`.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`, if they are all strings.

    References
    ----------
    This class departs from its sources, and does not have their guarantees; see :doc:`/papers` and
    :doc:`/methods`.

    - Diakonikolas, Kane and Stewart (2018). List-decodable robust mean estimation and learning
      mixtures of spherical Gaussians. *STOC*, 1047-1060.
    - Dmitriev, Buhai, Tiegel, Wolters, Novikov, Sanyal, Steurer and Yang (2024). Robust mixture
      learning when outliers overwhelm small groups. *NeurIPS*.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import ListDecodableMean
    >>> rng = np.random.default_rng(0)
    >>> X = np.vstack([rng.normal(20, 1, (200, 3)), rng.uniform(-50, 50, (1800, 3))])
    >>> ListDecodableMean(min_weight=0.1, random_state=0).fit(X).candidates_.round()
    array([[20., 20., 20.]])
    """

    def __init__(self, min_weight: float = 0.05, *, random_state: Seed = None) -> None:
        self.min_weight = min_weight
        self.random_state = random_state

    @report_progress(0)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the candidate means.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data, with NaN for missing values.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        min_weight = check_min_weight(self.min_weight)
        rng = make_rng(self.random_state)
        X = read_table(self, X, fitting=True)
        sample = sample_search_rows(get_fitted_labels(self), X, min_weight, rng)
        X_imputed = impute_hot_deck(sample.X, rng)
        decoding = run_outer_stage(X_imputed, min_weight, decode_with_multifilter)
        clusters = sorted(decoding.clusters, key=len, reverse=True)
        min_size = MIN_LISTED_PROPORTION * min_weight * len(X_imputed)
        means = [X_imputed[rows].mean(axis=0) for rows in clusters if len(rows) >= min_size]
        self.candidates_ = sample.restore_columns(np.array(means or [np.median(X_imputed, axis=0)]))
        return self
