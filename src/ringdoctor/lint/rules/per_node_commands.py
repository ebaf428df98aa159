"""A file that spells out one launcher for each node: the commands must agree on all but the rank."""

import re
from collections.abc import Iterator

from ringdoctor.lint.facts import Launch
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.placed import Text
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.judge import MUST_AGREE, disagreements
from ringdoctor.rules.env.problem import Problem

_REMOTE_ADDRESS = re.compile(r"(?!127\.|0\.)\d{1,3}(?:\.\d{1,3}){3}")


@rule(Subject.PER_NODE_COMMANDS)
def launchers_disagree(file: LaunchFile) -> Iterator[Remark]:
    """Report per-node launchers that share a rank, wait for each other, or differ where they must agree."""
    peers = [
        launch for launch in file.facts.launches if launch.tool == "torchrun" and launch.count("node_rank")
    ]
    if len(peers) < 2 or not all(_is_peer(launch, peers[0], len(peers)) for launch in peers):
        return
    ranks: dict[str, Text] = {}
    for launch in peers:
        rank = launch.options["node_rank"]
        if (earlier := ranks.setdefault(rank.s, rank)) is not rank:
            # Commands that run one after the other may be separate jobs of the same node.
            together = peers[0].context.background and len({_master(peer) for peer in peers}) == 1
            severity: Severity = "warning" if together else "note"
            summary = f"Two launchers have node rank {rank.s}. In one job, the rendezvous never completes."
            problem = Problem("launch.shape", severity, summary, "Give each node its own rank, from 0.")
            yield Remark(problem, rank.start, (earlier.start,))
            return
    step = peers[0].context.step
    if step and peers[0].context.in_srun and not peers[0].context.background:
        summary = "This srun waits for its job to end, and the job waits for the node that starts after it."
        problem = Problem(
            "launch.shape", "warning", summary, "End each srun with &, and the script with wait."
        )
        yield Remark(problem, step.at, (peers[1].at,))
    yield from _variables(peers)
    masters = [launch.options.get("master_addr", Text()) for launch in peers]
    first, *others = [master for master in masters if _REMOTE_ADDRESS.fullmatch(master.s)] or [Text()]
    if other := next((master for master in others if master.s != first.s), None):
        summary = f"The launchers meet only if {first.s} and {other.s} are both addresses of node 0."
        problem = Problem("launch.endpoint", "note", summary, "Give every node the address of node 0.")
        yield Remark(problem, other.start, (first.start,))


def _variables(peers: list[Launch]) -> Iterator[Remark]:
    """Only where a launcher shows its value: one that shows none may get it on its own node."""
    for name in sorted(MUST_AGREE.keys() & peers[0].environment.keys()):
        values = [peer.environment[name] for peer in peers if name in peer.environment]
        if all(value.literal for value in values):
            for _, _, problem in disagreements({str(n): {name: value.s} for n, value in enumerate(values)}):
                yield Remark(problem, values[0].start, tuple(value.start for value in values[1:]))


def _is_peer(launch: Launch, first: Launch, launchers: int) -> bool:
    nodes = launch.count("nnodes")
    return (
        bool(nodes and nodes.value == launchers)
        and launch.static
        and not (launch.context.conditional or launch.context.looped or launch.context.role)
        and (launch is first or launch.at != first.at)
        and [word.s for word in launch.arguments] == [word.s for word in first.arguments]
    )


def _master(launch: Launch) -> tuple[str, ...]:
    return tuple(
        launch.options.get(name, Text()).s for name in ("master_addr", "master_port", "rdzv_endpoint")
    )
