"""The manifests in examples/operators, on a real Kubernetes. Only their image and their GPUs are replaced."""

import json
import sys

import pytest
import yaml

from tests.support.cli import COMMAND, alarms, report_of
from tests.support.jobs import make_lab
from tests.support.kubernetes import Kubernetes, pod
from tests.support.labs import eventually
from tests.support.needs import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def cluster():
    with make_lab() as lab:
        lab.wire([lab.add_host("machine7")])
        made = Kubernetes(lab.hosts["machine7"])
        made.apply(pod("default", "sample", "sample"))
        made.wait_for_pods("default", "sample")
        yield made


def check_sample(cluster, *args):
    where = ["--kubernetes=app=sample", "--container=trainer", "--collective=none", "--format=json"]
    return report_of(cluster.run(*COMMAND, "check", *where, *args))


@pytest.fixture(scope="module")
def accepted(cluster):
    """The snapshot of a pod as it is, and that of one with a second interface."""
    same, richer = cluster.folder / "same.json", cluster.folder / "richer.json"
    assert check_sample(cluster, "--save", same)["machines"] == {"sample": "machine7"}
    snapshot = json.loads(same.read_text())
    network = snapshot["facts"]["sample"]["network"]
    network["interfaces"].append({"name": "net1", "index": 99, "kind": "macvlan"})
    network["addresses"].append({"interface": "net1", "address": "10.88.0.1", "prefix": 24})
    richer.write_text(json.dumps(snapshot))
    return {"same": same, "richer": richer}


def manifests(name):
    return list(yaml.safe_load_all((ROOT / "examples/operators" / name).read_text()))


def fit_to_the_lab(spec, *folders):
    """Run this machine's Python in place of the image's, without GPUs."""
    model = pod("default", "model", "model", shm=False)["spec"]
    paths = [volume["hostPath"]["path"] for volume in model["volumes"]] + [str(ROOT), *map(str, folders)]
    paths = sorted({*paths, *(path for path in sys.path if path.endswith("site-packages"))})
    spec["volumes"] += [{"name": f"host{n}", "hostPath": {"path": path}} for n, path in enumerate(paths)]
    spec["automountServiceAccountToken"] = False
    for container in [*spec.get("initContainers", []), *spec["containers"]]:
        container.update(image=model["containers"][0]["image"], imagePullPolicy="Never", resources={})
        container["command"][0] = sys.executable
        container["volumeMounts"] += [{"name": f"host{n}", "mountPath": path} for n, path in enumerate(paths)]


def ended(cluster, selector, count):
    def statuses():
        listing = json.loads(cluster.run("kubectl", "get", "pods", "-l", selector, "-ojson").stdout)
        done = [item for item in listing["items"] if item["status"]["phase"] in ("Succeeded", "Failed")]
        return sorted(done, key=lambda item: item["metadata"]["name"]) if len(done) == count else None

    return eventually(statuses, 200)


def test_a_finding_names_the_machine_to_cordon(cluster, accepted):
    report = check_sample(cluster, "--expect", accepted["richer"])
    assert alarms(report) == [("node.degraded", ["sample"])]
    assert report["findings"][0]["fix"].endswith("kubectl cordon machine7")


@pytest.mark.parametrize(("snapshot", "phase"), [("same", "Succeeded"), ("richer", "Failed")])
def test_the_init_container(cluster, accepted, snapshot, phase):
    (guarded,) = manifests("init-container.yaml")
    fit_to_the_lab(guarded["spec"])
    guarded["metadata"] = {"name": snapshot, "labels": {"case": snapshot}}
    next(one for one in guarded["spec"]["volumes"] if "configMap" in one)["configMap"]["name"] = snapshot
    cluster.run("kubectl", "create", "configmap", snapshot, f"--from-file=accepted.json={accepted[snapshot]}")
    cluster.apply(guarded)
    (done,) = ended(cluster, f"case={snapshot}", 1)
    message = done["status"]["initContainerStatuses"][0]["state"]["terminated"].get("message", "")
    assert done["status"]["phase"] == phase, message
    assert message == (
        "faulty: node.degraded on machine7: interface net1 is gone\n" if phase == "Failed" else ""
    )


def test_the_indexed_job(cluster, tmp_path):
    """The lab has no DNS, so its pods meet in a folder and not at the master's name."""
    service, job = manifests("accept-job.yaml")
    spec = job["spec"]["template"]["spec"]
    fit_to_the_lab(spec, tmp_path)
    (container,) = spec["containers"]
    container["env"] = [one for one in container["env"] if one["name"] != "MASTER_ADDR"]
    container["command"] += [f"--store=file://{tmp_path}", "--collective=none", "--format=json"]
    cluster.apply(service, job)
    pods = ended(cluster, "job-name=accept", 2)
    log = cluster.run("kubectl", "logs", pods[0]["metadata"]["name"]).stdout
    assert [one["status"]["phase"] for one in pods] == ["Succeeded"] * 2, log
    report = json.loads(log[log.index("{") :])
    assert (report["verdict"], report["machines"]) == ("healthy", dict.fromkeys(report["nodes"], "machine7"))
    assert list(report["nodes"]) == ["accept-0", "accept-1"]
