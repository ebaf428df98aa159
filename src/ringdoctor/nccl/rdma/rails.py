"""One node's view of the fabric, and which of its ports meet which of its peers'."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations

from ringdoctor.model.facts import Facts, Gpu
from ringdoctor.model.rdma import ETHERNET, End, Port, Rdma
from ringdoctor.nccl import devices, environment, filters
from ringdoctor.nccl.environment import Changes
from ringdoctor.nccl.rdma import addressing, plugins, roles, topology, transport
from ringdoctor.nccl.rdma.roles import Roles
from ringdoctor.nccl.rdma.transport import IB, SOCKET
from ringdoctor.nccl.version import Version

_NOTHING = Rdma()


@dataclass(slots=True)
class View:
    """What NCCL would do on one node under some settings."""

    node: str
    facts: Facts
    rdma: Rdma
    env: dict[str, str]
    version: Version
    gpus: list[Gpu]
    network: str | None
    """None when NCCL_NET names one that does not start."""
    listed: list[Port]
    used: list[Port]
    """The ports that carry the job's data, or would if nothing kept NCCL from them. In the order of rails."""
    roles: Roles
    """How sure that is, and which other ports NCCL may take."""
    observed: bool
    """Whether a collective showed the ports in use. Otherwise they are predicted."""

    @property
    def verbs(self) -> bool:
        """Whether its ports are InfiniBand or RoCE, and not EFA."""
        return bool(self.used) and transport.has_verbs(self.used[0])

    @property
    def switches(self) -> list[str]:
        """The variables that keep NCCL from ports that are up."""
        if self.network not in (SOCKET, None):
            return []
        found = []
        if filters.integer(self.env.get("NCCL_IB_DISABLE"), 0) and self.has_live_verbs_port:
            found.append("NCCL_IB_DISABLE")
        has_fabric = self.used or self.has_live_verbs_port or self.rdma.slingshot
        if self.env.get("NCCL_NET", "").lower() == "socket" and has_fabric:
            found.append("NCCL_NET")
        return found

    @property
    def has_live_verbs_port(self) -> bool:
        return any(port.active and transport.has_verbs(port) for port in self.rdma.ports)

    @property
    def fast(self) -> bool:
        """Whether NCCL uses something better than TCP here.

        A copied sysfs tree has no devices behind it, and is judged as its original would be.
        """
        return self.network not in (SOCKET, None) or (self.rdma.copied and self.verbs and not self.switches)

    @property
    def sets_grh(self) -> bool:
        """Whether NCCL or its plugin sends a global route header on a port that requires one."""
        return self.version >= addressing.SETS_GRH or self.network not in (IB, SOCKET, None)

    @property
    def rate(self) -> float:
        """Gbit/s for collectives. A port that serves only send and receive adds nothing."""
        aside = {port.label for port in self.roles.likely} - {port.label for port in self.roles.rings}
        return sum(port.rate or 0 for port in self.used if port.label not in aside)

    def may_also_use(self, labels: frozenset[str]) -> None:
        """Count these ports as possible, where the prediction leaves them unused."""
        known = [*self.used, *self.roles.possible]
        more = [port for port in self.listed if port.label in labels and port not in known]
        self.roles = self.roles._replace(possible=[*self.roles.possible, *more])

    def roles_among(self, ports: list[Port]) -> Roles:
        """Predict the roles of these ports, were they the ones that NCCL lists."""
        return roles.of(self.facts, self.env, self.gpus, ports)

    @property
    def idle(self) -> list[Port]:
        """The ports that NCCL would list if they were up."""
        wanted = transport.hca_filter(self.facts, self.env)
        own = transport.own_ports(self.rdma) if self.verbs or not self.used else self.rdma.ports
        return [p for p in own if not p.active and wanted.admits(p.device, p.number)]

    def would_take(self, twin: Port) -> bool:
        """Whether this node would use its own port of `twin`'s name, if it were as good as that peer's."""
        ports = [*(port for port in self.listed if port.label != twin.label), twin]
        return twin in self.roles_among(ports).likely

    def end(self, port: Port) -> End:
        """Return the GID or partition key that NCCL would use on this port."""
        gid = addressing.gid_index(port, self.env, self.version) if port.link_layer == ETHERNET else None
        return End(self.node, port.label, gid, addressing.pkey_index(port, self.env, self.version))


def view_of(
    node: str, facts: Facts, changes: Changes | None, ranks: int | None, in_use: frozenset[str] | None = None
) -> View:
    """Predict what NCCL does on a node with `changes` applied. `in_use` names the ports that it took."""
    env, rdma = environment.effective(facts, changes), facts.rdma or _NOTHING
    network, gpus = transport.started(facts, env), devices.visible(facts)[:ranks]
    own_transport = network in (None, SOCKET, IB) or plugins.uses_verbs(network or "")
    listed = transport.listed(facts, env) if own_transport else []
    if seen := [port for port in listed if in_use and port.label in in_use]:
        seen = topology.by_gpu(facts, gpus, seen)
        found = Roles(seen, seen, seen, [])
    elif listed:
        found = roles.of(facts, env, gpus, listed)
    else:
        listed = transport.efa_ports(rdma)
        found = Roles(listed, listed, listed, [])
    version = environment.version_on(facts)
    return View(node, facts, rdma, env, version, gpus, network, listed, found.likely, found, bool(seen))


def typical(views: Mapping[str, View]) -> View | None:
    """The node that the others are compared with: of the best equipped ones, the most common kind."""
    kinds = {
        node: (len(view.listed), len(view.gpus), tuple(port.label for port in view.used), view.rate)
        for node, view in views.items()
        if view.used
    }
    often = Counter(kinds.values())
    best = max(
        kinds, key=lambda n: (kinds[n][0], len(kinds[n][2]), often[kinds[n]], kinds[n][3]), default=None
    )
    one_of_each = {kind: views[node] for node, kind in kinds.items()}
    return None if best is None else _completed(views[best], one_of_each.values())


def _card(view: View, port: Port) -> str:
    pci = topology.of_port(view.facts, port)
    return pci.bus_id[:-1] if pci else port.device


def _completed(model: View, peers: Iterable[View]) -> View:
    """Return the model node with its dead or slow ports replaced by its peers' working ones.

    This matters where every node has some fault. A peer that is cabled on another port of the same card, or
    on mostly other cards, is merely different, and lends nothing.
    """
    own = {port.label: port for port in model.used}
    cards = {_card(model, port) for port in model.used}
    others = {p.label: p for p in [*model.listed, *model.idle] if _card(model, p) not in cards}
    borrowed = {
        port.label: port
        for peer in peers
        if len(peer.gpus) == len(model.gpus) and 2 * sum(p.label in own for p in peer.used) > len(own)
        for port in peer.used
        if (twin := others.get(port.label)) and (not twin.active or (twin.rate or 0) < (port.rate or 0))
        if model.would_take(port)
    }

    def with_borrowed(ports: list[Port]) -> list[Port]:
        merged = {port.label: port for port in ports} | borrowed
        in_order = [merged[port.label] for port in model.rdma.ports if port.label in merged]
        return topology.by_gpu(model.facts, model.gpus, in_order)

    return replace(model, used=with_borrowed(model.used), listed=with_borrowed(model.listed))


def unmissed(view: View, model: View) -> set[str]:
    """Return the model's ports that are down on this node, but that its GPUs would not use anyway."""
    twin_of = twins(view, model) if view.idle else {}
    down = {twin_of[port.label] for port in view.idle}
    return {port.label for port in model.used if port.label in down and not view.would_take(port)}


def _seats(view: View) -> dict[str, Hashable]:
    """Name each port by its GPU, its distance from that, and its number among such ports."""
    gpus = tuple(pci for gpu in view.gpus if (pci := topology.of_gpu(view.facts, gpu)))
    seats: dict[str, Hashable] = {}
    taken: Counter[Hashable] = Counter()
    for port in topology.by_gpu(view.facts, view.gpus, view.rdma.ports):
        if gpus and (pci := topology.of_port(view.facts, port)):
            beside = topology.seat(gpus, pci)[:2]
            seats[port.label] = beside, taken[beside]
            taken[beside] += 1
    return seats


def twins(view: View, model: View) -> dict[str, str]:
    """Map a node's ports to the model's: to the one in the same seat beside the same GPU, else by name."""
    by_name = {port.label: port.label for port in view.rdma.ports}
    places = {port.label: topology.of_port(model.facts, port) for port in model.rdma.ports}
    named_alike = all(
        places.get(port.label, False) == topology.of_port(view.facts, port) for port in view.rdma.ports
    )
    if named_alike or len(view.gpus) != len(model.gpus):
        return by_name
    theirs = {seat: label for label, seat in _seats(model).items()}
    by_seat = {label: theirs[seat] for label, seat in _seats(view).items() if seat in theirs}
    return by_seat if len(by_seat) == len(by_name) else by_name


def arrange(view: View, model: View) -> dict[int, Port]:
    """Return a node's ports in use by rail. Rails follow the GPUs (`ncclTopoSelectNets`).

    Where the node lacks some of the model's ports, the others keep the rails of their twins.
    """
    fewer = len(model.listed) - len(view.listed)
    same_count = len(view.used) == len(model.used)
    if same_count and (fewer <= 0 or fewer <= len(unmissed(view, model))):
        return dict(enumerate(view.used))
    rail_of = {port.label: rail for rail, port in enumerate(model.used)}
    numbers = {own: rail_of[twin] for own, twin in twins(view, model).items() if twin in rail_of}
    # A port that is merely slower than its neighbours still belongs to its rail.
    ports = view.listed if len(view.gpus) == len(model.gpus) else view.used
    rails = {numbers[port.label]: port for port in ports if port.label in numbers}
    down = {numbers.get(port.label) for port in view.idle}
    free = [rail for rail in rail_of.values() if rail not in rails and rail not in down]
    rails.update(zip(free, (port for port in view.used if port.label not in numbers), strict=False))
    return dict(sorted(rails.items())) or dict(enumerate(view.used))


def by_subnet(views: Mapping[str, View]) -> list[dict[str, Port]]:
    """Return the ports that meet where NCCL routes by subnet, one group for each rail.

    Empty where that changes nothing: it is off, the rails agree with the subnets, or two nodes share none.
    """
    groups: dict[Hashable, dict[str, Port]] = {}
    orders = set()
    for node, view in views.items():
        subnets = {port.label: addressing.routed_subnet(port, view.env, view.version) for port in view.listed}
        if not any(subnets.values()):
            return []
        orders.add(tuple(subnets.get(port.label) for port in view.used))
        taken: Counter[Hashable] = Counter()
        for port in view.listed:
            if subnet := subnets[port.label]:
                groups.setdefault((subnet, taken[subnet]), {})[node] = port
                taken[subnet] += 1
    if len(orders) < 2:
        return []
    shared = [members for members in groups.values() if len(members) > 1]
    all_meet = any(len(members) == len(views) for members in shared) or all(
        any(one in members and other in members for members in shared)
        for one, other in combinations(views, 2)
    )
    return shared if all_meet else []
