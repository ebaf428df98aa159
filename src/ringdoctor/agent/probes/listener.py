"""Answers probes for the length of one check.

A client sends the check's token. Only then does the listener answer, with a different token and its node's
number, so that neither a stranger nor an echo passes for a peer, and with the client's address as it arrived.
The client may then send a packet's worth of zeros that ends in a newline, which one byte acknowledges.
"""

from __future__ import annotations

import contextlib
import errno
import hmac
import re
import selectors
import socket
import struct
import threading
import time
from itertools import islice
from typing import Any, Literal

from ..facts import netlink, network
from ..runtime import files
from ..runtime.core import Agent
from . import port_claim
from .operations import Listening, WayBack

LONGEST_LIFE = 3600
_CONNECTION_SECONDS = 15
_MOST_UNKNOWN = 256
_SYN_RECEIVED = "03"
_STRICT = 1
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EINVAL)  # none, `unreachable`, `blackhole`


def greeting(token: str) -> bytes:
    return f"ringdoctor? {token[: len(token) // 2]}\n".encode()


def answer(token: str) -> bytes:
    return f"ringdoctor! {token[len(token) // 2 :]} ".encode()


def plain(address: str) -> str:
    """A socket's address without its scope, and without the prefix that maps IPv4 into IPv6."""
    address = address.partition("%")[0]
    return address.rpartition(":")[2] if "." in address else address


def bind(port: int = 0) -> socket.socket:
    """A listening socket on every address of both families, bound as torch's store binds its own."""
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=4096, dualstack_ipv6=both)


class _Client:
    def __init__(self, address: str) -> None:
        self.address = plain(address)
        self.heard = b""
        self.greeted = False
        self.deadline = time.monotonic() + _CONNECTION_SECONDS


class Listener:
    """Answers probes on its ports, in a thread, until it is closed."""

    def __init__(self, token: str, number: int, servers: list[socket.socket]) -> None:
        self.ports = [server.getsockname()[1] for server in servers]
        self._greeting, self._answer = greeting(token), answer(token) + b"%d " % number
        self.reverse_path_drops = network.tcp_counter("IPReversePathFilter")
        """How many packets rp_filter had dropped when the listener started."""
        self._selector = selectors.PollSelector()
        self._unknown: dict[socket.socket, None] = {}
        """The clients that have yet to send the token, the oldest first."""
        self._stop, self._stopped = socket.socketpair()
        for server in (self._stopped, *servers):
            server.setblocking(False)
            self._selector.register(server, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.close()
        self._thread.join(2)

    def _serve(self) -> None:
        end = time.monotonic() + LONGEST_LIFE
        try:
            while time.monotonic() < end:
                for key, _ in self._selector.select(1):
                    if key.fileobj is self._stopped:
                        return
                    handle = self._accept if key.data is None else self._converse
                    handle(key)
                for oldest in list(self._unknown)[:-_MOST_UNKNOWN]:  # the descriptors may be a rank's
                    self._drop(oldest)
                for key in list(self._selector.get_map().values()):
                    if key.data is not None and key.data.deadline < time.monotonic():
                        self._drop(key.fileobj)
        finally:
            for key in list(self._selector.get_map().values()):
                self._drop(key.fileobj)

    def _accept(self, key: Any) -> None:
        with contextlib.suppress(OSError):
            connection, peer = key.fileobj.accept()
            connection.setblocking(False)
            self._selector.register(connection, selectors.EVENT_READ, _Client(peer[0]))
            self._unknown[connection] = None

    def _converse(self, key: Any) -> None:
        with contextlib.suppress(OSError):
            data, client = key.fileobj.recv(1 << 17), key.data
            if data and client.greeted:
                if data.endswith(b"\n"):
                    key.fileobj.send(b".")
                return
            client.heard += data
            # Only a whole line is judged. Hanging up at the first wrong byte would spell the token out.
            if data and len(client.heard) < len(self._greeting) and b"\n" not in data:
                return
            if hmac.compare_digest(client.heard, self._greeting):
                client.greeted = True
                self._unknown.pop(key.fileobj, None)
                key.fileobj.send(self._answer + client.address.encode() + b"\n")
                return
        self._drop(key.fileobj)

    def _drop(self, connection: Any) -> None:
        self._unknown.pop(connection, None)
        self._selector.unregister(connection)
        connection.close()


def start(agent: Agent, token: str, number: int, master_port: int | None = None) -> Listening:
    """Listens on a port of the kernel's choice, on ports across its range, and on the master port.

    Where the master port is taken, it is the next free one.
    """
    stop(agent)
    servers, by_check = [], False
    problem: Literal["in-use", "privileged"] | None = None
    candidates = range(master_port, min(master_port + 32, 65536)) if master_port else range(0)
    for port in candidates:
        try:
            agent.hold("port-claim", port_claim.claim(port))
            servers.append(bind(port))
            break
        except OSError as error:
            agent.release("port-claim")
            by_check |= port == master_port and isinstance(error, port_claim.ClaimedError)
            problem = problem or ("privileged" if error.errno == errno.EACCES else "in-use")
    ports = agent.hold("listener", Listener(token, number, [bind(), *servers, *_across_the_range()])).ports
    return {
        "port": ports[0],
        "master_port": ports[1] if servers else None,
        "problem": problem,
        "by_check": by_check,
        "other_ports": ports[1 + len(servers) :],
    }


def _across_the_range() -> list[socket.socket]:
    """At the top, middle and bottom of the ports that NCCL may be given: a firewall can cover any part."""
    bounds = [int(text) for text in (files.word("/proc/sys/net/ipv4/ip_local_port_range") or "").split()]
    listed = re.findall(r"(\d+)(?:-(\d+))?", files.word("/proc/sys/net/ipv4/ip_local_reserved_ports") or "")
    reserved = [range(int(first), int(last or first) + 1) for first, last in listed]
    everything = range(bounds[0], bounds[1] + 1) if bounds else range(0)
    servers = []
    for part in (everything[::-1], everything[len(everything) // 2 :], everything):
        for port in islice((port for port in part if not any(port in span for span in reserved)), 64):
            with contextlib.suppress(OSError):
                servers.append(bind(port))
                break
    return servers


def half_open(agent: Agent) -> list[tuple[str, int]]:
    """Address and local port of clients whose first packet arrived, and who never got our reply."""
    ports, found = agent.held("listener").ports, set()
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        for line in (files.read(table, 1 << 22) or "").split("\n")[1:-1]:
            _, local, remote, state = line.split()[:4]
            port = int(local.rpartition(":")[2], 16)
            if state == _SYN_RECEIVED and port in ports:
                found.add((_address(remote.partition(":")[0]), port))
    return sorted(found)


def ways_back(agent: Agent, sources: list[str], own: list[str]) -> list[WayBack | None]:
    """How this node would answer each source, from the address at the same place in `own`."""
    dropped = network.tcp_counter("IPReversePathFilter") > agent.held("listener").reverse_path_drops
    holders = {e["address"]: e["interface"] for e in netlink.addresses(dict(socket.if_nameindex()))}

    def way_back(source: str, address: str) -> WayBack | None:
        if address not in holders:
            return None
        try:
            path = netlink.path_to(source, 0, address)
        except OSError as error:
            if error.errno not in _NO_ROUTE:
                return None
            path = {}
        modes = (files.number(f"/proc/sys/net/ipv4/conf/{n}/rp_filter") for n in ("all", holders[address]))
        mode = 0 if ":" in address else max(each or 0 for each in modes)
        asymmetric = path.get("via") != holders[address]
        refuses = (mode == _STRICT and asymmetric) or (mode > 0 and not path)
        return {"via": path.get("via"), "gateway": path.get("gateway"), "filtered": dropped and refuses}

    return [way_back(source, address) for source, address in zip(sources, own)]


def stop(agent: Agent) -> None:
    agent.release("listener")
    agent.release("port-claim")


def _address(digits: str) -> str:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    packed = b"".join(struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
    if len(packed) == 4 or packed.startswith(bytes(10) + b"\xff\xff"):
        return socket.inet_ntoa(packed[-4:])
    return socket.inet_ntop(socket.AF_INET6, packed)
