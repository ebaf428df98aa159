"""`ringdoctor.bench()`."""

import os
from collections.abc import Sequence
from typing import Any

from ringdoctor.api.check import open_session, reported, split_options
from ringdoctor.connectors.target import Target
from ringdoctor.model import storage
from ringdoctor.model.bench import KINDS, Bench, Digest, Kind, Options
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report
from ringdoctor.model.names import listing
from ringdoctor.model.snapshot import Request, Snapshot
from ringdoctor.model.units import parse_size, size_text
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.rules.perf.compare import digest
from ringdoctor.survey.bench.rounds import benchmark
from ringdoctor.survey.session import Progress

Path = str | os.PathLike[str]

_SIZES = (4, 64 << 30)
_SECONDS = {"seconds": (0.1, 60), "tune_seconds": (1, 86_400)}
_SMALLEST_MAXIMUM = 1 << 20


def bench(
    hosts: str | Sequence[str] | None = None,
    *,
    compare: Path | None = None,
    save: Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Measure bandwidth, compare it with what the links should give, and find slow nodes and links.

    `options` are those of `check`, and `ops`, `min_size`, `max_size`, `seconds`, `all_pairs`, `tune` and
    `tune_seconds`. `compare` is the snapshot of an earlier run. `report.exclude` lists the slow nodes.
    """
    own = read_options(**{name: options.pop(name, None) for name in Options.__struct_fields__})

    def work(target: Target, request: Request) -> Report:
        if save is not None:
            storage.require_writable(save)
        snapshot = measure(target, request, own, compare, progress)
        if save is not None:
            storage.save(snapshot, save)
        return diagnose(snapshot)

    return reported(*split_options(hosts=hosts, **options), work)


def measure(
    target: Target, request: Request, options: Options, compare: Path | None, progress: Progress | None = None
) -> Snapshot:
    earlier = load_digest(compare) if compare is not None else None
    with open_session(target, request, progress) as session:
        snapshot = benchmark(session, request, options)
    if earlier:
        attach(snapshot, earlier)
    return snapshot


def load_comparison(path: Path, earlier: Path) -> Report:
    """The report of one saved run, with what changed since another."""
    snapshot = storage.load(path)
    _bench_of(snapshot, path)
    attach(snapshot, load_digest(earlier))
    return diagnose(snapshot)


def load_digest(path: Path) -> Digest:
    snapshot = storage.load(path)
    return digest(snapshot, _bench_of(snapshot, path))


def _bench_of(snapshot: Snapshot, path: Path) -> Bench:
    if snapshot.bench is None or not snapshot.bench.ranks:
        raise InputError(
            f"{path} holds no bandwidth to compare with. `ringdoctor bench --save FILE` writes it."
        )
    return snapshot.bench


def attach(snapshot: Snapshot, earlier: Digest) -> None:
    """Nodes that have left the cluster are dropped, because `--redact` would not know their names."""
    if snapshot.bench:
        earlier.rates = {node: rates for node, rates in earlier.rates.items() if node in snapshot.facts}
        earlier.setup = {node: setup for node, setup in earlier.setup.items() if node in snapshot.facts}
        snapshot.bench.earlier = earlier


def read_options(**given: Any) -> Options:
    """An option that is None has its default."""
    values = {name: value for name, value in given.items() if value is not None}
    if "ops" in values:
        values["ops"] = _kinds(values["ops"])
    for name in values.keys() & {"min_size", "max_size"}:
        values[name] = parse_size(values[name])
        least = _SMALLEST_MAXIMUM if name == "max_size" else _SIZES[0]
        if not least <= values[name] <= _SIZES[1]:
            raise InputError(f"{_flag(name)} must be from {size_text(least)} to {size_text(_SIZES[1])}")
    for name in values.keys() & _SECONDS.keys():
        low, high = _SECONDS[name]
        if not (isinstance(values[name], int | float) and low <= values[name] <= high):
            raise InputError(f"{_flag(name)} must be from {low} to {high:,}, not {values[name]!r}")
    if "tune_seconds" in values:
        values["tune"] = True
    options = Options(**values)
    if options.min_size > options.max_size:
        raise InputError(
            f"--min-size ({size_text(options.min_size)}) is above --max-size ({size_text(options.max_size)})"
        )
    return options


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _kinds(ops: str | Sequence[str]) -> tuple[Kind, ...]:
    """Also as nccl-tests and torch spell them: all_reduce, allreduce, alltoall."""
    known = {kind.replace("-", ""): kind for kind in KINDS}
    words = [word.strip() for word in (ops if isinstance(ops, str) else ",".join(ops)).split(",")]
    chosen = set()
    for word in [word for word in words if word] or [""]:
        if (kind := known.get(word.lower().replace("-", "").replace("_", ""))) is None:
            raise InputError(f"{word!r} is not a collective. There are {listing(KINDS, 5)}.")
        chosen.add(kind)
    return tuple(kind for kind in KINDS if kind in chosen)
