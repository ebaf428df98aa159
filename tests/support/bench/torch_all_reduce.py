"""Times all-reduce through torch, as the yardstick for `bench`. Rank 0 prints bus bandwidths by size.

With ALTERNATE set, each rank also joins a communicator of bench's own driver, and the two take turns.
"""

import json
import os
from pathlib import Path

import torch
import torch.distributed as dist

from ringdoctor.agent.collectives.bench_rank import Member
from ringdoctor.agent.collectives.nccl_rank import Device

SIZES = (64 << 20, 256 << 20)


def through_torch(size):
    values = torch.ones(size // 4, device="cuda")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(2):
        dist.all_reduce(values)
    repeats = max(3, (384 << 20) // size)
    start.record()
    for _ in range(repeats):
        dist.all_reduce(values)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / repeats


def join_own():
    maps = Path("/proc/self/maps").read_text().splitlines()
    device = Device(next(line.split()[-1] for line in maps if "libnccl.so" in line), 0)
    root = [device.nccl.unique_id() if rank == 0 else None]
    dist.broadcast_object_list(root)
    member = Member(device, root[0], rank, world, max(SIZES))
    return lambda size: member.time("all-reduce", size // 4, 0.25)


rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(0)
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
timers = {"torch": through_torch, **({"bench": join_own()} if os.environ.get("ALTERNATE") else {})}
found = {name: {size: [] for size in SIZES} for name in timers}
for _ in range(7 if len(timers) > 1 else 1):
    for size in SIZES:
        for name, timer in timers.items():
            found[name][size].append(size / timer(size) * 2 * (world - 1) / world)
if rank == 0:
    print("busbw", json.dumps(found), flush=True)
dist.destroy_process_group()
