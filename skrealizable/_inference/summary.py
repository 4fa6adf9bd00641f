"""The objects that the methods for intervals, sensitivity and summaries return."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array, Mask
from .rendering import (
    TableColumn,
    format_interval,
    format_number,
    render_html,
    render_html_notes,
    render_text,
    wrap_text,
)

# The printed form of the phrases in `Summary.verdicts`.
PRINTED_ASSUMPTIONS = {
    "at random": "MAR",
    "shadow variables": "MNAR, shadow variables",
    "a cut": "threshold",
    "a detection limit": "detection limit",
    "Gaussian within ": "Gaussian, epsilon=",
    "refuted": "rejected",
}


class ConfidenceInterval(NamedTuple):
    """The lower and upper confidence limits, with one entry for each column or contrast."""

    low: Array
    high: Array


class Sensitivity(NamedTuple):
    """Confidence limits with one row for each epsilon; NaN where the data reject it."""

    epsilon: Array
    low: Array
    high: Array


class ShiftedEstimate(NamedTuple):
    """MAR estimates and their confidence limits, after a delta adjustment."""

    estimate: Array
    low: Array
    high: Array


@dataclass(frozen=True, repr=False)
class Summary:
    """A table with one row for each column or coefficient, for a terminal or a notebook.

    ``pandas.DataFrame(summary.to_dict())`` converts it, and so does polars. A field that is `None`
    is not printed, and an entry is blank if it would repeat the estimate.
    """

    title: str
    names: list[str]
    sd: Array  # Sets the number of printed digits.
    estimate: Array
    intervals: dict[str, ConfidenceInterval]
    advice: list[str]  # The parameter to set, for each infinite interval.
    missing: Array | None = None  # The proportion of missing values.
    set_aside: Array | None = None  # The number of outliers.
    plain_mean: Array | None = None  # The observed (available-case) mean.
    complete_case: Array | None = None
    at_random: Array | None = None
    standard_error: Array | None = None
    tipping_point: Array | None = None
    verdicts: list[str] | None = None  # The assumption behind each estimate.
    explained_by: list[str] | None = None
    mechanisms: list[str] | None = None  # The printed form of `explained_by`.
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, list[str] | Array]:
        """Return the table's columns by name, with the numbers in full precision."""
        limits = {
            f"{re.sub('[- ]', '_', kind.lower())}_{side}": values
            for kind, interval in self.intervals.items()
            for side, values in interval._asdict().items()
        }
        table: dict[str, list[str] | Array | None] = {
            "column": self.names,
            "missing": self.missing,
            "set_aside": self.set_aside,
            "plain_mean": self.plain_mean,
            "complete_case": self.complete_case,
            "at_random": self.at_random,
            "estimate": self.estimate,
            "standard_error": self.standard_error,
            **limits,
            "tipping_point": self.tipping_point,
            "verdict": self.verdicts,
            "explained_by": self.explained_by,
        }
        return {key: values for key, values in table.items() if values is not None}

    def select_rows(self, mask: Mask) -> Summary:
        """Return the rows where `mask` is True."""

        def select(values: Any) -> Any:
            return values[mask] if isinstance(values, np.ndarray) else list(compress(values, mask))

        fields = {
            name: select(values)
            for name, values in vars(self).items()
            if isinstance(values, list | np.ndarray) and name != "notes"
        }
        intervals = {
            kind: ConfidenceInterval(*map(select, limits))
            for kind, limits in self.intervals.items()
        }
        return replace(self, intervals=intervals, **fields)

    def __repr__(self) -> str:
        return render_text(self.title, list(self._iter_columns()), self.notes)

    def _repr_html_(self) -> str:
        return render_html(self.title, list(self._iter_columns()), self.notes)

    def _iter_columns(self) -> Iterator[TableColumn]:
        yield TableColumn("column", self.names, is_text=True)
        if self.missing is not None:
            yield TableColumn("missing", [f"{proportion:.1%}" for proportion in self.missing])
        if self.set_aside is not None and self.set_aside.any():
            yield TableColumn("outliers", [f"{count:,.0f}" for count in self.set_aside])
        yield from self._iter_estimate_columns()
        if self.tipping_point is not None:
            yield TableColumn("tipping point", [f"{point:.2f}" for point in self.tipping_point])
        if self.mechanisms is not None:
            yield TableColumn("mechanism", self.mechanisms, is_text=True)
        elif self.verdicts is not None:
            yield TableColumn("assumption", list(map(_format_verdict, self.verdicts)), is_text=True)

    def _iter_estimate_columns(self) -> Iterator[TableColumn]:
        """Yield the baseline estimates, the estimate, and the intervals within epsilon."""
        estimates = self._format_numbers(self.estimate)
        intervals = {kind: self._format_intervals(kind) for kind in self.intervals}
        previous_intervals = intervals.pop("estimate", [""] * len(estimates))
        estimates_with_intervals = _join_entries(estimates, previous_intervals)
        baselines = {"observed mean": self.plain_mean, "complete case": self.complete_case}
        for heading, values in baselines.items():
            if values is not None:
                yield from _drop_repeated(heading, self._format_numbers(values), estimates)
        if self.at_random is not None:
            entries = _join_entries(
                self._format_numbers(self.at_random), intervals.pop("at random")
            )
            yield from _drop_repeated("MAR", entries, estimates_with_intervals)
        yield TableColumn("estimate", estimates_with_intervals)
        for kind, entries in intervals.items():
            yield from _drop_repeated(kind, entries, previous_intervals)
            previous_intervals = entries

    def _format_numbers(self, values: Array) -> list[str]:
        return list(map(format_number, values, self.sd, strict=True))

    def _format_intervals(self, kind: str) -> list[str]:
        low, high = self.intervals[kind]
        entries = list(map(format_interval, low, high, self.sd, strict=True))
        if kind in ("at random", "estimate"):
            return entries
        return _join_entries(entries, np.where(np.isinf(low) | np.isinf(high), self.advice, ""))


@dataclass(frozen=True, repr=False)
class GroupedSummary:
    """A summary for each level of a column."""

    blocks: dict[Any, Summary]
    notes: list[str]

    def to_dict(self) -> dict[str, list[Any]]:
        """Return the concatenated blocks by column name, with each row's level in "level"."""
        tables = [block.to_dict() for block in self.blocks.values()]
        levels = [level for level, block in self.blocks.items() for _ in block.names]
        stacked = {key: [entry for table in tables for entry in table[key]] for key in tables[0]}
        return {"level": levels, **stacked}

    def __repr__(self) -> str:
        tables = "\n\n".join(map(repr, self.blocks.values()))
        return "\n".join([tables, *map(wrap_text, self.notes)])

    def _repr_html_(self) -> str:
        tables = "".join(block._repr_html_() for block in self.blocks.values())
        return tables + render_html_notes(self.notes)


def _drop_repeated(heading: str, entries: list[str], reference: list[str]) -> Iterator[TableColumn]:
    """Yield a column with blanks where `entries` equal `reference`, unless it is all blank."""
    pairs = zip(entries, reference, strict=True)
    entries = ["" if entry == repeated else entry for entry, repeated in pairs]
    if any(entries):
        yield TableColumn(heading, entries)


def _join_entries(left: list[str], right: Any) -> list[str]:
    return [f"{first} {second}".rstrip() for first, second in zip(left, right, strict=True)]


def _format_verdict(verdict: str) -> str:
    for phrase, printed in PRINTED_ASSUMPTIONS.items():
        verdict = verdict.replace(phrase, printed)
    return verdict
