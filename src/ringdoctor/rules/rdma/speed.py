"""Ports that are slower than their peers, or that count many errors."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import fold, listing
from ringdoctor.model.rdma import Port
from ringdoctor.nccl.rdma.rails import View
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma.fixes import rows

_SIGNS_OF_WEAR = {"link_downed": 10, "link_error_recovery": 10, "symbol_error": 1000, "port_rcv_errors": 1000}


def _lanes(view: View, port: Port) -> int | None:
    adapter = view.rdma.adapters.get(port.device)
    return adapter.pci.width if adapter and adapter.pci else None


@rule
def slower_than_peers(context: RuleContext) -> Iterator[Result]:
    """Report ports with a lower rate, or fewer PCIe lanes, than their peers on the same rail."""
    slow: dict[str, list[str]] = {}
    views = context.enabled.views
    short, spares = set(context.enabled.short), context.enabled.passed_over
    for rail in context.enabled.rails.values():
        members = {node: own for node, own in rail.items() if node not in short or own[0].label not in spares}
        if len({port.link_layer for port, _ in members.values()}) != 1:
            continue
        rates = sorted(port.rate for port, _ in members.values() if port.rate)
        lanes = {node: _lanes(views[node], port) or 0 for node, (port, _) in members.items()}
        usual_rate = rates[len(rates) // 2] if rates else 0
        usual_lanes = sorted(lanes.values())[len(lanes) // 2]
        for node, (port, _) in members.items():
            # Where most of a rail is slow, a port is still known by its own node's other ports.
            beside = max(other.rate or 0 for other in views[node].used)
            if port.rate and port.rate < (due := max(usual_rate, min(rates[-1], beside))):
                slow.setdefault(node, []).append(f"{port.label} runs at {port.rate:g} Gbit/s, not {due:g}")
            elif 0 < lanes[node] < usual_lanes <= 32:
                slow.setdefault(node, []).append(
                    f"{port.device} has {lanes[node]} PCIe lanes, not {usual_lanes}"
                )
    if slow:
        yield Finding(
            id="perf.slow-link",
            severity="warning",
            nodes=[node for node in views if node in slow],
            summary="These RDMA ports are slower than their peers, and every collective will wait for them.",
            evidence=rows(slow, lambda node: listing(slow[node])),
            fix=advice.rdma.RESEAT,
        )


@rule
def worn_links(context: RuleContext) -> Iterator[Result]:
    """Say which ports in use have high error counters."""
    worn: dict[str, list[str]] = {}
    for node, view in context.enabled.views.items():
        for port in view.used:
            for name, value in port.errors.items():
                if value >= _SIGNS_OF_WEAR.get(name, float("inf")):
                    worn.setdefault(f"{name} {value:,} on {port.label}", []).append(node)
    if worn:
        counters = listing(f"{counter} of {fold(nodes)}" for counter, nodes in worn.items())
        yield f"Error counters are high: {counters}. They count since boot, so see whether they still rise."
