"""What lint prints of a file, and how far it follows one that grows."""

import subprocess
import tracemalloc

import pytest

from ringdoctor.api.lint import examine
from ringdoctor.lint.limits import Refused
from tests.support.cli import ringdoctor
from tests.support.lint import findings
from tests.support.needs import need_program

OLD = "export NCCL_ASYNC_ERROR_HANDLING=1"
LEAKS = [
    ("job.sh", "NCCL_TIMEOUT=5 DB_PASS=hunter2 GH_PAT='a hunter2' ANY=hunter2 python t.py"),
    ("job.sh", "export NCCL_TIMEOUT=5; wandb login hunter2; mysql -phunter2 # or hunter2=="),
    ("job.sh", "NCCL_TIMEOUT=5 python t.py --db postgres://me:a/hunter2@db/x?sig=hunter2 --pin hunter2"),
    ("job.sh", "MINE=hunter2\nexport NCCL_LICENCE=$MINE"),
    ("job.sh", "export NCCL_LICENCE=hunter2"),
    ("job.sh", "export NCCL_DEBUG=INFO MINE=\u201chunter2\u201d"),
    ("job.sh", "export NCCL_IB_HCA=mlx5\nsrun --export=MINE=hunter2 torchrun t.py"),
    ("job.sh", f"MINE={'hunter2' * 200} NCCL_TIMEOUT=5 OTHER={'hunter2' * 200} python t.py"),
    ("t.py", "import os\nos.environ.update({'NCCL_TIMEOUT': '5', 'MINE': 'hunter2'})"),
    ("Dockerfile", "FROM x\nENV NCCL_TIMEOUT=5 MINE=hunter2"),
    ("compose.yaml", "services:\n  a:\n    environment: {NCCL_TIMEOUT: '5', MINE: hunter2}"),
]


@pytest.mark.parametrize(("name", "text"), LEAKS, ids=range(len(LEAKS)))
def test_no_finding_holds_another_value(name, text):
    found = findings(text, name)
    assert found
    assert "hunter2" not in repr(found)


@pytest.mark.parametrize(
    "line",
    [
        'export NCCL_SOCKET_IFNAME="^docker0,virbr0"',
        "export NCCL_IB_HCA==ib0:1,ib1:1",
        "export NCCL_NET=Socket",
        "torchrun --nnodes 2 --node_rank=2 --master_addr $HEAD train.py",
    ],
)
def test_what_a_finding_is_about_stays(line):
    assert findings(line)[0].evidence[0].text == line


@pytest.mark.parametrize("other", ["DB_PASS=hunter2", "echo '\x1b]0;hunter2\x07'", "echo '\x9b2Jhunter2'"])
def test_a_patch_applies_without_the_lines_that_are_unfit_to_print(tmp_path, other):
    files = {"beside\x1b[2J.sh": f"{other}\n{OLD}\ntrue\n", "same.sh": f"{OLD}; {other}\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = ringdoctor("lint", "--diff", "--torch-version=2.4", ".", cwd=tmp_path)
    assert "hunter2" not in done.stdout
    assert done.stdout.replace("\n", "").isprintable()
    assert (done.returncode, "leaves out same.sh:1" in done.stderr) == (1, True)
    apply = [need_program("git"), "apply", "-p0", "--unidiff-zero"]
    subprocess.run(apply, input=done.stdout, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "beside\x1b[2J.sh").read_text() == f"{other}\n{OLD.replace(' ', ' TORCH_')}\ntrue\n"


def test_the_diff_for_a_terminal_is_masked(tmp_path):
    (tmp_path / "job.sh").write_text(f"wandb login hunter2\n{OLD} MINE=hunter2\n")
    assert examine([tmp_path], torch_version="2.4").preview().splitlines()[3:] == [
        " wandb login *******",
        f"-{OLD} MINE=*******",
        "+export TORCH_NCCL_ASYNC_ERROR_HANDLING=1 MINE=*******",
    ]


LONG = "a='x;x;x;x;'\n" + "a=$a$a\n" * 12


@pytest.mark.parametrize(
    "script", ['a="eval \\$a \\$a"; eval $a', "a='eval $a$a$a$a'; eval $a", LONG + "eval " + "$a" * 20]
)
def test_an_expansion_that_grows_is_refused_while_it_is_small(script):
    tracemalloc.start()
    try:
        with pytest.raises(Refused, match="expands to more than"):
            findings(script)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
