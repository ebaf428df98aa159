"""Calls functions that libnccl does not export, found in the symbol table of NVIDIA's wheels.

None of them needs CUDA. Their arguments change between releases, so this is for tests only.
"""

import ctypes
import json
from ctypes import byref, c_int, c_void_p
from pathlib import Path

from meeting import LIBNCCL, OPTIONS

# The members of ncclNet_t, in order.
NET_MEMBERS = [
    *["name", "init", "devices", "getProperties", "listen", "connect", "accept", "regMr", "regMrDmaBuf"],
    *["deregMr", "isend", "irecv", "iflush", "test", "closeSend", "closeRecv", "closeListen", "getDeviceMr"],
    *["irecvConsumed", "makeVDevice"],
]

_library, _version = ctypes.CDLL(LIBNCCL), c_int()
_library.ncclGetVersion(byref(_version))
_offsets = json.loads(Path(OPTIONS[0]).read_text())
_base = ctypes.cast(_library.ncclGetVersion, c_void_p).value - _offsets["ncclGetVersion"]
_members = (c_void_p * len(NET_MEMBERS)).from_address(_base + _offsets["ncclNetIb"])

HAS_CONTEXTS = _version.value >= 22800
NET_IB = dict(zip(NET_MEMBERS, _members, strict=True))


def call(name, *arguments):
    """Call a member of NET/IB, or else a function. Integers and pointers both go as 64 bits."""
    address = NET_IB.get(name) or _base + _offsets[name]
    if status := ctypes.CFUNCTYPE(c_int, *[c_void_p] * len(arguments))(address)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


def start_net_ib():
    """Return NET/IB's context, where it has one, and its number of devices."""
    context, count, default_traffic_class = c_void_p(), c_int(), c_int(-1)
    if "ncclInitEnv" in _offsets:
        call("ncclInitEnv")
    if HAS_CONTEXTS:
        call("init", byref(context), 0, byref(default_traffic_class), None, None)
    else:
        call("init", None, None)
    call("devices", byref(count))
    return context, count.value
