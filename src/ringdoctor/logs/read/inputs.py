"""Everything that the given paths hold: logs, Flight Recorder dumps and RAS reports."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ringdoctor.logs.events import Event, Log
from ringdoctor.logs.read.prefixes import is_record
from ringdoctor.logs.read.scan import Scanner
from ringdoctor.logs.read.sources import BLOCK, Source, Stream, find, opened, stderr_left_out
from ringdoctor.messages.kinds import Kind
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Evidence, NotChecked
from ringdoctor.model.text import decode

if TYPE_CHECKING:
    from ringdoctor.model.job import Dump, RasStatus

_BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"
"""White space, zeros and the bytes of byte order marks."""
_PICKLE_OR_JSON = (b"\x80", b"{")
_SAVED = re.compile(rb'\s*{\s*"(?:format":\s*"ringdoctor-samples"|schema":\s*\d+,\s*"nodes":)')
"""How a snapshot and a file of samples begin."""


class ScriptSetting(NamedTuple):
    """A variable that the launch script sets for the ranks, and the line that does it."""

    name: str
    value: str
    line: Evidence


class Inputs(Struct):
    """The events, dumps and RAS reports that were read, and the files that could not be."""

    log: Log
    dumps: "list[Dump]" = []
    statuses: "list[RasStatus]" = []
    skipped: list[NotChecked] = []
    stderr_left_out: list[str] = []
    script: list[ScriptSetting] = []
    several_nodes: Evidence | None = None
    """The line of the launch script that asks for more than one node."""

    def add_setting(self, setting: ScriptSetting) -> None:
        """Take a script's setting as a shell's echo of it, which gives way to NCCL's own word."""
        self.script.append(setting)
        name, value, line = setting
        if name.startswith("NCCL_"):
            values = {"short": name.removeprefix("NCCL_"), "value": value}
            self.log.add(Event(Kind.SETTING, values, line.text, line.file or "", line.line or 0))


def read(
    paths: Iterable[str | os.PathLike[str]],
    but: str | os.PathLike[str] | None = None,
    accounting: Sequence[str] = (),
) -> Inputs:
    """Read the files and folders, leaving out `but` where a folder holds it, and a scheduler's lines.

    One unusable file among others is listed. With nothing else to read, it is an error.
    """
    others = {os.path.realpath(source.name) for source in find([but] if but else [])}
    given = list(paths)
    bytes(16 * BLOCK)  # after freeing this, glibc keeps each block's memory for the next one
    scanner = Scanner()
    sources = find(given)
    inputs = Inputs(scanner.log, stderr_left_out=stderr_left_out(sources))
    refused: list[NotChecked] = []
    for source in sources:
        if not source.named and others and os.path.realpath(source.name) in others:
            continue
        try:
            with opened(source) as stream:
                if why := _take(source, stream, scanner, inputs):
                    refused.append(NotChecked(source.name, why))
                    if source.named:
                        inputs.skipped.append(refused[-1])
                inputs.skipped += [NotChecked(f"the end of {source.name}", why) for why in stream.damage]
        except (OSError, InputError) as error:
            why = getattr(error, "strerror", None) or str(error).removeprefix(f"{source.name}: ")
            refused.append(NotChecked(source.name, why))
            inputs.skipped.append(refused[-1])
    if accounting:
        scanner.read("<slurm>", ["".join(f"{line}\n" for line in accounting).encode()])
    if not (inputs.log.files or inputs.dumps or inputs.statuses):
        reasons = "; ".join(f"{item.what}: {item.why}" for item in refused[:3])
        raise InputError(f"no log to read. {reasons or 'No log file is in ' + ', '.join(map(str, given))}")
    return inputs


def _take(source: Source, stream: Stream, scanner: Scanner, inputs: Inputs) -> str | None:
    """Add a source to the inputs, or return why it is of no use."""
    start = stream.start
    if not start.strip(_BLANK) and len(start) < 1 << 16:
        return f"it cannot be unpacked ({stream.damage.pop()})" if stream.damage else "it is empty"
    if _SAVED.match(start):
        return "ringdoctor saved it, and `ringdoctor report` reads it"
    if start.lstrip().startswith(_PICKLE_OR_JSON) and _take_data(source, stream, inputs):
        return None
    if stream.binary:
        return "it is binary, not a text log or a Flight Recorder dump"
    if not source.named and source.name.endswith((".json", ".json.gz")) and not _records(start):
        return "it is JSON, but not a log"
    scanner.read(source.name, stream.blocks())
    return None


def _take_data(source: Source, stream: Stream, inputs: Inputs) -> bool:
    """Add a source that is a Flight Recorder dump or a RAS report, and return whether it is one."""
    from ringdoctor.logs.read import flight_recorder, ras  # plain logs are answered sooner without

    if flight_recorder.looks_like_dump(stream.start):
        inputs.dumps.append(flight_recorder.load(_whole(stream, flight_recorder.LARGEST_DUMP), source.name))
    elif ras.looks_like_json(stream.start):
        text = decode(_whole(stream, flight_recorder.LARGEST_DUMP))
        inputs.statuses.append(ras.read_status(text, source.name))
    else:
        return False
    return True


def _records(start: bytes) -> bool:
    return is_record(decode(start).partition("\n")[0])


def _whole(stream: Stream, limit: int) -> bytes:
    data = bytearray()
    for block in stream.raw():
        data += block
        if len(data) > limit:
            break
    return bytes(data)
