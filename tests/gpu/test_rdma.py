"""The GPU facts and rules on a real GPU."""

import pytest

from ringdoctor.agent.collectives.operations import SPAWN, STEP, STOP
from ringdoctor.api.check import open_session, split_options
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey import gpudirect
from ringdoctor.survey.layout import choose_layout
from ringdoctor.survey.rounds import survey
from tests.support.gpu import need_gpu

pytestmark = pytest.mark.gpu


def test_a_healthy_gpu_raises_nothing_and_can_be_timed(lab, monkeypatch):
    need_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    lab.wire(lab.add_hosts(2))
    target, request = split_options(hosts="node01,node02", via=lab.via)
    with open_session(target, request) as session:
        snapshot = survey(session, request)
        report, facts = diagnose(snapshot), snapshot.facts["node01"]
        print(facts.gpus, facts.rdma, facts.unread, report.findings, sep="\n")
        assert (report.verdict, report.verified, facts.unread) == ("healthy", "nccl", {})
        assert not [finding for finding in report.findings if finding.id.startswith("gpu.")]
        gpu = facts.gpus.devices[0]
        assert (gpu.ecc_errors or 0, gpu.repair) == (0, None)

        session.ask(SPAWN, {"node01": {"count": 1}}, 30)
        ((status, abilities),) = session.ask(STEP, {"node01": {"op": "nvml.abilities", "each": [{}]}}, 30)[
            "node01"
        ]
        session.ask(STOP, {"node01": {}}, 30)
        print(abilities)
        assert (status, set(abilities[gpu.bus_id])) == (0, {"gdr", "dmabuf", "ordinal"})

        assert 0 < gpudirect.seconds(session, snapshot, choose_layout(snapshot)[0], {}) < 20

    snapshot.request.ranks_per_node = 2
    assert [finding.id for finding in diagnose(snapshot).errors] == ["gpu.invalid-ordinal"]
