"""Files that look like a slip and get no finding, or only a note because they may mean it."""

import pytest

from tests.support.lint import findings, found
from tests.support.slips import JOB, ONE, SEVERAL, sides


@pytest.mark.parametrize(
    "text",
    [
        "# Export DATA first.\nA=1\nB=2\npython t.py $A $B $DATA",
        'A=1\nB=2\nif [ "$FAST" = 1 ]; then python t.py $A $B; fi',
        "A=$FROM_OUTSIDE\nB=2\npython t.py $A $B $HF_TOKEN $EXTRA_ARGS",
        "source $CONFIG\nA=1\nB=2\npython t.py $A $B $DATA",
        'A=$1; shift\nB=$1\npython t.py $A $B "$@"',
        'NAME="a"\nNAME="${NAME}-b"\npython t.py $NAME',
        "msrun --worker_num 2 t.py",
        "bash bind.sh python t.py",
        'deepspeed --launcher_args "-mca coll ^hcoll" t.py --model a',
        "python $(which torchrun) --nproc_per_node 2 t.py",
        f"{JOB}srun bash -c 'torchrun --standalone --nnodes 1 --nproc-per-node 4 t.py --shard $SLURM_NODEID'",
        f"{ONE}#SBATCH --gres=gpu:1\ntorchrun --standalone --nproc-per-node 4 t.py --backend gloo",
        f"{JOB}srun python t.py trainer.nnodes=1 rollout.nnodes=1",
        f"{ONE}#SBATCH --uenv=pytorch:v1\nsrun python t.py",
        'SETS=(org/data)\npython t.py "${SETS[@]}" $(seq $[2-1])',
        'CUDA_VISIBLE_DEVICES= "$1" t.py --in "$2"\nLC_ALL= "$@"\npython t.py',
        'if [ "$1" -ne "$2" ] || [ "$1" -ne "$3" ] || [ "ON" = "ON" ]; then python t.py; fi',
        'if [ ${1: -4} == ".tgz" ]; then python t.py; fi',
        'echo "Usage: MODEL_PATH=MODEL_PATH job.sh"\npython t.py',
        "N=(a b)\ntorchrun --nnodes 2 --node-rank $1 --master-addr $N t.py",
        "export CUDA_VISIBLE_DEVICES=0\npython t.py\n"
        "env -u CUDA_VISIBLE_DEVICES torchrun --nproc-per-node 8 t.py",
        'CMD="cd x && python t.py"\n/usr/bin/ssh h $CMD',
        "python t.py --resume= model.lr=3 $(hostname -I | cut -d \\  -f 1) $(date +%d\\ %r)",
        'ID="$(\n  docker run -d --name "$1" image\n)"\npython t.py $ID',
        'CFLAGS="-O3 -g" ./configure\npython t.py $CFLAGS',
        "python t.py \\\n  --a 1 `# why` \\\n  --b 2",
        "cat > job.pbs <<END\n#PBS -l select=$1\nEND\npython t.py",
        "update-alternatives --install /usr/bin/python python /usr/bin/python3 1\ntorchrun t.py",
        "register --python /opt/bin/python --replicas 2\ntorchrun t.py",
        'log() { echo "$1"; }\nLOG "== start =="\nIFS= read -r line\ntorchrun t.py',
        "export A=1\nmpirun -x A python t.py\nif [ -v SLURM_NTASKS ]; then true; fi",
        "if (( 10#$1 > 1 )); then torchrun t.py; fi",
        "mpirun -x A -app ./programs\necho done",
        "if true; then\nP=$(shuf -n 1 -i 2000-3000); N=1\nelse\nP=$1; N=$2\nfi\n"
        "torchrun --nnodes $N --node-rank $3 --master-addr $4 --master-port $P t.py",
        "python t.py --model /cache/models--org--name",
        "export master_addr=${MASTER_ADDR}\ntorchrun t.py",
        "if [ n == y ] || [ full = full ]; then python t.py; fi",
        'echo "set MODEL_PATH=/a:MODEL_PATH, or NNODES={NNODES:-1}"\necho "expr a * b" >&2\ntorchrun t.py',
        "python t.py $(( 2>1 )) ${1+2*3} --stop '---END'",
        "MODEL=a\npython t.py $MODEL $(echo MODEL | tr A-Z a-z)",
        "accelerate --version\nsingularity3 exec --nv a.sif python t.py",
        "python t.py \\\n  --a 1 \\\n  2>&1 | tee log\n  touch done.txt",
        "srun \\\n  -N 1 \\\npython t.py",
        "torchrun t.py &\nwait\ntorchrun u.py",
        'cat > ds.json <<END\n{\n"a": $1,\n$2\n"b": 1}\nEND',
    ],
)
def test_look_alikes_get_no_finding(text):
    assert [one.summary for one in findings(text)] == []


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        ("true", "warning"),
        ("export NCCL_P2P_DISABLE=1 # ringdoctor: ignore", "note"),
        ("# IB isn't working here", "note"),
        ("# This cluster doesn't support InfiniBand", "note"),
        ("# This turns IB off", "warning"),
    ],
)
def test_rdma_turned_off_is_a_note_where_the_file_shows_that_there_is_none_to_use(line, severity):
    assert found(f"{JOB}{line}\nexport NCCL_IB_DISABLE=1\nsrun python t.py") == [("rdma.disabled", severity)]


@pytest.mark.parametrize(
    "text",
    [
        "export NCCL_DEBUG=${NCCL_DEBUG:=INFO}\ntorchrun t.py",
        "sbatch <<E\n#!/bin/bash\ntorchrun \\\\\n  t.py\nE",
        f"{ONE}#SBATCH --image=a:1\nsrun shifter python t.py",
        "A=1\nB=2\npython t.py $A $B $ROCM_PATH $JOB_ID",
    ],
)
def test_a_correct_script_that_looks_like_a_slip(text):
    assert found(text + "\n") == []


def test_a_script_with_fields_in_double_angle_brackets_is_no_error():
    assert found('A=<<NAME>>\nbash -c "torchrun $A --b 1"\n') == []


def test_a_field_among_directives_is_no_command():
    script = "#!/bin/bash\n#SBATCH -J a\n{job.directives}\n#SBATCH --nodes=1\nsrun python t.py\n"
    assert {severity for _, severity in found(script)} <= {"note"}
    assert ("launch.shape", "error") in found(script.replace("{job.directives}", "cd a"))


def test_an_example_to_copy_is_judged_and_a_template_with_blanks_is_not():
    script = "if [ -z $1]; then torchrun t.py; fi\n"
    assert found(script, "job_template.sh") == [("launch.syntax", "warning")]
    assert found("A={value}\n" + script, "job_template.sh") == []


def test_a_bad_value_is_a_note_in_a_test_of_such_values():
    script = "NCCL_NET_GDR_READ=Yes bash fragment.sh\nassert_refused $?\n"
    assert found(script, "test-values.sh") == [("env.bad-value", "note")]
    assert found(script, "train.sh") == [("env.bad-value", "warning")]


@pytest.mark.parametrize(
    "text",
    [
        "torchrun t.py\n«exit 0|»\ntorchrun --nnodes 2 --node-rank 2 --master-addr h t.py",
        f"{ONE}#SBATCH --gres=gpu:8\n«vllm serve m &|»\ntorchrun --standalone --nproc-per-node 4 t.py",
        f"{ONE}#SBATCH --gres=gpu:8\ntorchrun --standalone --nproc-per-node 4 t.py« --gpus-per-proc 2|»",
        f"{ONE}#SBATCH --gres=gpu:1\ntorchrun --standalone --nproc-per-node 4 t.py« --out gloo|»",
        f"{JOB}#SBATCH --ntasks-per-node=4\nexport MASTER_ADDR=h\n"
        "srun --ntasks-per-node 32 python u.py\n«srun python t.py|»",
        "export DGXNNODES=«1|2»\nexport NCCL_SOCKET_IFNAME=^eno",
        f"{ONE}#SBATCH «EXTRA_DIRECTIVES|nodes»\ntorchrun t.py",
        "docker run --gpus all «-e NCCL_SHM_DISABLE=1 |»image torchrun --nproc-per-node 8 t.py",
        f"{ONE}srun python «%(script)s|(script)»",
        f"{JOB}export RANK=$SLURM_PROCID\nsrun «with_ranks.sh |»python t.py",
        f"{JOB}export RANK=$SLURM_PROCID\nsrun bash -c '«source ranks.sh; |»python t.py'",
        f"{JOB}#SBATCH --ntasks-per-node=4\nsrun bash -c '«[ $SLURM_LOCALID = 0 ] PIPEPIPE exit 0|»\n"
        f"{SEVERAL} --rdzv-backend c10d --nproc-per-node 4 t.py'",
    ],
)
def test_a_finding_is_only_a_note_where_the_script_may_mean_it(text):
    meant, plain = ({severity for _, severity in found(side)} for side in sides(text))
    assert meant == {"note"}
    assert plain - {"note"}
