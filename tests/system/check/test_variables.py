"""The same rules in `check`: on snapshots, and on lab hosts where a measurement must outrank them."""

import subprocess
import sys

import pytest

from ringdoctor.model.facts import ConfigFile, Facts, Software
from ringdoctor.model.snapshot import Snapshot
from ringdoctor.rules.diagnose import diagnose
from tests.support.cli import alarms
from tests.support.labs import check
from tests.support.needs import ROOT
from tests.support.scenarios import plain


def judged(*environments, conf=None, **software):
    files = {"system": ConfigFile(path="/etc/nccl.conf", variables=conf)} if conf else {}
    facts = {
        f"node{number}": Facts(
            hostname=f"node{number}", env=env, config_files=files, software=Software(**software)
        )
        for number, env in enumerate(environments, 1)
    }
    report = diagnose(Snapshot(schema=1, nodes=list(facts), facts=facts))
    return [finding for finding in report.findings if finding.id.startswith("env.")]


def brief(findings):
    return [(finding.id, finding.severity, finding.nodes) for finding in findings]


def test_one_fault_on_many_nodes_is_one_finding():
    findings = judged({"NCCL_TIMEOUT": "5"}, {"NCCL_TIMEOUT": "6"}, {"NCCL_P2P_DISABLE": "1"})
    assert brief(findings) == [
        ("env.unknown", "warning", ["node1", "node2"]),
        ("env.costly", "note", ["node3"]),
    ]


def test_a_value_from_a_file_names_the_file_unless_the_environment_hides_it():
    [finding] = judged({}, {"NCCL_IB_TIMEOUT": "22"}, conf={"NCCL_IB_TIMEOUT": "600"})
    assert (finding.id, finding.nodes) == ("env.bad-value", ["node1"])
    assert finding.evidence[0].text.endswith("from /etc/nccl.conf")


def test_export_in_a_file_sets_nothing():
    [finding] = judged({}, {}, conf={"export NCCL_IB_HCA": "mlx5"})
    assert finding.summary.startswith("/etc/nccl.conf does not set NCCL_IB_HCA")


def test_each_node_is_judged_by_its_own_versions():
    env = {"NCCL_BLOCKING_WAIT": "0", "NCCL_LL_THRESHOLD": "0"}
    assert judged(env, nccl="2.4.8", torch="1.4.0") == []
    assert {finding.id for finding in judged(env, nccl="2.27.5", torch="2.9.0+cu128")} == {
        "env.removed",
        "env.renamed",
    }


@pytest.mark.parametrize(
    ("values", "odd"),
    [
        (["65536", "65536", "131072"], ["node3"]),
        (["65536", None], ["node1"]),
        (["65536", "0x10000"], None),
        (["4194304", None], None),
    ],
)
def test_values_that_must_agree(values, odd):
    environments = [{"NCCL_BUFFSIZE": value} if value else {} for value in values]
    for number, env in enumerate(environments):
        env["NCCL_SOCKET_IFNAME"] = f"eth{number}"
    assert brief(judged(*environments)) == ([("env.differs", "warning", odd)] if odd else [])


def test_what_images_clouds_and_launchers_set_raises_nothing():
    env = {
        "NCCL_VERSION": "2.27.5-1",
        "NV_LIBNCCL_PACKAGE": "libnccl2=2.27.5-1+cuda12.9",
        "NCCL_HOME": "/usr",
        "NCCL_ROOT_DIR": "/usr",
        "NCCL_INCLUDE_DIR": "/usr/include",
        "NCCL_WORK_FIFO_DEPTH": "4194304",
        "NCCL_NET_PLUGIN": "spcx",
        "NCCL_FASTRAK_USE_SNAP": "1",
        "NCCL_PROTO": "Simple,LL128",
        "NCCL_SHIMNET_SHIM_LAYERS": "UNUSED",
        "NCCL_IB_PCI_RELAXED_ORDERING": "1",
        "TORCH_NCCL_USE_COMM_NONBLOCKING": "0",
        "NCCL_ASYNC_ERROR_HANDLING": "1",
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
    }
    assert judged(env, env) == []


def test_the_catalogue_is_not_loaded_without_a_variable_to_judge():
    code = (
        "from tests.system.check.test_variables import judged;"
        "from ringdoctor.nccl.variables import catalogue;"
        "judged({'HOME': '/'}, {}); print(catalogue.cache_info().currsize)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT, check=True)
    assert done.stdout == "0\n"


@pytest.mark.parametrize(
    ("value", "expected", "notes"),
    [
        ("eth*", ["socket.no-interface"], []),
        ("^docker0", ["socket.wrong-interface"], []),
        ("^lo,^x", [], ["env.bad-value"]),
    ],
)
def test_a_measured_filter_is_reported_once(lab, value, expected, notes):
    plain(lab, 2)
    report = check(lab, "--env", f"NCCL_SOCKET_IFNAME={value}")
    assert [id for id, _ in alarms(report)] == expected
    assert [finding["id"] for finding in report["findings"] if finding["id"].startswith("env.")] == notes


def test_variables_reach_the_rules_from_real_nodes(lab):
    plain(lab, 2)
    (conf := lab.folder / "nccl.conf").write_text("export NCCL_IB_SL=1\nNCCL_LL_THRESHOLD=0\n")
    setup = f"export NCCL_CONF_FILE={conf} CUDA_LAUNCH_BLOCKING=1"
    report = check(lab, "--setup", setup)
    assert {f["id"] for f in report["findings"]} >= {"env.removed", "env.bad-value", "env.costly"}
