"""Matrix products through the cuBLAS that the job's torch would load."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import random
import struct
import sys
from typing import Any, Mapping

from ..facts import libraries
from ..gpu.libcuda import DEFAULT_STREAM, Cuda
from .kernels import Kernels

_NAMES = ("libcublas.so.13", "libcublas.so.12", "libcublas.so.11")
_WHEELS = ("nvidia/cu13/lib", "nvidia/cublas/lib")
_HALF, _SUM_IN_FLOAT, _ANY_ALGORITHM, _AS_STORED = 2, 68, -1, 0
_WIDTH = 2
_LARGEST_SIDE = 8192
_PERIOD = 100_003
"""The inputs repeat after so many values. It is prime, so that no two columns are alike."""


def find(environ: Mapping[str, str]) -> str:
    """Returns the path of torch's cuBLAS, or without torch that of the newest one in sight."""
    folders = [os.path.join(folder, wheel) for folder in sys.path for wheel in _WHEELS]
    spec = importlib.util.find_spec("torch")
    user = os.path.join(os.path.dirname(spec.origin or "") if spec else "", "lib", "libtorch_global_deps.so")
    linkage = libraries.linkage(user) if spec and os.path.isfile(user) else libraries.Linkage()
    elsewhere = libraries.Linkage(runpath=[*folders, "/usr/local/cuda/lib64"])
    for name in [name for name in linkage.needed if name.startswith("libcublas.so")] or _NAMES:
        if path := libraries.find(name, environ, linkage) or libraries.find(name, environ, elsewhere):
            return path
    raise RuntimeError("there is no cuBLAS. --python names the job's Python")


class Products:
    """Multiplies the same two square FP16 matrices again and again. Every result must equal the first."""

    def __init__(self, cuda: Cuda, kernels: Kernels, path: str, room: int) -> None:
        """The four matrices take at most `room` bytes."""
        self._cuda, self._kernels, self._library = cuda, kernels, ctypes.CDLL(path)
        self.side = _LARGEST_SIDE
        while 4 * _WIDTH * self.side**2 > room:
            self.side //= 2
        self._size = _WIDTH * self.side**2
        self._handle = ctypes.c_void_p()
        self._call("cublasCreate_v2", ctypes.byref(self._handle))
        self._inputs = self._random(1), self._random(2)
        self._first, self._result = cuda.allocate(self._size), cuda.allocate(self._size)
        self._multiply(self._first)
        cuda.synchronize()

    def time(self, repeats: int) -> float:
        """Returns the seconds for one product, of so many back to back."""
        return self._cuda.time(DEFAULT_STREAM, lambda: self._multiply(self._result), repeats) / repeats

    def differs(self) -> bool:
        """Returns whether the latest product differs from the first in any bit."""
        return bool(self._kernels.compare(self._result, self._first, self._size))

    def _call(self, name: str, *args: Any) -> None:
        if status := getattr(self._library, name)(*args):
            raise RuntimeError(f"{name}: cuBLAS status {status}")

    def _multiply(self, result: ctypes.c_void_p) -> None:
        side, one, zero = self.side, ctypes.c_float(1), ctypes.c_float(0)
        left, right, output = ((pointer, _HALF, side) for pointer in (*self._inputs, result))
        shape = _AS_STORED, _AS_STORED, side, side, side
        terms = ctypes.byref(one), *left, *right, ctypes.byref(zero), *output
        self._call("cublasGemmEx", self._handle, *shape, *terms, _SUM_IN_FLOAT, _ANY_ALGORITHM)

    def _random(self, seed: int) -> ctypes.c_void_p:
        """Normal values, because zeros draw less power and so flatter a GPU."""
        generator, matrix = random.Random(seed), self._cuda.allocate(self._size)
        length = min(_PERIOD, self.side**2)
        self._cuda.upload(matrix, struct.pack(f"{length}e", *(generator.gauss(0, 1) for _ in range(length))))
        filled = _WIDTH * length
        while filled < self._size:
            more = min(filled, self._size - filled)
            self._cuda.copy(ctypes.c_void_p((matrix.value or 0) + filled), matrix, more)
            filled += more
        return matrix
