"""Base classes of the estimators."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags

from .._data.chunked import ChunkedArray
from .._data.reading import check_rows_observed, read_table, read_transformed, scan_table
from .._typing import Array
from ._callbacks import report_progress


class BaseMissingDataEstimator(CallbackSupportMixin, BaseEstimator):
    """Base class of estimators that treat NaN as a missing value and support callbacks."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class PipelineStage(BaseMissingDataEstimator, ABC):
    """A stage of Algorithm 1. It takes an array-like, or the previous stage's `ChunkedArray`."""

    @report_progress(None)
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the stage on the observed rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data, with NaN for missing rows.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._fit(check_rows_observed(scan_table(self, X, fitting=True)))
        return self

    @abstractmethod
    def _fit(self, rows: ChunkedArray) -> None:
        """Set the fitted attributes from `rows`."""


class CenteringStage(OneToOneFeatureMixin, TransformerMixin, PipelineStage):
    """A stage that centers the rows on its `location_`."""

    location_: Array

    def transform(self, X: ArrayLike | ChunkedArray) -> Array | ChunkedArray:
        """Subtract `location_` from each row. The tournament also replaces outliers with NaN.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data. Missing values stay NaN.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The centered data.
        """
        if isinstance(X, ChunkedArray):
            return self._center_chunks(X)
        return self._mask_outliers(read_table(self, X, fitting=False)) - self.location_

    def _center_chunks(self, rows: ChunkedArray) -> ChunkedArray:
        """Apply `transform` lazily to `rows`."""
        return rows.subtract(self.location_)

    def _mask_outliers(self, X: Array) -> Array:
        """Return `X` with NaN in place of outliers. By default no value is an outlier."""
        return X

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Add `location_` back to each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Centered data.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The data in the original coordinates.
        """
        return np.add(read_transformed(self, X), self.location_)
