"""Display of the Hermite moments and singular value of each component."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy from matplotlib.axes import Axes

from .._estimators.gaussian_mean import RealizableGaussianMean
from .._estimators.subspace import HermiteSubspace
from .._typing import Array
from ._common import check_estimator_type, get_or_create_axes


@dataclass(eq=False)
class HermiteSpectrumDisplay:
    """Bar chart of each component's Hermite moments, singular value and noise level.

    Parameters
    ----------
    moments : ndarray of shape (n_components, degree + 1)
        The Hermite moments, starting at degree 0; NaN for degrees that were not searched.
    singular_values, noise_levels : ndarray of shape (n_components,)
        Each component's singular value, and the threshold above which it is significant.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the plot.
    figure_ : matplotlib Figure
        The figure that contains the axes.

    Examples
    --------
    >>> from skrealizable import HermiteSubspace
    >>> from skrealizable.datasets import make_realizable
    >>> from skrealizable.plot import HermiteSpectrumDisplay
    >>> X, _ = make_realizable(20_000, 5, epsilon=0.8, random_state=0)
    >>> display = HermiteSpectrumDisplay.from_estimator(HermiteSubspace().fit(X))
    >>> display.singular_values > display.noise_levels
    array([ True])
    """

    moments: Array
    singular_values: Array
    noise_levels: Array

    @classmethod
    def from_estimator(
        cls, estimator: HermiteSubspace | RealizableGaussianMean, *, ax: Axes | None = None
    ) -> Self:
        """Plot the spectrum of a fitted estimator.

        Parameters
        ----------
        estimator : HermiteSubspace or RealizableGaussianMean
            The fitted estimator.
        ax : matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.

        Returns
        -------
        HermiteSpectrumDisplay
            The display.
        """
        check_estimator_type(estimator, HermiteSubspace, RealizableGaussianMean)
        check_is_fitted(estimator)
        subspace = estimator if isinstance(estimator, HermiteSubspace) else estimator.pipeline_[2]
        return cls(subspace.moments_, subspace.singular_values_, subspace.noise_levels_).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Plot the bars.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.

        Returns
        -------
        self
            The display.
        """
        self.ax_ = ax = get_or_create_axes(ax)
        self.figure_ = ax.figure
        degrees = np.flatnonzero(~np.isnan(self.moments[0]))
        positions = np.r_[degrees, degrees[-1] + 1.7]
        width = 0.8 / len(self.moments)
        offsets = width * (np.arange(len(self.moments)) + 0.5) - 0.4
        for k, offset in enumerate(offsets):
            heights = np.r_[abs(self.moments[k, degrees]), self.singular_values[k]]
            ax.bar(positions + offset, heights, width, label=f"component {k}")
        starts = positions[-1] + offsets - width / 2
        ax.hlines(self.noise_levels, starts, starts + width, "black", label="noise level")
        ax.set_xticks(positions, [*map(str, degrees), "singular\nvalue"])
        ax.set(xlabel="Hermite degree", ylabel="magnitude", ylim=(0, 1.25 * ax.dataLim.y1))
        ax.legend(loc="upper left", ncols=3, fontsize="small")
        return self
