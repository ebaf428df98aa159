"""Each cause's advice is written once, and every command gives that text."""

import ast

import pytest

from ringdoctor.api.lint import lint
from ringdoctor.causes import advice, catalogue
from ringdoctor.causes.advice import Platform
from ringdoctor.model.errors import InputError
from ringdoctor.model.facts import Limit, SharedMemory
from ringdoctor.rules.diagnose import diagnose
from tests.support.logs.cases import CASES
from tests.support.logs.writing import explained
from tests.support.needs import ROOT
from tests.support.rdma import machines
from tests.support.snapshots import cluster, node

PACKAGE = ROOT / "src/ringdoctor"
JUDGES = ("rules", "logs/rules", "lint/rules", "connectors", "inprocess")
REPAIRS = (
    "ulimit -l unlimited",
    "Raise `ulimit",
    "ulimit -n ",
    "memlock=",
    "IPC_LOCK",
    "--propagate",
    "--shm-size",
    "limits.conf",
    "ibverbs-providers",
    "modprobe",
    "nvidia-peermem",
    "nvidia-fabricmanager",
    "iptables",
    "security group",
    "unset NCCL_IB_GID_INDEX",
    "fi_info",
    "ss -ltnp",
    "getent hosts",
    "set_device(",
    "iommu=pt",
)
DETECTORS = ("rules/gpu", "rules/host", "rules/rdma", "rules/rendezvous", "rules/socket")


def syntax(*folders):
    for folder in folders:
        for path in sorted((PACKAGE / folder).rglob("*.py")):
            for item in ast.walk(ast.parse(path.read_text())):
                yield str(path.relative_to(PACKAGE)), item


def strings(item):
    return [c.value for c in ast.walk(item) if isinstance(c, ast.Constant) and isinstance(c.value, str)]


def repairs_in(*folders):
    texts = [(path, str(item.value)) for path, item in syntax(*folders) if isinstance(item, ast.Constant)]
    return {(path, repair) for path, text in texts for repair in REPAIRS if repair in text}


def test_repairs_are_spelt_out_only_in_the_advice():
    assert len(repairs_in("causes/advice")) >= len(REPAIRS) - 1
    assert repairs_in(*JUDGES) == set()


def test_detectors_write_no_advice_of_their_own():
    fixes = [
        (p, item) for p, item in syntax(*DETECTORS) if isinstance(item, ast.keyword) and item.arg == "fix"
    ]
    assert len(fixes) > 30
    assert [(p, text) for p, item in fixes for text in strings(item) if len(text.split()) > 2] == []


@pytest.mark.parametrize(
    "case", ["memlock", "shm", "open files", "ecc", "versions", "no library", "firewall"]
)
def test_explain_gives_the_advice_of_the_cause(case, tmp_path):
    finding = explained(tmp_path, *CASES[case].fault).findings[0]
    assert finding.fix.startswith(advice.fix(CASES[case].cause))


def test_check_gives_the_advice_of_the_cause_for_each_platform():
    full = SharedMemory(0, 0)
    nodes = node(1, shm=full, container="docker"), node(2, shm=full, container="kubernetes")
    (finding,) = diagnose(cluster(*nodes)).findings
    in_docker, in_pod = (
        advice.fix("host.shm", Platform(container=name)) for name in ("docker", "kubernetes")
    )
    assert finding.fix == f"On node01: {in_docker}\nOn node02: {in_pod}"
    assert ("--shm-size" in in_docker, "--shm-size" in in_pod) == (True, False)


def test_check_gives_the_advice_on_memlock():
    snapshot = machines.cluster(written=False)
    snapshot.launcher, snapshot.facts["node02"].memlock = "slurm", Limit(65536, 65536)
    assert diagnose(snapshot).findings[0].fix.endswith(advice.fix("rdma.memlock", Platform("slurm")))


def test_lint_and_check_agree_on_a_switch_and_check_names_its_variable(tmp_path):
    script = tmp_path / "job.sh"
    script.write_text("export NCCL_IB_DISABLE=1\n")
    (linted,) = lint(script).findings
    (checked,) = diagnose(machines.cluster(env={"NCCL_IB_DISABLE": "1"}, written=False)).findings
    assert linted.fix == advice.fix("rdma.disabled")
    assert checked.fix.endswith(linted.fix)
    assert checked.variables == ["NCCL_IB_DISABLE"]


def test_a_bad_value_is_not_reported_beside_the_rdma_finding_on_its_variable():
    report = diagnose(machines.cluster(env={"NCCL_IB_HCA": "mlx5_*"}, written=False))
    assert [(finding.id, finding.variables) for finding in report.findings] == [
        ("rdma.no-device", ["NCCL_IB_HCA"])
    ]


def test_every_cause_has_advice_and_a_misspelt_one_is_refused():
    assert all(advice.fix(cause) for cause in catalogue.ids())
    with pytest.raises(InputError, match=r"rdma\.memlock"):
        advice.fix("rdma.memlok")


def test_advice_leaves_out_other_vendors_and_fabrics():
    for cause in catalogue.ids():
        assert "nvidia-smi" not in advice.fix(cause, Platform(gpu_vendor="amd"))
        assert "EFA" not in advice.fix(cause, Platform(fabric="slingshot"))


def test_only_causes_that_leave_a_collective_possible_let_verification_go_on():
    passable = [cause for cause in catalogue.ids() if not catalogue.blocks_verification(cause)]
    assert passable == ["gpu.missing", "job.collective-failed", "node.setup-failed", "node.unreachable"]


def test_a_part_of_an_id_suggests_the_whole():
    with pytest.raises(InputError, match=r"Did you mean socket\.wrong-interface\?"):
        advice.fix("socket.wrong")
