"""Fixes that cost speed: who is excluded, and what the gate and `env` make of them."""

import json
from itertools import permutations

import pytest

from ringdoctor.model import storage
from ringdoctor.model.findings import ignoring
from ringdoctor.model.snapshot import Probe
from ringdoctor.plan import next_step_down
from ringdoctor.plan.gate import GatePolicy, RefusalReason, decide_launch
from ringdoctor.rules.diagnose import diagnose
from tests.support import snapshots
from tests.support.cli import ringdoctor
from tests.support.rdma import machines
from tests.unit.rules.rdma.test_plugins import OFI, efa

WARNINGS = {
    "nvls": "WARN Failed to bind NVLink SHARP (NVLS) Multicast memory",
    "p2p": "WARN failed to peer with device 1(=2000): 217 peer access is not supported",
}


def decide(snapshot, **policy):
    return decide_launch(snapshot, diagnose(snapshot), GatePolicy(**policy))


def ports_down(nodes, rails=2):
    snapshot = machines.cluster(5, gpus=2, rails=2, written=False)
    for node in nodes:
        for port in snapshot.facts[node].rdma.ports[:rails]:
            machines.take_down(port)
    return snapshot


def collective_fails(part, nodes):
    snapshot = machines.cluster(5, gpus=2, rails=2)
    machines.attempt(snapshot, {}, WARNINGS[part], error="unhandled cuda error")
    for rank in snapshot.attempts[0].ranks:
        if rank.node not in nodes:
            rank.error, rank.log = None, []
    machines.attempt(snapshot, next_step_down(snapshot).settings, "Using network IB")
    return snapshot


def plugin_missing(nodes):
    snapshot = machines.cluster(5, gpus=2, rails=2, written=False)
    model = efa({"libnccl-net.so": OFI}).facts["node01"]
    for node, facts in snapshot.facts.items():
        facts.rdma, facts.plugins = model.rdma, {} if node in nodes else model.plugins
    return snapshot


FAULTS = {
    "rdma": ports_down,
    "plugin": plugin_missing,
    "nvls": lambda nodes: collective_fails("nvls", nodes),
    "p2p": lambda nodes: collective_fails("p2p", nodes),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_minority_at_fault_stops_the_launch(fault):
    snapshot = FAULTS[fault](["node04", "node02"])
    decision = decide(snapshot)
    assert decision.refusal.reason is RefusalReason.FEW_AT_FAULT
    assert decision.report.exclude == decision.refusal.names == ["node02", "node04"]
    assert "--exclude='node[02,04]'" in decision.report.findings[0].fix.split("export")[0]
    forced = decide(snapshot, force=True)
    assert (forced.refusal, len(forced.settings), forced.remaining) == (None, 5, forced.report.errors)
    assert ignoring(decision.report, [finding.id for finding in forced.remaining]).exclude == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_most_falls_back_unless_strict(fault):
    snapshot = FAULTS[fault](["node01", "node02", "node03", "node04"])
    decision = decide(snapshot)
    assert (decision.refusal, decision.report.exclude, len(decision.settings)) == (None, [], 5)
    assert decision.remaining[0].cost
    assert decide(snapshot, strict=True).refusal.reason is RefusalReason.SLOW


@pytest.mark.parametrize("fault", [ports_down, plugin_missing])
def test_no_fault_costs_nothing(fault):
    decision = decide(fault([]), strict=True)
    assert (decision.refusal, decision.report.exclude, decision.settings) == (None, [], {})


def test_the_cost_of_tcp_is_a_ratio():
    assert "3% of the speed" in decide(ports_down(["node02"])).refusal.text


def test_dropping_a_demand_for_a_plugin_costs_the_fabric():
    snapshot = efa({}, {"NCCL_NET": "AWS Libfabric"})
    assert decide(snapshot, override=True).refusal is None
    assert decide(snapshot, override=True, strict=True).refusal.reason is RefusalReason.SLOW


@pytest.mark.parametrize(("dead", "costs"), [("eth0", True), ("eth1", False)])
def test_leaving_an_interface_costs_only_if_it_is_the_faster(dead, costs):
    cards = {"eth0": {"physical": True, "speed": 100_000}, "eth1": {"physical": True, "speed": 1000}}
    nodes = [snapshots.node(number, cards, env={"NCCL_SOCKET_IFNAME": dead}) for number in (1, 2, 3)]
    decision = decide(snapshots.cluster(*nodes, dead=[dead]), override=True)
    assert decision.settings
    assert any(finding.cost for finding in decision.report.findings) is costs


def test_a_fault_that_every_node_has_excludes_none():
    snapshot = machines.cluster(3)
    snapshot.lost = {"node03": "no answer", "node01": "no answer"}
    assert diagnose(snapshot).exclude == ["node01", "node03"]
    snapshot.lost["node02"] = "no answer"
    assert diagnose(snapshot).exclude == []


@pytest.fixture
def under_ray():
    """NCCL needs one value everywhere, and Gloo another on each node."""
    nodes = [
        snapshots.node(number, {name: {"physical": True}}, env={"NCCL_SOCKET_IFNAME": "ib9"})
        for number, name in enumerate(["enp5s0", "eno1"], 1)
    ]
    for facts in nodes:
        facts.resolved = {facts.hostname: ["127.0.1.1"]}
    snapshot = snapshots.cluster(*nodes, collective="none")
    for source, target in permutations(snapshot.nodes):
        snapshot.probes.append(Probe(source, target, "127.0.1.1", 40000, "refused"))
    snapshot.launcher = "ray"
    return snapshot


@pytest.mark.parametrize(
    ("launcher", "line"),
    [
        ("ray", '  {"env_vars": {"NCCL_SOCKET_IFNAME": "=enp5s0,eno1"}}'),
        ("kubernetes", '  - {name: NCCL_SOCKET_IFNAME, value: "=enp5s0,eno1"}'),
        ("ssh", "  export NCCL_SOCKET_IFNAME='=enp5s0,eno1'"),
    ],
)
def test_a_fix_is_in_the_launchers_terms(under_ray, launcher, line):
    under_ray.launcher = launcher
    fix = diagnose(under_ray).errors[0].fix
    assert (line in fix.split("\n"), "export" in fix) == (True, launcher == "ssh")


def test_values_that_differ_by_node_point_to_torch_config(under_ray):
    assert "ringdoctor.ray.TorchConfig" in diagnose(under_ray).findings[1].fix


def test_a_gloo_warning_does_not_hold_back_nccls_value(under_ray, tmp_path):
    storage.save(under_ray, tmp_path / "saved")
    env = ("env", "--snapshot", tmp_path / "saved", "--format", "ray")
    for extra in ([], ["--ignore", "rendezvous", "--strict"]):
        done = ringdoctor(*env, *extra)
        assert json.loads(done.stdout) == {"env_vars": {"NCCL_SOCKET_IFNAME": "=enp5s0,eno1"}}
        assert (done.returncode, "left out GLOO_SOCKET_IFNAME" in done.stderr) == (0, not extra)
    done = ringdoctor(*env, "--strict")
    assert (done.returncode, done.stdout) == (1, "")
