"""Display of a fitted mixture's groups and means."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._data.reading import get_fitted_labels, read_table
from .._data.subsampling import subsample_rows
from .._estimators.mixture import ListDecodableMixture, predict_validated
from .._typing import Array, Index
from ._common import LITERAL_TEXT, check_estimator_type, get_or_create_axes

# Size limit: a larger table is subsampled to between this many rows and twice as many.
SUBSAMPLE_SIZE = 10_000
# Matplotlib's color cycle without gray, which is reserved for outliers.
GROUP_COLORS = [f"C{k}" for k in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
# Margin on each side of the inliers, as a proportion of their range.
MARGIN = 0.2
# Width and height of a weight's label, in points.
LABEL_SIZE = (34, 13)


@dataclass(eq=False)
class MixtureDisplay:
    """Scatter plot of the rows, colored by group, with each group's estimated mean and weight.

    Parameters
    ----------
    points : ndarray of shape (n_samples, 2)
        The coordinates of the rows.
    labels : ndarray of shape (n_samples,)
        The group of each row; -1 for an outlier.
    means : ndarray of shape (n_groups, 2)
        The coordinates of the group means.
    weights : ndarray of shape (n_groups,)
        The proportion of the rows in each group.
    names : tuple of two str
        The axis labels.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the plot.
    figure_ : matplotlib Figure
        The figure that contains the axes.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> from skrealizable import ListDecodableMixture
    >>> from skrealizable.plot import MixtureDisplay
    >>> X, _ = make_blobs(900, 5, centers=3, random_state=0)
    >>> fitted = ListDecodableMixture(random_state=0).fit(X)
    >>> MixtureDisplay.from_estimator(fitted, X).means.shape
    (3, 2)
    """

    points: Array
    labels: Index
    means: Array
    weights: Array
    names: tuple[str, str]

    @classmethod
    def from_estimator(
        cls, estimator: ListDecodableMixture, X: ArrayLike, *, ax: Axes | None = None
    ) -> Self:
        """Plot up to 20,000 rows of `X`.

        With more than two columns, the rows are projected on the first two principal components of
        the group means, in units of the within-group sd.

        Parameters
        ----------
        estimator : ListDecodableMixture
            The fitted estimator.
        X : array-like of shape (n_samples, n_features)
            The data to plot. A missing entry is plotted at its group's mean.
        ax : matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.

        Returns
        -------
        MixtureDisplay
            The display.
        """
        check_estimator_type(estimator, ListDecodableMixture)
        rows = subsample_rows(read_table(estimator, X, fitting=False), SUBSAMPLE_SIZE)
        labels = predict_validated(estimator, rows)
        means = estimator.means_
        names = get_fitted_labels(estimator).names
        # The label -1 selects the row of NaN, so an outlier's missing entries stay missing.
        row_means = np.r_[means, np.full((1, len(names)), np.nan)][labels]
        rows = np.where(np.isnan(rows), row_means, rows)
        if len(names) == 1:
            rows = np.c_[rows, labels]
            means = np.c_[means, np.arange(len(means))]
            names.append("group")
        elif len(names) > 2 and len(means):
            is_inlier = labels >= 0
            residual_norms = np.sqrt(np.square(rows[is_inlier] - row_means[is_inlier]).sum(axis=0))
            sd = np.where(residual_norms > 0, residual_norms / np.sqrt(is_inlier.sum() or 1), 1)
            center = means.mean(axis=0)
            projection = np.linalg.svd((means - center) / sd)[2][:2].T / sd[:, None]
            rows = (rows - center) @ projection
            means = (means - center) @ projection
            names = [f"principal component {k} of the group means (sd)" for k in (1, 2)]
        display = cls(rows[:, :2], labels, means[:, :2], estimator.weights_, (names[0], names[1]))
        return display.plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Plot the rows and the group means.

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
        is_inlier = self.labels >= 0
        colors = [GROUP_COLORS[label % len(GROUP_COLORS)] for label in self.labels[is_inlier]]
        x, y = self.points.T
        ax.scatter(x[is_inlier], y[is_inlier], s=4, c=colors or None, linewidths=0, zorder=2)
        ax.scatter(*self.means.T, marker="x", color="black", label="estimated mean", zorder=3)
        if is_inlier.any():
            ax.margins(MARGIN)
            ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        ax.scatter(x[~is_inlier], y[~is_inlier], s=4, color="0.7", linewidths=0, label="outlier")
        _annotate_weights(ax, self.means, self.weights)
        ax.set_xlabel(self.names[0], **LITERAL_TEXT)
        ax.set_ylabel(self.names[1], **LITERAL_TEXT)
        ax.legend(fontsize="small")
        return self


def _annotate_weights(ax: Axes, means: Array, weights: Array) -> None:
    """Label each mean with its weight, moving a label up until it overlaps no earlier one."""
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    ax.get_xlim()  # Triggers autoscaling, on which `transData` depends.
    label_positions = np.empty((0, 2))
    for mean, weight in zip(means, weights, strict=True):
        anchor = ax.transData.transform(mean) * 72 / ax.figure.dpi
        offset = np.array([6.0, 6.0])
        while (np.abs(label_positions - anchor - offset) < LABEL_SIZE).all(axis=1).any():
            offset[1] += 2
        label_positions = np.r_[label_positions, [anchor + offset]]
        ax.annotate(
            f"{weight:.1%}",
            mean,
            tuple(offset),
            textcoords="offset points",
            bbox=box,
            size="small",
            arrowprops={"arrowstyle": "-", "linewidth": 0.5, "relpos": (0, 0), "shrinkA": 0},
        )
