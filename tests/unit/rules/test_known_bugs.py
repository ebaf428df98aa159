"""A release's known fault is reported only on the machines that have it."""

import pytest

from ringdoctor.rules.diagnose import diagnose
from tests.support.rdma import machines


def arm(facts):
    facts.machine = "aarch64"


def gb200(facts):
    facts.gpus.devices[0].name = "NVIDIA GB200"


def broadcom(facts):
    adapter = facts.rdma.adapters.pop("mlx5_0")
    adapter.driver, facts.rdma.ports[0].device = "bnxt_en", "bnxt_re0"
    facts.rdma.adapters["bnxt_re0"] = adapter
    facts.rdma.providers.append("bnxt_re")


def warned(release, machine=None, env=None):
    snapshot = machines.cluster(gpus=1, rails=1, written=False, env=env)
    for facts in snapshot.facts.values():
        facts.software.nccl = release
    if machine:
        machine(snapshot.facts["node02"])
    return [(one.severity, one.nodes) for one in diagnose(snapshot).findings if one.id == "nccl.known-bug"]


@pytest.mark.parametrize(
    ("machine", "bad", "good"),
    [
        (arm, ["2.28.9", "2.29.2"], ["2.28.7", "2.29.3", None]),
        (broadcom, ["2.28.7", "2.28.9"], ["2.28.3", "2.29.2", None]),
        (gb200, ["2.21.5"], ["2.25.1", None]),
    ],
)
def test_both_the_release_and_the_machine_must_match(machine, bad, good):
    for release in bad:
        assert (warned(release, machine), warned(release)) == ([("warning", ["node02"])], [])
    for release in good:
        assert warned(release, machine) == []


def test_a_workaround_silences_it():
    assert warned("2.28.9", broadcom, {"NCCL_GIN_TYPE": "0"}) == []
