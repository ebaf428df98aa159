"""Connects to peers as NCCL does: to their address, by the kernel's routes, from no chosen source."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
import resource
import selectors
import socket
import struct
import termios
import time
from typing import Any

from ..facts import netlink, network
from ..runtime.core import Agent, describe
from ..runtime.threads import gather
from . import listener

ANSWER_SECONDS = 8
"""Once the kernels have connected, a busy peer gets this long to speak."""
_ATTEMPT_SECONDS = 0.2
_COMMON_MTUS = (1280, 1400, 1450, 1460, 1500, 2044, 4092, 8896, 8950, 9000)
_MIN_RTT = struct.Struct("=148xI")  # of tcp_info
_OUTCOMES = {
    errno.ECONNREFUSED: "refused",
    errno.ECONNRESET: "refused",
    errno.ENETUNREACH: "no-route",
    errno.EADDRNOTAVAIL: "no-route",
    errno.EAFNOSUPPORT: "no-route",
    errno.EINVAL: "no-route",
    errno.ENODEV: "no-route",
    errno.EHOSTUNREACH: "unreachable",
    errno.EACCES: "denied",
    errno.EPERM: "denied",
    errno.ETIMEDOUT: "timeout",
}


def run(
    agent: Agent, token: str, targets: list[dict[str, Any]], patience: float, timeout: float
) -> list[dict[str, Any]]:
    """One result per target, which has an address, a port, and a scope if the address is link-local.

    A target's `connect_patience` replaces `patience` until the connection has opened.
    """

    def probe(target: dict[str, Any]) -> dict[str, Any]:
        if not agent.may_probe(target["address"]):
            raise RuntimeError("no member had this address when the group formed")
        return _probe(token, target, patience)

    jobs = {index: functools.partial(probe, target) for index, target in enumerate(targets)}
    width = max(4, min(128, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4))
    unsent = network.tcp_counter("TCPRetransFail")
    results: list[Any] = [
        {"outcome": "untested", "detail": describe(result)} if isinstance(result, Exception) else result
        for result in gather(jobs, timeout, width).values()
    ]
    failed = [(target, result) for target, result in zip(targets, results) if result["outcome"] != "ok"]
    with contextlib.suppress(OSError):  # some sandboxes have no neighbour table
        neighbours = netlink.neighbours() if failed else {}
        for target, result in failed:
            result["neighbour"] = neighbours.get(
                (result.get("via"), result.get("gateway") or target["address"])
            )
    # A rule that drops outgoing packets raises no error. It shows only as packets that could not be resent.
    silent = [
        result
        for result in results
        if result["outcome"] == "timeout" and result.get("neighbour") is not False
    ]
    if silent and network.tcp_counter("TCPRetransFail") - unsent >= len(silent):
        for result in silent:
            result["outcome"] = "denied"
    return results


def _probe(token: str, target: dict[str, Any], patience: float) -> dict[str, Any]:
    """The first failure among the target's ports, else the success on its main one."""
    result = _probe_port(token, target, patience)
    if result["outcome"] != "ok":
        return result
    for port in target.get("other_ports", ()):
        other = _probe_port(token, {**target, "port": port, "full_size": False}, patience)
        if other["outcome"] != "ok":
            return {**other, "port": port}
    return result


def _probe_port(token: str, target: dict[str, Any], patience: float) -> dict[str, Any]:
    result: dict[str, Any] = {}
    with contextlib.suppress(OSError):
        result.update(netlink.path_to(target["address"], target.get("scope", 0)))
    try:
        with connect(target, target.get("connect_patience", patience)) as connection:
            _limit_silence(connection, 2 * patience)
            result["answered_by"], seen_as = _introduce(connection, token)
            if seen_as and seen_as != listener.plain(connection.getsockname()[0]):
                result["seen_as"] = seen_as
            _limit_silence(connection, 0)
            if result["answered_by"] is None:
                return {**result, "outcome": "stranger"}
            if not target.get("full_size"):
                return {**result, "outcome": "ok"}
            result["packet"], passed = _send_full_packet(connection, 0.6 * patience)
            result["round_trip"] = _shortest_round_trip(connection)
    except socket.timeout:
        return {**result, "outcome": "timeout"}
    except OSError as error:
        return {**result, "outcome": _OUTCOMES.get(error.errno or 0, "untested"), "detail": error.strerror}
    if passed:
        return {**result, "outcome": "ok"}
    return {**result, "outcome": "stalled", "passes": _largest_passing(token, target, result["packet"])}


def connect(target: dict[str, Any], patience: float, mtu: int | None = None) -> socket.socket:
    """Connect to the target. While it is silent, try afresh beside the first attempt.

    The kernel repeats a lost first packet only after a second. Patience is counted in attempts, so a
    process that is starved of CPU waits longer and sends no fewer.
    """
    attempts: list[socket.socket] = []
    try:
        for _ in range(max(1, round(patience / _ATTEMPT_SECONDS))):
            if len(attempts) == 2:
                attempts.pop().close()
            attempts.append(_begin(target, mtu))
            with selectors.PollSelector() as selector:
                for attempt in attempts:
                    selector.register(attempt, selectors.EVENT_WRITE, attempt)
                ended = selector.select(_ATTEMPT_SECONDS)
            if ended:
                connection: socket.socket = ended[0][0].data
                if code := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                    raise OSError(code, os.strerror(code))
                connection.settimeout(patience)
                attempts.remove(connection)
                return connection
        raise socket.timeout("timed out")
    finally:
        for attempt in attempts:
            attempt.close()


def _begin(target: dict[str, Any], mtu: int | None) -> socket.socket:
    family = netlink.family_of(target["address"])
    connection = socket.socket(family)
    try:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # End with a reset, so that no connection lingers on a port that the job is about to take.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if mtu:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, mtu - _headers(connection))
        scope = (0, target.get("scope", 0)) if family == socket.AF_INET6 else ()
        with contextlib.suppress(BlockingIOError):
            connection.connect((target["address"], target["port"], *scope))
    except BaseException:
        connection.close()
        raise
    return connection


def _limit_silence(connection: socket.socket, seconds: float) -> None:
    """Time out once the peer's kernel has acknowledged nothing for this long. 0 lifts the limit.

    A path can die just after it opened, as when two nodes claim one address. The kernel of a node that is
    merely busy still acknowledges data and keep-alives, so its agent gets all of `ANSWER_SECONDS`.
    """
    with contextlib.suppress(OSError):  # some sandboxes lack these options
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(1000 * seconds))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, seconds > 0)


def greet(connection: socket.socket, token: str) -> int | None:
    """The number of the node that answers, or None for anyone else."""
    return _introduce(connection, token)[0]


def _introduce(connection: socket.socket, token: str) -> tuple[int | None, str]:
    """The number of the node that answers, and the address that it sees the connection come from."""
    connection.settimeout(ANSWER_SECONDS)
    connection.sendall(listener.greeting(token))
    expected = listener.answer(token)
    with connection.makefile("rb") as stream:
        heard = stream.readline(len(expected) + 64)
    number, _, seen_as = heard[len(expected) :].strip().partition(b" ")
    if heard.startswith(expected) and number.isdigit():
        return int(number), seen_as.decode(errors="replace")
    return None, ""


def _send_full_packet(connection: socket.socket, patience: float) -> tuple[int, bool]:
    """The packet's size, and whether it arrived.

    It is exactly one segment. More would be sent as one offloaded super-packet, which virtual links pass
    whatever their MTU. It counts as lost only while the peer's kernel has not acknowledged it, so a peer
    that is merely slow to answer is never taken for a black hole.
    """
    segment = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG)
    timestamps = 12 * (_tcp_info(connection)[5] & 1)
    connection.sendall(bytes(segment - 1) + b"\n")
    size, start = segment + timestamps + _headers(connection), time.monotonic()
    connection.settimeout(0.05)
    while True:
        with contextlib.suppress(socket.timeout):
            if not connection.recv(1):
                raise ConnectionResetError(errno.ECONNRESET, "the peer closed the connection")
            return size, True
        waited = time.monotonic() - start
        if waited > patience and any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))):
            return size, False
        if waited > ANSWER_SECONDS:
            raise OSError(0, "the peer took the packet, and was too busy to answer")


def _largest_passing(token: str, target: dict[str, Any], lost: int) -> int | None:
    passing = None
    with contextlib.suppress(OSError):
        for mtu in (mtu for mtu in _COMMON_MTUS if mtu < lost):
            with connect(target, 1, mtu) as connection:
                if greet(connection, token) is None or not _send_full_packet(connection, 0.3)[1]:
                    break
            passing = mtu
    return passing


def _headers(connection: socket.socket) -> int:
    return 60 if connection.family == socket.AF_INET6 else 40


def _shortest_round_trip(connection: socket.socket) -> float | None:
    """In seconds, as the kernel timed it, so that a busy agent adds nothing. Linux tells it since 4.6."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _MIN_RTT.size)
    (microseconds,) = _MIN_RTT.unpack(info.ljust(_MIN_RTT.size, b"\0"))
    return microseconds / 1e6 if 0 < microseconds < 0xFFFFFFFF else None


def _tcp_info(connection: socket.socket) -> bytes:
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)
