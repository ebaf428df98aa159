"""A launch file together with the script that it starts: each mistake beside its healthy twin."""

import os
import subprocess
import sys

import pytest

from ringdoctor.api.lint import lint
from tests.support.lint import twin
from tests.support.needs import need_program

JOB = "#!/bin/bash\n#SBATCH --nodes=1\n#SBATCH --gres=gpu:4\n"
READS = 'import os\nprint(os.environ.get("STAGE"))\n'
LIGHTNING = "import lightning as L\nL.Trainer(devices=-1).fit(model)\n"
PARSER = "import argparse\nparser = argparse.ArgumentParser()\nargs = parser.parse_args()\n"
TASK_AS_RANK = 'import os\ndist.init_process_group(rank=int(os.environ["SLURM_PROCID"]))\n'
OLD = "python -m torch.distributed.launch --nproc_per_node 2"

UNEXPORTED = [
    ("«|export »STAGE=2\npython t.py", "t.py", READS),
    ("«|export »STAGE=2\nbash t.sh", "t.sh", "echo $STAGE\n"),
    ("«|export »STAGE=2\nbash t.sh", "t.sh", "STAGE=${STAGE:-1}\necho $STAGE\n"),
]
OTHERS = [
    (f"{JOB}#SBATCH --ntasks-per-node=«1|4»\nsrun python t.py", "t.py", LIGHTNING, "launch.shape"),
    (f"{JOB}«#SBATCH --ntasks=1|»\npython t.py", "t.py", LIGHTNING, "launch.shape"),
    (
        f"{JOB}#SBATCH --ntasks-per-node=«4|1»\nsrun t.sh",
        "t.sh",
        "torchrun --nproc-per-node 4 t.py",
        "launch.shape",
    ),
    ("#!/bin/bash\n#SBATCH -N 2\n«|srun »bash t.sh", "t.sh", "python t.py", "launch.missing-srun"),
    (f"{JOB}#SBATCH --ntasks-per-node=«1|4»\nsrun python t.py", "t.py", TASK_AS_RANK, "launch.shape"),
    (f"{JOB}«srun|bash» t.sh", "t.sh", "srun python t.py", "launch.shape"),
    (f"{OLD} «|--use_env »t.py", "t.py", PARSER, "launch.option"),
    ("#PBS -l select=1\n«|cd $PBS_O_WORKDIR»\npython t.py", "t.py", "", "launch.option"),
]


def ids(folder, job, name, script):
    (folder / "job.sh").write_text(job)
    (folder / name).write_text(script + "\n")
    return [(one.severity, one.id) for one in lint(folder / "job.sh").findings]


@pytest.mark.parametrize(
    ("job", "name", "script", "cause"), [*((*case, "env.not-forwarded") for case in UNEXPORTED), *OTHERS]
)
def test_the_mistake_is_noted_and_its_twin_is_clean(tmp_path, job, name, script, cause):
    assert ids(tmp_path, twin(job, 0), name, script) == [("note", cause)]
    assert ids(tmp_path, twin(job, 1), name, script) == []


@pytest.mark.parametrize(("job", "name", "script"), UNEXPORTED)
def test_only_the_exported_variable_reaches_the_real_script(tmp_path, job, name, script):
    (tmp_path / name).write_text(script)
    (tmp_path / "python").symlink_to(sys.executable)
    env = {"PATH": f"{tmp_path}:{os.defpath}"}
    wrong, right = (
        subprocess.check_output(
            [need_program("bash"), "-c", twin(job, side)], env=env, cwd=tmp_path, text=True
        )
        for side in (0, 1)
    )
    assert (wrong != "2\n", right) == (True, "2\n")


@pytest.mark.parametrize(
    ("job", "name", "script"),
    [
        ("STAGE=2\npython t.py --stage $STAGE", "t.py", READS),
        ("STAGE=2\nbash t.sh\npython u.py $STAGE", "t.sh", "STAGE=1\necho $STAGE"),
        ("WORLD_SIZE=2\ntorchrun t.py", "t.py", 'import os\nos.environ["WORLD_SIZE"]'),
        (f"{JOB}#SBATCH --ntasks=1\nsrun python t.py --devices 1", "t.py", LIGHTNING),
        (f"{JOB}#SBATCH --ntasks=1\nunset SLURM_NTASKS\npython t.py", "t.py", LIGHTNING),
        (f"{JOB}#SBATCH --ntasks=1\nsrun python t.py", "t.py", f"{TASK_AS_RANK}mp.spawn(main)"),
        ("#!/bin/bash\n#SBATCH -N 2\nbash t.sh", "t.sh", "srun python t.py"),
        (f"{OLD} t.py", "t.py", PARSER.replace("args =", "add_options(parser)\nargs =")),
        (f"{OLD} t.py", "t.py", PARSER.replace("parse_args", "parse_known_args")),
        ("python t.py", "t.py", 'import os\nos.environ["NCCL_SOCKET_IFNAM"] = "a"'),
    ],
)
def test_look_alikes_get_no_finding(tmp_path, job, name, script):
    assert ids(tmp_path, job + "\n", name, script) == []


def test_a_name_that_the_started_script_reads_is_only_a_note(tmp_path):
    job = "export NCCL_TIMEOUT=60\ntorchrun t.py\n"
    assert ids(tmp_path, job, "t.py", "import os") == [("warning", "env.unknown")]
    assert ids(tmp_path, job, "t.py", 'import os\nos.getenv("NCCL_TIMEOUT")') == [("note", "env.unknown")]


def test_a_script_outside_the_folder_is_not_read(tmp_path):
    (tmp_path / "t.py").write_text(READS)
    (folder := tmp_path / "job").mkdir()
    assert ids(folder, "STAGE=2\npython ../t.py\n", "other.py", "") == []


@pytest.mark.parametrize(
    ("written", "is_read"),
    [
        ("jobs/env.sh", True),
        ("$PROJECT/jobs/env.sh", True),
        ("/home/me/project/jobs/env.sh", True),
        ("${PROJECT:-/srv}/jobs/site/env.sh", False),
        ("$PROJECT/site/limits.sh", True),
        ("$PROJECT/env.sh", False),
        ("other/env.sh", False),
        ("$PROJECT/site/../../outside.sh", False),
    ],
)
def test_a_file_is_found_by_the_end_of_its_path_and_only_within_the_folder(tmp_path, written, is_read):
    (tmp_path / "jobs/site").mkdir(parents=True)
    for name in ("jobs/env.sh", "jobs/site/limits.sh", "outside.sh"):
        (tmp_path / name).write_text("export NCCL_SOCKET_IFNAME='eth*'\n")
    job = f"source {written}\ntorchrun t.py\n"
    assert ids(tmp_path / "jobs", job, "t.py", "") == [("warning", "env.bad-value")] * is_read
