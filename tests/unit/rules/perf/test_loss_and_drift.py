"""Loss, flaps and slow rails, on constructed counters and transfers."""

import pytest

from ringdoctor.api.bench import attach
from ringdoctor.model.bench import Rail, Transfer
from ringdoctor.model.counters import Counters
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.rules.perf.compare import digest
from tests.support.bench.constructed import benched, checked, localised


def verdicts(snapshot):
    return [(finding.id, finding.severity, finding.nodes) for finding in diagnose(snapshot).findings]


def counted(snapshot, rise):
    """`rise(node)` gives what rose on an RDMA port, from a million of everything since boot."""
    for node in snapshot.nodes:
        before = dict.fromkeys(["symbol_error", "link_downed", *rise(node)], 10**6)
        after = {name: value + rise(node).get(name, 0) for name, value in before.items()}
        snapshot.bench.counters[node] = tuple(
            Counters(time, {"OutSegs": 0}, {"eth0": {"carrier_changes": 2}}, {"mlx5_0:1": port})
            for time, port in enumerate([before, after])
        )
    return snapshot


@pytest.mark.parametrize(
    ("rise", "cause"),
    [
        ({"symbol_error": 40}, "link.lossy"),
        ({"packet_seq_err": 5000}, "link.lossy"),
        ({"link_downed": 1}, "link.flapping"),
        ({"symbol_error": 1, "packet_seq_err": 20}, None),
    ],
)
def test_an_rdma_port_is_judged_by_its_rise(rise, cause):
    snapshot = counted(benched(checked(6)), lambda node: rise if node == "node04" else {})
    assert verdicts(snapshot) == ([(cause, "warning", ["node04"])] if cause else [])


def test_congestion_on_all_nodes_alike_is_no_fault():
    assert (
        verdicts(counted(benched(checked(6)), lambda node: {"port_xmit_discards": 900 * int(node[4:])})) == []
    )


def test_unreadable_counters_are_not_checked():
    snapshot = counted(benched(checked(4)), lambda node: {})
    snapshot.bench.counters["node02"][1].ports["mlx5_0:1"] = {}
    del snapshot.bench.counters["node03"]
    assert "link errors and flaps on node[02-03]" in [gap.what for gap in diagnose(snapshot).not_checked]


def paced(count, lost):
    snapshot = checked(count, gbit=0)
    nodes = snapshot.nodes
    snapshot.bench = localised(nodes, lambda *_: 11e9, "tcp")
    snapshot.bench.paced = [
        Transfer(a, b, step, stage="again", rails=[Rail("10.0.0.1", sent=6000, resent=lost(a, b))])
        for step in {1, count // 2, count - 1}
        for a, b in zip(nodes, nodes[step:] + nodes[:step], strict=True)
    ]
    return snapshot


@pytest.mark.parametrize("count", [3, 4, 9])
@pytest.mark.parametrize("ends", [slice(0, 1), slice(1, 2), slice(0, 2)], ids=["sends", "receives", "both"])
def test_a_lossy_node_is_named_without_its_partners(count, ends):
    snapshot = paced(count, lambda *path: 60 * ("node02" in path[ends]))
    assert verdicts(snapshot) == [("link.lossy", "warning", ["node02"])]


def test_the_node_between_two_lossy_ones_is_innocent():
    lossy = ["node02", "node04"]
    assert verdicts(paced(8, lambda a, b: 60 * (a in lossy or b in lossy))) == [
        ("link.lossy", "warning", lossy)
    ]


def test_loss_on_every_path_is_a_note_and_a_stray_packet_is_nothing():
    assert verdicts(paced(4, lambda a, b: 60)) == [("link.lossy", "note", [])]
    assert verdicts(paced(4, lambda a, b: 2 * (b == "node02"))) == []


@pytest.mark.parametrize(("share", "found"), [(0.1, [("perf.slow-link", "warning", [])]), (0.9, [])])
def test_a_rail_that_is_slow_on_every_node_blames_none(share, found):
    snapshot = paced(4, lambda a, b: 0)
    for transfer in snapshot.bench.transfers:
        transfer.rails = [Rail(f"10.{n}.0.1", rate=3e9 * (share if n == 2 else 1)) for n in range(4)]
    assert verdicts(snapshot) == found


def changes(then, now):
    attach(now, digest(then))
    return {what: rest for what, *rest in diagnose(now).tables[-1].rows}


def test_a_comparison_shows_one_pair_that_no_node_accounts_for():
    then, now = checked(6, gbit=0), checked(6, gbit=0)
    then.bench = localised(then.nodes, lambda *_: 1e9, "tcp")
    now.bench = localised(now.nodes, lambda *at: 1e8 if at[:2] == ("node01", "node04") else 1e9, "tcp")
    assert {what: row[2] for what, row in changes(then, now).items() if row[2] != "+0%"} == {
        "node01 -> node04": "-90%"
    }


def test_two_checks_are_compared_for_drift():
    then, now = checked(3), checked(3)
    now.facts["node03"].rdma.ports[0].rate = 100
    assert changes(then, now) == {"mlx5_0:1 on node03": ["400 Gbit/s", "100 Gbit/s", ""]}
