"""A training command in a subprocess, which ends with the task and whose every line reaches its log."""

import codecs
import contextlib
import os
import re
import select
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from ringdoctor.model import clock
from ringdoctor.model.errors import InputError

_LONGEST_LINE = 1 << 16
_TERM_SECONDS = 5
_DRAIN_SECONDS = 2
_LINE_END = re.compile(r"\r\n|\r(?!\Z)|\n")

# A worker that is killed runs no clean-up. This reads a pipe from it, and so sees it end however it ends.
_GUARD = f"""trap '' HUP INT TERM; read -r group || exit; read -r _
kill -TERM -"$group" && sleep {_TERM_SECONDS} && kill -KILL -"$group"
"""


class Command:
    """Runs a command in its own process group, and passes each line of its output to `log`."""

    def __init__(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
        log: Callable[[str], object],
    ) -> None:
        self._log, self._partial = log, ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self.tail: deque[str] = deque(maxlen=12)
        self.spoke_at = clock.now()
        null, pipe = subprocess.DEVNULL, subprocess.PIPE
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD], stdin=pipe, stdout=null, stderr=null, bufsize=0, start_new_session=True
        )
        try:
            self._process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                stdin=null,
                stdout=pipe,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._guard.communicate()
            raise InputError(f"cannot run {argv[0]!r}: {error}") from None
        assert self._guard.stdin and self._process.stdout
        self._guard.stdin.write(b"%d\n" % self._process.pid)
        self._output = self._process.stdout
        self._poller = select.poll()
        self._poller.register(self._output, select.POLLIN)

    def follow(self, timeout: float) -> int | None:
        """Logs what comes within `timeout`. Returns the exit status once there is one."""
        if self._output.closed:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout)
        else:
            self._read(timeout)
        return self._process.poll()

    def close(self) -> None:
        """Ends the command and whatever it left in its process group, and logs their last words."""
        try:
            self._signal(signal.SIGTERM)
            deadline = clock.now() + _TERM_SECONDS
            while self.follow(0.05) is None and clock.now() < deadline:
                pass
            deadline = clock.now() + _DRAIN_SECONDS
            while not self._output.closed and clock.now() < deadline:
                self._read(0.05)
            self._say(self._partial, last=True)
        finally:
            self._signal(signal.SIGKILL)
            self._guard.kill()
            self._guard.communicate()
            self._output.close()
            with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in a driver
                self._process.wait(_TERM_SECONDS)

    def _signal(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, number)

    def _read(self, timeout: float) -> None:
        if self._poller.poll(1000 * timeout):
            data = os.read(self._output.fileno(), 1 << 20)
            self.spoke_at = clock.now()
            if not data:
                self._output.close()
            self._say(self._partial + self._decoder.decode(data, final=not data), last=not data)

    def _say(self, text: str, *, last: bool) -> None:
        *lines, self._partial = _LINE_END.split(text)
        if self._partial and (last or len(self._partial) > _LONGEST_LINE):
            lines, self._partial = [*lines, self._partial.removesuffix("\r")], ""
        for line in lines:
            if line.strip():
                self.tail.append(line[:500])
            self._log(line)
