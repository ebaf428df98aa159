"""The status that NCCL's RAS service reports (`ncclras`, or `STATUS` on its port), as text or JSON."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from ringdoctor.logs.wording import rank_list, sentence
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import count

_OPERATION = re.compile(r"different (\w{1,30}) operation counts")
_LAUNCHED = re.compile(
    r"(?:(\d{1,7}) ranks have|Rank \d{1,7} has) (?:launched up to operation (\d{1,20})|not la)"
)
_MEMBER = re.compile(r"(?:Rank (\d{1,7}) .{0,120}? process|Process) (\d{1,8}) on node (\S{1,80})")
_MISSING = re.compile(r"Missing communicator data from|considered dead")


class Process(NamedTuple):
    rank: int | None
    node: str
    """An address: RAS knows no host names."""
    pid: int


class Tally(Struct):
    """The ranks that have launched the same number of operations. RAS lists only small groups."""

    launched: int
    size: int
    members: list[Process] = []


class Status(Struct):
    mismatches: list[tuple[str, list[Tally]]] = []
    """For each communicator and operation on which ranks disagree, the operation's name and the groups."""
    missing: list[Process] = []
    """Processes that are dead or did not answer."""
    incomplete: bool = False
    evidence: list[Evidence] = []


def looks_like_json(start: bytes) -> bool:
    return start.lstrip()[:1] == b"{" and b'"communicators_count"' in start[:1000]


def read_status(text: str, file: str | None = None) -> Status:
    if looks_like_json(text[:1000].encode(errors="replace")):
        try:
            return _from_json(json.JSONDecoder().raw_decode(text.lstrip())[0], file)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{file or 'RAS status'}: not readable as RAS's JSON: {error}") from None
    lines = enumerate(text.splitlines(), 1)
    return from_lines(Evidence(line.strip()[:400], file=file, line=at) for at, line in lines)


def from_lines(lines: Iterable[Evidence]) -> Status:
    status = Status()
    tallies: list[Tally] = []
    members: list[Process] = []
    for line in lines:
        member = _MEMBER.search(line.text)
        if operation := _OPERATION.search(line.text):
            tallies = []
            status.mismatches.append((operation[1], tallies))
        elif launched := _LAUNCHED.search(line.text):
            members = []
            tallies.append(Tally(int(launched[2] or 0), int(launched[1] or 1), members))
        elif _MISSING.search(line.text):
            status.incomplete, members = True, status.missing
        elif not member:
            members = [] if line.text.startswith(("#", "Communicator")) else members
            continue
        if member:
            members.append(Process(int(member[1]) if member[1] else None, member[3], int(member[2])))
        status.evidence.append(line)
    status.mismatches = [(name, groups) for name, groups in status.mismatches if len(groups) > 1]
    return status


def _from_json(content: Any, file: str | None) -> Status:
    def process(rank: Any) -> Process:
        return Process(int(rank["rank"]), str(rank["host"]), int(rank["pid"]))

    status = Status()
    for communicator in content["communicators"]:
        status.missing += map(process, communicator.get("missing_ranks", []))
        counts: dict[str, dict[int, list[Process]]] = defaultdict(lambda: defaultdict(list))
        for rank in communicator["ranks"]:
            for name, launched in rank["collective_counts"].items():
                counts[name][int(launched)].append(process(rank))
        for name, groups in counts.items():
            if len(groups) > 1:
                status.mismatches.append((name, [Tally(n, len(ranks), ranks) for n, ranks in groups.items()]))
                for launched, ranks in groups.items():
                    status.evidence.append(Evidence(f"{_named(ranks)}\t{launched} {name}", file=file))
    status.incomplete = bool(status.missing)
    status.evidence += [Evidence(f"no answer from {_named([one])}", file=file) for one in status.missing[:8]]
    return status


def analyse(status: Status, hosts: Mapping[str, str] | None = None) -> list[Finding]:
    """At most one finding. `hosts` gives the node's name for an address.

    A running job's counts differ for a moment at every step, so ask only about a job that stands still.
    """
    if status.incomplete:
        cause, odd = "job.rank-failed", status.missing
        summary = f"NCCL's RAS service gets no answer from {_named(odd)}: dead or frozen. The others wait."
        fix = "Read the last lines of that process, and the kernel's log on its node."
    elif status.mismatches:
        name, tallies = status.mismatches[0]
        few, *_, most = sorted(tallies, key=lambda tally: (tally.size, tally.launched))
        cause, odd = "job.collective-mismatch", few.members
        summary = (
            f"{sentence(_named(odd, count(few.size, 'rank')))} launched {few.launched:,} {name} operations, "
            f"and {count(most.size, 'other rank')} {most.launched:,}. If that stays so, "
            "the ranks have diverged."
        )
        fix = (
            "See where a rank of each group stands:\n" + f"  py-spy dump --pid {odd[0].pid if odd else 'PID'}"
        )
    else:
        return []
    nodes = list(dict.fromkeys((hosts or {}).get(process.node, process.node) for process in odd))
    evidence = status.evidence[:12]
    return [Finding(id=cause, severity="error", nodes=nodes, summary=summary, evidence=evidence, fix=fix)]


def _named(processes: list[Process], otherwise: str = "some ranks") -> str:
    if ranks := [process.rank for process in processes if process.rank is not None]:
        return rank_list(ranks)
    return f"process {processes[0].pid} on {processes[0].node}" if processes else otherwise
