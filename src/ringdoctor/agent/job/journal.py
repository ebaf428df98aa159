"""Everything that a job prints and does on one node, in order.

An attached job's journal is in its keeper's memory alone. A detached job's is in numbered files in the spool
folder, and in memory from where the disk was full. The keeper serves its part on a socket in that folder.
A position counts bytes from the first record, so a reader can stop and go on at any time.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import socket
import struct
import threading
import time
from typing import Any, Iterator, NamedTuple

STDOUT, STDERR, EVENT, FILE = b"o", b"e", b"j", b"f"
LAUNCHER = -1
"""In place of a local rank: torchrun, or the keeper itself."""
SEGMENT = 4 << 20
MOST_HELD = 64 << 20
"""How much output waits in memory."""
DISK_FULL = "disk-full.json"
"""The FILE record that tells of a full disk. Earlier releases pass over a file, but not over a new event."""
_SOCKET = "journal.socket"
_SOCKET_SECONDS = 5
_LEFT_FREE = 256 << 20
_PIECE = 1 << 17
_LAST_BYTES = 1 << 16
_HEADER = struct.Struct("<cidI")
_REQUEST = struct.Struct("<QI?")


class JournalEntry(NamedTuple):
    """Holds one entry of a journal."""

    kind: bytes
    local: int
    time: float
    data: bytes


def _segment(spool: str, position: int) -> str:
    return os.path.join(spool, f"journal.{position // SEGMENT}")


class Writer:
    """Appends to a journal, and never waits for the disk.

    Past `MOST_HELD`, a stored journal keeps only the end of each stream.
    """

    def __init__(self, spool: str, stored: bool = True) -> None:
        self.stored = stored
        """Whether it goes to the disk."""
        self._spool, self._lock = spool, threading.Lock()
        self._position, self._held = 0, bytearray()
        self._last_output: dict[tuple[bytes, int], bytes] = {}
        self._dropped = 0
        self._refusal: str | None = None
        self._reported: tuple[int, int] | None = None
        self._reported_at = 0.0
        self._overflowed = 0

    @property
    def has_room(self) -> bool:
        return len(self._held) < MOST_HELD

    def add(self, kind: bytes, local: int, data: bytes) -> None:
        if self.has_room or not self.stored:
            self._add_last_output(local)
            self._append(kind, local, data)
            return
        self._overflowed += len(data)
        if kind == FILE:
            self._dropped += len(data)
        else:
            last = self._last_output.get((kind, local), b"") + data
            self._last_output[kind, local] = last[-_LAST_BYTES:]
            self._dropped += max(0, len(last) - _LAST_BYTES)

    def event(self, name: str, local: int = LAUNCHER, **details: Any) -> None:
        self._add_last_output(None if name == "end" else local)
        self._report_refusal(at_once=True)
        self._append(EVENT, local, json.dumps({"event": name, **details}).encode())

    def flush(self, leave_room: bool = True) -> bool:
        """Store what is held, and say whether that is done. `leave_room` spares what the job may need."""
        if not self.stored:
            return True
        try:
            while self._held:
                piece = self._held[: min(_PIECE, SEGMENT - self._position % SEGMENT)]
                if leave_room:
                    _require_room(self._spool, len(piece))
                with self._lock, open(_segment(self._spool, self._position), "ab", buffering=0) as file:
                    self._release(file.write(piece))
        except OSError as error:
            self._refusal = error.strerror
        return not self._held

    def catch_up(self) -> None:
        """Try the disk again, and tell the reader how it stands. Call it often."""
        if self.flush():
            self._add_last_output(None)
        self._report_refusal(at_once=False)

    def serve(self) -> None:
        """Answer `fetch` from now on, in a thread."""
        server = socket.socket(socket.AF_UNIX)
        with _socket_path(self._spool) as path:
            server.bind(path)
        server.listen(16)
        threading.Thread(target=self._answer, args=(server,), daemon=True).start()

    def _answer(self, server: socket.socket) -> None:
        while True:
            with contextlib.suppress(OSError, struct.error), server.accept()[0] as link:
                link.settimeout(_SOCKET_SECONDS)
                position, most, forget = _REQUEST.unpack(link.recv(_REQUEST.size))
                with self._lock:
                    if forget and not self.stored:
                        self._release(min(max(0, position - self._position), len(self._held)))
                    start = position - self._position
                    data = self._held[start : start + most] if start >= 0 else b""
                link.sendall(data)

    def _release(self, size: int) -> None:
        self._position += size
        del self._held[:size]

    def _append(self, kind: bytes, local: int, data: bytes) -> None:
        with self._lock:
            self._held += _HEADER.pack(kind, local, time.time(), len(data)) + data
        self.flush()

    def _add_last_output(self, local: int | None) -> None:
        for kind, owner in [stream for stream in self._last_output if local in (None, stream[1])]:
            self._append(kind, owner, self._last_output.pop((kind, owner)))

    def _report_refusal(self, at_once: bool) -> None:
        """Repeats each second while output overflows, which also shows that the job has not stalled."""
        news, now = (self._dropped, self._overflowed), time.monotonic()
        if self._refusal and news != self._reported and (at_once or now > self._reported_at + 1):
            self._reported, self._reported_at = news, now
            notice = json.dumps({"error": self._refusal, "dropped": self._dropped})
            self._append(FILE, 0, f"{DISK_FULL}\0{notice}".encode())


def _require_room(spool: str, size: int) -> None:
    """Raise unless a tenth of the disk, or `_LEFT_FREE`, would stay free."""
    disk = os.statvfs(spool)
    spared = min(disk.f_blocks * disk.f_frsize // 10, _LEFT_FREE)
    if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < spared:
        raise OSError(errno.ENOSPC, "The disk is full, or too nearly so to leave the job any room")


@contextlib.contextmanager
def _socket_path(spool: str) -> Iterator[str]:
    """A name for the socket that fits the limit of 107 bytes, however long $TMPDIR is."""
    folder = os.open(spool, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{_SOCKET}"
    finally:
        os.close(folder)


def read(spool: str, position: int, most: int) -> bytes:
    """From the disk."""
    try:
        with open(_segment(spool, position), "rb") as file:
            file.seek(position % SEGMENT)
            return file.read(most)
    except FileNotFoundError:
        return b""


def is_stuck(spool: str) -> bool:
    """Whether the disk is full under a keeper of an earlier release, which has no other way to be heard."""
    return not os.path.exists(os.path.join(spool, _SOCKET)) and shutil.disk_usage(spool).free == 0


def fetch(spool: str, position: int, most: int, forget: bool = False) -> bytes:
    """From the disk, or else from the keeper. With `forget` it may let go of all before `position`."""
    stored = read(spool, position, most)
    if stored:
        return stored
    with contextlib.suppress(OSError), _socket_path(spool) as path, socket.socket(socket.AF_UNIX) as link:
        link.settimeout(_SOCKET_SECONDS)
        link.connect(path)
        link.sendall(_REQUEST.pack(position, most, forget))
        with link.makefile("rb") as answer:
            return answer.read()
    return b""


class Parser:
    """Turns a journal's bytes into entries, however they were cut."""

    def __init__(self) -> None:
        self.position = 0
        self._rest = b""

    def feed(self, data: bytes) -> list[JournalEntry]:
        self.position += len(data)
        data, start, records = self._rest + data, 0, []
        while start + _HEADER.size <= len(data):
            kind, local, moment, size = _HEADER.unpack_from(data, start)
            end = start + _HEADER.size + size
            if end > len(data):
                break
            records.append(JournalEntry(kind, local, moment, data[end - size : end]))
            start = end
        self._rest = data[start:]
        return records
