"""What `bench --gpus` found: GPUs that compute wrongly, crash, or are slower than others of their model."""

from collections.abc import Callable, Iterator
from statistics import median_high

from ringdoctor.causes import advice
from ringdoctor.model.findings import Claim, Evidence, Finding, NotChecked, Table
from ringdoctor.model.gpu_bench import GpuTest, Test
from ringdoctor.model.names import count, fold, group, listing
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.model.units import figure, rate_text, size_text
from ringdoctor.nccl import devices
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.gpu.comparison import (
    NAMES,
    THROTTLES,
    Comparison,
    broken_peer,
    corruptions,
    crashes,
    is_crash,
    symptoms,
)

_MOST_EVIDENCE, _MOST_ROWS = 12, 16
Said = dict[tuple[str, int], list[str]]
"""What is said of each GPU, by node and index."""


def speed_text(test: Test, rate: float) -> str:
    return f"{figure(rate / 1e12)} TFLOP/s" if test == "matrix" else rate_text(rate)


def circumstances(result: GpuTest, test: Test) -> str:
    """Return the readings that may explain why a GPU was slow in this test."""
    load, said = result.load, []
    if (load.processes or 0) > 1:
        said.append("shared with another process")
    if test == "host" and load.lanes and load.generation:
        said.append(f"PCIe {load.generation}.0 x{load.lanes}")
    if test == "peer":
        said.append(f"to GPU {result.peer}")
    if test == "matrix":
        if load.clock:
            said.append(f"{load.clock} MHz")
        if load.temperature:
            said.append(f"{load.temperature} C")
        if load.power and load.power_limit:
            said.append(f"{load.power / 1000:.0f} of {load.power_limit / 1000:.0f} W")
        if reasons := [THROTTLES.get(name, name) for name, share in load.throttled.items() if share >= 0.5]:
            said.append(f"held back by {listing(reasons)}")
    return ", ".join(said)


def evidence(said: Said) -> list[Evidence]:
    found = [
        Evidence(f"GPU {index}\t{text}".rstrip(), node) for (node, index), own in said.items() for text in own
    ]
    if len(found) > _MOST_EVIDENCE:
        found[_MOST_EVIDENCE:] = [Evidence(f"and {len(found) - _MOST_EVIDENCE:,} more")]
    return found


def nodes_of(said: Said) -> list[str]:
    return list(dict.fromkeys(node for node, _ in said))


def _say(results: list[GpuTest], describe: Callable[[GpuTest], list[str]]) -> Said:
    """Describe each GPU by the first of its results of which there is something to say."""
    said: Said = {}
    for result in results:
        if texts := describe(result):
            said.setdefault((result.node, result.index), texts)
    return said


def _confirmed(results: list[GpuTest], describe: Callable[[GpuTest], list[str]]) -> Said:
    first = _say([result for result in results if not result.again], describe)
    again = _say([result for result in results if result.again], describe)
    return {gpu: texts for gpu, texts in again.items() if gpu in first}


@rule
def under_load(context: RuleContext) -> Iterator[Result]:
    """Report GPUs that gave wrong results, crashed twice, or were throttled by their hardware."""
    tests = context.snapshot.gpu_tests or []
    soaked = [result for interval in context.snapshot.soak for result in interval.gpus]
    yield from _failures(tests + soaked)
    broken = {**_confirmed(tests, crashes), **_say(soaked, crashes), **_say(tests + soaked, corruptions)}
    ailing = {gpu: texts for gpu, texts in _say(tests + soaked, symptoms).items() if gpu not in broken}
    for said in filter(None, (broken, ailing)):
        nodes = nodes_of(said)
        yield Finding(
            id="gpu.hardware",
            severity="error" if said is broken else "warning",
            nodes=nodes,
            summary="GPUs give wrong results or crash under load. A job on them can be silently corrupted."
            if said is broken
            else "GPUs report hardware faults under load. A job on them can crash, or run slowly.",
            evidence=evidence(said),
            fix=advice.gpu.hardware(context.platform(nodes[0]), nodes),
        )
    cut_off = _say(tests, lambda result: list(filter(None, [broken_peer(result)])))
    if cut_off := {gpu: texts for gpu, texts in cut_off.items() if gpu[0] not in nodes_of(broken)}:
        yield Finding(
            id="gpu.p2p",
            severity="error",
            nodes=nodes_of(cut_off),
            summary="Direct copies between these GPUs hang or change the data.",
            evidence=evidence(cut_off),
            fix=advice.fix("gpu.p2p", context.platform(nodes_of(cut_off)[0])),
        )


@rule
def slow_gpus(context: RuleContext) -> Iterator[Result]:
    """Report GPUs that were slower than the others of their model in the same test, twice."""
    tests = context.snapshot.gpu_tests
    if not tests:
        return
    comparison = Comparison(context.snapshot, tests)
    first = {
        (t.node, t.index): {each.test for each in comparison.shortfalls(t)} for t in tests if not t.again
    }

    def describe(result: GpuTest) -> list[str]:
        return [
            f"{NAMES[test]}\t{speed_text(test, rate)}, against {speed_text(test, typical)}\t"
            + circumstances(result, test)
            for test, rate, typical in comparison.shortfalls(result)
            if test in first.get((result.node, result.index), ())
        ]

    slow = _say([result for result in tests if result.again], describe)
    if slow:
        yield Finding(
            id="perf.slow-gpu",
            severity="warning",
            nodes=nodes_of(slow),
            summary=f"{count(len(slow), 'GPU')} fell short of the others of the same model, twice. "
            "Every step of a job waits for its slowest GPU.",
            evidence=evidence(slow),
            fix=advice.gpu.slow(nodes_of(slow)),
        )
    if cleared := [gpu for gpu, short in first.items() if short and gpu not in slow]:
        names = listing(f"GPU {index} on {node}" for node, index in cleared)
        yield f"Slow in the first round only, so not accused: {names}."
    yield from _figures([result for result in tests if not result.again], comparison)


def _figures(tests: list[GpuTest], comparison: Comparison) -> Iterator[Result]:
    measured = [result for result in tests if result.rates]
    if measured:
        yield _table(measured, comparison)
        yield (
            f"Tested {count(len(measured), 'GPU')}: "
            f"{count(sum(result.compared for result in measured), 'matrix product')} compared bit for bit, "
            f"and patterns in {size_text(sum(result.tested for result in measured))} of memory."
        )
    if alone := {comparison.model(result) for result in measured if comparison.is_alone(result)}:
        yield NotChecked(
            f"the speed of {listing(sorted(alone))}", "there is no second GPU to compare it with"
        )


def _failures(tests: list[GpuTest]) -> Iterator[NotChecked]:
    failures: dict[tuple[str, str], list[str]] = {}
    for result in tests:
        for step, why in result.failed.items():
            if not is_crash(why):
                failures.setdefault((NAMES[step], why), []).append(result.node)
    for (name, why), nodes in failures.items():
        yield NotChecked(f"{name} on {fold(set(nodes))}", why)


def _table(tests: list[GpuTest], comparison: Comparison) -> Table:
    """One row for each GPU, or where they are many, each model's lowest and median figures."""

    def cells(results: list[GpuTest], pick: Callable[[list[float]], float]) -> list[str]:
        columns: list[tuple[list[float | None], float]] = [
            ([result.rates.get("matrix") for result in results], 1e12),
            ([result.rates.get("memory") for result in results], 1e9),
            ([result.rates.get("host") for result in results], 1e9),
            ([result.rates.get("peer") for result in results], 1e9),
            ([result.load.clock for result in results], 1),
            ([result.load.temperature for result in results], 1),
            ([result.load.power for result in results], 1000),
        ]
        return [figure(pick(list(filter(None, own))) / unit) if any(own) else "-" for own, unit in columns]

    if len(tests) <= _MOST_ROWS:
        rows = [[f"{t.node} GPU {t.index}", comparison.model(t), *cells([t], min)] for t in tests]
    else:
        rows = []
        for model in dict.fromkeys(map(comparison.model, tests)):
            own = [result for result in tests if comparison.model(result) == model]
            rows.append([f"lowest of {len(own):,}", model, *cells(own, min)])
            rows.append([f"median of {len(own):,}", model, *cells(own, median_high)])
    title = "GPUs under load (FP16 matrix products in TFLOP/s; copies in GB/s)"
    return Table(title, ["GPU", "model", "matrix", "memory", "host", "peer", "MHz", "C", "W"], rows)


def claim(snapshot: Snapshot) -> Claim:
    """Return whether every GPU that the job sees has had its products and its memory tested."""
    tested = {(t.node, t.index) for t in snapshot.gpu_tests or [] if {"matrix", "memory"} <= t.rates.keys()}
    if not tested:
        return Claim("the GPUs", "No GPU was tested in full.")

    def is_covered(node: str) -> bool:
        gpus = devices.visible(snapshot.facts[node])[: devices.ranks_on(snapshot, node)]
        return bool(gpus) and all((node, gpu.index) in tested for gpu in gpus)

    left_out = group(snapshot.alive, is_covered).get(False)
    return Claim("the GPUs", f"Not every GPU on {fold(left_out)} was tested." if left_out else None)
