"""Display of a confidence interval as a function of epsilon."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from matplotlib.axes import Axes

from .._estimators._intervals import (
    DEFAULT_EPSILON_GRID,
    Contrast,
    IntervalMixin,
    get_inference_result,
)
from .._estimators._subgroup import Comparison, Subgroup
from .._estimators.distribution_free_mean import DistributionFreeMean
from .._estimators.gaussian_mean import RealizableGaussianMean
from .._estimators.regression import RealizableRegression
from .._typing import Array
from ._common import LITERAL_TEXT, check_estimator_type, get_or_create_axes, resolve_contrast

# Number of values of epsilon on the curve.
GRID_SIZE = 40
# `smallest_epsilon` underestimates by less than this, so the curve starts at a feasible epsilon.
BISECTION_MARGIN = 1e-3


@dataclass(eq=False)
class SensitivityDisplay:
    """Confidence interval of a mean or coefficient as a function of `epsilon`.

    Parameters
    ----------
    epsilon, low, high : ndarray of shape (n_epsilons,)
        Upper bounds on the probability of being missing, starting at the smallest that the data do
        not reject, and the confidence limits at each.
    name : str
        The name of the column or contrast.
    value : float, default=None
        A null value, at which the conclusion would change.
    tipping_point : float, default=None
        The smallest `epsilon` whose interval contains `value`.
    quantity : str, default="mean"
        The type of estimand, for the y-axis label.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the plot.
    figure_ : matplotlib Figure
        The figure that contains the axes.

    Examples
    --------
    >>> from skrealizable import DistributionFreeMean
    >>> from skrealizable.datasets import make_realizable
    >>> from skrealizable.plot import SensitivityDisplay
    >>> X, _ = make_realizable(5000, 1, epsilon=0.2, mechanism="mcar", mean=[0.3], random_state=0)
    >>> display = SensitivityDisplay.from_estimator(DistributionFreeMean().fit(X), value=0)
    >>> round(display.tipping_point, 1)
    0.5
    """

    epsilon: Array
    low: Array
    high: Array
    name: str
    value: float | None = None
    tipping_point: float | None = None
    quantity: str = "mean"

    @classmethod
    def from_estimator(
        cls,
        estimator: IntervalMixin,
        contrast: Contrast = None,
        *,
        value: float | None = None,
        confidence_level: float = 0.95,
        label: str | None = None,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the sensitivity curve of a fitted estimator.

        Parameters
        ----------
        estimator : RealizableGaussianMean, DistributionFreeMean, RealizableRegression or Subgroup
            The fitted estimator, a subgroup or a quantile of one, or a difference of two subgroups.
        contrast : str, dict or array-like of shape (n_features,), default=None
            A column name, or weights of the columns. `None` selects the first column.
        value : float, default=None
            A null value to mark, with its tipping point.
        confidence_level : float in (0, 1), default=0.95
            The confidence level of the intervals.
        label : str, default=None
            The legend label of the curve. `None` shows the confidence level.
        ax : matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.

        Returns
        -------
        SensitivityDisplay
            The display.
        """
        check_estimator_type(
            estimator,
            RealizableGaussianMean,
            DistributionFreeMean,
            RealizableRegression,
            Subgroup,
            Comparison,
        )
        weights, name = resolve_contrast(estimator, contrast)
        min_epsilon = estimator.smallest_epsilon(confidence_level, contrast=weights)[0]
        if min_epsilon == np.inf:
            raise ValueError(
                f"The data reject a Gaussian model of {name} at every epsilon; "
                "use DistributionFreeMean."
            )
        max_epsilon = max(DEFAULT_EPSILON_GRID[-1], (1 + min_epsilon) / 2)
        grid = np.linspace(min(min_epsilon + BISECTION_MARGIN, 1), max_epsilon, GRID_SIZE)
        _, low, high = estimator.sensitivity(grid, confidence_level, contrast=weights)
        display = cls(grid, low[:, 0], high[:, 0], name, value)
        plural_noun, *qualifiers = get_inference_result(estimator).subject.lower().split()
        display.quantity = " ".join([plural_noun.removesuffix("s"), *qualifiers])
        if value is not None:
            tipping_points = estimator.tipping_point(value, confidence_level, contrast=weights)
            display.tipping_point = float(tipping_points[0])
        return display.plot(ax, label=label or f"{100 * confidence_level:g}% interval")

    def plot(self, ax: Axes | None = None, *, label: str = "interval") -> Self:
        """Plot the sensitivity curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.
        label : str, default="interval"
            The legend label of the curve.

        Returns
        -------
        self
            The display.
        """
        self.ax_ = ax = get_or_create_axes(ax)
        self.figure_ = ax.figure
        color = ax.plot(self.epsilon, self.low)[0].get_color()
        ax.plot(self.epsilon, self.high, color=color)
        band = ax.fill_between(self.epsilon, self.low, self.high, color=color, alpha=0.25)
        # Escaping disables math parsing for this label only, and not for other legend entries.
        band.set_label(label.replace("$", r"\$"))
        if self.value is not None:
            ax.axhline(self.value, color="black", linestyle="--", linewidth=1)
            if self.tipping_point is not None and self.tipping_point <= 1:
                (marker,) = ax.plot(self.tipping_point, self.value, "o", color=color, mec="black")
                marker.set_label(f"tipping point {self.tipping_point:.2f}")
        ax.set(xlim=(0, 1), xlabel="epsilon (maximum probability of being missing)")
        ax.set_ylabel(f"{self.quantity} of {self.name}", **LITERAL_TEXT)
        ax.legend()
        return self
