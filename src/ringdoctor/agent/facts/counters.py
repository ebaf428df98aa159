"""The kernel's counters of TCP, interfaces and RDMA ports, with the time at which they were read.

They count since boot, so take two samples and judge the rise. One that cannot be read is left out, and is
never given as 0.
"""

from __future__ import annotations

import functools
import socket
import time
from typing import Any

from ..runtime import files
from ..runtime.core import Agent
from ..runtime.threads import gather

_TCP = ("OutSegs", "RetransSegs", "InErrs")
_COLUMNS = {
    "rx_bytes": 0,
    "rx_packets": 1,
    "rx_errors": 2,
    "rx_dropped": 3,
    "tx_bytes": 8,
    "tx_packets": 9,
    "tx_errors": 10,
    "tx_dropped": 11,
}
_PORT_ERRORS = (
    "counters/symbol_error",
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
    "counters/port_rcv_constraint_errors",
    "counters/port_xmit_constraint_errors",
    "counters/port_xmit_discards",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/packet_seq_err",
    "hw_counters/retry_exceeded_err",
)
PORT_ERROR_NAMES = tuple(path.rpartition("/")[2] for path in _PORT_ERRORS)
_PORT_TRAFFIC = (
    "counters/port_xmit_data",
    "counters/port_rcv_data",
    "counters/port_xmit_packets",
    "counters/port_rcv_packets",
    "counters/port_xmit_wait",
    "hw_counters/out_of_sequence",
    "hw_counters/np_cnp_sent",
    "hw_counters/rp_cnp_handled",
)
_FIRMWARE_SECONDS = 3


def serve(agent: Agent) -> dict[str, Any]:
    return read()


def read(root: str = "") -> dict[str, Any]:
    """Return one sample, in the shape of `model.counters.Counters`."""
    return {
        "time": time.monotonic(),
        "tcp": _tcp(root),
        "interfaces": _interfaces(root),
        "ports": _ports(root),
    }


def carrier_changes(folder: str) -> int | None:
    """Return how often the link of the interface in this sysfs folder went down or came up."""
    return files.number(f"{folder}/carrier_changes")


def port_errors(folder: str) -> dict[str, int]:
    """Return the error counters of the RDMA port in this sysfs folder."""
    return _numbers(folder, _PORT_ERRORS)


def _tcp(root: str) -> dict[str, int]:
    lines = (files.read(f"{root}/proc/net/snmp") or "").splitlines()
    rows = [line.split() for line in lines if line.startswith("Tcp:")]
    values = dict(zip(*rows)) if len(rows) == 2 else {}
    return {name: int(values[name]) for name in _TCP if values.get(name, "").isdecimal()}


def _interfaces(root: str) -> dict[str, dict[str, int]]:
    found = {}
    for line in (files.read(f"{root}/proc/net/dev", 1 << 22) or "").splitlines():
        name, _, rest = line.strip().rpartition(":")
        values = rest.split()
        if len(values) < 16 or not all(value.isdecimal() for value in values):
            continue
        found[name] = {counter: int(values[column]) for counter, column in _COLUMNS.items()}
        folder = f"{root}/sys/class/net/{name}"
        changes = carrier_changes(folder) if _is_ours(name, folder) else None
        if changes is not None:
            found[name]["carrier_changes"] = changes
    return found


def _is_ours(name: str, folder: str) -> bool:
    """Whether /sys shows this namespace's interface, and not one of the same name in another."""
    try:
        return socket.if_nametoindex(name) == files.number(f"{folder}/ifindex")
    except OSError:
        return False


def _ports(root: str) -> dict[str, dict[str, int]]:
    top = f"{root}/sys/class/infiniband"
    jobs = {
        f"{device}:{port}": functools.partial(
            _numbers, f"{top}/{device}/ports/{port}", _PORT_ERRORS + _PORT_TRAFFIC
        )
        for device in files.names(top)
        for port in files.names(f"{top}/{device}/ports")
    }
    answers = gather(jobs, _FIRMWARE_SECONDS, width=8) if jobs else {}  # the adapter's firmware answers these
    return {label: {} if isinstance(own, Exception) else own for label, own in answers.items()}


def _numbers(folder: str, paths: tuple[str, ...]) -> dict[str, int]:
    values = {path.rpartition("/")[2]: files.number(f"{folder}/{path}") for path in paths}
    return {name: value for name, value in values.items() if value is not None}
