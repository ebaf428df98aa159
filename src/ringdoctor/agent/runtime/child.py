"""A killable copy of the agent, for calls that may hang, crash or load large libraries."""

from __future__ import annotations

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from typing import IO, Any, Callable, Mapping

from . import bundle, wire
from .core import Agent
from .operation import Arguments, Operation, Result


class Child:
    """Runs operations in a process of its own. It ends when closed, and when its parent dies."""

    def __init__(
        self,
        environ: Mapping[str, str],
        on_event: Callable[[wire.Message], None] = lambda event: None,
        on_line: Callable[[str], None] = lambda line: None,
    ) -> None:
        self._process = subprocess.Popen(
            bundle.command(sys.executable, "child", "child"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environ,
            start_new_session=True,
        )
        self._replies: queue.Queue[wire.Message] = queue.Queue()
        self._unsent = bundle.line()
        self._last_lines: deque[str] = deque(maxlen=2)
        self._logger = threading.Thread(target=self._log, args=(self._process.stderr, on_line), daemon=True)
        self._logger.start()
        threading.Thread(target=self._listen, args=(self._process.stdout, on_event), daemon=True).start()

    def call(self, op: str, args: Mapping[str, Any], timeout: float | None = None) -> Any:
        """Raises RuntimeError if the operation fails or the child dies, and TimeoutError if it is late."""
        assert self._process.stdin is not None
        data, self._unsent = self._unsent + wire.encode("child", {"op": op, "args": args}), b""
        with contextlib.suppress(OSError, ValueError):  # a dead child is reported by its reply
            self._process.stdin.write(data)
            self._process.stdin.flush()
        try:
            reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError(f"no answer within {timeout:g} s") from None
        if "ended" in reply:
            self._replies.put(reply)
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply["result"]

    def kill(self) -> None:
        if self._process.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._logger.join(2)
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver, beyond anyone's reach
            self._process.wait(2)
        if self._process.stdin is not None:
            with contextlib.suppress(OSError):
                self._process.stdin.close()

    def _log(self, stream: IO[bytes], on_line: Callable[[str], None]) -> None:
        with stream:
            for raw in stream:
                line = raw.decode(errors="replace").strip()[:2000]
                if line:
                    self._last_lines.append(line)
                    on_line(line)

    def _listen(self, stream: IO[bytes], on_event: Callable[[wire.Message], None]) -> None:
        decoder = wire.Decoder()
        with stream:
            for line in stream:
                received = decoder.feed(line)
                if received is None:
                    continue
                _, message = received
                if "event" in message:
                    on_event(message)
                else:
                    self._replies.put(message)
        status = self._process.wait()
        self._logger.join(1)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        self._replies.put({"ended": True, "error": ": ".join([f"the process {how}", *self._last_lines])})


def call_once(
    agent: Agent, operation: Operation[Arguments, Result], args: Arguments, timeout: float
) -> Result:
    """Run one operation in a child of its own."""
    name = f"child {operation.name} {threading.get_ident()}"
    try:
        result: Result = agent.hold(name, Child(agent.environ)).call(operation.name, args, timeout)
        return result
    finally:
        agent.release(name)
