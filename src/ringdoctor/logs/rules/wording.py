"""Findings from events, and the phrases that they share."""

import shlex
from collections.abc import Iterable, Sequence

from ringdoctor.logs.events import Event
from ringdoctor.model.findings import Evidence, Finding, Severity
from ringdoctor.model.names import fold, rank_list

MOST_QUOTED = 4
_NO_DIGITS = str.maketrans("", "", "0123456789")


def finding(
    cause: str,
    events: Sequence[Event],
    summary: str,
    fix: str,
    *,
    context: Iterable[Event | None] = (),
    severity: Severity = "error",
    nodes: Iterable[str | None] | None = None,
) -> Finding:
    """The hosts that printed `events` are the ones at fault, unless `nodes` says otherwise."""
    at_fault = (event.host for event in events) if nodes is None else nodes
    shown = quotes(events)
    shown += [quote for quote in quotes([event for event in context if event]) if quote not in shown]
    names = list(dict.fromkeys(filter(None, at_fault)))
    return Finding(id=cause, severity=severity, nodes=names, summary=summary, evidence=shown, fix=fix)


def quotes(events: Sequence[Event], most: int = MOST_QUOTED) -> list[Evidence]:
    """A few lines that differ in their words or their host."""
    distinct: dict[tuple[str, str], Event] = {}
    for event in events:
        distinct.setdefault((event.place, event.text.translate(_NO_DIGITS)[-80:]), event)
        if len(distinct) == most:
            break
    return [event.quote() for event in distinct.values()]


def who(events: Sequence[Event], otherwise: str = "a rank") -> str:
    """`rank 3 on node02`, with as much of that as is known."""
    ranks = {event.rank for event in events if event.rank is not None}
    hosts = fold(event.host for event in events if event.host)
    return (rank_list(ranks) if ranks else otherwise) + (f" on {hosts}" if hosts else "")


def first(events: Iterable[Event], name: str, otherwise: str = "") -> str:
    return next((event[name] for event in events if event[name]), otherwise)


def word(value: str) -> str:
    """A value from a log as one word of a command. It can never be read as an option."""
    return shlex.quote(value.lstrip("-"))


def exactly(names: Iterable[str]) -> str:
    """A value for NCCL's interface and adapter filters that selects these names alone."""
    quoted = shlex.quote("=" + ",".join(names))
    return quoted if quoted.startswith("'") else f"'{quoted}'"


def check_command(hosts: Iterable[str | None], command: str = "check") -> str:
    names = [name for name in dict.fromkeys(hosts) if name]
    return f"  ringdoctor {command} --hosts {word(fold(names)) if len(names) > 1 else 'NODE1,NODE2'}"


def with_check(fix: str, hosts: Iterable[str | None], options: str = "") -> str:
    """Return advice followed by the `check` command that measures what a log can only suggest."""
    return f"{fix}\nTo measure it on the nodes:\n{check_command(hosts)}{options}".lstrip()
