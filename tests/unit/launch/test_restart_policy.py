"""What follows a failure, and who takes a node's place."""

import pytest

from ringdoctor.launch.pool import Pool
from ringdoctor.model.findings import Report, with_exclude
from ringdoctor.model.job import RaisedError, RankSample
from ringdoctor.rules.job.findings import rank_failed, unreachable
from ringdoctor.rules.job.restart import Failure, decide, position_in


def failure(node="b", error="ValueError: batch 7", nodes="ab", status=1, **rest):
    rank = RankSample(node=node, number=nodes.index(node), status=status)
    finding = rank_failed(rank, RaisedError(text=error, moment=0, where="train.py:41") if error else None)
    return Failure(nodes=list(nodes), report=Report(findings=[finding]), status=rank.exit_status, **rest)


def killed(node="b", **rest):
    return failure(node, None, status=-9, **rest)


def after(*failures, spares=1, max_restarts=20):
    return decide(failures, max_restarts=max_restarts, spares=spares)


def test_a_first_failure_restarts_at_once_on_the_same_nodes():
    decision = after(failure())
    assert (decision.give_up, decision.replace, decision.pause) == (None, {}, 0)


def test_the_same_error_is_tried_once_on_a_spare():
    twice = [failure(error="OSError: pid 12"), failure("a", error="OSError: pid 3456")]
    assert list(after(*twice).replace) == ["a"]
    assert "2 times" in after(*twice, spares=0).give_up
    assert "3 times" in after(*twice, failure("c", "OSError: pid 7", "cb"), spares=5).give_up


def test_different_errors_are_not_one_bug():
    assert after(failure(), failure(error="KeyError: 'x'"), spares=0).give_up is None


@pytest.mark.parametrize(
    ("first", "second", "goes_on"),
    [
        ({"position": (0, 57)}, {"position": (0, 900)}, True),
        ({"position": (0, 57)}, {"position": (1, 3)}, True),
        ({"position": (0, 57)}, {"position": (0, 58)}, False),
        ({"position": (0, 57)}, {"position": (0, 57), "seconds": 9000}, False),
        ({}, {"seconds": 9000}, True),
        ({"seconds": 9000}, {"seconds": 40}, False),
    ],
)
def test_progress_excuses_the_same_error(first, second, goes_on):
    assert (after(failure(**first), failure(**second), spares=0).give_up is None) == goes_on


def test_a_kill_from_outside_is_no_bug_and_the_pauses_grow():
    decisions = [after(*[killed()] * times, spares=0) for times in range(1, 9)]
    assert [one.pause for one in decisions] == [0, 2, 4, 8, 16, 32, 60, 60]
    assert not any(one.give_up for one in decisions)


def test_a_node_is_replaced_at_its_second_fault_even_after_progress():
    assert after(killed("a"), killed("b")).replace == {}
    decision = after(killed(position=(0, 5)), killed("a", position=(0, 50)), killed(position=(0, 500)))
    assert (list(decision.replace), decision.pause) == (["b"], 0)


def test_a_lost_node_is_replaced_at_its_first_fault():
    report = Report(findings=[unreachable({"b": "no answer"}, "was lost")], nodes={"a": [], "b": []})
    assert after(Failure(nodes="ab", report=with_exclude(report))).replace == {"b": "node.unreachable"}


def test_a_stall_that_follows_the_rank_to_a_spare_ends_the_run():
    twice = [failure(stalled=True, status=124)] * 2
    assert after(*twice, failure("c", nodes="ac", stalled=True, status=124)).give_up
    assert not after(*twice, failure("a", nodes="ac", stalled=True, status=124)).give_up


@pytest.mark.parametrize("last", [failure(signalled=True), failure(error=None, status=-10)])
def test_a_signal_ends_the_run(last):
    assert "signal" in after(last).give_up


def test_restarts_are_counted():
    assert after(killed(), max_restarts=1).give_up is None
    assert after(killed(), killed(), max_restarts=1).give_up == "--max-restarts allows 1 restart."


@pytest.mark.parametrize(
    ("output", "position"),
    [
        ("[a rank0] step 9 loss 2.5\n[b rank1] step 7\n[a rank0] step 10\n", (0, 7)),
        ("[a rank0] Epoch: 3 | global_step=1200 | lr 0.1\n", (3, 1200)),
        ("[a rank0] iter 40: loss 1.2, time 31ms\n", (0, 40)),
        ("[step1 rank0] loading 4 shards\n", None),
    ],
)
def test_the_position_is_the_slowest_ranks(output, position):
    assert position_in(output) == position


def test_a_suspect_returns_only_where_the_job_needs_it():
    pool = Pool("abc", 1)
    assert (pool.replace_suspect("a"), pool.replace_suspect("b"), pool.active) == ("c", None, ["c", "b"])
    assert (pool.remove(["b"]), pool.active) == ({"b": "a"}, ["c", "a"])
    assert not pool.can_replace(["a"])
