"""lint's model of bash and of torchrun's options, against the real ones, on scripts written here."""

import json
import os
import subprocess
import sys

import pytest

from ringdoctor.lint import registry
from ringdoctor.lint.facts import Facts
from ringdoctor.lint.text.placed import EARLY_RANK, TASK_RANK
from ringdoctor.lint.text.source import Source
from ringdoctor.nccl.variables import TABLE
from tests.support.needs import ROOT, need_module, need_program

# A stand-in for srun that starts task 1 only. The batch script is task 0.
STUBS = {
    "srun": '#!/bin/sh\nSLURM_PROCID=1 exec "$@"\n',
    "program": '#!/bin/sh\nprintf "%s\\n" "$@"\n',
}
SCRIPTS = [
    "a='x  y'; program $a \"$a\" '$a' \\$a ${a}z p\\\nq",
    'a=(1 "2 3"); a+=(4); program "${a[@]}" ${a[@]} "${a[*]}" $a',
    'e=; n=4; program $e "$e" ${e:-d} ${n:-d} $((n * 2 + 1)) $(( (n - 1) / 2 ))',
    'f() { program "$2" "$@"; }; f one "two three"',
    'a=1; a+=2; eval "b=\\$a"; program $b # c',
    "a=$(cat <<END\nx \\$y $SLURM_PROCID\nEND\n); program $a",
    "srun program $SLURM_PROCID",
    'srun bash -c "program $SLURM_PROCID \\$SLURM_PROCID \'\\$SLURM_PROCID\' \\"a b\\""',
    "srun bash -c 'program '$SLURM_PROCID' $SLURM_PROCID $1' name first",
    'export c="program \\$SLURM_PROCID"; srun bash -c "$c"',
    "export c='program $SLURM_PROCID'; srun bash -c '$c'",
    "srun bash <<END\nprogram $SLURM_PROCID \\$SLURM_PROCID\nEND",
    "cat <<'END' | srun bash\nprogram $SLURM_PROCID\nEND",
]


def launches(script):
    facts = Facts()
    registry.read("shell", Source("job.sh", script.encode()).text, facts)
    return facts.launches


@pytest.mark.parametrize("script", SCRIPTS)
def test_words_are_those_that_bash_gives(tmp_path, script):
    for name, text in STUBS.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_PROCID": "0"}
    done = subprocess.run([need_program("bash"), "-c", script], env=env, capture_output=True, text=True)
    [launch] = launches(script)
    words = [word.s.replace(EARLY_RANK, "0").replace(TASK_RANK, "1") for word in launch.arguments]
    assert words == done.stdout.splitlines()


def test_options_are_those_that_torchrun_reads():
    need_module("torch")
    lines = [
        "--nnode 2 --nproc_per=4 --node-rank 1 --master_addr a -m train --nnodes 9",
        "--nnodes=3 --nnodes=4 --no-python --tee 3 --rdzv_backend c10d --rdzv-endpoint a:1 train",
        "-r 3 --max-restarts 2 --run-path --node_rank=2 train.py --node_rank 5",
    ]
    code = (
        "import json, sys; from torch.distributed.run import parse_args;"
        "print(json.dumps([vars(parse_args(line.split())) for line in sys.argv[1:]], default=str))"
    )
    done = subprocess.run([sys.executable, "-c", code, *lines], capture_output=True, check=True)
    for line, real in zip(lines, json.loads(done.stdout), strict=True):
        [launch] = launches(f"torchrun {line}")
        ours = {name: value.s for name, value in launch.options.items() if value.literal and name != "r"}
        assert ours == {name: str(real[name]) for name in ours}
        assert [word.s for word in launch.arguments] == [
            real["training_script"],
            *real["training_script_args"],
        ]


def test_refreshing_adds_new_names_and_lists_absent_ones(tmp_path):
    (table := tmp_path / "variables.tsv").write_text(TABLE.read_text())
    (library := tmp_path / "libnccl.so").write_bytes(b"\0NCCL_DEBUG\0NCCL_NEW_KNOB\0bad NCCL_WORDS\0")
    command = [sys.executable, ROOT / "scripts/refresh-variables", library, "2.99.1", table]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert set(table.read_text().splitlines()) ^ set(TABLE.read_text().splitlines()) == {
        "NCCL_NEW_KNOB\tnccl\t2.99.1"
    }
    assert "absent NCCL_ALGO:" in done.stdout
    assert "absent NCCL_LL_THRESHOLD:" not in done.stdout
