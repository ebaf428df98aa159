"""Fabrics that need a network plugin, and plugins that do not load."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Finding, NotChecked
from ringdoctor.model.names import fold, listing
from ringdoctor.model.rdma import Plugin
from ringdoctor.nccl.rdma import plugins
from ringdoctor.nccl.rdma.rails import View
from ringdoctor.nccl.rdma.transport import IB, SOCKET
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rdma import fixes
from ringdoctor.rules.rdma.fixes import rows, setting

_TCP_PLUGINS = ("NCCL_FASTRAK_", "NCCL_GPUDIRECTTCPX_")


def _fabric(view: View) -> str | None:
    """The node's fabric, if only a plugin can drive it."""
    if view.rdma.slingshot:
        return "Slingshot"
    return "EFA" if view.used and not view.verbs else None


def _fits(view: View, plugin: Plugin) -> bool:
    """Whether it is made for the node's fabric. HPC-X's, which NGC images carry, drives only verbs ports."""
    return not (_fabric(view) and plugins.uses_verbs(plugin.name or ""))


def _works(view: View, plugin: Plugin) -> bool:
    return _fits(view, plugin) and not plugins.flaw(view.facts, plugin)


def _loads(view: View) -> bool:
    return any(_works(view, plugin) for plugin in plugins.found(view.facts, view.env))


def _describe(view: View, plugin: Plugin) -> str:
    if flaw := plugins.flaw(view.facts, plugin):
        return f"{plugin.path}: {flaw}"
    provides = f"{plugin.path}: provides {plugin.name}"
    return provides if _fits(view, plugin) else f"{provides}, which cannot drive {_fabric(view)}"


def _state(view: View) -> str:
    found = plugins.found(view.facts, view.env)
    said = [_describe(view, plugin) for plugin in found]
    looked_for = listing(plugins.requested(view.facts, view.env))
    absent = f"not on the job's library path: {looked_for}" if looked_for else "no plugin is loaded"
    return "\t".join(filter(None, [setting(view.facts, "NCCL_NET_PLUGIN", "NCCL_NET"), *(said or [absent])]))


def _fix(view: View, platform: advice.Platform) -> str:
    if any(_fits(view, plugin) for plugin in plugins.found(view.facts, view.env)):
        return advice.plugin.DOES_NOT_LOAD
    for name, plugin in view.facts.plugins.items():
        folder, _, file = name.rpartition("/")
        is_for_this_fabric = bool(_fabric(view)) or not plugins.is_libfabric(plugin.name or "")
        if name != plugins.DEFAULT and is_for_this_fabric and _works(view, plugin):
            return advice.plugin.out_of_sight(folder, file, another_is_named="NCCL_NET_PLUGIN" in view.env)
    return advice.plugin.install(platform) if _fabric(view) else advice.plugin.DEMANDED


def _finding(context: RuleContext, nodes: list[str], summary: str) -> Finding:
    views = context.fabric.views
    return Finding(
        id="plugin.failed",
        severity="warning",
        nodes=nodes,
        summary=summary,
        evidence=rows(nodes, lambda node: _state(views[node])),
        fix=_fix(views[nodes[0]], context.platform(nodes[0])),
        variables=fixes.set_on(context, nodes, "NCCL_NET_PLUGIN", "NCCL_NET"),
    )


def _lacks_plugin(view: View) -> bool:
    bypassed = view.env.get("NCCL_NET", "").upper() == IB
    return bool(_fabric(view)) and view.network in (SOCKET, None) and (bypassed or not _loads(view))


@rule
def needed(context: RuleContext) -> Iterator[Result]:
    """Report EFA or Slingshot nodes on which NCCL will start no plugin."""
    views = context.fabric.views
    if nodes := [node for node, view in views.items() if _lacks_plugin(view)]:
        name = _fabric(views[nodes[0]])
        finding = _finding(context, nodes, f"NCCL reaches {name} only through a plugin, and will start none.")
        if _loads(views[nodes[0]]):
            finding.fix = advice.plugin.BYPASSED
        yield fixes.on_tcp(context, finding, "plugin-name", "net-demand")


@rule
def demanded(context: RuleContext) -> Iterator[Result]:
    """Report a network or plugin that a variable names and that will not start."""
    views = {node: view for node, view in context.fabric.views.items() if not _lacks_plugin(view)}
    absent = [n for n, view in views.items() if view.network is None and view.env["NCCL_NET"].upper() != IB]
    if absent:
        summary = "NCCL_NET names a network that will not start, so the job will stop as it begins."
        finding = _finding(context, absent, summary)
        finding.severity = "error"
        if not any(views[node].env["NCCL_NET"] for node in absent):
            finding.summary = "NCCL takes an empty NCCL_NET for a name, so the job will stop as it begins."
            finding.evidence = rows(absent, lambda node: setting(context.facts[node], "NCCL_NET"))
            finding.fix = ""
        yield fixes.with_fix(context, finding, "net-demand")
    broken = [
        node
        for node, view in views.items()
        if view.network in (IB, SOCKET)
        and not _loads(view)
        and (plugins.found(view.facts, view.env) or view.env.get("NCCL_NET_PLUGIN"))
        and plugins.requested(view.facts, view.env)
    ]
    if broken and len(context.facts) > 1:
        network = views[broken[0]].network
        finding = _finding(
            context, broken, f"The network plugin does not load, so NCCL will use its own {network}."
        )
        # Images name a plugin whatever they run on. Google's TCP plugins are the only way to their fabric.
        needed = any(name.startswith(_TCP_PLUGINS) for node in broken for name in views[node].env)
        finding.severity = "warning" if needed else "note"
        yield finding


@rule
def unprobed(context: RuleContext) -> Iterator[Result]:
    """Note a plugin's network over which no NCCL collective ran."""
    nodes = [node for node, view in context.planned.views.items() if view.fast and not view.verbs]
    proven = context.attempt and context.attempt.passed and context.attempt.backend == "nccl"
    if nodes and not proven and len(context.facts) > 1:
        what = f"traffic over {context.planned.views[nodes[0]].network} on {fold(nodes)}"
        yield NotChecked(what, "only an NCCL collective exercises a plugin")
