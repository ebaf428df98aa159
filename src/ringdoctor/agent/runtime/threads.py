"""Concurrency with deadlines. The threads are daemons, so one that is stuck never keeps a process alive."""

from __future__ import annotations

import threading
import time
from typing import Any, Callable, Mapping, TypeVar

Key = TypeVar("Key")


def gather(jobs: Mapping[Key, Callable[[], Any]], timeout: float, width: int = 128) -> dict[Key, Any]:
    """Each job's result or exception. A job that is late gives a TimeoutError."""
    results: dict[Key, Any] = {}
    waiting = list(jobs)[::-1]

    def work() -> None:
        while True:
            try:
                key = waiting.pop()
            except IndexError:
                return
            try:
                results[key] = jobs[key]()
            except Exception as error:
                results[key] = error

    workers = [threading.Thread(target=work, daemon=True) for _ in range(min(width, len(jobs)))]
    deadline = time.monotonic() + timeout
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(max(0, deadline - time.monotonic()))
    waiting.clear()
    return {key: results.get(key, TimeoutError(f"no answer within {timeout:g} s")) for key in jobs}
