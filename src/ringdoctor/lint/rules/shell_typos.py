"""Commands that the shell takes otherwise than they look."""

from typing import TYPE_CHECKING

from ringdoctor.lint import launchers
from ringdoctor.lint.facts import Loss, Remark, Setting
from ringdoctor.lint.shell.words import ASSIGNMENT, Command
from ringdoctor.lint.shell.wrappers import SPREADERS, program
from ringdoctor.lint.text.placed import Text
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.problem import Problem

if TYPE_CHECKING:
    from ringdoctor.lint.shell.interpreter import Shell

_STARTERS = {*launchers.TOOLS, *launchers.MODULES, *SPREADERS, "srun"}


def check(shell: "Shell", command: Command) -> None:
    _space_before(shell, command.words)
    _space_after(shell, command)
    _out_of_reach(shell, command)
    _continuation(shell, command)


def _space_before(shell: "Shell", words: list[Text]) -> None:
    name, sign = ([word for word in words if word.s != "export"] + [Text(), Text()])[:2]
    if sign.s.startswith("=") and name.s in catalogue():
        summary = f"A space stands before the =, so the shell does not set {name.s}."
        problem = Problem("env.bad-value", "warning", summary, "Remove the spaces around the =.")
        shell.facts.remarks.append(Remark(problem, name.start))


def _space_after(shell: "Shell", command: Command) -> None:
    """`export NAME= value` and `export NAME=one, two`."""
    if len(command.words) < 2 or command.words[0].s != "export" or not command.assignments:
        return
    last, stray = command.assignments[-1], command.words[1]
    value = Text.join(last.values).s
    own = stray.s in shell.variables or stray.s in catalogue() or not stray.literal or "=" in stray.s
    if last.name.s in catalogue() and value[-1:] in ("", ",") and stray.start > last.name.start and not own:
        summary = f"The value of {last.name.s} ends at the space, so it lacks {stray.s[:40]}."
        problem = Problem("env.bad-value", "warning", summary, "Remove the space.")
        shell.facts.remarks.append(Remark(problem, last.name.start))


def _out_of_reach(shell: "Shell", command: Command) -> None:
    """`NAME=1 cd folder && torchrun`, and `set NAME=1` as on Windows."""
    name, *arguments = command.words or [Text()]
    if name.s == "cd":
        for assignment in command.assignments:
            setting = Setting(assignment.name, Text.join(assignment.values))
            shell.facts.losses.append(Loss(setting, name.start, "it is set only for cd", "Export it."))
    elif name.s == "set" and arguments and (match := ASSIGNMENT.match(arguments[0].s)):
        setting = Setting(arguments[0].group(match, 1), arguments[0][match.end() :])
        fix = f"Write: export {match[1]}=..."
        shell.facts.losses.append(Loss(setting, name.start, "set puts nothing into the environment", fix))


def _continuation(shell: "Shell", command: Command) -> None:
    """After a backslash, a space or a comment line ends the command, and the options below become one."""
    words = command.words
    broken, shell.broken_at = shell.broken_at, None
    if broken is not None and words and words[0].s.startswith("-"):
        summary = (
            "A space or a comment follows a backslash, so the command ends here and loses what is below."
        )
        problem = Problem(
            "launch.syntax", "warning", summary, "End the line with the backslash, and go on at once."
        )
        shell.facts.remarks.append(Remark(problem, broken))
    if any(program(word) in _STARTERS for word in words):
        shell.broken_at = next((word.start - 1 for word in words if word.s in (" ", " #")), command.cut_at)
