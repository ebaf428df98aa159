"""Verification through the job's torch, on Gloo."""

import pytest

from ringdoctor.lab import faults
from tests.support.cli import alarms
from tests.support.labs import check, processes
from tests.support.needs import need_module
from tests.support.scenarios import plain


@pytest.fixture
def hosts(lab, monkeypatch):
    need_module("torch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return plain(lab, 2, names=["enp5s0", "eno1"])


def test_the_fix_for_loopback_names_is_proven(lab, hosts):
    for host in hosts:
        faults.own_name_on_loopback(host)
    report = check(lab, collective="auto")
    assert (alarms(report), report["verified"]) == ([("rendezvous.loopback", ["node01", "node02"])], "gloo")
    assert report["settings"] == {
        "node01": {"GLOO_SOCKET_IFNAME": "enp5s0"},
        "node02": {"GLOO_SOCKET_IFNAME": "eno1"},
    }


def test_the_fix_for_mixed_address_families_is_proven(lab, hosts):
    for number, host in enumerate(hosts, 1):
        host.ip(f"address add fd00:77::{number}/64 dev {next(iter(host.ports))}")
        host.address = f"fd00:77::{number}"
    lab.ready()
    assert alarms(check(lab)) == []

    faults.own_name_on_loopback(hosts[0])  # its fix gives node01 an IPv4 address, so node02 must follow
    assert list(check(lab)["settings"]) == ["node01", "node02"]

    hosts[0].address = "10.77.0.1"
    lab.ready()
    report = check(lab, collective="auto")
    assert (alarms(report), report["verified"]) == ([("socket.wrong-interface", ["node02"])], "gloo")
    assert report["settings"] == {"node02": {"GLOO_SOCKET_IFNAME": "eno1"}}


def test_a_hang_that_no_probe_sees_is_cut_off_and_is_an_error(lab, hosts):
    faults.cut_long_transfers(hosts[1])
    report = check(lab, "--timeout", "6", collective="torch")
    assert (report["findings"][0]["id"], report["verified"]) == ("job.collective-failed", None)
    assert "hung in all-reduce" in report["findings"][0]["summary"]
    assert not any(processes(host) for host in hosts)


def test_a_torch_that_does_not_import_names_its_node(lab, hosts, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise ImportError('libcudnn.so.9: cannot open')")
    (tmp_path / "torch/version.py").write_text("__version__ = '1.13.1'\ncuda = None\n")
    report = check(
        lab, "--setup", f'[ "$(uname -n)" = node01 ] || export PYTHONPATH={tmp_path}', collective="auto"
    )
    assert alarms(report) == [("job.collective-failed", ["node02"]), ("node.differs", ["node02"])]
    assert "libcudnn" in report["findings"][0]["evidence"][0]["text"]


def test_nccl_without_gpus_is_listed_as_not_checked(lab, hosts):
    report = check(lab, collective="nccl")
    assert report["verified"] == "probes"
    assert "an NCCL collective" in [item["what"] for item in report["not_checked"]]


def test_a_master_that_is_not_the_first_node(lab, hosts):
    report = check(lab, "--master-addr", "node02", collective="auto")
    assert (alarms(report), report["verified"], report["master"]["node"]) == ([], "gloo", "node02")
