"""Everything that the given paths hold: logs, Flight Recorder dumps and RAS reports."""

import os
from collections.abc import Iterable

from msgspec import Struct

from ringdoctor.logs.events import Log
from ringdoctor.logs.read import flight_recorder, ras
from ringdoctor.logs.read.prefixes import is_record
from ringdoctor.logs.read.scan import Scanner
from ringdoctor.logs.read.sources import BLOCK, Source, Stream, find, opened
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import NotChecked
from ringdoctor.model.job import Dump, RasStatus
from ringdoctor.model.text import decode


class Inputs(Struct):
    log: Log
    dumps: list[Dump] = []
    statuses: list[RasStatus] = []
    skipped: list[NotChecked] = []


def read(paths: Iterable[str | os.PathLike[str]], but: str | os.PathLike[str] | None = None) -> Inputs:
    """One unusable file among others is listed. With nothing else to read, it is an error.

    `but` is left out where a folder holds it.
    """
    others = {os.path.realpath(source.name) for source in find([but] if but else [])}
    given = list(paths)
    bytes(16 * BLOCK)  # after freeing this, glibc keeps each block's memory for the next one
    scanner = Scanner()
    material = Inputs(scanner.log)
    refused: list[NotChecked] = []
    for source in find(given):
        if not source.named and others and os.path.realpath(source.name) in others:
            continue
        try:
            with opened(source) as stream:
                if why := _take(source, stream, scanner, material):
                    refused.append(NotChecked(source.name, why))
                    material.skipped += refused[-1:] * source.named
                material.skipped += [NotChecked(f"the end of {source.name}", why) for why in stream.damage]
        except (OSError, InputError) as error:
            why = getattr(error, "strerror", None) or str(error).removeprefix(f"{source.name}: ")
            refused.append(NotChecked(source.name, why))
            material.skipped.append(refused[-1])
    if not (material.log.files or material.dumps or material.statuses):
        reasons = "; ".join(f"{item.what}: {item.why}" for item in refused[:3])
        raise InputError(f"no log to read. {reasons or 'No log file is in ' + ', '.join(map(str, given))}")
    return material


def _take(source: Source, stream: Stream, scanner: Scanner, material: Inputs) -> str | None:
    """Returns why the source is of no use."""
    start = stream.start
    if not start.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe") and len(start) < 1 << 16:
        return f"it cannot be unpacked ({stream.damage.pop()})" if stream.damage else "it is empty"
    if flight_recorder.looks_like_dump(start):
        material.dumps.append(flight_recorder.load(_whole(stream), source.name))
    elif ras.looks_like_json(start):
        material.statuses.append(ras.read_status(decode(_whole(stream)), source.name))
    elif stream.binary:
        return "it is binary, not a text log or a Flight Recorder dump"
    elif not source.named and source.name.endswith((".json", ".json.gz")) and not _records(start):
        return "it is JSON, but not a log"
    else:
        scanner.read(source.name, stream.blocks())
    return None


def _records(start: bytes) -> bool:
    return is_record(decode(start).partition("\n")[0])


def _whole(stream: Stream) -> bytes:
    data = bytearray()
    for block in stream.raw():
        data += block
        if len(data) > flight_recorder.LARGEST_DUMP:
            break
    return bytes(data)
