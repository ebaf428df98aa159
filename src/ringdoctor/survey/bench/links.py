"""The links themselves, over TCP, on the interfaces that NCCL would use."""

import itertools
import secrets
from collections.abc import Mapping
from typing import Any

import msgspec

from ringdoctor.agent.probes import operations
from ringdoctor.agent.runtime.operation import NoArguments
from ringdoctor.model.addresses import needs_scope
from ringdoctor.model.bench import Bench, Transfer
from ringdoctor.model.findings import Settings
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.rules.perf.localise import Localisation
from ringdoctor.survey.bench.counters import CounterSampler
from ringdoctor.survey.bench.schedule import Pair, localise
from ringdoctor.survey.session import Session

_FEWEST_STREAMS, _MOST_STREAMS = 4, 16
_MBIT_PER_STREAM = 10_000
_WORTH_A_LOOK = 0.001
"""The share of packets resent under full load from which paced packets follow."""
_PACE, _SLOWEST_PACE = 0.25, 2e6
"""Of the slowest rate that either node had, and in bytes per second."""
_GLANCE, _CLOSE_LOOK = (250, 0.5), (1000, 3.0)
"""The packets on each connection, and the seconds that they may take."""


def resent_packets(bench: Bench) -> bool:
    """Whether TCP resent enough under load that a link may be lossy."""
    counts = [(rail.resent, rail.sent) for transfer in bench.transfers for rail in transfer.rails]
    counts += [
        (rise.tcp.get("RetransSegs", 0), rise.tcp.get("OutSegs", 0)) for rise in bench.rises().values()
    ]
    return any(resent > max(2, _WORTH_A_LOOK * sent) for resent, sent in counts)


def _around(nodes: list[str], distance: int) -> list[Pair]:
    return list(zip(nodes, [*nodes[distance:], *nodes[:distance]], strict=True))


class Links:
    """Measures TCP throughput and packet loss between nodes, between `listen` and `stop`."""

    def __init__(self, session: Session, snapshot: Snapshot, bench: Bench, settings: Settings) -> None:
        self._session, self._snapshot, self._bench = session, snapshot, bench
        self._token = secrets.token_hex(32)
        self._numbers = {node: number for number, node in enumerate(snapshot.nodes)}
        self._ports: dict[str, int] = {}
        select = Selector(snapshot)
        for node in bench.ranks:
            selection = select(node, settings.get(node))
            if endpoints := selection.carriers or selection.in_use:
                bench.addresses[node] = [endpoint.address for endpoint in endpoints]

    def listen(self) -> None:
        args = {
            node: operations.Listen(token=self._token, number=self._numbers[node])
            for node in self._bench.addresses
        }
        self._ports = self._session.ask(operations.START_SINK, args, self._snapshot.request.timeout)

    def stop(self) -> None:
        args = dict.fromkeys(self._ports, NoArguments())
        self._session.ask(operations.STOP_SINK, args, self._snapshot.request.timeout)

    def measure_rates(self, counters: CounterSampler) -> None:
        """Measure pairs of nodes, and then the ring of all."""
        bench = self._bench
        bench.ranks = dict.fromkeys(bench.addresses, 0)

        def both_ways(pairs: list[Pair], number: int) -> list[Transfer]:
            """One after the other, because acknowledgements would queue behind the opposite data."""
            transfers = self._send(pairs, number) + self._send(
                [(back, forth) for forth, back in pairs], number
            )
            counters.sample(bench)
            return transfers

        counters.sample(bench)
        rounds = localise(bench, list(self._ports), both_ways, self._session.progress)
        if len(ring := self._working()) > 1:
            self._session.progress("Sending around the ring of all nodes")
            for transfer in self._send(_around(ring, 1), rounds + 1):
                transfer.stage = "ring"
                bench.transfers.append(transfer)
        counters.sample(bench)

    def measure_loss(self) -> None:
        """Send paced packets to two partners each, and if any are lost, many more to three."""
        nodes, paced = self._working(), self._bench.paced
        if len(nodes) < 2:
            return
        self._session.progress("Telling lost packets from congestion")
        for distance in dict.fromkeys([1, len(nodes) // 2]):
            paced += self._send_paced(_around(nodes, distance), distance, *_GLANCE)
        if not any(rail.resent for transfer in paced for rail in transfer.rails):
            return
        for distance in dict.fromkeys([1, len(nodes) // 2, len(nodes) - 1]):
            for transfer in self._send_paced(_around(nodes, distance), distance, *_CLOSE_LOOK):
                transfer.stage = "again"
                paced.append(transfer)

    def keep_loaded(self, number: int, seconds: float) -> list[Transfer]:
        """Send around a ring of all nodes, whose step `number` chooses."""
        nodes = self._working()
        if len(nodes) < 2:
            return []
        return self._send(_around(nodes, 1 + number % (len(nodes) - 1)), number, seconds)

    def _working(self) -> list[str]:
        rates = Localisation(self._bench).node_rates()
        return [node for node in self._ports if rates.get(node) and node not in self._session.lost]

    def _send(self, pairs: list[Pair], number: int, seconds: float | None = None) -> list[Transfer]:
        seconds = seconds or self._bench.options.seconds
        args = self._requests(pairs, seconds)
        return self._transfers(
            pairs, number, self._session.ask(operations.SEND_STREAMS, args, self._limit(seconds))
        )

    def _send_paced(self, pairs: list[Pair], number: int, packets: int, seconds: float) -> list[Transfer]:
        slowest: dict[str, float] = {}
        for transfer in (transfer for transfer in self._bench.transfers if transfer.rate):
            for node in (transfer.source, transfer.target):
                slowest[node] = min(transfer.rate, slowest.get(node, transfer.rate))
        paces = {source: _PACE * min(slowest[source], slowest[target]) for source, target in pairs}
        args = {
            source: operations.SendPaced(**request, packets=packets, pace=max(_SLOWEST_PACE, paces[source]))
            for source, request in self._requests(pairs, seconds).items()
        }
        return self._transfers(
            pairs, number, self._session.ask(operations.SEND_PACED, args, self._limit(seconds))
        )

    def _limit(self, seconds: float) -> float:
        return seconds + self._snapshot.request.timeout + 15

    def _requests(self, pairs: list[Pair], seconds: float) -> dict[str, operations.SendStreams]:
        return {
            source: operations.SendStreams(
                token=self._token,
                number=self._numbers[target],
                targets=self._streams(target),
                seconds=seconds,
            )
            for source, target in pairs
            if target not in self._session.lost
        }

    def _transfers(
        self, pairs: list[Pair], number: int, results: Mapping[str, operations.Throughput]
    ) -> list[Transfer]:
        return [
            msgspec.convert(
                {**results[source], "source": source, "target": target, "round": number}, Transfer
            )
            for source, target in pairs
            if source in results and target not in self._session.lost
        ]

    def _streams(self, node: str) -> list[dict[str, Any]]:
        """Several, since one core cannot fill a fast link and a bond spreads only whole connections."""
        network = self._snapshot.facts[node].network
        targets, speed = [], 0
        for address in self._bench.addresses[node]:
            entry = network.owner(address) if network else None
            interface = network.interface(entry.interface) if network and entry else None
            scope = interface.index if interface and needs_scope(address) else 0
            targets.append({"address": address, "port": self._ports[node], "scope": scope})
            speed += (interface.speed or 0) if interface and interface.physical else 0
        wanted = min(_MOST_STREAMS, max(_FEWEST_STREAMS, len(targets), speed // _MBIT_PER_STREAM))
        return list(itertools.islice(itertools.cycle(targets), wanted))
