"""The meta-algorithm of Dmitriev et al. (2024) as a clustering estimator."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClusterMixin

from .._data.arrays import compute_column_extremes, take_rows
from .._data.reading import get_fitted_labels, read_table
from .._data.validation import check_boolean, check_sample_weight, make_rng
from .._mixture.groups import (
    compute_group_moments,
    compute_group_probabilities,
    compute_outlier_probability,
    label_rows,
)
from .._mixture.meta_algorithm import decode_mixture, decode_with_multifilter
from .._mixture.sampling import check_min_weight, sample_search_rows
from .._typing import Array, Index, Seed
from ..exceptions import ModelCheckWarning
from ._base import BaseMissingDataEstimator
from ._callbacks import report_progress
from ._learners import check_learner, decode_with_learner, refine_mean
from ._warning import warn


class ListDecodableMixture(ClusterMixin, BaseMissingDataEstimator):
    """Estimate the mean of every group, even of a group that the outliers outnumber.

    Neither the number of groups nor their scale is needed. Outliers can be indistinguishable from a
    group, so the list may be longer than the number of true groups. Its size is at most
    1 / `min_weight`.

    An outer stage list-decodes all the rows and partitions them into clusters, an inner stage
    decodes each cluster separately, and a list filter merges duplicates. With up to 64 columns, the
    list then initializes a Student-t mixture with full scale matrices, in which small components
    are merged into their neighbors. A robust estimator refines each group's mean. Incomplete rows
    are fitted and labeled by their observed values. Binary columns are excluded from the search for
    groups, unless no other column varies.

    Parameters
    ----------
    min_weight : float in [0.001, 1], default=0.05
        Minimum proportion of the rows in a group. Too low a value increases the fit time and may
        lengthen the list; too high a value omits the smaller groups.
    list_learner : estimator, default=None
        Proposes means in the outer and inner stages, through `candidates_` or `location_`. If it
        has a `min_weight` parameter, that is set for each fit. `None` uses the multifilter of
        :class:`ListDecodableMean`.
    refiner : estimator, default=None
        Estimates each group's mean from its rows, through `location_` or the nearest of its
        `candidates_`. `None` uses :class:`RobustMean`. Both learners receive complete rows,
        whitened so that a typical group has identity covariance.
    random_state : int, RandomState, Generator or None, default=None
        Controls the subsample used to search for groups. It also seeds a learner whose
        `random_state` is `None`.

    Attributes
    ----------
    means_ : ndarray of shape (n_groups, n_features)
        The group means, by decreasing weight, clipped to each column's observed range.
    covariances_ : ndarray of shape (n_groups, n_features, n_features)
        The sample covariance of each group's rows.
    weights_ : ndarray of shape (n_groups,)
        Each group's proportion of the rows that are not all NaN. The remaining rows are outliers.
    labels_ : ndarray of shape (n_samples,)
        Each row's group index; -1 for an outlier, or a row that is all NaN.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`, if they are all strings.

    Warns
    -----
    ModelCheckWarning
        If no group is found. `means_` is then empty.

    References
    ----------
    This class departs from its sources, and does not have their guarantees; see :doc:`/papers` and
    :doc:`/methods`.

    - Dmitriev, Buhai, Tiegel, Wolters, Novikov, Sanyal, Steurer and Yang (2024). Robust mixture
      learning when outliers overwhelm small groups. *NeurIPS*.
    - Peel and McLachlan (2000). Robust mixture modelling using the t distribution. *Statistics and
      Computing* 10, 339-348.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import ListDecodableMixture
    >>> rng = np.random.default_rng(0)
    >>> groups = rng.normal(10, 1, (900, 4)), rng.normal(-20, 1, (100, 4))
    >>> X = np.vstack([*groups, rng.uniform(-50, 50, (1000, 4))])
    >>> fitted = ListDecodableMixture(min_weight=0.04, random_state=0).fit(X)
    >>> fitted.means_.round()
    array([[ 10.,  10.,  10.,  10.],
           [-20., -20., -20., -20.]])
    >>> fitted.predict([[-20, np.nan, -21, -19], [40, 0, 0, 0]])
    array([ 1, -1])
    """

    def __init__(
        self,
        min_weight: float = 0.05,
        *,
        list_learner: BaseEstimator | None = None,
        refiner: BaseEstimator | None = None,
        random_state: Seed = None,
    ) -> None:
        self.min_weight = min_weight
        self.list_learner = list_learner
        self.refiner = refiner
        self.random_state = random_state

    @report_progress(None)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the groups and label the rows.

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
        seed = int(rng.integers(2**31))
        learner = check_learner(self.list_learner, "list_learner", seed)
        refiner = check_learner(self.refiner, "refiner", seed)
        X = read_table(self, X, fitting=True)
        sample = sample_search_rows(get_fitted_labels(self), X, min_weight, rng)
        decode = (
            decode_with_multifilter
            if learner is None
            else partial(decode_with_learner, self, learner)
        )
        decoding = decode_mixture(sample.X, min_weight, decode, rng)
        self._column_mask = sample.column_mask
        self._density = density = decoding.density

        max_groups = int(1 / min_weight + 1e-9)
        groups = _assign_groups(decoding.representatives, density.components.weights, max_groups)
        labels = density.map_group_log_densities(self._select_columns(X), groups, label_rows)
        sizes = np.bincount(labels + 1, minlength=groups.max() + 2)[1:]
        order, ranks = _rank_by_size(sizes, len(sizes))
        self._component_groups = ranks[groups]
        self.labels_ = ranks[labels]
        self.weights_ = sizes[order] / sample.n_nonempty

        d = X.shape[1]
        means = np.empty((len(order), d))
        self.covariances_ = np.empty((len(order), d, d))
        for k in range(len(order)):
            X_group = take_rows(X, np.flatnonzero(self.labels_ == k))
            X_selected = self._select_columns(X_group)
            component_indices = np.flatnonzero(self._component_groups == k)
            # Among noise-free imputations, the refiner would treat observed values as outliers. So
            # it receives sampled imputations, and their mean noise is subtracted from its estimate.
            X_sampled = density.impute_group(X_selected, component_indices, rng)
            X_expected = density.impute_group(X_selected, component_indices)
            means[k], self.covariances_[k] = compute_group_moments(X_group, sample, X_sampled)
            refined_mean = refine_mean(self, refiner, X_sampled, density.metric)
            means[k, sample.column_mask] = refined_mean - np.mean(X_sampled - X_expected, axis=0)
        # Gaussian imputations can lie outside a column's observed range.
        self.means_ = means.clip(*compute_column_extremes(X))
        if not len(means):
            warn(
                f"No group has a weight of at least min_weight={min_weight:g}, so means_ is empty "
                "and every label is -1. Decrease min_weight to find smaller groups.",
                ModelCheckWarning,
            )
        return self

    def predict(self, X: ArrayLike, *, assign_all: bool = False) -> Index:
        """Predict each row's group index.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data, with NaN for missing values.
        assign_all : bool, default=False
            Whether to assign outliers to their most probable group instead of -1.

        Returns
        -------
        ndarray of shape (n_samples,)
            The index into `means_`; -1 for an outlier, or a row that is all NaN.
        """
        if check_boolean(assign_all, "assign_all"):
            probabilities = self.predict_proba(X)
            if probabilities.shape[1]:
                return np.asarray(probabilities.argmax(axis=1))
        return predict_validated(self, read_table(self, X, fitting=False))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the posterior probability of each group, given that the row is not an outlier.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples, n_groups)
            The responsibilities. Each row sums to 1.
        """
        X = self._validate_and_select(X)
        probabilities = self._density.map_group_log_densities(
            X, self._component_groups, compute_group_probabilities
        )
        is_truncated = np.isnan(probabilities).any(axis=0)
        if is_truncated.any():
            probabilities[:, is_truncated] = self._density.map_group_log_densities(
                X[is_truncated], self._component_groups, compute_group_probabilities, truncate=False
            )
        return probabilities.T

    def outlier_score(self, X: ArrayLike) -> Array:
        """Return the posterior probability that each row is in no listed group.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            The outlier probabilities; 1 for a row that is all NaN. Above 0.5, the label is -1.
        """
        X = self._validate_and_select(X)
        return self._density.map_group_log_densities(
            X, self._component_groups, compute_outlier_probability
        )

    def score_samples(self, X: ArrayLike) -> Array:
        """Return the log density of each row's observed values.

        The density is a mixture of Student-t components, for the listed groups and for smaller
        clusters, over a uniform background. Columns excluded from the search in `fit` are ignored.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            The log densities; 0 for a row that is all NaN.
        """
        X = self._validate_and_select(X)
        return self._density.compute_log_density(X)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Held-out data, with NaN for missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The mean log-likelihood per row, in nats.
        """
        log_densities = self.score_samples(X)
        weights = check_sample_weight(sample_weight, len(log_densities))
        return float(np.average(log_densities, weights=weights))

    def _validate_and_select(self, X: ArrayLike) -> Array:
        return self._select_columns(read_table(self, X, fitting=False))

    def _select_columns(self, X: Array) -> Array:
        return X if self._column_mask.all() else X[:, self._column_mask]


def predict_validated(mixture: ListDecodableMixture, X: Array) -> Index:
    """Predict the labels of an `X` that is already validated, and so has no column names."""
    return mixture._density.map_group_log_densities(
        mixture._select_columns(X), mixture._component_groups, label_rows
    )


def _assign_groups(representatives: Index, weights: Array, max_groups: int) -> Index:
    """Return each component's group index among the `max_groups` of largest weight, or -1."""
    group_weights = np.bincount(representatives + 1, weights, len(representatives) + 1)[1:]
    _, ranks = _rank_by_size(group_weights, max_groups)
    return np.asarray(ranks[representatives])


def _rank_by_size(sizes: Array | Index, max_count: int) -> tuple[Index, Index]:
    """Return the indices of the `max_count` largest nonzero `sizes`, and each index's rank or -1.

    The ranks have an extra last entry, so that index -1 maps to rank -1.
    """
    order = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), max_count)]
    ranks = np.full(len(sizes) + 1, -1)
    ranks[order] = np.arange(len(order))
    return order, ranks
