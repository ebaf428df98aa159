"""The live table, the lines of a pipe, and the merged stacks."""

import io
import os
import shutil

import click

from ringdoctor.model.job import Frame
from ringdoctor.report import render
from ringdoctor.report.stack_tree import merge
from ringdoctor.report.watch import Watch
from ringdoctor.rules.job import running
from tests.support.running_jobs import ALL_REDUCE, at, series, stepping, still

MOVING = running.judge(series(*[stepping(0.4)] * 3))
ODD = (Frame("<b>load\x1b[2J", "/very" * 30 + "/data.py", 7), *at(9))
HUNG = running.judge(series(still(ALL_REDUCE), still(ODD, "sleep"), still(ALL_REDUCE)))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def watched(stream):
    view = Watch(stream)
    for moment, report in enumerate([MOVING, MOVING, HUNG, HUNG, HUNG]):
        view.show(report, 3 * moment)
    return stream.getvalue()


def test_a_pipe_gets_one_plain_line_for_each_change():
    moving, hung = watched(io.StringIO()).splitlines()
    assert moving.split()[1] == "moving"
    assert hung.split()[1:4] == ["stuck", "job.collective-mismatch", "node02:"]
    assert "\x1b" not in hung


def test_a_terminal_gets_a_table_that_fits_and_the_time_since_the_change(monkeypatch):
    monkeypatch.setattr(shutil, "get_terminal_size", lambda *_, **__: os.terminal_size((80, 12)))
    screens = watched(Terminal()).split("\x1b[H")[1:]
    lines = click.unstyle(screens[-1]).splitlines()
    assert (len(screens), len(lines) < 12, max(map(len, lines)) < 80) == (5, True, True)
    assert "stuck for 6 s" in lines[0]
    assert lines[3].split()[:3] == ["1", "node02", "still"]
    assert "/data.py:7" in lines[3]
    assert "\x1b[2J" not in screens[-1]


def test_stacks_branch_where_the_ranks_part_and_stay_text():
    tree = merge(HUNG.stacks, {"node02"})
    assert [(branch.who, branch.blamed) for branch in tree.branches] == [
        ("rank 1 on node02", True),
        ("2 ranks: ranks 0,2 on node[01,03]", False),
    ]
    page = render(HUNG, "html")
    assert "Merged stacks" in page
    assert "&lt;b&gt;load" in page
    assert "<b>load" not in page
