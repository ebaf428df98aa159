"""Network plugins, on constructed snapshots."""

import pytest

from ringdoctor.model.rdma import Plugin, Rdma
from tests.support.cli import alarms
from tests.support.rdma.machines import BOTH, cluster, everywhere, judged, levels, text

OFI = Plugin("/usr/lib/libnccl-net.so", "Libfabric", [8, 9])


def efa(plugins, env=None):
    snapshot = cluster(rails=4, env=env, written=False)
    for facts in snapshot.facts.values():
        facts.plugins = plugins
        for port in facts.rdma.ports:
            port.link_layer, port.rate, facts.rdma.adapters[port.device].driver = "Unknown", 100.0, "efa"
            facts.rdma.adapters[f"rdmap{port.device[-1]}"] = facts.rdma.adapters.pop(port.device)
            port.device = f"rdmap{port.device[-1]}"
    return snapshot


@pytest.mark.parametrize("env", [{}, {"NCCL_IB_DISABLE": "1"}, {"NCCL_NET": "AWS Libfabric"}])
def test_efa_with_its_plugin(env):
    report = judged(efa({"libnccl-net.so": OFI}, env))
    assert (alarms(report), report["settings"], report["job"]["network"]) == ([], {}, "Libfabric")


@pytest.mark.parametrize(
    ("plugins", "said"),
    [
        ({}, "Install aws-ofi-nccl"),
        ({"/opt/amazon/ofi-nccl/lib/libnccl-net.so": OFI}, "LD_LIBRARY_PATH=/opt/amazon/ofi-nccl/lib:"),
        ({"libnccl-net.so": Plugin(OFI.path, error="libfabric.so.1: cannot open")}, "libfabric.so.1"),
        ({"libnccl-net.so": Plugin(OFI.path, "Libfabric", [11])}, "built for NCCL 2.28 or newer"),
        ({"libnccl-net.so": Plugin(OFI.path, "Libfabric", [4, 5])}, "built for NCCL older than 2.26"),
    ],
)
def test_efa_without_a_working_plugin(plugins, said):
    report = judged(efa(plugins))
    assert (levels(report), report["settings"]) == ([("plugin.failed", "warning")], {})
    assert said in text(report["findings"][0])
    assert "400 Gbit/s per node" in text(report["findings"][0])


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("NCCL_NET", "IB", "plugin.failed"),
        ("NCCL_NET_PLUGIN", "none", "plugin.failed"),
        ("NCCL_NET", "Socket", "rdma.disabled"),
    ],
)
def test_a_setting_that_bypasses_the_plugin_is_removed(name, value, cause):
    snapshot = efa({"libnccl-net.so": OFI}, {name: value})
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == ([(cause, BOTH)], everywhere(snapshot, **{name: None}))


def test_a_plugin_on_one_node_only():
    snapshot = efa({"libnccl-net.so": OFI})
    snapshot.facts["node02"].plugins = {}
    report = judged(snapshot)
    assert (alarms(report), report["settings"]) == (
        [("plugin.failed", ["node02"])],
        everywhere(snapshot, NCCL_NET="Socket"),
    )


def test_a_verbs_plugin_takes_no_notice_of_ib_disable():
    snapshot = cluster(env={"NCCL_IB_DISABLE": "1"})
    for facts in snapshot.facts.values():
        facts.plugins = {"libnccl-net.so": Plugin("/usr/lib/libnccl-net.so", "IBext_v8", [8])}
    report = judged(snapshot)
    assert (report["findings"], report["job"]["network"]) == ([], "IBext_v8")


@pytest.mark.parametrize(
    ("value", "fails", "works"),
    [("libnccl-net-ofi.so", "2.20.5", "2.21.5"), ("gib,ofi", "2.26.6", "2.27.3"), ("", "2.27.3", "2.26.6")],
)
def test_nccl_net_plugin_is_read_as_each_version_reads_it(value, fails, works):
    snapshot = efa({"libnccl-net.so": OFI, "libnccl-net-ofi.so": OFI}, {"NCCL_NET_PLUGIN": value})
    for version, network in ((fails, "Socket"), (works, "Libfabric")):
        for facts in snapshot.facts.values():
            facts.software.nccl = version
        report = judged(snapshot)
        assert report["job"]["network"] == network
        assert alarms(report) == [("plugin.failed", BOTH)] * (network == "Socket")


@pytest.mark.parametrize("rails", [0, 2])
def test_an_empty_nccl_net_stops_the_job(rails):
    snapshot = cluster(gpus=2, rails=rails, env={"NCCL_NET": ""})
    report = judged(snapshot)
    assert levels(report) == [("plugin.failed", "error")]
    assert report["settings"] == everywhere(snapshot, NCCL_NET=None)


HPC_X = Plugin("/opt/hpcx/nccl_rdma_sharp_plugin/lib/libnccl-net.so", "NCCL RDMA Plugin v9", [8, 9])


@pytest.mark.parametrize(
    ("others", "said"),
    [
        ({}, "Install aws-ofi-nccl"),
        ({"/usr/local/gib/lib64/libnccl-net.so": Plugin("/gib", "gIB", [9])}, "Install aws-ofi-nccl"),
        ({"libnccl-net-aws-ofi.so": OFI}, "--setup:\n  export NCCL_NET_PLUGIN=aws-ofi"),
        (
            {"/opt/amazon/aws-ofi-nccl/lib/libnccl-net-ofi.so": OFI},
            '=/opt/amazon/aws-ofi-nccl/lib:"$LD_LIBRARY_PATH"\n  export NCCL_NET_PLUGIN=ofi',
        ),
    ],
)
@pytest.mark.parametrize(("required", "severity"), [(False, "warning"), (True, "error")])
def test_hpc_x_loads_and_cannot_drive_efa(others, said, required, severity):
    snapshot = efa({"libnccl-net.so": HPC_X, **others})
    snapshot.request.require_rdma = required
    report = judged(snapshot)
    assert (levels(report), report["job"]["network"]) == ([("plugin.failed", severity)], "Socket")
    assert "which cannot drive EFA" in text(report["findings"][0])
    assert said in text(report["findings"][0])


def test_hpc_x_is_not_offered_in_place_of_a_plugin_that_is_missing():
    report = judged(efa({"libnccl-net.so": HPC_X}, {"NCCL_NET_PLUGIN": "ofi"}))
    assert (alarms(report), report["settings"]) == ([("plugin.failed", BOTH)], {})
    assert "Install aws-ofi-nccl" in text(report["findings"][0])


@pytest.mark.parametrize(("plugin", "found"), [(HPC_X, [("plugin.failed", BOTH)]), (OFI, [])])
def test_slingshot_needs_libfabric(plugin, found):
    snapshot = cluster(rails=0)
    for facts in snapshot.facts.values():
        facts.rdma, facts.plugins = Rdma(slingshot=["cxi0"]), {"libnccl-net.so": plugin}
    assert alarms(judged(snapshot)) == found


@pytest.mark.parametrize(("name", "found"), [("IBext_v8", []), ("Libfabric", [("plugin.failed", BOTH)])])
def test_hpc_x_answers_to_the_name_that_it_takes_as_it_starts(name, found):
    snapshot = cluster(env={"NCCL_NET": name})
    for facts in snapshot.facts.values():
        facts.software.nccl = "2.22.3"
        facts.plugins = {"libnccl-net.so": Plugin(HPC_X.path, "NCCL RDMA Plugin v8", [6, 7, 8])}
    assert alarms(judged(snapshot)) == found
