"""Several runs in one file, and what only looks like them."""

import pytest

from tests.support.logs.writing import (
    CRASH,
    ENDED,
    LAUNCHED,
    answer,
    connected,
    explained,
    losses,
    raised,
    timeout,
)


@pytest.mark.parametrize("work", [[*losses(), ENDED], losses(400)], ids=["finished", "long"])
def test_the_last_run_in_a_file_decides(tmp_path, work):
    report = explained(tmp_path, [LAUNCHED, *CRASH, LAUNCHED, *work])
    assert (report.verdict, report.not_checked[0].what[:12]) == ("healthy", "Earlier runs")
    full = raised(0, "OSError: [Errno 28] No space left on device")
    assert answer(explained(tmp_path, [LAUNCHED, *CRASH, LAUNCHED, *work, *full])) == "host.disk-full"


def test_the_logs_of_two_nodes_in_one_file_are_one_run(tmp_path):
    first = [LAUNCHED, *losses(), *CRASH]
    assert answer(explained(tmp_path, [*first, LAUNCHED, *losses()])) == "job.rank-failed"
    assert answer(explained(tmp_path, [*first, LAUNCHED, *losses(400), timeout(2)])) != "healthy"


def test_stdout_below_stderr_is_one_run(tmp_path):
    assert answer(explained(tmp_path, [LAUNCHED, *CRASH, *connected(1), *losses(400)])) != "healthy"


@pytest.mark.parametrize(
    ("time", "last_run", "cause"),
    [
        ("0301 10:25:00", raised(0, "OSError: [Errno 28] No space left on device"), "host.disk-full"),
        ("0301 10:25:00", raised(0, "ValueError: no such split"), "ValueError"),
        ("0301 10:20:50", raised(0, "ValueError: no such split"), "KeyError"),
        ("0301 10:19:00", raised(0, "ValueError: no such split"), "KeyError"),
        ("0301 10:25:00", [timeout(0)], "KeyError"),
        ("0302 09:00:00", [timeout(0)], "job.undetermined"),
    ],
    ids=["stated", "own", "a slow node", "another node's log", "a node that waited", "the next day"],
)
def test_the_clock_tells_a_later_run_from_another_node(tmp_path, time, last_run, cause):
    lines = [f"W0301 10:19:00.000 700 run.py:9] {LAUNCHED}", *CRASH, f"W{time}.000 900 run.py:9] {LAUNCHED}"]
    first = explained(tmp_path, lines + last_run).findings[0]
    assert cause in f"{first.id} {first.summary}"


def test_a_rank_that_prints_no_steps_follows_rank_0_into_the_last_run(tmp_path):
    failure = [LAUNCHED, *raised(0, "KeyError: 'labels'")]
    first = [*failure, LAUNCHED, *losses(400)]
    assert answer(explained(tmp_path, first, [*failure, LAUNCHED])) == "healthy"
    assert answer(explained(tmp_path, first, failure)) == "job.rank-failed"
    assert (
        answer(explained(tmp_path, first, [*failure, LAUNCHED, *raised(1, "OSError: 5")]))
        == "job.rank-failed"
    )


@pytest.mark.parametrize(("time", "verdict"), [("10:20:43", "healthy"), ("10:19:00", "faulty")])
def test_a_run_that_starts_after_a_failure_needs_only_a_few_steps(tmp_path, time, verdict):
    first, again = (
        f"[2026-03-01 {at},000] Initializing TorchBackend in DeepSpeed" for at in ("10:19:00", time)
    )
    assert explained(tmp_path, [first, *CRASH, again, *losses()]).verdict == verdict


@pytest.mark.parametrize(("time", "verdict"), [("10:20:43", "healthy"), ("10:20:39", "faulty")])
def test_ranks_that_torchrun_restarted_and_that_finished(tmp_path, time, verdict):
    later = [f"2026-03-01 {time},000 [rank 0] {line}" for line in [*losses(), "Training completed"]]
    assert explained(tmp_path, [LAUNCHED, *later[:2], *CRASH, *later]).verdict == verdict
