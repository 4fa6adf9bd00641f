"""Grid searches over the estimators and the four-stage pipeline, and their results."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .._typing import Array
from ..datasets._contaminator import RealizableContaminator
from ._base import BaseMissingDataEstimator


def make_param_grid(pipeline: BaseEstimator, **values: Sequence[Any]) -> list[dict[str, list[Any]]]:
    """Build a grid in which all the stages that have a parameter share each of its values.

    Parameters
    ----------
    pipeline : estimator
        A Pipeline, which may be nested, or a single estimator.
    **values : list
        The values of each parameter. A name such as `epsilon` applies to every estimator of this
        package except :class:`RealizableContaminator`, whose parameters define the data and not the
        assumptions. A full name such as `svr__epsilon` applies to that step only.

    Returns
    -------
    list of dict
        One dict for each combination, for :class:`~sklearn.model_selection.GridSearchCV`.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skrealizable import CoverBruteForce, HermiteSubspace, make_param_grid
    >>> pipeline = make_pipeline(HermiteSubspace(), CoverBruteForce())
    >>> for candidate in make_param_grid(pipeline, epsilon=[0.3, 0.6]):
    ...     print(candidate)
    {'hermitesubspace__epsilon': [0.3], 'coverbruteforce__epsilon': [0.3]}
    {'hermitesubspace__epsilon': [0.6], 'coverbruteforce__epsilon': [0.6]}
    """
    full_names = {name: _find_full_names(pipeline, name) for name in values}
    return [
        {full_name: [value] for name, value in candidate.items() for full_name in full_names[name]}
        for candidate in ParameterGrid(values)
    ]


def _find_full_names(pipeline: BaseEstimator, name: str) -> list[str]:
    """Return the keys of ``pipeline.get_params()`` to which `name` applies."""
    params = pipeline.get_params()
    if name in params:
        return [name]
    full_names = [
        f"{prefix}__{name}"
        for prefix, step in params.items()
        if isinstance(step, BaseMissingDataEstimator)
        and not isinstance(step, RealizableContaminator)
        and name in step.get_params(deep=False)
    ]
    if not full_names:
        raise ValueError(
            f"No stage of the pipeline has the parameter {name!r}. For another kind of step, use "
            "the full name from pipeline.get_params()."
        )
    if name == "covariance" and len(full_names) > 1:
        raise ValueError(
            "The stages cannot share covariance: HermiteSubspace whitens the rows, so the next "
            f"stage takes covariance=1. Use the full name, {full_names[0]!r}."
        )
    return full_names


def select_conservative(cv_results: Mapping[str, Any]) -> int:
    """Select the largest `epsilon` whose score is within one standard error of the best.

    Pass it as the `refit` of a grid search. Held-out rows can reject an `epsilon` that is too
    small, but not one that is too large, so the best score alone tends to underestimate it. The
    largest value that scores as well is safer, but it is a bound only if the grid contains one.

    Ties go to the smallest `delta`, and then to the best score. `delta=None` is the smallest, and
    so is `epsilon=None`. Values that differ between stages or columns are averaged.

    Parameters
    ----------
    cv_results : dict
        The `cv_results_` of a search with one scoring metric.

    Returns
    -------
    int
        The index of the selected candidate.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from skrealizable import RealizableGaussianMean, select_conservative
    >>> from skrealizable.datasets import make_realizable
    >>> X, _ = make_realizable(10_000, 2, epsilon=0.5, mechanism="logistic", random_state=0)
    >>> estimator, grid = RealizableGaussianMean(random_state=0), {"epsilon": [0.4, 0.5, 0.6]}
    >>> GridSearchCV(estimator, grid, refit=select_conservative).fit(X).best_params_
    {'epsilon': 0.6}
    """
    if "mean_test_score" not in cv_results:
        raise ValueError(
            "select_conservative needs mean_test_score, so scoring must be a single metric."
        )
    scores = np.asarray(cv_results["mean_test_score"], float)
    if not np.isfinite(scores).any():
        raise ValueError("No candidate has a finite mean_test_score.")
    n_splits = sum(key.startswith("split") and key.endswith("_test_score") for key in cv_results)
    best_index = np.nanargmax(scores)
    # std_test_score divides by n_splits, and the sample variance by n_splits - 1.
    standard_error = cv_results["std_test_score"][best_index] / np.sqrt(max(n_splits - 1, 1))

    def compute_rank(index: int) -> tuple[float, float, float]:
        params = cv_results["params"][index]
        return _average_values(params, "epsilon"), -_average_values(params, "delta"), scores[index]

    indices = np.flatnonzero(scores >= scores[best_index] - standard_error)
    return int(max(indices.tolist(), key=compute_rank))


def _average_values(params: Mapping[str, Any], name: str) -> float:
    """Return the mean of the parameter `name` over the stages and the columns; `None` is 0."""
    values = [value for key, value in params.items() if key.rpartition("__")[2] == name]
    arrays = [list(value.values()) if isinstance(value, Mapping) else value for value in values]
    means = [np.nan_to_num(np.array(array, float)).mean() for array in arrays]
    return float(np.mean(means or 0))


def pipeline_location(pipeline: BaseEstimator) -> Array:
    """Return the last step's `location_` in the coordinates of the pipeline's input.

    Parameters
    ----------
    pipeline : estimator
        A fitted Pipeline whose transformers have `inverse_transform`, an estimator that has
        `location_`, or a search that has refitted either as its `best_estimator_`.

    Returns
    -------
    ndarray of shape (n_features,)
        The estimated mean.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from skrealizable import CoverBruteForce, HermiteSubspace, pipeline_location
    >>> from skrealizable.datasets import make_realizable
    >>> X, _ = make_realizable(50_000, 3, epsilon=0.3, mean=[10, 20, 30], random_state=0)
    >>> pipeline = make_pipeline(HermiteSubspace(), CoverBruteForce()).fit(X)
    >>> pipeline_location(pipeline).round()
    array([10., 20., 30.])
    """
    check_is_fitted(pipeline)
    if hasattr(pipeline, "best_estimator_"):
        return pipeline_location(pipeline.best_estimator_)
    if isinstance(pipeline, Pipeline):
        location = pipeline_location(pipeline[-1])
        if len(pipeline) == 1:
            return location
        return np.array(pipeline[:-1].inverse_transform(location[None])).ravel()
    if not hasattr(pipeline, "location_"):
        raise ValueError(
            f"{type(pipeline).__name__} has no location_ and no best_estimator_. The last step "
            "must estimate a mean, and a search must not have refit=False."
        )
    return np.array(pipeline.location_)
