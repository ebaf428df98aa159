"""Shell scripts. `# <-` marks each finding; a script without a mark must be clean."""

import pytest

from tests.support.lint import assert_as_marked, found

SCRIPTS = {
    "messages and comments": """
        # export NCCL_TIMEOUT=5
        echo "export NCCL_IB_DISABLE=1"; echo NCCL_LL_THRESHOLD=0
        printf '%s\\n' NCCL_TIMEOUT=5 "torchrun --nnodes 2 --node_rank 2"
        grep NCCL_TIMEOUT=5 job.log
        cat <<END
        export NCCL_TIMEOUT=5
        END
        : <<'OFF'
        export NCCL_TIMEOUT=5
        OFF
        hint="try export NCCL_TIMEOUT=5 first"
        notify "try NCCL_IB_DISABLE=1 torchrun --nnodes 2 --node_rank 2"
    """,
    "the script's own variables": """
        export NCCL_TIMEOUT=${NCCL_TIMEOUT:-600}
        NCCL_ROUNDS=5
        nccl_debug=yes
        timeout "$NCCL_TIMEOUT" python train.py
    """,
    "printing or forwarding a myth does not make it one's own": """
        export NCCL_TIMEOUT=${NCCL_TIMEOUT:-600}  # <- warning env.unknown
        echo "timeout: $NCCL_TIMEOUT"
        mpirun -x NCCL_TIMEOUT python train.py
    """,
    "values that only running would tell": """
        export NCCL_SOCKET_IFNAME=$(ip -o link | awk '/eth.*/ {print $2}')
        export NCCL_IB_HCA=$1 NCCL_IB_TIMEOUT=$((BASE * 100))
        if lsmod | grep -q mlx; then off=0; else off=1; fi
        export NCCL_IB_DISABLE=$off
    """,
    "a value that is replaced before anything runs": """
        export NCCL_SOCKET_IFNAME='eth*'
        export NCCL_SOCKET_IFNAME=eth
        export NCCL_IB_HCA=ib0  # <- warning env.bad-value
        python train.py
        unset NCCL_IB_HCA
    """,
    "defaults, functions and arrays": """
        : "${NCCL_IB_TIMEOUT:=99}"; export NCCL_IB_TIMEOUT  # <- warning env.bad-value
        never_called() { export NCCL_LL_THRESHOLD=0; }  # <- warning env.removed
        flags=(-np 16
            -x NCCL_TREE_THRESHOLD=0)  # <- warning env.removed
        mpirun "${flags[@]}" python train.py
    """,
    "spaces around the sign": "export NCCL_DEBUG = INFO  # <- warning env.bad-value",
    "nccl.conf written by a script": """
        echo NCCL_SOCKET_IFNAME=^docker0 >> /etc/nccl.conf  # <- warning env.bad-value
        sudo tee /etc/nccl.conf <<END
        NCCL_IB_HCA="mlx5"  # <- warning env.bad-value
        END
    """,
    "not exported": """
        NCCL_SOCKET_IFNAME=eth0  # <- warning env.not-forwarded
        NCCL_IB_HCA=mlx5
        NCCL_CROSS_NIC=1
        export NCCL_IB_HCA
        NCCL_IB_SL=1 NCCL_CROSS_NIC=$NCCL_CROSS_NIC python train.py
    """,
    "everything exported": "set -a\nNCCL_SOCKET_IFNAME=eth0\npython train.py",
    "a file to be sourced": "#!/bin/sh\nNCCL_SOCKET_IFNAME=eth0",
    "exported too late": """
        torchrun --nproc-per-node 8 train.py
        export NCCL_SOCKET_IFNAME=eth0  # <- warning env.not-forwarded
    """,
    "mpirun over ssh": """
        export NCCL_IB_HCA=mlx5  # <- warning env.not-forwarded
        export NCCL_IB_SL=1
        mpirun -H a:8,b:8 -x NCCL_IB_SL python train.py
    """,
    "mpirun that forwards": """
        export NCCL_IB_HCA=mlx5
        mpirun -np 8 -x PATH python train.py
        mpirun -H a:8,b:8 $FORWARD python train.py
        mpirun -H a:8,b:8 -x $NAMES python train.py
        mpirun -H a:8,b:8 --allow-run-as-root $FORWARD python train.py
        ssh node2 "source site.sh; torchrun train.py"
        mpiexec -hostfile hosts -ppn 8 python train.py
    """,
    "mpirun under SLURM": "#SBATCH -N 2\nexport NCCL_IB_HCA=mlx5\nmpirun -H a,b -x PATH python train.py",
    "docker": """
        export NCCL_IB_HCA=mlx5  # <- warning env.not-forwarded
        export NCCL_IB_SL=1
        docker run --gpus all -e NCCL_IB_SL image python train.py
    """,
    "docker that forwards": """
        export NCCL_IB_HCA=mlx5
        docker run --env-file vars image python train.py
        docker run image nvidia-smi
    """,
    "ssh": """
        export NCCL_IB_HCA=mlx5  # <- warning env.not-forwarded
        export NCCL_IB_SL=1
        ssh node2 "cd src; NCCL_IB_SL=$NCCL_IB_SL torchrun train.py"
    """,
    "srun --export": """
        #SBATCH --export=NONE
        export NCCL_IB_HCA=mlx5  # <- warning env.not-forwarded
        srun python train.py
    """,
    "srun --export undone": """
        #SBATCH --export=NONE
        export NCCL_IB_HCA=mlx5
        srun --export=ALL python train.py
        unset SLURM_EXPORT_ENV
        srun python train.py
    """,
    "ray job": """
        export NCCL_IB_HCA=mlx5  # <- warning env.not-forwarded
        ray job submit --address http://head:8265 -- python train.py
    """,
    "ray started here": "export NCCL_IB_HCA=mlx5\nray start --head\nray job submit -- python train.py",
    "RDMA off on one node": "export NCCL_IB_DISABLE=1  # <- note rdma.disabled\ntorchrun train.py",
    "RDMA off in a job of one node": """
        #SBATCH -N 1
        export NCCL_IB_DISABLE=1  # <- note rdma.disabled
        deepspeed train.py
    """,
    "a default or a tuning value left behind": """
        export CUDA_LAUNCH_BLOCKING=0  # <- note env.not-forwarded
        export NCCL_SOCKET_NTHREADS=4  # <- note env.not-forwarded
        ssh node2 torchrun train.py
    """,
    "RDMA off on EFA": "export FI_PROVIDER=efa NCCL_IB_DISABLE=1  # <- note rdma.disabled",
    "RDMA off on purpose": "# No InfiniBand here.\nexport NCCL_IB_DISABLE=1  # <- note rdma.disabled",
    "RDMA off as a fallback": "[ -d /dev/infiniband ] || export NCCL_NET=Socket  # <- note rdma.disabled",
    "loopback on several nodes": """
        #SBATCH --nodes=2
        export NCCL_SOCKET_IFNAME=lo  # <- warning env.bad-value
    """,
    "loopback on one": "export NCCL_SOCKET_IFNAME=lo\ntorchrun train.py",
    "suppressed": """
        # ringdoctor: ignore-file[env.costly]
        export NCCL_ALGO=Ring
        export NCCL_TIMEOUT=5  # ringdoctor: ignore
        export NCCL_TIMEOUT=5  # ringdoctor: ignore[env]
        export NCCL_TIMEOUT=5  # ringdoctor: ignore[env.removed]  # <- warning env.unknown
        # ringdoctor: ignore[launch.shape, env.removed]
        mpirun \\
          -x NCCL_LL_THRESHOLD=0 python train.py
        export NCCL_LL_THRESHOLD=0  # <- warning env.removed
    """,
    "a script that does not parse": """
        export NCCL_TIMEOUT=5  # <- warning env.unknown
        if true; then
        export NCCL_LL_THRESHOLD=0  # <- error launch.syntax  # <- warning env.removed
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(name):
    assert_as_marked(SCRIPTS[name])


def test_a_space_after_a_backslash_cuts_the_command():
    assert found("mpirun -np 2 \\ \n  -x PATH python train.py\n") == [("launch.syntax", "warning")]
    assert found("mpirun -np 2 \\\n  # -x A \\\n  -x B python train.py\n") == [("launch.syntax", "warning")]
    assert found("mpirun -np 2 python train.py \\\n  # --resume\necho done\n") == []
    assert found("mpirun -np 2 python train.py \\ \necho done\n") == []
