"""An estimate of the devices in NCCL's rings and trees (`ncclTopoCompute` in `graph/search.cc`).

NCCL tries channel speeds from the highest down, and at each one allows ever farther devices. The steps here
are the same. But NCCL then backtracks under a time limit, in an order that changes between releases, where
this fills the links once. So each result also names the devices that NCCL could have taken instead.
"""

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import NamedTuple

from ringdoctor.nccl.rdma.routes import Link, Route, Routes, slot_bandwidth
from ringdoctor.nccl.rdma.topology import Distance

_MOST_CHANNELS = 32
_LEAST_SPEED_RATIO = 0.49
_DOUBLED_FROM = 25
_ROUNDING = 0.001


class Graph(NamedTuple):
    """Channels of one speed."""

    speed: float
    farthest: Distance
    channels: tuple[int, ...]
    """The device of each."""
    candidates: frozenset[int]
    """The devices that could carry a channel of this speed."""

    @property
    def bandwidth(self) -> float:
        return self.speed * len(self.channels)


def _joined(*parts: Route) -> Route:
    """Join routes into one, which names each link once."""
    links: dict[Hashable, Link] = {}
    for link in (link for part in parts for link in part.links):
        earlier = links[link.name].load if link.name in links else 0
        links[link.name] = link._replace(load=earlier + link.load)
    return Route(max(part.distance for part in parts), tuple(links.values()))


def _has_room(way: Route, speed: float, taken: Mapping[Hashable, float]) -> bool:
    return all(taken.get(name, 0) + load * speed <= room + _ROUNDING for name, room, load in way.links)


def _fill(ways: Mapping[int, list[Route]], speed: float, most: int) -> tuple[int, ...]:
    """Add channels, going round the devices, until nothing has room for another."""
    order, channels, taken = list(ways), list[int](), dict[Hashable, float]()
    while order and len(channels) < most:
        start = len(channels) % len(order)
        turn = ((device, way) for device in order[start:] + order[:start] for way in ways[device])
        found = next(((device, way) for device, way in turn if _has_room(way, speed, taken)), None)
        if found is None:
            break
        channels.append(found[0])
        for name, _, load in found[1].links:
            taken[name] = taken.get(name, 0) + load * speed
    return tuple(channels)


class Search:
    """Estimates the graphs of one machine."""

    def __init__(self, routes: Routes) -> None:
        self._routes, self._machine = routes, routes.machine
        gpus = self._machine.gpus
        self._over_pci = len(gpus) > 1 and not self._machine.nvlink
        self._ceiling = max(self._machine.nvlink, *map(slot_bandwidth, gpus))
        fastest = max(route.bandwidth for own in routes.outward for route in own)
        speeds = self._machine.speeds
        self._speeds = [speed for speed in speeds if speed <= fastest] or [speeds[-1]]
        devices = range(len(self._machine.devices))
        self._ways = {tree: [self._find_ways(n, tree=tree) for n in devices] for tree in (False, True)}

    def _through_gpus(self, first: int, *, tree: bool) -> tuple[Route, list[int]]:
        """Return a channel's way from this GPU through all others, and the GPUs at which it can end."""
        gpus = self._machine.gpus
        others = [*range(first + 1, len(gpus)), *range(first)]
        if not others:
            return Route(Distance.LOC, ()), [first]
        if self._machine.nvlink:
            return Route(Distance.LOC, (Link("nvlink", self._machine.nvlink),)), others
        hops = [self._routes.over_pci(gpus[one], gpus[other]) for one, other in pairwise([first, *others])]
        counted = hops[:1] if tree else hops  # trees order their GPUs so that the later hops fit
        links = tuple(link for hop in counted for link in hop.links)
        # NCCL allows the shortest distance between GPUs from the start, and longer ones with the devices'.
        distances = {hop.distance for hop in hops}
        return Route(max(distances) if len(distances) > 1 else Distance.LOC, links), others[-1:]

    def _order(self, farthest: Distance) -> list[int]:
        """Return the devices in the order of `ncclTopoSelectNets`: each GPU's best, then by distance."""
        routes = self._routes
        preferred = [device for own in routes.best_devices for device in own]
        nearest = {n: min(route.distance for route in own) for n, own in enumerate(routes.outward)}
        others = sorted((n for n in nearest if nearest[n] <= farthest), key=nearest.__getitem__)
        return list(dict.fromkeys([*preferred, *others]))

    def _find_ways(self, device: int, *, tree: bool) -> list[Route]:
        """List the ways in which a channel can enter by this device, pass all GPUs, and leave by it."""
        routes, ways = self._routes, []
        for first in routes.best_gpus[device]:
            within, ends = self._through_gpus(first, tree=tree)
            for outward in dict.fromkeys(
                routes.outward[device][last] for last in ([first] if tree else ends)
            ):
                ways.append(_joined(routes.inward[device][first], within, outward))
        return ways

    def _graph(self, speed: float, farthest: Distance, most: int, *, tree: bool) -> Graph:
        """Return the most channels of one speed: in NCCL's order of devices, else the lightest ways first."""
        ways = {}
        for device in self._order(farthest):
            near = (way for way in self._ways[tree][device] if way.distance <= farthest)
            ways[device] = [way for way in near if _has_room(way, speed, {})]
        candidates = {device for device in ways if ways[device]}
        channels = _fill(ways, speed, most)
        lightest_first = sorted(candidates, key=lambda n: max(link.load for link in ways[n][0].links))
        backtracked = _fill({device: ways[device] for device in lightest_first}, speed, most)
        if len(backtracked) > len(channels):
            return Graph(speed, farthest, backtracked, frozenset(candidates))
        # Where the preferred devices have a channel each and some are left over, no other gets a turn.
        preferred = candidates.intersection(device for own in self._routes.best_devices for device in own)
        follows_gpus = tree and self._over_pci and farthest < Distance.PHB  # any neighbour's device will do
        if set(channels) <= preferred and len(channels) <= len(preferred) and not follows_gpus:
            candidates = preferred
        return Graph(speed, farthest, channels, frozenset(candidates))

    def rings(self) -> list[Graph]:
        """Return every set of rings that was the best so far when it was found. The last is NCCL's."""
        found: list[Graph] = []
        for speed in self._speeds:
            if found and speed / found[-1].speed <= _LEAST_SPEED_RATIO:
                break
            for farthest in list(Distance)[Distance.PIX :]:
                if found and farthest > max(Distance.PXN, *(graph.farthest for graph in found)):
                    break
                graph = self._graph(speed, farthest, _MOST_CHANNELS, tree=False)
                if graph.bandwidth > (found[-1].bandwidth if found else 0):
                    found.append(graph)
                if found and found[-1].bandwidth >= self._ceiling:
                    return found
        return found

    def trees(self, rings: Graph) -> Graph | None:
        """Return the fastest trees. They need as many channels as the rings, and go far to get them."""
        count, gpus = len(rings.channels), len(self._machine.gpus)
        if rings.speed >= _DOUBLED_FROM and (count <= 4 or rings.speed >= 2 * _DOUBLED_FROM):
            count = min(2 * count, _MOST_CHANNELS)
        ceiling = self._ceiling * gpus / max(gpus - 1, 1)
        for speed in (speed for speed in self._speeds if speed * count <= ceiling):
            for farthest in list(Distance)[Distance.PIX :]:
                graph = self._graph(speed, farthest, count, tree=True)
                if len(graph.channels) == count:
                    return graph
        return None
