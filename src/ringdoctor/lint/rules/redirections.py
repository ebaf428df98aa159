"""Redirections that send a job's output elsewhere than they seem to."""

from collections.abc import Iterator

from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.shell_code import Mistake, find

_MISTAKES = (
    Mistake(
        r" (2>1|2&>1|1>2)(?!\S| +\)\))",
        "This writes to a file whose name is the digit.",
        "Write 2>&1.",
    ),
    Mistake(
        r" (2>&1) +tee\b",
        "Without a | before it, tee is one more argument of the command.",
        "Write 2>&1 | tee.",
        sign=" 2>&1",
    ),
    Mistake(
        r"^[^\n|]{0,400} (2>&1) +>>? *(?!/dev/null)[\w$/.\"][^\n|)]{0,200}$",
        "In this order the errors do not go to the file.",
        "Write > FILE 2>&1.",
        "note",
        sign=" 2>&1",
    ),
    Mistake(
        r"[^&>|] (&) +(?:>>? ?[\w$/.\"]|2>&1)",
        "The & ends the command, so the redirection after it is not the command's.",
        "Put the & last.",
    ),
    Mistake(
        r"[\w\"'}] +(>)>? *(?!/dev/null)[\w$/.\"{}-]{1,200}(?: +2>&1)? *\| *tee\b",
        "The output goes to this file, so tee gets none.",
        "Let tee write the file.",
        "note",
        sign="tee",
    ),
    Mistake(
        r"^[ \t]*(?:cat|echo) [^\n>|]{1,200}> ?((?!/dev/|/proc/|/sys/)[\w$./{}-]{1,200})\n"
        r"[ \t]*(?:cat|echo) [^\n>|]{1,200}(>) ?\1$",
        "This empties the file that the line above has written.",
        "Write >>.",
        "note",
        in_quotes=True,
        sign=">",
    ),
    Mistake(
        r"\becho [^\n>|;]{1,200} -(>) ",
        "Outside quotes, this arrow sends the output to a file.",
        "Put it in quotes.",
        "note",
        sign="->",
    ),
)


@rule(Subject.FORMAT)
def misleading_redirection(file: LaunchFile) -> Iterator[Remark]:
    """Report output that does not reach its file or its pipe."""
    return find(_MISTAKES, file)
