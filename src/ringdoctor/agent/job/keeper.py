"""Owns one node's part of a job: starts it, journals its output, passes signals on, and leaves nothing.

It is a process of its own, so that it can outlive the agent. Unless the job is detached, the end of its stdin
means that the controller is gone, and stops the job.
"""

from __future__ import annotations

import contextlib
import fcntl
import functools
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from typing import Any

from . import journal, process_tree, rank_wrapper
from . import spool as spools
from .peers import Peers

AFTER_FAILURE_SECONDS = 10
"""How long the other ranks get to end, once one has failed."""
_SAME_SIGNAL_SECONDS = 2.0
_CHUNK = 1 << 16

# torchrun, loaded while the check runs. SLURM's warning signals are for the ranks, and would end it.
_TORCHRUN = """import json, os, signal, sys
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
signal.signal(signal.SIGUSR2, signal.SIG_IGN)
del sys.path[0]
from torch.distributed.run import main
given = json.loads(sys.stdin.readline())
for name, value in given["env"].items():
    os.environ.pop(name, None) if value is None else os.environ.update({name: value})
main(given["options"])
"""


class Keeper:
    """Starts and stops a job's ranks on one node, and writes what they do to the journal."""

    def __init__(self, spool: str) -> None:
        self._spool, self._journal = spool, journal.Writer(spool, stored=False)
        self._control, self._orders = os.open(os.path.join(spool, spools.CONTROL), os.O_RDWR), b""
        self._streams: dict[int, tuple[bytes, int]] = {}
        self._plan: dict[str, Any] = {}
        self._launcher: subprocess.Popen[bytes] | None = None
        self._status: int | None = None
        self._ranks: dict[int, int] = {}
        self._delivered: dict[int, float] = {}
        self._deadline: float | None = None
        self._peers: Peers | None = None
        self._attached = True

    def run(self) -> None:
        process_tree.adopt_orphans()
        with contextlib.suppress(OSError):  # systemd clears old files from /tmp, except in a locked folder
            fcntl.flock(os.open(self._spool, os.O_RDONLY), fcntl.LOCK_SH)
        for number in rank_wrapper.SIGNALS:
            signal.signal(number, self._on_signal)
        self._journal.serve()
        os.write(1, b"\n")
        try:
            while not self._is_over():
                self._turn(0.05)
        finally:
            self._end_processes()
        if self._attached or self._journal.stored:
            self._on_collect("")
        self._journal.event("end", status=self._status)
        # What the disk refuses stays here, until it fits or `follow` has read it and removed the spool.
        while self._attached or (os.path.isdir(self._spool) and not self._journal.flush(leave_room=False)):
            self._turn(0.05)
        if not self._plan.get("detach"):
            shutil.rmtree(self._spool, ignore_errors=True)

    def _is_over(self) -> bool:
        ended = process_tree.reap()
        if self._launcher and self._launcher.pid in ended:
            self._status = self._launcher.returncode = ended[self._launcher.pid]
        late = self._deadline is not None and time.monotonic() >= self._deadline
        return late or (self._status is not None and bool(self._plan))

    def _turn(self, seconds: float) -> None:
        """Orders are always heard. Ranks wait only for a controller that is far behind, never for a disk."""
        self._journal.catch_up()
        room = self._journal.has_room or self._journal.stored or not self._attached
        watched = [self._control, *([0] if self._attached else []), *(self._streams if room else [])]
        for ready in select.select(watched, [], [], seconds)[0]:
            if ready == self._control:
                *lines, self._orders = (self._orders + os.read(ready, _CHUNK)).split(b"\n")
                for order in map(json.loads, lines):
                    getattr(self, f"_on_{order.pop('order')}")(**order)
            elif ready == 0:
                self._attached = False
                if not self._plan.get("detach"):
                    self._on_stop(signal.SIGTERM, self._plan.get("grace_when_cut_off", 0))
            else:
                self._copy(ready)

    def _wait_for_reader(self) -> None:
        while self._attached and not self._journal.stored and not self._journal.has_room:
            self._turn(0.05)

    def _copy(self, stream: int) -> bool:
        try:
            data = os.read(stream, _CHUNK)
        except BlockingIOError:
            return False
        if self._attached or self._journal.stored:  # otherwise nobody is left to read it
            self._journal.add(*self._streams[stream], data)
        return True

    def _drain(self, local: int | None = None) -> None:
        for stream in [stream for stream, (_, owner) in self._streams.items() if local in (None, owner)]:
            for _ in range(32):  # a pipe holds less, and a child of the rank may print for ever
                if not self._copy(stream):
                    break

    def _open_pipe(self, local: int, stream: int) -> str:
        path = os.path.join(self._spool, f"pipe.{local}.{stream}")
        os.mkfifo(path)
        kind = journal.STDOUT if stream == 1 else journal.STDERR
        self._streams[os.open(path, os.O_RDWR | os.O_NONBLOCK)] = kind, local
        return path

    def _launch(self, argv: list[str], env: dict[str, str] | None = None) -> None:
        with open(self._open_pipe(journal.LAUNCHER, 2), "wb") as out:
            self._launcher = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=out, stderr=out, env=env, start_new_session=True
            )

    def _end_processes(self) -> None:
        if self._status and self._deadline is None:
            self._raise_alarm()
        deadline = time.monotonic() + 10  # a process that is stuck in a driver does not die
        while process_tree.kill_all() and time.monotonic() < deadline:
            time.sleep(0.01)
            process_tree.reap()
        self._turn(0)
        self._drain()

    def _raise_alarm(self) -> None:
        peers, self._peers = self._peers, None
        if peers:
            peers.alarm()

    def _on_signal(self, number: int, frame: object) -> None:
        """Some SLURM set-ups signal every process of a step. The ranks then have this one already."""
        self._delivered[number] = time.monotonic()

    # The orders that arrive on the control pipe.

    def _on_load(self) -> None:
        self._launch([sys.executable, "-c", _TORCHRUN])

    def _on_meet(self, token: str, address: str, port: int | None) -> None:
        self._peers = Peers(token, lambda: spools.tell(self._spool, "alarm"))
        try:
            if port is None:
                port = self._peers.listen(":" in address)
            else:
                self._peers.connect(address, port)
        except OSError:
            port = 0
        spools.save(self._spool, "met", {"port": port})

    def _on_start(self) -> None:
        plan = self._plan = spools.load(self._spool, spools.PLAN)
        self._journal.stored = plan["detach"]
        for local in range(len(plan["ranks"])):
            self._open_pipe(local, 1)
            self._open_pipe(local, 2)
        rank = spools.command(self._spool, "job.rank_wrapper")
        if self._launcher is None:
            self._launch(rank, spools.environment(dict(os.environ), plan["env"]))
            return
        assert self._launcher.stdin is not None
        options = [*plan["torchrun"], "--no_python", *(word.replace("$", "$$") for word in rank)]
        with contextlib.suppress(OSError), self._launcher.stdin as pipe:  # its output says why it is gone
            pipe.write(json.dumps({"env": plan["env"], "options": options}).encode() + b"\n")

    def _on_started(self, local: int, pid: int) -> None:
        self._ranks[local] = pid
        self._publish_ranks()
        self._journal.event("started", local, pid=pid)
        if self._deadline is not None:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGTERM)

    def _on_exited(self, local: int, status: int) -> None:
        self._ranks.pop(local, None)
        self._publish_ranks()
        self._drain(local)
        told = self._deadline is not None or signal.SIGTERM in self._delivered
        self._journal.event("exited", local, status=status, told=told)
        if status and self._deadline is None:
            self._raise_alarm()

    def _publish_ranks(self) -> None:
        with contextlib.suppress(OSError):
            spools.save(self._spool, spools.RANKS, self._ranks)

    def _on_alarm(self) -> None:
        self._raise_alarm()
        self._on_stop(signal.SIGTERM, min(AFTER_FAILURE_SECONDS, self._plan.get("grace", 0)))

    def _on_signal_ranks(self, number: int) -> None:
        """One signal may arrive by several ways, and a rank must get it once."""
        now = time.monotonic()
        if now < self._delivered.get(number, -_SAME_SIGNAL_SECONDS) + _SAME_SIGNAL_SECONDS:
            return
        self._delivered[number] = now
        # A Python rank ends its own data loaders. A shell does not pass signals on.
        warning = number in (signal.SIGUSR1, signal.SIGUSR2)
        whole_group = not self._plan.get("python") and not warning
        for rank in self._ranks.values():
            for pid in (warning and process_tree.catchers(rank, number)) or [rank]:
                with contextlib.suppress(OSError):
                    os.kill(-os.getpgid(pid) if whole_group else pid, number)

    def _on_stop(self, number: int, grace: float, asked: bool = False) -> None:
        with contextlib.suppress(OSError):
            os.close(os.open(os.path.join(self._spool, spools.STOPPING), os.O_CREAT))
        if asked:
            self._journal.event("asked-to-stop", number=number)
        if self._deadline is None:
            self._on_signal_ranks(number)
        # The first node's torchrun holds the store, which ranks on other nodes need to the end.
        busy = bool(self._ranks) or (self._attached and bool(self._plan)) or self._plan.get("detach")
        deadline = time.monotonic() + (grace if busy else 0)
        self._deadline = min(deadline, self._deadline or deadline)

    def _on_preempted(self) -> None:
        self._on_stop(signal.SIGTERM, self._plan.get("grace", 0), asked=True)

    def _on_collect(self, folder: str) -> None:
        """Move NCCL's logs and the Flight Recorder's dumps into the journal."""
        root = os.path.join(self._spool, spools.FILES, folder)
        with contextlib.suppress(OSError):
            for path in sorted(entry.path for entry in os.scandir(root) if entry.is_file()):
                name = os.fsencode(os.path.join(folder, os.path.basename(path)))
                with open(path, "rb") as file:
                    for index, part in enumerate(iter(functools.partial(file.read, 1 << 20), b"")):
                        self._journal.add(journal.FILE, index, name + b"\0" + part)
                        if not folder:  # the job has ended, and its logs may be far larger than memory
                            self._wait_for_reader()
                os.unlink(path)
        self._journal.event("collected", folder=folder)


def main(spool: str) -> None:
    Keeper(spool).run()
