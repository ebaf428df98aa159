"""The named hosts or those of a PBS job, over ssh. Without any it is this machine, which needs no ssh."""

import math
import os
import socket
from collections.abc import Callable

from ringdoctor.connectors import hosts
from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.command import CommandChannel
from ringdoctor.connectors.target import Target
from ringdoctor.model.text import printable


def connect(target: Target, timeout: float, progress: Callable[[str], None]) -> Channel:
    launcher = target.launcher()
    if launcher == "local":
        (own,) = target.without_excluded([printable(socket.gethostname())])
        return CommandChannel("local", {own: []}, target.startup(), timeout)
    names = hosts.read_file(os.environ["PBS_NODEFILE"]) if launcher == "pbs" else target.host_names()
    prefixes = {name: _ssh(name, timeout, target.patience) for name in target.without_excluded(names)}
    return CommandChannel("ssh", prefixes, target.startup(), timeout)


def _ssh(host: str, timeout: float, patience: float) -> list[str]:
    options = {
        "BatchMode": "yes",
        "ConnectTimeout": max(1, math.floor(timeout - 1)),  # so that ssh gets to say why
        "ServerAliveInterval": 15,
        "ServerAliveCountMax": math.ceil(patience / 15),
        "ClearAllForwardings": "yes",
    }
    return ["ssh", "-T", *(f"-o{name}={value}" for name, value in options.items()), "--", host]
