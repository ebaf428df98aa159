"""Child processes whose input is buffered and whose output arrives as lines, all on one thread."""

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO

_LONGEST_LINE = 1 << 20


class Process:
    """Runs a command, and passes on its output line by line.

    `on_line` gets each line and whether it came from stderr. `on_end` gets the exit status, last.
    """

    def __init__(
        self,
        argv: Sequence[str],
        on_line: Callable[[bytes, bool], None],
        on_end: Callable[[int], None],
        env: Mapping[str, str] | None = None,
    ) -> None:
        # In a session of its own it cannot prompt on the terminal, and Ctrl-C reaches only the controller.
        pipe = subprocess.PIPE
        self.popen = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0, env=env, start_new_session=True
        )
        assert self.popen.stdin and self.popen.stdout and self.popen.stderr
        self.stdin, self.stdout, self.stderr = self.popen.stdin, self.popen.stdout, self.popen.stderr
        self.on_line, self.on_end = on_line, on_end
        self.unsent = bytearray()
        self.partial = {self.stdout: b"", self.stderr: b""}

    def signal(self, number: int) -> None:
        if self.popen.poll() is None:
            with contextlib.suppress(OSError):
                os.killpg(self.popen.pid, number)

    def ends_by(self, deadline: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(max(0, deadline - time.monotonic()))
        return self.popen.returncode is not None


class Pipes:
    """Reads and writes the pipes of many processes from one thread."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._processes: list[Process] = []

    def add(self, process: Process) -> Process:
        self._processes.append(process)
        for stream in (process.stdin, process.stdout, process.stderr):
            os.set_blocking(stream.fileno(), False)
        for stream in process.partial:
            self._selector.register(stream, selectors.EVENT_READ, process)
        return process

    def write(self, process: Process, data: bytes) -> None:
        if process.stdin.closed:
            return
        if not process.unsent:
            self._selector.register(process.stdin, selectors.EVENT_WRITE, process)
        process.unsent += data
        self._flush(process)

    def pump(self, timeout: float) -> None:
        """Move whatever is ready, after waiting up to `timeout` for something to be."""
        for key, _ in self._selector.select(max(0, timeout)):
            process: Process = key.data
            if key.fileobj is process.stdin:
                self._flush(process)
            else:
                self._read(process, process.stdout if key.fileobj is process.stdout else process.stderr)

    def hang_up(self, process: Process) -> None:
        self._close(process.stdin)

    def close(self, grace: float = 3) -> None:
        """Closing stdin asks an agent to clean up and end. What does not is terminated, then killed."""
        for process in self._processes:
            self.hang_up(process)
        deadline = time.monotonic() + grace
        try:
            while time.monotonic() < deadline and any(p.popen.poll() is None for p in self._processes):
                self.pump(0.005)
        finally:
            for number in (signal.SIGTERM, signal.SIGKILL):
                for process in self._processes:
                    process.signal(number)
                deadline = time.monotonic() + 1
                for process in self._processes:
                    process.ends_by(deadline)
            for process in self._processes:
                self._close(process.stdout)
                self._close(process.stderr)
            self._selector.close()

    def _flush(self, process: Process) -> None:
        if process.stdin.closed:
            return
        try:
            del process.unsent[: os.write(process.stdin.fileno(), process.unsent)]
        except BlockingIOError:
            return
        except OSError:  # it has ended, which its stdout reports
            process.unsent.clear()
        if not process.unsent:
            self._selector.unregister(process.stdin)

    def _read(self, process: Process, stream: IO[bytes]) -> bool:
        """Whether there may be more at once."""
        if stream.closed:
            return False
        try:
            data = os.read(stream.fileno(), 1 << 16)
        except BlockingIOError:
            return False
        *lines, rest = (process.partial[stream] + data).split(b"\n")
        if rest and (not data or len(rest) > _LONGEST_LINE):
            lines, rest = [*lines, rest], b""
        process.partial[stream] = rest
        for line in lines:
            process.on_line(line, stream is process.stderr)
        if not data:
            self._close(stream)
            if stream is process.stdout:
                self._finish(process)
        return bool(data)

    def _finish(self, process: Process) -> None:
        # stdout decides, because ssh's connection sharing can keep stderr open for hours.
        self.hang_up(process)
        if not process.ends_by(time.monotonic() + 1):
            process.signal(signal.SIGKILL)
        for _ in range(16):
            if not self._read(process, process.stderr):
                break
        process.on_end(process.popen.wait())

    def _close(self, stream: IO[bytes]) -> None:
        if not stream.closed:
            with contextlib.suppress(KeyError):
                self._selector.unregister(stream)
            stream.close()
