"""`--setup` in a real bash, with real environment modules, conda and micromamba."""

import json
import os
import subprocess
import sys

import pytest

from ringdoctor.agent.facts import setup as noted
from ringdoctor.connectors.startup import Startup
from tests.support.needs import cached, need

FILES = {
    "good.sh": "export FOUND=yes\n",
    "guarded.sh": "echo welcome >&2\nfalse\nunalias x 2>/dev/null\n[ -f absent ] && . absent\n",
    "broken.sh": "no-such-tool load cuda\nexport FOUND=yes\n",
}


@pytest.fixture
def start(tmp_path):
    """Runs the start-up script with `env` in place of Python, and gives the process and what `env` saw."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    python = tmp_path / "python"
    python.write_text(
        f"#!/bin/sh\nexec {sys.executable} -ISc 'import json, os; print(json.dumps({{**os.environ}}))'\n"
    )
    python.chmod(0o755)

    def run(setup, given=None, **variables):
        script = Startup(given or {}, setup, str(python), str(tmp_path)).script()
        env = {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), **variables}
        controller, held = os.pipe()
        try:
            done = subprocess.run(
                ["/bin/sh", "-c", script], stdin=controller, capture_output=True, text=True, env=env,
                start_new_session=True, timeout=120,
            )  # fmt: skip
        finally:
            os.close(controller)
            os.close(held)
        return done, json.loads(done.stdout or "{}")

    return run


def first_failure(seen):
    failure = noted.failures(seen)[0]
    return failure["command"], failure["said"]


@pytest.mark.parametrize(
    ("setup", "command", "words"),
    [
        ("no-such-tool load cuda/13; . good.sh", "no-such-tool load cuda/13", "command not found"),
        ("echo chatter; source venv/bin/activate; true", "source venv/bin/activate", "No such file"),
        ('eval "$(no-such-tool hook)"; . good.sh', "no-such-tool hook", "command not found"),
        ("export A=$(cat absent)", "cat absent", "No such file"),
        ("cd absent && . good.sh; true", "cd absent", "No such file"),
        ("true &&\n  cd absent &&\n  . good.sh", "cd absent", "No such file"),
        ("source broken.sh", "no-such-tool load cuda", "command not found"),
        ("load() { echo no cuda >&2; return 3; }; load cuda; true", "load cuda", "no cuda"),
        ("set -u; test -d absent", "test -d absent", ""),
        ("if then", "--setup", "syntax error"),
    ],
)
def test_a_failed_command_is_noted_with_its_words(start, setup, command, words):
    _, seen = start(setup)
    failed, said = first_failure(seen)
    assert (failed, words in said, "chatter" in said) == (command, True, False)


@pytest.mark.parametrize(
    "setup",
    [
        ". good.sh; [ -f absent ] && . absent",
        "[ -f absent ] && . absent; . good.sh",
        "no-such-tool || true; . good.sh",
        "cd absent && true || true; . good.sh",
        'eval "$(no-such-tool hook)" || true; . good.sh',
        "echo 'error: only words' >&2; . good.sh # a comment",
        "if no-such-tool && true; then :; fi; . good.sh",
        "command -v no-such-tool && no-such-tool; . good.sh",
        "for f in a b; do [ -r $f ] && . $f; done; . good.sh",
        ". good.sh; source guarded.sh",
        "export A=$(grep absent good.sh); . good.sh",
        "load() { false; true; }; load; . good.sh",
        "set -euo pipefail; IFS=:; . good.sh",
        "sleep 0 & wait $!; mkdir made && cd $_ && . ../good.sh",
    ],
)
def test_guards_and_chatter_are_no_failure(start, setup):
    _, seen = start(setup)
    assert (noted.failures(seen), seen["FOUND"]) == ([], "yes")


@pytest.mark.parametrize("setup", ["set -e; cd absent; true", "echo absent: no data >&2; exit 1"])
def test_a_setup_that_exits_says_why(start, setup):
    done, seen = start(setup)
    last = [line for line in done.stderr.splitlines() if line.startswith("--setup failed with status 1")]
    assert (seen, len(last), "absent: " in last[0]) == ({}, 1, True)


def test_without_a_temporary_folder_the_last_status_still_counts(start):
    assert start(". good.sh", TMPDIR="/absent")[1]["FOUND"] == "yes"
    assert "--setup failed with status 1" in start("cd absent", TMPDIR="/absent")[0].stderr


def test_the_file_that_bash_env_names_is_read(start, tmp_path):
    assert start(None, BASH_ENV=str(tmp_path / "good.sh"))[1]["FOUND"] == "yes"
    assert "FOUND" not in start(None)[1]


def test_environment_modules(start, tmp_path):
    need(os.path.exists("/etc/profile.d/modules.sh"), "environment-modules is not installed")
    (tmp_path / "modules/cuda").mkdir(parents=True)
    (tmp_path / "modules/cuda/12").write_text("#%Module\nsetenv CUDA_HOME /opt/cuda-12\n")
    _, seen = start("module use modules; module purge; module load cuda/12; . good.sh")
    assert (noted.failures(seen), seen["CUDA_HOME"]) == ([], "/opt/cuda-12")
    for then in (";", " &&"):
        command, said = first_failure(start(f"module use modules; module load cuda/13{then} . good.sh")[1])
        assert (command, "Unable to locate a modulefile for 'cuda/13'" in said) == (
            "module load cuda/13",
            True,
        )


@pytest.mark.slow
@pytest.mark.parametrize(("tool", "variable"), [("conda", "CONDA_EXE"), ("micromamba", "MAMBA_EXE")])
def test_conda_and_micromamba(start, tmp_path, monkeypatch, tool, variable):
    program = cached("conda") / "bin" / tool
    need(program.exists(), f"{tool} is not installed; scripts/setup-slow installs it")
    train = tmp_path / "train"
    (train / "conda-meta").mkdir(parents=True)
    (train / "conda-meta/history").touch()
    named, activate = {variable: str(program)}, f"{tool} activate {train}"
    monkeypatch.delenv(variable, raising=False)
    assert "command not found" in first_failure(start(activate)[1])[1]

    ways = [start(activate, **named), start(activate, named)]
    if tool == "conda":
        ways.append(start(f"export CONDA_EXE={program}; {activate}"))
    monkeypatch.setenv(variable, str(program))
    for _, seen in [*ways, start(activate)]:
        assert (noted.failures(seen), seen["CONDA_PREFIX"]) == ([], str(train))
    command, said = first_failure(start(f"{tool} activate absent; true")[1])
    assert (command, "absent" in said) == (f"{tool} activate absent", True)
