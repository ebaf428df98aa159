"""The command: output, rewrites, folders and bad input."""

import codecs
import os
import shlex
import subprocess
import sys
import textwrap

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ringdoctor import InputError
from ringdoctor.api.lint import lint
from ringdoctor.lint.files import may_launch
from ringdoctor.lint.limits import Refused
from tests.support.cli import report_of, ringdoctor
from tests.support.lint import findings, found
from tests.support.needs import ROOT, need_program
from tests.unit.lint.test_formats import FILES
from tests.unit.lint.test_launch import BODIES, HEADER

BAD = "#!/bin/bash\n#SBATCH -N 2\nexport NCCL_TIMEOUT=5\ntorchrun --nnodes 2 train.py\n"
OLD = "#!/bin/sh\n\texport  NCCL_ASYNC_ERROR_HANDLING=1 # caf\u00e9\nexport NCCL_TIMEOUT=5"


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def test_text_shows_the_place_the_line_and_the_fix(tmp_path):
    write(tmp_path, "job.sh", BAD)
    done = ringdoctor("lint", "job.sh", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout.splitlines()[:4] == [
        "job.sh:3:8: warning env.unknown Neither NCCL nor PyTorch reads NCCL_TIMEOUT, so it has no effect.",
        "  3 | export NCCL_TIMEOUT=5",
        "    |        ^^^^^^^^^^^^",
        "  fix: Unless your own code reads it, pass timeout=timedelta(...) to init_process_group instead.",
    ]
    assert done.stdout.endswith("faulty: 1 error, 1 warning. Checked 1 launch file.\n")


def test_json_from_standard_input_has_the_worst_first():
    report = report_of(ringdoctor("lint", "-", "--format", "json", input=BAD))
    places = [(f["id"], f["evidence"][0]["file"], f["evidence"][0]["line"]) for f in report["findings"]]
    assert places == [("launch.missing-srun", "<stdin>", 4), ("env.unknown", "<stdin>", 3)]


def test_github_annotations_keep_a_name_as_text(tmp_path):
    write(tmp_path, "a,b\n::c.sh", BAD)
    done = ringdoctor("lint", ".", "--format", "github", "--ignore", "launch", "--strict", cwd=tmp_path)
    [line] = done.stdout.splitlines()
    assert line.startswith("::warning file=a%2Cb%0A%3A%3Ac.sh,line=3,col=8,title=env.unknown::Neither")
    assert done.returncode == 1


def test_evidence_holds_no_secret_and_no_escape():
    [finding] = findings("HF_TOKEN=hf_abc NCCL_TIMEOUT=5 python t.py --api-key s3cret # \x1b[2J")
    assert finding.evidence[0].text == "HF_TOKEN=****** NCCL_TIMEOUT=5 python t.py --api-key ****** # ****"


def test_the_diff_is_a_patch_that_does_what_fix_does(tmp_path):
    path = write(tmp_path, "job.sh", OLD)
    done = ringdoctor("lint", "--diff", "--torch-version=2.4", "job.sh", cwd=tmp_path)
    assert (done.returncode, path.read_text()) == (1, OLD)
    apply = [need_program("git"), "apply", "-p0"]
    subprocess.run(apply, input=done.stdout, text=True, cwd=tmp_path, check=True)
    assert path.read_text() == OLD.replace("NCCL_ASYNC", "TORCH_NCCL_ASYNC")


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.encode("latin-1"),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n", 1).encode(),
        lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    ],
)
def test_fix_leaves_every_other_byte_the_mode_and_links(tmp_path, saved):
    path = write(tmp_path, "job.sh", saved(OLD))
    path.chmod(0o750)
    (link := tmp_path / "link.sh").symlink_to(path)
    report = lint(link, fix=True, torch_version="2.4", ignore=["launch"])
    assert [finding.id for finding in report.findings] == ["env.unknown"]
    assert path.read_bytes() == saved(OLD.replace("NCCL_ASYNC", "TORCH_NCCL_ASYNC"))
    assert (path.stat().st_mode & 0o777, link.is_symlink()) == (0o750, True)
    assert sorted(os.listdir(tmp_path)) == ["job.sh", "link.sh"]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.sh", 'srun bash -c "torchrun --node_rank $SLURM_NODEID t.py"', ("$", "\\$")),
        ("a.py", "os.environ['NCCL_IB_SL'] = 1", ("= 1", '= "1"')),
        ("a.yaml", "runtime_env: {env_vars: {NCCL_IB_SL: 1}}", (": 1", ': "1"')),
        ("nccl.conf", 'export NCCL_IB_HCA="mlx5"', ('export NCCL_IB_HCA="mlx5"', "NCCL_IB_HCA=mlx5")),
        ("a.sh", 'srun torchrun --node_rank "$SLURM_NODEID" t.py', None),
        ("a.sh", "srun bash -c \"torchrun --node_rank '$SLURM_NODEID' t.py\"", None),
        ("a.sh", 'cmd="torchrun --node_rank $SLURM_NODEID"\nsrun bash -c "$cmd"', None),
        ("a.sh", "export NCCL_SOCKET_IFNAM=eth0 NCCL_LL_THRESHOLD=0", None),
        ("a.sh", "export NCCL_BLOCKING_WAIT=0 TORCH_NCCL_BLOCKING_WAIT=1", None),
        ("a.sh", "export NCCL_BLOCKING_WAIT=0\nmpirun -x NCCL_BLOCKING_WAIT python t.py", None),
        ("a.sh", "export NCCL_BLOCKING_WAIT=0\nset -u\necho $NCCL_BLOCKING_WAIT", None),
        ("a.sh", "export NCCL_BLOCKING_WAIT=0 # ringdoctor: ignore", None),
    ],
)
def test_only_safe_rewrites_are_made(tmp_path, name, before, after):
    path = write(tmp_path, name, before)
    lint(path, fix=True, torch_version="2.4")
    assert path.read_text() == (before.replace(*after) if after else before)


def test_a_refusal_changes_no_file(tmp_path):
    path = write(tmp_path, "job.sh", OLD)
    with pytest.raises(InputError, match=r"missing\.sh cannot be read"):
        lint(path, tmp_path / "missing.sh", fix=True, torch_version="2.4")
    path.chmod(0o444)
    with pytest.raises(InputError, match="not a writable file"):
        lint(path, fix=True, torch_version="2.4")
    assert path.read_text() == OLD


def test_a_folder_is_searched_for_launch_files_only(tmp_path):
    for name in ("a/submit", "b.slurm", "empty/.git/c.sh", "venv/d.sh"):
        write(tmp_path, name, BAD)
    write(tmp_path, "venv/pyvenv.cfg", "")
    write(tmp_path, "notes.md", "export NCCL_TIMEOUT=5")
    write(tmp_path, "unrelated.yaml", "a: [")
    write(tmp_path, "huge.yaml", " " * 2**21)
    os.mkfifo(tmp_path / "pipe.sh")
    report = lint(tmp_path, tmp_path / "b.slurm", ignore=["launch"])
    assert [f.evidence[0].file for f in report.findings] == [f"{tmp_path}/b.slurm", f"{tmp_path}/a/submit"]
    assert [item.why for item in report.not_checked] == ["it is larger than 1 MiB"]
    assert lint(tmp_path / "empty").verdict == "unknown"


def test_the_hook_passes_over_what_is_not_a_launch_file(tmp_path):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    others = {"huge.yaml": " " * 2**21, "windows.sh": "ls\r\n", "README.md": "export NCCL_TIMEOUT=5"}
    files = [write(tmp_path, *other) for other in others.items()]
    command = hook["entry"].split()[1:]
    assert ringdoctor(*command, *files).returncode == 0
    assert ringdoctor(*command, *files, write(tmp_path, "job.sh", OLD)).returncode == 1


@pytest.mark.parametrize("name", ["compose.yaml", "late.py", "Dockerfile", "job.sh"])
def test_a_file_as_people_save_it_reads_the_same(name):
    text = textwrap.dedent(FILES.get(name, BAD)).lstrip()
    clean = findings(text.encode(), name)
    assert clean
    for data in (codecs.BOM_UTF8 + text.encode(), text.encode("utf-16"), text.rstrip().encode()):
        assert findings(data, name) == clean
    windows = findings(text.replace("\n", "\r\n").encode(), name)
    assert [f for f in windows if f.id != "launch.line-endings"] == clean
    assert len(windows) - len(clean) == (name == "job.sh")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("name", "content", "why"),
    [
        ("big.sh", "#" * (2**20 + 1), "larger than 1 MiB"),
        ("dense.sh", "${" * 500_000, "120,000 words"),
        ("dense.py", "a=1;" * 250_000, "120,000 words"),
        ("names.env", "".join(f"NCCL_X{n}=1\n" for n in range(201)), "200 unknown"),
        ("broken.yaml", "- a\n" * 20_000 + "- a: b: c\n" * 20, "expands"),
        ("open.sh", "a=$(cat <<END)\n" * 5000, "expands"),
        ("names.sh", "# NCCL_DEBUG\n" * 10_001, "10,000 times"),
        ("bomb.yaml", ALIASES, "aliases"),
        ("deep.yaml", "- " * 100_000, "nested"),
        ("deep.sh", "( " * 5000 + "a" + " )" * 5000, "nested"),
        ("loop.sh", "a='eval $a'\neval $a", "nested"),
        ("wide.sh", "a=" + "x" * 60_000 + "\n" + "b=$a\n" * 1000, "expands"),
        ("binary", "\x7fELF\0\0\x01\x01\x01", "not a text file"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_what_is_past_a_limit_is_refused(name, content, why):
    with pytest.raises(Refused, match=why):
        found(content.encode(), name)


def test_comments_count_little_towards_the_limits():
    assert found("# a b c d e f g h i j k l m n\n" * 30_000 + "export NCCL_TIMEOUT=5") == [
        ("env.unknown", "warning")
    ]


def test_a_shell_script_is_linted_without_loading_yaml(tmp_path):
    program = (
        "import sys; from ringdoctor.api.lint import lint; lint(sys.argv[1]); print('yaml' in sys.modules)"
    )
    command = [sys.executable, "-c", program, write(tmp_path, "job.sh", BAD)]
    assert subprocess.check_output(command, text=True) == "False\n"


def test_bad_usage_exits_with_2(tmp_path):
    done = ringdoctor("lint", write(tmp_path, "bomb.yaml", ALIASES))
    assert (done.returncode, done.stdout) == (2, "")
    with pytest.raises(InputError, match="not a version of NCCL"):
        lint(tmp_path, nccl_version="latest")


def test_nothing_is_executed(tmp_path):
    proof = tmp_path / "ran"
    write(tmp_path, "a.sh", f"export NCCL_DEBUG=$(touch {proof})`touch {proof}`\neval 'touch {proof}'")
    write(tmp_path, "broken.sh", f"touch {proof}\nif srun $(touch {proof}); then")
    write(tmp_path, "a.py", f"import os\nos.environ['NCCL_DEBUG'] = open('{proof}', 'w').name")
    write(tmp_path, "a.yaml", f"NCCL_DEBUG: !!python/object/apply:os.mkdir ['{proof}']")
    assert lint(tmp_path).details == ["Checked 3 launch files."]
    assert not proof.exists()


SAMPLES = [*FILES.items(), *(("job.sh", HEADER + body) for body in BODIES)]
NOISE = st.text("\"'`$\\{}()[]<>|&;#=: \t\n\r*-\u00e9", max_size=6)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(SAMPLES), st.integers(0, 900), st.integers(0, 30), NOISE)
def test_a_damaged_file_is_still_read(sample, at, length, noise):
    name, text = sample
    at %= len(text)
    damaged = (text[:at] + noise + text[at + length :]).encode()
    for finding in findings(damaged, name):
        assert 1 <= finding.evidence[0].line <= len(damaged.splitlines()) + 1


def test_the_projects_own_examples_are_clean():
    examples = [path for path in (ROOT / "examples").rglob("*") if path.is_file() and may_launch(str(path))]
    assert lint(*examples).findings == []
    report = lint(*(path for path in examples if path.name != "node-check.sh"))  # which launches no job
    assert (report.verdict, report.findings) == ("healthy", [])


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--nodes 4 --gres gpu:h100:8 --signal USR1@120 --env NCCL_DEBUG=INFO -- train.py --rank 3",
        "--setup 'module load cuda; conda activate train' --srun-args=--container-image=a.sqsh -- train.py",
        "--nodes 1 --gpus-per-node 2 --exec -- torchrun --nproc-per-node 2 train.py",
    ],
)
def test_what_sbatch_prints_is_clean(options):
    script = ringdoctor("sbatch", *shlex.split(options)).stdout
    assert "#SBATCH --nodes=" in script
    assert found(script) == []
