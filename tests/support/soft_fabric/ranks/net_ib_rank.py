"""One rank of a ring in which each NET/IB device sends 1 MiB to the next rank's device of the same number."""

import ctypes
import random
import time
from ctypes import byref, c_int, c_size_t, c_void_p

from internals import HAS_CONTEXTS, call, start_net_ib
from meeting import RANK, SIZE, fetch, publish, run

BYTES, HANDLE_BYTES, HOST_MEMORY = 1 << 20, 128, 1
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def connect(context, device):
    listener, sender, receiver, no_offload = c_void_p(), c_void_p(), c_void_p(), c_void_p()
    handle = ctypes.create_string_buffer(HANDLE_BYTES)
    listening = [context, device] if HAS_CONTEXTS else [device]
    connecting = [context, device] if HAS_CONTEXTS else [device, byref(c_int(-1))]
    call("listen", *listening, handle, byref(listener))
    publish(f"handle{device}", handle.raw)
    handle.raw = fetch(f"handle{device}", NEXT)
    while not sender or not receiver:
        if not sender:
            call("connect", *connecting, handle, byref(sender), byref(no_offload))
        if not receiver:
            call("accept", listener, byref(receiver), byref(no_offload))
        time.sleep(0.002)
    return sender, receiver


def registered(connection, data):
    buffer, region = ctypes.create_string_buffer(data, BYTES), c_void_p()
    call("regMr", connection, buffer, BYTES, HOST_MEMORY, byref(region))
    return buffer, region


def is_done(request):
    done = c_int()
    call("test", request, byref(done), (c_int * 8)())
    return bool(done)


def exchange(sender, receiver):
    source, source_region = registered(sender, random.Random(RANK).randbytes(BYTES))
    target, target_region = registered(receiver, b"")
    sending, receiving, sent, received = c_void_p(), c_void_p(), False, False
    arrays_of_one = [c_void_p(ctypes.addressof(target)), c_size_t(BYTES), c_int(), target_region, c_void_p()]
    call("irecv", receiver, 1, *map(byref, arrays_of_one), byref(receiving))
    while not sent or not received:
        if not sending:
            call("isend", sender, source, BYTES, 0, source_region, None, byref(sending))
        elif not sent:
            sent = is_done(sending)
        received = received or is_done(receiving)
        time.sleep(0.002)
    if target.raw != random.Random(PREVIOUS).randbytes(BYTES):
        raise RuntimeError("the data is wrong")


def main():
    context, count = start_net_ib()
    publish("devices", bytes([count]))
    shared = min(fetch("devices", rank)[0] for rank in range(SIZE))
    if not shared:
        raise RuntimeError("a rank has no device")
    for device in range(shared):
        exchange(*connect(context, device))


run(main)
