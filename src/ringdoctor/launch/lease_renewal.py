"""Renews the nodes' leases on an attached job.

A process of its own does it, in a session of its own like each ssh. So Ctrl-Z, a blocked stdout or a busy
controller do not interrupt the beats, while the controller's death and a dead link do.
"""

import contextlib
import subprocess
import sys
from collections.abc import Iterable, Mapping

from ringdoctor.agent.runtime.lease import BEAT
from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.command import CommandChannel
from ringdoctor.launch import beats

_BEATS_PER_LEASE = 30


def over_links(channel: Channel) -> CommandChannel | None:
    """The channel, if it has a link to each node and no scheduler that ends a lost node's processes."""
    return channel if isinstance(channel, CommandChannel) and channel.launcher != "local" else None


class LeaseRenewal:
    """Sends every node a beat, again and again, until it is closed.

    Close it before the channel: a node sees its stdin end only when both have let go of it.
    """

    def __init__(self, pipes: Mapping[str, int], lease: float) -> None:
        self._pipes = dict(pipes)
        arguments = [BEAT.hex(), lease / _BEATS_PER_LEASE, *self._pipes.values()]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", beats.__file__, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            pass_fds=list(self._pipes.values()),
            start_new_session=True,
        )

    def give_up(self, nodes: Iterable[str]) -> None:
        """Let these nodes' leases run out. One that cannot answer may still hear."""
        assert self._process.stdin is not None
        for node in self._pipes.keys() & nodes:
            with contextlib.suppress(OSError):
                self._process.stdin.write(b"%d\n" % self._pipes.pop(node))

    def close(self) -> None:
        with self._process:
            self._process.kill()
