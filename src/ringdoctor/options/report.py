"""The options of every report."""

from collections.abc import Iterable
from typing import Annotated, TypedDict

from ringdoctor.causes import catalogue
from ringdoctor.options.declare import Option


def cause_ids(given: object) -> tuple[str, ...]:
    """Return the ids and families in one text or in several, each of which may have commas."""
    texts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    ids = tuple(name.strip() for text in texts for name in str(text).split(",") if name.strip())
    for name in ids:
        catalogue.require_known(name, or_family=True)
    return ids


class IgnoreOptions(TypedDict, total=False):
    """Chooses the findings to leave out. Every call that gives a report takes it."""

    ignore: Annotated[
        Iterable[str],
        Option("Leave out a cause or a family.", "ID", default=(), prepare=cause_ids, repeatable=True),
    ]


class GateOptions(IgnoreOptions, total=False):
    """Chooses the findings that count as a failure."""

    strict: Annotated[bool, Option("Exit with 1 on a warning too, and on what was asked for and not shown.")]


class OutputOptions(GateOptions, total=False):
    """Shapes the report that a command prints."""

    redact: Annotated[bool, Option("Replace host names and addresses, for a public report.")]
