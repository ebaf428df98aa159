"""Files, folders, archives and stdin as streams of UTF-8 blocks that end at a line's end."""

import codecs
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import IO, Any

from msgspec import Struct

from ringdoctor.model.errors import InputError
from ringdoctor.model.text import encoding_of

LONGEST_LINE = 8192
"""In bytes. Of a longer line, the first and the last half of this are read."""
MOST_FILES = 100_000
BLOCK = 1 << 18

_PACKED = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]": "bz2", rb"\xfd7zXZ\x00": "lzma"}
_CONTROL = bytes(set(range(32)) - set(b"\a\b\t\n\v\f\r\x1b"))
# Code and data that lie beside logs. Code quotes error messages without having met them.
_NOT_LOGS = re.compile(
    r"\.(?:py[ci]?|ipynb|sh|bash|sbatch|slurm|ya?ml|toml|c|cc|cpp|cu|h|so|html|xml|md|rst|csv|patch|diff"
    r"|pt|pth|ckpt|distcp|safetensors|bin|np[yz]|parquet|arrow|png|jpe?g|pdf|zip|whl)$|tfevents"
)
_STREAMS = (
    (r"\.out(?=(?:\.(?:log|txt|gz))?$)", ".err"),
    (r"stdout(?=[^/]*$)", "stderr"),
    (r"\.o(?=\d+$)", ".e"),
)
"""How a job's two files differ in name under SLURM, torchrun and PBS."""


class Source(Struct):
    """One file to read, or standard input."""

    name: str
    path: str | None
    """None for standard input."""
    named: bool = True
    """False where it was only found in a folder."""


class Stream(Struct):
    """An open source. `start` is its first block, after decompression."""

    start: bytes
    file: IO[bytes]
    damage: list[str] = []

    @property
    def binary(self) -> bool:
        """Whether its start holds too many control characters for text."""
        if encoding_of(self.start).startswith(("utf-16", "utf-32")):
            return False
        # A crash leaves runs of zeros in a log.
        sample = re.sub(rb"\0+", b"\0", self.start.lstrip(b"\0")[:8192])
        return len(sample) - len(sample.translate(None, _CONTROL)) > 0.04 * len(sample)

    def raw(self) -> Iterator[bytes]:
        """Yield the blocks as they are, after decompression."""
        yield self.start
        while block := _read(self.file, self.damage):
            yield block

    def blocks(self) -> Iterator[bytes]:
        """Yield whole lines. A carriage return is an end too, so that no progress bar is held in full."""
        rest = b""
        for block in _as_utf8(self.raw(), encoding_of(self.start)):
            data = block if b"\n" in self.start else block.replace(b"\r", b"\n")
            end = data.rfind(b"\n") + 1
            end = max(end, data.rfind(b"\r", end, -1) + 1)
            if end:
                yield rest + memoryview(data)[:end]
                rest = b""
            rest = shorten(rest + data[end:])
        if rest:
            yield rest + b"\n"


def shorten(line: bytes) -> bytes:
    """Return the line, without its middle if it is longer than `LONGEST_LINE`."""
    half = LONGEST_LINE // 2
    return line if len(line) <= LONGEST_LINE else line[:half] + b" " + line[1 - half :]


def find(paths: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """Return each file once. Folders are searched in depth, without following links to other folders."""
    found: dict[str, Source] = {}
    for given in [os.fspath(path) for path in paths]:
        if given == "-":
            found["-"] = Source("<stdin>", None)
        elif not given or not os.path.exists(given):
            raise InputError(f"{given!r}: no such file or folder")
        elif os.path.isdir(given):
            for file in _walk(given):
                found.setdefault(os.path.realpath(file), Source(file, file, named=False))
                if len(found) > MOST_FILES:
                    raise InputError(
                        f"{given} holds more than {MOST_FILES:,} files. Name the job's own folder."
                    )
        else:
            found[os.path.realpath(given)] = Source(given, given)
    return list(found.values())


def stderr_left_out(sources: list[Source]) -> list[str]:
    """Return the unread files of stderr, with text, that lie beside a named file of stdout."""
    given = {os.path.realpath(source.path) for source in sources if source.path}
    beside = (
        twin
        for source in sources
        if source.path and source.named
        for stdout, stderr in _STREAMS
        if (twin := re.sub(stdout, stderr, source.path)) != source.path
    )
    unread = (path for path in beside if os.path.realpath(path) not in given)
    return [path for path in unread if os.path.isfile(path) and os.path.getsize(path)]


def _walk(folder: str) -> Iterator[str]:
    closed: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=closed.append):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        for name in sorted(names, key=_natural):
            path = os.path.join("" if parent == "." else parent, name)
            if not name.startswith(".") and not _NOT_LOGS.search(name) and os.path.isfile(path):
                yield path
    yield from (error.filename for error in closed)  # opening these fails again, and is reported


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


@contextmanager
def opened(source: Source) -> Iterator[Stream]:
    """Open a source, and unpack it if it is gzip, bzip2 or xz."""
    with ExitStack() as stack:
        file: Any = sys.stdin.buffer if source.path is None else stack.enter_context(open(source.path, "rb"))
        magic = file.peek(8) if hasattr(file, "peek") else b""
        for mark, module in _PACKED.items():
            if re.match(mark, magic):
                file = stack.enter_context(import_module(module).open(file))
        damage: list[str] = []
        yield Stream(_read(file, damage), file, damage)


def _read(file: Any, damage: list[str]) -> bytes:
    """Return a block. Small reads keep what comes before the damage in an archive that was cut short."""
    parts: list[bytes] = []
    wanted = BLOCK
    try:
        while not damage and wanted > 0 and (part := file.read1(wanted)):
            parts.append(part)
            wanted -= len(part)
    except Exception as error:  # each decompressor has errors of its own
        damage.append(str(error))
    return b"".join(parts)


def _as_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    if encoding == "utf-8":
        return blocks
    return (text.encode(errors="replace") for text in codecs.iterdecode(blocks, encoding, "replace"))
