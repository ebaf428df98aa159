"""Arguments, launchers' variables, and the process's environment."""

import os
import traceback

import pytest

import ringdoctor
from ringdoctor.airflow import distributed_task
from ringdoctor.connectors.peers.launchers import read_launch, started_as_peer
from ringdoctor.connectors.peers.local import NodeAgent, discount
from ringdoctor.connectors.peers.rank_assignment import Member, MemberInfo
from ringdoctor.connectors.stores import open_store
from ringdoctor.connectors.target import Target
from ringdoctor.inprocess import devices, environment
from ringdoctor.inprocess.preflight import Preflight
from tests.support.needs import need_module


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"run_id": ""}, "run_id"),
        ({"run_id": None}, "run_id"),
        ({"world_size": 0}, "world size"),
        ({"world_size": "3"}, "world size"),
        ({"world_size": 10**6}, "4,096"),
        ({"rank": 2}, "from 0 to 1"),
        ({"rank": -1}, "from 0 to 1"),
        ({"timeout": float("nan")}, "timeout"),
        ({"timeout": "5"}, "timeout"),
        ({"check_timeout": 0}, "timeout"),
        ({"hosts": "node01"}, "no option called 'hosts'"),
        ({"ignore": ["sockets"]}, "not the id of a cause"),
        ({"ignore": 5}, "not the id of a cause"),
        ({"env": {"MASTER_PORT": "http"}}, "MASTER_PORT must be a number"),
        ({"env": {"MASTER_ADDR": "node01:29500"}}, "bare name or address"),
        ({"env": {"MASTER_PORT": "29400"}, "master_port": 29500}, "Give one"),
        ({"collective": "mpi"}, "collective"),
        ({"store": "file://shared/x"}, "three slashes"),
        ({"store": 5}, "URL or a path"),
    ],
)
def test_bad_arguments_are_refused_at_once(tmp_path, options, words):
    options = {"store": tmp_path, "run_id": "run", "world_size": 2, **options}
    with pytest.raises(ringdoctor.InputError, match=words), ringdoctor.join(**options):
        pass


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2/x@broker",
        "redis://hunter2:123/4@broker",
        "redis://:12#hunter2@broker",
        "redis://:hunter2?x@broker",
        "redis://:[hunter2@broker",
        "redis://:hunter2",
        "redis://:hunter2@",
        "redis://:hunter2@broker:port",
        "redis://:hunter2@broker/db",
        "redis://broker?password=a@hunter2",
        "redis://:hunter2@broker?socket_timeout=soon",
        "redis:/:hunter2@broker",
        "amqp://guest:hunter2@broker",
        ":hunter2@broker:6379",
    ],
)
def test_a_refused_url_keeps_its_password(url):
    need_module("redis")
    with pytest.raises(ringdoctor.InputError) as caught:
        open_store(url, "run")
    assert caught.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "label"),
    [
        (" redis://me:hunter2@broker\n", "redis://broker:6379/0"),
        ("REDISS://:hun@ter2@[fd00::1]:6380/3?ssl_cert_reqs=none", "rediss://[fd00::1]:6380/3"),
        ("redis://broker/?password=hunter2", "redis://broker:6379/0"),
        ("file:///shared/my%20runs", "file:///shared/my runs"),
        ("/shared/runs", "file:///shared/runs"),
    ],
)
def test_labels(url, label):
    need_module("redis")
    assert open_store(url, "run").label == label
    assert "ter2" not in repr(Target.of({"store": url}))


def variables(text):
    return dict(word.split("=") for word in text.split())


SRUN = "SLURM_JOB_ID=7 SLURM_STEP_ID=2 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_LOCALID=1"


@pytest.mark.parametrize(
    ("text", "detected", "launch"),
    [
        ("", False, None),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4", False, None),
        ("SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", False, ("srun", 0, 1, None, "7")),
        (SRUN, True, ("srun", 1, 4, 1, "7.2")),
        (f"{SRUN} PMI_RANK=1 PMI_SIZE=4", True, ("srun", 1, 4, 1, "7.2")),
        (f"{SRUN} SLURM_PTY_PORT=4000", False, ("srun", 1, 4, 1, "7.2")),
        (f"{SRUN} TORCHELASTIC_RUN_ID=none RANK=9 WORLD_SIZE=32", True, ("torchrun", 9, 32, None, "7")),
        ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 PMIX_NAMESPACE=5", True, ("mpirun", 2, 3, None, "5")),
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1", False, ("the launcher", 1, 2, None, "a.1")),
        (
            f"{SRUN} RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=9",
            True,
            ("the launcher", 1, 2, None, "7.9"),
        ),
        ("RANK=1 WORLD_SIZE=2 RINGDOCTOR_RUN_ID=mine", False, ("the launcher", 1, 2, None, "mine")),
    ],
)
def test_launchers(text, detected, launch):
    assert (started_as_peer(variables(text)), read_launch(variables(text))) == (detected, launch)


@pytest.mark.parametrize("text", ["RANK=$SLURM_PROCID WORLD_SIZE=2", "RANK=2 WORLD_SIZE=2"])
def test_bad_launcher_variables(text):
    with pytest.raises(ringdoctor.InputError, match="must be a number"):
        read_launch(variables(text))


def test_blocks_that_overlap_leave_the_environment_as_it_was(monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "own")
    before = dict(os.environ)
    one = environment.applied({"RANK": "1", "MASTER_ADDR": None})
    two = environment.applied({"RANK": "2"})
    one.__enter__()
    two.__enter__()
    assert environment.unchanged() == before
    one.__exit__(None, None, None)
    assert dict(os.environ) == {**before, "RANK": "2"}
    two.__exit__(None, None, None)
    assert dict(os.environ) == before


def test_options_of_the_check_pass_through():
    request = Preflight(60, {"require_rdma": True, "master_port": 29400})._request
    assert (request.require_rdma, request.master_port, request.ahead_of_job) == (True, 29400, True)


@pytest.mark.parametrize(
    ("processes", "members", "used", "expected"),
    [
        (2, 2, 30, (0, None)),
        (0, 1, 30, (0, None)),  # the container hides processes
        (2, 1, 30, (1, 30 << 30)),
        (1, 1, 79, (0, 79 << 30)),
        (1, 0, 30, (1, 30 << 30)),
    ],
)
def test_only_the_members_own_use_of_a_gpu_is_discounted(processes, members, used, expected):
    gpu = {"processes": processes, "memory": 80 << 30, "memory_used": used << 30}
    discount(gpu, processes, members)
    assert (gpu["processes"], gpu["memory_used"]) == expected


def test_a_node_has_the_gpus_of_all_its_members():
    infos = [MemberInfo(world_size=3, hostname="a", visible=visible) for visible in ("2", "0,3", "2")]
    assert NodeAgent(print, {"CUDA_VISIBLE_DEVICES": "2"}, infos).environ == {"CUDA_VISIBLE_DEVICES": "2,0,3"}


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([("a", "x"), ("a", "y"), ("b", "x"), ("b", None), ("b", None)], []),
        ([("a", "x"), ("b", "y"), ("b", "y")], [("gpu.duplicate", ["b"])]),
        ([("a", "x"), ("a", ""), ("a", "")], [("gpu.invalid-ordinal", ["a"])]),
    ],
)
def test_ranks_without_a_gpu_of_their_own(places, expected):
    members = [Member("", node, MemberInfo(world_size=5, hostname=node, device=gpu)) for node, gpu in places]
    assert [(finding.id, finding.nodes) for finding in devices.clashes(members)] == expected


def test_a_dag_that_could_never_run_all_ranks_is_refused():
    with pytest.raises(ringdoctor.InputError, match="never run at once"):
        distributed_task(world_size=3, max_active_tis_per_dag=2)
