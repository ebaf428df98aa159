"""Which processes count as a job's ranks. These jobs only sleep, so that they need no torch."""

import os
import sys

import pytest

from ringdoctor.api.check import open_session, split_options
from ringdoctor.sampling.jobs import discover
from tests.support.cli import report_of, ringdoctor
from tests.support.jobs import write
from tests.support.labs import eventually, target
from tests.support.needs import need_program

# A rank with a helper process, which inherits its variables.
RANK = """
import os, subprocess, sys, time
subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)"])
open(f"ready.{os.uname().nodename}.{os.getpid()}", "w").close()
time.sleep(600)
"""
# It starts two ranks behind a shell, with the variables that torchrun, accelerate and DeepSpeed all set.
LAUNCHER = """
import os, subprocess, sys
for rank in "01":
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"}
    place |= {"MASTER_ADDR": "localhost", "MASTER_PORT": "29500"}
    last = subprocess.Popen(f"{sys.executable} -S train.py; true", shell=True, env={**os.environ, **place})
last.wait()
"""
LIGHTNING = """
import os, subprocess, sys
if "LOCAL_RANK" not in os.environ:
    place = {"LOCAL_RANK": "1", "NODE_RANK": "1", "WORLD_SIZE": "4"}
    place |= {"MASTER_ADDR": "head", "MASTER_PORT": "1234"}
    subprocess.Popen([sys.executable, "-S", *sys.argv], env={**os.environ, **place})
"""


@pytest.fixture
def start(lab, tmp_path):
    lab.wire(lab.add_hosts(2))
    write(tmp_path, RANK, "train.py")

    def job(node, ranks, *argv, **variables):
        before = len(list(tmp_path.glob("ready.*")))
        env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
        lab.hosts[node].start(*argv, cwd=tmp_path, env=env)
        assert eventually(lambda: len(list(tmp_path.glob("ready.*"))) == before + ranks, 90)

    return job


def jobs(lab):
    """For each job, the numbers of its ranks by node."""
    with open_session(*split_options(hosts=list(lab.hosts), via=lab.via)) as session:
        found = discover(session, 60).jobs
    assert all("train.py" in rank["command"] for job in found for rank in job.ranks)
    return [
        {
            node: sorted(one["number"] for one in members if one["is_rank"])
            for node, members in job.members.items()
        }
        for job in found
    ]


def rank(start, node, number, *args, size=2, master="node01"):
    place = {"RANK": number, "WORLD_SIZE": size, "MASTER_ADDR": master, "MASTER_PORT": 29500}
    start(node, 1, sys.executable, "-S", "train.py", *args, **place)


@pytest.mark.parametrize("name", ["torchrun", "own_launcher.py"])
def test_launchers_shells_and_helpers_are_no_ranks(lab, start, tmp_path, name):
    step = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 2}
    start("node01", 2, sys.executable, "-S", write(tmp_path, LAUNCHER, name), **step)
    assert jobs(lab) == [{"node01": [0, 1]}]


def test_another_python_in_the_pod_is_no_rank(lab, start, tmp_path):
    pod = {"RANK": 0, "WORLD_SIZE": 1, "MASTER_ADDR": "localhost", "MASTER_PORT": 29500}
    start("node01", 2, sys.executable, "-S", write(tmp_path, LAUNCHER, "torchrun"), **pod)
    start("node01", 1, sys.executable, "-S", write(tmp_path, RANK, "tensorboard"), **pod)
    assert jobs(lab) == [{"node01": [0, 1]}]


def test_a_rank_that_starts_its_peers_is_one(lab, start, tmp_path):
    write(tmp_path, LIGHTNING + RANK, "train.py")
    start("node02", 2, sys.executable, "-S", "train.py")
    assert jobs(lab) == [{"node02": [2, 3]}]


def test_mpirun(lab, start):
    mpirun = [need_program("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    start("node01", 2, *mpirun, sys.executable, "-S", "train.py")
    assert jobs(lab) == [{"node01": [0, 1]}]


def test_one_job_may_spell_its_master_in_two_ways(lab, start):
    rank(start, "node01", 0, master="localhost")
    rank(start, "node02", 1)
    assert jobs(lab) == [{"node01": [0], "node02": [1]}]


def test_no_job_is_unknown_and_several_are_listed(lab, start):
    def attach(*args):
        return report_of(ringdoctor("attach", *target(lab), "--seconds", 1, "--format", "json", *args))

    start("node01", 1, sys.executable, "-S", "train.py")  # no launcher gave it a rank
    report = attach()
    assert (report["verdict"], report["claims"][0]["why_not"]) == ("unknown", "No job was found.")
    rank(start, "node01", 0, "--model=small", "--token", "hf_0123456789", size=1, master="localhost")
    rank(start, "node02", 0, "--model=large", size=1, master="localhost")
    report = attach()
    rows = report["tables"][0]["rows"]
    assert (report["verdict"], [row[1] for row in rows]) == ("unknown", ["node01", "node02"])
    assert "hf_0123456789" not in str(report)
    assert list(attach("--match", "model=l")["stacks"][0]["nodes"]) == ["node02"]


@pytest.mark.parametrize("shell", [[], ["sh", "-c", '"$@"; true', "sh"]])
def test_the_wrapper_of_run_is_no_rank(lab, start, tmp_path, shell):
    command = ["--collective", "none", "--detach", "--exec", "--", *shell, sys.executable, "-S", "train.py"]
    assert ringdoctor("run", *target(lab), *command, cwd=tmp_path).returncode == 0
    assert eventually(lambda: len(list(tmp_path.glob("ready.*"))) == 2, 90)
    assert jobs(lab) == [{"node01": [0], "node02": [1]}]
