"""Which rank is missing from which collective, or called a different one, by the Flight Recorder."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.job import Dump
from ringdoctor.model.names import rank_list
from ringdoctor.rules.job.late import Disagreement, behind


def analyse(dumps: Iterable[Dump], hosts: Mapping[int, str] | None = None) -> list[Finding]:
    """Name the ranks that are missing from a collective or called another, in at most one finding.

    `hosts` gives each rank's node.
    """
    by_rank = {dump.rank: dump for dump in dumps}
    split = first_split(by_rank.values())
    return [_finding(split, by_rank, hosts or {})] if split else []


def first_split(dumps: Iterable[Dump]) -> "Split | None":
    """Return the collective at which the ranks part, of all their process groups."""
    by_rank = {dump.rank: dump for dump in dumps}
    groups: dict[str, set[int]] = defaultdict(set)
    for dump in by_rank.values():
        for name in dump.calls:
            groups[name].update([dump.rank], dump.members.get(name, ()))
    splits = [split for name, ranks in groups.items() if (split := _split_in(name, ranks, by_rank))]
    # A rank that waits in one group is late for the next. The cause is one that waits nowhere.
    waiting = {rank for split in splits for rank in split.present}
    return min(splits, key=lambda s: (not s.differ, set(s.odd) <= waiting, s.silent), default=None)


def describe(dumps: list[Dump]) -> str:
    """Describe the dumps in a sentence, for where they show no difference between ranks."""
    told = f"The Flight Recorder dumps of {rank_list(dump.rank for dump in dumps)} show the same collectives"
    open_calls = (
        (n, call)
        for dump in dumps
        for made in dump.calls.values()
        for n, call in made.items()
        if call.state == "open"
    )
    if stuck := min(open_calls, default=None):
        return (
            f"{told}. Number {stuck[0]}, {stuck[1]}, was entered and never ended: suspect the network or a "
            "GPU."
        )
    return f"{told}, and none is unfinished."


class Split(NamedTuple):
    """The first collective of a group at which its ranks part: they `differ`, are `silent`, or are late."""

    group: str
    number: int
    present: list[int]
    odd: list[int]
    differ: bool = False
    silent: bool = False


def _split_in(group: str, ranks: set[int], dumps: dict[int, Dump]) -> Split | None:
    calls = {rank: dumps[rank].calls.get(group, {}) for rank in sorted(ranks) if rank in dumps}
    newest = {rank: max(made, default=0) for rank, made in calls.items()}
    waiting = any(call.state != "completed" for made in calls.values() for call in made.values())
    for number in sorted({number for made in calls.values() for number in made}):
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for rank, made in calls.items():
            if number in made:
                alike[made[number].signature].append(rank)
        sides = Disagreement(reversed(alike.values()), size=len)  # in a tie, the lowest rank is right
        if sides.odd:
            odd = sorted(rank for few in sides.odd for rank in few)
            return Split(group, number, sides.usual, odd, differ=True)
        late = [rank for rank in behind(newest, number) if calls[rank] or _idle(dumps[rank])]
        if late and waiting:  # where nobody waits, the dumps were only taken at different times
            return Split(group, number, sides.usual, late)
    stuck = [number for made in calls.values() for number, call in made.items() if call.state == "open"]
    silent = sorted(ranks - dumps.keys())
    if stuck and silent and len(silent) < max(2, len(calls)):
        present = [rank for rank, made in calls.items() if min(stuck) in made]
        return Split(group, min(stuck), present, silent, silent=True)
    return None


def _idle(dump: Dump) -> bool:
    """Say whether a group's absence from the dump is real. In a full buffer it may have been overwritten."""
    return all(min(made) <= 1 for made in dump.calls.values())


def _finding(split: Split, dumps: dict[int, Dump], hosts: Mapping[int, str]) -> Finding:
    def record(rank: int, number: int) -> Evidence:
        call = dumps[rank].calls.get(split.group, {}).get(number)
        return Evidence(
            f"rank {rank}\t" + (f"#{number} {call}" if call else "no call"), hosts.get(rank), dumps[rank].file
        )

    usual = dumps[split.present[0]].calls[split.group][split.number]
    odd, where = rank_list(split.odd), f"collective {split.number} of process group {split.group}"
    evidence = [record(split.present[0], split.number)]
    fix = f"Find what {odd} did after the last call shown. Every rank must make the same calls in order."
    if split.differ:
        other = dumps[split.odd[0]].calls[split.group][split.number]
        summary = f"In {where}, {odd} called {other}, while {rank_list(split.present)} called {usual}."
        evidence += [record(rank, split.number) for rank in split.odd[:8]]
        fix = "Make every rank take the same branch there, with tensors of the same shape and type."
    elif split.silent:
        summary = (
            f"{where.capitalize()} ({usual}) never ended, and {odd} wrote no dump: dead, frozen or not "
            "collected."
        )
        fix = f"Read the last lines from {odd}, and the kernel's log there. If a dump exists, add it."
    else:
        summary = (
            f"{odd.capitalize()} never called {where} ({usual}), which {rank_list(split.present)} entered."
        )
        last = {rank: max(dumps[rank].calls.get(split.group, {}), default=0) for rank in split.odd[:8]}
        evidence += [record(rank, number) for rank, number in last.items()]
    return Finding(
        id="job.rank-failed" if split.silent else "job.collective-mismatch",
        severity="error",
        nodes=list(dict.fromkeys(hosts[rank] for rank in split.odd if rank in hosts)),
        summary=summary,
        evidence=evidence,
        fix=fix,
    )
