"""Search paths and Python environments that a script does not set up as it means to."""

import re
from collections.abc import Iterator

from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.shell_code import Mistake, find, shell_code

_PATH = r"\b((?:PYTHON|LD_LIBRARY_|LIBRARY_|C)?PATH)"
_NOT_SOURCED = "Run as a command, this changes nothing in the script's own shell.", "Put source before it."
_MISTAKES = (
    Mistake(
        r"\b(\w*PATH)=(?:\S{0,400}:(\1)(?![\w=])|\"?(\1):)",
        "Without a $ the old value is lost.",
        "Put a $ before the name.",
        in_quotes=True,
        sign="PATH=",
    ),
    Mistake(
        rf"{_PATH}=(?:\S{{1,400}}(;)\$\{{?\1\b|\"?\$\{{?\1\}}?([;,/])[\w$/])",
        "Only a colon separates the folders of a search path.",
        "Write a colon here.",
        "note",
        in_quotes=True,
        sign="PATH=",
    ),
    Mistake(
        r"\b(?:LD_LIBRARY_|PYTHON)PATH=(?![^\n]{0,400}(?:LIBRARY_|PYTHON)PATH)(?:\S{0,400}:)?(\$)\{?PATH\b"
        r"|(?<![\w$])PATH=(?![^\n]{0,400}\$\{?PATH)(?:\S{0,400}:)?(\$)\{?(?:LD_LIBRARY_|PYTHON)PATH\b",
        "This extends another search path than the one that it sets, whose old value is lost.",
        "Write the same name on both sides.",
        "note",
        in_quotes=True,
    ),
    Mistake(
        rf"{_PATH}=\S{{0,400}}[\w/](\$)\{{?\1\b(?!:?\+)",
        "No colon stands before the old value, so two folders run together.",
        "Write a colon here.",
        "note",
        in_quotes=True,
        sign="PATH=",
    ),
    Mistake(
        r"^[ \t]*(?:export +)?(PATH)=(?![^\n]*(?:PATH|/usr/bin|:/bin|\$\(|`))\"?[$/.~]\S*[ \t]*$",
        "This replaces the folders in which the shell looks for commands.",
        "Add :$PATH, or give the variable another name.",
        "note",
        in_quotes=True,
        sign="PATH=",
    ),
    Mistake(
        r"(?<!\\\n)^[ \t]*(?:(?:ba)?sh +)?([\w$./~{}-]{1,200}/bin/activate)\b",
        *_NOT_SOURCED,
        "note",
        sign="/bin/activate",
    ),
    Mistake(
        r"\bpip3? install [^\n;&|]{0,400}?[A-Za-z\]]([<>])=?\d",
        "The shell takes this for a redirection, so pip does not see the version.",
        "Put the requirement in quotes.",
        sign=" install ",
    ),
    Mistake(
        r"^[ \t]*(?:ba)?sh +(\S{0,200}/(?:conda\.sh|\.bashrc))\b",
        *_NOT_SOURCED,
        "note",
        sign="sh ",
    ),
    Mistake(
        r"^module (?:load|add) [^\n]{1,200}\n(?:[ \t]*\n)*"
        r"(module) (?:--force )?purge\b(?![\s\S]{0,4000}module)",
        "This unloads the modules above.",
        "Move it above them.",
        "note",
        sign="purge",
    ),
)
_MAY_DEFINE_CONDA = re.compile(
    r"(?m)\A#!.* (?:-\w*[il]|--login)|(?<![\w-])(?:source|eval|module|ml|init|\.) "
    r"|^#(?:PBS|BSUB|\$)|conda\.sh"
)


@rule(Subject.FORMAT)
def broken_path(file: LaunchFile) -> Iterator[Remark]:
    """Report a search path that loses its folders, and an environment that is not entered or filled."""
    return find(_MISTAKES, file)


@rule(Subject.VARIABLES)
def conda_without_its_hook(file: LaunchFile) -> Iterator[Remark]:
    """Note `conda activate` in a batch script that nothing has given conda's shell function."""
    code = shell_code(file) if file.facts.allocations else None
    match = re.search(r"(?m)^[ \t]*(conda) activate\b", code.bare) if code else None
    if match and not _MAY_DEFINE_CONDA.search(file.source.content[: match.start()]):
        summary = "A batch script's shell does not read ~/.bashrc, so conda activate fails without a hook."
        yield remark(
            "launch.syntax", "note", summary, 'Put eval "$(conda shell.bash hook)" above.', match.end()
        )
