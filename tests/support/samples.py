"""Samples of jobs, for tests of blame. Times are seconds from an arbitrary start."""

import msgspec

from ringdoctor.api.replay import replay
from ringdoctor.logs.read.tracebacks import read_errors
from ringdoctor.model.job import Frame, JobSample, RankSample, Recording

CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.77.0.2]:2378"
TIMED_OUT = (
    "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation"
)
IN_COLLECTIVE = (
    Frame("all_reduce", "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py", 2900),
    Frame("<module>", "train.py", 20),
)
LOADING = (Frame("load", "train.py", 7), Frame("<module>", "train.py", 18))


def raised(text, moment, function="<module>"):
    lines = ["Traceback (most recent call last):", f'  File "train.py", line 9, in {function}', text]
    return read_errors([(moment, line) for line in lines])


def rank(number, **seen):
    """A running rank on a node of its own, unless `seen` says otherwise."""
    usual = {"node": f"node{number + 1:02}", "pid": 100 + number}
    return RankSample(number=number, label=f"rank{number}", **usual | seen)


def failed(number, text, moment):
    return rank(number, status=1, ended=moment + 0.1, errors=raised(text, moment))


def sample(*ranks, **seen):
    placement = {}
    for one in ranks:
        placement.setdefault(one.node, []).append(one.number)
    return JobSample(time=1000, ranks=list(ranks), placement=placement, **seen)


def store(folder, kind, *samples):
    path = folder / f"{kind}.samples.json"
    path.write_bytes(msgspec.json.encode(Recording(kind=kind, samples=list(samples))))
    return path


def replayed(folder, kind, *samples):
    return replay(store(folder, kind, *samples))
