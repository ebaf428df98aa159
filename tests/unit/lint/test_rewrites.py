"""Rewrites that would change a file's meaning are not made, and the patch is exact."""

import codecs
import subprocess

import pytest

from ringdoctor.api.lint import examine, lint
from tests.support.needs import need_program

RANK = "torchrun --nnodes 2 --master_addr head --node_rank"
OLD = "export NCCL_DESYNC_DEBUG=1\n"
POD = "apiVersion: v1\nkind: Pod\nenv:\n- name: NCCL_IB_SL\n"
UNSAFE = [
    ("a.sh", f'sbatch <<END\n#SBATCH -N 2\nsrun bash -c "{RANK} \\$SLURM_NODEID t.py"\nEND\n'),
    ("a.sh", f'#SBATCH -N 2\nsrun bash -c "{RANK} $SLURM_LOCALID t.py"\n'),
    ("a.yaml", f'run: "srun -N2 bash -c \\"{RANK} $SLURM_NODEID t.py\\""\n'),
    ("a.sh", "python -c \"import os; os.environ['NCCL_IB_SL'] = 1\"\n"),
    ("a.yaml", 'runtimeEnvYAML: "env_vars: {NCCL_IB_SL: 1}"\n'),
    ("a.yaml", f"{POD}  value: &count 1\nreplicas: *count\n"),
    ("a.py", "os.environ['NCCL_IB_SL'] = level = 1\n"),
    ("a.sh", f"{OLD}env | grep ^NCCL_ > forwarded\n"),
]


@pytest.mark.parametrize(("name", "text"), UNSAFE)
def test_the_finding_stays_and_the_file_is_untouched(tmp_path, name, text):
    path = tmp_path / name
    path.write_text(text)
    assert len(lint(path, fix=True, torch_version="2.4").findings) == 1
    assert path.read_text() == text


def test_an_unsafe_rewrite_does_not_hold_up_the_others(tmp_path):
    path = tmp_path / "a.sh"
    path.write_text(OLD + UNSAFE[3][1])
    lint(path, fix=True, torch_version="2.4")
    assert path.read_text() == OLD.replace("NCCL", "TORCH_NCCL") + UNSAFE[3][1]


def test_a_python_number_is_written_as_nccl_reads_it(tmp_path):
    path = tmp_path / "a.py"
    path.write_text("os.environ['NCCL_BUFFSIZE'] = 8_388_608\n")
    assert lint(path, fix=True, torch_version="2.4").findings == []
    assert path.read_text() == "os.environ['NCCL_BUFFSIZE'] = \"8388608\"\n"


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.sh", codecs.BOM_UTF8 + OLD.encode()),
        ("a b.sh", OLD.encode()),
        ("a.sh", f"{OLD[:-1]}\rls\r".encode()),
    ],
)
def test_the_patch_applies_to_the_saved_bytes(tmp_path, monkeypatch, name, data):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(data)
    subprocess.run(
        [need_program("git"), "apply", "-p0"], input=examine([name], torch_version="2.4").diff(), check=True
    )
    assert (tmp_path / name).read_bytes() == data.replace(b"NCCL", b"TORCH_NCCL")
