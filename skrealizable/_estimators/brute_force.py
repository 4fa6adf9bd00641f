"""Stage 4 of Algorithm 1: the mean estimate, from univariate fits over a cover of the sphere."""

from dataclasses import replace
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from .._data.chunked import ChunkedArray
from .._data.reading import check_rows_observed, get_fitted_labels, scan_table
from .._data.validation import (
    check_choice,
    check_dropped,
    check_optional_covariance,
    check_optional_delta,
    check_optional_epsilon,
    check_strategy,
)
from .._gaussian.whitening import Whitening
from .._realizable.cover import (
    MAX_QUANTILE_COLUMNS,
    find_contributing_columns,
    fit_cover,
    fit_quantiles,
    map_thresholds_to_columns,
)
from .._realizable.joint_check import find_rejected_thresholds
from .._realizable.observation_model import compute_mean_score, fit_observation_model
from .._realizable.pursuit import select_cover_axes
from .._realizable.univariate import UnivariateAssumptions, UnivariateFit, refit_as_threshold
from .._typing import Array
from ._base import PipelineStage
from ._messages import (
    format_non_gaussian_message,
    format_rejected_epsilon_message,
    warn_if_delta_unattainable,
    warn_model_check,
)

# The fitting function for each value of `method`.
METHODS = {"likelihood": fit_cover, "quantile": fit_quantiles}


class CoverBruteForce(PipelineStage):
    """Estimate a Gaussian mean by combining univariate fits with a linear program.

    Along each direction of a cover of the sphere, only a slab of means is compatible with the
    observed rows and an observation probability between 1 - `epsilon` and 1. The estimate is the
    center of the slabs' intersection. It is shrunk to the observed mean if the rows look Gaussian.

    If neither `epsilon` nor `covariance` is given, only a simple mechanism is corrected: an
    observation probability that changes at a threshold on one column.

    The columns are assumed to be the directions that :class:`HermiteSubspace` has found. With more
    than six columns this class runs that search itself, so its cost is never exponential. An
    incomplete row counts as missing. Outliers are not detected: :class:`TournamentSelector` removes
    them.

    Parameters
    ----------
    epsilon : float in [0, 1], default=None
        Upper bound on the probability that a row is missing. If only `covariance` is given, it is
        1 - (observed proportion)^2. Either is increased, with a warning, if the data reject it.
    delta : float > 0, default=None
        The target accuracy, in sd. It is the bin width, and the angle in radians between
        directions. `None` uses the most accurate setting.
    covariance : float or array-like of shape (n_features, n_features), default=None
        The population covariance, if known. A scalar is the variance of every column. After a
        :class:`HermiteSubspace` that was given the covariance, pass 1.
    method : {"likelihood", "quantile"}, default="likelihood"
        The univariate estimator. "quantile" is the paper's rule (Theorem D.1), for comparison. It
        uses the quantile that a Gaussian has ``-log(1 - epsilon) / delta`` sd below its mean, or
        the 20th smallest value if that is less extreme. Unless `covariance` is given, it uses the
        covariance of the observed rows. It never checks the model. Up to 12 columns are covered in
        full, without a search.
    dropped : bool, default=None
        Whether missing rows were dropped from X, so that their number is unknown. `None` means
        True if `epsilon` is given and X contains no NaN.
    strategy : {"auto", "minimax", "adaptive"}, default="auto"
        "minimax" takes the center of the feasible set: the means that some mechanism within
        `epsilon` makes compatible with the data. "adaptive" takes a threshold mechanism if one fits
        within `epsilon`, and is otherwise the same. It is far more accurate under a threshold, and
        less so if the mechanism imitates one. "auto" is "minimax" if `epsilon` or `covariance` is
        set, unless `epsilon` is 1 or the data reject it; otherwise it corrects only a threshold.

    Attributes
    ----------
    location_ : ndarray of shape (n_features,)
        The estimated population mean.
    covariance_ : ndarray of shape (n_features, n_features)
        The estimated population covariance.
    epsilon_ : float
        The value of `epsilon` that the fit assumes.
    is_gaussian_ : bool
        False if along some direction the Gaussian model is rejected for every `epsilon`.
    refuted_ : ndarray of shape (n_features,)
        Mask of the columns that contribute to such a direction. Along it, the estimate is the
        observed mean.
    cuts_ : ndarray of shape (n_features,)
        Each column's threshold, if the estimate assumes a threshold mechanism; infinite for a
        threshold on a linear combination of columns, and NaN for none.
    n_features_in_ : int
        Number of features seen during `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Names of the features seen during `fit`, if they are all strings.

    References
    ----------
    This class departs from its source, and does not have its guarantee; see :doc:`/papers` and
    :doc:`/methods`.

    - Diakonikolas, Kane and Pittas (2026). High-dimensional Gaussian mean estimation under
      realizable contamination. *COLT*, 1814-1856. Theorems D.1 and D.5.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import CoverBruteForce
    >>> from skrealizable.datasets import make_realizable
    >>> X, _ = make_realizable(100_000, 1, epsilon=0.8, mean=[0], direction=[1], random_state=0)
    >>> np.nanmean(X).round(1), CoverBruteForce(epsilon=0.8).fit(X).location_.round(1)
    (np.float64(0.5), array([0.2]))
    """

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float | None = None,
        *,
        covariance: ArrayLike | None = None,
        method: str = "likelihood",
        dropped: bool | None = None,
        strategy: str = "auto",
    ) -> None:
        self.epsilon = epsilon
        self.delta = delta
        self.covariance = covariance
        self.method = method
        self.dropped = dropped
        self.strategy = strategy

    @override
    def _fit(self, rows: ChunkedArray) -> None:
        epsilon = check_optional_epsilon(self.epsilon)
        delta = check_optional_delta(self.delta)
        fit_function = METHODS[check_choice(self.method, "method", list(METHODS))]
        labels = get_fitted_labels(self)
        known_covariance = check_optional_covariance(self.covariance, labels)
        rows = check_rows_observed(rows.drop_incomplete_rows()).materialize()
        dropped = "auto" if self.dropped is None else self.dropped
        n_missing = None if check_dropped(dropped, [epsilon], rows.has_nan) else rows.n_missing
        strategy = check_strategy(self.strategy, [epsilon], n_missing is None)
        if strategy == "adaptive" and fit_function is fit_quantiles:
            raise ValueError('strategy="adaptive" needs method="likelihood"; got "quantile".')
        assumptions = UnivariateAssumptions(
            n_missing, epsilon, known_covariance is not None, delta, strategy=strategy
        )
        whitening = Whitening.from_rows(rows, known_covariance)
        center, covariance = whitening.mean, whitening.covariance
        if fit_function is fit_quantiles and 1 < whitening.rank <= MAX_QUANTILE_COLUMNS:
            axes = np.eye(whitening.rank)
        else:
            axes = select_cover_axes(rows, whitening, assumptions)
        weights = axes @ whitening.whitening_matrix.T
        loadings = axes @ whitening.coloring_matrix
        projections = rows.subtract(center).project(weights.T)
        cover_fit = fit_function(projections, replace(assumptions, n_tests=whitening.rank))

        axis_fits = cover_fit.univariate_fits
        self.location_ = center + cover_fit.mean @ loadings
        covariance_correction = cover_fit.covariance - np.eye(len(axes))
        self.covariance_ = covariance + loadings.T @ covariance_correction @ loadings
        is_rejected = [not fit.is_gaussian for fit in axis_fits]
        self.refuted_ = find_contributing_columns(weights[is_rejected], covariance)
        self.epsilon_ = float(cover_fit.epsilon)
        self.is_gaussian_ = not any(is_rejected)
        thresholds = np.array([fit.threshold for fit in axis_fits])
        self.cuts_ = map_thresholds_to_columns(weights, center, covariance, thresholds)
        self._center = center
        self._axis_fits = axis_fits
        self._weights = weights
        self._loadings = loadings
        self._n_observed = rows.n_observed
        self._assumptions = assumptions
        if assumptions.is_minimax:
            if epsilon is None:
                epsilon = assumptions.compute_initial_epsilon(rows.n_observed)
            warn_model_check(
                format_non_gaussian_message(labels, self.refuted_),
                format_rejected_epsilon_message(
                    labels, [epsilon] * len(labels), np.full(len(labels), cover_fit.epsilon)
                ),
            )
            warn_if_delta_unattainable(delta, rows.n_rows, rows.n_columns, self.epsilon_)

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the mean log-likelihood of `X` minus that of an uncorrected Gaussian fit.

        Missing rows contribute. The observation probability is piecewise constant along the first
        corrected direction and constrained by `epsilon`, so too small an `epsilon` lowers the
        score. Too large an `epsilon` does not, because the data cannot reject it.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Test data, with NaN for missing rows.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The log-likelihood gain in nats per row; 0 if the fit is no better than the uncorrected
            one.
        """
        rows = scan_table(self, X, fitting=False)
        fit, weights, center = get_first_corrected_direction(self)
        projections = rows.subtract(center).project(weights[:, None])
        model = fit_observation_model(fit, self._n_observed, self._assumptions)
        log_ratios = projections.transform(model.compute_log_likelihood_ratio)
        return compute_mean_score(log_ratios, model.missing_log_likelihood_ratio, sample_weight)


def get_first_corrected_direction(cover: CoverBruteForce) -> tuple[UnivariateFit, Array, Array]:
    """Return the univariate fit, weights and center of the first direction `cover` corrected."""
    k = np.argmax([fit.histogram is not None for fit in cover._axis_fits])
    return cover._axis_fits[k], cover._weights[k], cover._center


def compute_adaptive_location(cover: CoverBruteForce, rows: ChunkedArray) -> Array:
    """Return `location_` under ``strategy="adaptive"``. `rows` is a sample of the training rows."""
    assumptions = replace(cover._assumptions, n_tests=len(cover._axis_fits))
    fits = [refit_as_threshold(fit, assumptions) for fit in cover._axis_fits]
    for k in find_rejected_thresholds(rows.subtract(cover._center).project(cover._weights.T), fits):
        fits[k] = cover._axis_fits[k]
    if not any(fit.threshold_fit for fit in fits):
        return cover.location_
    return np.asarray(cover._center + [fit.mean for fit in fits] @ cover._loadings)
