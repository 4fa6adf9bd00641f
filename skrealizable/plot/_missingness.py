"""Display of the evidence for each missingness mechanism of a column."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from matplotlib.axes import Axes

from .._estimators._intervals import get_inference_result
from .._estimators.distribution_free_mean import DistributionFreeMean
from .._estimators.gaussian_mean import RealizableGaussianMean
from .._typing import Array
from ._common import LITERAL_TEXT, check_estimator_type, get_or_create_axes, resolve_contrast

# Size limit on the other columns that get a bar.
MAX_COLUMN_BARS = 8
# Tick labels of the values of `explained_by_` that are not column names, in the order of `support`.
MECHANISM_LABELS = {
    "itself": "MNAR (self-masking)",
    "several": "MAR (several columns)",
    "nothing": "MCAR",
}


@dataclass(eq=False)
class MissingnessDisplay:
    """Bar chart of the evidence that the other columns give on a column's missingness mechanism.

    Each bar is a log Bayes factor against missing completely at random (MCAR). A difference of 3
    is a Bayes factor of 20. The alternatives are missing at random (MAR) given one or several other
    columns, and missing not at random (MNAR) by self-masking. If MNAR has the most evidence, the
    estimator's summary also reports the estimate under `self_masked`.

    Parameters
    ----------
    explanations : list of str
        The mechanisms, named as in `explained_by_`: "itself" (MNAR), "several" (MAR given several
        columns), "nothing" (MCAR), or the name of another column (MAR given that column).
    support : ndarray of shape (n_explanations,)
        The log Bayes factor of each mechanism. The first is that of self-masking.
    name : str
        The name of the column.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes of the plot.
    figure_ : matplotlib Figure
        The figure that contains the axes.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable import DistributionFreeMean
    >>> from skrealizable.plot import MissingnessDisplay
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(5000, 1)) + rng.normal(size=(5000, 4))
    >>> X[X[:, 0] + rng.logistic(size=5000) > 1, 0] = np.nan
    >>> display = MissingnessDisplay.from_estimator(DistributionFreeMean().fit(X))
    >>> display.explanations[display.support.argmax()]
    'itself'
    """

    explanations: list[str]
    support: Array
    name: str

    @classmethod
    def from_estimator(
        cls,
        estimator: DistributionFreeMean | RealizableGaussianMean,
        column: str | None = None,
        *,
        ax: Axes | None = None,
    ) -> Self:
        """Plot the evidence of a fitted estimator.

        Parameters
        ----------
        estimator : DistributionFreeMean or RealizableGaussianMean
            The fitted estimator.
        column : str, default=None
            The column name. `None` selects the first column for which there is evidence.
        ax : matplotlib Axes, default=None
            The axes to plot on. `None` creates a new figure.

        Returns
        -------
        MissingnessDisplay
            The display.
        """
        check_estimator_type(estimator, DistributionFreeMean, RealizableGaussianMean)
        names = get_inference_result(estimator).labels.names
        evidence_by_column = estimator._table_model.evidence
        if column is None:
            j = min(evidence_by_column, default=0)
        else:
            j = int(resolve_contrast(estimator, {column: 1})[0].argmax())
        if j not in evidence_by_column:
            raise ValueError(
                f"There is no evidence on the missingness mechanism of column {names[j]!r}. "
                "It requires rows in which that column is missing and another is observed."
            )
        evidence = evidence_by_column[j]
        order = np.argsort(-evidence.shadow_log_bayes_factors)[:MAX_COLUMN_BARS]
        explanations = [*MECHANISM_LABELS, *(names[k] for k in evidence.shadow_columns[order])]
        log_bayes_factors = np.r_[
            evidence.evaluate_self_masking()[0],
            evidence.joint_log_bayes_factor,
            0,
            evidence.shadow_log_bayes_factors[order],
        ]
        return cls(explanations, log_bayes_factors, names[j]).plot(ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Plot the bars in order of decreasing evidence.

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
        order = np.argsort(-self.support)
        labels = [MECHANISM_LABELS.get(name, f"MAR ({name})") for name in self.explanations]
        positions = np.arange(len(self.support))
        bars = ax.barh(positions, self.support[order], color=["0.6" if k else "C0" for k in order])
        ax.bar_label(bars, fmt="{:z.1f}", padding=3)
        ax.set_yticks(positions, [labels[k] for k in order], **LITERAL_TEXT)
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(ylim=(len(order) - 0.4, -0.6), xlabel="log Bayes factor against MCAR")
        ax.margins(x=0.15)
        ax.set_title(f"Missingness mechanism of {self.name}", **LITERAL_TEXT)
        return self
