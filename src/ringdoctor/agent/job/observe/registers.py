"""A copy of one thread's registers and native stack, for which it is paused briefly.

PTRACE_SEIZE and PTRACE_INTERRUPT send no signal, and the kernel lets the thread go on when its tracer ends,
however that happens. All the slow work is done on the copy.
"""

from __future__ import annotations

import ctypes
import os
import struct
import time
from typing import NamedTuple

from ...runtime.threads import gather

_DETACH, _GET_REGISTERS, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4206, 0x4207
_GENERAL, _ANY_THREAD = 1, 0x40000000
_STACK_BYTES = 128 << 10
_SECONDS = 0.5


class Machine(NamedTuple):
    """Says where the kernel puts each of DWARF's registers, and which are the two pointers."""

    places: tuple[int, ...]
    stack_pointer: int
    instruction_pointer: int


MACHINES = {
    "x86_64": Machine((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16), 7, 16),
    "aarch64": Machine(tuple(range(33)), 31, 32),
}

# Calls through PyDLL keep the interpreter's lock, so that no other thread of ours lengthens the pause.
_LIBC = ctypes.PyDLL(None, use_errno=True)
_LIBC.ptrace.argtypes = [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]
_LIBC.pread.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_long]


def copy(pid: int, thread: int, machine: Machine) -> tuple[dict[int, int], bytes]:
    """Return a thread's registers, and its stack from the stack pointer on. Raises OSError."""
    # The tracer is a thread of its own, whose end releases a thread that was too slow to stop.
    result = gather({"copy": lambda: _copy(pid, thread, machine)}, 2 * _SECONDS)["copy"]
    if isinstance(result, Exception):
        raise result
    registers, stack = result
    return registers, stack


def _copy(pid: int, thread: int, machine: Machine) -> tuple[dict[int, int], bytes]:
    values, stack = (ctypes.c_ulong * 64)(), ctypes.create_string_buffer(_STACK_BYTES)
    vector = struct.pack("PN", ctypes.addressof(values), ctypes.sizeof(values))
    request = ctypes.create_string_buffer(vector)
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        _trace(_SEIZE, thread)
        _trace(_INTERRUPT, thread)
        own_signal = _await_stop(thread)
        try:
            _trace(_GET_REGISTERS, thread, _GENERAL, request)
            top = values[machine.places[machine.stack_pointer]]
            size = _LIBC.pread(memory.fileno(), stack, _STACK_BYTES, top)
        finally:
            _trace(_DETACH, thread, 0, own_signal)
    return {number: values[place] for number, place in enumerate(machine.places)}, stack.raw[: max(0, size)]


def _await_stop(thread: int) -> int:
    """Return the signal that someone else sent the thread just then, which it must still get, or 0."""
    status, deadline = ctypes.c_int(), time.monotonic() + _SECONDS
    while _LIBC.waitpid(thread, ctypes.byref(status), os.WNOHANG | _ANY_THREAD) != thread:
        if time.monotonic() > deadline:
            raise TimeoutError("the thread is busy in the kernel")
        _LIBC.usleep(50)
    is_ours = status.value >> 16
    return 0 if is_ours else os.WSTOPSIG(status.value)


def _trace(request: int, thread: int, address: int = 0, data: object = None) -> None:
    if _LIBC.ptrace(request, thread, address, data) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
