"""`check --expect`, clocks, machines and stamps, on constructed facts."""

import pytest

from ringdoctor.analysis.losses import expectations
from ringdoctor.model import stamp
from ringdoctor.model.facts import Address, Interface
from ringdoctor.model.rdma import Adapter, Pci, Port, Rdma
from ringdoctor.report import FORMATS, render
from ringdoctor.report.redact import Redactor
from ringdoctor.rules.diagnose import diagnose
from tests.support.snapshots import cluster, node


def server(number):
    facts = node(number, gpus=8)
    for gpu in facts.gpus.devices:
        gpu.nvlinks, gpu.pci = 18, Pci(gpu.bus_id, width=16)
    ports = [Port(f"mlx5_{n}", state="ACTIVE", link_layer="InfiniBand", rate=400, width=4) for n in range(2)]
    facts.rdma = Rdma(ports=ports, adapters={port.device: Adapter(pci=Pci("a", width=16)) for port in ports})
    return facts


def compared(now, *accepted):
    snapshot = cluster(*now, collective="none")
    earlier = cluster(*accepted)
    earlier.facts = {f"old{number}": facts for number, facts in enumerate(accepted)}
    snapshot.expected = expectations(snapshot, earlier)
    return diagnose(snapshot)


def lost(report):
    return [(row.node, row.text) for f in report.findings if f.id == "node.degraded" for row in f.evidence]


@pytest.mark.parametrize(
    ("harm", "text"),
    [
        (lambda f: f.gpus.devices.pop(3), "7 of 8 GPUs\twithout 0000:13:00.0"),
        (lambda f: setattr(f.gpus.devices[1], "nvlinks", 16), "GPU 0000:11:00.0\thas 16 of 18 NVLinks"),
        (
            lambda f: setattr(f.gpus.devices[1], "pci", Pci("a", width=8)),
            "GPU 0000:11:00.0\thas 8 of 16 PCIe lanes",
        ),
        (lambda f: setattr(f.rdma.ports[1], "state", "DOWN"), "RDMA port mlx5_1:1\tis DOWN"),
        (lambda f: f.rdma.ports.pop(), "RDMA port mlx5_1:1\tis gone"),
        (lambda f: setattr(f.rdma.ports[0], "rate", 100), "RDMA port mlx5_0:1\thas 100 of 400 Gbit/s"),
        (lambda f: setattr(f.network.interfaces[0], "speed", 10_000), "interface eth0\thas 10 of 25 Gbit/s"),
        (lambda f: setattr(f.network.interfaces[0], "running", False), "interface eth0\thas no link"),
    ],
)
def test_each_loss_is_named_on_its_node_alone(harm, text):
    nodes = [server(1), server(2)]
    assert lost(compared(nodes, server(9))) == []
    harm(nodes[1])
    assert lost(compared(nodes, server(9))) == [("node02", text)]


def test_gains_new_names_and_container_bridges_are_no_loss():
    before, now = server(1), server(1)
    before.network.interfaces.append(Interface("docker0", 9, kind="bridge"))
    before.network.addresses.append(Address("docker0", "172.17.0.1", 16))
    now.rdma.ports[0].rate, now.rdma.ports[1].device, now.gpus.devices[0].bus_id = (
        800,
        "mlx5_7",
        "0000:99:00.0",
    )
    assert lost(compared([now], before)) == []


def test_a_node_is_held_to_its_own_past_and_not_to_a_poorer_one():
    now, poorer = server(1), server(2)
    for facts in (now, poorer):
        facts.gpus.devices.pop()
    assert len(lost(compared([now], server(1), poorer))) == 1


def test_a_node_of_another_kind_is_not_called_healthy():
    other = node(1)
    for gpu in other.gpus.devices:
        gpu.name = "L4"
    report = compared([other, node(2)], node(9))
    assert (lost(report), report.verdict) == ([], "unknown")


@pytest.mark.parametrize(
    ("leads", "found"),
    [
        ([0, 30, 0], []),
        ([0, -600], [("warning", ["node02"])]),
        ([600, 600, 0], [("warning", ["node03"])]),
        ([600, 600], [("note", [])]),
    ],
)
def test_the_minority_has_the_wrong_clock(leads, found):
    report = diagnose(cluster(*(node(number, clock_lead=lead) for number, lead in enumerate(leads, 1))))
    assert [(f.severity, f.nodes) for f in report.findings if f.id == "host.clock"] == found


def test_a_pods_fault_names_the_machine_to_cordon_and_redaction_hides_it():
    pods = [node(number, kubernetes_node=f"rack7-gpu{number}") for number in (1, 2)]
    pods[1].gpus.devices[0].ecc_errors = 1
    report = diagnose(cluster(*pods))
    assert report.findings[0].fix.endswith("\n  kubectl cordon rack7-gpu2")
    assert "gpu.hardware on rack7-gpu2" in render(report, "line")
    assert "rack7" not in render(Redactor(report.nodes)(report), "json")


def test_the_stamp_holds_no_secret_and_under_redaction_no_name(monkeypatch):
    words = ["check", "--exclude=ghost", "--env", "HF=hunter2", "--via=sshpass -p hunter2", "--timeout", "5"]
    monkeypatch.setattr(stamp, "_arguments", [*words, "--store", "redis://:hunter2@ghost", "--", "hunter2"])
    snapshot, now = cluster(node(1), node(2)), stamp.stamp_now()
    snapshot.taken, snapshot.ringdoctor, snapshot.command = now.taken, now.version, now.command
    report = diagnose(snapshot)
    for format in set(FORMATS) - {"line"}:
        assert now.version in render(report, format)
        assert "hunter2" not in render(report, format)
    assert "ringdoctor check --exclude=ghost --env" in render(report)
    hidden = "ringdoctor check --exclude *** --env *** --via *** --timeout 5 --store ***"
    redactor = Redactor(report.nodes)
    assert redactor(report).measured.command == redactor(snapshot).command == hidden
