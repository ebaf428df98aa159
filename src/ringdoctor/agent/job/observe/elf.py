"""The segments and symbols of the 64-bit programs and libraries that a process has loaded."""

from __future__ import annotations

import functools
import mmap
import os
import struct
from typing import Iterator, NamedTuple

from ...runtime import files

LOADED, UNWIND_INDEX = 1, 0x6474E550
_ALL_SYMBOLS, _DYNAMIC_SYMBOLS = 2, 11
_FUNCTION = 2
_SYMBOL = struct.Struct("<IBBHQQ")


class Mapping(NamedTuple):
    """One line of /proc/PID/maps that has a file."""

    start: int
    end: int
    offset: int
    path: str


class Segment(NamedTuple):
    """One program header."""

    kind: int
    flags: int
    offset: int
    address: int
    physical: int
    size: int


def mappings(pid: int) -> list[Mapping]:
    found = []
    for line in (files.read(f"/proc/{pid}/maps", 16 << 20) or "").splitlines():
        fields = line.split(None, 5)
        if len(fields) == 6 and fields[5].startswith("/"):
            start, _, end = fields[0].partition("-")
            found.append(Mapping(int(start, 16), int(end, 16), int(fields[2], 16), fields[5]))
    return found


class Elf:
    """Reads one file. Addresses are the file's own, before the loader moves it."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            self.data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self.data[:6] != b"\x7fELF\x02\x01":
            raise ValueError(f"{path} is no 64-bit little-endian ELF file")
        segments, sections, _, _, step, count, width, total = struct.unpack_from("<QQIHHHHH", self.data, 32)
        self.segments = [
            Segment(*struct.unpack_from("<IIQQQQ", self.data, segments + n * step)) for n in range(count)
        ]
        self._sections = [
            struct.unpack_from("<4xI16xQQI", self.data, sections + n * width) for n in range(total)
        ]

    def shift(self, loaded: list[Mapping], path: str, near: int | None = None) -> int:
        """Return how far the loader has moved this file: the copy that holds `near`, or else the first."""
        starts = [one.start for one in loaded if one.path == path and one.offset == 0]
        start = starts[0] if near is None else max(start for start in starts if start <= near)
        first = next(segment for segment in self.segments if segment.kind == LOADED)
        return start - (first.address - first.offset)

    def address_of(self, name: bytes) -> int | None:
        """Return where the file itself defines an exported symbol."""
        for names, first, end in self._tables(_DYNAMIC_SYMBOLS):
            for at, _, _, section, address, _ in _SYMBOL.iter_unpack(self.data[first:end]):
                if section and self.data[names + at : names + at + len(name) + 1] == name + b"\0":
                    return int(address)
        return None

    def name_of(self, start: int) -> str | None:
        """Return the name of the function that starts at an address."""
        wanted = struct.pack("<Q", start)
        for names, first, end in self._tables(_DYNAMIC_SYMBOLS, _ALL_SYMBOLS):
            found = self.data.find(wanted, first, end)
            while found >= 0:
                at = struct.unpack_from("<I", self.data, found - 8)[0]
                if (found - first) % _SYMBOL.size == 8 and self.data[found - 4] & 0xF == _FUNCTION:
                    return self.data[names + at : self.data.find(b"\0", names + at)].decode(errors="replace")
                found = self.data.find(wanted, found + 1, end)
        return None

    def offset_of(self, address: int) -> int:
        """Return an address's place in the file."""
        for segment in self.segments:
            if segment.kind == LOADED and 0 <= address - segment.address < segment.size:
                return address - segment.address + segment.offset
        raise LookupError("the file does not hold the address")

    def _tables(self, *kinds: int) -> Iterator[tuple[int, int, int]]:
        """Yield where each table of symbols has its names, and where it starts and ends."""
        for kind, offset, size, link in self._sections:
            if kind in kinds:
                yield self._sections[link][1], offset, offset + size


_FILES: dict[tuple[int, int], Elf] = {}


def of(pid: int, path: str) -> Elf:
    """Open a file as that process sees it, which may be inside a container."""
    seen = f"/proc/{pid}/root{path}"
    status = os.stat(seen)
    key = status.st_dev, status.st_ino
    if key not in _FILES:
        _FILES[key] = Elf(seen)
    return _FILES[key]


@functools.lru_cache(maxsize=None)
def exported(file: Elf, name: bytes) -> int | None:
    return file.address_of(name)
