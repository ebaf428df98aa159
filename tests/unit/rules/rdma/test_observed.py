"""NCCL's own collectives against the probes and the model, and the order of the steps down."""

import pytest

from ringdoctor.messages.nccl_choices import read_choices
from ringdoctor.nccl import observed
from ringdoctor.plan import make_plan, next_step_down, unrepaired_plan
from tests.support.rdma.machines import attempt, cluster, everywhere, judged, levels, text

LISTED = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:1/IB [RO]; OOB eth0:10.0.0.1<0>"
LOST = "WARN NET/IB: Got completion from peer 10.0.0.2<401> with status=12 opcode=0 len=0 vendor err 129"


def log(graphs, channels=None, flags="/GDRDMA"):
    rings = [f" {device} : NET/0-{device} GPU/0-60 NET/0-{device}" for device in graphs]
    connected = [f"Channel 00/0 : 0[0] -> 2[0] [send] via NET/IB/{one}{flags}" for one in channels or graphs]
    return [LISTED, "Using network IB", *rings, *connected]


def two_rails(dead=None):
    snapshot = cluster(gpus=2, rails=2)
    for write in snapshot.writes:
        if write.one.port == dead:
            write.outcome, write.detail = "lost", "status 12"
    return snapshot


@pytest.mark.parametrize(
    ("lines", "ports"),
    [
        ([LISTED, " 0 : NET/0-1 GPU/0-60 NET/0-1"], {"mlx5_1:1"}),
        ([LISTED, " 0 : NET/0 GPU/0 GPU/1 NET/1"], {"mlx5_0:1", "mlx5_1:1"}),
        (
            [
                LISTED,
                "NET/IB : Made virtual device [10] name=mlx5_0+mlx5_1 speed=400000 ndevs=2",
                "11 : NET/0-a GPU/0-60 NET/0-a",
            ],
            {"mlx5_0:1", "mlx5_1:1"},
        ),
        (
            ["NET/IB : Using [0]={[0] a:1/IB, [1] a:2/IB} [1]b:1/IB ; OOB x", " 0 : NET/0 GPU/0 NET/0"],
            {"a:1", "a:2"},
        ),
        (["NET/IB : Using [0]a:1:3:0/RoCE ; OOB x", " 0 : NET/0-0 GPU/0-1 NET/0-0"], {"a:1"}),
        (
            [
                "NCCL version 2.18.5+cuda12.2",
                "NET/IB : Using [0]a:1/IB [10]b:1/IB",
                " 0 : NET/10 GPU/0 NET/10",
            ],
            {"b:1"},
        ),
        ([LISTED, " 0 : NET/0-7 GPU/0-60 NET/0-7"], None),
        ([LISTED], None),
    ],
)
def test_the_ports_in_the_graphs_of_each_release(lines, ports):
    found = read_choices(f"host:1:1 [0] NCCL INFO {line}" for line in lines)
    assert found.ports(found.devices_in_graphs) == ports


def test_a_log_speaks_only_for_its_own_settings():
    snapshot = two_rails()
    attempt(snapshot, everywhere(snapshot, NCCL_SOCKET_IFNAME="=eth0"), *log([1]))
    assert observed.ports_in_use(snapshot, "node01", {}) == {"mlx5_1:1"}
    assert observed.ports_in_use(snapshot, "node01", everywhere(snapshot, NCCL_IB_HCA="=mlx5_0")) is None


def test_nccl_is_asked_before_the_probes_take_anything_away():
    snapshot = two_rails(dead="mlx5_1:1")
    assert make_plan(snapshot).settings == everywhere(snapshot, NCCL_IB_HCA="=mlx5_0")
    assert unrepaired_plan(snapshot).settings == {}


def test_a_probe_that_nccl_contradicts_takes_nothing_away():
    snapshot = two_rails(dead="mlx5_1:1")
    attempt(snapshot, {}, *log([0, 1]))
    report = judged(snapshot)
    assert (report["verdict"], report["settings"], report["verified"]) == ("healthy", {}, "nccl")
    assert any("This report follows NCCL" in detail for detail in report["details"])


def test_a_dead_port_in_the_graphs_is_named_although_no_channel_took_it():
    snapshot = two_rails(dead="mlx5_1:1")
    attempt(snapshot, {}, *log([0, 1], channels=[0]))
    report = judged(snapshot)
    assert (levels(report), report["settings"]) == ([("rdma.unreachable", "warning")], {})
    assert "mlx5_1:1" in text(report["findings"][0])


@pytest.mark.parametrize("required", [False, True])
def test_a_failure_that_the_probes_explain_is_one_finding(required):
    snapshot = two_rails(dead="mlx5_1:1")
    snapshot.request.require_rdma = required
    attempt(snapshot, {}, *log([0, 1]), f"{LOST} hca mlx5_1", error="remote process exited")
    attempt(snapshot, make_plan(snapshot).settings, *log([0]))
    report = judged(snapshot)
    assert [level for level in levels(report) if level[1] != "note"] == [("rdma.unreachable", "error")]
    assert (report["settings"], report["verified"]) == (everywhere(snapshot, NCCL_IB_HCA="=mlx5_0"), "nccl")
    assert any("NCCL itself failed" in detail for detail in report["details"])


def test_the_port_that_nccl_names_is_left_out_before_gpudirect():
    snapshot = two_rails()
    attempt(snapshot, {}, *log([0, 1]), f"{LOST} hca mlx5_1", error="remote process exited")
    step = next_step_down(snapshot).settings
    assert step == everywhere(snapshot, NCCL_IB_HCA="=mlx5_0")
    attempt(snapshot, step, *log([0]))
    attempt(snapshot, {}, *log([0, 1]), f"{LOST} hca mlx5_1", error="remote process exited")
    report = judged(snapshot)
    assert (levels(report)[0], report["settings"]) == (("rdma.unreachable", "error"), step)
    assert "failed twice with mlx5_1:1" in report["findings"][0]["summary"]


@pytest.mark.parametrize(("port_cures", "cause"), [(True, "rdma.unreachable"), (False, "rdma.gdr-off")])
def test_gpudirect_is_not_blamed_for_a_port_that_went_with_it(port_cures, cause):
    snapshot = two_rails()
    attempt(snapshot, {}, *log([0, 1]), hung=True)
    without_gpudirect = next_step_down(snapshot).settings
    assert without_gpudirect == everywhere(snapshot, NCCL_NET_GDR_LEVEL="LOC")
    attempt(snapshot, without_gpudirect, *log([0], flags=""))
    without_port = next_step_down(snapshot).settings
    assert without_port == everywhere(snapshot, NCCL_IB_HCA="=mlx5_0")
    attempt(snapshot, without_port, *log([0]), hung=not port_cures)
    report = judged(snapshot)
    assert levels(report)[0] == (cause, "error")
    assert report["settings"] == (without_port if port_cures else without_gpudirect)


@pytest.mark.parametrize(("stage", "expected"), [("init", []), ("all-reduce", ["job.collective-failed"])])
def test_nothing_is_blamed_when_the_original_passes_on_its_repeat(stage, expected):
    snapshot = two_rails()
    attempt(snapshot, {}, *log([0, 1]), hung=True)
    for rank in snapshot.attempts[0].ranks:
        rank.stage = stage
    attempt(snapshot, next_step_down(snapshot).settings, *log([0, 1], flags=""))
    assert make_plan(snapshot).failed_with == {}
    attempt(snapshot, {}, *log([0, 1]))
    report = judged(snapshot)
    assert (levels(report), report["settings"]) == ([(cause, "warning") for cause in expected], {})


@pytest.mark.parametrize("network", ["Socket", "IB"])
def test_tcp_in_the_log_is_an_error_where_rdma_is_required_even_if_no_adapter_was_read(network):
    snapshot = two_rails()
    snapshot.request.require_rdma, snapshot.writes = True, []
    for facts in snapshot.facts.values():
        facts.rdma, facts.unread = None, {"rdma": "no answer"}
    attempt(snapshot, {}, f"Using network {network}")
    used_tcp = [one for one in judged(snapshot)["findings"] if one["severity"] == "error"]
    assert bool(used_tcp) == (network == "Socket")


@pytest.mark.parametrize(
    ("version", "first_step"), [("2.28.9", "NCCL_GIN_TYPE"), ("2.29.2", "NCCL_IB_DISABLE")]
)
def test_a_known_bugs_workaround_comes_before_tcp(version, first_step):
    snapshot = cluster(gpus=1, rails=1, written=False)
    for facts in snapshot.facts.values():
        facts.software.nccl = version
        facts.rdma.adapters = {"bnxt_re0": facts.rdma.adapters["mlx5_0"]}
        facts.rdma.adapters["bnxt_re0"].driver, facts.rdma.ports[0].device = "bnxt_en", "bnxt_re0"
    attempt(snapshot, {}, "Using network IB", error="the process was killed by signal 11")
    step = next_step_down(snapshot).settings
    assert list(step["node01"]) == [first_step]
    if first_step == "NCCL_GIN_TYPE":
        attempt(snapshot, step, "Using network IB")
        report = judged(snapshot)
        assert (levels(report), report["verified"]) == ([("nccl.known-bug", "error")], "nccl")


def test_a_value_that_nccl_refused_is_one_error():
    snapshot = cluster(gpus=1, rails=0, env={"NCCL_ALGO": "Rings"})
    assert levels(judged(snapshot)) == [("env.bad-value", "warning")]
    refusal = 'WARN Unrecognized element token "Rings" when parsing "Rings"'
    attempt(snapshot, {}, "Using network Socket", refusal, error="ncclCommInitRank: invalid usage")
    report = judged(snapshot)
    assert (levels(report), report["findings"][0]["variables"]) == (
        [("env.bad-value", "error")],
        ["NCCL_ALGO"],
    )
