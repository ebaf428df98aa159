"""A real Ray cluster, whose workers differ in their interface names and do not have ringdoctor."""

import json
import os
import sys

import pytest

from ringdoctor.lab import faults
from ringdoctor.model import storage
from tests.support.bench.labs import assert_benched_both_ways
from tests.support.cli import COMMAND, alarms, report_of, without_crash
from tests.support.jobs import BOTH, DDP, debian_names, make_lab, write
from tests.support.labs import eventually, processes
from tests.support.needs import ROOT, need_module
from tests.support.raycluster import Ray

pytestmark = pytest.mark.timeout(600)
NO_REAL_GPUS = "--ignore=gpu.missing"  # the workers declare GPUs that they do not have
CHECK = ["check", "--collective", "none", "--format", "json"]
EXAMPLE = ROOT / "examples" / "ray_train.py"


@pytest.fixture(scope="module")
def cluster():
    with make_lab() as lab:
        workers, head = lab.add_hosts(2), lab.add_host("head")
        debian_names(lab, workers, [head])
        yield Ray(lab, workers, head)


@pytest.fixture
def ray(cluster):
    """With sound names, unless a test breaks them. No test may leave an agent."""
    cluster.head.lab.ready()
    yield cluster
    assert eventually(lambda: not any("@rd1" in line for node in cluster.workers for line in processes(node)))


def break_names(ray):
    for worker in ray.workers:
        faults.own_name_on_loopback(worker)


def call(ray, *args, **options):
    return without_crash(ray.run(*COMMAND, *args, **options))


def test_one_agent_per_gpu_node_with_the_runtime_env(ray, tmp_path):
    runtime_env = write(tmp_path, "env_vars: {NCCL_SOCKET_IFNAME: en}", "env.yaml")
    args = ["--ray", "--runtime-env", runtime_env, "--save", tmp_path / "snapshot"]
    report = report_of(call(ray, *CHECK, *args, env={"NCCL_SOCKET_IFNAME": "en"}))
    assert (alarms(report), report["settings"], list(report["nodes"])) == ([], {}, BOTH)
    for facts in storage.load(tmp_path / "snapshot").facts.values():
        assert (facts.env["CUDA_VISIBLE_DEVICES"], facts.env["NCCL_SOCKET_IFNAME"]) == ("0,1", "en")


@pytest.mark.slow
def test_declared_gpus_that_no_worker_shows(ray):
    report = report_of(call(ray, "check", "--collective", "nccl", "--format", "json", "--ray"))
    assert alarms(report) == [("gpu.missing", BOTH)]


def test_bench(ray):
    assert_benched_both_ways(call, ray, "bench", NO_REAL_GPUS, "--ray")


def test_a_fault_and_a_variable_that_stays_behind(ray):
    break_names(ray)
    report = report_of(call(ray, *CHECK, "--ray", ray.address, env={"GLOO_SOCKET_IFNAME": "eno1"}))
    assert alarms(report) == [("rendezvous.loopback", BOTH), ("env.not-forwarded", BOTH)]
    assert '{"env_vars": {"GLOO_SOCKET_IFNAME": "eno1"}}' in report["findings"][1]["fix"]


@pytest.mark.parametrize(
    ("address", "message"), [("127.0.0.1:9", "cannot connect to Ray"), ("train.py", "not a Ray address")]
)
def test_a_wrong_address_is_refused_before_ray_retries_it(ray, address, message):
    done = call(ray, *CHECK, "--ray", address)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_run_in_the_jobs_working_dir(ray, tmp_path):
    break_names(ray)
    (tmp_path / "code").mkdir()
    write(tmp_path / "code", "echo $GLOO_SOCKET_IFNAME $CUDA_VISIBLE_DEVICES; seq 100000 >&2", "job")
    runtime_env = json.dumps({"working_dir": str(tmp_path / "code")})
    done = call(ray, "run", NO_REAL_GPUS, "--runtime-env", runtime_env, "--exec", "sh", "job", cwd=tmp_path)
    assert sorted(done.stdout.splitlines()) == ["[node01 rank0] enp5s0 0,1", "[node02 rank1] eno1 0,1"], (
        done.stderr[-2000:]
    )
    assert (done.returncode, done.stderr.count("[node02 rank1] ")) == (0, 100_000)


@pytest.mark.slow
def test_run_trains_ddp(ray, tmp_path):
    break_names(ray)
    done = call(ray, "run", NO_REAL_GPUS, "--ray", "--", DDP, cwd=tmp_path)
    assert (done.returncode, done.stdout.count("of 2 trained")) == (0, 2), done.stderr


@pytest.mark.slow
def test_a_driver_checks_its_own_cluster_and_stays_connected(ray):
    program = """import ray, ringdoctor
ray.init("auto", runtime_env={"env_vars": {"NCCL_SOCKET_IFNAME": "nosuch"}})
report = ringdoctor.check(collective="none")
print(report.errors[0].id, list(report.nodes), ray.is_initialized())"""
    assert f"socket.no-interface {BOTH} True" in ray.run(sys.executable, "-c", program).stdout


@pytest.mark.slow
def test_inside_a_ray_job_no_target_is_needed(ray):
    """Ray Jobs hand the runtime_env to their entry point in this variable."""
    config = json.dumps({"runtime_env": {"env_vars": {"NCCL_SOCKET_IFNAME": "nosuch"}}})
    report = report_of(call(ray, *CHECK, env={"RAY_JOB_CONFIG_JSON_ENV_VAR": config}))
    assert alarms(report) == [("socket.no-interface", BOTH)]


def trainer(ray, tmp_path, version, config="TorchConfig()", **env):
    need_module("torch")
    env["RAY_TRAIN_V2_ENABLED"] = str(int(version == 2))
    text = EXAMPLE.read_text().replace("=TorchConfig()", f"={config}")
    if version == 1:  # its trainer runs on a worker's node
        shared = {"env_vars": {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), **env}}
        env["RAY_JOB_CONFIG_JSON_ENV_VAR"] = json.dumps({"runtime_env": shared})
        text = text.replace("ScalingConfig(", "ScalingConfig(trainer_resources={'CPU': 0}, ")
    argv = ["timeout", "400", sys.executable, write(tmp_path, text), "--cpu"]
    done = ray.run(*argv, env=env, cwd=tmp_path, timeout=420)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_torch_config_applies_per_node_settings(ray, tmp_path, version):
    break_names(ray)
    status, output = trainer(ray, tmp_path, version)
    assert (status, "2 workers trained" in output) == (0, True), output
    assert "set GLOO_SOCKET_IFNAME=enp5s0 on node01" in output
    assert "set GLOO_SOCKET_IFNAME=eno1 on node02" in output


@pytest.mark.slow
def test_torch_config_sets_nothing_on_a_healthy_cluster(ray, tmp_path):
    status, output = trainer(ray, tmp_path, 2)
    assert (status, "ringdoctor: checked" in output, "ringdoctor: set" in output) == (0, True, False), output


@pytest.mark.slow
def test_rays_own_config_fails_there(ray, tmp_path):
    break_names(ray)
    status, output = trainer(ray, tmp_path, 2, "ray.train.torch.TorchConfig(timeout_s=60)")
    assert (status, "workers trained" in output) == (1, False), output
    assert "127.0.1.1" in output, output


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_torch_config_fails_with_the_diagnosis(ray, tmp_path, version):
    # Ray's own workers listen below this range, so only the job's connections are cut.
    ray.workers[1].shell("echo 61000 62000 >/proc/sys/net/ipv4/ip_local_port_range")
    faults.firewall(ray.workers[1], "61000-62000")
    try:
        status, output = trainer(ray, tmp_path, version)
    finally:
        faults.remove_filters(ray.workers[1])
    assert (status, "no setting fixes socket.blocked" in output) == (1, True), output


@pytest.mark.slow
def test_exclude_leaves_a_node_out(ray):
    assert list(report_of(call(ray, *CHECK, "--ray", "--exclude", "node01"))["nodes"]) == ["node02"]
