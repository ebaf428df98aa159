"""Where the dynamic loader would find a library, worked out without loading anything."""

from __future__ import annotations

import os
import re
import struct
from typing import Iterator, Mapping, NamedTuple, Sequence

_ELF64 = b"\x7fELF\x02\x01"
_NEEDED, _STRINGS, _RPATH, _RUNPATH = 1, 5, 15, 29


class Linkage(NamedTuple):
    """Lists the libraries that a binary needs, and where it has the loader look for them."""

    needed: Sequence[str] = ()
    rpath: Sequence[str] = ()
    runpath: Sequence[str] = ()


def find(name: str, environ: Mapping[str, str], user: Linkage | None = None) -> str | None:
    """The file that a library with the linkage `user` gets when it needs `name`."""
    return next(filter(_is_library, _candidates(name, environ, user or Linkage())), None)


def _candidates(name: str, environ: Mapping[str, str], user: Linkage) -> Iterator[str]:
    stem = name.partition(".so")[0] + ".so"
    for path in re.split("[: ]", environ.get("LD_PRELOAD", "")):
        if "/" in path and os.path.basename(path).startswith(stem):
            yield path
    folders = [
        *(() if user.runpath else user.rpath),
        *environ.get("LD_LIBRARY_PATH", "").split(":"),
        *user.runpath,
    ]
    for folder in filter(None, folders):
        yield os.path.join(folder, name)
    if os.path.isfile("/etc/ld.so.cache"):
        with open("/etc/ld.so.cache", "rb") as cache:
            ending = f"/{name}".encode()
            yield from (os.fsdecode(entry) for entry in cache.read().split(b"\0") if entry.endswith(ending))
    for folder in (f"/usr/lib/{os.uname().machine}-linux-gnu", "/usr/lib64", "/lib64", "/usr/lib", "/lib"):
        yield os.path.join(folder, name)


def _is_library(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(_ELF64)) == _ELF64
    except OSError:
        return False


def linkage(path: str) -> Linkage:
    """The dynamic section of a 64-bit little-endian ELF file."""
    with open(path, "rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        if read(0, len(_ELF64)) != _ELF64:
            raise ValueError(f"{path} is not a 64-bit library")
        table, size, count = struct.unpack("<Q14xHH", read(32, 26))
        segments = [struct.unpack("<I4xQQ8xQ", read(table + size * number, 40)) for number in range(count)]
        dynamic = b"".join(read(offset, length) for kind, offset, _, length in segments if kind == 2)
        entries = list(struct.iter_unpack("<qQ", dynamic))
        address = dict(entries)[_STRINGS]
        strings = next(
            offset + address - start
            for kind, offset, start, length in segments
            if kind == 1 and start <= address < start + length
        )

        def texts(tag: int) -> list[str]:
            return [
                os.fsdecode(read(strings + at, 8192).partition(b"\0")[0]) for key, at in entries if key == tag
            ]

        def folders(tag: int) -> list[str]:
            origin = os.path.dirname(path)
            listed = (folder for text in texts(tag) for folder in text.split(":"))
            return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in listed]

        return Linkage(texts(_NEEDED), folders(_RPATH), folders(_RUNPATH))
