"""The table of RDMA ports, with equal nodes folded together."""

from collections.abc import Iterator

from ringdoctor.analysis.fabric import Fabric
from ringdoctor.model.findings import Table
from ringdoctor.model.names import count, fold, group
from ringdoctor.model.rdma import ETHERNET, Port
from ringdoctor.nccl.rdma import addressing, transport
from ringdoctor.nccl.rdma.rails import View
from ringdoctor.rules.context import Result, RuleContext, rule

_MOST_KINDS = 16


def _addressing(view: View, port: Port) -> str:
    if not port.active or not transport.has_verbs(port):
        return "-"
    end = view.end(port)
    if end.gid is None:
        key = addressing.pkey_at(port, end.pkey)
        return "-" if key is None else f"pkey {key:#06x} at {end.pkey}"
    gid = port.gid(end.gid)
    return (
        "-" if gid is None else f"GID {end.gid}, {gid.family}" + (f", v{gid.version}" if gid.version else "")
    )


def _roles(fabric: Fabric, node: str) -> dict[str, str]:
    """Return `yes` or `possibly` for the ports that the job uses or may use."""
    view = fabric.views[node]
    sure = [*view.roles.sure, *(members[node] for members in fabric.by_subnet if node in members)]
    possible = [*view.used, *view.roles.possible]
    return {port.label: "possibly" for port in possible} | {port.label: "yes" for port in sure}


@rule
def table(context: RuleContext) -> Iterator[Result]:
    """Lists the RDMA ports and their roles, with equal nodes folded together."""
    fabric = context.enabled

    def kind(node: str) -> tuple[tuple[str, ...], ...]:
        view, lines = fabric.views[node], dict[tuple[str, ...], list[str]]()
        roles = _roles(fabric, node)
        for port in view.rdma.ports:
            link = "RoCE" if port.link_layer == ETHERNET else port.link_layer or "-"
            link = (
                link
                if transport.has_verbs(port)
                else (transport.provider_of(view.rdma, port.device) or link).upper()
            )
            rate = f"{port.rate:g}" if port.rate and port.active else "-"
            cells = (
                link,
                port.state or "-",
                rate,
                _addressing(view, port),
                roles.get(port.label, "no"),
            )
            lines.setdefault(cells, []).append(port.device if port.number == 1 else port.label)
        return tuple((",".join(names), *cells) for cells, names in lines.items())

    kinds = group((node for node, view in fabric.views.items() if view.rdma.ports), kind)
    lines = [
        [fold(nodes) if number == 0 else "", *cells]
        for own, nodes in list(kinds.items())[:_MOST_KINDS]
        for number, cells in enumerate(own)
    ]
    if lines:
        left_out = len(kinds) - _MOST_KINDS
        more = f" ({count(left_out, 'rarer kind')} of node left out)" if left_out > 0 else ""
        columns = ["nodes", "ports", "link", "state", "Gbit/s", "addressing", "for the job"]
        yield Table(f"RDMA ports{more}", columns, lines)
        if fabric.predicted:
            yield "Which RDMA ports the job uses is predicted from the PCI layout: no collective showed it."
