"""Undo the settings that keep NCCL from the fabric."""

from collections.abc import Callable
from functools import partial

from ringdoctor.analysis.fabric import Fabric
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Settings
from ringdoctor.model.plan import Change
from ringdoctor.model.rdma import Port
from ringdoctor.nccl import environment
from ringdoctor.nccl.rdma import plugins, transport
from ringdoctor.nccl.rdma.rails import View

Values = dict[str, str | None]


def undo(facts: Facts, name: str, neutral: str) -> Values:
    """Unset a variable, or set it to `neutral` where a configuration file would supply it again."""
    filed = any(name in file.variables for file in environment.config_files(facts))
    return {name: neutral if filed else None}


def hca_value(view: View, ports: list[Port]) -> str:
    """Return the exact-match value of NCCL_IB_HCA that selects these ports."""
    several = {port.device for port in view.rdma.ports if port.number > 1}
    return "=" + ",".join(port.label if port.device in several else port.device for port in ports)


def strays(view: View) -> list[str]:
    """Return the adapters that NCCL_IB_HCA matches by accident, as `mlx5_1` matches `mlx5_10`."""
    wanted = transport.hca_filter(view.facts, view.env)
    if wanted.exact or not wanted.entries:
        return []
    names = {entry.name for entry in wanted.entries}
    whole = tuple(names & view.rdma.adapters.keys())
    prefixes = tuple(names.difference(whole))
    live = dict.fromkeys(port.device for port in transport.own_ports(view.rdma) if port.active)
    return [
        name
        for name in live
        if name not in names and name.startswith(whole) and not name.startswith(prefixes)
    ]


def _without_demand(view: View) -> Values:
    """Undo NCCL_NET. A file's value is replaced by NCCL's own choice, as an empty one counts as a name."""
    free = {name: value for name, value in view.env.items() if name not in ("NCCL_NET", "NCCL_IB_DISABLE")}
    return undo(view.facts, "NCCL_NET", transport.network_of(view.facts, free))


def _switches(view: View) -> Values:
    values: Values = {}
    if "NCCL_IB_DISABLE" in view.switches:
        values |= undo(view.facts, "NCCL_IB_DISABLE", "0")
    if "NCCL_NET" in view.switches:
        values |= _without_demand(view)
    return {name: value for name, value in values.items() if value != view.env.get(name)}


def mended_filter(view: View) -> Values:
    """The exact form of NCCL_IB_HCA, where its strays change what the job uses."""
    if not (unmeant := strays(view)):
        return {}
    wanted = transport.hca_filter(view.facts, view.env)
    meant = [
        port
        for port in transport.own_ports(view.rdma)
        if (wanted.exclude if port.device in unmeant else wanted.admits(port.device, port.number))
    ]
    live = [port for port in meant if port.active]
    same_ports = transport.carriers(view.facts, live, len(view.gpus) or None) == view.used
    mixed_in = {port.link_layer for port in view.listed} - {port.link_layer for port in live}
    return {"NCCL_IB_HCA": hca_value(view, meant)} if live and (mixed_in or not same_ports) else {}


def selects_nothing(view: View) -> bool:
    """Whether NCCL_IB_HCA matches no port, although the node has one that is up."""
    return "NCCL_IB_HCA" in view.env and view.has_live_verbs_port and not view.used and not view.idle


def _filter(view: View, useless: set[str]) -> Values:
    """Undo or correct NCCL_IB_HCA.

    A value that selects nothing on one node is undone on all, or their ports would no longer match.
    """
    if "NCCL_IB_HCA" not in view.env:
        return {}
    return undo(view.facts, "NCCL_IB_HCA", "") if view.env["NCCL_IB_HCA"] in useless else mended_filter(view)


def _plugin(view: View) -> Values:
    """Undo NCCL_NET_PLUGIN, where the fabric needs a plugin and the default one works."""
    needs_one = (view.used and not view.verbs) or view.rdma.slingshot
    if view.fast or not needs_one or "NCCL_NET_PLUGIN" not in view.env:
        return {}
    default = view.facts.plugins.get(plugins.DEFAULT)
    if default is None or plugins.flaw(view.facts, default) or plugins.uses_verbs(default.name or ""):
        return {}
    return undo(view.facts, "NCCL_NET_PLUGIN", plugins.DEFAULT)


def _demand(view: View) -> Values:
    """Undo NCCL_NET, where it names a network that does not start."""
    return _without_demand(view) if view.network is None else {}


def enable(fabric: Fabric) -> tuple[Fabric, dict[str, Change]]:
    """Undo the settings that keep NCCL from RDMA. Returns the new fabric, and the changes by topic."""
    useless = {view.env["NCCL_IB_HCA"] for view in fabric.views.values() if selects_nothing(view)}
    steps: dict[str, tuple[Callable[[View], Values], str]] = {
        "rdma-switch": (_switches, "NCCL then takes RDMA wherever it can."),
        "rdma-filter": (partial(_filter, useless=useless), "NCCL then picks among the right adapters."),
        "plugin-name": (_plugin, "NCCL then loads the plugin that is installed."),
        "net-demand": (_demand, "NCCL then takes the best network that starts."),
    }
    changes = {}
    for topic, (step, reason) in steps.items():
        settings: Settings = {node: values for node, view in fabric.views.items() if (values := step(view))}
        if settings:
            fabric, changes[topic] = fabric.changed(settings), Change(settings, reason)
    return fabric, changes
