"""With GPUs: collectives within each node, then between pairs, then over everyone."""

import re
from collections.abc import Mapping
from dataclasses import replace

from ringdoctor.model import clock
from ringdoctor.model.bench import Bench, Options, Transfer
from ringdoctor.model.facts import Gpu
from ringdoctor.model.findings import Settings
from ringdoctor.model.names import count
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.nccl import devices, environment
from ringdoctor.nccl.sockets.selection import Selector
from ringdoctor.rules.perf.expect import gpu_models, transport_of
from ringdoctor.rules.perf.localise import Insides, Localisation
from ringdoctor.survey.bench import tune
from ringdoctor.survey.bench.counters import CounterSampler
from ringdoctor.survey.bench.schedule import Pair, all_pairs, localise
from ringdoctor.survey.bench.sweeps import Sweeper
from ringdoctor.survey.ranks import Work
from ringdoctor.survey.session import Session

_MEMORY_SHARE = 4
"""Each of a rank's two buffers takes at most this part of the smallest GPU."""
_UNIFIED = re.compile(r"\b(GB10|Orin|Thor)\b")
_MOST_UNIFIED = 256 << 20
_PAIR_SIZES = (1 << 20, 16 << 20, 64 << 20, 256 << 20, 1 << 30)
_TUNING_SIZE = 256 << 20


def sizes(smallest: int, largest: int) -> list[int]:
    """Steps of four, and the largest itself."""
    steps = (smallest << shift for shift in range(0, largest.bit_length(), 2))
    return [*(size for size in steps if size < largest), largest]


def _room(gpu: Gpu) -> int:
    """Return the largest buffer for this GPU. NVML gives no size for memory that is also the host's."""
    if not gpu.memory or _UNIFIED.search(gpu.name or ""):
        return _MOST_UNIFIED
    return gpu.memory // _MEMORY_SHARE


def _without_fixed_root(snapshot: Snapshot, settings: Settings) -> Settings:
    """NCCL_COMM_ID would send every pair to one root. The interfaces that it chose stay in use."""
    select, changed = Selector(snapshot), dict(settings)
    for node in (node for node in snapshot.networks if "NCCL_COMM_ID" in snapshot.facts[node].env):
        names = ",".join(endpoint.interface for endpoint in select(node, settings.get(node)).in_use)
        changed[node] = {**settings.get(node, {}), "NCCL_COMM_ID": None, "NCCL_SOCKET_IFNAME": f"={names}"}
    return changed


class Collectives:
    """Measures NCCL's bandwidth within each node, between pairs and over all nodes, and tunes it."""

    def __init__(
        self, session: Session, snapshot: Snapshot, options: Options, gpus: Mapping[str, list[int | None]]
    ) -> None:
        self._session, self._snapshot = session, snapshot
        self._sweeper = Sweeper(session, snapshot, gpus)
        self._bench = Bench("nccl", options, {node: len(own) for node, own in gpus.items()})
        self._settings: Settings = {}
        rooms = [_room(gpu) for node in gpus for gpu in devices.visible(snapshot.facts[node])]
        largest = min([options.max_size, *rooms])
        every = sizes(min(options.min_size, largest), largest)
        self._work = Work(options.ops, every, budget=options.seconds / 10, longest=options.seconds)

    def measure(self, settings: Settings) -> Bench:
        bench = self._bench
        settings = self._settings = _without_fixed_root(self._snapshot, settings)
        counters = CounterSampler(self._session, self._snapshot, settings)

        def measure_pairs(pairs: list[Pair], number: int) -> list[Transfer]:
            transfers = self._pairs(pairs, number)
            counters.sample(bench)
            return transfers

        counters.sample(bench)
        failing = self._within_nodes()
        nodes = [node for node in self._live() if node not in failing]
        localise(bench, nodes, measure_pairs, self._session.progress)
        found = Localisation(bench)
        rates, slow = found.node_rates(), {node for node, _ in found.slow_nodes()}
        nodes = [node for node in self._live() if rates.get(node)]
        if len(nodes) > 1:
            for kind in bench.options.ops:
                self._session.progress(f"Measuring {kind} over {count(len(nodes), 'node')}")
                bench.sweeps += self._sweeper.run([nodes], replace(self._work, kinds=[kind]), settings)[0]
        if bench.options.tune:
            self._tune([node for node in nodes if node not in slow])
        self._sweeper.stop()
        counters.sample(bench)
        return bench

    def keep_loaded(self, number: int, seconds: float) -> list[Transfer]:
        """Run collectives between pairs of nodes until the time is up. `number` chooses the partners."""
        rates = Localisation(self._bench).node_rates()
        rounds = list(all_pairs([node for node in self._live() if rates.get(node)]))
        deadline = clock.Deadline(seconds)
        failed: dict[Pair, Transfer] = {}
        best: dict[Pair, Transfer] = {}
        while rounds and not deadline.passed:
            for transfer in self._pairs(rounds[number % len(rounds)], number):
                pair = transfer.source, transfer.target
                if transfer.error:
                    failed[pair] = transfer
                elif pair not in best or transfer.rate > best[pair].rate:
                    best[pair] = transfer
        return list({**best, **failed}.values())

    def stop(self) -> None:
        self._sweeper.stop()

    def _live(self) -> list[str]:
        return [node for node in self._bench.ranks if node not in self._session.lost]

    def _within_nodes(self) -> list[str]:
        """Returns the nodes where a collective fails twice."""
        bench, models = self._bench, gpu_models(self._snapshot)
        self._session.progress("Measuring collectives within each node")
        alone = [[node] for node in self._live() if bench.ranks[node] > 1]
        bench.sweeps += [
            sweep for own in self._sweeper.run(alone, self._work, self._settings) for sweep in own
        ]
        alone = [[node] for node in Insides(bench, models).suspects if node not in self._session.lost]
        for sweep in (sweep for own in self._sweeper.run(alone, self._work, self._settings) for sweep in own):
            sweep.again = True
            bench.sweeps.append(sweep)
        return Insides(bench, models).failing

    def _pairs(self, pairs: list[Pair], number: int) -> list[Transfer]:
        """All-gather, because all-reduce on two nodes can hide a slow network behind NVLink."""
        lost, largest = self._session.lost, self._work.sizes[-1]
        steps = sorted({min(size, largest) for size in _PAIR_SIZES})
        work = replace(self._work, kinds=["all-gather"], sizes=steps, budget=self._bench.options.seconds / 4)
        settings = dict(self._settings)
        for node in self._bench.ranks:  # a choice made for all-reduce may leave all-gather no algorithm
            if "NCCL_ALGO" in environment.effective(self._snapshot.facts[node]):
                settings[node] = {**settings.get(node, {}), "NCCL_ALGO": "Ring"}
        results = self._sweeper.run([pair for pair in pairs if lost.keys().isdisjoint(pair)], work, settings)
        return [
            Transfer(sweep.nodes[0], sweep.nodes[1], number, 0 if sweep.error else sweep.peak, sweep.error)
            for sweeps in results
            for sweep in sweeps
            if lost.keys().isdisjoint(sweep.nodes)
        ]

    def _tune(self, nodes: list[str]) -> None:
        bench = self._bench
        sweep = next((sweep for sweep in bench.whole if sweep.timings and not sweep.error), None)
        if sweep is None or len(nodes) < 2:
            return
        quick = [
            t.size for t in sweep.timings if t.size <= _TUNING_SIZE and t.seconds < self._work.longest / 4
        ]
        size = max(quick, default=sweep.timings[0].size)
        work = replace(self._work, kinds=[sweep.kind], sizes=[size], budget=bench.options.seconds / 2)

        def trial(variables: Mapping[str, str]) -> float:
            self._session.progress("Tuning: " + (tune.describe(variables) or "as configured"))
            self._sweeper.stop()  # every run gets new processes, so that the repeats see the same noise
            settings: Settings = {node: {**self._settings.get(node, {}), **variables} for node in nodes}
            return max(
                (s.peak for s in self._sweeper.run([nodes], work, settings)[0] if not s.error), default=0
            )

        network, gdr = transport_of(self._snapshot, self._settings)
        knobs = tune.knobs(self._snapshot.facts[nodes[0]], network, gdr)
        bench.tuning = tune.search(knobs, trial, bench.options.tune_seconds, network, size)
