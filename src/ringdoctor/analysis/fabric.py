"""All nodes under one set of settings: their rails, and what the facts and the writes hold against them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from ringdoctor.model.findings import Settings
from ringdoctor.model.rdma import ETHERNET, INFINIBAND, End, Port, Write
from ringdoctor.model.snapshot import Attempt, Snapshot
from ringdoctor.nccl import observed
from ringdoctor.nccl.rdma import addressing, plugins, rails
from ringdoctor.nccl.rdma.rails import View

Kind = Literal["layers", "pkey", "gid", "memlock", "writes", "uneven"]
Members = dict[str, tuple[Port, End]]
"""One rail's port on each node."""
_WITNESSES = 4
HOPELESS_MEMLOCK = 1 << 20
"""NCCL pins more than this for a single connection."""


class Fault(NamedTuple):
    """Something that would stop a job on one rail, and the nodes at fault."""

    kind: Kind
    rail: int
    nodes: list[str]


def memlock_of(view: View) -> int | None:
    """Return the bytes that the job may pin on this node, or None for no limit."""
    return None if view.facts.locks_freely or view.facts.memlock is None else view.facts.memlock.soft


def matters(snapshot: Snapshot) -> bool:
    """Whether any node has a fabric, or asks for one."""
    return snapshot.request.require_rdma or any(
        facts.rdma
        or facts.plugins
        or "NCCL_NET" in facts.env
        or any("NCCL_NET" in file.variables for file in facts.config_files.values())
        for facts in snapshot.facts.values()
    )


class Fabric:
    """The RDMA network as NCCL would use it under one set of settings: its rails, and their faults."""

    def __init__(
        self, snapshot: Snapshot, settings: Settings | None = None, views: dict[str, View] | None = None
    ) -> None:
        """Build each node's view, unless `views` has them. Without any RDMA there are no views."""
        self.snapshot, self.settings = snapshot, settings or {}
        if views is None:
            views = {
                node: self._view(node, self.settings)
                for node, facts in (snapshot.alive if matters(snapshot) else {}).items()
                if "rdma" not in facts.unread and "plugins" not in facts.unread
            }
        self.views = views

    def _view(self, node: str, settings: Settings) -> View:
        """Return a node's view. What a collective showed replaces the prediction, as far as it applies."""
        snapshot, own = self.snapshot, settings.get(node, {})
        same_ports = {name: value for name, value in own.items() if name not in addressing.VARIABLES}
        in_use = observed.ports_in_use(snapshot, node, settings)
        in_use = in_use or observed.ports_in_use(snapshot, node, {node: same_ports})
        view = rails.view_of(node, snapshot.facts[node], own, snapshot.request.ranks_per_node, in_use)
        if own and not in_use and (as_configured := observed.ports_in_use(snapshot, node, {})):
            view.may_also_use(as_configured)
        return view

    def changed(self, changes: Settings, only: Iterable[str] | None = None) -> "Fabric":
        """Return the fabric with these settings added. `only` keeps just those nodes."""
        if not changes and only is None:
            return self
        merged = self.settings | {node: self.settings.get(node, {}) | own for node, own in changes.items()}
        views = {
            node: self._view(node, merged) if node in changes else self.views[node]
            for node in (self.views if only is None else only)
        }
        return Fabric(self.snapshot, merged, views)

    @cached_property
    def model(self) -> View | None:
        """The typical healthy node, with which the others are compared."""
        return rails.typical(self.views)

    @cached_property
    def by_subnet(self) -> list[dict[str, Port]]:
        """The rails, where NCCL finds them by subnet. Otherwise empty."""
        return rails.by_subnet(self.views)

    @cached_property
    def _main(self) -> dict[str, dict[int, Port]]:
        """The ports that NCCL is expected to use, by node and then rail."""
        if self.by_subnet:
            numbered = list(enumerate(self.by_subnet))
            return {node: {n: own[node] for n, own in numbered if node in own} for node in self.views}
        model = self.model
        return {node: rails.arrange(view, model) for node, view in self.views.items() if model and view.used}

    @cached_property
    def extra_rails(self) -> dict[int, dict[str, Port]]:
        """The ports that NCCL lists besides those that it is expected to use, as further rails."""
        model, groups = self.model, dict[str, dict[str, Port]]()
        for node, own in self._main.items():
            view, taken = self.views[node], {port.label for port in own.values()}
            if model and (left := [port for port in view.listed if port.label not in taken]):
                twins = rails.twins(view, model)
                for port in left:
                    groups.setdefault(twins[port.label], {})[node] = port
        first = 1 + max((rail for own in self._main.values() for rail in own), default=0)
        return dict(enumerate(groups.values(), first))

    def _may_use(self, node: str, port: Port) -> bool:
        view = self.views[node]
        return port in view.used or port in view.roles.possible

    @cached_property
    def ports(self) -> dict[str, dict[int, Port]]:
        """The ports that NCCL uses or may use, by node and then rail."""
        found = {node: dict(own) for node, own in self._main.items()}
        for rail, members in self.extra_rails.items():
            if any(self._may_use(node, port) for node, port in members.items()):
                for node, port in members.items():
                    found[node][rail] = port
        return found

    @cached_property
    def rails(self) -> dict[int, Members]:
        """The InfiniBand and RoCE ports among those, by rail."""
        found: dict[int, Members] = {}
        for node, own in self.ports.items():
            view = self.views[node]
            if not view.verbs:
                continue
            for rail, port in own.items():
                found.setdefault(rail, {})[node] = port, view.end(port)
        return dict(sorted(found.items()))

    @cached_property
    def unused_rails(self) -> dict[int, Members]:
        """The active ports that NCCL lists and leaves unused. They are probed, and cannot stop a job."""
        return {
            rail: {node: (port, self.views[node].end(port)) for node, port in members.items()}
            for rail, members in self.extra_rails.items()
            if rail not in self.rails
        }

    @cached_property
    def sure_rails(self) -> set[int]:
        """The rails that NCCL surely uses on some node."""
        return {
            rail
            for rail, members in self.rails.items()
            if rail < len(self.by_subnet)
            or any(port in self.views[node].roles.sure for node, (port, _) in members.items())
        }

    @cached_property
    def predicted(self) -> bool:
        """Whether NCCL has a choice of ports, and no collective has shown which it takes."""
        return any(len(view.listed) > 1 and view.gpus and not view.observed for view in self.views.values())

    def _writes_on(self, among: Mapping[int, Members]) -> dict[int | None, list[Write]]:
        found: dict[int | None, list[Write]] = {}
        rail_of = {end: rail for rail, members in among.items() for _, end in members.values()}
        for write in self.snapshot.writes if among else ():
            one, other = rail_of.get(write.one), rail_of.get(write.other)
            if one is not None and other is not None:
                rail = one if one == other else None
                found.setdefault(rail, []).append(write)
        return found

    @cached_property
    def writes(self) -> dict[int | None, list[Write]]:
        """The test writes that used these settings' GIDs and keys, by rail. None holds those across rails."""
        return self._writes_on(self.rails)

    @cached_property
    def unused_failures(self) -> dict[int, list[Write]]:
        """The writes that failed on unused rails."""
        return {
            rail: failed
            for rail, writes in self._writes_on(self.unused_rails).items()
            if rail is not None and (failed := [write for write in writes if write.failed])
        }

    @cached_property
    def failures(self) -> list[Write]:
        return [w for rail, writes in self.writes.items() if rail is not None for w in writes if w.failed]

    @cached_property
    def witnesses(self) -> list[tuple[str, str]]:
        """A few pairs of nodes whose writes failed. Variants are tried between these first."""
        return list(dict.fromkeys((write.one.node, write.other.node) for write in self.failures))[:_WITNESSES]

    @cached_property
    def isolated(self) -> bool:
        """Whether the rails cannot reach each other, which is a normal way to build a fabric."""
        suspect = {end for write in self.failures for end in (write.one, write.other)}
        crossings = [w for w in self.writes.get(None, []) if not suspect.intersection((w.one, w.other))]
        return bool(crossings) and all(write.failed for write in crossings)

    @cached_property
    def fast(self) -> list[str]:
        """The nodes on which NCCL uses something better than TCP."""
        return [node for node, view in self.views.items() if view.fast]

    @cached_property
    def split(self) -> bool:
        """Whether the nodes would take different networks, and so could not connect."""
        started = [view for view in self.views.values() if view.network]
        networks = {"ofi" if plugins.is_libfabric(view.network or "") else view.network for view in started}
        predicted = len(networks) > 1 or len({view.fast for view in started}) > 1
        return predicted and not self.passed

    @cached_property
    def passed_over(self) -> set[str]:
        """The model node's spare ports. A node that uses one does so in place of a port that it lacks."""
        model = self.model
        return {p.label for p in model.rdma.ports} - {p.label for p in model.used} if model else set()

    @cached_property
    def short(self) -> list[str]:
        """The nodes that lack a port with which their peers work."""
        model = self.model
        if model is None:
            return []
        needed = {port.label for port in model.used}
        alike = {node: view for node, view in self.views.items() if len(view.gpus) == len(model.gpus)}
        whole = len(model.listed)
        equipped = sum(len(v.listed) >= whole or len(v.listed + v.idle) >= whole for v in alike.values())

        def lacks(view: View) -> bool:
            fewer_up, fewer_used = len(view.listed) < whole, len(view.used) < len(needed)
            if not (fewer_up or fewer_used):
                return False
            twins, unmissed = rails.twins(view, model), rails.unmissed(view, model)
            if (needed - unmissed).intersection(twins[port.label] for port in view.idle):
                return True
            # A port that is absent is missed only where most nodes have it.
            most_have_it = 2 * equipped >= len(alike)
            has_all_needed = needed <= {twins[port.label] for port in view.listed}
            if not fewer_up or not most_have_it or has_all_needed:
                return False
            on_slower_spare = view.rate < model.rate and view.used[0].label in self.passed_over
            return fewer_used or on_slower_spare

        return [node for node, view in alike.items() if view.used and lacks(view)]

    @cached_property
    def faults(self) -> list[Fault]:
        """What would stop a job on these rails. Nothing does, where NCCL has passed over them."""
        return [] if self.suspicions and self.passed else self.suspicions

    @cached_property
    def passed(self) -> Attempt | None:
        """The NCCL collective that passed over this fabric, if one did."""
        return observed.passed_over_fabric(self.snapshot, self.settings)

    @cached_property
    def suspicions(self) -> list[Fault]:
        """What the facts and the writes hold against these rails, whatever NCCL made of them."""
        several = sum(view.verbs for view in self.views.values()) > 1
        return [fault for rail in self.rails for fault in self._on(rail)] if several else []

    @cached_property
    def _starved(self) -> set[str]:
        """The nodes that cannot pin memory."""
        measured = {w.at for w in self.failures if w.outcome == "memlock" and w.at}
        limits = ((node, memlock_of(self.views[node])) for node in self.fast)
        return measured | {node for node, limit in limits if limit is not None and limit <= HOPELESS_MEMLOCK}

    def _on(self, rail: int) -> Iterator[Fault]:
        """Yield one rail's faults. What the facts explain comes before what only the writes show."""
        members, writes = self.rails[rail], self.writes.get(rail, [])
        if starved := [node for node in members if node in self._starved]:
            yield Fault("memlock", rail, starved)
        failed = [write for write in writes if write.failed and write.outcome != "memlock"]
        proven = {end.node for write in writes if write.outcome == "ok" for end in (write.one, write.other)}
        in_doubt = len(members) > 1 and (failed or len(proven) < len(members))
        if in_doubt and (foreseen := _foreseen(rail, members)):
            yield self._stand_ins(rail, []) or foreseen
        elif failed:
            yield self._stand_ins(rail, failed) or Fault("writes", rail, _to_blame(writes, failed))
        elif rail not in self.extra_rails and self.isolated:
            lacking = [node for node in self.short if node not in members]
            yield from [Fault("uneven", rail, lacking)] if lacking else []

    def _stand_ins(self, rail: int, failed: list[Write]) -> Fault | None:
        """Blame the nodes that use a spare port, if the rail would work without them."""
        members = self.rails[rail]
        odd = dict.fromkeys(n for n in self.short if n in members and members[n][0].label in self.passed_over)
        rest = {node: member for node, member in members.items() if node not in odd}
        others_fail = any(write.one.node in rest and write.other.node in rest for write in failed)
        alone = odd and not others_fail and not _foreseen(rail, rest)
        return Fault("uneven", rail, list(odd)) if alone else None


def minority(values: Mapping[str, object]) -> list[str]:
    """Return the nodes whose value differs from the most common one, or all of them in a tie."""
    counts = Counter(values.values()).most_common(2)
    if len(counts) < 2:
        return []
    (commonest, most), (_, second_most) = counts
    return [node for node, value in values.items() if value != commonest or most == second_most]


def _foreseen(rail: int, members: Mapping[str, tuple[Port, End]]) -> Fault | None:
    """Return a fault that the facts alone show: differing link layers, partitions or GIDs."""
    layers = {node: port.link_layer or INFINIBAND for node, (port, _) in members.items()}
    if odd := minority(layers):
        return Fault("layers", rail, odd)
    keys = {node: addressing.pkey_at(port, end.pkey) for node, (port, end) in members.items()}
    if ETHERNET not in layers.values():
        odd = addressing.outsiders({node: key for node, key in keys.items() if key is not None})
        return Fault("pkey", rail, odd) if odd else None
    # A RoCE port has one key, at index 0.
    if odd := [node for node, (_, end) in members.items() if end.pkey and not keys[node]]:
        return Fault("pkey", rail, odd)
    gids = {node: port.gid(end.gid) for node, (port, end) in members.items() if port.gids is not None}
    filled = {node: gid for node, gid in gids.items() if gid}
    odd = (
        [node for node in gids if node not in filled]
        or minority({node: gid.family for node, gid in filled.items()})
        or minority({node: gid.version for node, gid in filled.items() if gid.version})
    )
    return Fault("gid", rail, odd) if odd else None


def _to_blame(writes: list[Write], failed: list[Write]) -> list[str]:
    """The nodes that reach nobody while others do. Else those whose own device refused, else both ends."""
    involved = list(dict.fromkeys(end.node for write in failed for end in (write.one, write.other)))
    working = {end.node for write in writes if write.outcome == "ok" for end in (write.one, write.other)}
    cut_off = [node for node in involved if node not in working] if working else []
    local = [write.at for write in failed if write.at and write.outcome == "unusable"]
    return cut_off or list(dict.fromkeys(local)) or involved
