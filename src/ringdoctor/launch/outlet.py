"""Writes to the terminal from a thread, so that a reader who stops reading holds up no exit and no signal."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

_MOST_WAITING = 64 << 20
_PIECE = 1 << 16
_STUCK_SECONDS = 2.0


class Outlet:
    """A slow reader gets everything. One that has stopped misses the job's lines past `_MOST_WAITING`."""

    def __init__(self, write: Callable[[Any, bytes], None]) -> None:
        self.skipped = 0
        self._write = write
        self._queue: deque[tuple[Any, bytes]] = deque()
        self._waiting = 0
        self._stuck = self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def put(self, stream: Any, data: bytes, *, may_skip: bool) -> None:
        with self._changed:
            while may_skip and self._waiting > _MOST_WAITING:
                if self._stuck:
                    self.skipped += len(data)
                    return
                before = self._waiting
                self._changed.wait(_STUCK_SECONDS)
                self._stuck = self._waiting == before
            self._queue.append((stream, data))
            self._waiting += len(data)
            self._changed.notify_all()

    def close(self) -> None:
        """Waits until all is written."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if not self._queue:
                    return
                stream, data = self._queue.popleft()
            start = 0
            while start < len(data):
                end = data.find(b"\n", start + _PIECE) + 1 or len(data)
                self._write(stream, data[start:end])
                with self._changed:
                    self._waiting -= end - start
                    self._stuck = False
                    self._changed.notify_all()
                start = end
