"""A node's own check. Links, disks and clocks really fail here. GPUs come from a stand-in for NVML."""

import glob
import json
import os
import subprocess

import pytest

from tests.support.cli import COMMAND, alarms, report_of, ringdoctor, without_crash
from tests.support.labs import target
from tests.support.needs import ROOT, need, need_program

QUICK = ("--collective=none", "--format=json")


def local(host, *args, env=None):
    argv = [*COMMAND, "check", "--local", "--collective=none", *map(str, args)]
    return without_crash(host.run(*argv, env={**os.environ, **(env or {})}))


def test_one_nodes_snapshot_shows_anothers_cable_out(lab, tmp_path):
    first, second = hosts = lab.add_hosts(2)
    lab.wire(hosts)
    for number, host in enumerate(hosts, 1):
        host.connect("rail", "eth1", f"10.88.0.{number}/24")
    lab.ready()
    surroundings = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "MASTER_ADDR": first.address}
    surroundings |= {"RANK": "1", "WORLD_SIZE": "2", "TORCHELASTIC_RUN_ID": "x"}
    assert local(first, "--save", tmp_path / "accepted.json").returncode == 0
    expect = ("--expect", tmp_path / "accepted.json", "--format=line")
    twin = local(second, *expect, "--strict", env=surroundings)
    assert (twin.returncode, twin.stdout.partition(":")[0]) == (0, "healthy"), twin.stdout + twin.stderr

    second.ip("link set eth1 down")
    done = local(second, *expect, "--save", tmp_path / "now.json")
    assert (done.returncode, done.stdout) == (1, "faulty: node.degraded: interface eth1 is down\n")
    replayed = report_of(ringdoctor("report", tmp_path / "now.json", "--format=json"))
    assert (alarms(replayed), replayed["exclude"]) == ([("node.degraded", ["node02"])], ["node02"])
    assert replayed["measured"]["command"].startswith("ringdoctor check --local --collective=none --expect")


@pytest.mark.slow
def test_seven_of_eight_gpus_and_a_dead_driver(lab, tmp_path):
    lab.wire(hosts := lab.add_hosts(1))
    library, compiler = tmp_path / "libnvidia-ml.so.1", [need_program("cc"), "-shared", "-fPIC"]
    subprocess.run([*compiler, "-o", library, ROOT / "tests/system/bench/stand_in.c"], check=True)

    def with_gpus(number, *args):
        env = {"LD_LIBRARY_PATH": str(tmp_path), "STAND_IN_GPUS": str(number)}
        return local(hosts[0], "--format=line", *args, env=env).stdout

    expect = ("--expect", tmp_path / "accepted.json")
    with_gpus(8, "--save", expect[1])
    assert with_gpus(8, *expect).startswith("healthy")
    assert with_gpus(7, *expect).startswith("faulty: node.degraded: 7 of 8 GPUs")
    dead = 'int nvmlInit_v2(void) { return 9; } char *nvmlErrorString(int s) { return "Driver Not Loaded"; }'
    subprocess.run([*compiler, "-o", library, "-xc", "-"], input=dead, text=True, check=True)
    assert with_gpus(8, *expect).startswith("faulty: gpu.missing: the driver is installed and does not start")


def test_a_full_tmpdir_and_a_wrong_clock_are_named_on_their_own_nodes(lab):
    faketime = glob.glob("/usr/lib/*/faketime/libfaketime.so.1")
    need(faketime, "libfaketime is not installed")
    lab.wire(hosts := lab.add_hosts(3))
    for host in hosts:
        host.shell("mkdir /run/scratch; mount -t tmpfs -o size=20m scratch /run/scratch")

    def check(skew):
        clock = f"LD_PRELOAD={faketime[0]} FAKETIME={skew} FAKETIME_DONT_FAKE_MONOTONIC=1"
        setup = f'if [ "$(uname -n)" = node03 ]; then export {clock}; fi'
        return report_of(
            ringdoctor("check", *target(lab), *QUICK, "--env=TMPDIR=/run/scratch", "--setup", setup)
        )

    assert check("+5s")["findings"] == []
    hosts[1].shell("cat /dev/zero >/run/scratch/filler 2>/dev/null || true")
    report = check("+10m")
    assert alarms(report) == [("host.disk-full", ["node02"]), ("host.clock", ["node03"])]
    assert report["findings"][1]["evidence"][0]["text"] == "10 min ahead"


@pytest.mark.parametrize(
    "variables",
    [
        {"JOB_COMPLETION_INDEX": "{}", "NNODES": "2"},
        pytest.param(
            {"PET_NODE_RANK": "{}", "PET_NNODES": "2", "RANK": "{}", "WORLD_SIZE": "16"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_pods_meet_by_their_own_variables(lab, tmp_path, variables):
    lab.wire(hosts := lab.add_hosts(2))
    started = []
    for index, host in enumerate(hosts):
        env = {**os.environ, **{name: value.format(index) for name, value in variables.items()}}
        env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "NODE_NAME": f"machine{index}"}
        argv = [*COMMAND, "check", "--peers", f"--store=file://{tmp_path}", *QUICK]
        started.append(host.start(*argv, env=env, stdout=subprocess.PIPE))
    outputs = [process.communicate()[0] for process in started]
    assert [process.returncode for process in started] == [0, 0], outputs
    report = json.loads(outputs[0])
    assert (report["verdict"], report["machines"]) == (
        "healthy",
        {"node01": "machine0", "node02": "machine1"},
    )
