"""An attached job's right to run on a node, which ends when the controller has been silent for too long."""

from __future__ import annotations

import time
from typing import Callable

BEAT = b"\0"
"""The controller's sign of life. No message holds this byte, so it may arrive in the middle of one."""
MARGIN_SECONDS = 15.0
"""How long after the ranks' grace the guard kills whatever the keeper has not."""


class Lease:
    """Counts down the time for which a job may run without a sign of its controller."""

    def __init__(self, seconds: float, on_renewal: Callable[[], None] = lambda: None) -> None:
        self.seconds, self._on_renewal = seconds, on_renewal
        self.renew()

    def renew(self) -> None:
        self._end = time.monotonic() + self.seconds
        self._on_renewal()

    @property
    def expired(self) -> bool:
        return time.monotonic() > self._end

    def close(self) -> None:
        """There is nothing to release. An agent holds its lease like any other resource."""


def surely_ended_after(link_timeout: float, grace: float) -> float:
    """Seconds from the last beat that reached a node until it has sent SIGKILL to all of the job."""
    return link_timeout + grace + MARGIN_SECONDS
