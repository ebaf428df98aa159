"""The keepers of a detached job, joined through the first node's, so that a failure stops every node.

A connection that breaks means nothing: only the job's token, sent on purpose, is an alarm.
"""

from __future__ import annotations

import contextlib
import hmac
import socket
import threading
import time
from typing import Callable

_SECONDS = 10
_MOST_UNKNOWN = 64
"""Connections that have yet to send the token. More wait in the kernel's queue."""


class Peers:
    """Connects a detached job's keepers, so that a failure on one node stops the others."""

    def __init__(self, token: str, on_alarm: Callable[[], object]) -> None:
        self._token, self._on_alarm = token.encode(), on_alarm
        self._links: list[socket.socket] = []
        self._room = threading.Semaphore(_MOST_UNKNOWN)

    def listen(self, ipv6: bool) -> int:
        server = socket.socket(socket.AF_INET6 if ipv6 else socket.AF_INET)
        server.bind(("", 0))
        server.listen(socket.SOMAXCONN)
        threading.Thread(target=self._accept, args=(server,), daemon=True).start()
        return int(server.getsockname()[1])

    def connect(self, address: str, port: int) -> None:
        link = socket.create_connection((address, port), _SECONDS)
        link.sendall(self._token)
        self._links.append(link)
        threading.Thread(target=self._watch, args=(link,), daemon=True).start()

    def alarm(self) -> None:
        for link in list(self._links):
            with contextlib.suppress(OSError):
                link.sendall(self._token)

    def _accept(self, server: socket.socket) -> None:
        while True:
            self._room.acquire()
            try:
                threading.Thread(target=self._admit, args=(server.accept()[0],), daemon=True).start()
            except (OSError, RuntimeError):  # out of descriptors or threads
                self._room.release()
                time.sleep(0.1)

    def _admit(self, link: socket.socket) -> None:
        with link:
            known = self._hears_token(link, _SECONDS)
            self._room.release()
            if known:
                self._links.append(link)
                self._watch(link)

    def _watch(self, link: socket.socket) -> None:
        if self._hears_token(link, None):
            self._on_alarm()

    def _hears_token(self, link: socket.socket, seconds: float | None) -> bool:
        heard, start = b"", time.monotonic()
        with contextlib.suppress(OSError):
            while len(heard) < len(self._token):
                link.settimeout(seconds and max(0, start + seconds - time.monotonic()))
                part = link.recv(len(self._token) - len(heard))
                if not part:
                    break
                heard += part
        return hmac.compare_digest(heard, self._token)
