"""Rendering of result tables as text and as HTML."""

import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

# A number is printed to this many decimal digits below its sd's leading digit. If the sd's power of
# ten is outside this open range, it is printed in scientific notation.
SD_DIGITS, FIXED_POINT_POWERS = 2, (-5, 10)
# A wider table continues below, as in pandas.
LINE_WIDTH = 100


@dataclass(frozen=True)
class TableColumn:
    """A heading and the formatted entries below it."""

    heading: str
    entries: Sequence[str]
    is_text: bool = False  # Text is aligned left, and numbers right.


def render_text(title: str, columns: Sequence[TableColumn], notes: Iterable[str] = ()) -> str:
    """Return a table for a terminal. The first of `columns` labels the rows."""
    row_labels, *others = map(_align_column, columns)
    blocks = [row_labels]
    for lines in others:
        if len(blocks[-1][0]) + 2 + len(lines[0]) > LINE_WIDTH:
            blocks.append(row_labels)
        blocks[-1] = [f"{left}  {right}" for left, right in zip(blocks[-1], lines, strict=True)]
    body = "\n\n".join("\n".join(map(str.rstrip, block)) for block in blocks)
    return "\n".join([wrap_text(title), body, *map(wrap_text, notes)])


def render_html(title: str, columns: Sequence[TableColumn], notes: Iterable[str] = ()) -> str:
    """Return a table for a notebook, with all its text escaped."""
    header = "".join(f"<th>{escape(column.heading)}</th>" for column in columns)
    rows = zip(*(map(escape, column.entries) for column in columns), strict=True)
    body = "".join(
        f"<tr><th>{label}</th><td>{'</td><td>'.join(entries)}</td></tr>" for label, *entries in rows
    )
    return (
        f'<table class="dataframe"><caption>{escape(title)}</caption>'
        f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>{render_html_notes(notes)}"
    )


def render_html_notes(notes: Iterable[str]) -> str:
    """Return one escaped paragraph for each of `notes`."""
    return "".join(f"<p>{escape(note)}</p>" for note in notes)


def wrap_text(text: str) -> str:
    """Wrap `text` to the width of a table."""
    return textwrap.fill(text, LINE_WIDTH)


def format_number(value: float, sd: float) -> str:
    """Format `value` to a hundredth of `sd`, or finer."""
    if not sd or not np.isfinite(value):
        return f"{value:g}"
    power = int(np.floor(np.log10(sd)))
    if FIXED_POINT_POWERS[0] < power < FIXED_POINT_POWERS[1]:
        return f"{value:z.{max(SD_DIGITS - power, 0)}f}"
    return f"{value:.{SD_DIGITS + int(np.log10(max(abs(value), sd))) - power}e}"


def format_interval(low: float, high: float, sd: float) -> str:
    """Format confidence limits as `format_number` does; "-" if they are NaN."""
    return "-" if np.isnan(low) else f"[{format_number(low, sd)}, {format_number(high, sd)}]"


def _align_column(column: TableColumn) -> list[str]:
    """Return the column's lines, of equal width. Control characters are escaped."""
    max_width = LINE_WIDTH // 2 - 2
    lines = [column.heading, *column.entries]
    lines = [line if line.isprintable() else repr(line)[1:-1] for line in lines]
    lines = [line if len(line) <= max_width else line[: max_width - 3] + "..." for line in lines]
    width = max(map(len, lines))
    return [line.ljust(width) if column.is_text else line.rjust(width) for line in lines]
