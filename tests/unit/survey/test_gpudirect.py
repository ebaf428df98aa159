"""The trial of GPUDirect across a CPU, on given timings."""

from types import SimpleNamespace

import pytest

from ringdoctor.plan import make_plan
from ringdoctor.survey import gpudirect
from ringdoctor.survey.ranks import Layout
from tests.support.rdma.machines import attempt, cluster


@pytest.mark.parametrize(
    ("timings", "kept"),
    [
        ([0.161, 0.143, 0.150, 0.157], False),
        ([0.30, 0.15, 0.29, 0.16], True),
        ([0.30, 0.15, 0.29, None], False),
        ([0.15, 0.16], False),
    ],
)
def test_only_a_gain_that_repeats_is_kept(monkeypatch, timings, kept):
    snapshot, left = cluster(gpus=1, rails=1), list(timings)
    attempt(snapshot, {}, "Using network IB")
    monkeypatch.setattr(gpudirect, "seconds", lambda *args: left.pop(0))
    layout = Layout("nccl", False, {node: [0] for node in snapshot.nodes})
    snapshot.gdr_trial = gpudirect.trial(SimpleNamespace(progress=str), snapshot, layout, "PHB")
    assert ("gdr-level" in make_plan(snapshot).changes, left) == (kept, [])
