"""Writes to the terminal from a thread, so that a slow reader holds up no rank, no exit and no signal."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any

MOST_WAITING = 256 << 20


class Outlet:
    """Queues bytes for a thread to write. A reader over `most_waiting` bytes behind misses the oldest."""

    def __init__(self, write: Callable[[Any, bytes], None], most_waiting: int = MOST_WAITING) -> None:
        self.skipped = 0
        self._write, self._most_waiting = write, most_waiting
        self._queue: deque[tuple[Any, bytes]] = deque()
        self._waiting = 0
        self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def put(self, stream: Any, data: bytes) -> None:
        with self._changed:
            while self._waiting > self._most_waiting:
                self.skipped += len(self._take()[1])
            self._queue.append((stream, data))
            self._waiting += len(data)
            self._changed.notify()

    def close(self) -> None:
        """Waits until all is written."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _take(self) -> tuple[Any, bytes]:
        stream, data = self._queue.popleft()
        self._waiting -= len(data)
        return stream, data

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                if not self._queue:
                    return
                stream, data = self._take()
            self._write(stream, data)
