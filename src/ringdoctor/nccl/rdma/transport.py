"""Which network carries a node's data, and on which ports.

Each process decides alone: a plugin, then IB, then Socket (`plugin/net.cc`, `transport/net_ib.cc`).
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from ringdoctor.model.facts import Facts
from ringdoctor.model.rdma import ETHERNET, INFINIBAND, Port, Rdma
from ringdoctor.nccl import devices, filters
from ringdoctor.nccl.environment import effective, version_on
from ringdoctor.nccl.rdma import plugins, roles

SOCKET, IB = "Socket", "IB"
Obstacle = Literal["library", "provider", "no-file", "denied", "unopened"]
"""What keeps a process from an adapter."""

_PROVIDERS = {"hfi1": "hfi1verbs", "qib": "ipathverbs", "i40iw": "irdma"} | {
    name: name for name in ("mlx5", "mlx4", "efa", "rxe", "siw", "bnxt_re", "irdma", "ionic", "erdma", "mana")
}


class Choice(NamedTuple):
    """The network that NCCL will take on a node, and its ports."""

    network: str
    """The name that NCCL will log as `Using network NAME`."""
    ports: list[Port]
    """Those that carry the job's data. Empty on Socket."""

    @property
    def rate(self) -> float:
        """Of the whole node, in Gbit/s."""
        return sum(port.rate or 0 for port in self.ports)


def choose(facts: Facts, env: Mapping[str, str], ranks: int | None = None) -> Choice:
    """Predict the node's network and ports.

    `env` is `environment.effective(facts, changes)`. `ranks` limits the job to the first GPUs.
    """
    network = network_of(facts, env)
    if network == SOCKET or facts.rdma is None:
        return Choice(network, [])
    if plugins.is_libfabric(network):
        return Choice(network, efa_ports(facts.rdma))
    return Choice(network, carriers(facts, listed(facts, env), ranks, env))


def network_of(facts: Facts, env: Mapping[str, str]) -> str:
    """The name that NCCL will log as `Using network NAME`, or the one that it will fail to find."""
    return started(facts, env) or env["NCCL_NET"]


def started(facts: Facts, env: Mapping[str, str]) -> str | None:
    """Return the first network that starts, or None when NCCL_NET demands one that does not."""
    demanded = env.get("NCCL_NET")
    if demanded is not None and version_on(facts) < (2, 10, 3):
        demanded = None
    if demanded and demanded.lower() == "socket":
        return SOCKET
    names = [p.name or "plugin" for p in plugins.found(facts, env) if not plugins.flaw(facts, p)]
    for name in [*names, IB, SOCKET]:
        if (demanded is None or plugins.answers_to(name, demanded)) and _starts(facts, env, name):
            return name
    return None


def _starts(facts: Facts, env: Mapping[str, str], name: str) -> bool:
    rdma = facts.rdma
    if plugins.is_libfabric(name):
        return bool(rdma and (rdma.slingshot or any(opens(rdma, port) for port in efa_ports(rdma))))
    if not plugins.uses_verbs(name):
        return True
    switch = "NCCL_IB_DISABLE" if name == IB else "NCCL_IBEXT_DISABLE"
    if rdma is None or filters.integer(env.get(switch), 0):
        return False
    wanted = hca_filter(facts, env)
    return any(
        port.active and has_verbs(port) and wanted.admits(port.device, port.number) and opens(rdma, port)
        for port in rdma.ports
    )


def hca_filter(facts: Facts, env: Mapping[str, str]) -> filters.Filter:
    if "NCCL_IB_HCA" not in env:
        return filters.Filter(False, False, ())
    has_fields = version_on(facts) >= filters.KNOWS_FIELDS
    return filters.parse(env["NCCL_IB_HCA"], most=_most_ports(facts), knows_fields=has_fields)


def _most_ports(facts: Facts) -> int:
    return 32 if version_on(facts) >= (2, 18, 5) else 16


def has_verbs(port: Port) -> bool:
    """Whether NCCL's own transport can use such a port. Kernels that name no link layer mean InfiniBand."""
    return port.link_layer in (INFINIBAND, ETHERNET, None)


def efa_ports(rdma: Rdma) -> list[Port]:
    return [port for port in rdma.ports if port.active and provider_of(rdma, port.device) == "efa"]


def listed(facts: Facts, env: Mapping[str, str]) -> list[Port]:
    """The devices of NET/IB. Where no adapter opens at all, those that it would have if they did.

    A container sees every adapter of its host in sysfs. Where some open, the rest are not the job's.
    """
    rdma = facts.rdma
    if rdma is None:
        return []
    wanted = hca_filter(facts, env)
    ports = [port for port in own_ports(rdma) if port.active and wanted.admits(port.device, port.number)]
    return ports[: _most_ports(facts)]


def own_ports(rdma: Rdma) -> list[Port]:
    """The InfiniBand and RoCE ports that were given to the job, in any state."""
    ports = [port for port in rdma.ports if has_verbs(port)]
    given = {name for name, adapter in rdma.adapters.items() if adapter.file and not adapter.file_error}
    return [port for port in ports if opens(rdma, port)] or [p for p in ports if p.device in given] or ports


def carriers(
    facts: Facts, ports: list[Port], ranks: int | None = None, env: Mapping[str, str] | None = None
) -> list[Port]:
    """Of these ports, return those that would carry the collectives of the node's first `ranks` GPUs."""
    env = effective(facts) if env is None else env
    return roles.of(facts, env, devices.visible(facts)[:ranks], ports).rings


def provider_of(rdma: Rdma, device: str) -> str | None:
    """The name of the libibverbs provider that an adapter needs."""
    adapter = rdma.adapters.get(device)
    driver = (adapter.driver if adapter else None) or ""
    known = (name for sign, name in _PROVIDERS.items() if sign in driver or device.startswith(sign))
    return next(known, "efa" if device.startswith("rdmap") and not driver else None)


def opens(rdma: Rdma, port: Port) -> bool:
    """Whether the job can open this port's adapter."""
    adapter = rdma.adapters.get(port.device)
    if adapter is not None and adapter.listed:
        return not adapter.open_error
    return not obstacles(rdma, port.device)


def obstacles(rdma: Rdma, device: str) -> list[Obstacle]:
    """List everything that keeps the job from an adapter. Each obstacle needs its own repair."""
    adapter = rdma.adapters.get(device)
    if adapter is None or (adapter.listed and not adapter.open_error):
        return []
    found: list[Obstacle] = []
    has_file = bool(adapter.file) and not adapter.file_error
    absent = rdma.providers is not None and provider_of(rdma, device) not in (None, *rdma.providers)
    if rdma.library is None or rdma.library_error:
        found.append("library")
    elif (adapter.listed is False and has_file) or (absent and not adapter.listed):
        found.append("provider")
    if not has_file:
        found.append("denied" if adapter.file_error in ("EACCES", "EPERM") else "no-file")
    return found or (["unopened"] if adapter.open_error else [])
