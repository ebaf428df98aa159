"""Node ranks: expanded too early, the same on every node, or out of range."""

import re
from collections.abc import Iterator

from ringdoctor.lint.facts import Count, Facts, Launch, Resources
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.placed import EARLY_RANK, LOCAL_RANK, UNKNOWN, Text
from ringdoctor.lint.text.source import Edit
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.problem import Problem

_EARLY = "This is expanded once, before srun starts the tasks, so every task gets the same rank"
_IN_THE_TASK = "each task expand it:\n  srun bash -c 'torchrun --node-rank=$SLURM_NODEID ...'"
_LATE = f"Let {_IN_THE_TASK}"
# Other names may be meant for envsubst.
_FROM_THE_POD = r"\$\{?(RANK|PET_NODE_RANK|JOB_COMPLETION_INDEX)\}?"
_RANK_VARIABLES = ("RANK", "NODE_RANK", "LOCAL_RANK", "GROUP_RANK", "MACHINE_RANK")


@rule(Subject.RANKS)
def node_ranks(file: LaunchFile) -> Iterator[Remark]:
    """Report node ranks that are expanded before srun, are the same on every node, or are out of range."""
    for launch in file.facts.launches:
        yield from _check(launch, file.facts, file.source.content)


def _check(launch: Launch, facts: Facts, content: str) -> Iterator[Remark]:
    step = launch.context.step
    if launch.context.in_srun and step and not (step.task_count and step.task_count.value == 1):
        if EARLY_RANK in launch.options.get("node_rank", Text()).s:
            yield _early_node_rank(launch, step, facts)
        else:
            yield from _early_in_program(launch, step, facts, content)
        yield from _early_device(launch, step)
        yield from _same_everywhere(launch)
    elif launch.context.role and step and launch.tool in TOOLS and launch.static:
        yield from _in_pods(launch, step)
    rank, nodes = launch.count("node_rank") or _last_of_loop(launch, facts), launch.count("nnodes")
    if rank and nodes and rank.value >= nodes.value > 0:
        summary = f"Node rank {rank.value} is out of range: the last node is number {nodes.value - 1}."
        problem = Problem(
            "launch.shape", "error" if launch.static else "note", summary, "Count the nodes from 0."
        )
        yield Remark(problem, rank.at, (nodes.at, launch.at))
    is_each_turn = launch.context.looped and launch.context.background and not launch.context.conditional
    is_one_of_several = launch.static and launch.options.get("nnodes", Text("1")).s != "1"
    if (fixed := launch.count("node_rank")) and is_each_turn and is_one_of_several and fixed.at > launch.at:
        summary = "Each turn of the loop starts a node with this same rank."
        yield Remark(Problem("launch.shape", "note", summary, "Give it the loop's number."), fixed.at)


def _last_of_loop(launch: Launch, facts: Facts) -> Count | None:
    rank = launch.options.get("node_rank", Text())
    every_turn = launch.context.looped and not launch.context.conditional
    if every_turn and rank.s == UNKNOWN and rank.start in facts.loop_ends:
        return Count(facts.loop_ends[rank.start], rank.start)
    return None


def _early_node_rank(launch: Launch, step: Resources, facts: Facts) -> Remark:
    rank = launch.options["node_rank"]
    at = rank.at[rank.s.index(EARLY_RANK)]
    severity: Severity
    if launch.static:
        certain = step.nodes and launch.tool == "torchrun" and not launch.has_hidden_options
        severity = "error" if certain else "warning"
        summary = f"{_EARLY} and the rendezvous never completes."
    else:
        severity = "note"
        summary = f"{_EARLY}. It does no harm here: this rendezvous assigns the ranks itself."
    # A backslash leaves the expansion to the task only inside the quoted script of the one shell it starts.
    in_task_script = launch.context.shells == 1 and step.at < launch.at < at
    edits = (Edit(at, "$", "\\$"),) if launch.static and in_task_script and at in facts.escapable else ()
    problem = Problem("launch.rank-expanded-early", severity, summary, _LATE)
    return Remark(problem, at, (rank.at[-1], launch.at, step.at), edits)


def _is_behind_a_script(launch: Launch, step: Resources, content: str) -> bool:
    """Tell whether srun starts a shell script, which gets the launch command as its arguments."""
    between = content[max(step.at, launch.at - 400) : launch.at]
    return not launch.context.shells and bool(re.search(r"\.sh[\"']?\s", between))


def _early_in_program(launch: Launch, step: Resources, facts: Facts, content: str) -> Iterator[Remark]:
    """Report a rank that is expanded early into the program's own arguments or variables."""
    severity: Severity
    for before, word in zip([Text(), *launch.arguments], launch.arguments, strict=False):
        flag = word.s if "=" in word.s else before.s
        if (at := word.where(EARLY_RANK)) is not None and re.match(r"(?i)[-+\w.]*rank(?:=|$)", flag):
            severity = "note" if launch.tool in TOOLS else "warning"
            yield Remark(Problem("launch.rank-expanded-early", severity, f"{_EARLY}.", _LATE), at, (step.at,))
    for name in _RANK_VARIABLES:
        if (at := launch.environment.get(name, Text()).where(EARLY_RANK)) is not None:
            # A launcher sets these afresh, and another script may.
            is_sourced = launch.context.shells and (facts.sources_unseen or facts.sourced)
            may_be_set_again = is_sourced or _is_behind_a_script(launch, step, content)
            severity = (
                "warning" if launch.tool == "python" and step.nodes and not may_be_set_again else "note"
            )
            fix = "Read SLURM_PROCID, SLURM_NODEID and SLURM_LOCALID in the task, not in the batch script."
            yield Remark(
                Problem("launch.rank-expanded-early", severity, f"{_EARLY} in {name}.", fix), at, (step.at,)
            )


def _early_device(launch: Launch, step: Resources) -> Iterator[Remark]:
    if (at := launch.environment.get("CUDA_VISIBLE_DEVICES", Text()).where(EARLY_RANK)) is not None:
        tasks = step.task_count
        severity: Severity = "warning" if tasks and step.nodes and tasks.value > step.nodes.value else "note"
        summary = "This is expanded once, before srun starts the tasks, so every task sees only GPU 0."
        fix = "Remove it, and call torch.cuda.set_device with the task's own SLURM_LOCALID."
        yield Remark(Problem("launch.rank-expanded-early", severity, summary, fix), at, (step.at,))


def _same_everywhere(launch: Launch) -> Iterator[Remark]:
    step, nodes = launch.context.step, launch.count("nnodes")
    assert step
    rank = launch.options.get("node_rank")
    if launch.tool not in TOOLS or not launch.static:
        return
    if rank and launch.context.direct and re.fullmatch(r"\$\{?SLURM_\w+\}?", rank.s):
        summary = f"srun starts no shell, so the launcher gets the text {rank.s} instead of a number."
        yield Remark(Problem("launch.shape", "error", summary, _LATE), rank.start, (step.at,))
    if not (step.nodes and step.nodes.value > 1 and nodes and nodes.value > 1) or launch.context.conditional:
        return
    fix = f"Use --rdzv-backend=c10d with --rdzv-endpoint, which needs no node rank. Or let {_IN_THE_TASK}"
    given = launch.options.keys() & {"master_addr", "config_file", UNKNOWN}
    # With no shell inside the task, whatever the batch script expanded is the same for all.
    expanded_outside = rank and launch.context.direct and rank.s == UNKNOWN
    if rank and (rank.number is not None or rank.s == LOCAL_RANK or expanded_outside):
        summary = "srun gives every node this same node rank, so the rendezvous never completes."
        yield Remark(Problem("launch.shape", "error", summary, fix), rank.start, (launch.at, step.at))
    elif not rank and not launch.has_hidden_options:
        summary = (
            "The default rendezvous needs --node-rank. Without it every node is node 0, and the job hangs."
        )
        yield Remark(Problem("launch.shape", "error", summary, fix), launch.at, (step.at,))
    elif not rank and launch.tool == "accelerate" and given == {"master_addr"}:
        summary = "Without --machine_rank every node takes the same rank from accelerate's configuration."
        fix = "Add --rdzv_backend=c10d, or --machine_rank=$SLURM_NODEID inside srun bash -c '...'."
        yield Remark(Problem("launch.shape", "note", summary, fix), launch.at, (step.at,))


def _in_pods(launch: Launch, pods: Resources) -> Iterator[Remark]:
    rank, nodes = launch.options.get("node_rank"), launch.count("nnodes")
    if not rank or launch.context.conditional:
        return
    if launch.context.direct and (name := re.fullmatch(_FROM_THE_POD, rank.s)):
        summary = f"Kubernetes starts no shell, so the launcher gets the text {rank.s} instead of a number."
        yield Remark(Problem("launch.shape", "error", summary, f"Write $({name[1]})."), rank.start)
    role = launch.context.role.lower()
    if rank.number is None or not (nodes and pods.nodes and nodes.value == pods.nodes.value > 1):
        return
    # Beside a master, a single worker may well be written as node 1.
    if role == "pod" or (role == "worker" and (rank.number == 0 or nodes.value > 2)):
        summary = "Several pods have this same node rank, so the rendezvous never completes."
        fix = "Take it from the pod's index, or use --rdzv-backend=c10d, which needs no node rank."
        yield Remark(Problem("launch.shape", "error", summary, fix), rank.start, (pods.nodes.at,))
