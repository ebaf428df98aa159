"""The TCP sockets in a process's network namespace, with their queues, retransmissions and last receive."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from typing import Any

from ...facts import netlink
from ...runtime import files

_ESTABLISHED, _CONNECTING, _LISTENING = 1, 2, 10
_SOCK_DIAG, _BY_FAMILY, _INFO = 4, 20, 2
_MOST_OF_ONE_PROCESS = 64
_REQUEST = struct.Struct("=BBBxI48x")
_ANSWER = struct.Struct("=68xI")


class Sockets:
    """Holds the sockets by the name that /proc/PID/fd gives them, `socket:[INODE]`."""

    def __init__(self, pid: int) -> None:
        self.connections: dict[str, dict[str, Any]] = {}
        """Each has the fields of `model.job.Connection`."""
        self.listeners: dict[str, tuple[str, int]] = {}
        self.reachable = namespace(pid) == namespace(os.getpid())
        self.has_details = False
        self._traffic: dict[str, int] = {}
        for table in ("tcp", "tcp6"):
            for line in (files.read(f"/proc/{pid}/net/{table}", 64 << 20) or "").splitlines()[1:]:
                self._add(line.split())
        if self.reachable:
            for family in (socket.AF_INET, socket.AF_INET6):
                with contextlib.suppress(OSError):
                    self._add_details(family)

    @property
    def peers(self) -> dict[str, str]:
        return {name: f"{one['peer']}:{one['peer_port']}" for name, one in self.connections.items()}

    def of(self, opened: set[str]) -> list[dict[str, Any]]:
        """Return a process's connections. Of very many, those in trouble and then the busiest are kept."""

        def weight(name: str) -> tuple[int, int]:
            return self.connections[name]["retries"], self._traffic.get(name, 0)

        names = sorted(sorted(opened & self.connections.keys()), key=weight, reverse=True)
        return [self.connections[name] for name in names[:_MOST_OF_ONE_PROCESS]]

    def _add(self, fields: list[str]) -> None:
        name, state = f"socket:[{fields[9]}]", int(fields[3], 16)
        if state == _LISTENING:
            self.listeners[name] = _end(fields[1])
        elif state in (_ESTABLISHED, _CONNECTING):
            (address, port), (peer, peer_port) = _end(fields[1]), _end(fields[2])
            unacknowledged, unread = (int(queue, 16) for queue in fields[4].split(":"))
            self.connections[name] = {
                "address": address,
                "port": port,
                "peer": peer,
                "peer_port": peer_port,
                "connecting": state == _CONNECTING,
                "unacknowledged": unacknowledged,
                "unread": unread,
                "retries": max(int(fields[6], 16), int(fields[8])),
            }

    def _add_details(self, family: int) -> None:
        """Add what only `tcp_info` has, from sock_diag."""
        query = _REQUEST.pack(family, socket.IPPROTO_TCP, 1 << (_INFO - 1), 1 << _ESTABLISHED)
        for (inode,), values in netlink.dump(_SOCK_DIAG, _BY_FAMILY, query, _ANSWER):
            name = f"socket:[{inode}]"
            connection, info = self.connections.get(name), values.get(_INFO, b"")
            if connection is not None and len(info) >= 136:
                silence, retransmitted, sent, received = struct.unpack_from("=52xI44xI16xQQ", info)
                self._traffic[name] = sent + received
                connection.update(last_receive=silence / 1000, retransmitted=retransmitted, received=received)
        self.has_details = True


def namespace(pid: int) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")
    return ""


def _end(text: str) -> tuple[str, int]:
    """Read an address and port as /proc/net/tcp prints them: words in the machine's byte order."""
    digits, _, port = text.partition(":")
    packed = b"".join(struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
    if packed.startswith(bytes(10) + b"\xff\xff"):
        packed = packed[12:]
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed), int(port, 16)
