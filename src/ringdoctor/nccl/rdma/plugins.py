"""Which network plugin NCCL loads (`plugin/net.cc`), and what it needs in order to start."""

from collections.abc import Mapping

from ringdoctor.model.facts import Facts
from ringdoctor.model.rdma import Plugin
from ringdoctor.nccl.environment import version_on
from ringdoctor.nccl.version import Version

DEFAULT = "libnccl-net.so"
_LIBFABRIC = ("libfabric", "aws libfabric", "ofi")
_HPC_X, _HPC_X_ONCE_STARTED = "nccl rdma plugin", ("ibext", "ucx")
# The release that introduced each version of the plugin interface, and the one that dropped it.
_INTRODUCED: dict[int, Version] = {
    5: (2, 12, 0),
    6: (2, 13, 0),
    7: (2, 19, 0),
    8: (2, 20, 0),
    9: (2, 24, 0),
    10: (2, 26, 0),
    11: (2, 28, 0),
    12: (2, 30, 0),
}
_DROPPED: dict[int, Version] = {2: (2, 6, 0), 3: (2, 8, 0), 4: (2, 19, 0), 5: (2, 26, 0)}


def requested(facts: Facts, env: Mapping[str, str]) -> list[str]:
    """The files that NCCL tries to open, in order."""
    value, version = env.get("NCCL_NET_PLUGIN"), version_on(facts)
    takes_list = version >= (2, 27, 0)
    if value is None or version < (2, 11, 4) or not (value or takes_list):
        return [DEFAULT]
    if value.lower() == "none":
        return []
    names = filter(None, value.split(",")) if takes_list else [value]
    if version < (2, 21, 5):
        return [f"libnccl-net-{value}.so"]
    return [file for name in names for file in (name, f"libnccl-net-{name}.so")]


def found(facts: Facts, env: Mapping[str, str]) -> list[Plugin]:
    names = requested(facts, env) if facts.plugins else []
    return [facts.plugins[name] for name in names if name in facts.plugins]


def flaw(facts: Facts, plugin: Plugin) -> str | None:
    """Say why NCCL cannot load the plugin, or return None if it can."""
    if plugin.error:
        return plugin.error
    if not plugin.versions:
        return "it exports no network"
    version, oldest = version_on(facts), min(plugin.versions)
    this = "{}.{}.{}".format(*version)
    needed = _INTRODUCED.get(oldest, (2, 31, 0) if oldest > max(_INTRODUCED) else (2, 0, 0))
    if version < needed:
        return f"it was built for NCCL {needed[0]}.{needed[1]} or newer, and this is {this}"
    if (dropped := _DROPPED.get(max(plugin.versions))) and version >= dropped:
        return f"it was built for NCCL older than {dropped[0]}.{dropped[1]}, and this is {this}"
    return None


def is_libfabric(name: str) -> bool:
    return name.lower() in _LIBFABRIC


def uses_verbs(name: str) -> bool:
    """Whether the network of this name drives the same ports as NCCL's own IB transport."""
    return name.lower().startswith(("ib", "ucx", "gib", "spcx", "nccl rdma"))


def answers_to(name: str, demanded: str) -> bool:
    """Whether NCCL_NET=`demanded` selects the plugin that is called `name` until it starts.

    Plugins rename themselves as they start. Which name NCCL compares depends on the releases: both count.
    """
    name, demanded = name.lower(), demanded.lower()
    if name.startswith(_HPC_X) and demanded.startswith(_HPC_X_ONCE_STARTED):
        return True
    return name == demanded or (is_libfabric(name) and is_libfabric(demanded))
