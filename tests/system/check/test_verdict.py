"""The last line and the exit status, as a user meets them."""

import subprocess
import sys

from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.labs import check, target
from tests.support.needs import need_program
from tests.support.scenarios import plain

DEAD_DRIVER = """
const char *nvmlErrorString(int status) { return "Driver Not Loaded"; }
int nvmlInit_v2(void) { return 9; }
"""


def last_line(done):
    return done.stdout.splitlines()[-1]


def test_a_dead_driver(lab, tmp_path):
    plain(lab, 2)
    build = [need_program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(build, input=DEAD_DRIVER, text=True, check=True)
    report = check(lab, "--setup", f'[ "$(uname -n)" = node02 ] && export LD_LIBRARY_PATH={tmp_path}')
    assert alarms(report) == [("gpu.missing", ["node02"])]
    assert "Driver Not Loaded" in report["findings"][0]["evidence"][0]["text"]


def test_a_job_beside_the_check_is_pointed_out(lab):
    hosts = plain(lab, 2)
    assert check(lab)["caveats"] == []
    place = ["RANK=1", "LOCAL_RANK=0", "WORLD_SIZE=2", "MASTER_ADDR=node01", "MASTER_PORT=29500"]
    argv = hosts[1].command("env", *place, sys.executable, "-c", "print(flush=True); input()")
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as rank:
        rank.stdout.readline()
        done = ringdoctor("check", *target(lab), "--collective", "none")
        rank.communicate(b"\n")
    assert last_line(done).endswith(
        "A job is running on node02, and was not examined: use `ringdoctor attach`."
    )


def test_strict_run_needs_the_collective_that_was_asked_for(lab, tmp_path):
    plain(lab, 2)
    run = ["run", *target(lab), "--collective", "nccl", "--exec", "--run-dir"]
    done = ringdoctor(*run, tmp_path / "refused", "--strict", "true")
    assert (done.returncode, last_line(done)) == (
        1,
        "unknown: no findings. No NCCL collective ran: no free NVIDIA GPU on node[01-02]. "
        "The job was not started.",
    )
    assert last_line(ringdoctor("explain", tmp_path / "refused")) == last_line(done)
    assert ringdoctor(*run, tmp_path / "started", "true").returncode == 0


def test_explain_agrees_with_run(lab, tmp_path):
    plain(lab, 2)
    for name, script, verdict in [("good", "true", "healthy"), ("bad", '[ "$RANK" = 0 ]', "faulty")]:
        options = ["--format", "json", "--run-dir", tmp_path / name, "--exec", "sh", "-c", script]
        own = report_of(ringdoctor("run", *target(lab), *options))
        told = report_of(ringdoctor("explain", tmp_path / name, "--format", "json"))
        assert (own["verdict"], told["verdict"], alarms(told)) == (verdict, verdict, alarms(own))
