"""The status that NCCL's RAS service reports (`ncclras`, or `STATUS` on its port), as text or JSON."""

import contextlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Evidence
from ringdoctor.model.job import RasProcess, RasStatus, Tally
from ringdoctor.model.names import rank_list

_OPERATION = re.compile(r"different (\w{1,30}) operation counts")
_LAUNCHED = re.compile(
    r"(?:(\d{1,7}) ranks have|Rank \d{1,7} has) (?:launched up to operation (\d{1,20})|not la)"
)
_MEMBER = re.compile(r"(?:Rank (\d{1,7}) .{0,120}? process|Process) (\d{1,8}) on node (\S{1,80})")
_MISSING = re.compile(r"Missing communicator data from|considered dead")


def looks_like_json(start: bytes) -> bool:
    return start.lstrip()[:1] == b"{" and b'"communicators_count"' in start[:1000]


def read_status(text: str, file: str | None = None) -> RasStatus:
    """Read an answer of RAS in either form. `file` names it in evidence and errors."""
    if looks_like_json(text[:1000].encode(errors="replace")):
        try:
            return _from_json(json.JSONDecoder().raw_decode(text.lstrip())[0], file)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{file or 'RAS status'}: not readable as RAS's JSON: {error}") from None
    lines = enumerate(text.splitlines(), 1)
    return from_lines(Evidence(line.strip()[:400], file=file, line=at) for at, line in lines)


def from_lines(lines: Iterable[Evidence]) -> RasStatus:
    """Read the text form, whose lines may have been picked out of a log."""
    status = RasStatus()
    tallies: list[Tally] = []
    members: list[RasProcess] = []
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
            members.append(RasProcess(int(member[1]) if member[1] else None, member[3], int(member[2])))
        status.evidence.append(line)
    status.mismatches = [(name, groups) for name, groups in status.mismatches if len(groups) > 1]
    return status


def _from_json(content: Any, file: str | None) -> RasStatus:
    def process(rank: Any) -> RasProcess:
        return RasProcess(int(rank["rank"]), str(rank["host"]), int(rank["pid"]))

    status = RasStatus()
    for communicator in content["communicators"]:
        status.missing += map(process, communicator.get("missing_ranks", []))
        counts: dict[str, dict[int, list[RasProcess]]] = defaultdict(lambda: defaultdict(list))
        for rank in communicator["ranks"]:
            for name, launched in rank["collective_counts"].items():
                counts[name][int(launched)].append(process(rank))
        for name, groups in counts.items():
            if len(groups) > 1:
                status.mismatches.append((name, [Tally(n, len(ranks), ranks) for n, ranks in groups.items()]))
                for launched, ranks in groups.items():
                    status.evidence.append(Evidence(f"{_ranks_of(ranks)}\t{launched} {name}", file=file))
    status.incomplete = bool(status.missing)
    status.evidence += [
        Evidence(f"no answer from {_ranks_of([one])}", file=file) for one in status.missing[:8]
    ]
    return status


def launched_by_process(text: str) -> Counter[tuple[str, int]]:
    """Return how many collectives each process has launched in all, by address and pid. Only JSON tells."""
    launched: Counter[tuple[str, int]] = Counter()
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        for communicator in json.JSONDecoder().raw_decode(text.lstrip())[0]["communicators"]:
            for rank in communicator["ranks"]:
                launched[str(rank["host"]), int(rank["pid"])] += sum(rank["collective_counts"].values())
    return launched


def _ranks_of(processes: list[RasProcess]) -> str:
    return rank_list(process.rank for process in processes if process.rank is not None)
