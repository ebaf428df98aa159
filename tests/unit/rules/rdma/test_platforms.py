"""Well-known healthy machines raise no alarm, and `bench` expects of them what they can give."""

from functools import partial
from typing import NamedTuple

import pytest

from ringdoctor.model.bench import Bench, Options
from ringdoctor.nccl import devices
from ringdoctor.rules.diagnose import diagnose
from tests.support.bench.constructed import sweep
from tests.support.cli import alarms
from tests.support.rdma import platforms
from tests.support.rdma.machines import attempt, judged, survey


class Healthy(NamedTuple):
    build: object
    nodes: int
    network: str
    expected: float
    """GB/s, by hand from the machine's data sheet."""
    reached: float
    """GB/s of a published run on this machine or its like, or else 90% of the expectation."""


HEALTHY = {
    "DGX H100": Healthy(platforms.dgx_h100, 4, "NCCL RDMA Plugin v10", 384, 364),
    "Azure NDv5": Healthy(platforms.azure_ndv5, 4, "IB", 384, 364),
    "AWS p5": Healthy(platforms.aws_p5, 4, "Libfabric", 384, 364),
    "half an AWS p5": Healthy(partial(platforms.aws_p5, gpus=4), 4, "Libfabric", 192, 173),
    "GCP A3 Ultra": Healthy(platforms.gcp_a3_ultra, 4, "gIB", 384, 346),
    "OCI H100": Healthy(platforms.oci_h100, 4, "IB", 384, 346),
    "macvlan pod": Healthy(platforms.macvlan_pod, 3, "IB", 384, 346),
    "GB200 in one rack": Healthy(platforms.gb200, 4, "NVLink", 675, 835),
    "GB200 in two racks": Healthy(partial(platforms.gb200, trays_per_rack=2), 4, "IB", 192, 200),
    "two Sparks": Healthy(platforms.one_of_two_sparks, 2, "IB", 24, 21.9),
    "three Sparks": Healthy(platforms.one_of_three_sparks, 3, "IB", 24, 21.6),
    "two workstations": Healthy(platforms.workstation, 2, "Socket", 1.177, 1.06),
}
each_machine = pytest.mark.parametrize("case", HEALTHY.values(), ids=HEALTHY)


def surveyed(case, monkeypatch):
    snapshot, write = platforms.wired([case.build(number) for number in range(1, case.nodes + 1)])
    survey(snapshot, write, monkeypatch)
    return snapshot


def benched(case, monkeypatch, share=1.0, log=()):
    snapshot = surveyed(case, monkeypatch)
    attempt(snapshot, {}, f"Using network {case.network.replace('NVLink', 'IB')}", *log)
    ranks = {node: len(devices.visible(facts)) for node, facts in snapshot.facts.items()}
    measured = sweep("all-reduce", snapshot.nodes, share * case.reached * 1e9, largest=16 << 30)
    snapshot.bench = Bench("nccl", Options(), ranks, sweeps=[measured])
    return snapshot


def expectation(report):
    return next(curve.expected for curve in report.curves if curve.scope == "cluster") / 1e9


@each_machine
def test_without_a_collective_nothing_is_above_a_note(case, monkeypatch):
    snapshot = surveyed(case, monkeypatch)
    snapshot.request.collective = "none"
    snapshot.request.require_rdma = case.network != "Socket"
    report = judged(snapshot)
    assert (alarms(report), report["settings"], report["verdict"]) == ([], {}, "healthy")
    assert report["job"]["network"] == case.network


@each_machine
def test_its_usual_bandwidth_passes(case, monkeypatch):
    report = diagnose(benched(case, monkeypatch))
    assert [finding for finding in report.findings if finding.severity != "note"] == []
    assert (report.verdict, report.verified, report.caveats) == ("healthy", "nccl", [])
    assert expectation(report) == pytest.approx(case.expected, rel=0.001)


@each_machine
def test_half_of_it_does_not(case, monkeypatch):
    report = diagnose(benched(case, monkeypatch, share=0.5))
    (finding,) = [finding for finding in report.findings if finding.severity != "note"]
    assert finding.id == "perf.below-expected"
    offers_gpudirect = case.expected > 24 and case.network != "NVLink"
    assert ("GPUDirect" in finding.fix) == offers_gpudirect


def test_the_arithmetic_names_pcie_where_that_is_the_limit(monkeypatch):
    details = diagnose(benched(HEALTHY["two Sparks"], monkeypatch)).details
    assert any("2 x 200 Gbit/s" in text and "of which PCIe lets through 24" in text for text in details)


def test_one_gpu_of_a_shared_node_is_held_to_its_own_slot(monkeypatch):
    def one_a100(number):
        machine = platforms.Machine(number)
        machine.management("eth0", 100_000)
        place = partial(platforms.slot, lane=platforms.GEN4)
        machine.gpu("NVIDIA A100-SXM4-80GB", place(platforms.bus(0x17), platforms.bus(0x10)), nvlinks=12)
        for rail in range(8):
            switch = 0x10 * (1 + rail // 2)
            pci = place(platforms.bus(switch + 1 + rail % 2), platforms.bus(switch), numa=rail // 4)
            machine.port(f"mlx5_{rail}", pci, 200, "compute")
        return machine

    report = diagnose(benched(Healthy(one_a100, 2, "IB", 24, 22), monkeypatch))
    assert (report.findings, expectation(report)) == ([], 24)


def test_the_expectation_follows_the_ports_in_the_log(monkeypatch):
    listed = " ".join(f"[{rail}]mlx5_{rail}:1/RoCE" for rail in range(8))
    log = [f"NET/IB : Using {listed} [RO]; OOB eth0:10.0.0.1<0>"]
    log += [f"Channel 0{rail}/0 : 0[0] -> 8[0] [send] via NET/IB/{rail}/GDRDMA" for rail in range(4)]
    assert expectation(diagnose(benched(HEALTHY["macvlan pod"], monkeypatch, log=log))) == 192
