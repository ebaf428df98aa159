"""Racks behind slow uplinks, through the real schedule and rules, on made-up rates."""

import json
import random

import pytest

from ringdoctor.api.check import load_report
from ringdoctor.cli.output import Output
from ringdoctor.connectors import topology
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.rules.perf.groups import Pairs
from ringdoctor.rules.perf.localise import Localisation
from tests.support.bench.constructed import checked, localised


def number(node):
    return int(node.removeprefix("node"))


def behind(rack, rate=10):
    return lambda a, b, _: rate if (number(a) in rack) != (number(b) in rack) else 100


def report_for(count, rate, places=None, **options):
    snapshot = checked(count, gbit=0)
    snapshot.bench = localised(snapshot.nodes, rate, **options)
    snapshot.bench.places = places or {}
    return diagnose(snapshot)


def verdicts(report):
    return [(f.id, f.severity, [number(node) for node in f.nodes]) for f in report.findings]


@pytest.mark.parametrize("backend", ["tcp", "nccl"])
@pytest.mark.parametrize("scattered", [False, True])
def test_a_rack_of_any_size_and_place_is_found_whole_and_alone(backend, scattered):
    for seed in range(30):
        dice = random.Random(seed)
        count = dice.randrange(5, 50)
        size = dice.randrange(2, (count + 1) // 2)
        first = dice.randrange(count - size + 1)
        rack = dice.sample(range(count), size) if scattered else range(first, first + size)
        bench = localised([f"node{n:02}" for n in range(count)], behind(rack), backend)
        boundary = Pairs(Localisation(bench)).boundary()
        assert boundary, (seed, count, rack)
        assert list(map(number, boundary.inside)) == sorted(rack), (seed, count)


@pytest.mark.parametrize("all_pairs", [False, True])
@pytest.mark.parametrize("rate", [10, 60])
def test_the_rack_is_the_only_finding(all_pairs, rate):
    report = report_for(12, behind({5, 6, 7, 8}, rate), all_pairs=all_pairs)
    assert verdicts(report) == [("perf.slow-group", "warning", [5, 6, 7, 8])]
    assert list(map(number, report.exclude)) == [5, 6, 7, 8]


@pytest.mark.parametrize("count", [7, 8, 9, 10, 11])
def test_a_mildly_slow_rack_is_not_taken_for_oversubscription(count):
    for size in range(2, count // 2):
        for first in range(1, count - size + 2):
            rack = list(range(first, first + size))
            assert verdicts(report_for(count, behind(rack, 30))) == [("perf.slow-group", "warning", rack)]


def test_a_slow_node_beside_a_slow_rack_is_reported_as_a_node():
    rack = behind({1, 2, 3, 4})
    report = report_for(16, lambda a, b, n: 5 if "node11" in (a, b) else rack(a, b, n))
    assert verdicts(report) == [
        ("perf.slow-group", "warning", [1, 2, 3, 4]),
        ("perf.slow-node", "warning", [11]),
    ]


def test_one_slow_node_of_three_is_not_oversubscription():
    report = report_for(3, lambda a, b, _: 30 if a == "node02" else 100, backend="tcp")
    assert verdicts(report) == [("perf.slow-node", "warning", [2])]


def oversubscribed(a, b, _):
    return 100 if (number(a) - 1) // 4 == (number(b) - 1) // 4 else 40


@pytest.mark.parametrize("all_pairs", [False, True])
@pytest.mark.parametrize("count", [8, 12, 16, 32])
def test_even_oversubscription_accuses_no_one(count, all_pairs):
    report = report_for(count, oversubscribed, all_pairs=all_pairs)
    assert [(severity, nodes) for _, severity, nodes in verdicts(report)] == [("note", [])]


def test_even_oversubscription_takes_no_search():
    bench = localised([f"node{n:02}" for n in range(1, 17)], oversubscribed)
    assert max(transfer.round for transfer in bench.transfers) == 3


def test_a_slow_rack_is_found_in_an_oversubscribed_network():
    report = report_for(24, lambda *at: min(oversubscribed(*at), behind({9, 10, 11, 12}, 5)(*at)))
    assert [each for each in verdicts(report) if each[1] != "note"] == [
        ("perf.slow-group", "warning", [9, 10, 11, 12])
    ]


def test_two_halves_far_apart_are_a_warning_that_blames_neither():
    report = report_for(8, behind({1, 2, 3, 4}, 5))
    assert verdicts(report) == [("perf.slow-group", "warning", [])]
    assert "between node[01-04] and node[05-08]" in report.findings[0].summary


def test_the_group_takes_the_name_of_a_switch_that_holds_just_its_nodes():
    places = topology.from_slurm(
        "SwitchName=leaf1 Level=0 LinkSpeed=1 Nodes=node[01-04]\n"
        "SwitchName=leaf2 Level=0 LinkSpeed=1 Nodes=node[05-12]\n"
        "SwitchName=spine Level=1 LinkSpeed=1 Nodes=node[01-12] Switches=leaf[1-2]\n"
    )
    assert (
        "node[01-04] (switch leaf1) and" in report_for(12, behind({1, 2, 3, 4}), places).findings[0].summary
    )
    assert "node[01-03] and" in report_for(12, behind({1, 2, 3}), places).findings[0].summary


def test_a_pod_has_the_topology_labels_of_its_machine():
    labels = {"topology.kubernetes.io/zone": "a", "example.com/rack": "r7", "kubernetes.io/os": "linux"}
    listing = json.dumps({"items": [{"metadata": {"name": "m1", "labels": labels}}]})
    assert topology.from_labels(listing, {"pod-0": "m1", "pod-1": "gone"}) == {
        "pod-0": ["topology.kubernetes.io/zone=a", "example.com/rack=r7"],
        "pod-1": [],
    }


@pytest.mark.parametrize("place", ["switch leaf7", "example.com/rack=leaf7"])
def test_redaction_hides_switches_and_labels_in_reports_and_snapshots(place, tmp_path):
    snapshot = checked(12, gbit=0)
    snapshot.bench = localised(snapshot.nodes, behind({1, 2, 3, 4}))
    snapshot.bench.places = {node: [place] for node in snapshot.nodes[:4]}
    output, saved = Output(redact=True), tmp_path / "bench.json"
    report = output.prepare(diagnose(snapshot))
    output.conclude(snapshot, saved)
    assert "leaf7" not in repr(report) + saved.read_text()
    for redacted in (report, load_report(saved)):
        assert "host[01-04] (place 1) and" in redacted.findings[0].summary


@pytest.mark.parametrize(
    ("launcher", "way"),
    [
        ("ssh", "leave node[01-04] out:\n  --exclude='node[01-04]'\n"),
        ("ray", "`ray stop`"),
        ("peers", "start it without node[01-04]."),
        ("kubernetes", "off the machines that run node[01-04]."),
    ],
)
def test_slow_nodes_are_left_out_in_the_launchers_terms(launcher, way):
    snapshot = checked(12, gbit=0)
    snapshot.launcher, snapshot.bench = launcher, localised(snapshot.nodes, behind({1, 2, 3, 4}))
    fix = diagnose(snapshot).findings[0].fix
    assert way in fix
    assert "sbatch" not in fix
