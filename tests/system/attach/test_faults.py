"""One plain job on three hosts acts out each fault in turn: under torchrun through sshd, and under srun."""

import fcntl
import shlex
import sys
import time

import pytest

from ringdoctor.lab import faults
from tests.support.attach.stage import ODD_NODE, Stage, assert_named
from tests.support.cli import COMMAND, alarms, report_of, without_crash
from tests.support.jobs import make_lab
from tests.support.labs import eventually
from tests.support.slurm import Slurm
from tests.support.sshd import start_sshd

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
LATE = "job.collective-mismatch"


class Job(Stage):
    """It has not got through its rendezvous until a test lets it."""

    def __init__(self, lab, folder, launcher):
        super().__init__(folder, 3, "missing")
        self.hosts, self.login = lab.add_hosts(3), lab.add_host("login")
        lab.wire([*self.hosts, self.login])
        if launcher == "torchrun":
            start_sshd(lab, self.hosts, self.login)
            self.torchrun(self.hosts)
            self.run, self.where = self.login.run, ["--hosts", "node[01-03]"]
        else:
            slurm = Slurm(lab, self.hosts, self.login)
            script = (
                "#!/bin/sh\nexport MASTER_ADDR=node01 MASTER_PORT=29500 OMP_NUM_THREADS=1\n"
                f"srun {shlex.join([sys.executable, *self.argv])}\n"
            )
            number = slurm.submit(folder, script, "--nodes=3", "--ntasks-per-node=1")
            self.run, self.where = slurm.run, ["--jobid", number]

    def attach(self, *args):
        done = without_crash(self.run(*COMMAND, "attach", *self.where, "--format", "json", *args))
        report = report_of(done)
        assert done.returncode == any(finding["severity"] == "error" for finding in report["findings"])
        return report


@pytest.fixture(scope="module", params=["torchrun", "srun"])
def job(request, tmp_path_factory):
    with make_lab() as lab:
        yield Job(lab, tmp_path_factory.mktemp("job"), request.param)


def test_a_rank_that_is_missing_at_start_up(job):
    with job.acting("missing"):
        assert_named(job.attach(), "rendezvous.missing-ranks", "rank 1", job.line("missing"))


def test_a_rank_asleep(job):
    with job.acting("asleep"):
        assert_named(job.attach(), LATE, "rank 1", job.line("asleep"), "asleep")


def test_a_rank_blocked_on_a_read(job):
    with job.acting("read"):
        assert_named(job.attach(), LATE, "rank 1", job.line("read"), str(job.folder / "shard"))


def test_a_rank_that_waits_for_a_lock(job):
    with (job.folder / "cache.lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        job.reach("lock")
        report = job.attach()
    job.reach("even")
    assert_named(report, LATE, job.line("lock"), f"lock on {job.folder}/cache.lock")


def test_a_rank_stuck_in_a_data_loader_worker(job):
    with job.acting("loader"):
        assert_named(
            job.attach(), LATE, "rank 1", job.line("loader"), "data-loader worker", job.line("worker")
        )


def test_a_stopped_rank(job):
    job.reach("even")
    job.hosts[1].shell(f"kill -STOP {job.pid(1)}")
    try:
        assert_named(job.attach(), LATE, "rank 1", "stopped", str(job.script))
        assert "T (stopped)" in job.hosts[1].shell(f"cat /proc/{job.pid(1)}/status")
    finally:
        job.hosts[1].shell(f"kill -CONT {job.pid(1)}")


def test_a_rank_four_times_slower(job):
    with job.acting("slow"):
        assert_named(job.attach(), "perf.straggler", "rank 1", job.line("slow"))


@pytest.mark.parametrize(
    ("act", "states"),
    [
        ("even", {"moving"}),
        ("checkpoint", {"busy"}),
        ("pipeline", {"moving"}),
        ("compile", {"busy"}),
        ("serve", {"idle"}),
    ],
)
def test_healthy_jobs_accuse_no_one(job, act, states):
    """Five states, two lengths and two launchers make twenty looks."""
    with job.acting(act):
        for seconds in ("3", "6"):
            report = job.attach("--seconds", seconds)
            assert (alarms(report), report["state"] in states) == ([], True), report


def test_a_link_that_went_silent(job):
    """Only the job's own connections are lost, as when the nodes are reached over another network."""
    job.reach("even")
    ports = job.hosts[1].shell("ss -Htnp state established").splitlines()
    own = [line.split()[2].rpartition(":")[2] for line in ports if f"pid={job.pid(1)}," in line]
    faults.firewall(job.hosts[1], "{ " + ", ".join(own) + " }", stateful=False)
    try:
        time.sleep(1)
        assert_named(job.attach(), "socket.blocked", ODD_NODE, str(job.script))
    finally:
        faults.remove_filters(job.hosts[1])
    before = len(job.steps())
    assert eventually(lambda: len(job.steps()) > before + 3, 120)


def test_a_rank_in_another_collective(job):
    """The job does not recover from this, so it comes last."""
    job.reach("mismatch")
    assert_named(job.attach(), LATE, "different collectives", job.line("mismatch"), job.line("all-reduce"))
