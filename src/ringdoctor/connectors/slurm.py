"""Which SLURM job to use: the one around this process, one by its id, or a new one."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from ringdoctor.connectors import allocation, hosts, srun, tools
from ringdoctor.connectors.channel import Channel
from ringdoctor.model.errors import InputError
from ringdoctor.model.names import count, fold

if TYPE_CHECKING:
    from ringdoctor.connectors.target import Target

CHECK_MINUTES = 15
IMAGE_SECONDS = 900
"""pyxis imports an image before the task starts, and says nothing meanwhile."""
OF_A_NEW_JOB = ("partition", "account", "qos", "gres", "time", "salloc_args")
_SHARES_NODES = re.compile(r"-[cs]|--(cpus-per|oversubscribe|exclusive)")


def current_job() -> str | None:
    return os.environ.get("SLURM_JOB_ID") or os.environ.get("SLURM_JOBID") or None


def connect(target: "Target", timeout: float, progress: Callable[[str], None]) -> Channel:
    extra = tools.words_of(target.srun_args or (), "--srun-args")
    job_id = current_job() if target.jobid is None else str(target.jobid)
    if job_id and target.jobid is None and os.environ.get("SLURM_HET_SIZE", "1") != "1":
        raise InputError(
            f"job {job_id} is heterogeneous, and ringdoctor can use only its first component. To use that "
            f"alone, add --jobid {job_id}."
        )
    with contextlib.ExitStack() as stack:
        if job_id is None:
            own = allocation.Allocation(_request(target), target.queue_timeout, progress)
            stack.callback(own.close)
            job_id = own.id
        elif given := [name for name in OF_A_NEW_JOB if getattr(target, name) is not None]:
            raise InputError(
                f"--{given[0].replace('_', '-')} is for requesting a new allocation, and job {job_id} "
                "already has one"
            )
        job = allocation.describe(job_id, timeout)
        nodes = _chosen(target, job)
        options = [f"--jobid={job.id}", *_gpus(job, nodes, extra), *extra]
        if any(word.startswith("--container") for word in extra):
            timeout = max(timeout, IMAGE_SECONDS)
        channel = srun.start(nodes, options, target.startup(), timeout)
        channel.on_close = stack.pop_all().close
    return channel


def _request(target: "Target") -> list[str]:
    names = target.host_names()
    if target.nodes is None and not names:
        raise InputError(
            "this shell is in no SLURM allocation. Request one with --nodes N (and --partition, --gres...), "
            "or join a running job with --jobid."
        )
    extra = tools.words_of(target.salloc_args or (), "--salloc-args")
    values = {
        "job-name": "ringdoctor",
        "nodes": target.nodes or len(names),
        "nodelist": ",".join(names) or None,
        "exclude": ",".join(hosts.expand(target.exclude or "")) or None,
        "time": target.time or (None if target.for_job else CHECK_MINUTES),
        **{name: getattr(target, name) for name in ("partition", "account", "qos", "gres")},
    }
    whole = [] if any(_SHARES_NODES.match(word) for word in extra) else ["--exclusive"]
    return [*(f"--{name}={value}" for name, value in values.items() if value is not None), *whole, *extra]


def _chosen(target: "Target", job: allocation.SlurmJob) -> list[str]:
    named, excluded = target.host_names(), set(hosts.expand(target.exclude or ""))
    if strangers := [name for name in named if name not in job.gpus]:
        raise InputError(f"{fold(strangers)} is not in job {job.id}, which has {fold(job.gpus)}")
    usable = [node for node in dict.fromkeys([*named, *job.gpus]) if node not in excluded]
    wanted = target.nodes or len(set(named) - excluded if named else usable)
    if not 0 < wanted <= len(usable):
        raise InputError(f"job {job.id} has {count(len(usable), 'node')} to use, and {wanted or 1} is needed")
    return usable[:wanted]


def _gpus(job: allocation.SlurmJob, nodes: list[str], extra: list[str]) -> list[str]:
    """A step inherits --gpus-per-task from its job, so it has to ask for the node's share by number."""
    shares = {job.gpus[node] for node in nodes}
    if shares == {0} or any(word.startswith(("--gres=", "--gpus", "-G")) for word in extra):
        return []
    if len(shares) > 1:
        spread = ", ".join(f"{job.gpus[node]} on {node}" for node in nodes[:8])
        raise InputError(
            f"job {job.id} holds a different number of GPUs on each node ({spread}), and one step cannot "
            "take them all. Allocate with --gpus-per-node, or use fewer: "
            f"--srun-args=--gres=gpu:{min(shares)}"
        )
    return [f"--gres=gpu:{shares.pop()}"]
