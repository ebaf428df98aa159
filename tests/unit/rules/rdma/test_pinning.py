"""Memory that cannot be pinned gets advice on the limit only where there is one."""

import pytest

from ringdoctor.model.facts import Limit
from ringdoctor.plan import next_step_down
from tests.support.cli import alarms
from tests.support.rdma.machines import BOTH, attempt, cluster, judged, text

REFUSED = "WARN Call to ibv_reg_mr failed with error Cannot allocate memory"
LIMITS = [
    (Limit(), False, "host.kernel-pinning"),
    (Limit(65536, 65536), True, "host.kernel-pinning"),
    (Limit(2 << 30, 2 << 30), False, "rdma.memlock"),
]


def limited(limit, locks_freely):
    snapshot = cluster(gpus=1, rails=1)
    for facts in snapshot.facts.values():
        facts.memlock, facts.locks_freely = limit, locks_freely
    return snapshot


@pytest.mark.parametrize(("limit", "locks_freely", "cause"), LIMITS)
def test_the_probe_is_refused(limit, locks_freely, cause):
    snapshot = limited(limit, locks_freely)
    for write in snapshot.writes:
        write.outcome, write.at, write.detail = "memlock", "node02", "ibv_reg_mr: ENOMEM"
    report = judged(snapshot)
    assert (alarms(report), report["findings"][0]["severity"]) == ([(cause, ["node02"])], "error")
    assert ("limits.conf" in text(report["findings"][0])) == (cause == "rdma.memlock")
    assert report["settings"]["node01"]["NCCL_IB_DISABLE"] == "1"


@pytest.mark.parametrize(("limit", "locks_freely", "cause"), LIMITS)
@pytest.mark.parametrize("passes_over_tcp", [False, True])
def test_only_nccl_is_refused(limit, locks_freely, cause, passes_over_tcp):
    snapshot = limited(limit, locks_freely)
    attempt(snapshot, {}, "Using network IB", REFUSED, error="unhandled system error")
    if passes_over_tcp:
        attempt(snapshot, next_step_down(snapshot).settings, "Using network Socket")
    report = judged(snapshot)
    assert alarms(report) == [(cause, BOTH)]
    assert ("limits.conf" in text(report["findings"][0])) == (cause == "rdma.memlock")
