"""Warning classes of the estimators."""

__all__ = ["AccuracyWarning", "ModelCheckWarning"]


class ModelCheckWarning(UserWarning):
    """Warning that the data reject an assumption, and that the fit uses a weaker one.

    Examples
    --------
    >>> import warnings
    >>> from skrealizable import DistributionFreeMean
    >>> from skrealizable.datasets import make_realizable
    >>> X, _ = make_realizable(1000, 1, epsilon=0.5, mechanism="mcar", random_state=0)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fitted = DistributionFreeMean(epsilon=0.1).fit(X)
    >>> caught[0].message
    ModelCheckWarning("The data ... epsilon=0.1 for column 'x0'; ...")
    """


class AccuracyWarning(UserWarning):
    """Warning that the sample is too small to guarantee the accuracy `delta`.

    Examples
    --------
    >>> import warnings
    >>> from skrealizable import RealizableGaussianMean
    >>> from skrealizable.datasets import make_realizable
    >>> X, _ = make_realizable(1000, 1, epsilon=0.5, random_state=0)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fitted = RealizableGaussianMean(epsilon=0.5, delta=0.1).fit(X)
    >>> caught[0].message
    AccuracyWarning('delta=0.1 is ...: ... It would take at least ... rows.')
    """
