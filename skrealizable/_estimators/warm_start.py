"""Stage 1 of Algorithm 1: a short list of candidate means."""

from typing import override

from .._data.chunked import ChunkedArray
from .._data.validation import check_optional_epsilon, make_rng
from .._robust.warm_start import list_candidate_means
from .._typing import Seed
from ._base import CenteringStage


class ListDecodingWarmStart(CenteringStage):
    """List approximate means, one of which is the inliers' even if outliers are the majority.

    A spectral multifilter splits a subsample of the observed rows until each subset is a single
    cluster. Incomplete rows are imputed by nearest-neighbor hot deck for this search only.
    `transform` centers the data on the dominant cluster, and leaves missing values as NaN.

    Parameters
    ----------
    epsilon : float in [0, 1], default=None
        The inliers are a proportion of at least 1 - `epsilon` of the observed rows. That proportion
        is clipped to [1/50, 1/2], and is 1/4 for `None`.
    random_state : int, RandomState, Generator or None, default=None
        Controls the subsampling.

    Attributes
    ----------
    candidates_ : ndarray of shape (n_candidates, n_features)
        The cluster means, dominant first. Their number is at most 2.5 / (inlier proportion).
    location_ : ndarray of shape (n_features,)
        The first candidate: the mean of the largest cluster, unless that is a point mass.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`, if they are all strings.

    References
    ----------
    This class departs from its sources, and does not have their guarantees; see :doc:`/papers` and
    :doc:`/methods`.

    - Diakonikolas, Kane and Pittas (2026). High-dimensional Gaussian mean estimation under
      realizable contamination. *COLT*, 1814-1856. Algorithm 1, line 4.
    - Diakonikolas, Kane and Stewart (2018). List-decodable robust mean estimation and learning
      mixtures of spherical Gaussians. *STOC*, 1047-1060.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import ListDecodingWarmStart
    >>> X = np.random.default_rng(0).normal(10, 1, (2000, 2))
    >>> X[:1400] += 50
    >>> ListDecodingWarmStart(epsilon=0.7, random_state=0).fit(X).candidates_.round()
    array([[60., 60.],
           [10., 10.]])
    """

    def __init__(self, epsilon: float | None = None, *, random_state: Seed = None) -> None:
        self.epsilon = epsilon
        self.random_state = random_state

    @override
    def _fit(self, rows: ChunkedArray) -> None:
        epsilon = check_optional_epsilon(self.epsilon)
        self.candidates_ = list_candidate_means(rows, epsilon, make_rng(self.random_state))
        self.location_ = self.candidates_[0].copy()
