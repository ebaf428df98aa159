"""The real schedule and rules, on clusters whose rates are made up."""

import itertools
import random

import pytest

from ringdoctor.rules.diagnose import diagnose
from ringdoctor.rules.perf.localise import Localisation
from ringdoctor.survey.bench import schedule
from tests.support.bench.constructed import checked, localised


def names(count):
    return [f"node{number:02}" for number in range(1, count + 1)]


def slow_nodes(bench):
    return sorted({node for node, _ in Localisation(bench).slow_nodes()})


def rounds(bench):
    return max(transfer.round for transfer in bench.transfers)


def report_for(count, rate, *args, **options):
    snapshot = checked(count)
    snapshot.bench = localised(snapshot.nodes, rate, *args, **options)
    return diagnose(snapshot)


def verdicts(report):
    return [(finding.id, finding.severity, finding.nodes) for finding in report.findings]


@pytest.mark.parametrize("count", [2, 3, 4, 7, 8, 33])
def test_all_pairs_meet_once_in_the_fewest_rounds(count):
    plan = list(schedule.all_pairs(names(count)))
    assert len(plan) == count - 1 + count % 2
    assert sorted(sorted(pair) for pairs in plan for pair in pairs) == [
        list(pair) for pair in itertools.combinations(names(count), 2)
    ]
    assert all(len({node for pair in pairs for node in pair}) == 2 * len(pairs) for pairs in plan)


@pytest.mark.parametrize("backend", ["tcp", "nccl"])
@pytest.mark.parametrize("share", [0.4, 0])
@pytest.mark.parametrize("count", [3, 4, 5, 6, 7, 8, 9, 31, 2048])
def test_one_bad_node_anywhere_is_named_alone_in_three_rounds(count, share, backend):
    nodes = names(count)
    for bad in nodes if count < 100 else nodes[700:701]:

        def rate(source, target, number, bad=bad):
            return 100 * (share if source == bad or (backend == "nccl" and target == bad) else 1)

        bench = localised(nodes, rate, backend)
        assert (slow_nodes(bench), Localisation(bench).slow_links()) == ([bad], [])
        assert rounds(bench) == (4 if count == 3 else 3)


def test_an_even_cluster_takes_two_rounds():
    assert rounds(localised(names(2048), lambda *_: 100)) == 2


def test_many_slow_nodes_never_drag_a_fast_one_along():
    for seed in range(200):
        dice = random.Random(seed)
        nodes = names(dice.randrange(12, 60))
        bad = set(dice.sample(nodes, dice.randrange(2, len(nodes) // 4 + 1)))
        bench = localised(nodes, lambda a, b, _, bad=bad: 30 if {a, b} & bad else 100)
        assert slow_nodes(bench) == sorted(bad), seed


def test_a_node_that_was_slow_for_a_while_is_not_accused():
    report = report_for(8, lambda a, b, number: 30 if "node03" in (a, b) and number < 3 else 100)
    assert (report.findings, report.exclude) == ([], [])
    assert any("normal when measured again" in detail for detail in report.details)


def test_a_repeat_counts_only_while_the_control_pair_is_fast():
    report = report_for(8, lambda a, b, number: 30 if "node03" in (a, b) or number == 3 else 100)
    assert report.findings == []
    assert "the bandwidth of node03" in [item.what for item in report.not_checked]


def test_a_transfer_that_the_cpus_held_back_accuses_nobody():
    report = report_for(
        8, lambda a, b, _: 30 if a == "node03" else 100, "tcp", bound=lambda number: number > 1
    )
    assert report.findings == []


@pytest.mark.parametrize(("rate", "severity"), [(30, "warning"), (0, "error")])
def test_one_link_blames_neither_node(rate, severity):
    report = report_for(8, lambda *at: rate if at[:2] == ("node02", "node07") else 100, "tcp", all_pairs=True)
    assert (verdicts(report), report.exclude) == ([("perf.slow-link", severity, ["node02", "node07"])], [])
    assert report.matrices[0].flagged == [("node02", "node07")]


def test_two_nodes_cannot_tell_which_end_is_slow():
    report = report_for(2, lambda a, b, _: 30 if a == "node01" else 100, "tcp")
    assert verdicts(report) == [("perf.slow-link", "warning", ["node01", "node02"])]


@pytest.mark.parametrize("all_pairs", [False, True])
def test_shared_uplinks_between_racks_are_no_alarm(all_pairs):
    report = report_for(
        16, lambda a, b, _: 50 if (a > "node08") != (b > "node08") else 100, all_pairs=all_pairs
    )
    assert report.verdict == "healthy"


def test_when_everything_fails_no_node_is_excluded():
    report = report_for(4, lambda *_: 0)
    assert (verdicts(report), report.exclude) == ([("job.collective-failed", "error", [])], [])


def test_a_failing_node_explains_the_checks_failed_collective():
    snapshot = checked(8)
    snapshot.attempts[0].ranks[0].stage, snapshot.attempts[0].hung = "all-reduce", True
    snapshot.bench = localised(snapshot.nodes, lambda a, b, _: 0 if "node05" in (a, b) else 100)
    assert verdicts(diagnose(snapshot)) == [("perf.slow-node", "error", ["node05"])]


def test_the_slowest_of_several_nodes_is_described_first():
    rates = {"node01": 50, "node02": 60, "node05": 20}
    (finding,) = report_for(8, lambda source, target, number: rates.get(source, 100), "tcp").findings
    assert finding.summary.startswith("Measured more than once, node05 sends")


@pytest.mark.parametrize(("rate", "told"), [(250, True), (130, False)])
def test_a_node_far_ahead_of_the_rest_is_pointed_out(rate, told):
    report = report_for(4, lambda source, target, number: rate if source == "node04" else 100, "tcp")
    assert verdicts(report) == []
    assert any(text.startswith("node04 reached over twice") for text in report.details) == told


def test_a_node_lost_under_load_is_not_put_down_to_the_cpus():
    snapshot = checked(4)
    snapshot.bench = localised(snapshot.nodes, lambda source, target, number: 100, "tcp")
    for transfer in snapshot.bench.transfers:
        if transfer.source == "node03":
            transfer.rate = 30
    doubt = "the bandwidth of node03"
    assert doubt in [item.what for item in diagnose(snapshot).not_checked]
    snapshot.lost["node03"] = "it stopped answering"
    report = diagnose(snapshot)
    assert verdicts(report) == [("node.unreachable", "error", ["node03"])]
    assert doubt not in [item.what for item in report.not_checked]
    assert any("lost while bandwidth was measured" in text for text in report.details)
