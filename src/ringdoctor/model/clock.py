"""A clock for deadlines on others. It stands still while this process does.

After Ctrl-Z, a debugger or a frozen container, `time.monotonic` has run on, and every peer seems to be
silent. Here a thread notes the time several times a second, and a longer gap counts as `LONGEST_GAP`. So a
pause costs a deadline at most that much, and a wait that blocks for long still counts in full.
"""

import os
import threading
import time

LONGEST_GAP = 1.0
_TICK = 0.2


class _Clock:
    def __init__(self) -> None:
        self._noted: tuple[float, float] | None = None
        """When the thread last ran, and the pauses until then. One value, so that reading needs no lock."""
        self._paused_before_fork = 0.0
        self._starting = threading.Lock()

    def now(self) -> float:
        ticked, paused = self._noted or self._start()
        return min(time.monotonic(), ticked + LONGEST_GAP) - paused

    def after_fork(self) -> None:
        self._starting = threading.Lock()
        if self._noted:
            self._paused_before_fork, self._noted = self._noted[1], None

    def _start(self) -> tuple[float, float]:
        with self._starting:
            if self._noted is None:
                noted = time.monotonic(), self._paused_before_fork
                threading.Thread(target=self._tick, args=noted, name="ringdoctor-clock", daemon=True).start()
                self._noted = noted
            return self._noted

    def _tick(self, ticked: float, paused: float) -> None:
        while True:
            time.sleep(_TICK)
            before, ticked = ticked, time.monotonic()
            paused += max(0.0, ticked - before - LONGEST_GAP)
            self._noted = ticked, paused


_clock = _Clock()
os.register_at_fork(after_in_child=_clock.after_fork)


def now() -> float:
    """Seconds, like `time.monotonic`, less this process's pauses. Compare it only with its own readings."""
    return _clock.now()


class Deadline:
    """A moment `seconds` from now on that clock.

    A blocking call that was given `left` may return early after a pause, so wait in a loop until `passed`.
    """

    def __init__(self, seconds: float) -> None:
        self._end = now() + seconds

    @property
    def left(self) -> float:
        return max(0.0, self._end - now())

    @property
    def passed(self) -> bool:
        return now() >= self._end
