"""Where the scheduler says that nodes are: under which switches, or with which labels."""

import contextlib
import json
import re

from ringdoctor.connectors import hosts, tools
from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.kubernetes import KubernetesChannel
from ringdoctor.model.errors import InputError

_SLURM_LINE = re.compile(r"^(Switch|Block)Name=(\S+) .*?\bNodes=(\S+)", re.MULTILINE)
_LABEL = re.compile(r"topology|rack|switch|leaf|spine|block|zone|network-node-layer")


def places(channel: Channel, timeout: float) -> dict[str, list[str]]:
    """Return the places of each node. There are none where the scheduler knows or tells none."""
    with contextlib.suppress(InputError):  # many accounts may not list a cluster's machines
        if isinstance(channel, KubernetesChannel):
            listing = tools.ask([*channel.kubectl, "get", "nodes", "--output=json"], timeout)
            return from_labels(listing, channel.machines)
        if channel.launcher == "slurm":
            return from_slurm(tools.ask(["scontrol", "show", "topology"], timeout))
    return {}


def from_slurm(text: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for kind, name, nodes in _SLURM_LINE.findall(text):
        for node in hosts.expand(nodes):
            found.setdefault(node, []).append(f"{kind.lower()} {name}")
    return found


def from_labels(listing: str, machines: dict[str, str]) -> dict[str, list[str]]:
    """`listing` is kubectl's JSON of the machines, and `machines` says which one runs each pod."""
    labels = {
        item["metadata"]["name"]: item["metadata"].get("labels", {}) for item in json.loads(listing)["items"]
    }
    return {
        pod: [f"{key}={value}" for key, value in labels.get(machine, {}).items() if _LABEL.search(key)]
        for pod, machine in machines.items()
    }
