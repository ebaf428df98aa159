"""Runs a command that the kernel forbids to trace or read other processes, as a container's profile may.

Usage: no_ptrace.py COMMAND... It installs a seccomp filter, which the command and its children inherit.
The error is EACCES, because after EPERM py-spy reads /proc/PID/mem, which seccomp cannot forbid.
"""

import ctypes
import errno
import os
import struct
import sys

FORBIDDEN = {"x86_64": (101, 310), "aarch64": (117, 270)}  # ptrace and process_vm_readv
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_FAIL, _ALLOW = 0x50000, 0x7FFF0000
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2

if __name__ == "__main__":
    steps = [(_LOAD, 0, 0, 0)]
    for call in FORBIDDEN[os.uname().machine]:
        steps += [(_JUMP_IF_EQUAL, 0, 1, call), (_RETURN, 0, 0, _FAIL | errno.EACCES)]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    libc = ctypes.CDLL(None)
    assert libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    assert libc.prctl(_SET_SECCOMP, _FILTER, program, 0, 0) == 0
    os.execvp(sys.argv[1], sys.argv[1:])
