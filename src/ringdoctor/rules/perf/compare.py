"""What changed since an earlier run."""

from collections.abc import Iterator
from statistics import median, median_high

from ringdoctor.model.bench import Bench, Digest, Options
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import NotChecked, Table
from ringdoctor.model.names import count, fold
from ringdoctor.model.secrets import HIDDEN
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.model.units import milliseconds, rate_text, size_text
from ringdoctor.nccl import environment
from ringdoctor.rules.context import Result
from ringdoctor.rules.perf.expect import gpu_models
from ringdoctor.rules.perf.groups import Pairs
from ringdoctor.rules.perf.localise import Insides, Localisation

NOTABLE = 0.1
_NOTABLE_FOR_A_PAIR = 0.25
"""A pair is measured once, and a node several times."""
_NOTABLE_SECONDS = 0.001
_MOST_NODES = 12
_PER_RUN = ("NCCL_COMM_ID", "NCCL_HOSTID", "NCCL_DEBUG_FILE")
_NEWER = ("carrier changes", "PCIe lanes", "members")
"""Earlier releases recorded none of these, so their absence is no change."""
_NAMES = {"tcp": "TCP", "nccl": "NCCL"}


def _setup(facts: Facts, gpus: int, snapshot: Snapshot) -> dict[str, str]:
    software = facts.software
    found = {"NCCL": software.nccl, "torch": software.torch, "CUDA": software.cuda, "kernel": facts.kernel}
    found |= {"driver": facts.gpus.driver if facts.gpus else None, "GPUs in use": str(gpus) if gpus else None}
    interfaces = facts.network.interfaces if facts.network else []
    up = {interface.name for interface in interfaces if interface.running}
    for interface in interfaces:
        if interface.physical and interface.running:
            found[interface.name] = f"{interface.speed or '?'} Mbit/s, MTU {interface.mtu}"
            if interface.carrier_changes is not None:
                found[f"{_NEWER[0]} of {interface.name}"] = str(interface.carrier_changes)
                found[f"{_NEWER[1]} of {interface.name}"] = str(interface.lanes) if interface.lanes else None
                members = [member for member in interface.members if member in up]
                found[f"{_NEWER[2]} of {interface.name}"] = " ".join(members) or None
    for port in facts.rdma.ports if facts.rdma else []:
        found[port.label] = f"{port.rate or 0:g} Gbit/s" if port.active else port.state
    env = environment.effective(facts, snapshot.request.tuned if not _tuned_here(snapshot) else None)
    found |= {name: env[name] for name in env if name.startswith(("NCCL_", "FI_")) and name not in _PER_RUN}
    return {name: value for name, value in found.items() if value is not None}


def _tuned_here(snapshot: Snapshot) -> bool:
    """Whether this run found the tuned settings. Its figures were then measured without them."""
    return bool(snapshot.bench and snapshot.bench.tuning and snapshot.bench.tuning.kept)


def digest(snapshot: Snapshot) -> Digest:
    """Reduce a run to what a later one is compared with: any rates, and each node's set-up."""
    bench = snapshot.bench or Bench("tcp", Options())
    found, nodes = Localisation(bench), {node: bench.ranks.get(node, 0) for node in snapshot.facts}
    pairs: dict[str, dict[str, float]] = {}
    for (source, target), transfers in found.links.items():
        pairs.setdefault(source, {})[target] = max(transfer.rate for transfer in transfers)
    boundary = Pairs(found).boundary()
    round_trips: dict[str, float] = {}
    for probe in snapshot.probes:
        if probe.round_trip and probe.source != probe.target:
            round_trips[probe.target] = min(probe.round_trip, round_trips.get(probe.target, probe.round_trip))
    rates: dict[str, dict[str, float]] = {node: {} for node in bench.ranks}
    for (node, side), rate in found.best.items():
        rates[node][side] = rate
    for node, rate in Insides(bench, gpu_models(snapshot)).best.items():
        rates[node][f"{bench.options.ops[0]} within it"] = rate
    return Digest(
        snapshot.taken,
        bench.backend,
        len(bench.ranks or nodes),
        {sweep.kind: {t.size: sweep.busbw(t) for t in sweep.timings} for sweep in bench.whole},
        rates,
        {node: _setup(snapshot.facts[node], gpus, snapshot) for node, gpus in nodes.items()},
        pairs,
        boundary.inside if boundary else [],
        round_trips,
    )


def _row(what: str, then: float, now: float, backend: str) -> list[str]:
    change = f"{now / then - 1:+.0%}" if then else ""
    return [what, *(rate_text(rate, backend) if rate else "failed" for rate in (then, now)), change]


def _rates(then: Digest, now: Digest) -> Iterator[list[str]]:
    for kind, curve in now.curves.items():
        earlier = then.curves.get(kind, {})
        # Another number of ranks rounds the sizes differently.
        alike = [(size, old) for size in curve for old in earlier if abs(size - old) <= size / 20]
        if alike:
            size, old = max(alike)
            yield _row(f"{kind} at {size_text(size)}", earlier[old], curve[size], now.backend)
    for side in dict.fromkeys(side for own in now.rates.values() for side in own):
        old_rates = [own[side] for own in then.rates.values() if side in own]
        new_rates = [own[side] for own in now.rates.values() if side in own]
        if old_rates:
            yield _row(f"the median node {side}", median_high(old_rates), median_high(new_rates), now.backend)
    moved = {
        (node, side): (before, rate)
        for node, own in now.rates.items()
        for side, rate in own.items()
        if (before := then.rates.get(node, {}).get(side)) is not None
        and abs(rate - before) > NOTABLE * before
    }
    yield from _largest({" ".join(key): rates for key, rates in moved.items()}, now.backend)
    yield from _pairs(then, now, {node for node, _ in moved})


def _largest(moved: dict[str, tuple[float, float]], backend: str) -> Iterator[list[str]]:
    order = sorted(moved, key=lambda what: min(moved[what]) / max(moved[what]))
    yield from (_row(what, *moved[what], backend) for what in order[:_MOST_NODES])
    if len(moved) > _MOST_NODES:
        yield [f"... and {len(moved) - _MOST_NODES} smaller changes", "", "", ""]


def _pairs(then: Digest, now: Digest, moved_nodes: set[str]) -> Iterator[list[str]]:
    """Compare the pairs across either run's slow group, then those that no group or node accounts for."""
    old, new = (
        {(source, target): rate for source, own in run.pairs.items() for target, rate in own.items()}
        for run in (then, now)
    )
    group = set(now.group or then.group)
    across = [
        [rate for pair, rate in run.items() if len(group.intersection(pair)) == 1] for run in (old, new)
    ]
    if all(across):
        what = f"pairs between {fold(sorted(group))} and the rest"
        yield _row(what, median(across[0]), median(across[1]), now.backend)
    arrow = " -> " if now.backend == "tcp" else " <-> "
    moved = {
        arrow.join(pair): (old[pair], rate)
        for pair, rate in new.items()
        if pair in old and moved_nodes.isdisjoint(pair) and len(group.intersection(pair)) != 1
        if abs(rate - old[pair]) > _NOTABLE_FOR_A_PAIR * old[pair]
    }
    yield from _largest(moved, now.backend)


def _round_trips(then: Digest, now: Digest) -> Iterator[list[str]]:
    for node, seconds in now.round_trips.items():
        before = then.round_trips.get(node, seconds)
        if abs(seconds - before) > max(_NOTABLE_SECONDS, min(seconds, before)):
            yield [f"round trip to {node}", milliseconds(before), milliseconds(seconds), ""]


def _changes(then: Digest, now: Digest) -> Iterator[list[str]]:
    changes: dict[tuple[str, str, str], list[str]] = {}
    for node, setup in now.setup.items():
        before = then.setup.get(node, setup)
        for name in {**before, **setup}:
            unknowable = name in before and name in setup and HIDDEN in (before[name], setup[name])
            only_in_one = name not in before or name not in setup
            unrecorded = only_in_one and name.startswith((*_NEWER, "GPUs in use"))
            if before.get(name) != setup.get(name) and not (unknowable or unrecorded):
                changes.setdefault((name, before.get(name, "-"), setup.get(name, "-")), []).append(node)
    for (name, old, new), nodes in changes.items():
        yield [f"{name} on {fold(nodes)}", old, new, ""]


def judge(snapshot: Snapshot) -> Iterator[Result]:
    """Tabulate the rates and the set-up that changed since the earlier run. Either may be a `check`."""
    then = snapshot.earlier or (snapshot.bench.earlier if snapshot.bench else None)
    if then is None:
        return
    now = digest(snapshot)
    rows = [*_round_trips(then, now), *_changes(then, now)]
    if not (then.rates and now.rates):
        if then.rates or now.rates:
            yield NotChecked("bandwidth against the earlier run", "only one of the two measured it")
    elif then.backend == now.backend:
        rows[:0] = _rates(then, now)
    else:
        why = f"that run measured {_NAMES[then.backend]}, and this one {_NAMES[now.backend]}"
        yield NotChecked("bandwidth against the earlier run", why)
    if rows:
        yield Table(f"Since {then.taken or 'the earlier run'}", ["what", "then", "now", "change"], rows)
    else:
        yield f"No version, link or variable has changed since {then.taken or 'the earlier run'}."
    new = [node for node in now.setup if node not in then.setup]
    if new or then.size != now.size:
        joined = f" It did not include {fold(new)}." if new else ""
        yield f"The earlier run had {count(then.size, 'node')}, and this one has {now.size}.{joined}"
