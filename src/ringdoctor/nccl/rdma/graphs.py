"""An estimate of the devices in NCCL's rings and trees (`ncclTopoCompute` in `graph/search.cc`).

NCCL tries channel speeds from the highest down, and at each one allows ever farther devices. The steps here
are the same. But NCCL then backtracks under a time limit, in an order that changes between releases, where
this fills the links once. So each result also names the devices that NCCL could have taken instead.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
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


class Search:
    """Estimates the graphs of one machine."""

    def __init__(self, routes: Routes) -> None:
        self._routes, self._machine = routes, routes.machine
        gpus = self._machine.gpus
        self._ceiling = max(self._machine.nvlink, *map(slot_bandwidth, gpus))
        fastest = max(route.bandwidth for own in routes.outward for route in own)
        speeds = self._machine.speeds
        self._speeds = [speed for speed in speeds if speed <= fastest] or [speeds[-1]]
        self._within = self._between_gpus()

    def _between_gpus(self) -> Route:
        """Return what one channel needs of the node to pass through all its GPUs."""
        gpus = self._machine.gpus
        if len(gpus) == 1:
            return Route(Distance.LOC, ())
        if self._machine.nvlink:
            return Route(Distance.LOC, (Link("nvlink", self._machine.nvlink),))
        hops = [self._routes.over_pci(one, other) for one, other in pairwise(gpus)]
        narrowest = min(link.bandwidth / link.load for hop in hops for link in hop.links)
        return Route(max(hop.distance for hop in hops), (Link("pci", narrowest),))

    def _order(self, farthest: Distance) -> list[int]:
        """Return the devices in the order of `ncclTopoSelectNets`: each GPU's best, then by distance."""
        routes = self._routes
        preferred = [device for own in routes.best_devices for device in own]
        nearest = {n: min(route.distance for route in own) for n, own in enumerate(routes.outward)}
        others = sorted((n for n in nearest if nearest[n] <= farthest), key=nearest.__getitem__)
        return list(dict.fromkeys([*preferred, *others]))

    def _ways(self, device: int, farthest: Distance, *, tree: bool) -> Iterator[tuple[Link, ...]]:
        """Yield the links of each way in which a channel can enter and leave by this device."""
        routes, several = self._routes, len(self._machine.gpus) > 1
        if self._within.distance > farthest:
            return
        for first in routes.best_gpus[device]:
            inward = routes.inward[device][first]
            exits = [
                route
                for last, route in enumerate(routes.outward[device])
                if route.distance <= farthest and (tree or last != first or not several)
            ]
            if inward.distance <= farthest:
                for outward in dict.fromkeys(exits or [routes.outward[device][first]]):
                    yield (*inward.links, *outward.links, *self._within.links)

    def _fill(self, speed: float, farthest: Distance, most: int, *, tree: bool) -> Graph:
        """Add channels, going round the devices, until nothing has room for another."""
        taken: defaultdict[Hashable, float] = defaultdict(float)

        def has_room(links: tuple[Link, ...]) -> bool:
            return all(taken[link.name] + link.load * speed <= link.bandwidth + _ROUNDING for link in links)

        order = self._order(farthest)
        ways = {device: list(filter(has_room, self._ways(device, farthest, tree=tree))) for device in order}
        candidates = frozenset(device for device in order if ways[device])
        channels: list[int] = []
        while len(channels) < most:
            start = len(channels) % len(order)
            turn = order[start:] + order[:start]
            found = next(((n, links) for n in turn for links in ways[n] if has_room(links)), None)
            if found is None:
                break
            channels.append(found[0])
            for link in found[1]:
                taken[link.name] += link.load * speed
        return Graph(speed, farthest, tuple(channels), candidates)

    def rings(self) -> list[Graph]:
        """Return every set of rings that was the best so far when it was found. The last is NCCL's."""
        found: list[Graph] = []
        for speed in self._speeds:
            if found and speed / found[-1].speed <= _LEAST_SPEED_RATIO:
                break
            for farthest in list(Distance)[Distance.PIX :]:
                if found and farthest > max(found[-1].farthest, Distance.PXN):
                    break
                graph = self._fill(speed, farthest, _MOST_CHANNELS, tree=False)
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
                graph = self._fill(speed, farthest, count, tree=True)
                if len(graph.channels) == count:
                    return graph
        return None
