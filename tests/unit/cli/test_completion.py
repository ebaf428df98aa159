"""Tab completion, in the real shells."""

import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import need_program

CASES = [
    ("ringdoctor expl", "explain"),
    ("ringdoctor check --require-r", "--require-rdma"),
    ("ringdoctor check --collective to", "torch"),
    ("ringdoctor lint --ignore socket.bl", "socket.blocked"),
    ("ringdoctor explain trai", "training.log"),
]
INTERACTIVE = {
    "bash": (["--norc", "-i"], 'eval "$(ringdoctor completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload compinit; compinit -u -D; eval "$(ringdoctor completion zsh)"'),
}


@pytest.fixture
def home(tmp_path):
    (tmp_path / "training.log").touch()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return {"cwd": tmp_path, "env": {"PATH": path, "HOME": str(tmp_path), "TERM": "xterm", "LANG": "C.UTF-8"}}


def wait_for(terminal, pattern):
    seen = b""
    while not re.search(pattern.encode(), seen):
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096)
    return seen.decode()


@pytest.mark.parametrize("shell", INTERACTIVE)
def test_tab_completes(shell, home):
    arguments, setup = INTERACTIVE[shell]
    command = [need_program("setsid"), "--ctty", need_program(shell), *arguments]
    terminal, inner = pty.openpty()
    with subprocess.Popen(command, stdin=inner, stdout=inner, stderr=inner, **home) as process:
        try:
            os.write(terminal, f"{setup}; PS1=ready$((6*7))\n".encode())
            wait_for(terminal, "ready42")
            for typed, word in CASES:
                # Ctrl-A goes to the start of the line, so that the completed line is printed and not run.
                os.write(terminal, f"{typed}\t\x01printf '<%s>' \n".encode())
                assert f"<{word}>" in wait_for(terminal, r"(?s)<ringdoctor>.*ready42")
        finally:
            process.kill()
            os.close(terminal)
            os.close(inner)


def test_fish_completes(home):
    script = ["ringdoctor completion fish | source", *(f"complete -C '{typed}'" for typed, _ in CASES)]
    done = subprocess.run([need_program("fish"), "-N", "-c", "\n".join(script)], capture_output=True, **home)
    offered = [line.partition("\t")[0] for line in done.stdout.decode().splitlines()]
    assert offered == [word for _, word in CASES], done.stderr
