"""Argument handling shared by the displays."""

from typing import Any

lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes

from .._data.validation import check_contrast
from .._estimators._intervals import Contrast, IntervalMixin, get_inference_result
from .._typing import Array

# Text options that disable math parsing, since a column name may contain dollar signs.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# Size limit on the terms in a contrast's name. A longer contrast is named "the contrast".
MAX_NAMED_TERMS = 3


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def check_estimator_type(estimator: object, *classes: type) -> None:
    """Raise `TypeError` unless `estimator` is an instance of one of `classes`."""
    if not isinstance(estimator, classes):
        names = " or ".join(cls.__name__ for cls in classes)
        raise TypeError(f"estimator must be a fitted {names}; got {estimator!r}.")


def resolve_contrast(estimator: IntervalMixin, contrast: Contrast) -> tuple[Array, str]:
    """Return the (n_features,) weights and the name of one contrast; None is the first column."""
    labels = get_inference_result(estimator).labels
    contrasts = check_contrast(contrast, labels)
    if contrast is not None and len(contrasts) > 1:
        raise ValueError(f"contrast must specify one contrast to display; got {len(contrasts)}.")
    terms = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):.3g} '}{name}"
        for name, weight in zip(labels.names, contrasts[0], strict=True)
        if weight
    ]
    name = " ".join(terms).removeprefix("+ ") if len(terms) <= MAX_NAMED_TERMS else "the contrast"
    return contrasts[0], name
