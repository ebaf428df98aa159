"""Streams that are closed or full, and names that are not UTF-8."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND, alarms, report_of, ringdoctor, without_crash
from tests.support.labs import check, target
from tests.support.needs import ROOT
from tests.support.scenarios import plain

FAULTY = ROOT / "tests/data/snapshots/0.1.0_socket.wrong-interface.json"
LATIN_1 = os.fsdecode(b"caf\xe9")


def in_shell(args, redirection, **options):
    line = f"{shlex.join([*COMMAND, *map(str, args)])} {redirection}"
    done = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True, **options)
    return without_crash(done)


@pytest.mark.parametrize("args", [["--help"], ["report", FAULTY]])
def test_a_full_stdout_is_named(args):
    done = in_shell(args, ">/dev/full")
    assert (done.returncode, done.stderr) == (
        2,
        "ringdoctor: cannot write to stdout: No space left on device\n",
    )


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_a_closed_stream_changes_no_status(lab, redirection):
    plain(lab, 1)
    assert in_shell(["env", *target(lab), "--collective", "none"], redirection).returncode == 0


@pytest.mark.parametrize(("redirection", "status"), [("| true", 0), (">/dev/full", 2)])
def test_the_snapshot_outlives_the_report(lab, tmp_path, redirection, status):
    plain(lab, 1)
    done = in_shell(["check", *target(lab), "--collective", "none", "--save", tmp_path / "s"], redirection)
    assert (done.returncode, json.loads((tmp_path / "s").read_text())["nodes"]) == (status, ["node01"])


def test_names_that_are_not_utf_8(lab, tmp_path):
    hosts = plain(lab, 2)
    for host in hosts:
        host.run(sys.executable, "-c", "import socket; socket.sethostname(b'caf\\xe9')")
        host.shell(f"ip link set eth0 down; ip link set eth0 name {LATIN_1}; ip link set {LATIN_1} up")
    report = check(lab, "--save", tmp_path / "s", "--env", f"NCCL_DEBUG_FILE=/tmp/{LATIN_1}")
    saved = json.loads((tmp_path / "s").read_text())
    assert (report["nodes"]["node01"], {probe["via"] for probe in saved["probes"]} - {"lo"}) == (
        ["caf\ufffd"],
        {"caf\ufffd"},
    )
    alone = hosts[0].run(*COMMAND, "check", "--collective", "none", "--format", "json")
    assert list(report_of(without_crash(alone))["nodes"]) == ["caf\ufffd"]


def test_a_master_address_that_is_not_utf_8_is_refused():
    done = ringdoctor("check", "--hosts", "node01", "--via", "false", "--master-addr", LATIN_1)
    assert (done.returncode, "must be a bare name" in done.stderr) == (2, True)


def test_a_setup_and_a_command_that_are_not_utf_8_keep_their_bytes(lab, tmp_path):
    plain(lab, 1)
    job = ["sh", "-c", f'[ "$WORD" = {LATIN_1} ] && echo the same']
    options = ["--collective", "none", "--setup", f"export WORD={LATIN_1}", "--exec", "--detach"]
    started = ringdoctor("run", *target(lab), *options, "--", *job, cwd=tmp_path, errors="replace")
    assert started.returncode == 0, started.stderr
    done = ringdoctor("follow", "--format", "json", cwd=tmp_path, errors="replace")
    assert (done.returncode, alarms(report_of(done)), "the same" in done.stderr) == (0, [], True)
