"""What earlier releases offered, and the jobs that they left running, keep working."""

import os
import subprocess

import pytest

from tests.support.cli import ringdoctor
from tests.support.labs import eventually, processes, target
from tests.support.needs import ROOT, need, need_module, need_program
from tests.support.public_names import public_names

COMMIT_OF_0_1_0 = "864198f"


@pytest.mark.parametrize("record", sorted((ROOT / "tests/data/names").iterdir()), ids=lambda path: path.stem)
def test_every_released_name_is_still_offered(record):
    need_module("ray", "torch")
    released = set(record.read_text().splitlines())
    assert {name.split()[0] for name in released} >= {"command", "flag", "id", "json", "python", "argument"}
    assert sorted(released - public_names()) == []


@pytest.fixture
def old_run(lab, tmp_path):
    """Starts a detached job with release 0.1.0, which comes from this repository's history."""
    git = [need_program("git"), "-C", ROOT, "archive", COMMIT_OF_0_1_0, "src"]
    archive = subprocess.run(git, capture_output=True)
    need(archive.returncode == 0, f"this checkout's history lacks commit {COMMIT_OF_0_1_0}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    old = {**os.environ, "PYTHONPATH": str(tmp_path / "src")}
    assert ringdoctor("--version", env=old).stdout.split()[-1] == "0.1.0"
    hosts = lab.add_hosts(2)
    lab.wire(hosts)

    def start(script):
        options = ["--detach", "--run-dir", "logs", "--collective", "none", "--exec"]
        done = ringdoctor("run", *target(lab), *options, "sh", "-c", script, env=old, cwd=tmp_path)
        assert done.returncode == 0, done.stderr

    yield start
    assert eventually(lambda: not any(map(processes, hosts))), list(map(processes, hosts))


def test_a_job_that_0_1_0_detached_is_followed_to_its_failure(old_run, tmp_path):
    old_run("echo training; sleep 1; [ $RANK = 0 ] && exec sleep 600; exit 5")
    done = ringdoctor("follow", "logs", cwd=tmp_path)
    assert (done.returncode, done.stdout.count("] training")) == (5, 2)
    assert "Rank 1 on node02 failed first" in done.stdout


def test_a_job_that_0_1_0_detached_is_stopped(old_run, tmp_path):
    old_run("trap 'echo saved; exit 0' TERM; touch $RANK; while :; do sleep 0.1; done")
    assert eventually(lambda: (tmp_path / "0").exists() and (tmp_path / "1").exists())
    assert ringdoctor("stop", "logs", cwd=tmp_path).returncode == 0
    assert (tmp_path / "logs/node02/rank1.out").read_text() == "saved\n"
