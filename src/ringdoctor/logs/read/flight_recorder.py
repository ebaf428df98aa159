"""Reads the dumps of PyTorch's Flight Recorder, which list the collectives that a rank called."""

import io
import json
import os
import pickle
import re
from collections import Counter
from functools import lru_cache
from typing import Any, NoReturn

from ringdoctor.model.errors import InputError
from ringdoctor.model.job import Call, Dump

LARGEST_DUMP = 64 << 20
MOST_RECORDS = 200_000
_MOST_RANKS = 1 << 20
_RANK_IN_NAME = re.compile(r"(\d{1,7})(?:\.[A-Za-z]{1,8}){0,2}$")
_KEYS = (b"entries", b"pg_config", b"pg_status")
_shared = lru_cache(maxsize=4096)(Call)  # thousands of ranks repeat the same few calls


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to code ({module}.{name}), which a dump never does")


def looks_like_dump(start: bytes) -> bool:
    """Say whether a file that starts with these bytes is a dump."""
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


def drop_agreed_calls(dumps: list[Dump]) -> None:
    """Remove the calls that every rank of their group made alike and finished, since they tell nothing.

    Each rank's first and last call stay. What is left is small enough to store for thousands of ranks.
    """
    members = Counter(group for dump in dumps for group in dump.calls)
    finished = Counter(
        (group, number, call.signature)
        for dump in dumps
        for group, made in dump.calls.items()
        for number, call in made.items()
        if call.state != "open"
    )
    for dump in dumps:
        for group, made in dump.calls.items():
            for number in sorted(made)[1:-1]:
                if finished[group, number, made[number].signature] == members[group]:
                    del made[number]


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
        number = int(entry.get("collective_seq_id", entry.get("seq_id")))
        call = _shared(name, sizes, dtypes, _state(entry), _caller(entry.get("frames") or []))
        dump.calls.setdefault(_text(group[0]), {})[number] = call
    if len(dump.calls) == 1 and list(dump.members) == [""]:  # Gloo leaves its group's name out there
        dump.members = dict.fromkeys(dump.calls, dump.members[""])
    return dump


def _state(entry: Any) -> str:
    if entry.get("state") == "completed":
        return "completed"
    if entry.get("retired") and entry["profiling_name"].startswith("gloo"):
        return "retired"
    return "open"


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
