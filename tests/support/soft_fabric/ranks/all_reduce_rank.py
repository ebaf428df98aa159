"""One rank of a checked all-reduce, with nothing but libnccl and libcuda."""

import array
import ctypes
import time
from ctypes import byref, c_int, c_size_t, c_void_p

from meeting import LIBNCCL, OPTIONS, RANK, SIZE, fetch, publish, run

COUNT = 1 << 20
BYTES = 4 * COUNT
NCCL_INT32, NCCL_SUM, CUDA_NOT_READY = 2, 0, 600
libnccl, libcuda = ctypes.CDLL(LIBNCCL), ctypes.CDLL("libcuda.so.1")
libnccl.ncclGetErrorString.restype = ctypes.c_char_p


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


def raise_for(status, name):
    if status:
        raise RuntimeError(f"{name} failed: {libnccl.ncclGetErrorString(status).decode()}")


def nccl(name, *arguments):
    raise_for(getattr(libnccl, name)(*arguments), name)


def cuda(name, *arguments):
    if status := getattr(libcuda, name)(*arguments):
        raise RuntimeError(f"{name} returned {status}")


def numbers(start, step=1):
    return array.array("i", range(start, start + step * COUNT, step)).tobytes()


def on_gpu(data):
    buffer = c_void_p()
    cuda("cuMemAlloc_v2", byref(buffer), c_size_t(BYTES))
    cuda("cuMemcpyHtoD_v2", buffer, data, c_size_t(BYTES))
    return buffer


def expect(comm, buffer, wanted):
    status, result = c_int(), ctypes.create_string_buffer(BYTES)
    while libcuda.cuStreamQuery(None) == CUDA_NOT_READY:
        nccl("ncclCommGetAsyncError", comm, byref(status))
        raise_for(status.value, "the collective")
        time.sleep(0.01)
    cuda("cuMemcpyDtoH_v2", result, buffer, c_size_t(BYTES))
    if result.raw != wanted:
        raise RuntimeError("the result is wrong")


def main():
    context, comm, unique = c_void_p(), c_void_p(), UniqueId()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", byref(context), 0)
    cuda("cuCtxSetCurrent", context)
    own, result = on_gpu(numbers(RANK)), on_gpu(bytes(BYTES))
    if RANK == 0:
        nccl("ncclGetUniqueId", byref(unique))
        publish("id", bytes(unique))
    nccl("ncclCommInitRank", byref(comm), SIZE, UniqueId.from_buffer_copy(fetch("id", 0)), RANK)
    nccl("ncclAllReduce", own, result, c_size_t(COUNT), NCCL_INT32, NCCL_SUM, comm, None)
    expect(comm, result, numbers(sum(range(SIZE)), SIZE))
    if "send-receive" in OPTIONS:
        nccl("ncclGroupStart")
        nccl("ncclSend", own, c_size_t(COUNT), NCCL_INT32, (RANK + 1) % SIZE, comm, None)
        nccl("ncclRecv", result, c_size_t(COUNT), NCCL_INT32, (RANK - 1) % SIZE, comm, None)
        nccl("ncclGroupEnd")
        expect(comm, result, numbers((RANK - 1) % SIZE))
    nccl("ncclCommDestroy", comm)
    print("the result is right", flush=True)


run(main)
