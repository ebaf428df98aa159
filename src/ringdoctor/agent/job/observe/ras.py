"""Asks NCCL's RAS service for the state of a whole job."""

from __future__ import annotations

import re
import socket

from .sockets import Sockets

_USUAL_PORT = 28028
_REPLIES = re.compile(r"(?:(?:OK|ERROR: Unknown command [^\n]*)\n)*")


def ask(address: str, request: str, seconds: float) -> str:
    host, _, port = address.rpartition(":")
    with socket.create_connection((host.strip("[]") or "localhost", int(port)), seconds) as link:
        link.sendall(request.encode())
        with link.makefile("rb") as answer:
            return _REPLIES.sub("", answer.read(4 << 20).decode(errors="replace"), count=1)


def own_address(setting: str | None, sockets: Sockets, held: set[str]) -> str:
    """Return where the ranks, which hold the sockets `held`, listen. Raises RuntimeError if they do not.

    Every NCCL process of a node shares the port, and any of them may answer. So it is asked only when all
    that listen there are this job's.
    """
    named = (setting or "").rpartition(":")[2]
    port = int(named) if named.isdecimal() else _USUAL_PORT
    listening = {name: host for name, (host, at) in sockets.listeners.items() if at == port}
    own = [host for name, host in listening.items() if name in held]
    if not own:
        raise RuntimeError("no rank listens for it. It needs NCCL 2.24 or newer, and a communicator")
    if len(own) < len(listening):
        raise RuntimeError(f"another job shares its port {port}. Give each job its own NCCL_RAS_ADDR")
    if not sockets.reachable:
        raise RuntimeError("the ranks have a network of their own. Attach inside their container")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(own[0], own[0])
    return f"{host}:{port}"
