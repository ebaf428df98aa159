"""The options of `run`, `follow`, `stop` and `sbatch`."""

import math
import os
import re
from typing import Annotated, TypedDict

from ringdoctor.model.errors import InputError
from ringdoctor.options.check import ClusterOptions
from ringdoctor.options.declare import Option, above_zero, between, not_negative, require_pattern
from ringdoctor.options.launchers import MOST_HOSTS
from ringdoctor.options.report import GateOptions, IgnoreOptions

MOST_RANKS_PER_NODE = 256
USUAL_STALL_TIMEOUT = 300.0
"""Half of the ten minutes after which torch ends an NCCL job that waits."""
LINK_TIMEOUT = 120.0
LINK_TIMEOUT_WITH_RESTARTS = 25.0
LINK_TIMEOUTS = (5, 86400)


def _ranks(text: str) -> int | None:
    if text in ("auto", "gpu"):
        return None
    if not text.isdecimal():
        raise InputError(f"--nproc-per-node {text!r} is neither a number nor `gpu`")
    return int(text)


def _require_duration(spelling: str, seconds: float) -> None:
    if not (math.isfinite(seconds) and seconds > 0):
        raise InputError(f"{spelling} must be a number of seconds above 0, not {seconds}")


def rank_ranges(given: str | int) -> list[range]:
    """Return the ranks in text such as `0,8-15`, or nothing if it is no such list."""
    ranges = []
    for part in str(given).split(","):
        ends = re.fullmatch(r" *([0-9]{1,9})(?:-([0-9]{1,9}))? *", part)
        if not ends or int(ends[2] or ends[1]) < int(ends[1]):
            return []
        ranges.append(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return ranges


def _require_ranks(spelling: str, given: str | int) -> None:
    if not rank_ranges(given):
        raise InputError(f"{spelling} {given!r} is not a list of ranks, such as 0,8-15")


class StallOptions(TypedDict, total=False):
    """Says what to do about a job that makes no progress."""

    stall_timeout: Annotated[
        float | None,
        Option(
            "After this long without progress, report which rank the others wait for. Default: 300.",
            "SECONDS",
            check=_require_duration,
        ),
    ]
    kill_on_stall: Annotated[bool, Option("End the job after the report of a stall.")]
    progress: Annotated[
        str | None,
        Option("Of the job's output, only matching lines are progress.", "REGEX", check=require_pattern),
    ]


class ShownOptions(TypedDict, total=False):
    """Chooses the output that is shown. The run folder holds all of it."""

    show_ranks: Annotated[
        str | int | None,
        Option("Show only these ranks' output: 0,8-15. The files get all.", "LIST", check=_require_ranks),
    ]


class RecoveryOptions(TypedDict, total=False):
    """Says how a job is carried through its failures."""

    max_restarts: Annotated[
        int | None,
        Option(
            "Check and start again after a failure, at most this often. Default: PET_MAX_RESTARTS, else 0.",
            "N",
            check=not_negative,
            aliases=("--max_restarts",),
        ),
    ]
    spares: Annotated[
        int,
        Option("Keep the last N nodes in reserve, to replace bad ones.", "N", default=0, check=not_negative),
    ]
    requeue: Annotated[bool, Option("SLURM: with no spare left, requeue the job without the bad nodes.")]


class JobOptions(StallOptions, ShownOptions, RecoveryOptions, GateOptions, total=False):
    """Says how to start a job and watch over it."""

    nproc_per_node: Annotated[
        int | None,
        Option(
            "Ranks on each node. Default: one per GPU, else one.",
            "N",
            check=between(1, MOST_RANKS_PER_NODE),
            aliases=("--nproc_per_node",),
            parse=_ranks,
        ),
    ]
    exec: Annotated[bool, Option("Run any command once per node, without torchrun.")]
    no_python: Annotated[bool, Option("The ranks run a program, and not a Python script.")]
    override: Annotated[bool, Option("Replace values that you set and that are proven broken.")]
    force: Annotated[bool, Option("Start in spite of errors that no setting fixes, or on a slower network.")]
    grace: Annotated[float, Option("Time to end after a signal.", "SECONDS", default=60, check=not_negative)]
    link_timeout: Annotated[
        float | None,
        Option(
            "Silence after which a node counts as lost, and ends its ranks. Default: 120, with restarts 25.",
            "SECONDS",
            check=between(*LINK_TIMEOUTS, "seconds"),
        ),
    ]
    detach: Annotated[bool, Option("Leave the job running. See `follow` and `stop`.")]
    run_dir: Annotated[
        str | os.PathLike[str] | None, Option("Where the logs go. Default: ./ringdoctor-runs/TIME.", "FOLDER")
    ]


class RunOptions(JobOptions, ClusterOptions):
    """Lists the keywords of `run`."""


class FollowOptions(StallOptions, ShownOptions, IgnoreOptions):
    """Lists the keywords of `follow`."""


class StopOptions(IgnoreOptions, total=False):
    """Lists the keywords of `stop`."""

    grace: Annotated[
        float | None, Option("Time to end after SIGTERM. Default: the run's.", "SECONDS", check=not_negative)
    ]


class BatchOptions(TypedDict, total=False):
    """Shapes the allocation of a batch script, where that differs from `run`'s."""

    nodes: Annotated[
        int, Option("How many nodes.", "N", default=2, check=between(1, MOST_HOSTS), aliases=("-N",))
    ]
    gpus_per_node: Annotated[int | None, Option("GPUs on each node. Default: all.", "N", check=not_negative)]
    cpus_per_node: Annotated[
        int | None,
        Option("CPUs on each node. Default: whole nodes, with --exclusive.", "N", check=above_zero),
    ]
    time: Annotated[
        str | None,
        Option("The time limit. Default: the partition's, or 15 minutes for a smoke test.", "LIMIT"),
    ]
    constraint: Annotated[str | None, Option("The features that the nodes must have.", "LIST")]
    job_name: Annotated[str | None, Option("The job's name. Default: the script's.", "NAME")]
    signal: Annotated[str | None, Option("Warn the ranks before the time limit: USR1@120.", "NAME@SECONDS")]
