"""Manifests whose replicas, ranks and addresses do not make one job, each beside a twin that does."""

import pytest

from tests.support.lint import found

SHAPE = [("launch.shape", "error")]
TORCHRUN = "torchrun, --nnodes=2, --master_addr=head"


def pods(command):
    return f"template: {{spec: {{containers: [{{name: main, command: [{command}, train.py]}}]}}}}"


@pytest.mark.parametrize(
    ("rank", "expected"),
    [
        ("0", SHAPE),
        ("$JOB_COMPLETION_INDEX", SHAPE),
        ("$(JOB_COMPLETION_INDEX)", []),
        ("${FOR_ENVSUBST}", []),
    ],
)
def test_the_pods_of_an_indexed_job_need_ranks_of_their_own(rank, expected):
    command = pods(f"{TORCHRUN}, '--node_rank={rank}'")
    job = f"kind: Job\nspec:\n  completions: 2\n  completionMode: Indexed\n  {command}"
    assert found(job, "job.yaml") == expected


@pytest.mark.parametrize(("workers", "rank", "expected"), [(1, 1, []), (1, 0, SHAPE), (2, 1, SHAPE)])
def test_only_a_single_worker_may_have_a_fixed_rank(workers, rank, expected):
    command = f"torchrun, --nnodes={workers + 1}, --node_rank="
    job = f"""
        kind: PyTorchJob
        spec:
          pytorchReplicaSpecs:
            Master: {{{pods(f"{command}0")}}}
            Worker: {{replicas: {workers}, {pods(f"{command}{rank}")}}}
    """
    assert found(job, "job.yaml") == expected


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--nnodes=2", []), ("--nnodes=4", SHAPE), ("--nproc=8", [("launch.shape", "warning")])],
)
def test_a_train_job_s_counts(option, expected):
    job = f"""
        apiVersion: trainer.kubeflow.org/v1alpha1
        kind: TrainJob
        spec:
          trainer:
            numNodes: 2
            command: [torchrun, {option}, train.py]
            resourcesPerNode: {{limits: {{nvidia.com/gpu: 4}}}}
    """
    assert found(job, "job.yaml") == expected


@pytest.mark.parametrize(
    ("options", "expected"),
    [("'16'", []), ("'17'", [("launch.shape", "warning")]), ("'17', --oversubscribe", [])],
)
def test_an_mpi_job_s_slots(options, expected):
    job = f"""
        kind: MPIJob
        spec:
          slotsPerWorker: 8
          mpiReplicaSpecs:
            Launcher: {{{pods(f"mpirun, -np, {options}, python")}}}
            Worker: {{replicas: 2}}
    """
    assert found(job, "job.yaml") == expected


@pytest.mark.parametrize(
    ("master", "more", "expected"),
    [
        ("a", "init: true", []),
        ("localhost", "init: true", [("rendezvous.loopback", "warning")]),
        ("localhost", "network_mode: host", []),
    ],
)
def test_a_compose_service_has_a_loopback_of_its_own(master, more, expected):
    services = f"""
        services:
          a:
            command: torchrun --nnodes 2 --node_rank 0 --master_addr localhost t.py
            {more}
          b:
            command: torchrun --nnodes 2 --node_rank 1 --master_addr {master} t.py
            {more}
    """
    assert found(services, "compose.yaml") == expected


def test_a_helm_directive_may_open_a_block():
    chart = "networks: |\n{{- if .Values.networks }}\n  [eth0]\n{{- end }}\nNCCL_IB_HCA: ib0\n"
    assert found(chart, "job.yaml") == [("env.bad-value", "warning")]
