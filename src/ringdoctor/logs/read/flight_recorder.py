"""PyTorch's Flight Recorder: which rank is missing from which collective, or called a different one."""

import io
import json
import os
import pickle
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from msgspec import Struct

from ringdoctor.logs.wording import rank_list
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Evidence, Finding

LARGEST_DUMP = 64 << 20
MOST_RECORDS = 200_000
_MOST_RANKS = 1 << 20
_RANK_IN_NAME = re.compile(r"(\d{1,7})(?:\.[A-Za-z]{1,8}){0,2}$")
_KEYS = (b"entries", b"pg_config", b"pg_status")
# In these, sizes differ from rank to rank by design.
_UNEVEN = re.compile(r"all_?to_?all|^scatter|^gather|^all_gather$|^reduce_scatter$|coalesced|barrier")


class Call(NamedTuple):
    name: str
    sizes: str
    dtypes: str
    state: str
    """`completed`, `open`, or `retired`: Gloo does not record whether a call ended well."""
    caller: str

    @property
    def signature(self) -> tuple[str, ...]:
        return (self.name,) if _UNEVEN.search(self.name) else (self.name, self.sizes, self.dtypes)

    def __str__(self) -> str:
        return " ".join(
            filter(None, [self.name, self.sizes, self.dtypes, self.caller and f"at {self.caller}"])
        )


class Dump(Struct):
    rank: int
    file: str
    calls: dict[str, dict[int, Call]] = {}
    """By process group, then by sequence number."""
    members: dict[str, list[int]] = {}

    @property
    def stuck(self) -> bool:
        return any(call.state == "open" for made in self.calls.values() for call in made.values())


_shared = lru_cache(maxsize=4096)(Call)  # thousands of ranks repeat the same few calls


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to code ({module}.{name}), which a dump never does")


def looks_like_dump(start: bytes) -> bool:
    if start[:1] == b"\x80" and start[1:2] in b"\x02\x03\x04\x05":
        return any(key in start for key in _KEYS)
    return start.lstrip()[:1] == b"{" and (b'"pg_config"' in start or b'"collective_seq_id"' in start)


def load(data: bytes, file: str) -> Dump:
    """Reads a pickle or JSON dump, whose rank is the number that ends the file's name. Runs no code."""
    rank = _RANK_IN_NAME.search(file)
    if not rank:
        raise InputError(f"{file}: a Flight Recorder dump's name must end with its rank")
    if len(data) > LARGEST_DUMP:
        raise InputError(f"{file}: a Flight Recorder dump may have {LARGEST_DUMP >> 20} MiB at most")
    try:
        return _dump(_unpickle(data) if data[:1] == b"\x80" else json.loads(data), int(rank[1]), file)
    except Exception as error:  # damaged pickles raise nearly anything
        raise InputError(f"{file}: not a readable Flight Recorder dump: {error}") from None


def load_file(path: str | os.PathLike[str]) -> Dump:
    with open(path, "rb") as file:
        return load(file.read(LARGEST_DUMP + 1), os.fspath(path))


def _unpickle(data: bytes) -> Any:
    """The unpickler believes the sizes that a file claims, and recurses on nested tuples. So look first."""
    import pickletools  # slow to import

    nesting = 0
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if opcode.name.endswith("PUT"):
            if argument is None or argument > count:
                raise pickle.UnpicklingError("its memo index is out of range")
        elif opcode.name != "MEMOIZE":
            nesting = nesting + 1 if opcode.name.startswith("TUPLE") else 0
            if nesting > 100:
                raise pickle.UnpicklingError("it is nested too deeply")
    return _DataOnly(io.BytesIO(data)).load()


def _dump(content: Any, rank: int, file: str) -> Dump:
    dump = Dump(rank, file)
    for name, config in content.get("pg_config", {}).items():
        ranks = config.get("ranks") or []
        listed = json.loads(ranks) if isinstance(ranks, str) else ranks
        dump.members[_text(name)] = [int(member) for member in listed[:_MOST_RANKS]]
    if len(content.get("entries", [])) > MOST_RECORDS:
        raise ValueError(f"it has more than {MOST_RECORDS:,} records")
    for entry in content.get("entries", []):
        name = _text(entry["profiling_name"]).rpartition(":")[2].lstrip("_")
        if entry.get("is_p2p") or name.startswith(("send", "recv")):
            continue
        group = entry.get("process_group") or [entry.get("pg_id", 0)]
        shapes = (entry.get("input_sizes") or [])[:4]
        sizes = " ".join(f"[{', '.join(map(_text, shape[:8]))}]" for shape in shapes)
        dtypes = ",".join(sorted(set(map(_text, (entry.get("input_dtypes") or [])[:4]))))
        retired = entry.get("retired") and entry["profiling_name"].startswith("gloo")
        state = "completed" if entry.get("state") == "completed" else "retired" if retired else "open"
        number = int(entry.get("collective_seq_id", entry.get("seq_id")))
        call = _shared(name, sizes, dtypes, state, _caller(entry.get("frames") or []))
        dump.calls.setdefault(_text(group[0]), {})[number] = call
    if len(dump.calls) == 1 and list(dump.members) == [""]:  # Gloo leaves its group's name out there
        dump.members = dict.fromkeys(dump.calls, dump.members[""])
    return dump


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise TypeError(f"a {type(value).__name__} stands where a name or a number belongs")
    return str(value)[:200]


def _caller(frames: list[Any]) -> str:
    """The innermost frame outside torch."""
    for frame in frames[:64]:
        name = _text(frame["filename"])
        if name.endswith(".py") and "/torch/" not in name:
            return f"{name}:{_text(frame['line'])}"
    return ""


def analyse(dumps: Iterable[Dump], hosts: Mapping[int, str] | None = None) -> list[Finding]:
    """At most one finding. `hosts` gives each rank's node, so that the finding can name it."""
    by_rank = {dump.rank: dump for dump in dumps}
    groups: dict[str, set[int]] = defaultdict(set)
    for dump in by_rank.values():
        for name in dump.calls:
            groups[name].update([dump.rank], dump.members.get(name, ()))
    splits = [split for name, ranks in groups.items() if (split := _first_split(name, ranks, by_rank))]
    if not splits:
        return []
    # A rank that waits in one group is late for the next. The cause is one that waits nowhere.
    waiting = {rank for split in splits for rank in split.present}
    split = min(splits, key=lambda s: (not s.differ, set(s.odd) <= waiting, s.silent))
    return [_finding(split, by_rank, hosts or {})]


def describe(dumps: list[Dump]) -> str:
    """A sentence on the dumps, for where they show no difference between ranks."""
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


class _Split(NamedTuple):
    group: str
    number: int
    present: list[int]
    odd: list[int]
    differ: bool = False
    silent: bool = False


def _first_split(group: str, ranks: set[int], dumps: dict[int, Dump]) -> _Split | None:
    calls = {rank: dumps[rank].calls.get(group, {}) for rank in sorted(ranks) if rank in dumps}
    newest = {rank: max(made, default=0) for rank, made in calls.items()}
    waiting = any(call.state != "completed" for made in calls.values() for call in made.values())
    for number in sorted({number for made in calls.values() for number in made}):
        alike: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for rank, made in calls.items():
            if number in made:
                alike[made[number].signature].append(rank)
        most, *others = sorted(alike.values(), key=len, reverse=True)
        if others:
            return _Split(group, number, most, sorted(rank for few in others for rank in few), differ=True)
        late = [rank for rank in calls if newest[rank] < number and (calls[rank] or _idle(dumps[rank]))]
        if late and waiting:  # where nobody waits, the dumps were only taken at different times
            return _Split(group, number, most, late)
    stuck = [number for made in calls.values() for number, call in made.items() if call.state == "open"]
    silent = sorted(ranks - dumps.keys())
    if stuck and silent and len(silent) < max(2, len(calls)):
        present = [rank for rank, made in calls.items() if min(stuck) in made]
        return _Split(group, min(stuck), present, silent, silent=True)
    return None


def _idle(dump: Dump) -> bool:
    """With few records, a group's absence is real. In a full buffer it may have been overwritten."""
    return all(min(made) <= 1 for made in dump.calls.values())


def _finding(split: _Split, dumps: dict[int, Dump], hosts: Mapping[int, str]) -> Finding:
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
