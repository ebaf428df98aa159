"""Jobs that outlive their controller, over real ssh."""

import signal
import sys

import pytest

from tests.support.cli import COMMAND, ringdoctor, without_crash
from tests.support.jobs import CHECKPOINTING, Running, write
from tests.support.labs import eventually, processes, target
from tests.support.sshd import start_sshd


@pytest.fixture
def ssh(lab, tmp_path, spools):
    """Runs ringdoctor on a client. Afterwards only sshd may be left on the nodes."""
    nodes, client = lab.add_hosts(2), lab.add_host("client")
    lab.wire([*nodes, client])
    start_sshd(lab, nodes, client)

    def call(command, *args):
        start = ["--hosts", "node[01-02]", "--detach", "--env", f"TMPDIR={spools}", "--exec"] * (
            command == "run"
        )
        return without_crash(client.run(*COMMAND, command, *start, *args, cwd=tmp_path))

    yield call
    assert eventually(lambda: all(len(processes(node)) == 1 for node in nodes))
    assert not list(spools.iterdir())


def test_follow_shows_what_was_printed_meanwhile(ssh, lab, tmp_path):
    done = ssh("run", "sh", "-c", "echo before; until [ -e go ]; do sleep 0.1; done; echo after; touch $RANK")
    assert (done.returncode, "ringdoctor follow ringdoctor-runs/" in done.stderr) == (0, True)
    assert not processes(lab.hosts["client"])
    (tmp_path / "go").touch()
    assert eventually(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    for _ in range(2):  # the second time, from the run folder
        done = ssh("follow")
        assert (done.returncode, done.stdout.count("] before"), done.stdout.count("] after")) == (0, 2, 2)


def test_stop_lets_the_ranks_save(ssh, tmp_path):
    job = write(
        tmp_path, CHECKPOINTING.replace("while True", "import os; open(os.environ['RANK'], 'w')\nwhile 1")
    )
    ssh("run", "--run-dir", "logs", sys.executable, job)
    assert eventually(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    assert ssh("stop", "logs").returncode == 0
    assert (tmp_path / "logs/node02/rank1.out").read_text() == "training\ngot SIGTERM\nsaved\n"


def test_a_failure_stops_the_other_node_with_nobody_watching(ssh, lab):
    ssh("run", "sh", "-c", "sleep 1; [ $RANK = 0 ] && exec sleep 600; exit 5")
    assert eventually(lambda: len(processes(lab.hosts["node01"])) == 1)
    done = ssh("follow")
    assert (done.returncode, "Rank 1 on node02 failed first" in done.stdout) == (5, True)


@pytest.mark.slow
def test_leaving_follow_leaves_the_job(pair, lab, tmp_path):
    ringdoctor("run", *target(lab), "--detach", "--exec", "sh", "-c", "echo up; sleep 600", cwd=tmp_path)
    first = Running(tmp_path, "follow")
    assert eventually(lambda: first.output.count("] up") == 2)
    first.process.send_signal(signal.SIGINT)
    assert first.wait() == 130
    second = Running(tmp_path, "follow")
    assert eventually(lambda: second.output.count("] up") == 2)
    assert all("sleep 600" in processes(host) for host in pair)
    assert "followed already" in ringdoctor("follow", cwd=tmp_path).stderr
    assert ringdoctor("stop", cwd=tmp_path).returncode == 0
    assert second.wait() == 143


@pytest.mark.parametrize(
    ("record", "message"),
    [(None, "not the folder of a run"), ("{", "damaged"), ("[]", "damaged"), ('{"schema": 2}', "newer")],
)
def test_a_folder_that_holds_no_run(tmp_path, record, message):
    if record:
        (tmp_path / "run.json").write_text(record)
    done = ringdoctor("follow", tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_a_bare_stop_finds_the_detached_job_behind_a_newer_run(ssh, lab, tmp_path):
    ssh("run", "sleep", "600")
    assert (
        ringdoctor(
            "run", *target(lab, [lab.hosts["client"]]), "--exec", "--", "true", cwd=tmp_path
        ).returncode
        == 0
    )
    ssh("stop")
    assert eventually(lambda: "sleep 600" not in processes(lab.hosts["node01"]))
