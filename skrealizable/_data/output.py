"""A `set_output` that does not wrap the frames that a transformer builds."""

from typing import Any, Self

from sklearn import get_config
from sklearn.base import TransformerMixin

from .validation import check_choice

# The containers that scikit-learn's transformers can return.
OUTPUT_CONTAINERS = ["default", "pandas", "polars"]


class FrameOutputMixin(TransformerMixin):
    """A transformer that builds its `_output_container` itself. List it before the base class.

    scikit-learn's wrapper converts every column label to a string, and does not expose the
    requested container to `transform`. `auto_wrap_output_keys=None` is the documented opt-out.
    """

    _requested_container: str | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**{**kwargs, "auto_wrap_output_keys": None})

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container that `transform` and `fit_transform` return.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            An array, or a frame of that library. `None` leaves the setting unchanged.

        Returns
        -------
        self
            The estimator.
        """
        if transform is not None:
            self._requested_container = check_choice(transform, "transform", OUTPUT_CONTAINERS)
        return self

    def __sklearn_clone__(self) -> Self:
        cloned: Self = super().__sklearn_clone__()
        return cloned.set_output(transform=self._requested_container)

    @property
    def _output_container(self) -> str:
        container = self._requested_container or get_config()["transform_output"]
        return check_choice(container, "transform_output", OUTPUT_CONTAINERS)
