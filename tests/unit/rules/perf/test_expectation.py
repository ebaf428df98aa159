"""Bandwidth against the links, on constructed snapshots and on published runs of nccl-tests."""

import re

import pytest

from ringdoctor.model.bench import Sweep, Timing
from ringdoctor.rules.diagnose import diagnose
from tests.support.bench.constructed import benched, checked, localised
from tests.support.needs import public_data


def shortfalls(report):
    return [(f.severity, f.nodes) for f in report.findings if f.id == "perf.below-expected"]


def gaps(report):
    return " ".join(f"{item.what}: {item.why}" for item in report.not_checked)


def expected(report, kind="all-reduce", scope="cluster"):
    return next(curve.expected for curve in report.curves if (curve.kind, curve.scope) == (kind, scope))


@pytest.mark.parametrize(("gbit", "published", "goal"), [(400, 364e9, 384e9), (200, 187e9, 192e9)])
def test_published_rates_pass_and_half_of_them_fail(gbit, published, goal):
    report = diagnose(benched(checked(4, gbit=gbit), published))
    assert (report.findings, expected(report), expected(report, "all-to-all")) == ([], goal, None)
    arithmetic = f"8 x {gbit} Gbit/s per node x 0.96 for headers / 8 = {goal / 1e9:.0f} GB/s"
    assert f"Expected across nodes: {arithmetic}." in report.details

    report = diagnose(benched(checked(4, gbit=gbit), published / 2))
    assert shortfalls(report) == [("warning", [])]
    assert arithmetic in report.findings[0].evidence[1].text


def test_a_shortfall_names_the_slow_node_as_its_cause():
    report = diagnose(benched(checked(8), slow={3: 0.5}))
    assert [(f.id, f.nodes) for f in report.findings] == [
        ("perf.slow-node", ["node03"]),
        ("perf.below-expected", ["node03"]),
    ]
    assert "The likely cause is perf.slow-node on node03" in report.findings[1].summary


def test_tcp_beside_rdma_ports_is_held_to_the_ports():
    snapshot = checked(4)
    snapshot.writes = []
    for facts in snapshot.facts.values():
        facts.rdma.library = None
        for adapter in facts.rdma.adapters.values():
            adapter.listed = None
    for rank in snapshot.attempts[0].ranks:
        rank.log = ["NCCL INFO Using network Socket"]
    (finding,) = [f for f in diagnose(benched(snapshot, 3e9)).findings if f.id == "perf.below-expected"]
    assert "1% of the 384 GB/s" in finding.summary
    assert "The likely cause is rdma.library-missing" in finding.summary


@pytest.mark.parametrize(("rate", "found"), [(11e9, []), (4e9, [("note", [])]), (1e9, [("warning", [])])])
def test_sockets_rarely_fill_a_fast_link(rate, found):
    assert shortfalls(diagnose(benched(checked(4, gbit=0), rate))) == found


@pytest.mark.parametrize(
    ("nodes", "env", "reason"), [(2, {}, "on two nodes"), (4, {"NCCL_COLLNET_ENABLE": "1"}, "SHARP")]
)
def test_an_all_reduce_that_beats_the_network_cannot_hide_it(nodes, env, reason):
    snapshot = benched(checked(nodes, env=env), 480e9, inside=480e9)
    report = diagnose(snapshot)
    assert shortfalls(report) == []
    assert any(reason in detail for detail in report.details)

    gather = next(sweep for sweep in snapshot.bench.whole if sweep.kind == "all-gather")
    gather.timings = [Timing(timing.size, timing.seconds * 3) for timing in gather.timings]
    assert diagnose(snapshot).findings[-1].summary.startswith("All-gather over")


@pytest.mark.parametrize(("nodes", "env"), [(3, {}), (2, {"NCCL_ALGO": "Ring"})])
def test_rings_have_no_such_allowance(nodes, env):
    assert not any("can exceed" in detail for detail in diagnose(benched(checked(nodes, env=env))).details)


def test_the_inside_of_a_node_caps_the_expectation():
    snapshot = benched(checked(4), 19e9, inside=20e9)
    for facts in snapshot.facts.values():
        for gpu in facts.gpus.devices:
            gpu.name, gpu.nvlinks = "NVIDIA L40S", 0
    report = diagnose(snapshot)
    assert (shortfalls(report), expected(report)) == ([], pytest.approx(20e9, rel=0.01))
    assert "only whole NVLink boards" in gaps(report)


def test_a_job_on_two_gpus_is_held_to_two_ports():
    snapshot = benched(checked(4), 90e9)
    snapshot.bench.ranks = dict.fromkeys(snapshot.nodes, 2)
    report = diagnose(snapshot)
    assert (shortfalls(report), expected(report)) == ([], 96e9)


@pytest.mark.parametrize(("rate", "found"), [(367e9, []), (25e9, [("warning", ["node01"])])])
def test_one_node_is_held_to_its_nvlinks(rate, found):
    report = diagnose(benched(checked(1), inside=rate))
    assert (shortfalls(report), expected(report, scope="node")) == (found, 18 * 25e9 * 0.75)


def test_small_messages_prove_no_shortfall():
    report = diagnose(benched(checked(64), largest=1 << 20))
    assert shortfalls(report) == []
    assert "still rising at 1 MiB" in gaps(report)


@pytest.mark.parametrize(
    ("card", "bound", "found"),
    [
        ({}, False, [("warning", [])]),
        ({}, True, []),
        ({"speed": 1000}, False, []),
        ({"physical": False}, False, []),
        ({"speed": None}, False, []),
        ({"driver": "hv_netvsc"}, False, []),
        ({"kind": "bond"}, False, []),
    ],
)
def test_tcp_is_held_only_to_a_real_link_speed(card, bound, found):
    snapshot = checked(4, gbit=0)
    snapshot.bench = localised(snapshot.nodes, lambda *_: 940e6 / 8, "tcp", bound=lambda number: bound)
    for node, facts in snapshot.facts.items():
        snapshot.bench.addresses[node] = facts.resolved[node]
        for name, value in card.items():
            setattr(facts.network.interfaces[0], name, value)
    report = diagnose(snapshot)
    assert shortfalls(report) == found
    assert ("with each other only" in gaps(report)) == (bool(card) and card != {"speed": 1000})


def test_busbw_is_that_of_nccl_tests():
    """The five collectives of one published run on 80 GPUs."""
    text = public_data("data/nccl-tests/h100-10n-five-collectives.txt").read_text()
    kinds = {"all_reduce": "all-reduce", "all_gather": "all-gather", "reduce_scatter": "reduce-scatter"}
    kinds |= {"alltoall": "all-to-all", "sendrecv": "broadcast"}  # a send has a broadcast's factor
    compared = set()
    for name, table in re.findall(r"starting: (\w+)_perf(.*?)concluded", text, re.DOTALL):
        for row in (line.split() for line in table.splitlines() if re.match(r"\s*\d{9,}\s", line)):
            timing = Timing(int(row[0]), float(row[5]) / 1e6)
            assert Sweep(kinds[name], ["a"], 80).busbw(timing) / 1e9 == pytest.approx(
                float(row[7]), rel=0.002
            )
            compared.add(name)
    assert len(compared) == 5
