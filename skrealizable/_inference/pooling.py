"""Rubin's rules for the analyses of several completed tables."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from .._data.pooled_inputs import (
    attach_quantity_labels,
    get_quantity_labels,
    read_pooled_argument,
    to_quantity_array,
)
from .._data.validation import check_confidence_level, check_positive
from .._typing import Array
from .rendering import TableColumn, format_interval, format_number, render_html, render_text

# Degrees of freedom beyond this are printed as infinite.
MAX_PRINTED_DF = 1e9


class _PooledFields(NamedTuple):
    estimate: Any
    standard_error: Any
    low: Any
    high: Any
    degrees_of_freedom: Any
    missing_information: Any


class Pooled(_PooledFields):
    """The pooled analysis: a named tuple that prints as a table, with a row for each quantity."""

    _title = "Pooled estimates"

    @property
    def p_value(self) -> Any:
        """The two-sided p-value of the t test that each quantity is 0."""
        estimate = to_quantity_array(self.estimate)
        standard_error = to_quantity_array(self.standard_error)
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = np.where(estimate == 0, 0, abs(estimate) / standard_error)
        return attach_quantity_labels(
            self.estimate, 2 * stdtr(to_quantity_array(self.degrees_of_freedom), -statistic)
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the table's columns by name, for `pandas.DataFrame` or `polars.DataFrame`."""
        fields = {**self._asdict(), "p_value": self.p_value}
        columns = {name: np.atleast_1d(to_quantity_array(field)) for name, field in fields.items()}
        labels = get_quantity_labels(self.estimate) or list(range(len(columns["estimate"])))
        return {"quantity": labels, **columns}

    def __repr__(self) -> str:
        return render_text(self._title, self._format_columns())

    def _repr_html_(self) -> str:
        return render_html(self._title, self._format_columns())

    def _format_columns(self) -> list[TableColumn]:
        table = self.to_dict()
        errors = table["standard_error"]
        limits = table["low"], table["high"]
        degrees_of_freedom = table["degrees_of_freedom"]
        degrees_of_freedom = np.where(
            degrees_of_freedom < MAX_PRINTED_DF, degrees_of_freedom, np.inf
        )
        entries = {
            "estimate": map(format_number, table["estimate"], errors, strict=True),
            "std. error": map(format_number, errors, errors, strict=True),
            "interval": map(format_interval, *limits, errors, strict=True),
            "df": map("{:.1f}".format, degrees_of_freedom),
            "p-value": map("{:.2g}".format, table["p_value"]),
            "missing info": map("{:.0%}".format, table["missing_information"]),
        }
        labels = TableColumn("quantity", list(map(str, table["quantity"])), is_text=True)
        return [
            labels,
            *(TableColumn(heading, list(column)) for heading, column in entries.items()),
        ]


def pool(
    estimates: Any,
    variances: Any,
    degrees_of_freedom: float | None = None,
    confidence_level: float = 0.95,
) -> Pooled:
    """Combine the analyses of several completed tables by Rubin's rules.

    Parameters
    ----------
    estimates : array-like of shape (n_imputations,) or (n_imputations, n_quantities)
        Each table's estimates. The quantities have labels if this is a list of pandas Series or of
        dicts, or a frame or a dict with a column for each quantity.
    variances : array-like of the same shape
        Their squared standard errors. If both arguments have labels, they are matched by label.
    degrees_of_freedom : float, default=None
        The complete-data degrees of freedom, such as the number of rows minus the number of
        coefficients. They limit the pooled ones, as in Barnard and Rubin (1999). `None` or
        `numpy.inf` means a large sample.
    confidence_level : float in (0, 1), default=0.95
        The level of the intervals.

    Returns
    -------
    Pooled
        A named tuple of `estimate`, `standard_error`, `low`, `high`, `degrees_of_freedom` and
        `missing_information`, which is the fraction of the information that is missing. It also
        has `p_value` and `to_dict()`, and prints as a table. Each field is a Series if the labels
        came from pandas, a dict if they came from elsewhere, and otherwise an array or a number.

    Examples
    --------
    >>> from skrealizable import pool
    >>> pooled = pool([1.0, 1.2, 1.4], [0.04, 0.04, 0.04], degrees_of_freedom=99)
    >>> print(f"{pooled.estimate:.2f} +- {pooled.standard_error:.2f}")
    1.20 +- 0.31
    >>> pool([{"dose": 1.0}, {"dose": 1.2}, {"dose": 1.4}], [{"dose": 0.04}] * 3)
    Pooled estimates of 3 imputations, with 95% intervals
    quantity  estimate  std. error        interval   df  p-value  missing info
    dose         1.200       0.306  [0.456, 1.944]  6.1   0.0074           67%
    """
    alpha = check_confidence_level(confidence_level)
    values, template = read_pooled_argument(estimates, "estimates", None)
    within, template = read_pooled_argument(variances, "variances", template)
    m = len(values)
    if values.shape != within.shape or m < 2:
        raise ValueError(
            "estimates and variances must have one shape, with a row for each of two or more "
            f"completed tables; got {values.shape} and {within.shape}."
        )
    if (within < 0).any():
        raise ValueError(f"variances must not be negative; got {within.min():g}.")
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = within.mean(axis=0) + between
    between_proportion = between / np.maximum(total, 1e-300)
    df = _compute_pooled_df(between_proportion, m, degrees_of_freedom)
    estimate = values.mean(axis=0)
    standard_error = np.sqrt(total)
    margin = stdtrit(df, 1 - alpha / 2) * standard_error
    missing_information = between_proportion + (1 - between_proportion) * 2 / (df + 3)
    fields = estimate, standard_error, estimate - margin, estimate + margin, df, missing_information
    pooled = Pooled(*(attach_quantity_labels(template, field) for field in fields))
    pooled._title = f"Pooled estimates of {m} imputations, with {100 * (1 - alpha):g}% intervals"
    return pooled


def _compute_pooled_df(between_proportion: Array, m: int, complete_df: float | None) -> Array:
    """Return the degrees of freedom of `m` imputations (Barnard and Rubin 1999)."""
    inverse_df = between_proportion**2 / (m - 1)
    is_infinite = isinstance(complete_df, float | np.floating) and complete_df == np.inf
    if complete_df is not None and not is_infinite:
        df = check_positive(complete_df, "degrees_of_freedom")
        inverse_df += (df + 3) / (df + 1) / df / np.maximum(1 - between_proportion, 1e-12)
    return np.asarray(1 / np.maximum(inverse_df, 1e-300))
