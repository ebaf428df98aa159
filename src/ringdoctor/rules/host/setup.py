"""Commands of `--setup` that failed."""

import re
from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.facts import SetupFailure
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold, group
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.rules.context import Result, RuleContext, rule

_MOST_COMMANDS = 3


def lost_in_setup(snapshot: Snapshot) -> dict[str, str]:
    """Return the nodes whose agent did not start after a failure of `--setup`, and what they said."""
    return {node: why for node, why in snapshot.lost.items() if "--setup failed" in why}


def _described(failures: list[SetupFailure]) -> tuple[str, ...]:
    """Return a row for each failed command. `x=$(missing)` fails twice, and gets one."""
    rows, previous = [], None
    for failure in failures:
        repeats_previous = previous is not None and not failure.said
        if not repeats_previous:
            said = re.sub(r"^\S*bash: (eval: )?line \d+: ", "", " ".join(failure.said.split()))
            rows.append(f"{' '.join(failure.command.split())}\tstatus {failure.status}\t{said}".rstrip())
        previous = failure
    return tuple(rows[:_MOST_COMMANDS])


@rule
def setup_failed(context: RuleContext) -> Iterator[Result]:
    """Report the nodes on which a command of `--setup` failed, with the command and its own words."""
    rows = {node: _described(facts.setup_failures) for node, facts in context.facts.items()}
    rows |= {node: (why,) for node, why in lost_in_setup(context.snapshot).items()}
    nodes = [node for node in context.snapshot.nodes if rows.get(node)]
    if nodes:
        yield Finding(
            id="node.setup-failed",
            severity="error",
            nodes=nodes,
            summary="A command of --setup failed. The job would start without what it was to provide.",
            evidence=[
                Evidence(row, alike[0]) if len(alike) == 1 else Evidence(f"{fold(alike)}\t{row}")
                for said, alike in group(nodes, rows.__getitem__).items()
                for row in said
            ],
            fix=advice.fix("node.setup-failed"),
        )
