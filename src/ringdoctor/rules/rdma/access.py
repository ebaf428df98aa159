"""What keeps NCCL from adapters that are there: a setting, a missing library, hidden device files."""

from collections.abc import Iterator

from ringdoctor.analysis.fabric import minority
from ringdoctor.causes import advice
from ringdoctor.model.findings import Finding
from ringdoctor.model.names import listing
from ringdoctor.nccl.rdma import plugins, transport
from ringdoctor.nccl.rdma.rails import View
from ringdoctor.nccl.rdma.transport import SOCKET, Obstacle
from ringdoctor.plan import reenable_rdma
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma import fixes
from ringdoctor.rules.rdma.fixes import on_tcp, rows, setting


def _adapters(view: View) -> str:
    live = [port for port in view.rdma.ports if port.active]
    return listing((port.device for port in view.used or live or view.rdma.ports), 8)


def _obstacles(context: RuleContext, node: str) -> dict[Obstacle, list[str]]:
    """With the adapters that each one hides. Those that the job can do without do not count."""
    view, logged = context.enabled.views[node], context.select.logged(node)
    if logged and logged.network not in (None, SOCKET):
        return {}
    found: dict[Obstacle, list[str]] = {}
    rdma, ports = view.rdma, view.used or (view.idle if context.enabled.model else [])
    if len(view.listed) < len(rdma.ports) and view.used:
        unserved = [p for p in rdma.ports if p.active and transport.obstacles(rdma, p.device) == ["provider"]]
        ports = unserved if sum(port.rate or 0 for port in unserved) > view.rate else ports
    for port in ports:
        for obstacle in transport.obstacles(rdma, port.device):
            found.setdefault(obstacle, []).append(port.device)
    return found


@rule
def disabled(context: RuleContext) -> Iterator[Result]:
    """Report a setting that turns RDMA off on nodes that have it."""
    views = {node: view for node, view in context.fabric.views.items() if view.switches}
    if not views:
        return
    names = listing(f"{name}={view.env[name]}" for view in views.values() for name in view.switches)
    finding = Finding(
        id="rdma.disabled",
        severity="warning",
        nodes=list(views),
        summary=f"{names} turns RDMA off on nodes that have it.",
        evidence=rows(
            views, lambda n: f"{setting(context.facts[n], *views[n].switches)}\t{_adapters(views[n])} up"
        ),
        fix=advice.rdma.switched_off(),
        variables=list(dict.fromkeys(name for view in views.values() for name in view.switches)),
    )
    planned = "rdma-switch" in context.plan.changes
    if not planned and len(context.facts) > 1:
        finding.fix = advice.rdma.REPAIR_FIRST
    finding = on_tcp(context, finding, "rdma-switch")
    if not planned and context.enabled.faults and finding.severity == "warning":
        finding.severity = "note"
    yield finding


@rule
def out_of_reach(context: RuleContext) -> Iterator[Result]:
    """Report adapters that the job cannot use for lack of libibverbs or of their device files."""
    blocked = {node: found for node in context.fabric.views if (found := _obstacles(context, node))}
    if nodes := [node for node, found in blocked.items() if found.keys() & {"library", "provider"}]:
        yield on_tcp(context, _library(context, nodes, blocked))
    if nodes := [node for node, found in blocked.items() if found.keys() - {"library", "provider"}]:
        yield on_tcp(context, _device_files(context, nodes, blocked))


def _library(
    context: RuleContext, nodes: list[str], blocked: dict[str, dict[Obstacle, list[str]]]
) -> Finding:
    def lack(node: str) -> str:
        rdma, hidden = context.fabric.views[node].rdma, blocked[node]
        if "library" in hidden:
            why = rdma.library_error or "libibverbs.so.1 is not on the job's library path"
            return f"{why}\tsysfs shows {listing(hidden['library'], 8)}"
        needed = listing(transport.provider_of(rdma, name) or name for name in hidden["provider"])
        return f"{rdma.library} has no provider for {needed}\tsysfs shows {listing(hidden['provider'], 8)}"

    whole = any("library" in blocked[node] for node in nodes)
    return Finding(
        id="rdma.library-missing",
        severity="warning",
        nodes=nodes,
        summary="The job cannot load libibverbs, through which NCCL reaches the adapters."
        if whole
        else "libibverbs lacks the provider for these adapters, so it lists none of them.",
        evidence=rows(nodes, lack),
        fix=context.advise(nodes, lambda node: advice.fix("rdma.library-missing", context.platform(node))),
    )


def _device_files(
    context: RuleContext, nodes: list[str], blocked: dict[str, dict[Obstacle, list[str]]]
) -> Finding:
    def lack(node: str) -> str:
        adapters, hidden = context.fabric.views[node].rdma.adapters, blocked[node]
        if "no-file" in hidden:
            return f"no file in /dev/infiniband for {listing(hidden['no-file'], 8)}"
        if "denied" in hidden:
            return f"no permission on /dev/infiniband for {listing(hidden['denied'], 8)}"
        return f"{listing(hidden['unopened'], 8)}\t{adapters[hidden['unopened'][0]].open_error}"

    kinds = {obstacle for node in nodes for obstacle in blocked[node]}
    if kinds & {"no-file", "denied"}:
        denied = "no-file" not in kinds
        fix = context.advise(
            nodes, lambda node: advice.rdma.device_files(context.platform(node), denied=denied)
        )
    else:
        fix = advice.rdma.unusable_adapter(nodes)
    return Finding(
        id="rdma.no-device",
        severity="warning",
        nodes=nodes,
        summary="The nodes have RDMA adapters, and the job cannot open them.",
        evidence=rows(nodes, lack),
        fix=fix,
    )


@rule
def filtered_out(context: RuleContext) -> Iterator[Result]:
    """Report an NCCL_IB_HCA that selects no adapter."""
    views = context.fabric.views
    if nodes := [node for node, view in views.items() if reenable_rdma.selects_nothing(view)]:
        finding = Finding(
            id="rdma.no-device",
            severity="warning",
            nodes=nodes,
            summary="NCCL_IB_HCA selects none of the adapters.",
            evidence=rows(
                nodes,
                lambda n: f"{setting(context.facts[n], 'NCCL_IB_HCA')}\tit has {_adapters(views[n])}",
            ),
            fix=advice.rdma.ADAPTER_NAMES,
            variables=["NCCL_IB_HCA"],
        )
        yield on_tcp(context, finding, "rdma-filter")


@rule
def prefix_trap(context: RuleContext) -> Iterator[Result]:
    """Report an NCCL_IB_HCA whose names, taken as prefixes, match further adapters."""
    views = context.fabric.views
    caught = {
        node: found for node, view in views.items() if view.used and (found := reenable_rdma.strays(view))
    }
    if not caught:
        return
    view = views[next(iter(caught))]
    verb = "excludes" if transport.hca_filter(view.facts, view.env).exclude else "selects"
    harmful = any(reenable_rdma.mended_filter(views[node]) for node in caught)
    finding = Finding(
        id="env.bad-value",
        severity="warning" if harmful and len(context.facts) > 1 else "note",
        nodes=list(caught),
        summary=f"NCCL_IB_HCA holds prefixes, so it also {verb} "
        f"{listing(n for own in caught.values() for n in own)}. "
        + ("That changes which ports carry the job." if harmful else "A leading = makes the names exact."),
        evidence=rows(
            caught, lambda n: f"{setting(context.facts[n], 'NCCL_IB_HCA')}\tuses {_adapters(views[n])}"
        ),
        variables=["NCCL_IB_HCA"],
    )
    yield context.with_fix(finding, "rdma-filter")


@rule
def narrow_filter(context: RuleContext) -> Iterator[Result]:
    """Note an NCCL_IB_HCA that leaves half or more of the bandwidth unused."""
    offered = {}
    for node, view in context.enabled.views.items():
        if view.verbs and "NCCL_IB_HCA" in view.env and not view.idle:
            ports = transport.carriers(view.facts, transport.listed(view.facts, {}), len(view.gpus) or None)
            if 0 < 2 * view.rate <= (rate := sum(port.rate or 0 for port in ports)):
                offered[node] = rate
    if offered and len(context.facts) > 1:
        views = context.enabled.views
        yield Finding(
            id="env.costly",
            severity="note",
            nodes=list(offered),
            summary="NCCL_IB_HCA leaves half or more of the adapters' bandwidth unused.",
            evidence=rows(
                offered,
                lambda n: (
                    f"{setting(context.facts[n], 'NCCL_IB_HCA')}\t"
                    f"{views[n].rate:,g} of {offered[n]:,g} Gbit/s"
                ),
            ),
            fix=advice.rdma.WIDEN_FILTER,
            variables=["NCCL_IB_HCA"],
        )


def _accounted_for(context: RuleContext, node: str) -> bool:
    """Another finding says why this node stays on TCP."""
    view = context.fabric.views[node]
    needs_plugin = (view.used and not view.verbs) or view.rdma.slingshot
    return bool(
        view.switches
        or view.idle
        or needs_plugin
        or reenable_rdma.selects_nothing(view)
        or _obstacles(context, node)
    )


@rule
def no_adapter(context: RuleContext) -> Iterator[Result]:
    """Report nodes without an adapter, where RDMA is required or their peers have one."""
    fabric = context.fabric
    bare = [node for node, view in fabric.views.items() if not view.fast and not view.used]
    nodes = [node for node in bare if not _accounted_for(context, node)]
    demanding = [node for node in nodes if fabric.views[node].env.get("NCCL_NET", "").upper() == transport.IB]
    hidden = [node for node in nodes if fabric.views[node].rdma.hidden]
    several = len(context.snapshot.nodes) > 1
    required = several and context.snapshot.request.require_rdma

    def state(node: str) -> str:
        found = fabric.views[node].rdma.hidden
        return "/sys/class/infiniband shows no usable adapter" + (
            f"\tPCI has {listing(found)}" if found else ""
        )

    if nodes and fabric.split:
        finding = Finding(
            id="rdma.mixed",
            severity="error",
            nodes=nodes,
            summary="These nodes have no RDMA adapter, and the others do.",
            evidence=[*rows(nodes, state), *rows(fabric.fast, lambda node: _adapters(fabric.views[node]))],
            fix=advice.rdma.LOAD_DRIVER if hidden else advice.rdma.leave_out(nodes),
        )
        yield on_tcp(context, finding)
    elif nodes := nodes if required else demanding:
        finding = Finding(
            id="rdma.no-device",
            severity="error",
            nodes=nodes,
            summary="RDMA is required, and these nodes have no adapter for it.",
            evidence=rows(nodes, state),
            fix=advice.rdma.LOAD_DRIVER if hidden else advice.rdma.OTHER_NODES,
        )
        yield on_tcp(context, finding)
    elif hidden and several:
        yield Finding(
            id="rdma.no-device",
            severity="note",
            nodes=hidden,
            summary="PCI shows InfiniBand or EFA hardware that the job has no access to, so NCCL will "
            "use TCP.",
            evidence=rows(hidden, state),
            fix=advice.rdma.LOAD_DRIVER,
        )


@rule
def unproven(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose adapters could not be read, where RDMA is required."""
    if not context.snapshot.request.require_rdma or len(context.snapshot.nodes) == 1:
        return
    unread = {node: facts.unread["rdma"] for node, facts in context.facts.items() if "rdma" in facts.unread}
    logs = {node: context.select.logged(node, context.settings.get(node)) for node in unread}
    if nodes := [node for node, log in logs.items() if log is None or log.network in (None, SOCKET)]:
        yield Finding(
            id="rdma.no-device",
            severity="error",
            nodes=nodes,
            summary="RDMA is required, and the adapters of these nodes could not be read.",
            evidence=rows(nodes, unread.__getitem__),
            fix=advice.rdma.READABLE_SYSFS,
        )


@rule
def different_networks(context: RuleContext) -> Iterator[Result]:
    """Report nodes on which NCCL would take another fast network than on most."""
    views = {node: view for node, view in context.fabric.views.items() if view.network not in (SOCKET, None)}
    kinds = {
        node: "Libfabric" if plugins.is_libfabric(v.network or "") else v.network for node, v in views.items()
    }
    if odd := minority(kinds):
        finding = Finding(
            id="rdma.mixed",
            severity="error",
            nodes=odd,
            summary="The nodes will take different networks. Ranks do not negotiate, so the job will fail "
            "to connect.",
            evidence=rows(views, lambda node: f"network {views[node].network}"),
            fix=advice.plugin.SAME_EVERYWHERE,
        )
        yield fixes.with_fix(context, finding)
