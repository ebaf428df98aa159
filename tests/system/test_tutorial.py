"""The tutorial's commands print what the page says, in the lab that `python -m ringdoctor.lab` keeps open."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import ROOT, need_module, need_program

OPEN_LAB = [sys.executable, "-m", "ringdoctor.lab"]
NEXT_STEP = "-- next step --"


def in_lab(*command, **options):
    return subprocess.run([*OPEN_LAB, *command], text=True, capture_output=True, timeout=500, **options)


def steps():
    """Each block of commands, with the output that the page shows after it, or nothing."""
    page = (ROOT / "docs/tutorial.md").read_text()
    return re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", page, re.DOTALL)


def as_pattern(shown):
    """The lines in order, with any text between them and for `...`, and however they are wrapped."""
    pieces = [piece.split() for piece in re.split(r"\n|\.\.\.", shown)]
    return ".*?".join(r"\s+".join(map(re.escape, words)) for words in pieces if words)


@pytest.mark.slow
@pytest.mark.timeout(520)
@pytest.mark.usefixtures("lab")
def test_pasting_the_tutorial_prints_what_it_shows():
    need_module("torch")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    (install, _), (opening, _), *pasted = steps()
    assert "pip install" in install
    script = f"echo '{NEXT_STEP}'\n".join(commands for commands, _ in pasted)
    done = subprocess.run(
        opening,
        shell=True,
        input=f"exec 2>&1\n{script}",
        env={**os.environ, "PATH": path, "SHELL": need_program("bash")},
        cwd=ROOT,
        text=True,
        capture_output=True,
        timeout=500,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for (commands, shown), printed in zip(pasted, done.stdout.split(NEXT_STEP), strict=True):
        assert re.search(as_pattern(shown), printed, re.DOTALL), f"{commands}\n{printed}"


@pytest.mark.usefixtures("lab")
def test_the_lab_ends_with_its_command_and_hides_the_callers_cluster():
    script = '"$LAB" node02 uname -n; echo "${NCCL_SOCKET_IFNAME-unset}"; echo "$LAB"; exit 3'
    done = in_lab("sh", "-c", script, env={**os.environ, "NCCL_SOCKET_IFNAME": "ib0"})
    name, interface, entry = done.stdout.splitlines()
    assert (done.returncode, name, interface) == (3, "node02", "unset")
    assert not Path(entry).parent.exists()


@pytest.mark.usefixtures("lab")
def test_a_command_that_does_not_exist_is_named():
    done = in_lab("no-such-command")
    assert done.returncode == 2
    assert "no-such-command" in done.stderr
    assert "Traceback" not in done.stderr
