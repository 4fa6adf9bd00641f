"""Stage 2 of Algorithm 1: select one candidate mean, and exclude outliers."""

from typing import override

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._data.chunked import ChunkedArray
from .._data.conversion import to_float_array
from .._data.reading import get_fitted_labels
from .._data.retained_sample import RetainedSample
from .._data.validation import check_dropped, check_optional_epsilon, make_rng
from .._realizable.model_check import compute_population_radius, is_gaussian_compatible
from .._realizable.tournament import select_candidate
from .._realizable.univariate import UnivariateAssumptions
from .._robust.outlier_screen import fit_outlier_screen
from .._robust.warm_start import list_candidate_means, sample_warm_start_rows
from .._typing import Array, Seed
from ._base import CenteringStage
from ._learners import check_learner, fit_candidates
from ._messages import format_outlier_message, warn_model_check


class TournamentSelector(CenteringStage):
    """Select a candidate mean by pairwise tests along the line through each pair.

    Each test uses the univariate estimator, so selective missingness does not bias it as it would
    a mean or a median. Of two clusters, a Gaussian one is preferred, and then the larger.

    The selected candidate is the center for outlier detection. Outliers are distant entries or
    rows, such as a -999 sentinel or a value in the wrong unit, without which the data are Gaussian
    up to selection. `transform` replaces them with NaN, and centers the other values. A heavy tail
    is retained, and so are the tails of a Gaussian that selection within `epsilon` has thinned.

    Parameters
    ----------
    candidates : array-like of shape (n_candidates, n_features) or estimator, default=None
        The candidate means, or an estimator whose clone is fitted on the complete rows to give
        `candidates_` or `location_`. Wrap one that is already fitted in
        :class:`~sklearn.frozen.FrozenEstimator`. `None` means the list that
        :class:`ListDecodingWarmStart` finds with the same `epsilon` and `random_state`. A Pipeline
        passes only the rows between its steps, so this class recomputes that list.
    epsilon : float in [0, 1], default=None
        Upper bound on the probability that a row is missing. `None` estimates it from the data.
    dropped : bool, default=None
        Whether missing rows were dropped from X, as in :class:`CoverBruteForce`.
    random_state : int, RandomState, Generator or None, default=None
        Controls the subsample on which the inlier distribution is fitted. It also seeds a
        `candidates` estimator whose own `random_state` is `None`.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The selected candidate.
    candidates_ : ndarray of shape (n_candidates, n_features)
        All candidates that were compared.
    support_ : ndarray of shape (n_samples,)
        Mask of the training rows that have an observed value and no outlier.
    n_set_aside_ : ndarray of shape (n_features,)
        The number of excluded outliers in each column.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`, if they are all strings.

    Warns
    -----
    ModelCheckWarning
        If any value is excluded as an outlier.

    References
    ----------
    This class departs from its source, and does not have its guarantee; see :doc:`/papers` and
    :doc:`/methods`.

    - Diakonikolas, Kane and Pittas (2026). High-dimensional Gaussian mean estimation under
      realizable contamination. *COLT*, 1814-1856. Algorithm 1, line 5.

    Examples
    --------
    The observed mean of these rows is 0.53, but the true mean is selected.

    >>> from skrealizable import TournamentSelector
    >>> from skrealizable.datasets import make_realizable
    >>> X, _ = make_realizable(100_000, 1, epsilon=0.8, mean=[0], direction=[1], random_state=0)
    >>> TournamentSelector([[0.6], [0.0], [-5.0]], epsilon=0.8).fit(X).location_
    array([0.])
    """

    def __init__(
        self,
        candidates: ArrayLike | BaseEstimator | None = None,
        epsilon: float | None = None,
        *,
        dropped: bool | None = None,
        random_state: Seed = None,
    ) -> None:
        self.candidates = candidates
        self.epsilon = epsilon
        self.dropped = dropped
        self.random_state = random_state

    @override
    def _fit(self, rows: ChunkedArray) -> None:
        epsilon = check_optional_epsilon(self.epsilon)
        rng = make_rng(self.random_state)
        dropped = check_dropped(
            "auto" if self.dropped is None else self.dropped, [epsilon], rows.has_nan
        )
        subsample = sample_warm_start_rows(rows, epsilon, rng)
        self.candidates_ = self._list_candidates(rows, epsilon, seed=int(rng.integers(2**31)))

        def make_assumptions(n_observed: int, n_rows: int) -> UnivariateAssumptions:
            return UnivariateAssumptions(None if dropped else n_rows - n_observed, epsilon)

        def is_gaussian(values: Array, n_rows: int) -> bool:
            return is_gaussian_compatible(values, make_assumptions(len(values), n_rows))

        def compute_radius(z: Array, threshold: float, n_rows: int) -> float:
            return compute_population_radius(z, threshold, make_assumptions(len(z), n_rows))

        best_index = 0
        if len(self.candidates_) > 1:
            sample = RetainedSample.from_rows(rows)
            assumptions = make_assumptions(len(sample.X), sample.n_rows)
            best_index = select_candidate(self.candidates_, sample, assumptions)
        self.location_ = self.candidates_[best_index].copy()
        self._screen = fit_outlier_screen(
            rows, subsample, self.location_, self.candidates_, epsilon, is_gaussian, compute_radius
        )
        self.support_, self.n_set_aside_ = self._screen.count_outliers(rows)
        warn_model_check(format_outlier_message(get_fitted_labels(self), self.n_set_aside_))

    def _list_candidates(self, rows: ChunkedArray, epsilon: float | None, seed: int) -> Array:
        """Resolve the `candidates` parameter to an array of shape (n_candidates, n_features)."""
        if self.candidates is None:
            return list_candidate_means(rows, epsilon, make_rng(self.random_state))
        if hasattr(self.candidates, "fit"):
            learner = check_learner(self.candidates, "candidates", seed)
            complete_rows = RetainedSample.from_rows(rows.drop_incomplete_rows()).X
            candidates = fit_candidates(self, learner, complete_rows)
        else:
            aligned = get_fitted_labels(self).align(self.candidates, "candidates")
            candidates = np.array(to_float_array(aligned, "candidates"), np.float64)
        n_columns = candidates.shape[1]
        if n_columns != rows.n_columns:
            raise ValueError(f"candidates has {n_columns} columns, but X has {rows.n_columns}.")
        return candidates

    @override
    def _mask_outliers(self, X: Array) -> Array:
        return self._screen.mask_outliers(X)

    @override
    def _center_chunks(self, rows: ChunkedArray) -> ChunkedArray:
        if self._screen.is_active:
            rows = rows.transform(self._screen.mask_outliers, has_incomplete_rows=True)
        return rows.subtract(self.location_)
