"""Measures a link with bulk TCP. Only a peer that knows this run's token is sent to, or listened to."""

from __future__ import annotations

import contextlib
import fcntl
import hmac
import socket
import struct
import termios
import threading
import time
from typing import Any, Callable, NamedTuple

from ..facts import netlink
from ..runtime.core import Agent, describe
from . import listener, tcp
from .operations import Throughput

_BLOCK = 1 << 20
_WARM_UP_SECONDS = 0.3
_CONNECT_SECONDS = 4
_SILENCE_SECONDS = 15
_MOST_UNKNOWN = 64
_COUNTERS = struct.Struct("=120xQ40xQQ")  # of tcp_info: bytes_acked, busy_time and rwnd_limited
_PACKETS = struct.Struct("=100xI52xI56xI")  # of tcp_info: total_retrans, data_segs_out and dsack_dups
_SHORTEST_PAUSE = 0.001
_MOST_IN_FLIGHT = 16


class Sink:
    """Throws away what peers send."""

    def __init__(self, token: str, number: int) -> None:
        self._greeting, self._answer = listener.greeting(token), listener.answer(token) + b"%d\n" % number
        self._server = listener.bind()
        self._clients: set[socket.socket] = set()
        self._unknown: dict[socket.socket, None] = {}
        """Those that have yet to send the token, the oldest first."""
        self.port: int = self._server.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        for connection in (self._server, *self._clients.copy()):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _serve(self) -> None:
        self._server.settimeout(listener.LONGEST_LIFE)
        with self._server, contextlib.suppress(OSError):
            while True:
                connection = self._server.accept()[0]
                for oldest in list(self._unknown)[:-_MOST_UNKNOWN]:
                    with contextlib.suppress(OSError):
                        oldest.shutdown(socket.SHUT_RDWR)
                self._clients.add(connection)
                self._unknown[connection] = None
                threading.Thread(target=self._drain, args=(connection,), daemon=True).start()

    def _drain(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(OSError):
            connection.settimeout(_SILENCE_SECONDS)
            with connection.makefile("rb") as stream:
                known = hmac.compare_digest(stream.read(len(self._greeting)), self._greeting)
            if known:
                del self._unknown[connection]
                connection.sendall(self._answer)
                room = bytearray(_BLOCK)
                while connection.recv_into(room, _BLOCK, socket.MSG_TRUNC):  # discards without copying
                    pass
        self._clients.discard(connection)
        self._unknown.pop(connection, None)


class _Reading(NamedTuple):
    delivered: int
    on_the_wire: float | None
    """Seconds in which there was data to send and room to receive it. Linux counts them since 4.10."""


class _Stream:
    def __init__(self, connection: socket.socket, target: dict[str, Any]) -> None:
        self._connection, self.target = connection, target
        self._written = 0
        self.error: OSError | None = None
        self.thread = threading.Thread(target=self._pour, daemon=True)

    def _pour(self) -> None:
        block = bytes(_BLOCK)
        try:
            self._connection.settimeout(3600)
            while True:
                self._written += self._connection.send(block)
        except OSError as error:
            self.error = error

    @property
    def packet_size(self) -> int:
        return self._connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)

    def send_packet(self) -> None:
        """Send one packet by itself, unless so many wait that they would leave in a burst."""
        (waiting,) = struct.unpack("i", fcntl.ioctl(self._connection, termios.TIOCOUTQ, bytes(4)))
        if waiting < _MOST_IN_FLIGHT * self.packet_size:
            self._connection.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                self._written += self._connection.send(bytes(self.packet_size), socket.MSG_EOR)

    def packets(self) -> tuple[int, int]:
        """Return how many packets were sent, and how many of them were lost."""
        info = self._connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _PACKETS.size)
        resent, sent, needless = _PACKETS.unpack(info.ljust(_PACKETS.size, b"\0"))
        return sent, max(0, resent - needless)

    def read(self) -> _Reading:
        """From the kernel's counters, which are right however late this thread is scheduled."""
        info = self._connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _COUNTERS.size)
        acknowledged, busy, refused = _COUNTERS.unpack(info.ljust(_COUNTERS.size, b"\0"))
        if len(info) < _COUNTERS.size or not acknowledged:
            return _Reading(self._written, None)
        return _Reading(acknowledged, (busy - refused) / 1e6)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        if self.thread.is_alive():
            self.thread.join(2)
        self._connection.close()  # with a reset, so that nothing queued spills into the next measurement


def listen(agent: Agent, token: str, number: int) -> int:
    return agent.hold("sink", Sink(token, number)).port


def stop(agent: Agent) -> None:
    agent.release("sink")


def send(agent: Agent, token: str, number: int, targets: list[dict[str, Any]], seconds: float) -> Throughput:
    """One stream per target, all to the node `number`. Gives their total rate, or an error."""
    return _over_streams(token, number, targets, lambda streams: _measure(streams, seconds))


def send_paced(
    agent: Agent,
    token: str,
    number: int,
    targets: list[dict[str, Any]],
    seconds: float,
    packets: int,
    pace: float,
) -> Throughput:
    """Send single packets, too slowly to fill any queue, and count those that are lost all the same."""

    def trickle(streams: list[_Stream]) -> Throughput:
        pause = max(_SHORTEST_PAUSE, sum(stream.packet_size for stream in streams) / pace)
        deadline = time.monotonic() + seconds
        while (
            time.monotonic() + pause < deadline and min(stream.packets()[0] for stream in streams) < packets
        ):
            for stream in streams:
                stream.send_packet()
            time.sleep(pause)
        return {"rails": [_rail(own) for own in _by_address(streams)]}

    return _over_streams(token, number, targets, trickle)


def _over_streams(
    token: str, number: int, targets: list[dict[str, Any]], work: Callable[[list[_Stream]], Throughput]
) -> Throughput:
    with contextlib.ExitStack() as stack:
        try:
            streams = []
            for target in targets:
                connection = tcp.connect(target, _CONNECT_SECONDS)
                streams.append(stack.enter_context(contextlib.closing(_Stream(connection, target))))
                if tcp.greet(connection, token) != number:
                    return {"error": "another machine answers"}
            return work(streams)
        except OSError as error:
            return {"error": error.strerror or describe(error)}


def _measure(streams: list[_Stream], seconds: float) -> Throughput:
    for stream in streams:
        stream.thread.start()
    time.sleep(_WARM_UP_SECONDS)
    start, before = _read(streams)
    time.sleep(seconds)
    end, after = _read(streams)
    for stream in streams:
        if stream.error:
            raise stream.error
    readings = dict(zip(streams, zip(before, after)))
    total = _rate(list(readings.values()), end - start)
    if not total["rate"] and not total["host_bound"]:
        return {"error": "the connection opened, and then nothing more arrived"}
    total["rails"] = [
        {**_rail(own), **_rate([readings[stream] for stream in own], end - start)}
        for own in _by_address(streams)
    ]
    return total


def _rate(readings: list[tuple[_Reading, _Reading]], seconds: float) -> Throughput:
    shares = [
        (new.on_the_wire - old.on_the_wire) / seconds
        for old, new in readings
        if new.on_the_wire is not None and old.on_the_wire is not None
    ]
    return {
        "rate": sum(new.delivered - old.delivered for old, new in readings) / seconds,
        "host_bound": bool(shares) and sum(shares) / len(shares) < 0.8,
    }


def _by_address(streams: list[_Stream]) -> list[list[_Stream]]:
    rails: dict[str, list[_Stream]] = {}
    for stream in streams:
        rails.setdefault(stream.target["address"], []).append(stream)
    return list(rails.values())


def _rail(streams: list[_Stream]) -> dict[str, Any]:
    target = streams[0].target
    sent, resent = map(sum, zip(*(stream.packets() for stream in streams)))
    rail = {"address": target["address"], "sent": sent, "resent": resent}
    with contextlib.suppress(OSError):
        rail["via"] = netlink.path_to(target["address"], target.get("scope", 0)).get("via")
    return rail


def _read(streams: list[_Stream]) -> tuple[float, list[_Reading]]:
    """Read again when this thread was interrupted between the clock and the counters."""
    for _ in range(5):
        now, readings = time.monotonic(), [stream.read() for stream in streams]
        if time.monotonic() - now < 0.005:
            break
    return now, readings
