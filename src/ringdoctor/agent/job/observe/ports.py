"""The node's interfaces and the ranks' RDMA ports, with their counters."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from ...facts import counters, netlink
from ...runtime import files

_INTERFACE_ERRORS = ("rx_errors", "tx_errors", "rx_dropped", "tx_dropped", "carrier_changes")
_BYTES_PER_WORD = 4


def read(opened: set[str]) -> list[dict[str, Any]]:
    """Return `model.job.PortSample`s. Of RDMA devices, only those among the `opened` paths count."""
    counted = counters.read()
    return [*_interfaces(counted["interfaces"]), *_rdma_ports(counted["ports"], opened)]


def _interfaces(counted: dict[str, dict[str, int]]) -> list[dict[str, Any]]:
    links: list[dict[str, Any]] = []
    addresses: dict[str, list[str]] = {}
    with contextlib.suppress(OSError):
        links = [link for link in netlink.links() if link["kind"] != "loopback"]
        for one in netlink.addresses({link["index"]: link["name"] for link in links}):
            addresses.setdefault(one["interface"], []).append(one["address"])
    return [
        {
            "name": link["name"],
            "up": link["up"] and link["running"],
            "addresses": addresses[link["name"]],
            "sent": own.get("tx_bytes"),
            "received": own.get("rx_bytes"),
            "errors": {name: own[name] for name in _INTERFACE_ERRORS if name in own},
        }
        for link in links
        if link["name"] in addresses
        for own in [counted.get(link["name"], {})]
    ]


def _rdma_ports(counted: dict[str, dict[str, int]], opened: set[str]) -> list[dict[str, Any]]:
    handles = [os.path.basename(path) for path in opened if path.startswith("/dev/infiniband/uverbs")]
    devices = {files.word(f"/sys/class/infiniband_verbs/{handle}/ibdev") for handle in handles}
    found = []
    for name, own in counted.items():
        device, _, port = name.rpartition(":")
        if device in devices:
            state = files.word(f"/sys/class/infiniband/{device}/ports/{port}/state")
            words = {"sent": own.get("port_xmit_data"), "received": own.get("port_rcv_data")}
            found.append(
                {
                    "name": name,
                    "rdma": True,
                    "up": state is None or state.endswith("ACTIVE"),
                    **{field: _BYTES_PER_WORD * value for field, value in words.items() if value is not None},
                    "errors": {
                        counter: own[counter] for counter in counters.PORT_ERROR_NAMES if counter in own
                    },
                }
            )
    return found
