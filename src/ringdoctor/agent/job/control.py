"""The operations that start a job on this node, steer it and read its journal."""

from __future__ import annotations

import binascii
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import zlib
from typing import Any

from ..runtime import bundle
from ..runtime.core import Agent
from ..runtime.lease import BEAT, MARGIN_SECONDS, Lease
from . import journal
from . import spool as spools
from .operations import Journal, Prepared

_MOST_BYTES = 1 << 19
_NEXT = "next job"
"""The job that is prepared and not started. It may be loading while the one before it ends."""
_preparing = threading.Lock()


class NodeJob:
    """Holds a job's guard and spool. Closing it stops and removes them, unless the job is detached."""

    def __init__(self, spool: str, directory: str, environ: dict[str, str]) -> None:
        self.patience = MARGIN_SECONDS
        self.detached = False
        self.spool = spool
        self.full: dict[str, str] = {}
        self._guard = subprocess.Popen(
            spools.command(self.spool, "job.guard"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=directory,
            env=environ,
            start_new_session=True,
        )
        assert self._guard.stdout is not None
        with self._guard.stdout as out:
            if out.readline() != b"\n":
                said = out.read().decode(errors="replace").strip().rpartition("\n")[2]
                self.close()
                raise RuntimeError(f"the job's keeper did not start: {said}")

    def pass_beat_on(self) -> None:
        assert self._guard.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # the guard is behind, gone or hung up on
            os.set_blocking(self._guard.stdin.fileno(), False)
            os.write(self._guard.stdin.fileno(), BEAT)

    def close(self) -> None:
        assert self._guard.stdin is not None
        self._guard.stdin.close()
        if not self.detached:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._guard.wait(self.patience)
            shutil.rmtree(self.spool, ignore_errors=True)


def prepare(agent: Agent, directory: str, file: str | None, program: str | None, torchrun: bool) -> Prepared:
    """Finds the job's `file` or `program`, here or else in `directory`, and starts loading torchrun."""
    here = os.getcwd()
    places = [place for place in (here, directory) if os.path.exists(os.path.join(place, file or ""))]
    if not places:
        return {"missing": f"there is no {file}" + ("" if os.path.isabs(file or "") else f" in {here}")}
    environ = {**agent.environ, "PATH": _with_own_programs(agent.environ.get("PATH", os.defpath))}
    if program and not shutil.which(program, path=environ["PATH"]):
        return {"missing": f"there is no program {program} on the PATH"}
    with _preparing:
        job, full = _next_job(agent, places[0], environ, torchrun)
    if job is None:
        return {"spool": None, "full": full}
    with socket.socket() as spare:
        spare.bind(("", 0))
        port = spare.getsockname()[1]
    moved = os.path.realpath(places[0]) != os.path.realpath(directory)
    return {
        "spool": job.spool,
        "elsewhere": places[0] if moved else None,
        "port": port,
        "full": full,
        "restarts": environ.get("PET_MAX_RESTARTS"),
    }


def _next_job(
    agent: Agent, directory: str, environ: dict[str, str], torchrun: bool
) -> tuple[NodeJob | None, dict[str, str]]:
    """Return the job that waits for its start, made anew if there is none, and the folders that are full."""
    with contextlib.suppress(KeyError):
        job = agent.held(_NEXT)
        if spools.tell(job.spool, None):
            return job, job.full
    spool, full = spools.create(json.loads(zlib.decompress(binascii.a2b_base64(bundle.line()))), environ)
    if spool is None:
        return None, full
    job = agent.hold(_NEXT, NodeJob(spool, directory, environ))
    job.full = full
    if torchrun:
        spools.tell(job.spool, "load")
    return job, full


def _with_own_programs(path: str) -> str:
    """Over ssh nobody has activated the job's Python, whose folder holds `accelerate` and the like."""
    own = os.path.dirname(sys.executable)
    return path if own in path.split(os.pathsep) else own + os.pathsep + path


def clock(agent: Agent) -> float:
    return time.time()


def meet(agent: Agent, token: str, address: str, port: int | None) -> int:
    """Join the first node's keeper at `port`, or with None be that keeper. Returns the port, or 0."""
    spool = agent.held(_NEXT).spool
    spools.tell(spool, "meet", token=token, address=address, port=port)
    while not spools.load(spool, "met") and spools.tell(spool, None):
        time.sleep(0.01)
    return int(spools.load(spool, "met").get("port", 0))


def start(agent: Agent, plan: dict[str, Any], traceable: bool) -> None:
    job = agent.rename(_NEXT, "job")
    argv = [sys.executable, "-u", *plan["argv"]] if plan["python"] else plan["argv"]
    for name, text in plan.pop("files", {}).items():
        with open(os.path.join(job.spool, name), "w", encoding="utf-8") as file:
            file.write(text)
    spools.save(job.spool, spools.PLAN, {**plan, "argv": argv, "tracer": traceable and os.getpid()})
    job.patience += plan["grace"]
    job.detached = plan["detach"]
    if plan.get("lease"):
        agent.hold("lease", Lease(plan["lease"], job.pass_beat_on))
    if not spools.tell(job.spool, "start"):
        raise RuntimeError("the job's keeper is gone")


def tell(agent: Agent, spool: str, order: str, details: dict[str, Any]) -> bool:
    return spools.tell(spool, order, **details)


def read(agent: Agent, spool: str, position: int, seconds: float, pause: float, forget: bool) -> Journal:
    """The journal from `position` on, as soon as there is any. None when there never will be.

    False when a full disk hides the rest.

    Unless the reader is behind, the answer waits for `pause`, which spares a large job many small messages.
    """
    if not journal.fetch(spool, position, 1, forget):
        time.sleep(pause)
    deadline = time.monotonic() + seconds
    while True:
        alive = spools.tell(spool, None)
        data = journal.fetch(spool, position, _MOST_BYTES)
        if data or (alive and time.monotonic() > deadline):
            return binascii.b2a_base64(zlib.compress(data, 1), newline=False).decode()
        if not alive:
            return None
        if journal.is_stuck(spool):
            return False
        time.sleep(0.05)


def remove(agent: Agent, spool: str) -> None:
    """For a detached job that has ended and been read."""
    if os.path.basename(spool).startswith("ringdoctor-job-") and os.path.isdir(f"{spool}/{spools.PACKAGE}"):
        shutil.rmtree(spool, ignore_errors=True)


def relay_signals(agent: Agent) -> None:
    """SLURM signals the task, which is the agent. The ranks are meant."""

    def relay(number: int, frame: object) -> None:
        try:
            spool = agent.held("job").spool
        except KeyError:
            if number == signal.SIGTERM:
                raise SystemExit from None
            return
        time.sleep(0.2)  # for the keeper to notice if it was signalled too
        if number == signal.SIGTERM:
            spools.tell(spool, "preempted")
        else:
            spools.tell(spool, "signal_ranks", number=number)

    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, relay)
