"""Constructed series of samples of a running job. A rank's behaviour is a function of the sample's number."""

import random

from ringdoctor.model.job import Connection, Frame, JobSample, NodeSample, Process, RankSample, Wait

TORCH = "/env/lib/python3.12/site-packages/torch"
C10D = f"{TORCH}/distributed/distributed_c10d.py"


def at(line, *inside):
    """A stack at a line of train.py, inside these pairs of function and file, innermost first."""
    return (*(Frame(function, file, 1) for function, file in inside), Frame("<module>", "train.py", line))


ALL_REDUCE = at(20, ("all_reduce", C10D), ("wrapper", f"{TORCH}/distributed/c10d_logger.py"))
BARRIER = at(22, ("barrier", C10D))
BROADCAST = at(23, ("broadcast", C10D))
RECEIVE = at(24, ("recv", C10D))
JOINING = at(3, ("_create_c10d_store", f"{TORCH}/distributed/rendezvous.py"), ("init_process_group", C10D))
IMPORTING = at(1, ("_find_and_load", "<frozen importlib._bootstrap>"))
NEXT_BATCH = at(
    10,
    ("select", "/env/lib/python3.12/selectors.py"),
    ("_try_get_data", f"{TORCH}/utils/data/dataloader.py"),
)
SAVING = at(30, ("_save", f"{TORCH}/serialization.py"))
COMPILING = at(12, ("_compile", f"{TORCH}/_dynamo/convert_frame.py"))
ACCEPTING = at(40, ("accept", "/env/lib/python3.12/socket.py"))
COMPUTING = at(12)
ITEM = at(15)


def still(stack, kind="futex", target="", **more):
    """A process that stands at one place."""
    return lambda n: {"state": "S", "stack": stack, "waits_for": Wait(kind, target), "cpu_seconds": 1, **more}


def busy(stack, **more):
    return lambda n: {"state": "R", "stack": stack, "cpu_seconds": n, **more}


def stepping(waiting, wait=ALL_REDUCE, work=COMPUTING, looks=10, seed=0):
    """A rank that gets on, and waits for this share of its time."""
    chance = random.Random(seed)

    def behaviour(n):
        burst = [wait if chance.random() < waiting else work for _ in range(looks)]
        return {"state": "S", "stack": burst[-1], "burst": burst[:-1], "received": n << 20}

    return behaviour


def series(*behaviours, count=3, per_node=1, **job):
    """Samples a second apart, of ranks that are connected in a ring. A behaviour of None has no process."""
    size = len(behaviours)
    names = [f"node{number // per_node + 1:02}" for number in range(size)]
    samples = []
    for n in range(count):
        stacks = {}
        ranks = [_rank(r, names, does(n), stacks) for r, does in enumerate(behaviours) if does]
        given = {key: value(n) if callable(value) else value for key, value in job.items()}
        usual = {
            "world_size": size,
            "master": "node01:29500",
            "nodes": {name: NodeSample() for name in names},
        }
        samples.append(JobSample(time=1000 + n, ranks=ranks, stacks=list(stacks), **usual | given))
    return samples


def address(node):
    number = int(node.removeprefix("node"))
    return f"10.0.{number // 256}.{number % 256}"


def _rank(number, names, seen, stacks):
    def interned(fields):
        fields = dict(fields)
        for key in ("stack", "native"):
            if fields.get(key):
                fields[key] = stacks.setdefault(fields[key], len(stacks))
        return fields

    seen = interned(seen)
    seen["burst"] = [stacks.setdefault(stack, len(stacks)) for stack in seen.get("burst", [])]
    seen["children"] = [Process(**interned(child)) for child in seen.get("children", [])]
    received, silent = seen.pop("received", 0), seen.pop("silent_to", ())
    connections = [
        Connection(
            address=address(names[number]),
            port=40000 + number,
            peer=address(names[peer]),
            peer_port=40000 + peer,
            received=received,
            retries=4 if peer in silent else 0,
        )
        for peer in {(number + step) % len(names) for step in (1, -1)}
    ]
    seen.setdefault("connections", connections)
    return RankSample(node=names[number], number=number, pid=100 + number, **seen)
