"""The predicted ports on seeded nodes, judged by NCCL's own search for rings and trees. No GPU is needed."""

from collections import Counter

import pytest

from ringdoctor.model import storage
from tests.support.cli import ringdoctor
from tests.support.rdma.machines import judged, roles_in, survey, text
from tests.support.soft_fabric import judges
from tests.support.soft_fabric.hosts import own_lab
from tests.support.soft_fabric.seeded import seeded_node

FALLBACKS = {"NCCL_IB_DISABLE", "NCCL_NET", "NCCL_NET_GDR_LEVEL"}


def with_dead_port(snapshot, label, monkeypatch):
    def outcome(*ends):
        return "lost" if any((end.node, end.port) == ("node02", label) for end in ends) else "ok"

    survey(snapshot, outcome, monkeypatch)
    return judged(snapshot)


def judge(seed, folder, monkeypatch):
    """Count ports by their predicted role and by what NCCL does, once for each release."""
    with own_lab([seeded_node(seed)] * 2) as fabric:
        ringdoctor("check", *fabric.flags, "--collective=none", "--save", folder / "snapshot.json")
        searches = [judges.search(fabric, release) for release in judges.RELEASES]
    snapshot = storage.load(folder / "snapshot.json")
    roles, counts = roles_in(judged(snapshot)), Counter()
    assert {write.one.port for write in snapshot.writes if write.outcome == "ok"} == roles.keys(), seed
    for search in searches:
        counts.update((role, label in search.used) for label, role in roles.items())
    in_use = searches[0].used | searches[1].used
    for label in roles:
        report = with_dead_port(snapshot, label, monkeypatch)
        named = [f for f in report["findings"] if f["id"] == "rdma.unreachable" and label in text(f)]
        settings = report["settings"].get("node02", {})
        if label in in_use:
            is_left_out = label.removesuffix(":1") not in settings.get("NCCL_IB_HCA", "=")[1:].split(",")
            is_named = bool(named) and named[0]["severity"] != "note" and bool(settings) and is_left_out
            counts["dead and used", is_named] += 1
        else:
            counts["dead and unused", bool(named) and not FALLBACKS & settings.keys()] += 1
        counts["needless fallback"] += len(roles) > 1 and bool(FALLBACKS & settings.keys())
    return counts


def assert_nothing_is_missed(counts):
    assert counts["no", True] == counts["dead and used", False] == counts["dead and unused", False] == 0
    assert counts["needless fallback"] == 0


@pytest.mark.parametrize("seed", [19, 44])
def test_a_few_layouts(lab, seed, tmp_path, monkeypatch):
    counts = judge(seed, tmp_path, monkeypatch)
    assert_nothing_is_missed(counts)
    assert counts["yes", True] > 0
    assert counts["no", False] > 0


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_200_layouts(lab, tmp_path, monkeypatch):
    counts = Counter()
    for seed in range(200):
        own = judge(seed, tmp_path, monkeypatch)
        print(seed, dict(own), flush=True)
        counts.update(own)
    print(dict(counts))
    assert_nothing_is_missed(counts)
    unused = sum(counts[role, False] for role in ("yes", "possibly", "no"))
    assert 5 * (unused - counts["no", False]) <= unused
