"""The way to torch's store at the master address, and what this process can see when there is none."""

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
from ringdoctor.model.join_errors import ClusterError, StoreError
from ringdoctor.model.join_facts import FailedConnection, MasterUnreached, PortRefused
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

    def open(self, timeout: float, tell: Callable[[MasterUnreached], None]) -> TorchStore:
        """Open the store as `init_process_group` would, or raise ClusterError with the facts.

        `tell` gets the facts so far, once, if the wait is long.
        """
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
            facts = PortRefused(self._node, self._port, str(error.strerror))
            raise ClusterError(f"Cannot listen on port {self._port}.", facts=facts) from None
        raise StoreError(f"Rank 0 cannot start torch's store on port {self._port}: {why}")

    def _reach(self, timeout: float, tell: Callable[[MasterUnreached], None]) -> None:
        """Every failure is tried again: rank 0 may be late, and a pod's name appears only once it runs."""
        start, told = clock.now(), False
        while not self._attempt(max(0.5, min(_ATTEMPT_SECONDS, start + timeout - clock.now()))):
            waited = clock.now() - start
            if waited >= timeout:
                raise ClusterError(f"Cannot reach {self._where}.", facts=self._facts(waited))
            if waited > _REMINDER_SECONDS and not told:
                told = True
                tell(self._facts(waited))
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

    def _facts(self, waited: float) -> MasterUnreached:
        return MasterUnreached(
            rank=self._rank,
            node=self._node,
            addr=self._addr,
            port=self._port,
            waited=waited,
            resolved=self._addresses,
            failures=[
                FailedConnection(address, error.errno, error.strerror or "no reply", _route(address))
                for address, error in self._errors.items()
            ],
            own_addresses=_own_addresses(),
        )


def _own_addresses() -> list[str] | None:
    try:
        entries = network.read()["addresses"]
    except OSError:
        return None
    return [
        f"{entry['address']}/{entry['prefix']} on {entry['interface']}"
        for entry in entries
        if not is_loopback(entry["address"]) and not needs_scope(entry["address"])
    ]


def _route(address: str) -> str:
    try:
        path = netlink.path_to(address, 0)
    except OSError:
        return "no route"
    return f"through {path.get('via')}" + (f" and {path['gateway']}" if path.get("gateway") else "")
