"""A job's output on a real terminal, as a terminal emulator draws it."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios

import pyte

from tests.support.cli import COMMAND, ringdoctor
from tests.support.jobs import write
from tests.support.labs import target

COLUMNS = 60
BARS = """
import os, sys, time
from tqdm import tqdm
for epoch in tqdm(range(2), "epoch", mininterval=0, ncols=100):
    for step in tqdm(range(20), "step", mininterval=0, ncols=100, leave=False):
        time.sleep(0.005)
print("saved")
sys.stderr.write("\\rwaiting 1\\rwaiting 2")
while not os.path.exists("seen"):
    time.sleep(0.02)
"""


def test_bars_stay_on_one_line_and_the_files_hold_every_byte(lab, pair, tmp_path):
    screen = pyte.Screen(COLUMNS, 200)
    emulator, (ours, theirs) = pyte.ByteStream(screen), pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 200, COLUMNS, 0, 0))
    argv = [*COMMAND, "run", *target(lab), "--run-dir=logs", "--exec", sys.executable, write(tmp_path, BARS)]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, cwd=tmp_path) as run:
        os.close(theirs)
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                emulator.feed(data)
                if screen.display[screen.cursor.y].rstrip().endswith("] waiting 2"):  # before any line's end
                    (tmp_path / "seen").touch()
    rows = [row.rstrip() for row in screen.display if row.strip()]
    assert run.returncode == 0, rows
    assert not [row for row in rows if "step:" in row or "waiting 1" in row]
    for label in ("[node01 rank0]", "[node02 rank1]"):
        assert rows.count(f"{label} saved") == rows.count(f"{label} waiting 2") == 1
        assert label not in rows
    assert len(rows) < 25
    stored = (tmp_path / "logs/node02/rank1.err").read_bytes()
    assert stored.count(b"\rstep:") >= 40
    assert stored.endswith(b"\rwaiting 1\rwaiting 2")


def test_only_the_chosen_ranks_are_shown(pair, run, tmp_path):
    done = run("--show-ranks", "2-3", "--nproc-per-node", 2, "--exec", "--", "echo", "hello")
    assert done.stdout == "[node02] hello\n"
    assert (tmp_path / "logs/output.log").read_text().count("hello") == 2
    assert ringdoctor("follow", tmp_path / "logs", "--show-ranks", 0).stdout == "[node01] hello\n"
    assert (
        "none of the job's ranks, 0 to 3" in ringdoctor("follow", tmp_path / "logs", "--show-ranks", 4).stderr
    )
    assert "not a list of ranks" in ringdoctor("follow", tmp_path / "logs", "--show-ranks", "3-1").stderr
