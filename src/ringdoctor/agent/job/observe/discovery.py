"""Which processes are ranks, which are their launchers, and to which job each belongs."""

from __future__ import annotations

import re
import socket
from typing import Iterator, NamedTuple

from ...runtime.core import Agent
from ..operations import Discovered, Member, Selection
from . import processes
from .environment import number
from .processes import UserProcess

_SCHEDULERS_RANK = (
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
)
_SCHEDULERS_SIZE = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANK = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_HOLD_A_RENDEZVOUS = ("torchrun", "accelerate", "deepspeed")
_VLLM_WORKER = re.compile(r"VLLM::Worker_TP([0-9]+)(_EP[0-9]+)?\s*")
_USUAL_PORT = "29500"


class Found(NamedTuple):
    """A rank or a launcher, with what may be told of it."""

    process: UserProcess
    member: Member


def discover(agent: Agent, own_slurm_job: bool) -> Discovered:
    """List the ranks and launchers of every job here. `own_slurm_job` leaves out other SLURM jobs."""
    wanted = agent.environ.get("SLURM_JOB_ID") if own_slurm_job else None
    members = [
        member for process, member in find(None) if wanted is None or process.slurm_job in (None, wanted)
    ]
    return {"hostname": socket.gethostname(), "members": members}


def select(selection: Selection) -> list[Found]:
    jobs = selection.get("jobs")
    return [one for one in find(selection.get("roots")) if jobs is None or one.member["job"] in jobs]


def find(roots: list[int] | None) -> list[Found]:
    """Return the ranks and launchers among `roots` and their descendants, or among all processes."""
    everyone = processes.scan()
    if roots is None:
        tops = [process for process in everyone.values() if process.parent not in everyone]
    else:
        tops = [everyone[pid] for pid in roots if pid in everyone]
    for top in tops:
        for process in (top, *top.descendants()):
            if not (process.is_ours or process.is_helper or process.launcher):
                process.look_closer()
    ranks = list({rank.pid: rank for top in tops for rank in _ranks_from(top, None)}.values())
    if roots is not None:  # `run` started them as ranks, whatever they have loaded
        ranks += [
            top for top in tops if not any(one in ranks or one.launcher for one in (top, *top.descendants()))
        ]
    launchers = [one for top in tops for one in (top, *top.descendants()) if _holds_a_rendezvous(one)]
    found = [Found(launcher, _of_launcher(launcher, ranks)) for launcher in launchers]
    above = {child.pid: one.member for one in found for child in one.process.descendants()}
    ranks = [rank for rank in ranks if not _is_a_bystander(rank, ranks, launchers)]
    for rank in ranks:
        found.append(Found(rank, _of_rank(rank, ranks, above.get(rank.pid))))
    return found


def _claim(process: UserProcess) -> tuple[int | None, ...]:
    """Return what a process has been told of its place. Its helpers inherit the same."""
    variables = process.variables
    return number(variables, "RANK"), number(variables, "LOCAL_RANK"), number(variables, *_SCHEDULERS_RANK)


def _is_a_bystander(process: UserProcess, ranks: list[UserProcess], launchers: list[UserProcess]) -> bool:
    """Say whether it only shares a pod's or a task's variables with the real rank or with its launcher."""
    if process.in_a_group or _claim(process) == (None, None, None):
        return False
    likelier = [rank for rank in ranks if rank.in_a_group or "torch" in rank.libraries - process.libraries]
    return any(
        _claim(other) == _claim(process) and _job_of(other) == _job_of(process)
        for other in (*launchers, *likelier)
    )


def _ranks_from(process: UserProcess, rank_above: UserProcess | None) -> Iterator[UserProcess]:
    if process.is_helper and "forkserver" not in " ".join(process.argv):
        return
    repeats_its_parent = rank_above is not None and _claim(process) == _claim(rank_above)
    unnumbered_peer = process.in_a_group and _claim(process)[:2] == (None, None)
    if (unnumbered_peer or not repeats_its_parent) and _is_rank(process):
        rank_above = process
        yield process
    for child in process.children:
        below = list(_ranks_from(child, rank_above))
        yield from below
        if not below and _is_a_ranks_script(process, child):
            yield child


def _is_rank(process: UserProcess) -> bool:
    if process.is_ours or process.is_helper or process.launcher:
        return False
    if process.in_a_group:
        return True
    if _belongs_to_ray(process):
        return "torch" in process.libraries and {"RANK", "RAY_JOB_ID"} <= process.variables.keys()
    below = process.descendants()
    if any(one.launcher for one in below):
        return False
    if others := [one for one in below if one.in_a_group or _claim(one)[:2] != _claim(process)[:2]]:
        numbered = [one for one in others if _claim(one)[1] is not None or one.in_a_group]
        if numbered:
            return _started_its_peers(process, numbered)
    is_one_of_many_tasks = _claim(process)[2] is not None and (_schedulers_size(process) or 2) > 1
    is_in_batch_script = "SLURM_JOB_ID" in process.variables and "SLURM_STEP_ID" not in process.variables
    if _claim(process)[:2] != (None, None):
        return bool(process.libraries)
    if is_in_batch_script and number(process.variables, *_SCHEDULERS_RANK[:-1]) is None:
        return False
    return is_one_of_many_tasks and bool(process.libraries)


def _belongs_to_ray(process: UserProcess) -> bool:
    """Say whether it is a daemon or a worker of Ray, which may have inherited a rank's variables."""
    line = " ".join(process.argv[:3])
    return process.program == "ray" or line.startswith("ray::") or "/ray/" in line


def _schedulers_size(process: UserProcess) -> int | None:
    return number(process.variables, *_SCHEDULERS_SIZE)


def _started_its_peers(process: UserProcess, below: list[UserProcess]) -> bool:
    """Say whether it is local rank 0 and runs its own script again for the others, as Lightning does."""
    peers = [one for one in below if one.parent == process.pid]
    return bool(peers) and all(one.program == process.program and _claim(one)[1] for one in peers)


def _is_a_ranks_script(parent: UserProcess, child: UserProcess) -> bool:
    """Say whether a launcher has started `child` as a rank, although it has loaded nothing that shows it."""
    if parent.wraps_a_rank:
        return not any(one.launcher for one in (child, *child.descendants()))
    was_given_a_rank = _claim(child)[0] is not None and _claim(child)[:2] != _claim(parent)[:2]
    return (
        parent.launcher in _HOLD_A_RENDEZVOUS and was_given_a_rank and not (child.is_ours or child.launcher)
    )


def _holds_a_rendezvous(process: UserProcess) -> bool:
    """Say whether it is the launcher that starts this node's ranks itself."""
    only_starts_nodes = process.launcher == "deepspeed" and process.program != "deepspeed.launcher.launch"
    if process.launcher not in _HOLD_A_RENDEZVOUS or only_starts_nodes:
        return False
    return not any(one.launcher in _HOLD_A_RENDEZVOUS for one in process.descendants())


def _member(process: UserProcess, job: str, master: str, label: str) -> Member:
    return {
        "pid": process.pid,
        "state": process.state,
        "is_rank": False,
        "label": label,
        "job": f"{job}@{master.rpartition(':')[0]}",
        "master": master,
        "slurm_job": process.slurm_job,
        "command": " ".join(process.argv)[:2000],
        "number": None,
        "local_rank": None,
        "world_size": None,
        "expects": [],
    }


def _of_launcher(process: UserProcess, ranks: list[UserProcess]) -> Member:
    host = process.option("master_addr") or process.option("main_process_ip") or "localhost"
    port = process.option("master_port") or process.option("main_process_port") or _USUAL_PORT
    master = process.option("rdzv_endpoint") or f"{host}:{port}"
    if not re.search(r":[0-9]+$", master):
        master += ":29400"
    own = [rank for rank in process.descendants() if rank in ranks]
    nodes, per_node, index = (
        process.option(name) or "" for name in ("nnodes", "nproc_per_node", "node_rank")
    )
    is_torchrun = process.launcher == "torchrun"
    if own and not is_torchrun:  # the others take options from files too
        master = _master(own[0]) or master
    job = f"{process.slurm_job or ''}/{master.rpartition(':')[2]}/{process.option('rdzv_id') or ''}"
    if is_torchrun and nodes in ("", "1"):
        job += f"/{socket.gethostname()}/{process.pid}"
    member = _member(process, job, master, process.launcher or "")
    per_node = per_node or "1"
    if is_torchrun and (nodes or "1").isdecimal() and per_node.isdecimal():
        member["world_size"] = int(nodes or "1") * int(per_node)
        if index.isdecimal() and process.option("rdzv_backend") in (None, "static"):
            member["expects"] = [int(index) * int(per_node) + n for n in range(min(int(per_node), 1024))]
    return member


def _master(process: UserProcess) -> str:
    variables = process.variables
    if "MASTER_PORT" not in variables:
        return ""
    return f"{variables.get('MASTER_ADDR', '')}:{variables['MASTER_PORT']}"


def _of_rank(process: UserProcess, ranks: list[UserProcess], launcher: Member | None) -> Member:
    peers = [rank for rank in process.children if rank in ranks]
    told = peers[0] if peers and not _master(process) else process  # Lightning tells only its children
    member = _member(process, _job_of(told), _master(told), "rank")
    if _is_a_task(told):
        member["job"] = f"{_job_of(told)}@"
    if launcher:
        member["job"] = launcher["job"]
    member["is_rank"] = True
    member["local_rank"] = number(process.variables, *_LOCAL_RANK)
    member["number"] = _number(process, ranks)
    member["world_size"] = number(told.variables, "WORLD_SIZE")
    if member["world_size"] is None and _is_a_task(process) and member["number"] is not None:
        member["world_size"] = _schedulers_size(process)
    return member


def _is_a_task(process: UserProcess) -> bool:
    """Say whether srun or mpirun gave it its place. Its rendezvous may then be set only later, by itself."""
    is_one_of_several = (_schedulers_size(process) or 2) > 1
    has_a_place = number(process.initial, *_SCHEDULERS_RANK) is not None and is_one_of_several
    return has_a_place and "MASTER_PORT" not in process.initial and "RAY_JOB_ID" not in process.variables


def _job_of(process: UserProcess) -> str:
    """Return a name for the job that all its ranks share, on every node."""
    variables, slurm = process.variables, process.slurm_job or ""
    if _is_a_task(process):
        mpi = variables.get("PMIX_NAMESPACE") or variables.get("PALS_APID")
        return f"{slurm}/step {mpi or variables.get('SLURM_STEP_ID') or process.program}/"
    if "MASTER_PORT" in variables:
        return f"{slurm}/{variables['MASTER_PORT']}/"
    if process.argv[0].startswith(("ray::", "VLLM::")):
        return f"{slurm}/{variables.get('RAY_JOB_ID', 'workers')}/"
    return f"{slurm}/{process.program}/"


def _number(process: UserProcess, ranks: list[UserProcess]) -> int | None:
    rank, local, task = _claim(process)
    is_inherited = any(
        one is not process and _claim(one) == _claim(process) and _job_of(one) == _job_of(process)
        for one in ranks
    )
    if rank is not None:
        return None if is_inherited else rank
    if worker := _VLLM_WORKER.fullmatch(" ".join(process.argv)):
        return int(worker[1])
    first = next((one for one in ranks if one.pid == process.parent), process)
    peers = [one for one in first.children if one in ranks and _claim(one)[1]]
    if peers:
        node = number(peers[0].variables, "NODE_RANK", "GROUP_RANK") or 0
        return node * (1 + len(peers)) + (local or 0)
    return None if is_inherited or process.argv[0].startswith("ray::") else task
