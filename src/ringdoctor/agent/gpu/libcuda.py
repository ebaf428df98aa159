"""The few calls of the CUDA driver that a collective and the tests of a GPU need."""

from __future__ import annotations

import ctypes
from typing import Any, Callable

from .vendors import NVIDIA

_NON_BLOCKING = 1
_NOT_READY = 600
_INTEGRATED = 18
DEFAULT_STREAM = ctypes.c_void_p()


class Cuda:
    """Calls the driver in one GPU's primary context, which is current on the thread that made it."""

    def __init__(self, ordinal: int) -> None:
        self._library = ctypes.CDLL(NVIDIA.driver_library)
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), ordinal)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.device, self.context = device, context

    def call(self, name: str, *args: Any) -> None:
        status = getattr(self._library, name)(*args)
        if status:
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(status, ctypes.byref(text))
            raise RuntimeError(f"{name}: {(text.value or b'unknown error').decode()} (CUDA error {status})")

    def bus_id(self) -> str:
        text = ctypes.create_string_buffer(32)
        self.call("cuDeviceGetPCIBusId", text, len(text), self.device)
        return text.value.decode()

    def free_memory(self) -> int:
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        self.call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
        return free.value

    def has_unified_memory(self) -> bool:
        """Whether the GPU's memory is the host's, so that taking much of it can freeze the machine."""
        value = ctypes.c_int()
        self.call("cuDeviceGetAttribute", ctypes.byref(value), _INTEGRATED, self.device)
        return bool(value.value)

    def allocate(self, size: int) -> ctypes.c_void_p:
        pointer = ctypes.c_void_p()
        self.call("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(size))
        return pointer

    def free(self, pointer: ctypes.c_void_p) -> None:
        self.call("cuMemFree_v2", pointer)

    def upload(self, pointer: ctypes.c_void_p, data: bytes) -> None:
        self.call("cuMemcpyHtoD_v2", pointer, data, ctypes.c_size_t(len(data)))

    def download(self, pointer: ctypes.c_void_p, size: int) -> bytes:
        buffer = ctypes.create_string_buffer(size)
        self.call("cuMemcpyDtoH_v2", buffer, pointer, ctypes.c_size_t(size))
        return buffer.raw

    def is_idle(self) -> bool:
        """Returns whether everything on the default stream has finished."""
        if self._library.cuStreamQuery(None) == _NOT_READY:
            return False
        self.synchronize()
        return True

    def synchronize(self) -> None:
        self.call("cuCtxSynchronize")

    def copy(self, target: ctypes.c_void_p, source: ctypes.c_void_p, size: int) -> None:
        self.call("cuMemcpyDtoD_v2", target, source, ctypes.c_size_t(size))

    def clear(self, pointer: ctypes.c_void_p, size: int) -> None:
        self.call("cuMemsetD8_v2", pointer, 0, ctypes.c_size_t(size))

    def stream(self) -> ctypes.c_void_p:
        stream = ctypes.c_void_p()
        self.call("cuStreamCreate", ctypes.byref(stream), _NON_BLOCKING)
        return stream

    def time(self, stream: ctypes.c_void_p, launch: Callable[[], None], repeats: int) -> float:
        """Seconds on the device's own clock for `repeats` launches on the stream, back to back."""
        start, end, milliseconds = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_float()
        for event in (start, end):
            self.call("cuEventCreate", ctypes.byref(event), 0)
        self.call("cuEventRecord", start, stream)
        for _ in range(repeats):
            launch()
        self.call("cuEventRecord", end, stream)
        self.call("cuEventSynchronize", end)
        self.call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
        for event in (start, end):
            self.call("cuEventDestroy_v2", event)
        return milliseconds.value / 1000
