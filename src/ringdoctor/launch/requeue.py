"""Puts the SLURM batch job around this process back in the queue, without some nodes."""

import os
import signal
from collections.abc import Sequence

from ringdoctor.connectors import allocation, hosts, tools
from ringdoctor.connectors.target import Target, current_slurm_job
from ringdoctor.model.errors import InputError

_SECONDS = 20


def times_requeued() -> int:
    text = os.environ.get("SLURM_RESTART_COUNT", "")
    return int(text) if text.isdecimal() else 0


def require_batch_job(target: Target) -> None:
    job = current_slurm_job()
    uses_it = target.launcher() == "slurm" and target.options["jobid"] is None
    if not (job and uses_it and allocation.field_of(job, "BatchFlag", _SECONDS) not in ("", "0")):
        raise InputError(
            "--requeue works only in a SLURM batch job, on its own nodes. `ringdoctor sbatch --requeue` "
            "prints the script for one."
        )


def without(nodes: Sequence[str]) -> None:
    """Requeue the job. SLURM changes only a job that waits, and sends this process SIGTERM meanwhile."""
    job = current_slurm_job() or ""
    before = allocation.field_of(job, "ExcNodeList", _SECONDS)
    excluded = ",".join(dict.fromkeys([*(hosts.expand(before) if before else []), *nodes]))
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)  # scontrol inherits that
    try:
        tools.ask(["scontrol", "requeuehold", job], _SECONDS)
        try:
            tools.ask(["scontrol", "update", f"JobId={job}", f"ExcNodeList={excluded}"], _SECONDS)
            tools.ask(["scontrol", "release", job], _SECONDS)
        except InputError as error:
            raise InputError(f"{error}. The job is held until you run: scontrol release {job}") from None
    finally:
        signal.signal(signal.SIGTERM, handler)
