"""What changed while `bench --soak` kept the load on."""

from collections.abc import Hashable, Iterator, Mapping
from statistics import median, median_high
from typing import NamedTuple, TypeVar

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding, Table
from ringdoctor.model.gpu_bench import Interval
from ringdoctor.model.names import count
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.model.units import figure, rate_text
from ringdoctor.rules.context import Result
from ringdoctor.rules.gpu.comparison import SLOW_BELOW
from ringdoctor.rules.gpu.tested import circumstances, evidence, nodes_of, speed_text
from ringdoctor.rules.perf.localise import SLOW

Key = TypeVar("Key", bound=Hashable)
_EDGE = 3
"""So many intervals at each end are compared."""
_MOST_ROWS = 6


class Trend(NamedTuple):
    """Gives the median rate at the start of a soak, and the best at its end."""

    start: float
    end: float

    @property
    def kept(self) -> float:
        return self.end / self.start


def judge(snapshot: Snapshot) -> Iterator[Result]:
    """Report the GPUs and nodes that lost more of their speed than the others, and transfers that failed."""
    if not snapshot.soak:
        return
    backend = snapshot.bench.backend if snapshot.bench else "tcp"
    yield from _gpus(snapshot.soak)
    yield from _links(snapshot.soak, backend)
    yield _table(snapshot.soak, backend)


def _trends(series: Mapping[Key, list[float]]) -> dict[Key, Trend]:
    found = {
        key: Trend(median(rates[:_EDGE]), max(rates[-_EDGE:]))
        for key, rates in series.items()
        if len(rates) >= 2 * _EDGE
    }
    return {key: trend for key, trend in found.items() if trend.start}


def _fallen(trends: Mapping[Key, Trend], share: float) -> dict[Key, Trend]:
    """What all lose alike, as GPUs do when they warm up, is no fault of one."""
    usual = min(1.0, median_high(trend.kept for trend in trends.values())) if len(trends) > 1 else 1.0
    return {key: trend for key, trend in trends.items() if trend.kept < share * usual}


def _overall(what: str, trends: Mapping[Key, Trend]) -> Iterator[str]:
    if trends:
        kept = median_high(trend.kept for trend in trends.values())
        yield f"At the end of the soak the typical {what} had {kept:.0%} of its first speed."


def _gpus(intervals: list[Interval]) -> Iterator[Result]:
    results = [result for interval in intervals for result in interval.gpus if "matrix" in result.rates]
    last = {(result.node, result.index): result for result in results}
    series: dict[tuple[str, int], list[float]] = {}
    for result in results:
        series.setdefault((result.node, result.index), []).append(result.rates["matrix"])
    trends = _trends(series)
    said = {
        gpu: [
            f"from {speed_text('matrix', start)} to {speed_text('matrix', end)}\t"
            + circumstances(last[gpu], "matrix")
        ]
        for gpu, (start, end) in _fallen(trends, SLOW_BELOW["matrix"]).items()
    }
    if said:
        yield Finding(
            id="perf.slow-gpu",
            severity="warning",
            nodes=nodes_of(said),
            summary=f"{count(len(said), 'GPU')} slowed down during {intervals[-1].end:.0f} s under load.",
            evidence=evidence(said),
            fix=advice.gpu.slow(nodes_of(said)),
        )
    yield from _overall("GPU", trends)


def _links(intervals: list[Interval], backend: str) -> Iterator[Result]:
    """Partners change with each interval, so only a node at fault is slow in all of the last ones."""
    series: dict[tuple[str, str], list[float]] = {}
    for interval in intervals:
        best: dict[tuple[str, str], float] = {}
        for transfer in (each for each in interval.transfers if not each.error and not each.host_bound):
            sides = ("sends", "receives") if backend == "tcp" else ("exchanges", "exchanges")
            for key in zip((transfer.source, transfer.target), sides, strict=True):
                best[key] = max(best.get(key, 0), transfer.rate)
        for key, rate in best.items():
            series.setdefault(key, []).append(rate)
    trends = _trends(series)
    if fallen := _fallen(trends, SLOW):
        yield Finding(
            id="perf.slow-node",
            severity="warning",
            nodes=list(dict.fromkeys(node for node, _ in fallen)),
            summary=f"The network of these nodes slowed down during {intervals[-1].end:.0f} s under load.",
            evidence=[
                Evidence(
                    f"{side}\t{rate_text(end, backend)}, from {rate_text(start, backend)} at first", node
                )
                for (node, side), (start, end) in list(fallen.items())[:_MOST_ROWS]
            ],
            fix=advice.link.FADING,
        )
    if failed := [(part.end, each) for part in intervals for each in part.transfers if each.error]:
        ends = [{each.source, each.target} for _, each in failed]
        yield Finding(
            id="perf.slow-link",
            severity="warning",
            nodes=sorted(set.intersection(*ends) or set.union(*ends)),
            summary=f"{count(len(failed), 'transfer')} failed under lasting load.",
            evidence=[
                Evidence(f"by {end:.0f} s\t{each.source} to {each.target}\t{each.error}")
                for end, each in failed[:_MOST_ROWS]
            ],
            fix=advice.link.FADING,
        )
    yield from _overall("link", trends)


def _table(intervals: list[Interval], backend: str) -> Table:
    rows = []
    for interval in intervals:
        products = [result.rates["matrix"] / 1e12 for result in interval.gpus if "matrix" in result.rates]
        degrees = [result.load.temperature for result in interval.gpus if result.load.temperature]
        rates = [transfer.rate for transfer in interval.transfers]
        rows.append(
            [
                f"{interval.end:g} s",
                *(figure(pick(products)) if products else "-" for pick in (min, median)),
                f"{max(degrees)} C" if degrees else "-",
                *(rate_text(pick(rates), backend) if rates else "-" for pick in (min, median)),
            ]
        )
    columns = ["until", "slowest GPU", "median GPU", "hottest GPU", "slowest link", "median link"]
    return Table("Under lasting load (GPUs in TFLOP/s)", columns, rows)
