"""Look-alikes of spaces, quotes and hyphens."""

import subprocess

import pytest

from tests.support.lint import assert_as_marked, findings, found

NB, DASH = "\xa0", "\u2013"
BROKEN = "# <- warning launch.syntax"
FILES = {
    "job.sh": "#SBATCH -N 2\nexport NCCL_TIMEOUT=5\nfor r in 1 2; do\n  torchrun --nnodes 2 t.py\ndone",
    "job.py": "import os\nif os:\n    os.environ['NCCL_TIMEOUT'] = '5'",
    "pod.yaml": "env:\n  - name: NCCL_TIMEOUT\n    value: '5'",
    "Dockerfile": "FROM a\nENV NCCL_TIMEOUT=5",
    ".env": "export NCCL_TIMEOUT=5",
}


@pytest.mark.parametrize("name", FILES)
def test_no_break_spaces_hide_no_finding_and_are_one_more(name):
    clean, pasted = found(FILES[name], name), found(FILES[name].replace(" ", NB), name)
    assert ("env.unknown", "warning") in clean
    assert [one for one in pasted if one[0] != "launch.syntax"] == clean
    assert len(pasted) == len(clean) + 1


@pytest.mark.parametrize(
    "script",
    [
        f"export{NB}NCCL_DEBUG=INFO {BROKEN}",
        f"export NCCL_IB_HCA=mlx5{NB}# the fabric {BROKEN}",
        f"#SBATCH{NB}--nodes=2 {BROKEN}\nsrun python t.py",
        f"#SBATCH {DASH}nodes=2 {BROKEN}\nsrun python t.py",
        f"torchrun {DASH}standalone t.py {BROKEN}",
        f"torchrun \\\n{NB}{NB}--nproc-per-node 8 t.py {BROKEN}",
        f"srun bash -c 'torchrun{NB}--standalone t.py' {BROKEN}",
        f"torchrun --standalone t.py --name \u201cfirst run\u201d {BROKEN}",
        f"cd{NB}/src # <- note launch.syntax\ntorchrun t.py",
        f"# from{NB}a \u201cguide\u201d {DASH}as is\nexport NCCL_DEBUG=INFO # 10{NB}MB\ntorchrun t.py",
        f"#SBATCH --nodes=1 # one{NB}node\ntorchrun t.py --name 'first{NB}run' --prompt \"\u201chi\u201d\"",
        f"echo Starting{NB}now {DASH}at last; torchrun t.py --years 2020{DASH}2024 --owner O\u2019Neil",
    ],
)
def test_in_a_script(script):
    assert_as_marked(script)


def test_in_prose_of_other_formats():
    assert (
        found(f'"""\nA{NB}\u201cjob\u201d\n"""\nimport os\nos.environ["NCCL_DEBUG"] = "INFO"', "a.py") == []
    )
    assert found(f"about: a{NB}job\nenv:\n  NCCL_DEBUG: INFO", "a.yaml") == []


def test_it_is_shown_where_it_stands_and_bash_agrees():
    script = f"export{NB}NCCL_DEBUG=INFO\nprintenv NCCL_DEBUG\n"
    (finding,) = findings(script)
    assert (finding.evidence[0].line, finding.evidence[0].column) == (1, 7)
    assert "U+00A0 (no-break space)" in finding.summary
    for text, printed in ((script, ""), (script.replace(NB, " "), "INFO\n")):
        done = subprocess.run(
            ["bash"], input=text.encode(), capture_output=True, env={"PATH": "/usr/bin:/bin"}
        )
        assert done.stdout.decode() == printed
