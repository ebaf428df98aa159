"""Slips of the shell, of variables and of manifests: each beside its healthy twin, and judged by bash."""

import os
import re
import subprocess

import pytest

from ringdoctor.lint.limits import Refused
from tests.support.lint import found
from tests.support.needs import need_program
from tests.support.slips import IN_BASH, OTHERS, sides


@pytest.mark.parametrize(("text", "expected"), IN_BASH + OTHERS)
def test_the_slip_is_found_and_its_twin_is_clean(text, expected):
    name = "job.yaml" if re.match(r"\w+: ", text) else "job.sh"
    wrong, right = sides(text)
    assert set(found(wrong, name)) == {tuple(expected.split()[::-1])}
    assert found(right, name) == []


@pytest.mark.parametrize("text", [text for text, _ in IN_BASH])
def test_bash_takes_the_slip_otherwise_than_its_twin(tmp_path, text):
    (python := tmp_path / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\nenv | sort\n')
    python.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "HOME": "/h", "PYTHONPATH": "p"}
    wrong, right = (
        subprocess.run(
            [need_program("bash"), "-c", script, "job.sh", "a", "b"],
            env=env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        for script in sides(text)
    )
    assert right.stderr == ""
    assert wrong.stdout != right.stdout


def test_export_in_a_dockerfile():
    assert found("FROM a\nENV export NCCL_DEBUG=INFO\n", "Dockerfile") == [("launch.syntax", "warning")]
    assert found("FROM a\nENV NCCL_DEBUG=INFO\n", "Dockerfile") == []


def test_thousands_of_syntax_errors_are_refused_and_as_many_commands_are_not():
    with pytest.raises(Refused, match="too many syntax errors"):
        found("a) " * 30_000)
    assert found("true\n" * 10_000) == []


def test_a_misspelt_key_is_found_in_a_file_that_is_indented_with_tabs():
    assert ("launch.option", "warning") in found("run: a\nresources:\n\taccelerator: A100\n", "task.yaml")


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        ("«export|ENV» NCCL_DEBUG=INFO", "warning"),
        ("RUN make «|\\»\n  && make install", "warning"),
        ("RUN pip install «torch>=2.1|'torch>=2.1'»", "warning"),
        ("ENV LD_LIBRARY_PATH=/lib:«|$»LD_LIBRARY_PATH", "warning"),
        ("RUN if true; then \\\n  make«|;» \\\n  fi", "note"),
    ],
)
def test_a_line_that_docker_or_its_shell_refuses(text, severity):
    wrong, right = sides(f"FROM a\n{text}")
    assert found(wrong, "Dockerfile") == [("launch.syntax", severity)]
    assert found(right, "Dockerfile") == []


@pytest.mark.parametrize(
    ("above", "below", "is_reached"),
    [
        ("exit 0", "", False),
        ("true\nexit 0 # done", "", False),
        ("(\ncd .\nexit 0\n)", "", True),
        ("{\nexit 0\n} | cat", "", True),
        ("{\nexit 0\n} &", "", True),
        ("exit 0 &", "", True),
        ("A=$(\nexit 0\n)", "", True),
        ("finish() {\nexit 0\n}", "finish", True),
    ],
)
def test_an_error_below_an_exit_stays_one_if_bash_gets_there(above, below, is_reached):
    script = f"{above}\ntorchrun --nnodes 2 --node-rank 2 --master-addr h t.py\n{below}\n"
    stand_in = "torchrun() { echo reached; }\n"
    ran = subprocess.run([need_program("bash"), "-c", stand_in + script], capture_output=True, text=True)
    assert ("reached" in ran.stdout) == is_reached
    assert ("launch.shape", "error" if is_reached else "note") in found(script)


def test_an_env_that_expands_what_it_sets():
    wrong, right = sides("FROM a\nENV MPI=/opt/mpi« \\\n  |\nENV »PATH=$MPI/bin:$PATH")
    assert (found(wrong, "Dockerfile"), found(right, "Dockerfile")) == ([("launch.unset", "note")], [])
