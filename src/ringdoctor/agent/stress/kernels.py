"""Three small kernels that write and compare a GPU's memory. They are PTX, which the driver compiles."""

from __future__ import annotations

import ctypes
import struct

from ..gpu.libcuda import DEFAULT_STREAM, Cuda

WORD = 8
_BLOCKS, _THREADS = 2048, 256

# Each thread visits every (blocks * threads)th word. %wanted is the pattern: it differs for every word.
_KERNEL = """
.visible .entry NAME(.param .u64 p_data, .param .u64 p_words, .param .u64 p_given, .param .u64 p_count)
{
    .reg .pred %done, %differs;
    .reg .u32 %block, %width, %thread, %blocks;
    .reg .u64 %data, %words, %given, %count, %word, %step, %offset, %place, %wanted, %found, %before;
    ld.param.u64 %data, [p_data];
    ld.param.u64 %words, [p_words];
    ld.param.u64 %given, [p_given];
    ld.param.u64 %count, [p_count];
    mov.u32 %block, %ctaid.x;
    mov.u32 %width, %ntid.x;
    mov.u32 %thread, %tid.x;
    mov.u32 %blocks, %nctaid.x;
    mad.lo.u32 %thread, %block, %width, %thread;
    cvt.u64.u32 %word, %thread;
    mul.wide.u32 %step, %blocks, %width;
next:
    setp.ge.u64 %done, %word, %words;
    @%done bra end;
    shl.b64 %offset, %word, 3;
    add.u64 %place, %data, %offset;
    mul.lo.u64 %wanted, %word, 0x1E3779B97F4A7C15;
    xor.b64 %wanted, %wanted, %given;
    BODY
    add.u64 %word, %word, %step;
    bra next;
end:
    ret;
}
"""
_COUNT = """
    ld.u64 %found, [%place];
    setp.ne.u64 %differs, %found, %wanted;
    @%differs atom.add.u64 %before, [%count], 1;
"""
_BODIES = {
    "fill": "st.u64 [%place], %wanted;",
    "verify": _COUNT,
    "compare": "add.u64 %offset, %given, %offset;\n    ld.u64 %wanted, [%offset];" + _COUNT,
}
SOURCE = ".version 6.0\n.target sm_50\n.address_size 64\n" + "".join(
    _KERNEL.replace("NAME", name).replace("BODY", body) for name, body in _BODIES.items()
)


class Kernels:
    """Fills memory with a pattern, and counts the words that differ from it or from other memory."""

    def __init__(self, cuda: Cuda) -> None:
        self._cuda, module = cuda, ctypes.c_void_p()
        cuda.call("cuModuleLoadData", ctypes.byref(module), SOURCE.encode())
        self._functions = {name: ctypes.c_void_p() for name in _BODIES}
        for name, function in self._functions.items():
            cuda.call("cuModuleGetFunction", ctypes.byref(function), module, name.encode())
        self._count = cuda.allocate(WORD)

    def fill(self, data: ctypes.c_void_p, size: int, seed: int) -> None:
        self._launch("fill", data, size, seed)

    def verify(self, data: ctypes.c_void_p, size: int, seed: int) -> int:
        """Returns how many words are not as `fill` wrote them with this seed."""
        return self._counted("verify", data, size, seed)

    def compare(self, data: ctypes.c_void_p, other: ctypes.c_void_p, size: int) -> int:
        """Returns in how many words the two differ."""
        return self._counted("compare", data, size, other.value or 0)

    def _counted(self, name: str, data: ctypes.c_void_p, size: int, given: int) -> int:
        self._cuda.clear(self._count, WORD)
        self._launch(name, data, size, given)
        return int(struct.unpack("Q", self._cuda.download(self._count, WORD))[0])

    def _launch(self, name: str, data: ctypes.c_void_p, size: int, given: int) -> None:
        values = [data, ctypes.c_uint64(size // WORD), ctypes.c_uint64(given), self._count]
        arguments = (ctypes.c_void_p * len(values))(*(ctypes.addressof(value) for value in values))
        shape = _BLOCKS, 1, 1, _THREADS, 1, 1
        self._cuda.call("cuLaunchKernel", self._functions[name], *shape, 0, DEFAULT_STREAM, arguments, None)
