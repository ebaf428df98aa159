"""A SLURM job's nodes and GPUs, and a job of our own that lasts as long as this process holds it."""

import contextlib
import errno
import os
import re
import shutil
import signal
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ringdoctor.connectors import hosts, tools
from ringdoctor.connectors.pipes import Pipes, Process
from ringdoctor.model.errors import InputError, RingdoctorError

_SHARE = re.compile(r"^\s*Nodes=(\S+) CPU_IDs=.*?\bGRES(?:_IDX)?=(\S*)", re.MULTILINE)
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,(]+)?(?::|\(CNT:)(\d+)")
_GPUS_ASKED = re.compile(r"(?:^|,)(?:gres[:/])?gpu(?::(?!\d+(?:,|$))[^:=,]+)?(?:[:=](\d+))?(?=,|$)")
_OVER_A_LIMIT = re.compile(r"Partition(NodeLimit|TimeLimit|Config)|Invalid(Account|QOS)|\w+Max\w+PerJob\w*")

# salloc does not read its stdin while it waits in the queue, so until then a guard does.
_GUARDED = 'exec 3<&0; (read -r _ <&3; kill $$) >/dev/null 2>&1 & exec salloc "$@" $! 3<&-'
_HOLD = 'kill $0; trap "" USR1 USR2; echo "job $SLURM_JOB_ID"; read -r _; exit 0'


class SlurmJob(NamedTuple):
    """Describes a running SLURM job."""

    id: str
    gpus: dict[str, int]
    """Every node in SLURM's order, with the number of its GPUs that are meant for the job."""
    asked_for_gpus: bool = False
    """Otherwise it holds its GPUs only because it has whole nodes."""


def describe(job: str, timeout: float) -> SlurmJob:
    if not re.fullmatch(r"\d+(?:[_+]\d+)?", job):
        raise InputError(f"{job!r} is not the id of a SLURM job")
    return parse(job, _show(job, timeout))


def field_of(job: str, name: str, timeout: float) -> str:
    """Return one value from a job's record, or nothing where it has none."""
    found = re.search(rf"(?<!\S){name}=(\S*)", _own_record(job, _show(job, timeout)))
    return found[1] if found and found[1] != "(null)" else ""


def _show(job: str, timeout: float) -> str:
    return tools.ask(["scontrol", "--details", "show", "job", job], timeout)


def _value(record: str, name: str) -> str:
    found = re.search(rf"(?:^\s*| (?=Reason)){name}=(\S*)", record, re.MULTILINE)
    return found[1] if found and found[1] != "None" else ""


def _own_record(job: str, text: str) -> str:
    """Asked for an array's first id, scontrol lists every element. The one with that very id is meant."""
    records = re.split(r"^(?=JobId=)", text, flags=re.MULTILINE)[1:] or [text]
    return next((one for one in records if one.startswith(f"JobId={job} ")), records[0])


def parse(job: str, text: str) -> SlurmJob:
    record = _own_record(job, text)
    state, reason = _value(record, "JobState") or "unknown", _value(record, "Reason")
    if state not in ("RUNNING", "CONFIGURING"):
        raise InputError(f"SLURM job {job} is not running: it is {state}{reason and f' ({reason})'}")
    gpus = dict.fromkeys(hosts.expand(_value(record, "NodeList")), 0)
    # With --exclusive a job holds every GPU of its nodes, and a plain srun gives it the number it asked for.
    asked = sum(int(number or 1) for number in _GPUS_ASKED.findall(_value(record, "TresPerNode")))
    for nodes, resources in _SHARE.findall(record):
        held = sum(map(int, _GPUS.findall(resources)))
        gpus.update(dict.fromkeys(hosts.expand(nodes), min(held, asked or held)))
    asked_for_gpus = re.search(r"\bTresPer\w+=\S*gpu", record) is not None
    return SlurmJob(_value(record, "JobId"), gpus, asked_for_gpus)


class Allocation:
    """Holds a new SLURM allocation until it is closed.

    salloc runs a command that waits on a pipe from here, so the job ends however this process does.
    """

    def __init__(self, options: Sequence[str], patience: float, progress: Callable[[str], None]) -> None:
        if not shutil.which("salloc"):
            raise tools.cannot_run("salloc", OSError(errno.ENOENT, os.strerror(errno.ENOENT)))
        self.id = self._queued = ""
        self._progress = progress
        self._said: deque[str] = deque(maxlen=3)
        self._ended = False
        self._pipes = Pipes()
        argv = ["/bin/sh", "-c", _GUARDED, "sh", *options, "/bin/sh", "-c", _HOLD]
        self._process = self._pipes.add(Process(argv, self._on_line, self._on_end))
        try:
            self._wait(patience)
        except BaseException:
            self._process.signal(signal.SIGTERM)  # this withdraws the request
            self.close()
            raise

    def close(self) -> None:
        self._pipes.close()

    def _wait(self, patience: float) -> None:
        started, pause, reason = time.monotonic(), 1.0, ""
        next_look = started + pause
        while not self.id:
            if self._ended:
                raise InputError(f"SLURM refused the allocation: {' / '.join(self._said)}")
            if self._queued and time.monotonic() > next_look:
                reason, pause = self._why_waiting(), min(2 * pause, 60)
                next_look = time.monotonic() + pause
            if time.monotonic() > started + patience:
                raise RingdoctorError(
                    f"SLURM granted no nodes within {patience:g} s{reason and f' ({reason})'}, so the "
                    "request was withdrawn. Raise --queue-timeout, or submit the script that `ringdoctor "
                    "sbatch` prints."
                )
            self._pipes.pump(0.2)

    def _why_waiting(self) -> str:
        """Unless a site says otherwise, SLURM queues even a request that it can never grant."""
        reason = ""
        with contextlib.suppress(InputError):
            reason = _value(_show(self._queued, 10), "Reason")
        if _OVER_A_LIMIT.fullmatch(reason):
            raise InputError(
                f"SLURM cannot grant the request as it stands ({reason}), so it was withdrawn. `sinfo` shows "
                "each partition's time limit and its nodes."
            )
        if reason:
            self._progress(f"SLURM job {self._queued} is waiting: {reason}")
        return reason

    def _on_line(self, line: bytes, from_stderr: bool) -> None:
        if granted := re.fullmatch(rb"job (\d+)", line):
            self.id = granted[1].decode()
        elif text := tools.text_of(line):
            if queued := re.search(r"Pending job allocation (\d+)", text):
                self._queued = queued[1]
            self._said.append(text)
            self._progress(text)

    def _on_end(self, status: int) -> None:
        self._ended = True
