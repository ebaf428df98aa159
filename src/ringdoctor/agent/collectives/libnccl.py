"""libnccl through ctypes. Load it only in a child: its calls block, and it caches its variables for good."""

from __future__ import annotations

import ctypes
from typing import Any

from ..runtime.core import Agent

INT32, FLOAT32 = 2, 7
SUM, MAX = 0, 2


class _UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class Nccl:
    """Calls a libnccl through ctypes, and raises its errors."""

    def __init__(self, path: str) -> None:
        self._library = ctypes.CDLL(path)
        self._library.ncclGetErrorString.restype = ctypes.c_char_p

    def call(self, name: str, *args: Any) -> None:
        self._require(name, getattr(self._library, name)(*args))

    def _require(self, name: str, status: int) -> None:
        if status:
            raise RuntimeError(f"{name}: {self._library.ncclGetErrorString(status).decode()}")

    def version(self) -> str:
        value = ctypes.c_int()
        self.call("ncclGetVersion", ctypes.byref(value))
        major, rest = divmod(value.value, 10000 if value.value >= 10000 else 1000)
        return f"{major}.{rest // 100}.{rest % 100}"

    def unique_id(self) -> str:
        """The process that makes the id hosts the bootstrap root, and must stay alive."""
        value = _UniqueId()
        self.call("ncclGetUniqueId", ctypes.byref(value))
        return bytes(value).hex()

    def join(self, unique_id: str, rank: int, world: int) -> ctypes.c_void_p:
        communicator = ctypes.c_void_p()
        value = _UniqueId.from_buffer_copy(bytes.fromhex(unique_id))
        self.call("ncclCommInitRank", ctypes.byref(communicator), world, value, rank)
        return communicator

    @property
    def can_split(self) -> bool:
        return hasattr(self._library, "ncclCommSplit")

    def split(self, communicator: ctypes.c_void_p, rank: int) -> ctypes.c_void_p:
        """Returns a second communicator of the same ranks."""
        second = ctypes.c_void_p()
        self.call("ncclCommSplit", communicator, 0, rank, ctypes.byref(second), None)
        return second

    def require_healthy(self, communicator: ctypes.c_void_p) -> None:
        status = ctypes.c_int()
        self.call("ncclCommGetAsyncError", communicator, ctypes.byref(status))
        self._require("the communicator", status.value)


def version(agent: Agent, path: str) -> str:
    return Nccl(path).version()
