"""The native calls inside a thread's innermost Python call.

`py-spy --native` would give them too, but it keeps the process paused while it loads torch's symbols.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import struct
from typing import Iterator

from . import elf, registers, unwind
from .stacks import Stack

_DEEPEST = 64
_ATTEMPTS = 3
_ADDRESS_BITS = (1 << 48) - 1
"""Above these, Arm keeps a return address's signature."""


def read(pid: int, thread: int) -> Stack:
    """Return the calls, innermost first, each with its library. There are none where they cannot be found."""
    machine, loaded = registers.MACHINES[os.uname().machine], elf.mappings(pid)
    frames: list[tuple[str, str, int]] = []
    for _ in range(_ATTEMPTS):  # a thread that spins may be caught in code that has no tables
        values, stack = registers.copy(pid, thread, machine)
        with contextlib.suppress(LookupError, ValueError, OSError, struct.error):
            for frame in _walk(pid, loaded, machine, values, stack):
                frames.append(frame)
        if frames:
            break
    return tuple(frames)


def _walk(
    pid: int, loaded: list[elf.Mapping], machine: registers.Machine, values: dict[int, int], stack: bytes
) -> Iterator[tuple[str, str, int]]:
    top, address = values[machine.stack_pointer], values[machine.instruction_pointer]

    def word_at(place: int) -> int:
        # In a function's last instructions, a saved register may already lie above the top.
        return int(struct.unpack_from("<Q", stack, place - top)[0]) if place >= top else 0

    for _ in range(_DEEPEST):
        (path,) = (one.path for one in loaded if one.start <= address < one.end)
        file = elf.of(pid, path)
        function = unwind.function_at(file, address - file.shift(loaded, path, address))
        name = file.name_of(function.start) or f"{function.start:#x}"
        if name.startswith("_PyEval_EvalFrame"):
            return
        yield _readable(name), os.path.basename(path), 0
        values = function.caller(values, machine.stack_pointer, word_at)
        address = (values[function.return_register] & _ADDRESS_BITS) - 1  # the call itself


@functools.lru_cache(maxsize=None)
def _readable(name: str) -> str:
    """Return a C++ function's name as it was written, without its parameters and template arguments."""
    text: bytes | None = None
    if name.startswith("_Z"):
        with contextlib.suppress(OSError):
            demangle = ctypes.CDLL("libstdc++.so.6").__cxa_demangle
            demangle.restype = ctypes.c_char_p
            text = demangle(name.encode(), None, None, ctypes.byref(ctypes.c_int()))
    if text is None:
        return name[:200]
    plain, found = text.decode(errors="replace").replace("(anonymous namespace)::", ""), 1
    while found:
        plain, found = re.subn(r"<[^<>]*>", "", plain)
    return plain.partition("(")[0].rpartition(" ")[2][:200]
