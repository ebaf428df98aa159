"""What changed since an earlier run."""

from collections.abc import Iterator
from statistics import median_high

from ringdoctor.model.bench import Bench, Digest
from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import NotChecked, Table
from ringdoctor.model.names import count, fold
from ringdoctor.model.secrets import HIDDEN
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.model.units import rate_text, size_text
from ringdoctor.nccl import environment
from ringdoctor.rules.context import Result
from ringdoctor.rules.perf.expect import gpu_models
from ringdoctor.rules.perf.localise import Insides, Localisation

NOTABLE = 0.1
_MOST_NODES = 12
_PER_RUN = ("NCCL_COMM_ID", "NCCL_HOSTID", "NCCL_DEBUG_FILE")
_NAMES = {"tcp": "TCP", "nccl": "NCCL"}


def _setup(facts: Facts, gpus: int, snapshot: Snapshot) -> dict[str, str]:
    software = facts.software
    found = {"NCCL": software.nccl, "torch": software.torch, "CUDA": software.cuda, "kernel": facts.kernel}
    found |= {"driver": facts.gpus.driver if facts.gpus else None, "GPUs in use": str(gpus) if gpus else None}
    for interface in facts.network.interfaces if facts.network else []:
        if interface.physical and interface.running:
            found[interface.name] = f"{interface.speed or '?'} Mbit/s, MTU {interface.mtu}"
    for port in facts.rdma.ports if facts.rdma else []:
        found[port.label] = f"{port.rate or 0:g} Gbit/s" if port.active else port.state
    env = environment.effective(facts, snapshot.request.tuned if not _tuned_here(snapshot) else None)
    found |= {name: env[name] for name in env if name.startswith(("NCCL_", "FI_")) and name not in _PER_RUN}
    return {name: value for name, value in found.items() if value is not None}


def _tuned_here(snapshot: Snapshot) -> bool:
    """Whether this run found the tuned settings. Its figures were then measured without them."""
    return bool(snapshot.bench and snapshot.bench.tuning and snapshot.bench.tuning.kept)


def digest(snapshot: Snapshot, bench: Bench) -> Digest:
    """Reduce a run to what a later one is compared with: its rates, and each node's set-up."""
    rates: dict[str, dict[str, float]] = {node: {} for node in bench.ranks}
    for (node, side), rate in Localisation(bench).best.items():
        rates[node][side] = rate
    for node, rate in Insides(bench, gpu_models(snapshot)).best.items():
        rates[node][f"{bench.options.ops[0]} within it"] = rate
    return Digest(
        snapshot.taken,
        bench.backend,
        len(bench.ranks),
        {sweep.kind: {t.size: sweep.busbw(t) for t in sweep.timings} for sweep in bench.whole},
        rates,
        {node: _setup(snapshot.facts[node], gpus, snapshot) for node, gpus in bench.ranks.items()},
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
    moved = [
        (abs(rate - before) / max(rate, before), f"{node} {side}", before, rate)
        for node, own in now.rates.items()
        for side, rate in own.items()
        if (before := then.rates.get(node, {}).get(side)) is not None
        and abs(rate - before) > NOTABLE * before
    ]
    moved.sort(reverse=True)
    yield from (_row(what, before, rate, now.backend) for _, what, before, rate in moved[:_MOST_NODES])
    if len(moved) > _MOST_NODES:
        yield [f"... and {len(moved) - _MOST_NODES} smaller changes", "", "", ""]


def _changes(then: Digest, now: Digest) -> Iterator[list[str]]:
    changes: dict[tuple[str, str, str], list[str]] = {}
    for node, setup in now.setup.items():
        before = then.setup.get(node, setup)
        for name in {**before, **setup}:
            unknowable = name in before and name in setup and HIDDEN in (before[name], setup[name])
            if before.get(name) != setup.get(name) and not unknowable:
                changes.setdefault((name, before.get(name, "-"), setup.get(name, "-")), []).append(node)
    for (name, old, new), nodes in changes.items():
        yield [f"{name} on {fold(nodes)}", old, new, ""]


def judge(snapshot: Snapshot, bench: Bench) -> Iterator[Result]:
    """Tabulate the rates and the set-up that changed since the earlier run."""
    then = bench.earlier
    if then is None:
        return
    now = digest(snapshot, bench)
    rows = list(_changes(then, now))
    if then.backend == now.backend:
        rows[:0] = _rates(then, now)
    else:
        why = f"that run measured {_NAMES[then.backend]}, and this one {_NAMES[now.backend]}"
        yield NotChecked("bandwidth against the earlier run", why)
    if rows:
        yield Table(f"Since {then.taken or 'the earlier run'}", ["what", "then", "now", "change"], rows)
    new = [node for node in now.setup if node not in then.setup]
    if new or then.size != now.size:
        joined = f" It did not include {fold(new)}." if new else ""
        yield f"The earlier run had {count(then.size, 'node')}, and this one has {now.size}.{joined}"
