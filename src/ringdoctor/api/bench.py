"""`ringdoctor.bench()`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from ringdoctor.api.check import examine, open_session
from ringdoctor.connectors.target import Target
from ringdoctor.model import storage
from ringdoctor.model.bench import KINDS, Digest, Kind, Options
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report
from ringdoctor.model.names import listing
from ringdoctor.model.snapshot import Request, Snapshot
from ringdoctor.model.units import parse_size, size_text
from ringdoctor.options.bench import BenchOptions, MeasureOptions
from ringdoctor.options.declare import Unpack, part, validate
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.rules.perf.compare import digest
from ringdoctor.survey.bench.rounds import benchmark
from ringdoctor.survey.session import Progress

Path = str | os.PathLike[str]


def bench(
    hosts: str | Sequence[str] | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[BenchOptions],
) -> Report:
    """Measure bandwidth, compare it with what the links should give, and find slow nodes and links.

    `hosts` and `progress` are as for `check`. `report.exclude` lists the slow nodes.
    """
    options = validate(BenchOptions, options)
    own, compare = read_options(**part(MeasureOptions, options)), options["compare"]
    return examine(hosts, options, lambda target, request: measure(target, request, own, compare, progress))


def measure(
    target: Target, request: Request, options: Options, compare: Path | None, progress: Progress | None = None
) -> Snapshot:
    """Benchmark the target's nodes. `compare` is the snapshot of an earlier run."""
    earlier = load_digest(compare) if compare is not None else None
    with open_session(target, request, progress) as session:
        snapshot = benchmark(session, request, options)
    if earlier:
        attach(snapshot, earlier)
    return snapshot


def load_comparison(path: Path, earlier: Path) -> Report:
    """Return the report of one saved run, with what changed since another."""
    snapshot = storage.load(path)
    attach(snapshot, load_digest(earlier))
    return diagnose(snapshot)


def load_digest(path: Path) -> Digest:
    return digest(storage.load(path))


def attach(snapshot: Snapshot, earlier: Digest) -> None:
    """Add an earlier run to the snapshot.

    Nodes that have left the cluster are dropped, because `--redact` would not know their names.
    """
    known = snapshot.facts
    earlier.rates = {node: rates for node, rates in earlier.rates.items() if node in known}
    earlier.setup = {node: setup for node, setup in earlier.setup.items() if node in known}
    earlier.round_trips = {node: seconds for node, seconds in earlier.round_trips.items() if node in known}
    earlier.group = [node for node in earlier.group if node in known]
    earlier.pairs = {
        source: {target: rate for target, rate in own.items() if target in known}
        for source, own in earlier.pairs.items()
        if source in known
    }
    snapshot.earlier = earlier


def read_options(**given: Unpack[MeasureOptions]) -> Options:
    """Return the options in the form that the snapshot keeps."""
    given = validate(MeasureOptions, given)
    values: dict[str, Any] = {
        name: value
        for name, value in given.items()
        if name in Options.__struct_fields__ and value is not None
    }
    values["ops"] = KINDS if given["ops"] is None else _kinds(given["ops"])
    values["min_size"], values["max_size"] = parse_size(given["min_size"]), parse_size(given["max_size"])
    values["tune"] = given["tune"] or given["tune_seconds"] is not None
    options = Options(**values)
    if options.gpus and not options.soak and (options.tune or options.all_pairs):
        raise InputError("--gpus measures no network, so --tune and --all-pairs need a run of their own")
    if options.min_size > options.max_size:
        raise InputError(
            f"--min-size ({size_text(options.min_size)}) is above --max-size ({size_text(options.max_size)})"
        )
    return options


def _kinds(ops: str | Iterable[str]) -> tuple[Kind, ...]:
    """Return the named collectives. nccl-tests' and torch's spellings count too: all_reduce, alltoall."""
    known = {kind.replace("-", ""): kind for kind in KINDS}
    words = [word.strip() for word in (ops if isinstance(ops, str) else ",".join(ops)).split(",")]
    chosen = set()
    for word in [word for word in words if word] or [""]:
        if (kind := known.get(word.lower().replace("-", "").replace("_", ""))) is None:
            raise InputError(f"{word!r} is not a collective. There are {listing(KINDS, 5)}.")
        chosen.add(kind)
    return tuple(kind for kind in KINDS if kind in chosen)
