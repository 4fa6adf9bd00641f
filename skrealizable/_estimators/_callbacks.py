"""Reporting of a fit's progress to scikit-learn's callbacks."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import wraps
from typing import Any, cast

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import with_callbacks
from sklearn.utils.metadata_routing import get_routing_for_object


def report_progress[Fit: Callable[..., Any]](n_subtasks: int | None) -> Callable[[Fit], Fit]:
    """Decorate a `fit` so that it calls the callbacks' hooks when it begins and ends.

    `n_subtasks` is the number of subtasks that the fit reports, or None if it is not known.
    """

    def decorate(fit: Fit) -> Fit:
        metadata_names = list(inspect.signature(fit).parameters)[3:]  # After self, X and y.

        @wraps(fit)
        def fit_with_callbacks(
            estimator: BaseEstimator, X: object, y: object = None, *args: Any, **kwargs: Any
        ) -> Any:
            arguments = dict(zip(metadata_names, args, strict=False)) | kwargs
            begin_metadata, end_metadata = _route_to_callbacks(estimator, arguments)
            if get_config()["enable_metadata_routing"]:
                # Metadata that only a callback consumes, such as X_val, is no argument of `fit`.
                for name in {*begin_metadata, *end_metadata}.difference(metadata_names):
                    del kwargs[name]
            context = estimator._init_callback_context(max_subtasks=n_subtasks)
            context.call_on_fit_task_begin(estimator=estimator, X=X, y=y, metadata=begin_metadata)
            result = fit(estimator, X, y, *args, **kwargs)
            context.call_on_fit_task_end(
                estimator=estimator, X=X, y=y, metadata=end_metadata, reconstruction_attributes={}
            )
            return result

        return cast(Fit, with_callbacks(fit_with_callbacks))

    return decorate


def _route_to_callbacks(
    estimator: BaseEstimator, arguments: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the metadata of `fit` for the hooks `on_fit_task_begin` and `on_fit_task_end`."""
    metadata = {name: value for name, value in arguments.items() if value is not None}
    if not metadata or not get_config()["enable_metadata_routing"]:
        # Without routing, scikit-learn selects `sample_weight` for the callbacks that accept it.
        return metadata, metadata
    routed = get_routing_for_object(estimator).route_params(caller="fit", params=metadata)
    return routed.callback.on_fit_task_begin, routed.callback.on_fit_task_end


@contextmanager
def report_subtask(
    estimator: BaseEstimator, name: str, inner: BaseEstimator | None = None
) -> Iterator[None]:
    """Report a subtask called `name`, and propagate the callbacks to its `inner` estimator."""
    context = estimator._callback_fit_ctx.subcontext(task_name=name)
    supports_callbacks = hasattr(inner, "set_callbacks")
    with context.propagate_callback_context(inner) if supports_callbacks else nullcontext():
        context.call_on_fit_task_begin(estimator=estimator)
        yield
        context.call_on_fit_task_end(estimator=estimator)
