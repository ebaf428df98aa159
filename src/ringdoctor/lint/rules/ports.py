"""Rendezvous ports that cannot be taken, that another launcher takes too, or that differ between nodes."""

import re
from collections.abc import Iterator

from ringdoctor.lint.facts import Launch
from ringdoctor.lint.rules.arguments import programs
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.text.placed import DEFAULTED, UNKNOWN, Text

_HIGHEST_PORT = 65535
_RANDOM = re.compile(r"\$(?:\(\( ?[\w +$(]{0,20}RANDOM|\{?RANDOM|\(shuf)")
_FEW_GPUS = 2
"""A job with no more GPUs than this probably shares its node."""


def _fixed_port(launch: Launch) -> Text | None:
    """Return the port that torchrun or DeepSpeed takes on its one node, if it is the same in every run."""
    port = launch.options.get("master_port", Text.made("29500", launch.at))
    is_alone = launch.options.get("nnodes", Text("1")).s == "1" and not launch.context.step
    is_plain = launch.static and not launch.options.keys() & {"rdzv_endpoint", "hostfile", UNKNOWN}
    is_seen = launch.tool == "deepspeed" or (launch.tool == "torchrun" and not launch.has_hidden_options)
    return port if is_alone and is_plain and is_seen and port.literal else None


def _free_port(launch: Launch) -> str:
    if launch.tool == "torchrun":
        return "Add --standalone, which takes a free port."
    return "Give each its own --master_port."


@rule(Subject.OPTIONS)
def impossible_port(file: LaunchFile) -> Iterator[Remark]:
    """Report a rendezvous port above 65535, and a number as the master's address."""
    fix = f"Choose one from 1024 to {_HIGHEST_PORT}."
    for launch in programs(file):
        by_itself = launch.environment if launch.tool == "python" else {}
        port = launch.options.get("master_port") or by_itself.get("MASTER_PORT", Text())
        address = launch.options.get("master_addr") or by_itself.get("MASTER_ADDR", Text())
        if port.number and port.number > _HIGHEST_PORT:
            yield remark("launch.endpoint", "warning", f"There is no port {port.s}.", fix, port)
        if address.number:
            summary = "The master's address is a number, as its port is."
            yield remark("launch.endpoint", "note", summary, "Give a host's name or address.", address)


@rule(Subject.ENDPOINT)
def shared_port(file: LaunchFile) -> Iterator[Remark]:
    """Note launchers that run side by side on one node, with the same port."""
    running: dict[str, int] = {}
    for launch in file.facts.launches if file.format == "shell" else ():
        if not (port := _fixed_port(launch)):
            continue
        earlier = running.get(port.s, launch.at)
        overlaps = earlier != launch.at and not re.search(r"\bwait\b", file.names.code[earlier : launch.at])
        repeats = launch.context.looped and launch.context.background
        if (overlaps or repeats) and not (launch.context.conditional and overlaps):
            summary = f"Several launchers run at once with port {port.s}, which only the first can take."
            yield remark("launch.endpoint", "note", summary, _free_port(launch), launch.at, earlier)
        if launch.context.background:
            running[port.s] = launch.at


@rule(Subject.ENDPOINT)
def port_of_a_shared_node(file: LaunchFile) -> Iterator[Remark]:
    """Note the default port in a job that takes a small part of a node, where others may use it too."""
    for launch in file.facts.launches if "exclusive" not in file.source.content else ():
        job, port = launch.context.allocation, _fixed_port(launch)
        is_small = (
            job and job.scheduler == "sbatch" and job.gpus_per_node and job.gpus_per_node.value <= _FEW_GPUS
        )
        if is_small and port and port.s == "29500":
            summary = "Another job on the same node may have taken port 29500, which is everyone's default."
            yield remark("launch.endpoint", "note", summary, _free_port(launch), launch.at)
            return


@rule(Subject.ENDPOINT)
def drawn_on_each_node(file: LaunchFile) -> Iterator[Remark]:
    """Note a random port or id of the rendezvous, in a script that each of several nodes runs."""
    drawn: dict[int, str] = {}
    for launch in (one for one in programs(file) if one.tool == "torchrun" and file.format == "shell"):
        nodes, rank = launch.options.get("nnodes", Text()), launch.options.get("node_rank", Text())
        has_others = nodes.likely not in (None, "", "1") or (nodes.likely is None and rank.likely is None)
        if launch.context.step or launch.context.allocation or not has_others:
            continue
        for option in ("master_port" if launch.static else "rdzv_id", "rdzv_endpoint"):
            value = launch.options.get(option, Text())
            at = value.at[-1] if value.s.endswith(UNKNOWN) and DEFAULTED not in value.s[-2:] else None
            if at is not None and _RANDOM.match(file.source.content, at):
                drawn[at] = option
    places = sorted(drawn)
    # A branch that draws it may be the one for a single node.
    if not any(one.context.conditional and one.holds_any(places) for one in file.facts.commands):
        for at, option in drawn.items():
            flag = "--" + option.replace("_", "-")
            summary = f"Each node that runs this script draws its own {flag}, so the nodes never meet."
            yield remark("launch.endpoint", "note", summary, "Give all nodes the same.", at)
