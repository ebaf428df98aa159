"""A script's own variables, where they are written so that the shell does not give their value."""

import re
from collections.abc import Iterator

from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.shell_patterns import shell_code
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.problem import Problem

_NAME = r"([A-Z][A-Z0-9_]{3,80})"
_WITHOUT_DOLLAR: dict[str, Severity] = {
    rf"(?<![\\$])\$\({_NAME}\)": "warning",
    rf"\$\w+ {_NAME} (?:\$|--)": "note",
    rf"\$\(echo {_NAME} *\|": "warning",
    rf"(?<![${{\\@%#])\{{{_NAME}\}}(?!\}})": "note",
    rf"(?<![^\s=<>\"]){_NAME}/[a-z$]": "note",
    rf"(?<!\S)--(?!export|env)[\w-]{{1,80}}[ =]{_NAME}(?!\S)": "note",
    rf"\[ \"?{_NAME}\"? +(?:[=!]=?|-eq|-ne|-gt|-lt|-ge|-le) (?![^\n]{{0,80}}\]\])": "note",
}


def _remark(severity: Severity, summary: str, fix: str, at: int) -> Remark:
    return Remark(Problem("launch.unset", severity, summary, fix), at)


def _assigned(code: str) -> dict[str, int]:
    found = re.finditer(r"(?m)^[ \t]*(?:export +)?([A-Za-z_]\w*)=", code)
    return {match[1]: match.start() for match in reversed(list(found))}


@rule(Subject.VARIABLES)
def missing_dollar(file: LaunchFile) -> Iterator[Remark]:
    """Report `{NAME}`, `$(NAME)` and a bare `NAME` where the value of the script's variable is meant."""
    if not (code := shell_code(file)):
        return
    assigned = _assigned(code.bare)
    reported = set()
    for pattern, severity in _WITHOUT_DOLLAR.items():
        for match in re.finditer(pattern, code.expanded):
            name, at = match[1], match.start(1)
            line = code.expanded[max(at - 400, 0) : at].rpartition("\n")[2]
            is_text = re.search(r"^\s*(?:echo|printf)\b|\b(?:sed|kubectl|make)\b", line)
            if assigned.get(name, at) < at and not is_text and name not in reported:
                reported.add(name)
                place = match.start() if match[0].endswith(")") else at
                place -= match[0].startswith("{")
                yield _remark(
                    severity, f"This does not give the value of {name}.", f"Write ${{{name}}}.", place
                )


@rule(Subject.VARIABLES)
def default_without_dash(file: LaunchFile) -> Iterator[Remark]:
    """Report `${NAME:value}`, which cuts the value's start off and gives no default."""
    if not (code := shell_code(file)):
        return
    first: dict[str, int] = {}
    for word in re.finditer(r"\w+", code.expanded) if ":" in code.expanded else ():
        first.setdefault(word[0], word.start())
    for match in re.finditer(
        r"(?<!\\)(?:\b\w+=\"?)?(\$\{)(\w+): ?([\w/.\"][^:{}$()\n]{0,200})\}", code.expanded
    ):
        name, offset = match[2], match[3].strip()
        is_new = name.isdigit() or (first[name] >= match.start() and not name.startswith(("SLURM", "PBS")))
        if re.fullmatch(r"\d+ ?[-+] ?\d+", offset):
            continue  # 0-4 counts from the end
        is_an_index = any(
            first.get(word, match.end()) < match.start(3) for word in re.findall(r"^\D\w*", offset)
        )
        may_be_cut = offset.isdigit() and len(offset) < 3
        if is_new and not (is_an_index and re.fullmatch(r"[\w +-]+", offset)):
            is_own_default = match[0].startswith(f"{name}=")
            summary = "Without a - after the colon this is no default: it cuts off the start of the value."
            severity: Severity = "note" if may_be_cut and not is_own_default else "warning"
            yield _remark(severity, summary, f"Write ${{{name}:-...}}.", match.start(1))


@rule(Subject.VARIABLES)
def array_without_index(file: LaunchFile) -> Iterator[Remark]:
    """Report `$ARGS` for an array of options, which gives only the first."""
    if not (code := shell_code(file)):
        return
    arrays = set(re.findall(r"(?m)^[ \t]*(\w+)=\(\s*--?\w[^\s)]*\s+[^\s)]", code.bare))
    arrays -= set(re.findall(r"\b(\w+)=(?!\()", code.bare))
    for match in re.finditer(r"(?<!\\)\$(?:(\w+)|\{(\w+)\})", code.expanded) if arrays else ():
        if (name := match[1] or match[2]) in arrays and _is_argument(code.expanded, match.start()):
            summary = f"{name} is an array, so this gives only its first word."
            yield _remark("warning", summary, f'Write "${{{name}[@]}}".', match.start())


def _is_argument(code: str, at: int) -> bool:
    """Tell whether the word is neither tested, printed nor assigned."""
    line = code[max(at - 400, 0) : at].rpartition("\n")[2]
    return not re.search(r"\[ |\b(?:test|echo|printf) |=\S*$", line)
