"""What each part of a gate's policy changes."""

import pytest

from ringdoctor.plan.gate import GatePolicy, MasterNeed, RefusalReason, decide_launch
from ringdoctor.rules.diagnose import diagnose
from tests.support.rdma import machines

MISTYPED = {"NCCL_SOCKET_IFNAME": "nosuch0"}


def decide(snapshot, **policy):
    return decide_launch(snapshot, diagnose(snapshot), GatePolicy(**policy))


@pytest.mark.parametrize("master", MasterNeed)
def test_a_healthy_cluster_starts_unchanged(master):
    decision = decide(machines.cluster(), master=master, strict=True, needs_all_nodes=True)
    assert (decision.refusal, decision.settings, decision.messages) == (None, {}, [])


def test_a_value_of_the_users_is_replaced_only_with_override():
    snapshot = machines.cluster(env=MISTYPED)
    refusal = decide(snapshot, option_format="{}=True").refusal
    assert (refusal.reason, refusal.names) == (RefusalReason.USER_VALUE, ["NCCL_SOCKET_IFNAME"])
    assert "add override=True" in refusal.text
    decision = decide(snapshot, override=True)
    assert (decision.refusal, decision.settings) == (None, decision.report.settings)


def test_an_ignored_finding_is_fixed_only_on_request():
    snapshot = machines.cluster(env=MISTYPED)
    ignore = [finding.id for finding in diagnose(snapshot).findings]
    assert decide(snapshot, override=True, ignore=ignore).settings == {}
    fixed = decide(snapshot, override=True, ignore=ignore, fix_ignored=True)
    assert [list(values) for values in fixed.settings.values()] == [["NCCL_SOCKET_IFNAME"]] * 2


def test_force_leaves_out_a_lost_node_unless_all_are_needed():
    snapshot = machines.cluster(3)
    snapshot.lost = {"node03": "it stopped answering"}
    assert decide(snapshot).refusal.names == ["node.unreachable"]
    assert decide(snapshot, force=True).refusal is None
    assert decide(snapshot, force=True, needs_all_nodes=True).refusal.reason is RefusalReason.NODE_LOST


@pytest.mark.parametrize(
    ("master", "force", "starts"),
    [
        (MasterNeed.VERIFIED, True, False),
        (MasterNeed.VERIFIED_UNLESS_WAIVED, False, False),
        (MasterNeed.VERIFIED_UNLESS_WAIVED, True, True),
        (MasterNeed.NONE, False, True),
    ],
)
def test_without_a_verified_master(master, force, starts):
    snapshot = machines.cluster()
    report = diagnose(snapshot)
    report.master = None
    refusal = decide_launch(snapshot, report, GatePolicy(master=master, force=force)).refusal
    assert (refusal and refusal.reason) is (None if starts else RefusalReason.NO_MASTER)
