"""The way to torch's store at the master address, and what this process can see when there is none."""

import contextlib
import errno
import importlib
import os
import socket
import time
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from ringdoctor.agent.facts import netlink, network
from ringdoctor.agent.probes import listener
from ringdoctor.agent.runtime.threads import gather
from ringdoctor.connectors.stores.torch import TorchStore
from ringdoctor.model import clock
from ringdoctor.model.addresses import is_loopback, needs_scope, with_port
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.join_errors import ClusterError, StoreError, faulty
from ringdoctor.model.names import listing

_ATTEMPT_SECONDS = 3
_REMINDER_SECONDS = 15
_OTHER_WAY = "With a store (--store, or store=) the ranks meet without it, and find a master that works."


def master_port(text: str | None) -> int:
    text = (text or "29500").strip()
    if not (text.isdecimal() and len(text) < 6 and 0 < int(text) < 65536):
        raise InputError(f"MASTER_PORT must be a number from 1 to 65535, not {text!r}")
    return int(text)


def launcher_hosts_store(environ: Mapping[str, str]) -> bool:
    return environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


class Master:
    """Opens torch's store at the master address, or names the reason why this rank cannot reach it."""

    def __init__(self, addr: str, port: int, rank: int) -> None:
        self._addr, self._port, self._rank = addr, port, rank
        self._where, self._node = with_port(addr, port), socket.gethostname()
        self._addresses: list[str] = []
        self._errors: dict[str, OSError] = {}

    def open(self, timeout: float, tell: Callable[[str], None]) -> TorchStore:
        """As `init_process_group` would, but ClusterError says why it cannot."""
        tcp_store = importlib.import_module("torch.distributed").TCPStore
        hosting = self._rank == 0 and not launcher_hosts_store(os.environ)
        limit = timedelta(seconds=max(timeout, _ATTEMPT_SECONDS))

        def make(addr: str) -> Any:
            options = {"wait_for_workers": False, "multi_tenant": True}
            return tcp_store(addr, self._port, is_master=hosting, timeout=limit, **options)

        # The server listens on every address, and lives as long as one of this process's stores does.
        server = self._host(make) if hosting else None
        self._reach(timeout, tell)
        store = gather({0: lambda: make(self._addr)}, limit.total_seconds())[0]
        del server
        if isinstance(store, Exception):
            why = str(store).partition("\n")[0]
            raise StoreError(f"Something listens at {self._where}, but not as torch's store does: {why}")
        advice = f"Rank 0's store is at {self._where}, which on {self._node} is {listing(self._addresses)}."
        if all(map(is_loopback, self._addresses)):
            advice += " That is loopback, which leads ranks on other nodes to themselves."
        return TorchStore(store, f"tcp://{self._where}", advice)

    def _host(self, make: Callable[[str], Any]) -> Any:
        try:
            return make("127.0.0.1")
        except RuntimeError as error:
            why = str(error).partition("\n")[0]
        try:
            listener.bind(self._port).close()
        except OSError as error:
            finding = Finding(
                id="rendezvous.port-in-use",
                severity="error",
                nodes=[self._node],
                summary=f"Rank 0 cannot listen on port {self._port} of {self._node}: {error.strerror}.",
                fix="Choose another MASTER_PORT. To see what holds this one:\n"
                f"  ss -ltnp 'sport = :{self._port}'",
            )
            raise ClusterError(finding.summary, faulty(finding)) from None
        raise StoreError(f"Rank 0 cannot start torch's store on port {self._port}: {why}")

    def _reach(self, timeout: float, tell: Callable[[str], None]) -> None:
        """Every failure is tried again: rank 0 may be late, and a pod's name appears only once it runs."""
        start, told = clock.now(), False
        while not self._attempt(max(0.5, min(_ATTEMPT_SECONDS, start + timeout - clock.now()))):
            waited = clock.now() - start
            if waited >= timeout:
                finding = self._finding(waited)
                raise ClusterError(finding.summary, faulty(finding, hosts=[self._addr]))
            if waited > _REMINDER_SECONDS and not told:
                told = True
                tell(f"{self._finding(waited).summary} Still trying.")
            time.sleep(min(1, 0.05 + waited / 10))

    def _attempt(self, patience: float) -> bool:
        self._addresses, self._errors = network.resolve([self._addr])[self._addr] or [], {}
        for address in self._addresses[:4]:
            try:
                with socket.create_connection((address, self._port), patience) as connection:
                    # On a port that nobody listens on, a socket can happen to connect to itself.
                    if connection.getsockname() != connection.getpeername():
                        return True
            except OSError as error:
                self._errors[address] = error
        return False

    def _finding(self, waited: float) -> Finding:
        cause, why, fix = self._cause()
        rows = [
            f"{address}\t{error.strerror or 'no reply'}\t{_route(address)}"
            for address, error in self._errors.items()
        ]
        with contextlib.suppress(OSError):
            own = [a for a in network.read()["addresses"] if not is_loopback(a["address"])]
            named = (
                f"{a['address']}/{a['prefix']} on {a['interface']}"
                for a in own
                if not needs_scope(a["address"])
            )
            rows.append(f"its own addresses: {listing(named, 8) or 'none'}")
        return Finding(
            id=f"rendezvous.{cause}",
            severity="error",
            nodes=[self._node],
            summary=f"Rank {self._rank} on {self._node} has not reached the master at {self._where} in "
            f"{waited:.0f} s: {why}.",
            evidence=[Evidence(row, self._node) for row in rows],
            fix=f"{fix} {_OTHER_WAY}",
        )

    def _cause(self) -> tuple[str, str, str]:
        use_address = "Set MASTER_ADDR to an address of rank 0's node that every node can reach."
        codes = {error.errno for error in self._errors.values()}
        if not self._addresses:
            return "unresolvable", "the name does not resolve here", use_address
        if all(map(is_loopback, self._addresses)):
            return "loopback", "that is loopback here, and no rank 0 listens on this node", use_address
        if self._rank == 0:
            return "unreachable", "that address does not lead to rank 0's own node", use_address
        if errno.ECONNREFUSED in codes:
            why = "the connection is refused, so rank 0 has not started, has ended, or is on another node"
            return "unreachable", why, f"Read rank 0's log. {use_address}"
        if errno.ENETUNREACH in codes:
            return "unreachable", "this node has no route to it", use_address
        why = "nothing answers, so a firewall filters the port or no node has that address"
        return "unreachable", why, f"Have port {self._port} opened between the nodes. {use_address}"


def _route(address: str) -> str:
    try:
        path = netlink.path_to(address, 0)
    except OSError:
        return "no route"
    return f"through {path.get('via')}" + (f" and {path['gateway']}" if path.get("gateway") else "")
