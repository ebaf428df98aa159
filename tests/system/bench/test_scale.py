"""`check` on clusters too large for all pairs."""

import resource
from itertools import pairwise

import pytest

from ringdoctor.lab import faults
from ringdoctor.lab.hosts import tool
from ringdoctor.model.names import fold
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey import pairs
from tests.support.bench.constructed import checked
from tests.support.bench.labs import neighbour_shortage
from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.labs import check, target


def many_hosts(lab, count):
    if why := neighbour_shortage(count):
        pytest.skip(why)
    hosts = lab.add_hosts(count)
    lab.wire(hosts)
    return hosts


@pytest.mark.parametrize(("count", "peers"), [(16, 15), (17, 8), (160, 14), (2048, 21)])
def test_peers_grow_with_the_logarithm_and_are_mutual(count, peers):
    nodes = [str(number) for number in range(count)]
    chosen = pairs.peers(nodes)
    assert {len(own) for own in chosen.values()} == {peers}
    assert all(node in chosen[peer] for node in nodes for peer in chosen[node])
    assert all(one in chosen[other] for one, other in pairwise(nodes))


def test_follow_up_is_bounded_however_much_fails():
    known = pairs.peers([str(number) for number in range(2048)])
    failed = [(node, peer) for node in known for peer in known[node]]
    more = pairs.follow_up(known, failed)
    assert 0 < len(more) <= 2 * pairs.MOST_FOLLOWED * pairs.MORE_PEERS
    assert not set(more) & set(failed)
    assert pairs.follow_up(pairs.peers(list("abcd")), [("a", "b")]) == []


def test_the_report_states_what_a_sample_left_out():
    (gap,) = [item for item in diagnose(checked(64)).not_checked if "pairs" in item.what]
    assert gap.what == f"the other {64 * 63 // 2 - 64 * 11 // 2 - (63 - 11):,} pairs of nodes"
    assert "at least 11 peers" in gap.why
    assert not any("pairs" in item.what for item in diagnose(checked(16)).not_checked)


def test_one_failure_in_the_sample_is_followed_to_the_node_at_fault(lab):
    """node10 cannot call three peers, and only node11 is in its sample. That alone would blame node11."""
    hosts = many_hosts(lab, 20)
    shut = ", ".join(hosts[index].address for index in (10, 12, 14))
    rule = f"ip daddr {{ {shut} }} tcp flags & (syn | ack) == syn drop"
    hosts[9].shell(
        f"{tool('nft')} -f -",
        f"table inet lab {{ chain out {{ type filter hook output priority 0; {rule}; }}; }}\n",
    )
    report = check(lab)
    assert alarms(report) == [("socket.blocked", ["node10"])]
    assert sorted(report["matrices"][0]["flagged"]) == [["node10", f"node{n}"] for n in (11, 13, 15)]


@pytest.mark.parametrize("hard", [None, 40])
def test_the_open_file_limit_is_raised_or_named(lab, hard):
    lab.wire(lab.add_hosts(12))
    limits = (32, hard or resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    args = ("check", *target(lab), "--collective", "none", "--format", "json")
    done = ringdoctor(*args, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits))
    if hard:
        assert (done.returncode, "`ulimit -Hn` is 40" in done.stderr) == (2, True)
    else:
        assert report_of(done)["job"]["hosts"] == 12


@pytest.mark.parametrize(
    ("nodes", "folded"),
    [
        ("n03 n01 n02 n07", "n[01-03,07]"),
        ("n9 n10 n11", "n[9-11]"),
        ("a1 b1 a2", "a[1-2],b1"),
        ("n n1", "n,n1"),
    ],
)
def test_names_fold_alike_on_both_paths(nodes, folded):
    assert fold(nodes.split()) == folded


@pytest.mark.slow
def test_one_firewalled_host_among_160(lab):
    faults.firewall(many_hosts(lab, 160)[53])
    assert alarms(check(lab)) == [("socket.blocked", ["node054"])]


@pytest.mark.slow
def test_following_up_does_not_make_another_blocked_interface_look_better(lab):
    hosts = many_hosts(lab, 20)
    for number, host in enumerate(hosts, 1):
        host.connect("storage", "eth1", f"10.78.0.{number}/16")
    lab.ready()
    faults.firewall(hosts[6])
    report = check(lab, "--env", "NCCL_SOCKET_IFNAME=eth0")
    assert (alarms(report), report["settings"]) == ([("socket.blocked", ["node07"])], {})
