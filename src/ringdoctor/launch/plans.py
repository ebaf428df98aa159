"""Each node's part of a job: its ranks, torchrun's options and the variables."""

import os
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ringdoctor.agent.job.spool import FILES
from ringdoctor.analysis.reachability import Reach
from ringdoctor.launch.job import JobSpec
from ringdoctor.launch.launcher_flags import Addition, Completion, described
from ringdoctor.model.addresses import with_port
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Master
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices, environment, version
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.plan import c10d
from ringdoctor.plan.rank_variables import rank_variables

_DUMP_NAMES = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
_BUFFER_NAMES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")


class Place(Struct):
    """Records one node of a running job: its ranks, and where its files are."""

    node: str
    spool: str
    ranks: list[int]
    """The global ranks that run there."""
    clock: float = 0.0
    """How far its clock is ahead of the controller's."""
    ras: str | None = None


def places(snapshot: Snapshot, master: Master, spools: dict[str, str]) -> list[Place]:
    """Give each node its ranks. The master's node is first: static rendezvous puts the store there."""
    found, first = [], 0
    for node in sorted(snapshot.alive, key=lambda node: node != master.node):
        size = devices.ranks_on(snapshot, node)
        found.append(Place(node, spools[node], list(range(first, first + size))))
        first += size
    return found


def c10d_variables(job: JobSpec, snapshot: Snapshot, master: Master) -> dict[str, dict[str, str]]:
    """Return what a c10d rendezvous under `--exec` needs on each node, but for what the user has set."""
    if not job.exec:
        return {}
    needed = c10d.options(snapshot, Reach(snapshot), Selector(snapshot), master.node, master.addr)
    return {
        node: {name: value for name, value in values.items() if not snapshot.facts[node].env.get(name)}
        for node, values in needed.items()
    }


def launcher_obstacle(job: JobSpec, snapshot: Snapshot, master: Master | None) -> str | None:
    """Return why the user's launcher cannot make one job of these nodes, if it cannot."""
    if not job.launcher or not master:
        return None
    return Completion(job.launcher, snapshot, master, override=job.override).obstacle()


def launcher_additions(
    job: JobSpec, snapshot: Snapshot, master: Master, everywhere: list[Place], say: Callable[[str], None]
) -> dict[str, Addition]:
    """Return the flags and variables that the user's launcher gets on each node, and say what they are."""
    if not job.launcher:
        if len(everywhere) > 1 and _starts_copies(job):
            say("under --exec, every node starts a whole job of its own. Without it, `run` makes them one.")
        return {}
    completion = Completion(job.launcher, snapshot, master, override=job.override)
    additions = completion.additions({place.node: place.spool for place in everywhere})
    for line in described(job.launcher, additions):
        say(line)
    return additions


def _starts_copies(job: JobSpec) -> bool:
    """Whether the command is DeepSpeed's, and would not keep to the node that it is started on."""
    if not job.exec or os.path.basename(job.argv[0]) != "deepspeed":
        return False
    return "--no_ssh" not in job.argv


def ras_address(job: JobSpec, facts: Facts, free_port: int) -> str | None:
    """Return where to ask NCCL's RAS about this job, if anyone will.

    Jobs on one node share RAS's default port and either may answer, so a watched job gets its own.
    """
    own = environment.effective(facts)
    if own.get("NCCL_RAS_ENABLE") == "0" or not (own.get("NCCL_RAS_ADDR") or job.stall_timeout or job.detach):
        return None
    return own.get("NCCL_RAS_ADDR") or f"localhost:{free_port}"


def plan(
    job: JobSpec,
    everywhere: list[Place],
    index: int,
    facts: Facts,
    master: Master,
    settings: dict[str, str | None],
    addition: Addition | None = None,
) -> dict[str, Any]:
    """Return what the node at `index` needs to start its ranks."""
    place, own = everywhere[index], environment.effective(facts, settings)
    shape = {"NNODES": len(everywhere), "NODE_RANK": index, "NPROC_PER_NODE": len(place.ranks)}
    shape_and_master = {**shape, "MASTER_ADDR": master.addr, "MASTER_PORT": master.port}
    env: dict[str, Any] = {**_recording(place, facts, own), **settings, **shape_and_master}
    argv = job.argv
    if job.launcher and addition:
        argv = job.launcher.with_flags(addition.flags)
        env |= addition.env
    if job.launcher and job.launcher.is_server:  # it numbers its workers itself
        env["PYTHONUNBUFFERED"] = 1
    elif job.exec:
        env |= {f"PET_{name}": value for name, value in shape_and_master.items()}  # torchrun's defaults
        one_rank = len(place.ranks) == 1  # otherwise the command's own launcher gives out the ranks
        env |= rank_variables(
            rank=place.ranks[0] if one_rank else None,
            world_size=everywhere[-1].ranks[-1] + 1,
            local_rank=0 if one_rank else None,
            local_world_size=len(place.ranks),
            node_rank=index,
        )
        env["PYTHONUNBUFFERED"] = 1
    env["TORCH_ELASTIC_SHUTDOWN_TIMEOUT"] = round(job.grace)
    options = [f"--{name.lower()}={value}" for name, value in shape.items()]
    options += ["--rdzv_backend=static", f"--rdzv_endpoint={with_port(master.addr, master.port)}"]
    options += ["--max_restarts=0", f"--log_dir={place.spool}/torchrun"]
    labels = ["nccl"] if job.exec else [f"rank{rank}.nccl" for rank in place.ranks]
    logged = not own.get("NCCL_DEBUG") and not own.get("NCCL_DEBUG_FILE")
    return {
        "argv": argv,
        "files": addition.files if addition else {},
        "python": job.python,
        "torchrun": None if job.exec else options,
        "env": {name: None if value is None else str(value) for name, value in env.items()},
        "ranks": [
            {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": f"{place.spool}/{FILES}/{label}.%p.log"}
            if logged
            else {}
            for label in labels
        ],
        "numbers": place.ranks,
        "grace": job.grace,
        "detach": job.detach,
    }


def _recording(place: Place, facts: Facts, own: dict[str, str]) -> dict[str, str]:
    """Turn on the Flight Recorder where the user has not set it up. torch 2.8 renamed two variables."""
    torch = version.parse((facts.software.torch or "2.8.0").partition("+")[0])
    spelling = 0 if torch >= (2, 8, 0) else 1
    wanted = {
        "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",
        "TORCH_NCCL_DEBUG_INFO_PIPE_FILE": f"{place.spool}/dump-",
        **({"NCCL_RAS_ADDR": place.ras} if place.ras else {}),
    }
    if not any(own.get(name) for name in _DUMP_NAMES):
        wanted[_DUMP_NAMES[spelling]] = f"{place.spool}/{FILES}/flight-recorder-"
    if not any(own.get(name) for name in _BUFFER_NAMES):
        wanted[_BUFFER_NAMES[spelling]] = "2000"
    new_name, old_name = _BUFFER_NAMES
    if (2, 8, 0) <= torch < (2, 11, 0):  # these open the pipe for dumps only under the old name
        wanted[old_name] = own.get(new_name) or "2000"
    return {name: value for name, value in wanted.items() if not own.get(name)}
