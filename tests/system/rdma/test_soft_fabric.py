"""`check` on the software fabric, judged by NCCL's own NET/IB transport. No GPU is needed."""

import pytest

from tests.support.cli import alarms, report_of, ringdoctor
from tests.support.needs import need_libnccl
from tests.support.soft_fabric import judges
from tests.support.soft_fabric.hosts import SoftFabric
from tests.support.soft_fabric.layouts import Nic, node
from tests.support.soft_fabric.scenarios import SCENARIOS, Roce

OLD, NEW = judges.RELEASES
BY_DEFAULT = {("roce-gid-hole", OLD), ("pkey-on-roce", NEW)}
# These faults lie in GPU memory, and in a part of NCCL 2.28 that NET/IB does not reach.
NEED_A_GPU = {"reg-gpu-refused", "not-mlx5"}
ONLY_TCP_IS_LEFT = {"ib-versus-roce", "dead-only-rail", "port-down", "mtu-black-hole", "reg-mr-refused"}


def check(fabric, release):
    """The report of a check that takes this release for the job's."""
    path = f"{fabric.env['LD_LIBRARY_PATH']}:{need_libnccl(release).parent}"
    flags = [flag for flag in fabric.flags if not flag.startswith("--env=LD_LIBRARY_PATH=")]
    done = ringdoctor("check", *flags, f"--env=LD_LIBRARY_PATH={path}", "--collective=none", "--format=json")
    return report_of(done)


def each_hosts(report):
    return [report["settings"].get(name, {}) for name in report["nodes"]]


def shared_settings(report):
    """The derived settings, where they are the same on all nodes."""
    first, *others = report["settings"].values()
    assert all(other == first for other in others), report["settings"]
    return first


def cases():
    for name, scenario in SCENARIOS.items():
        for release in judges.RELEASES:
            if name not in NEED_A_GPU and release >= (scenario.since or ""):
                marks = [] if (name, release) in BY_DEFAULT else [pytest.mark.slow]
                yield pytest.param(name, release, marks=marks)


@pytest.mark.parametrize(("name", "release"), list(cases()))
def test_the_verdict_is_nccls_and_the_fix_works(lab, name, release):
    scenario = SCENARIOS[name]
    fabric = SoftFabric(lab, scenario.nodes, scenario.settings)
    report, job = check(fabric, release), judges.net_ib(fabric, release)
    print(report["findings"], job.output)
    causes = {cause for cause, _ in alarms(report)}
    if name == "pkey-as-value" and release == NEW:  # it reads the key as index 0, and fails later
        assert "RETRY_EXC_ERR" in job.output
    elif scenario.error and scenario.cause != "rdma.port-down":
        assert not job.passed
    if job.passed:
        assert not [finding for finding in report["findings"] if finding["severity"] == "error"]
    else:  # this judge tries every device, so a fault on an unused one may be a note
        assert any(finding["id"].startswith(("rdma.", "host.kernel")) for finding in report["findings"])
    # These GPUs cannot say whether they do DMA-BUF, and send and receive take all four ports.
    if name not in ("ib-no-gdr", "four-near-last-dead"):
        assert causes == {scenario.cause} - {None}
    if name in ONLY_TCP_IS_LEFT:
        assert shared_settings(report) == {"NCCL_IB_DISABLE": "1"}
    elif report["settings"]:
        assert judges.net_ib(fabric, release, each_hosts(report)).passed


def test_limited_members_move_to_the_full_key_that_they_share(lab):
    limited = (0x7FFF, 0x0001, 0x0002, 0x0003, 0x0004, 0x0005)
    nodes = [node(Nic(pkeys=(*limited, 0x8009))), node(Nic(pkeys=(*limited, 0x8008, 0x8009)))]
    fabric = SoftFabric(lab, nodes)
    report = check(fabric, OLD)
    assert alarms(report) == [("rdma.pkey", ["node01", "node02"])]
    assert report["settings"] == {"node01": {"NCCL_IB_PKEY": "6"}, "node02": {"NCCL_IB_PKEY": "7"}}
    job = judges.net_ib(fabric, OLD, each_hosts(report))
    assert (job.passed, job.connections) == (True, [{("mlx5_0:1", -1, 6)}, {("mlx5_0:1", -1, 7)}])


@pytest.mark.parametrize(
    ("release", "works"), [pytest.param(OLD, False, marks=pytest.mark.slow), (NEW, True)]
)
def test_a_port_that_requires_a_global_route_header(lab, release, works):
    fabric = SoftFabric(lab, [node(Nic(grh_required=True))] * 2)
    report = check(fabric, release)
    assert (judges.net_ib(fabric, release).passed, not alarms(report)) == (works, works)
    assert works or "global route header" in str(report["findings"][0]["evidence"])


@pytest.mark.slow
@pytest.mark.parametrize(("release", "works"), [(OLD, False), (NEW, True)])
def test_a_filter_with_an_empty_port_field(lab, release, works):
    fabric = SoftFabric(lab, [node(Nic())] * 2, {"NCCL_IB_HCA": "mlx5_0::0:0"})
    causes = [cause for cause, _ in alarms(check(fabric, release))]
    assert (judges.net_ib(fabric, release).passed, causes) == (works, [] if works else ["rdma.no-device"])


@pytest.mark.slow
def test_three_nodes_cabled_in_a_ring_need_routing_by_subnet(lab):
    def cabled(number, *cables):
        return node(*(Roce(rate=200, fabric=str(cable), ipv4=f"10.9.{cable}.{number}") for cable in cables))

    fabric = SoftFabric(lab, [cabled(1, 0, 1), cabled(2, 1, 2), cabled(3, 2, 0)])
    report = check(fabric, NEW)
    assert [cause for cause, _ in alarms(report)] == ["rdma.unreachable"]
    assert shared_settings(report) == {"NCCL_IB_SUBNET_AWARE_ROUTING": "1"}
    assert not judges.net_ib(fabric, NEW).passed
    fabric.env |= shared_settings(report)
    assert judges.net_ib(fabric, NEW).passed
    assert check(fabric, NEW)["findings"] == []


@pytest.mark.slow
@pytest.mark.parametrize("link_down", [False, True])
def test_a_cut_cable_is_found_and_a_mended_one_is_not(lab, link_down):
    fabric = SoftFabric(lab, [node(Nic(rate=200), Nic(rate=200))] * 2)
    fabric.cut("node02", "mlx5_1", link_down=link_down)
    causes = [cause for cause, _ in alarms(check(fabric, OLD))]
    assert causes == ["rdma.port-down" if link_down else "rdma.unreachable"]
    fabric.mend("node02", "mlx5_1")
    assert check(fabric, OLD)["findings"] == []
