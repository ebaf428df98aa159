"""What is peculiar to YAML, Python, Dockerfiles and nccl.conf."""

import pytest

from tests.support.lint import assert_as_marked


def job(master="{name: NCCL_DEBUG, value: INFO}", command="[torchrun, --nnodes=4, --nproc_per_node=8, t.py]"):
    return f"""
        apiVersion: kubeflow.org/v1
        kind: PyTorchJob
        spec:
          pytorchReplicaSpecs:
            Master:
              template:
                spec:
                  containers:
                  - name: pytorch
                    env:
                    - {{name: NCCL_IB_HCA, value: mlx5_0}}
                    - {master}
            Worker:
              replicas: 3
              template:
                spec:
                  containers:
                  - name: pytorch
                    resources: {{limits: {{nvidia.com/gpu: 8}}}}
                    env:
                    - {{name: NCCL_IB_HCA, value: mlx5_1}}
                    - {{name: NCCL_CROSS_NIC, value: "2"}}
                    command: {command}
    """


FILES = {
    "agreeing.yaml": job(),
    "differing.yaml": job(master="{name: NCCL_CROSS_NIC, value: '0'} # <- warning env.differs"),
    "nodes.yaml": job(command="[torchrun, --nnodes, '3', t.py] # <- error launch.shape"),
    "gpus.yaml": job(command="[sh, -c, torchrun --nproc 9 t.py] # <- warning launch.shape"),
    "operator.yaml": job(command="[torchrun, --nnodes=4, --rdzv_backend=c10d, t.py]"),
    "filled in.yaml": job(command="[torchrun, --nnodes=$(WORLD_SIZE), t.py]"),
    "loopback.yaml": job(command="[torchrun, --nnodes=4, --master_addr=::1] # <- error rendezvous.loopback"),
    "number.yaml": job(master="{name: NCCL_IB_SL, value: 1} # <- warning env.bad-value"),
    "indexed.yaml": """
        apiVersion: batch/v1
        kind: Job
        spec:
          completionMode: Indexed
          completions: 2
          template:
            spec:
              containers:
              - command: [bash, -c]
                args:
                - >-
                  cd /src && torchrun --node_rank=$JOB_COMPLETION_INDEX --master_addr=job-0
                  --nnodes=4 train.py  # <- error launch.shape
    """,
    "mpi.yaml": """
        kind: MPIJob
        spec:
          mpiReplicaSpecs:
            Launcher:
              template:
                spec:
                  containers:
                  - command: [mpirun, -x, NCCL_IB_SL, python, train.py]
                    env:
                    - {name: NCCL_IB_HCA, value: mlx5}  # <- warning env.not-forwarded
                    - {name: NCCL_IB_SL, value: "1"}
                    - {name: NCCL_IB_TC, value: "1"}
            Worker: {template: {spec: {containers: [{env: [{name: NCCL_IB_TC, value: "1"}]}]}}}
    """,
    "kuberay.yaml": """
        kind: RayCluster
        spec:
          headGroupSpec:
            template:
              spec:
                containers:
                - env: [{name: NCCL_IB_HCA, value: mlx5}]  # <- warning env.not-forwarded
          workerGroupSpecs:
          - groupName: a
            template: {spec: {containers: [{resources: &gpu {limits: {nvidia.com/gpu: 8}}}]}}
          - groupName: b
            template:
              spec:
                containers:
                - resources: *gpu
                  env: [{name: NCCL_CROSS_NIC, value: "0"}]  # <- warning env.differs
    """,
    "compose.yaml": """
        x-common: &common
          image: trainer
          environment:
            - NCCL_SOCKET_IFNAME="eth0"  # <- warning env.bad-value
            - NCCL_IB_HCA
            - NCCL_IB_TIMEOUT=${TIMEOUT}
        services:
          first:
            <<: *common
            command: torchrun --nnodes 2 --node_rank 0 --master_addr first train.py
          second:
            <<: *common
            command: >
              torchrun --nnodes 2 --master_addr first
                --node_rank 2 train.py  # <- error launch.shape
    """,
    "differing compose.yaml": """
        services:
          first: {environment: {MASTER_ADDR: first}}
          second: {environment: {MASTER_ADDR: first, NCCL_BUFFSIZE: 65536}}  # <- warning env.differs
          unrelated: {environment: {NCCL_CROSS_NIC: 1}}
    """,
    "ray.yaml": """
        runtime_env:
          env_vars:
            NCCL_IB_SL: 1  # <- warning env.bad-value
            NCCL_IB_TC: "1"
    """,
    "helm.yaml": """
        {{- $port := 29500 }}
        nccl_debug: true
        description: |
          export NCCL_TIMEOUT=5
        env:
          {{- if .Values.debug }}
          - name: NCCL_IB_TIMEOUT
            value: {{ .Values.timeout | quote }}
          {{- end }}
          - name: NCCL_IB_HCA
            valueFrom: {configMapKeyRef: {name: site, key: hca}}
          - name: NCCL_TIMEOUT  # <- warning env.unknown
            valueFrom: {configMapKeyRef: {name: site, key: timeout}}
    """,
    "broken.yaml": """
        first: {NCCL_TIMEOUT: "5"}  # <- warning env.unknown
        second: [unclosed  # <- note launch.syntax
        third:
          NCCL_LL_THRESHOLD: "0"  # <- warning env.removed
        ---
        NCCL_TREE_THRESHOLD: "0"  # <- warning env.removed
    """,
    "late.py": """
        import os
        import torch.distributed as dist

        def setup():
            os.environ["NCCL_IB_SL"] = "1"
            dist.init_process_group("nccl")
            os.environ["NCCL_IB_HCA"] = "mlx5"  # <- warning env.not-forwarded

        def main():
            setup()
            os.environ.update({"NCCL_IB_TC": "106"})  # <- warning env.not-forwarded
    """,
    "in time.py": """
        import os
        import torch.distributed as dist

        def setup():
            dist.init_process_group("nccl")

        os.environ["NCCL_IB_HCA"] = "mlx5"

        def two_groups():
            dist.init_process_group("gloo")
            os.environ["NCCL_IB_SL"] = "1"

        def either(now):
            if now:
                dist.init_process_group("nccl")
            else:
                os.environ["NCCL_IB_SL"] = "1"

        def twice():
            dist.init_process_group("nccl")
            os.environ["NCCL_IB_SL"] = "1"
            dist.new_group()
    """,
    "aliases.py": """
        import os
        from os import environ as E, system
        from torch.distributed import init_process_group as start

        variables = os.environ
        E["NCCL_IB_SL"] = "1"
        system("export NCCL_IB_TC=106")  # <- warning env.not-forwarded
        start("nccl")
        E["NCCL_IB_HCA"] = "mlx5"  # <- warning env.not-forwarded
        variables["NCCL_IB_TIMEOUT"] = "22"  # <- warning env.not-forwarded
    """,
    "not aliases.py": """
        import os
        from os import environ as E
        from torch.distributed import init_process_group as start
        from .ray import init

        def child(E):
            start("nccl")
            E["NCCL_IB_HCA"] = "mlx5"
            variables = os.environ.copy()
            variables["NCCL_IB_TIMEOUT"] = "22"

        os.environ["NCCL_IB_SL"] = "1"
        init("auto")
    """,
    "driver alias.py": """
        import os
        from ray import init

        os.environ["NCCL_IB_SL"] = "1"  # <- warning env.not-forwarded
        init("auto")
    """,
    "prose.py": '''
        """Set os.environ["NCCL_TIMEOUT"] = "5"."""
        import os
        HELP = {"NCCL_LL_THRESHOLD": "an old variable"}
        os.environ["NCCL_TIMEOUT"] = "5"
        seconds = int(os.environ["NCCL_TIMEOUT"])
        os.environ["NCCL_IB_HCA"] = f"{seconds}*"
    ''',
    "values.py": """
        import os, subprocess
        note = "\u00e9\u4e16\U0001f600"; os.environ["NCCL_IB_SL"] = 1  # <- error env.bad-value
        os.environ["NCCL_IB_HCA"] = os.getenv("HCA", "ib0")  # <- warning env.bad-value
        V1EnvVar(name="NCCL_LL_THRESHOLD", value="0")  # <- warning env.removed
        subprocess.run(["mpirun", "-x", "NCCL_TIMEOUT=5"])  # <- warning env.unknown
    """,
    "writer.py": '''
        import os
        script = f"""#!/bin/bash
        export NCCL_IB_HCA={os.name}*
        export NCCL_TIMEOUT=5  # <- warning env.unknown
        """
    ''',
    "driver.py": """
        import os, ray
        os.environ["NCCL_IB_HCA"] = "mlx5"  # <- warning env.not-forwarded
        os.environ["NCCL_IB_SL"] = "1"
        ray.init(address="auto", runtime_env={"env_vars": {"NCCL_IB_SL": "1"}})
    """,
    "trainer.py": """
        import os
        ADAPTER = "ib0"
        os.environ["NCCL_IB_HCA"] = ADAPTER  # <- warning env.bad-value  # <- note env.not-forwarded

        def on_each_worker():
            os.environ["NCCL_IB_SL"] = "1"

        TorchTrainer(on_each_worker).fit()
    """,
    "local driver.py": 'import os, ray\nos.environ["NCCL_IB_HCA"] = "mlx5"\nray.init()',
    "broken.py": """
        print "hello"  # <- note launch.syntax
        os.environ["NCCL_TIMEOUT"] = "5"  # <- warning env.unknown
    """,
    "Dockerfile": """
        ARG NCCL_TIMEOUT=5
        FROM base
        ARG HCA=ib0
        ENV NCCL_VERSION=2.27.5 NCCL_IB_HCA=$HCA  # <- warning env.bad-value
        RUN export NCCL_IB_SL=1  # <- warning env.not-forwarded
        RUN export NCCL_IB_TC=1 && python selftest.py
        RUN apt-get update && \\
            echo NCCL_LL_THRESHOLD=0 >> /etc/nccl.conf  # <- warning env.removed
        CMD ["torchrun", "--nnodes=2", "--node_rank=2", "--master_addr=a", "t.py"]  # <- error launch.shape
    """,
    "nccl.conf": """
        export NCCL_DEBUG=INFO  # <- warning env.bad-value
        NCCL_IB_SL = 1  # <- warning env.bad-value
        NCCL_IB_HCA="mlx5"  # <- warning env.bad-value
        GLOO_SOCKET_IFNAME=eth0  # <- warning env.not-forwarded
        NCCL_IB_TC=106
        NCCL_IB_TC=41  # <- note env.bad-value
        #NCCL_TIMEOUT=5
    """,
}


@pytest.mark.parametrize("name", FILES)
def test_file(name):
    assert_as_marked(FILES[name], name)


@pytest.mark.parametrize("name", [name for name in FILES if name != "nccl.conf"])
def test_the_format_is_recognised_without_a_name(name):
    assert_as_marked(FILES[name], "unnamed")
