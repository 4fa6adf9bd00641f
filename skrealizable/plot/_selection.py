"""Display of the observed values, the fitted Gaussian and the probability of being observed."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes

from .._estimators._intervals import Contrast
from .._estimators.gaussian_mean import RealizableGaussianMean
from .._realizable.histogram import count_fine_bins, make_histogram, standardize
from .._realizable.likelihood import maximize_observed_probabilities
from .._realizable.univariate import MIN_ROWS
from .._robust.robust_scale import compute_robust_scale
from .._typing import Array
from ._common import LITERAL_TEXT, check_estimator_type, resolve_contrast

# A probability is plotted only for bins with at least this expected count.
MIN_EXPECTED_COUNT = 10
# Half-width of the histogram in robust sd of the distinct values, so outliers cannot widen it.
PLOT_RANGE_SD = 8


@dataclass(eq=False)
class SelectionDisplay:
    """Histogram of the observed values, above the implied probability of being observed.

    The model allows a band from 1 - `epsilon` times the fitted Gaussian density up to that density.
    A bar that is outside the band by more than its sampling error is evidence against the model.

    Parameters
    ----------
    edges : ndarray of shape (n_bins + 1,)
        The bin edges.
    counts, expected : ndarray of shape (n_bins,)
        The observed count in each bin, and the fitted Gaussian's expected count before selection.
    epsilon : float
        The fit's upper bound on the probability of being missing.
    name : str
        The name of the column or contrast.
    n_beyond : int, default=0
        Number of values outside the plotted range, which the legend reports.

    Attributes
    ----------
    ax_ : tuple of two matplotlib Axes
        The axes of the histogram and of the probabilities.
    figure_ : matplotlib Figure
        The figure that contains the axes.

    Examples
    --------
    >>> from skrealizable import RealizableGaussianMean
    >>> from skrealizable.datasets import make_realizable
    >>> from skrealizable.plot import SelectionDisplay
    >>> X, _ = make_realizable(20_000, 1, epsilon=0.6, random_state=0)
    >>> SelectionDisplay.from_estimator(RealizableGaussianMean(0.6).fit(X)).epsilon
    0.6
    """

    edges: Array
    counts: Array
    expected: Array
    epsilon: float
    name: str
    n_beyond: int = 0

    @classmethod
    def from_estimator(
        cls,
        estimator: RealizableGaussianMean,
        contrast: Contrast = None,
        *,
        ax: tuple[Axes, Axes] | None = None,
    ) -> Self:
        """Plot the retained sample of a fitted estimator.

        Parameters
        ----------
        estimator : RealizableGaussianMean
            The fitted estimator.
        contrast : str, dict or array-like of shape (n_features,), default=None
            A column name, or weights of the columns. `None` selects the first column.
        ax : pair of matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.

        Returns
        -------
        SelectionDisplay
            The display.
        """
        check_estimator_type(estimator, RealizableGaussianMean)
        weights, name = resolve_contrast(estimator, contrast)
        columns = estimator._columns
        epsilon = float(estimator.epsilon_[weights != 0].max())
        values = columns.sample.combine_columns(weights)
        values = values[~np.isnan(values)]
        if len(values) < MIN_ROWS or not np.ptp(values):
            raise ValueError(
                f"A histogram of {name} needs {MIN_ROWS} observed values that are not all equal; "
                f"got {len(values)}, with {len(np.unique(values))} distinct."
            )
        robust_center, robust_sd = compute_robust_scale(np.unique(values)[:, None])
        is_in_range = abs(values - robust_center) <= PLOT_RANGE_SD * robust_sd
        z, center, scale = standardize(values[is_in_range])
        histogram = make_histogram(count_fine_bins(z), None)
        sd = np.sqrt(weights @ estimator.covariance_ @ weights)
        masses = histogram.compute_bin_probabilities(
            (weights @ estimator.location_ - center) / scale, sd / scale
        )
        n: float = columns.sample.n_rows
        if columns.n_rows is None:  # Missing rows were dropped: estimate n by maximum likelihood.
            n = len(z) / maximize_observed_probabilities(histogram, masses[None], epsilon).sum()
        edges = center + scale * histogram.edges
        counts = histogram.counts[1:-1]
        n_beyond = len(values) - len(z)
        return cls(edges, counts, n * masses[1:-1], epsilon, name, n_beyond).plot(ax)

    def plot(self, ax: tuple[Axes, Axes] | None = None) -> Self:
        """Plot the two panels.

        Parameters
        ----------
        ax : pair of matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.

        Returns
        -------
        self
            The display.
        """
        if ax is None:
            ax = plt.subplots(2, sharex=True, height_ratios=(2, 1), layout="constrained")[1]
        top, bottom = self.ax_ = tuple(ax)
        self.figure_ = top.figure
        widths = np.diff(self.edges)
        centers = (self.edges[1:] + self.edges[:-1]) / 2
        density = self.expected / widths
        min_probability = 1 - self.epsilon
        label = f"observed ({self.n_beyond:,} out of range)" if self.n_beyond else "observed"
        top.stairs(self.counts / widths, self.edges, fill=True, color="0.75", label=label)
        top.plot(centers, density, color="C0", label="fitted Gaussian")
        band_label = f"allowed by epsilon = {self.epsilon:.2g}"
        min_density = min_probability * density
        top.fill_between(centers, min_density, density, color="C0", alpha=0.2, label=band_label)
        top.set(ylabel="rows per unit", ylim=(0, 1.35 * top.dataLim.y1))
        top.legend(loc="best", fontsize="small")
        is_plotted = self.expected >= MIN_EXPECTED_COUNT
        counts = self.counts[is_plotted]
        expected = self.expected[is_plotted]
        bottom.axhspan(min_probability, 1, color="C0", alpha=0.2)
        errors = 2 * np.sqrt(counts) / expected  # Two Poisson standard errors.
        bottom.errorbar(centers[is_plotted], counts / expected, errors, fmt="k.", lw=1)
        bottom.set(ylabel="implied probability\nof being observed", ylim=(0, 1.4))
        bottom.set_xlabel(self.name, **LITERAL_TEXT)
        return self
