"""Warnings that are attributed to the caller's line, and their suppression in nested fits."""

import os
import warnings
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path

import sklearn

_LIBRARY_DIRECTORIES = (Path(__file__).parents[1], Path(sklearn.__file__).parent)
_is_suppressed = ContextVar("is_suppressed", default=False)


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the first stack frame outside this package and scikit-learn."""
    if not _is_suppressed.get():
        prefixes = tuple(f"{directory}{os.sep}" for directory in _LIBRARY_DIRECTORIES)
        warnings.warn(message, category, skip_file_prefixes=prefixes)


def suppress_warnings() -> AbstractContextManager[object]:
    """Silence `warn` in a nested fit, whose columns and parameters are not the user's.

    Unlike `warnings.catch_warnings`, this does not affect other threads.
    """
    return _is_suppressed.set(True)
