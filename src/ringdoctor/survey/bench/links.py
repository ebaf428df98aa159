"""Without GPUs: the links themselves, over TCP, on the interfaces that NCCL would use."""

import itertools
import secrets
from typing import Any

from ringdoctor.agent.probes import operations
from ringdoctor.agent.runtime.operation import NoArguments
from ringdoctor.model.addresses import needs_scope
from ringdoctor.model.bench import Bench, Options, Transfer
from ringdoctor.model.findings import Settings
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.rules.perf.localise import Localisation
from ringdoctor.survey.bench.schedule import Pair, localise
from ringdoctor.survey.session import Session

_FEWEST_STREAMS, _MOST_STREAMS = 4, 16
_MBIT_PER_STREAM = 10_000


class Links:
    """Measures TCP throughput between pairs of nodes, and then around the ring of all."""

    def __init__(self, session: Session, snapshot: Snapshot, options: Options) -> None:
        self._session, self._snapshot = session, snapshot
        self._token = secrets.token_hex(32)
        self._numbers = {node: number for number, node in enumerate(snapshot.nodes)}
        self._ports: dict[str, int] = {}
        self._bench = Bench("tcp", options)

    def measure(self, nodes: list[str], settings: Settings) -> Bench:
        bench, select, timeout = self._bench, Selector(self._snapshot), self._snapshot.request.timeout
        for node in nodes:
            selection = select(node, settings.get(node))
            if endpoints := selection.carriers or selection.in_use:
                bench.addresses[node] = [endpoint.address for endpoint in endpoints]
        args = {
            node: operations.Listen(token=self._token, number=self._numbers[node]) for node in bench.addresses
        }
        self._ports = self._session.ask(operations.START_SINK, args, timeout)
        bench.ranks = dict.fromkeys(bench.addresses, 0)
        rounds = localise(bench, list(self._ports), self._both_ways, self._session.progress)

        rates = Localisation(bench).node_rates()
        ring = [node for node in self._ports if rates.get(node) and node not in self._session.lost]
        if len(ring) > 1:
            self._session.progress("Sending around the ring of all nodes")
            for transfer in self._send(list(zip(ring, [*ring[1:], ring[0]], strict=True)), rounds + 1):
                transfer.stage = "ring"
                bench.transfers.append(transfer)
        self._session.ask(operations.STOP_SINK, dict.fromkeys(self._ports, NoArguments()), timeout)
        return bench

    def _both_ways(self, pairs: list[Pair], number: int) -> list[Transfer]:
        """One after the other, because acknowledgements would queue behind the opposite direction's data."""
        return self._send(pairs, number) + self._send([(back, forth) for forth, back in pairs], number)

    def _send(self, pairs: list[Pair], number: int) -> list[Transfer]:
        lost, seconds = self._session.lost, self._bench.options.seconds
        targets = {source: target for source, target in pairs if target not in lost}
        args = {
            source: operations.SendStreams(
                token=self._token,
                number=self._numbers[target],
                targets=self._streams(target),
                seconds=seconds,
            )
            for source, target in targets.items()
        }
        results = self._session.ask(
            operations.SEND_STREAMS, args, seconds + self._snapshot.request.timeout + 15
        )
        return [
            Transfer(source, targets[source], number, **result)
            for source, result in results.items()
            if targets[source] not in lost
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
