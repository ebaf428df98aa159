"""The addresses that vLLM and SGLang give their peers, held against the probes."""

import ipaddress
from typing import Literal

from ringdoctor.analysis.reachability import Reach
from ringdoctor.model.snapshot import Snapshot

HOST_VARIABLES = {"vllm": "VLLM_HOST_IP", "sglang": "SGLANG_HOST_IP"}
"""By server, the variable that names the node's own address."""

Fault = Literal["loopback", "foreign", "unreachable", "untested"]


def host_fault(snapshot: Snapshot, reach: Reach, node: str, variable: str) -> Fault | None:
    """Return what is wrong with the node's value, or `untested`. None if it is unset or peers reached it."""
    facts = snapshot.facts[node]
    value = facts.env.get(variable)
    has_peers = any(
        not facts.shares_network_with(other) for other in snapshot.alive.values() if other is not facts
    )
    if not value or not has_peers or node not in snapshot.networks:
        return None
    try:
        address = ipaddress.ip_address("127.0.0.1" if value == "localhost" else value)
    except ValueError:
        return "untested"
    if address.is_loopback:
        return "loopback"
    if node not in reach.owners(str(address)):
        return "foreign"
    if reach.failures(node, str(address)) or reach.is_shared(node, str(address)):
        return "unreachable"
    return None if reach.works(node, str(address)) else "untested"
