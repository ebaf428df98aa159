"""Real NCCL between lab hosts that share a GPU."""

import shlex
import subprocess
import sys

import pytest

from ringdoctor.lab import faults
from tests.support.cli import COMMAND, alarms, report_of
from tests.support.gpu import need_gpu, torchrun
from tests.support.labs import check, eventually, processes, target
from tests.support.needs import ROOT

pytestmark = pytest.mark.gpu
JOB = ROOT / "examples" / "all_reduce.py"
BOTH = ["node01", "node02"]


@pytest.fixture
def hosts(lab, monkeypatch):
    need_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    return lab.add_hosts(2)


@pytest.mark.parametrize("collective", ["auto", "torch"])
def test_healthy(lab, hosts, collective):
    for host in hosts:
        faults.container_bridge(host, "docker0", "172.17.0.1/16")
    lab.wire(hosts, ["enp5s0", "eno1"])
    report = check(lab, collective=collective)
    assert (alarms(report), report["settings"], report["verified"]) == ([], {}, "nccl")
    assert (report["job"]["network"], report["job"]["gdr"], report["job"]["ranks"]) == ("Socket", False, 2)
    assert not any("was predicted" in detail for detail in report["details"])


def test_this_machine_alone(hosts):
    report = report_of(hosts[0].run(*COMMAND, "check", "--format", "json"))
    assert (alarms(report), report["verified"]) == ([], "nccl")


def test_the_library_found_is_the_one_that_torch_loads(lab, hosts):
    import ringdoctor
    from ringdoctor.model import storage

    lab.wire(hosts)
    ringdoctor.check("node01", via=lab.via, collective="none", save=lab.folder / "snapshot")
    found = storage.load(lab.folder / "snapshot").facts["node01"].software.nccl_path
    maps = hosts[0].run(sys.executable, "-c", "import torch; print(open('/proc/self/maps').read())").stdout
    assert {line.split()[-1] for line in maps.splitlines() if "libnccl" in line} == {found}


def test_compose_bridge_hangs_torchrun_until_env_is_evaluated(lab, hosts):
    for host in hosts:
        faults.container_bridge(host)
    lab.wire(hosts, ["enp5s0", "eno1"])
    assert all(
        status in (124, 137) and "sum" not in output for status, output in torchrun(hosts, JOB, seconds=25)
    )
    assert eventually(lambda: not any(processes(host) for host in hosts))

    report = check(lab, collective="auto")
    assert (alarms(report), report["verified"]) == ([("socket.wrong-interface", BOTH)], "nccl")

    # The usual way: evaluate it where the job is launched, and let the nodes inherit the result.
    fix = f'eval "$({shlex.join([*COMMAND, "env", *target(lab)])})"; env -0'
    lines = subprocess.run(["/bin/sh", "-c", fix], stdout=subprocess.PIPE, text=True).stdout.split("\0")
    (setting,) = [line for line in lines if line.startswith("NCCL_SOCKET_IFNAME=")]
    for status, output in torchrun(hosts, JOB, before=f"export {shlex.quote(setting)}"):
        assert (status, "sum 2" in output) == (0, True), output


@pytest.mark.parametrize("address", [["172.18.0.1/16"], []], ids=["bridge", "link-local-only"])
def test_a_second_interface_is_used_as_predicted(lab, hosts, address):
    lab.wire(hosts)
    for host in hosts:
        host.connect(None, "veth9", *address)
    lab.ready()
    report = check(lab, collective="auto")
    assert (alarms(report), report["verified"]) == ([("socket.wrong-interface", BOTH)], "nccl")


def test_one_host_name_on_both(lab, monkeypatch):
    need_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    lab.wire([lab.add_host(name, hostname="node01") for name in BOTH])
    report = check(lab, collective="auto")
    assert (alarms(report)[0], report["verified"]) == (("gpu.duplicate", BOTH), "nccl")
    assert [report["settings"][node]["NCCL_HOSTID"] for node in BOTH] == BOTH


def test_a_failure_that_no_probe_can_see_is_an_error(lab, hosts):
    lab.wire(hosts)
    report = check(lab, "--env", "NCCL_ALGO=NoSuchAlgorithm", collective="auto")
    assert alarms(report) == [("env.bad-value", BOTH)]
    assert (report["findings"][0]["severity"], "failed in init" in report["findings"][0]["summary"]) == (
        "error",
        True,
    )
    assert report["verified"] is None


def test_a_hang_is_cut_off_with_its_stage(lab, hosts):
    lab.wire(hosts)
    faults.cut_long_transfers(hosts[1])
    report = check(lab, "--timeout", "5", collective="auto")
    assert [cause for cause, _ in alarms(report)] == ["job.collective-failed"]
    assert "hung in all-reduce" in report["findings"][0]["summary"]
    assert not any(processes(host) for host in hosts)


def test_a_gpu_in_use_is_left_alone(lab, hosts):
    lab.wire(hosts)
    program = (
        "import sys, torch; kept = torch.ones(1 << 30, device='cuda'); print(flush=True); sys.stdin.read()"
    )
    with hosts[0].start(sys.executable, "-c", program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        report = check(lab, collective="nccl")
    assert (alarms(report), report["verified"]) == ([], "probes")
    assert any("in use" in item["why"] for item in report["not_checked"])
