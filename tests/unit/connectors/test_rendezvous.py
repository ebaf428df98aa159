"""The members' protocol, with threads for members and a real folder for the store."""

import json
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor import ClusterError, InputError, JoinError, JoinTimeout, MemberLost, StoreError
from ringdoctor.connectors.peers.rank_assignment import MemberInfo, assign_ranks, conflict
from ringdoctor.connectors.stores import open_store
from ringdoctor.connectors.stores.base import LIFETIME, Unavailable
from ringdoctor.inprocess.meeting import Meeting
from ringdoctor.model.names import ranks_text
from tests.support.labs import eventually


def meet(folder, size=3, rank=None, *, wait=30, patience=10, run_id="run", work=None, delay=0, wrap=None):
    time.sleep(delay)
    store = open_store(folder, run_id)
    meeting = Meeting(
        store=wrap(store) if wrap else store,
        title="run",
        advice="",
        world_size=size,
        rank=rank,
        environ={},
        wait=wait,
        patience=patience,
    )
    try:
        return meeting.hold(work or (lambda channel, placement: run_id))
    except (JoinError, InputError, ZeroDivisionError) as error:
        return error


def everyone(folder, *members):
    with ThreadPoolExecutor(len(members)) as pool:
        return list(pool.map(lambda options: meet(folder, **options), members))


def ranks(outcomes):
    assert not any(isinstance(outcome, Exception) for outcome in outcomes), outcomes
    return [placement.rank for placement, _ in outcomes]


@pytest.mark.parametrize("size", [1, 2, 24])
def test_members_that_arrive_at_once_get_every_rank_once(tmp_path, size):
    assert sorted(ranks(everyone(tmp_path, *[{"size": size}] * size))) == list(range(size))


def test_own_ranks_are_kept_and_the_rest_are_filled_in(tmp_path):
    assert ranks(everyone(tmp_path, {"rank": 2}, {}, {"rank": 0, "delay": 0.2})) == [2, 1, 0]


def test_two_runs_never_mix_and_a_run_id_can_be_used_again(tmp_path):
    names = ["a/b", "a/b ", "../é"] * 2
    for _ in range(2):
        outcomes = everyone(tmp_path, *[{"size": 2, "run_id": name} for name in names])
        assert [result for _, result in outcomes] == names


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ([{"rank": 0}, {"rank": 0}, {"rank": 2, "delay": 1}], "Rank 0 is a duplicate"),
        ([{"size": 3}, {"size": 4}, {"size": 3, "delay": 0.3}, {"size": 4, "delay": 0.6}], "world size"),
        ([{"rank": 1, "wait": 1.5}, {"rank": 1, "wait": 1.5}], "Rank 1 is a duplicate"),
    ],
)
def test_a_conflict_is_an_error_on_every_member(tmp_path, members, words):
    for error in everyone(tmp_path, *members):
        assert (type(error), words in str(error)) == (JoinError, True), error


def test_a_timeout_says_who_arrived_on_every_member(tmp_path):
    first, later = everyone(
        tmp_path, {"size": 5, "rank": 1, "wait": 1.5}, {"size": 5, "rank": 4, "wait": 2, "delay": 0.2}
    )
    for error in (first, later):
        assert isinstance(error, JoinTimeout)
        assert "2 of 5 members arrived" in str(error)
        assert "3 are missing: ranks 0 and 2-3" in str(error)
    copy = pickle.loads(pickle.dumps(first))  # as Celery passes it on
    assert (str(copy), copy.report) == (str(first), first.report)


def test_a_member_that_comes_after_the_group_formed_is_told_so(tmp_path):
    everyone(tmp_path, {"size": 2}, {"size": 2})
    assert "A group of 2 formed earlier" in str(meet(tmp_path, wait=0.5))


def test_the_roll_outlives_its_keeper(tmp_path):
    impatient, *rest = everyone(tmp_path, {"wait": 0.7}, {"delay": 0.2}, {"delay": 1.2}, {"delay": 1.2})
    assert isinstance(impatient, JoinTimeout)
    assert sorted(ranks(rest)) == [0, 1, 2]


@pytest.mark.parametrize(
    "status", [b"", b"\xff\x00", b"[1]", json.dumps({"keeper": "dead", "arrived": 9}).encode()]
)
def test_whatever_is_in_the_status_is_replaced(tmp_path, status):
    open_store(tmp_path, "run").put("board", status)
    assert sorted(ranks(everyone(tmp_path, {}, {}, {}))) == [0, 1, 2]


def test_an_error_of_rank_0_reaches_everyone(tmp_path):
    options = {"size": 2, "work": lambda channel, placement: 1 / 0}
    own, relayed = everyone(tmp_path, {**options, "rank": 0}, {**options, "rank": 1})
    assert isinstance(own, ZeroDivisionError)
    assert "stopped the check: ZeroDivisionError" in str(relayed)


def test_a_fault_that_a_dead_member_caused_is_not_blamed_on_the_cluster(tmp_path):
    dead = threading.Event()

    def mortal(store):
        push = store.push
        store.push = lambda box, payload: dead.is_set() or push(box, payload)
        return store

    def work(channel, placement):
        dead.set()
        raise ClusterError("the collective failed")

    options = {"work": work, "patience": 1.5}
    ends = everyone(tmp_path, *({**options, "rank": n, "wrap": mortal if n == 2 else None} for n in range(3)))
    assert [(type(error), "rank 2" in str(error)) for error in ends[:2]] == [(MemberLost, True)] * 2


def test_a_busy_rank_0_is_not_taken_for_dead(tmp_path):
    options = {"size": 2, "patience": 1.5, "work": lambda channel, placement: time.sleep(2.5)}
    assert sorted(ranks(everyone(tmp_path, options, options))) == [0, 1]


def test_a_write_that_seemed_to_fail_is_delivered_once(tmp_path):
    def unsure(store):
        push, seen = store.push, set()

        def push_then_fail(box, payload):
            push(box, payload)
            if b'"reply"' in payload and payload not in seen:
                seen.add(payload)
                raise Unavailable("timed out")

        store.push = push_then_fail
        return store

    def work(channel, placement):
        channel._mailbox.send(placement.members[1].address, {"request": {"id": 1, "op": "listener.stop"}})
        return [channel._mailbox.receive(20).message["reply"], channel._mailbox.receive(0.8)]

    outcomes = everyone(tmp_path, *[{"size": 2, "work": work, "wrap": unsure}] * 2)
    assert outcomes[0][1] == [{"id": 1, "result": None}, None]


def test_a_request_that_overtakes_the_placement_is_still_answered(tmp_path):
    def slow_to_assign(store):
        push = store.push
        store.push = lambda box, payload: (
            time.sleep(0.5 * (b'"seat":{"rank":2' in payload.replace(b" ", b""))),
            push(box, payload),
        )
        return store

    leader = {"rank": 1, "wrap": slow_to_assign}
    assert ranks(everyone(tmp_path, leader, {"rank": 0, "delay": 0.2}, {"rank": 2, "delay": 0.4})) == [
        1,
        0,
        2,
    ]


@pytest.mark.slow
def test_a_slow_store_is_not_swamped(tmp_path):
    def slow(store):
        def delayed(call):
            def slowly(*args):
                result = call(*args)
                time.sleep(0.1 * (1 + (len(result) if isinstance(result, list) else 0)))
                return result

            return slowly

        for name in ("put", "get", "push", "take"):
            setattr(store, name, delayed(getattr(store, name)))
        return store

    members = [{"size": 24, "wrap": slow, "wait": 120, "patience": 20}] * 24
    assert sorted(ranks(everyone(tmp_path, *members))) == list(range(24))


def test_a_store_that_hangs_is_an_error(tmp_path):
    open_store(tmp_path, "run").put("board", b"")
    (status,) = tmp_path.glob("*/board")
    status.unlink()
    os.mkfifo(status)  # opening it blocks, as on a file server that has gone
    error = meet(tmp_path, patience=0.5)
    status.write_bytes(b"")
    assert (type(error), "no answer" in str(error)) == (StoreError, True)


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    assert "Not a directory" in str(meet(tmp_path / "file" / "store"))


def test_old_entries_are_swept_and_nothing_else_is(tmp_path):
    for run_id in ("old", "recent"):
        open_store(tmp_path, run_id).push("box", b"letter")
        if run_id == "old":
            (tmp_path / "checkpoints").mkdir()
            (tmp_path / "checkpoints" / "model.pt").touch()
            for path in tmp_path.rglob("*"):
                os.utime(path, (0, time.time() - 2 * LIFETIME))
    meet(tmp_path, 1)
    assert eventually(lambda: len(list(tmp_path.glob("ringdoctor-*"))) == 2)
    assert (tmp_path / "checkpoints" / "model.pt").exists()
    assert [open_store(tmp_path, run_id).take("box") for run_id in ("old", "recent")] == [[], [b"letter"]]


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("xy"), st.booleans()), min_size=1), st.randoms()
)
def test_placements_are_consistent(members, random):
    size = len(members)
    order = random.sample(range(size), size)
    infos = {
        str(n): MemberInfo(world_size=size, rank=order[n] if own else None, hostname=name, machine=machine)
        for n, (name, machine, own) in enumerate(members)
    }
    assert conflict(infos) is None
    placements = assign_ranks(infos)
    assert sorted(placement.rank for placement in placements.values()) == list(range(size))
    assert all(info.rank in (None, placements[address].rank) for address, info in infos.items())
    assert len({placement.node for placement in placements.values()}) == len(
        {member[:2] for member in members}
    )
    for placement in placements.values():
        local = sorted(other.rank for other in placements.values() if other.node == placement.node)
        assert (local.index(placement.rank), len(local)) == (placement.local_rank, placement.local_world_size)
        assert placement.rank or (placement.node_rank, len(placement.members)) == (0, size)


def test_more_members_than_the_world_size_is_a_conflict():
    assert "3 members arrived" in conflict({name: MemberInfo(world_size=2, hostname=name) for name in "abc"})


def test_ranks_text():
    assert [ranks_text([3]), ranks_text([7, 0, 1, 2])] == ["rank 3", "ranks 0-2 and 7"]
