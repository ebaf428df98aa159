"""Which rank gets the blame, and what is left behind."""

import os
import signal
import sys

import msgspec
import pytest

from ringdoctor.api.replay import replay
from ringdoctor.model import recordings
from tests.support.cli import alarms, report_of
from tests.support.jobs import CHECKPOINTING, Running, write
from tests.support.labs import eventually, processes, target

CLOSED = "RuntimeError('[gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.77.0.2]:2378')"


@pytest.fixture
def ranks(pair, run, tmp_path, monkeypatch):
    """Runs one program as rank 0 and another as rank 1, from the same moment. Its samples must replay."""

    def start(first, second, *options):
        for number, text in enumerate([first, second]):
            meet = f"open('{number}', 'w')\nwhile not os.path.exists('{1 - number}'): time.sleep(0.01)\n"
            write(tmp_path, f"import os, sys, time, traceback\n{meet}{text}", f"{number}.py")
        done = run(
            "--format", "json", *options, "--exec", "--", "sh", "-c", f"exec {sys.executable} $RANK.py"
        )
        report = report_of(done)
        if done.returncode:
            monkeypatch.chdir(tmp_path)  # evidence names files as the folder was named
            replayed = replay(recordings.find("logs"))
            assert msgspec.json.decode(msgspec.json.encode(replayed.findings)) == report["findings"]
        return done.returncode, report

    return start


@pytest.mark.parametrize(
    ("first", "second", "status", "said"),
    [
        ("time.sleep(600)", "raise ValueError('no labels')", 1, "ValueError: no labels"),
        ("time.sleep(600)", "sys.exit(7)", 7, "it exited with status 7."),
        (f"time.sleep(0.2); raise {CLOSED}", "os.kill(os.getpid(), 9)", 137, "it was killed by SIGKILL."),
        ("time.sleep(600)", "def broken(:", 1, "SyntaxError: invalid syntax"),
        (
            f"raise {CLOSED}",
            "import atexit; atexit.register(time.sleep, 600); raise KeyError('x')",
            1,
            "KeyError: 'x'",
        ),
        (
            "time.sleep(600)",
            f"try: raise KeyError('x')\nfinally: raise {CLOSED}",
            1,
            "KeyError: 'x'",
        ),
        (
            f"try: raise {CLOSED}\nexcept Exception as e: raise RuntimeError('step failed') from e",
            "time.sleep(0.3); raise KeyError('x')",
            1,
            "KeyError: 'x'",
        ),
        (
            "try: 1 / 0\nexcept Exception: traceback.print_exc()\nwhile True: print('step'); time.sleep(0.1)",
            "time.sleep(0.5); raise KeyError('x')",
            1,
            "KeyError: 'x'",
        ),
        (
            "def load():\n try: 1 / 0\n except Exception: traceback.print_exc()\nload(); time.sleep(600)",
            "time.sleep(0.5); sys.exit(2)",
            2,
            "it exited with status 2.",
        ),
        (f"raise {CLOSED}", "try: raise KeyError('x')\nfinally: time.sleep(3)", 1, "KeyError: 'x'"),
    ],
    ids=[
        "raises",
        "exits",
        "killed",
        "syntax",
        "hangs-at-exit",
        "cleanup-fails",
        "wrapped-echo",
        "outlived",
        "caught",
        "slow-cleanup",
    ],
)
def test_the_rank_with_an_error_of_its_own_is_named(ranks, tmp_path, first, second, status, said):
    if "broken" in second:  # it never gets to say that it has started
        (tmp_path / "1").touch()
    ended, report = ranks(first, second)
    assert (ended, alarms(report)[-1]) == (status, ("job.rank-failed", ["node02"]))
    assert report["findings"][-1]["summary"] == f"Rank 1 on node02 failed first: {said}"


def test_a_cause_that_explain_knows_comes_with_it(ranks):
    _, report = ranks(
        "time.sleep(600)", "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')"
    )
    assert alarms(report) == [("gpu.out-of-memory", ["node02"]), ("job.rank-failed", ["node02"])]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="exception groups came with Python 3.11")
def test_an_exception_group_is_an_error_of_the_ranks_own(ranks):
    _, report = ranks(f"raise {CLOSED}", "raise ExceptionGroup('loaders failed', [KeyError('x')])")
    assert alarms(report) == [("job.rank-failed", ["node02"])]
    assert "loaders failed" in report["findings"][0]["summary"]


@pytest.mark.slow
def test_the_rank_for_which_the_others_timed_out_is_named(ranks):
    late = "RuntimeError('[gloo/unbound_buffer.cc:78] Timed out waiting 5000ms for recv operation')"
    assert alarms(ranks(f"raise {late}", "time.sleep(600)")[1]) == [("job.collective-mismatch", ["node02"])]


def test_nobody_is_blamed_where_every_rank_has_only_an_echo(ranks):
    assert alarms(ranks(f"raise {CLOSED}", f"raise {CLOSED}")[1]) == [("job.undetermined", [])]


def test_a_rank_that_left_early_is_named(ranks):
    assert alarms(ranks(f"time.sleep(0.3); raise {CLOSED}", "")[1]) == [
        ("job.collective-mismatch", ["node02"])
    ]


@pytest.mark.slow
def test_a_rank_that_ignores_sigterm_and_its_daemon_are_killed(ranks):
    stubborn = (
        "os.system('setsid sleep 600 &'); import signal; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
    )
    assert ranks(stubborn, "time.sleep(0.3); sys.exit(4)", "--grace", "1")[0] == 4


def test_a_frozen_rank_is_named_and_killed_on_request(ranks):
    status, report = ranks(
        "time.sleep(600)",
        "os.kill(os.getpid(), 19)",
        "--stall-timeout",
        "2",
        "--kill-on-stall",
        "--grace",
        "0",
    )
    assert (status, alarms(report)) == (124, [("job.collective-mismatch", ["node02"])])


@pytest.mark.slow
def test_a_stall_after_an_exception_names_the_exception(ranks):
    stuck = "import atexit; atexit.register(time.sleep, 600); raise KeyError('x')"
    _, report = ranks("time.sleep(600)", stuck, "--stall-timeout", "2", "--kill-on-stall")
    assert alarms(report) == [("job.rank-failed", ["node02"])]


def test_what_torch_logs_about_a_dump_is_no_sign_of_life(ranks):
    dumping = """
pipe = os.environ["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"] + "0.pipe"
os.mkfifo(pipe)
waiting = os.open(pipe, os.O_RDWR)
while os.read(waiting, 128):
    print("[rank0]:[E1225 04:51:08.145093183 ProcessGroupNCCL.cpp:1628] preparing to dump", file=sys.stderr)
    open(os.environ["TORCH_FR_DUMP_TEMP_FILE"] + "0", "w").write("{}")
"""
    assert ranks(dumping, "time.sleep(600)", "--stall-timeout", "1", "--kill-on-stall")[0] == 124


@pytest.mark.slow
def test_a_job_that_prints_is_not_a_stall(ranks):
    chatty = "for _ in range(20): print('step'); time.sleep(0.2)"
    assert ranks(chatty, "", "--stall-timeout", "3", "--kill-on-stall")[0] == 0


@pytest.fixture
def training(pair, lab, tmp_path):
    job = Running(tmp_path, "run", *target(lab), "--exec", sys.executable, write(tmp_path, CHECKPOINTING))
    assert eventually(lambda: job.output.count("] training") == 2, 60), job.output
    return job


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_signals_reach_each_rank_once(training, name):
    training.process.send_signal(signal.SIGUSR1)
    assert eventually(lambda: training.output.count("got SIGUSR1") == 2)
    training.process.send_signal(getattr(signal, name))
    assert training.wait() == 0
    assert (training.output.count(f"] got {name}"), training.output.count("] saved")) == (2, 2)
    assert "job.rank-failed" not in training.output


def test_a_killed_controller_leaves_nothing(training, pair):
    training.process.kill()
    training.wait()
    assert eventually(lambda: not any(map(processes, pair)))


def test_a_second_ctrl_c_kills(pair, lab, tmp_path):
    job = Running(tmp_path, "run", *target(lab), "--exec", "sh", "-c", "trap '' INT; echo up; sleep 600")
    assert eventually(lambda: job.output.count("] up") == 2, 60)
    job.process.send_signal(signal.SIGINT)
    assert eventually(lambda: "Ctrl-C again" in job.output)
    job.process.send_signal(signal.SIGINT)
    assert job.wait() == 130


def test_a_node_that_dies_is_named(lab, spools, tmp_path):
    lab.wire(lab.add_hosts(2))
    job = Running(tmp_path, "run", *target(lab), "--exec", "sh", "-c", "echo up; sleep 600")
    assert eventually(lambda: job.output.count("] up") == 2, 60)
    os.kill(lab.hosts["node02"].pid, signal.SIGKILL)
    assert (job.wait(), "node.unreachable  node02" in job.output) == (1, True)
    assert not processes(lab.hosts["node01"])


HANDLED = "try: import apex\nexcept ImportError: traceback.print_exc()\n"


def test_a_handled_traceback_does_not_take_the_blame_from_a_rank_that_ended(ranks):
    status, report = ranks(f"{HANDLED}time.sleep(600)", "time.sleep(2); sys.exit(3)")
    assert (status, alarms(report)) == (3, [("job.rank-failed", ["node02"])])


def test_a_handled_traceback_does_not_hide_a_kill(ranks):
    steps = "for step in range(12): print(step, file=sys.stderr)\n"
    status, report = ranks("time.sleep(600)", f"{HANDLED}{steps}os.kill(os.getpid(), 9)")
    assert (status, "SIGKILL" in report["findings"][-1]["summary"]) == (137, True)


def test_a_warning_signal_reaches_the_handler_under_a_wrapper(lab, pair, tmp_path):
    program = """import os, signal, sys, time
signal.signal(signal.SIGUSR1, lambda *details: sys.exit(0))
open(os.environ["RANK"], "w")
time.sleep(600)"""
    wrapped = f"{sys.executable} {write(tmp_path, program)} && echo saved"
    job = Running(tmp_path, "run", *target(lab), "--exec", "--", "sh", "-c", wrapped)
    assert eventually(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    job.process.send_signal(signal.SIGUSR1)
    assert (job.wait(), job.output.count("] saved")) == (0, 2)
