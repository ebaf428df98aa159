"""Seeded mutations of what members send each other: no crash, no hang, and nothing refused is served."""

import copy
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ringdoctor import RingdoctorError
from ringdoctor.agent.probes.operations import STOP_LISTENER
from ringdoctor.agent.runtime.core import Agent
from ringdoctor.connectors.peers.guard import Guard
from ringdoctor.connectors.peers.local import NodeAgent
from ringdoctor.connectors.stores import open_store
from ringdoctor.inprocess.meeting import Meeting
from ringdoctor.model import storage
from ringdoctor.model.bench import TUNABLE
from ringdoctor.model.derivable import is_derivable
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey.session import Session
from tests.support.needs import ROOT

HARMFUL = ["/missing/lib.so", "../../escaped", "LD_PRELOAD", "job.start", "plugins.load", "a\r\nSAVE\r\n"]
ODD = [None, True, -1, 0, 7, 10**30, 1e308, float("nan"), "", "\ud800", [], {}, [[]], {"event": 1}]
TOKEN = "ab" * 32
SETTINGS = {"NCCL_SOCKET_IFNAME": "=eth0", "NCCL_NET_PLUGIN": None}
TARGETS = [{"address": "127.0.0.1", "port": 9}]
RANK = {"settings": SETTINGS, "rank": 1, "world": 2}
REQUESTS = [
    ("facts.collect", {"names": ["master"], "timeout": 5}),
    ("listener.start", {"token": TOKEN, "number": 1, "master_port": None}),
    ("stream.send", {"token": TOKEN, "number": 1, "targets": TARGETS, "seconds": 1}),
    ("ranks.step", {"op": "nccl_rank.prepare", "each": [{"library": "/own/nccl.so", "gpu": 0}]}),
    ("ranks.step", {"op": "nccl_rank.verify", "each": [{**RANK, "root": "00" * 128}]}),
    ("ranks.step", {"op": "torch_rank.verify", "each": [{**RANK, "root": ["master", 9]}]}),
    ("writes.step", {"op": "prepare", "args": {"library": "/own/verbs.so", "seed": TOKEN}, "timeout": 5}),
]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def mutated(value, luck):
    value = copy.deepcopy(value)
    holder, key = luck.choice(list(places(value)))
    action = luck.random()
    if action < 0.1:
        del holder[key]
    elif action < 0.25 and isinstance(holder, dict):
        holder[luck.choice(HARMFUL)] = luck.choice(HARMFUL)
    else:
        holder[key] = copy.deepcopy(luck.choice(HARMFUL + ODD))
    return value


def test_no_mutated_request_carries_harm_to_an_operation(monkeypatch):
    served, luck = [], random.Random(1)
    monkeypatch.setattr(Agent, "submit", lambda self, request: served.append(request))
    guard = Guard(["master"], {})
    guard.learn({"software": {"nccl_path": "/own/nccl.so"}, "rdma": {"library": "/own/verbs.so"}})
    agent = NodeAgent(lambda reply: None, {}, [], guard)
    requests = [{"id": 1, "op": op, "args": args} for op, args in REQUESTS]
    for request in requests:
        agent.submit(request)
    assert served == requests
    for _ in range(5000):
        agent.submit(mutated(luck.choice(requests), luck))
    assert len(served) > 100
    for request in served:
        text = json.dumps([request["op"], request.get("args")])
        assert not any(json.dumps(word) in text for word in HARMFUL), request


def corrupting(store, luck, turn):
    """Before one write in three, it writes a mutated copy too."""

    def twice(write):
        def written(name, data):
            with turn:
                forged = json.dumps(mutated(json.loads(data), luck)).encode()
                cut, chance = luck.randrange(len(forged)), luck.random()
            if chance < 0.33:
                write(name, forged[:cut] if chance < 0.03 else forged)
            write(name, data)

        return written

    store.put, store.push = twice(store.put), twice(store.push)
    return store


@pytest.mark.parametrize("first_seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (12, 24, 36))])
def test_a_meeting_with_mutated_messages_ends_in_a_result_or_a_clear_error(tmp_path, first_seed):
    def work(channel, placement):
        session = Session(channel)
        for _ in range(3):
            session.ask(STOP_LISTENER, {node: {} for node in channel.nodes}, 1)
        return "done"

    def member(seed, rank):
        store = open_store(tmp_path / "a" / "store", str(seed))
        meeting = Meeting(
            store=corrupting(store, random.Random(f"{seed} {rank}"), threading.Lock()),
            title="run",
            advice="",
            world_size=2,
            rank=rank,
            environ={},
            wait=4,
            patience=2,
        )
        try:
            return meeting.hold(work)[1]
        except RingdoctorError as error:
            return error

    with ThreadPoolExecutor(24) as pool:
        jobs = [pool.submit(member, first_seed + n, rank) for n in range(12) for rank in range(2)]
        ends = [job.result(60) for job in jobs]
    assert "done" in ends
    assert not any("stopped working" in str(end) for end in ends), ends
    assert not list(tmp_path.rglob("escaped"))


def test_members_accept_what_plans_derive():
    paths = sorted((ROOT / "tests/data/snapshots").rglob("*.json*"))
    reports = (diagnose(storage.load(path)) for path in paths)
    derived = {item for report in reports for values in report.settings.values() for item in values.items()}
    assert derived
    assert [item for item in derived if not is_derivable(*item)] == []
    assert all(is_derivable(name, "4") or is_derivable(name, "SYS") for name in TUNABLE)
