"""Probes and interfaces in words, for the evidence of the socket and rendezvous rules."""

from collections.abc import Iterable

from ringdoctor.model.addresses import is_loopback, needs_scope
from ringdoctor.model.facts import Network
from ringdoctor.model.findings import Evidence
from ringdoctor.model.names import fold, group, listing
from ringdoctor.model.snapshot import Probe
from ringdoctor.nccl import environment
from ringdoctor.rules.context import RuleContext

NO_ADDRESS = "no interface has an address for the other nodes"
_OUTCOMES = {
    "refused": "connection refused",
    "timeout": "no reply",
    "no-route": "no route",
    "unreachable": "rejected as unreachable",
    "denied": "denied by the sender's own firewall",
    "stranger": "another machine answers",
}


def outcome(context: RuleContext, probe: Probe) -> str:
    if probe.outcome == "stalled":
        passes = f", {probe.passes} pass" if probe.passes else ""
        return f"packets of {probe.packet} bytes are lost{passes}"
    if is_loopback(probe.address) and probe.source != probe.target:
        return "loopback never leaves a node"
    if context.reach.is_own(probe):
        return "the sender has that address itself"
    if len(owners := context.reach.owners(probe.address)) > 1 and context.reach.fault(probe) == "wrong":
        return f"that address is on {fold(owners)}"
    if probe.way_back and context.reach.fault(probe) == "no-route":
        if probe.way_back.filtered:
            return "dropped by rp_filter"
        if probe.way_back.via is None:
            return "no route for the reply"
        if probe.arrived:
            return f"the reply leaves by {probe.way_back.via} and is lost"
    if probe.neighbour is False:
        return f"nobody answers on {probe.via}"
    return (
        "the reply is lost on its way back" if probe.arrived else _OUTCOMES.get(probe.outcome, probe.outcome)
    )


def name_of(network: Network, address: str) -> str:
    entry = network.owner(address)
    return entry.name if entry else "lo" if is_loopback(address) else "?"


def failure_rows(context: RuleContext, failed: Iterable[Probe], first: list[str]) -> list[Evidence]:
    """One row for each address and way of failing, with the rows of the nodes in `first` on top."""
    rows: dict[tuple[str, str, str], list[str]] = {}
    for probe in failed:
        rows.setdefault((probe.target, probe.address, outcome(context, probe)), []).append(probe.source)
    leading = set(first)
    place = {node: (node not in leading, index) for index, node in enumerate(context.networks)}
    return [
        Evidence(f"{name_of(context.networks[node], address)}\t{address}\tfrom {fold(sources)}: {why}", node)
        for (node, address, why), sources in sorted(rows.items(), key=lambda row: place[row[0][0]])
    ]


def nature(context: RuleContext, probe: Probe) -> str:
    """What kind of interface a failing address is on, as words to follow its name."""
    network = context.networks[probe.target]
    name = name_of(network, probe.address)
    interface = network.interface(name)
    if is_loopback(probe.address):
        return "the loopback interface"
    if interface and not interface.running:
        return "which has no link"
    if interface and (
        interface.usb or (name.startswith(("usb", "enx")) and probe.address.startswith("169.254."))
    ):
        kind = "a USB link, usually to the management controller"
    elif name.startswith(("br-", "docker", "cni", "podman", "lxcbr", "lxdbr", "virbr")):
        kind = "a container bridge"
    else:
        return (
            "which has the same address on other nodes"
            if context.reach.is_own(probe)
            else "which its peers cannot reach"
        )
    return f"{kind}{',' if ',' in kind else ''} " + (
        "with the same address on other nodes"
        if context.reach.is_own(probe)
        else "that its peers cannot reach"
    )


def cut_off(context: RuleContext, node: str) -> str | None:
    """Why a node has no address that could lead to its peers, if it has none."""
    network = context.networks[node]
    addressed = {
        entry.interface
        for entry in network.addresses
        if not (is_loopback(entry.address) or needs_scope(entry.address))
        if not context.reach.is_internal(node, entry.address)
    }
    links = [link for link in network.interfaces if link.name in addressed and not link.is_local_bridge]
    if any(link.running for link in links):
        return None
    return f"{listing(link.name for link in links)} has no link" if links else NO_ADDRESS


def variable_rows(context: RuleContext, name: str, nodes: Iterable[str]) -> list[Evidence]:
    """The values of a variable on these nodes, and the file that each comes from."""

    def setting(node: str) -> tuple[str | None, str | None]:
        facts = context.facts[node]
        values = environment.effective(facts) if name.startswith("NCCL_") else facts.env
        return values.get(name), environment.origin(facts, name)

    return [
        Evidence(f"{name} is {value!r} on {fold(where)}" + (f", from {file}" if file else ""))
        for (value, file), where in group(nodes, setting).items()
        if value
    ]
