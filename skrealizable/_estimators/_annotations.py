"""The text in a summary: each column's mechanism and assumption, and the notes below the table."""

from collections.abc import Sequence

import numpy as np

from .._data.schema import TableSchema
from .._inference.columns import ObservedColumns
from .._inference.rendering import format_number
from .._nuisance.diagnostics import MechanismEvidence
from .._typing import Array, Index, Mask

# The printed form of the values of `explained_by_` that are not a column's name.
PRINTED_MECHANISMS = {"itself": "MNAR", "several": "MAR", "nothing": "MCAR"}
# A summary reports a positivity violation from this proportion of a column's missing values.
MIN_NONOVERLAP_PROPORTION = 0.1


def classify_mechanisms(
    evidence: dict[int, MechanismEvidence],
    source_columns: Index,
    names: list[str],
    is_complete: Mask,
) -> list[str]:
    """Return `explained_by_` for the first ``len(is_complete)`` encoded columns.

    `names` are those of the user's columns, which `source_columns` index. The levels of a
    categorical column share the answer of the one with the most evidence for self-masking.
    """
    encoded_names = [names[source] for source in source_columns]
    ranked = sorted(evidence, key=lambda column: evidence[column].clipped_log_bayes_factor)
    by_source = {source_columns[j]: evidence[j].classify_mechanism(encoded_names) for j in ranked}
    return [
        by_source.get(source_columns[j], "complete" if is_complete[j] else "unknown")
        for j in range(len(is_complete))
    ]


def format_mechanisms(
    evidence: dict[int, MechanismEvidence],
    source_columns: Index,
    names: list[str],
    is_complete: Mask,
) -> list[str]:
    """Return the printed form of `classify_mechanisms`, such as "MNAR" and "MAR (age)"."""
    printed_names = [f"MAR ({name})" for name in names]
    mechanisms = classify_mechanisms(evidence, source_columns, printed_names, is_complete)
    return [PRINTED_MECHANISMS.get(mechanism, mechanism) for mechanism in mechanisms]


def format_verdicts(
    columns: ObservedColumns, used_epsilon: Array, overrides: dict[int, str]
) -> list[str]:
    """Return the assumption behind each estimate. `overrides` has those that are not just MAR."""
    is_rejected = used_epsilon > np.array(columns.epsilon, float)
    verdicts = []
    for column, is_complete in enumerate(columns.is_complete):
        verdict = overrides.get(column, "complete" if is_complete else "at random")
        verdicts.append(f"{verdict}, epsilon refuted" if is_rejected[column] else verdict)
    return verdicts


def format_self_masked_note(
    subject: str, argument: object, names: Sequence[str], estimates: Array, sd: Array
) -> str:
    """Give the `estimates` that ``self_masked=argument`` would give, to the digits of `sd`."""
    listed = ", ".join(
        f"{name} {format_number(estimate, scale)}"
        for name, estimate, scale in zip(names, estimates, sd, strict=True)
    )
    return (
        f"The missingness of {subject} appears to depend on the missing values (MNAR), though "
        f"dependence on their prediction would look the same. Setting self_masked={argument} "
        f"gives: {listed}."
    )


def format_adaptive_notes(
    names: Sequence[str], estimates: Array, adaptive: Array, sd: Array
) -> list[str]:
    """Return a note with the `adaptive` estimates that print differently from the `estimates`."""
    listed = ", ".join(
        f"{name} {format_number(alternative, scale)}"
        for name, estimate, alternative, scale in zip(names, estimates, adaptive, sd, strict=True)
        if format_number(alternative, scale) != format_number(estimate, scale)
    )
    note = f'A threshold mechanism also fits. With it, strategy="adaptive" gives: {listed}.'
    return [note] if listed else []


def format_nonoverlap_notes(subject: str, proportion: float) -> list[str]:
    """Return a note if a large `proportion` of the missing values is extrapolated, or else none."""
    if proportion < MIN_NONOVERLAP_PROPORTION:
        return []
    return [
        f"{proportion:.0%} of the missing values in {subject} lie where no similar row was "
        "observed. Their predictions are extrapolated."
    ]


def format_excluded_columns_notes(*schemas: TableSchema) -> list[str]:
    """Return a note that lists the columns excluded from the model, or none if there are none."""
    listed = ", ".join(
        f"{label!r} ({reason})"
        for schema in schemas
        for label, reason in schema.excluded_columns.items()
    )
    return [f"Not modeled: {listed}."] if listed else []
