"""Notices a node that stops answering, and connections of the job that get no answer."""

import time

from ringdoctor.agent.job import operations
from ringdoctor.launch.supervisor import Supervisor
from ringdoctor.survey.session import Call

_GLANCE_SECONDS = 2.0
_MOST_ANSWERS_A_SECOND = 200
_PATH_SECONDS = 14.0
"""TCP sends again 12.6 s after a loss, and then not until 25.4 s. So a shorter gap is over by now."""
_NODE_SECONDS = 24.0
"""Counted from a request that a healthy node may keep for 10 s."""
_AGAIN_SECONDS = 60.0


class SilenceWatch:
    """Tells when a silence has lasted too long for a flap. It judges nothing."""

    def __init__(self, job: Supervisor) -> None:
        self._job = job
        self._calls: dict[str, Call[list[str]]] = {}
        self._glanced = time.monotonic()
        self._pause = max(_GLANCE_SECONDS, len(job.places) / _MOST_ANSWERS_A_SECOND)
        self._failing_since: dict[str, dict[str, float]] = {}
        """By node and socket."""
        self._quiet_until = 0.0

    def turn(self) -> None:
        job, now = self._job, time.monotonic()
        if len(job.places) < 2 or now < self._glanced + self._pause:
            return
        self._glanced = now
        roots = job.roots()
        for node in job.places:
            call = self._calls.get(node)
            if node in job.session.lost or (call and call.waiting):
                continue
            before = self._failing_since.get(node, {})
            failing = call.results.get(node, []) if call else []
            self._failing_since[node] = {name: before.get(name, now - _GLANCE_SECONDS) for name in failing}
            args = operations.Roots(roots=roots.get(node, []))
            self._calls[node] = job.session.submit(operations.UNANSWERED, {node: args})

    def has_silent_path(self) -> bool:
        """Whether a connection has had no answer for too long. It says so once a minute at most."""
        moments = [since for sockets in self._failing_since.values() for since in sockets.values()]
        now = time.monotonic()
        if now < self._quiet_until or self._glanced < min(moments, default=now) + _PATH_SECONDS:
            return False
        self._quiet_until = now + _AGAIN_SECONDS
        return True

    def silent_nodes(self, *, path_is_silent: bool) -> dict[str, float]:
        """Return how long each silent node has been so. Where all are, it is this machine's own link."""
        silences = self._job.silences()
        limit = _PATH_SECONDS if path_is_silent else _NODE_SECONDS
        some_answer = any(seconds < _PATH_SECONDS for seconds in silences.values())
        return {node: seconds for node, seconds in silences.items() if some_answer and seconds >= limit}
