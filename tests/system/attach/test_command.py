"""The command and the call, beside one job of two ranks."""

import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

import pytest

import ringdoctor as library
from tests.support.attach import no_ptrace
from tests.support.attach.stage import Stage, assert_named
from tests.support.cli import COMMAND, alarms, report_of, ringdoctor, without_crash
from tests.support.jobs import BOTH, Running, make_lab
from tests.support.labs import eventually, processes, target
from tests.support.needs import need_program

LATE = "job.collective-mismatch"
SECRET = "hf_0123456789abcdef"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with make_lab() as lab, pytest.MonkeyPatch.context() as patch:
        lab.wire(lab.add_hosts(2))
        stage = Stage(tmp_path_factory.mktemp("job"), 2)
        patch.setenv("HF_TOKEN", SECRET)
        stage.argv += ["--token", SECRET]
        stage.lab, stage.hosts = lab, list(lab.hosts.values())
        stage.bare(stage.hosts)
        yield stage


def attach(job, *args, via=""):
    where = ["--hosts", ",".join(BOTH), "--via", f"{job.lab.via} {via}"]
    return report_of(ringdoctor("attach", *where, "--format", "json", *args))


def gaps(report):
    return {gap["what"]: gap["why"] for gap in report["not_checked"]}


def test_a_hang_is_named_saved_and_replayed(job, tmp_path):
    job.reach("asleep")
    report = attach(job, "--seconds", 1, "--save", tmp_path / "samples")
    assert_named(report, LATE, "rank 1", job.line("asleep"))
    assert {"NCCL's RAS", "the Flight Recorder", "NVML"} <= gaps(report).keys()
    replayed = report_of(ringdoctor("report", tmp_path / "samples", "--format", "json"))
    assert replayed["findings"] == report["findings"]
    saved = (tmp_path / "samples").read_text()
    assert SECRET not in saved
    assert all(one["received"] for one in json.loads(saved)["samples"][-1]["ranks"][0]["connections"])


def test_refused_ptrace_still_names_the_rank(job):
    job.reach("asleep")
    report = attach(job, "--seconds", 1, via=shlex.join([sys.executable, no_ptrace.__file__]))
    assert_named(report, LATE, "rank 1", "asleep")
    assert "SYS_PTRACE" in gaps(report)["stacks"]


@pytest.mark.slow
def test_py_spy_is_sent_to_nodes_that_lack_it(job):
    job.reach("asleep")
    hide = f'mount --bind /dev/null {Path(need_program("py-spy")).resolve()} && exec "$0"'
    report = attach(job, "--seconds", 1, via=shlex.join(["unshare", "--mount", "sh", "-c", hide]))
    assert_named(report, LATE, job.line("asleep"))


@pytest.mark.slow
def test_the_call_and_redaction(job, tmp_path):
    job.reach("asleep")
    report = library.attach(BOTH, via=job.lab.via, seconds=1)
    assert [(finding.id, finding.nodes) for finding in report.findings] == [(LATE, ["node02"])]
    shown = attach(job, "--seconds", 1, "--redact", "--save", tmp_path / "samples")
    replayed = report_of(ringdoctor("report", tmp_path / "samples", "--format", "json"))
    assert alarms(shown) == alarms(replayed) == [(LATE, ["host02"])]
    assert not re.search(r"node0|10\.77\.", (tmp_path / "samples").read_text())


@pytest.mark.slow
def test_bare_on_one_node_of_the_job(job):
    job.reach("even")
    report = report_of(
        without_crash(job.hosts[0].run(*COMMAND, "attach", "--seconds", "2", "--format", "json"))
    )
    assert alarms(report) == []
    assert "rank 1" in gaps(report)


@pytest.mark.slow
def test_watch_prints_a_line_for_each_change(job, tmp_path):
    job.reach("even")
    watch = Running(tmp_path, "attach", *target(job.lab), "--watch", "--save", "samples")
    assert eventually(lambda: " moving " in watch.output, 60), watch.output
    with job.acting("asleep"):
        assert eventually(lambda: " stuck " in watch.output, 60), watch.output
        watch.process.send_signal(signal.SIGINT)
        assert watch.wait() == 1
    changes = re.findall(r"^\d\d:\d\d:\d\d  (\w+)", watch.output, re.MULTILINE)
    assert (changes[0], changes[-1], changes.count("moving")) == ("moving", "stuck", 1)
    assert job.line("asleep") in " ".join(ringdoctor("report", tmp_path / "samples").stdout.split()) + " "


@pytest.mark.slow
def test_a_killed_attach_leaves_the_job_running_and_nothing_else(job, tmp_path):
    job.reach("even")
    watch = Running(tmp_path, "attach", *target(job.lab), "--watch", start_new_session=True)
    assert eventually(lambda: any("py-spy record" in line for line in processes(job.hosts[1])))
    os.killpg(watch.process.pid, signal.SIGKILL)
    watch.wait()
    before = len(job.steps())
    assert eventually(lambda: len(job.steps()) > before + 5)
    assert eventually(lambda: all("actor.py" in line for host in job.hosts for line in processes(host)))


@pytest.mark.slow
def test_the_job_gets_no_signal(job, tmp_path):
    job.reach("even")
    log = tmp_path / "signals"
    tracer = job.hosts[1].start(need_program("strace"), "-e", "trace=none", "-o", log, "-p", str(job.pid(1)))
    assert eventually(lambda: "TracerPid:\t0" not in job.hosts[1].shell(f"cat /proc/{job.pid(1)}/status"))
    assert attach(job, "--seconds", 2)["stacks"]
    pid = re.search(r"TracerPid:\t(\d+)", job.hosts[1].shell(f"cat /proc/{job.pid(1)}/status"))[1]
    job.hosts[1].shell(f"kill {pid}")
    tracer.wait(30)
    assert "SIG" not in log.read_text()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"match": "("}, "not a regular expression"),
        ({"seconds": 0}, "--seconds must be from 1"),
        ({"nodes": 2}, "already runs"),
        ({"slurm": True}, "--jobid"),
        ({"save": "/no/such/folder/samples"}, "does not exist"),
    ],
)
def test_bad_input_is_refused(options, said, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(library.InputError, match=said):
        library.attach(**options)
