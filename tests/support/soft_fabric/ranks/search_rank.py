"""NCCL's discovery, merging of ports and search for rings and trees, for one node of a larger job.

It takes the steps of `ncclTopoGetSystem` and `initTransportsRank`, and NCCL logs the graphs as usual.
"""

import ctypes
import re
import struct
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_bool, c_int, c_int64, c_void_p
from pathlib import Path

from internals import HAS_CONTEXTS, NET_IB, call, start_net_ib
from meeting import FOLDER, OPTIONS, RANK, run

GPUS = Path("/run/soft-gpus").read_text().split()[::2]
XML_FILE = FOLDER / f"topology-{RANK}.xml"
MOST_XML_NODES, MOST_CHANNELS, RING, BALANCED_TREE = 256, 32, 4, 1
DeviceCounts = CFUNCTYPE(c_int, c_int, POINTER(c_int), POINTER(c_int))
SetDeviceCount = CFUNCTYPE(c_int, c_int, c_int)


class NetInfo(Structure):
    """`ncclTopoNetInfo` of 2.32."""

    _fields_ = [
        *[(name, c_bool) for name in ("coll", "gin", "rma", "net")],
        *[(name, c_int) for name in ("netPluginIndex", "maxDevsPerNic")],
        ("dmaBufSupport", c_bool),
        *[(name, c_int) for name in ("mergeLevel", "mergePolicy")],
        ("forceMerge", c_void_p),
        ("getDevCount", DeviceCounts),
        ("setVirtDevCount", SetDeviceCount),
        *[(name, c_void_p) for name in ("name", "getProperties", "makeVDevice", "devices", "map")],
    ]


def parsed(text):
    XML_FILE.write_text(text)
    xml = ctypes.create_string_buffer(struct.pack("ii", 0, MOST_XML_NODES), 16 << 20)
    call("ncclTopoGetXmlFromFile", bytes(XML_FILE), xml, 1)
    return xml


def with_gpus():
    """Return NCCL's description of the GPUs, all of them in the job, and this host's hash."""
    xml = parsed('<system version="1"></system>')
    for bus_id in GPUS:
        call("ncclTopoFillGpu", xml, bus_id.encode(), byref(c_void_p()))
    call("ncclTopoDumpXmlToFile", bytes(XML_FILE), xml)
    text = re.sub(r'<gpu dev="(\d+)"', r'\g<0> rank="\1" keep="1" gdr="1"', XML_FILE.read_text())
    cpu = re.search(r"<cpu [^>]*>", text)[0]
    for numa in ('numaid="0"', 'numaid="1"'):  # NCCL would look for a missing one in this machine's sysfs
        if numa not in text:
            text = text.replace("</system>", re.sub(r'numaid="\d"', numa, cpu) + "</cpu></system>")
    vendor, family, model = OPTIONS[1:]
    make = f'arch="x86_64" vendor="{vendor}" familyid="{family}" modelid="{model}"'
    return parsed(re.sub(r'arch="\w+"[^>]*', make, text)), int(re.search(r'host_hash="(\w+)"', text)[1], 16)


def add_adapters(xml, count):
    functions = {name: NET_IB[name] for name in ("getProperties", "makeVDevice", "devices", "name")}
    if not HAS_CONTEXTS:
        nothing_counted_yet = struct.pack("iiP", -1, -1, 0)
        call("ncclTopoProcessNet", xml, 0, None, nothing_counted_yet, *functions.values(), 1)
        return

    def device_counts(plugin, physical, virtual):
        physical[0], virtual[0] = count, -1
        return 0

    empty_map = (c_void_p * 6)()  # libstdc++'s std::map: both ends point to its own header
    empty_map[3] = empty_map[4] = ctypes.addressof(empty_map) + 8
    info = NetInfo(net=True, maxDevsPerNic=8, dmaBufSupport=True, mergeLevel=1, **functions)
    info.getDevCount, info.setVirtDevCount = DeviceCounts(device_counts), SetDeviceCount(lambda *_: 0)
    info.map = ctypes.addressof(empty_map)
    call("ncclTopoProcessNet", xml, None, byref(info))


def search(system, number, pattern, least, most):
    """Log one graph, and return its number of channels."""
    graph = (c_int * (1 << 18))(number, pattern, 0, 0, least, most)
    call("ncclTopoCompute", system, graph)
    call("ncclTopoPrintGraph", system, graph)
    return graph[6]


def main():
    _, count = start_net_ib()
    xml, host_hash = with_gpus()
    add_adapters(xml, count)
    system, blank_communicator = c_void_p(), ctypes.create_string_buffer(64 << 20)
    call("ncclTopoTrimXml", xml)
    call("ncclTopoGetSystemFromXml", xml, byref(system), host_hash)
    call("ncclTopoComputePaths", system, None)
    call("ncclTopoTrimSystem", system, blank_communicator)
    call("ncclTopoComputePaths", system, None)
    call("ncclTopoSearchInit", system)
    call("ncclTopoPrint", system)
    channels = search(system, 0, RING, 1, MOST_CHANNELS)
    search(system, 1, BALANCED_TREE, channels, channels)
    device = c_int()
    for rank in range(len(GPUS)):
        for channel in range(16):
            call("ncclTopoGetLocalNet", system, rank, channel, byref(c_int64()), byref(device))
            print(f"GPU {rank} sends on device {device.value}", flush=True)


run(main)
