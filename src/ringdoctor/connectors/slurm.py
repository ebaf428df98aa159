"""Which SLURM job to use: the one around this process, one by its id, or a new one."""

import contextlib
import os
import re
from collections.abc import Callable

from ringdoctor.connectors import allocation, hosts, srun, tools
from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.target import Target, current_slurm_job, log
from ringdoctor.model.errors import InputError
from ringdoctor.model.names import count, fold
from ringdoctor.options.declare import changed
from ringdoctor.options.launchers import AllocationOptions

CHECK_MINUTES = 15
IMAGE_SECONDS = 900
"""pyxis imports an image before the task starts, and says nothing meanwhile."""
_SHARES_NODES = re.compile(r"-[cs]|--(cpus-per|oversubscribe|exclusive)")


def connect(target: Target, timeout: float, progress: Callable[[str], None]) -> Channel:
    if target.names_hosts and not target.asked_launchers():
        log.warning(
            "ringdoctor: with --exclude, and SLURM at hand, these hosts are reached through SLURM. "
            "Add --slurm to say so, or --via 'ssh {host}' for ssh."
        )
    extra = tools.words_of(target.options["srun_args"] or (), "--srun-args")
    job_id = current_slurm_job() if target.options["jobid"] is None else str(target.options["jobid"])
    if job_id and target.options["jobid"] is None and os.environ.get("SLURM_HET_SIZE", "1") != "1":
        raise InputError(
            f"job {job_id} is heterogeneous, and ringdoctor can use only its first component. To use that "
            f"alone, add --jobid {job_id}."
        )
    with contextlib.ExitStack() as stack:
        if job_id is None:
            own = allocation.Allocation(_request(target), target.options["queue_timeout"], progress)
            stack.callback(own.close)
            job_id = own.id
        elif given := changed(AllocationOptions, target.options):
            raise InputError(
                f"{given[0].spelling} is for requesting a new allocation, and job {job_id} already has one"
            )
        job = allocation.describe(job_id, timeout)
        nodes = _chosen(target, job)
        options = [f"--jobid={job.id}", *_gpus(job, nodes, extra), *extra]
        if any(word.startswith("--container") for word in extra):
            timeout = max(timeout, IMAGE_SECONDS)
        channel = srun.start(nodes, options, target.startup(), timeout)
        if not _asks_for_gpus(extra):
            channel.granted_gpus, channel.gpus_optional = job.gpus, not job.asked_for_gpus
        channel.on_close = stack.pop_all().close
    return channel


def _request(target: Target) -> list[str]:
    names = target.host_names()
    if target.options["nodes"] is None and not names:
        raise InputError(
            "this shell is in no SLURM allocation. Request one with --nodes N (and --partition, --gres...), "
            "or join a running job with --jobid."
        )
    extra = tools.words_of(target.options["salloc_args"] or (), "--salloc-args")
    usual_time = None if target.for_job else CHECK_MINUTES
    values = {
        "job-name": "ringdoctor",
        "nodes": target.options["nodes"] or len(names),
        "nodelist": ",".join(names) or None,
        "exclude": ",".join(hosts.named(target.options["exclude"])) or None,
        "time": target.options["time"] or usual_time,
        **{name: target.options.get(name) for name in ("partition", "account", "qos", "gres")},
    }
    whole = [] if any(_SHARES_NODES.match(word) for word in extra) else ["--exclusive"]
    if target.outlives_nodes:
        extra = ["--no-kill", *extra]
    return [*(f"--{name}={value}" for name, value in values.items() if value is not None), *whole, *extra]


def _chosen(target: Target, job: allocation.SlurmJob) -> list[str]:
    named, excluded = target.host_names(), set(hosts.named(target.options["exclude"]))
    if strangers := [name for name in named if name not in job.gpus]:
        raise InputError(f"{fold(strangers)} is not in job {job.id}, which has {fold(job.gpus)}")
    usable = [node for node in dict.fromkeys([*named, *job.gpus]) if node not in excluded]
    wanted = target.options["nodes"] or len(set(named) - excluded if named else usable)
    if not 0 < wanted <= len(usable):
        raise InputError(f"job {job.id} has {count(len(usable), 'node')} to use, and {wanted or 1} is needed")
    return usable[:wanted]


def _asks_for_gpus(srun_args: list[str]) -> bool:
    return any(word.startswith(("--gres=", "--gpus", "-G")) for word in srun_args)


def _gpus(job: allocation.SlurmJob, nodes: list[str], extra: list[str]) -> list[str]:
    """A step inherits --gpus-per-task from its job, so it has to ask for the node's share by number."""
    shares = {job.gpus[node] for node in nodes}
    if shares == {0} or _asks_for_gpus(extra):
        return []
    if len(shares) > 1:
        spread = ", ".join(f"{job.gpus[node]} on {node}" for node in nodes[:8])
        raise InputError(
            f"job {job.id} holds a different number of GPUs on each node ({spread}), and one step cannot "
            "take them all. Allocate with --gpus-per-node, or use fewer: "
            f"--srun-args=--gres=gpu:{min(shares)}"
        )
    return [f"--gres=gpu:{shares.pop()}"]
