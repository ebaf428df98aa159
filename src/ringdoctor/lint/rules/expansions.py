"""A script's own variables, where they are written so that the shell does not give their value."""

import re
from collections.abc import Iterator
from functools import partial

from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.shell_code import shell_code
from ringdoctor.lint.text.names import MOST_NAMES, first_mentions
from ringdoctor.model.findings import Severity

_NAME = r"([A-Z][A-Z0-9_]{3,80})"
_WITHOUT_DOLLAR: dict[str, Severity] = {
    rf"(?<![\\$])\$\({_NAME}\)": "warning",
    r"\bfor (?!\w*(?:var|name))\w+ in (\w{3,80}) *(?:;|\n)": "note",
    r"(?<![\\$])\$\(([a-z]+_\w{1,80})\)": "note",
    rf"\$\(echo {_NAME} *\|(?! *tr \W?[A-Z])": "warning",
    r"(?<![${\\@%#])\{(\w{3,80})\}(?!\})": "note",
    rf"(?<![^\s=<>\"]){_NAME}/[a-z$]": "note",
    rf"\[ \"?{_NAME}\"? +(?:[=!]=?|-eq|-ne|-gt|-lt|-ge|-le) (?![^\n]{{0,80}}\]\])": "note",
}

_TAKES_NAMES = re.compile(
    r"^(?:export|unset|local|declare|typeset|readonly|read|readarray|mapfile|echo|printf|printenv|e?grep|sed|let"
    r"|getopts|setenv|for|\[\[?|\w*_\w*)(?: |$)| (?:-[xeu]|--?(?:export|g?env|[\w-]*-env)[\w-]*)[ =]"
)
_BEFORE_A_VALUE = r"(?:[=/]|(?<!\S)(?:--[\w-]+|-[nNcpw]|-np|cd|hostnames?) )\"?$"
_BEFORE_A_NAME = r"(?i)\(\(|\$\{|(?:var|key|env|export)\w*[ =]\S*$|\bgrep\b|\b(?:CC|CXX|FC)=$"
_WHOLE_NAME = re.compile(r"(?:(?<![^\s=/\"(:.<>])(?<!\w\.)|(?<=:-))[A-Za-z]\w*(?![^\s/\"):;,+}])")
_OF_SLURM = re.compile(
    r"SLURM_(?:JOB_?ID|JOB_NAME|ARRAY_(?:JOB|TASK)_ID|SUBMIT_DIR|(?:JOB_)?NODELIST|NNODES|JOB_NUM_NODES|NTASKS"
    r"|(?:PROC|NODE|LOCAL)ID|CPUS_PER_TASK|GPUS_ON_NODE)"
)
_remark = partial(remark, "launch.unset")


def _not_its_value(name: str, severity: Severity, at: int) -> Remark:
    return _remark(severity, f"This does not give the value of {name}.", f"Write ${{{name}}}.", at)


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
            is_sourced = name in file.names.assigned and name not in assigned and file.facts.sourced
            is_known = (
                assigned.get(name, at) < at
                or is_sourced
                or re.fullmatch(r"SLURM_\w+|PBS_\w+|HOME|USER|PWD", name)
            )
            if is_known and not (is_text and not match[0].startswith("$(")) and name not in reported:
                reported.add(name)
                place = match.start() if match[0].endswith(")") else at
                place -= match[0].startswith("{")
                yield _not_its_value(name, severity, place)


@rule(Subject.VARIABLES)
def name_as_word(file: LaunchFile) -> Iterator[Remark]:
    """Note the bare name of the script's variable as an argument, a value or a file to write."""
    assigned, reported = file.names.assigned, set()
    unused = {name for name in file.names.unused if not assigned[name][1]}
    for command in file.facts.commands if shell_code(file) else ():
        line = " ".join(word.s for word in command.words)
        takes_names = _TAKES_NAMES.search(line) or not command.is_written
        arguments = [] if takes_names else command.words[1:]
        values = [
            value for name, value in command.assignments if not re.search("(?i)name|var|key|env", name.s)
        ]
        for word in [*arguments, *values, *filter(None, [command.output])]:
            name = re.sub(r"^--[\w-]+=|^[\w.]+=", "", word.s)
            name = next((part for part in re.split(r"[/.:,]", name) if part in unused), name)
            is_variable = re.fullmatch(r"[A-Z][A-Z0-9_]{3,}|[a-z]+_[a-z_]+", name) and name in assigned
            if not is_variable or name in reported or not assigned[name].start() < word.start:
                continue
            is_a_key = re.search(rf"\b{name}\s+\"?\$", file.source.content[word.start : word.start + 200])
            is_a_key = is_a_key if "--" not in assigned[name][3][:3] else None
            is_a_number = assigned[name][3].strip().isdigit() and re.search(
                rf"--[\w-]+[ =]{name}(?!\S)", line
            )
            is_sure = (name.isupper() or name in file.names.unused or is_a_number) and not is_a_key
            if is_sure and not assigned[name][3].strip("\"'").startswith(name) and word.start >= command.at:
                reported.add(name)
                at = word.at[word.s.rindex(name)]
                yield _not_its_value(name, "note", at)


@rule(Subject.VARIABLES)
def name_inside_a_word(file: LaunchFile) -> Iterator[Remark]:
    """Note the bare name of the script's variable, of a loop's or of SLURM's, in a value or a path."""
    if not (code := shell_code(file)):
        return
    names = file.names
    meant = {
        name: names.assigned[name].end()
        for name in list(names.assigned)[:MOST_NAMES]
        if "_" in name or (name in names.unused and not name.islower())
    }
    loops = {loop[1]: loop.end() for loop in re.finditer(r"\bfor (\w+) in [\d{$`]", code.expanded)}
    for word in _WHOLE_NAME.finditer(code.expanded):
        name, at = word[0], word.start()
        is_slurms = _OF_SLURM.fullmatch(name)
        if not (meant.get(name, at) < at or loops.get(name, at) < at or is_slurms):
            continue
        if name in loops:
            place = r"--[\w-]+[ =]$"
        elif name in names.expanded and not is_slurms:
            # A name that the script does use stands for itself in many places, such as an option's value.
            place = r"=\"?$" if name.isupper() or code.expanded.startswith("/", word.end()) else r"(?!)"
        else:
            place = _BEFORE_A_VALUE
        if _stands_for_a_value(word, place):
            meant.pop(name, None)
            yield _not_its_value(name, "note", at)


def _stands_for_a_value(name: re.Match[str], place: str) -> bool:
    """Tell whether the name is a default, or follows `place` in a command that takes no names."""
    before = name.string[max(name.start() - 400, 0) : name.start()].rpartition("\n")[2]
    before = re.sub(r"^\s*export (?=\w+=)", "", before)
    if before.endswith(":-"):
        return bool(re.search(r"\$\{\w+:-$", before))
    takes_names = _TAKES_NAMES.search(before.lstrip() + " ") or re.search(_BEFORE_A_NAME, before)
    return bool(re.search(place, before)) and not takes_names and not before.endswith(f"{name[0]}=")


@rule(Subject.VARIABLES)
def default_without_dash(file: LaunchFile) -> Iterator[Remark]:
    """Report `${NAME:value}`, which cuts the value's start off and gives no default."""
    if not (code := shell_code(file)) or ":" not in code.expanded:
        return
    first = first_mentions(code.expanded)
    for match in re.finditer(
        r"(?<!\\)(?:\b\w+=\"?)?(\$\{)(\w+): ?([\w/.][^:{}$()\n]{0,200}|[\"'][^\"\n]{0,200}[\"'])\}",
        code.expanded,
    ):
        name, offset = match[2], match[3].strip()
        is_new = name.isdigit() or (first[name] >= match.start() and not name.startswith(("SLURM", "PBS")))
        if re.fullmatch(r"\d+ ?[-+] ?\d+", offset):
            continue  # 0-4 counts from the end
        is_an_index = any(
            first.get(word, match.end()) < match.start(3) for word in re.findall(r"^\D\w*", offset)
        )
        may_be_cut = offset.isdigit() and len(offset) < 3
        is_a_word = not re.fullmatch(r"[\d +*-]+", offset)
        if (is_new or is_a_word) and not (is_an_index and re.fullmatch(r"[\w +-]+", offset)):
            is_own_default = match[0].startswith(f"{name}=")
            summary = "Without a - after the colon this is no default: it cuts off the start of the value."
            severity: Severity = "note" if may_be_cut and not is_own_default else "warning"
            yield _remark(severity, summary, f"Write ${{{name}:-...}}.", match.start(1))


@rule(Subject.VARIABLES)
def array_without_index(file: LaunchFile) -> Iterator[Remark]:
    """Report `$ARGS` for an array of options, which gives only the first."""
    if not (code := shell_code(file)):
        return
    arrays = set(re.findall(r"(?m)^[ \t]*(\w+)=\(\s*[^\s)$`(]+\s+[^\s)]", code.bare))
    arrays.update(re.findall(r"\b(?:read -r?a|read -r -a|mapfile -t|readarray -t) +(\w+)", code.bare))
    arrays -= set(re.findall(r"\b(\w+)(?:=(?!\()| in )", code.bare))
    for match in re.finditer(r"(?<!\\)\$(?:(\w+)|\{#?(\w+)\})", code.expanded) if arrays else ():
        if (name := match[1] or match[2]) in arrays and _is_argument(code.expanded, match.start()):
            summary = f"{name} is an array, so this gives only its first word."
            yield _remark("warning", summary, f'Write "${{{name}[@]}}".', match.start())


def _is_argument(code: str, at: int) -> bool:
    """Tell whether the word is neither tested, printed nor assigned."""
    line = code[max(at - 400, 0) : at].rpartition("\n")[2]
    return not re.search(r"\[ |\b(?:test|echo|printf|read) |=\S*$|(?:addr|_ip|endpoint| -w) \"?$", line)


@rule(Subject.VARIABLES)
def list_in_quotes(file: LaunchFile) -> Iterator[Remark]:
    """Note `for NAME in "$LIST"`, which runs once."""
    code = shell_code(file)
    for match in re.finditer(r'\bfor \w+ in ("\$\{?(\w+)\}?") *[;\n]', code.expanded) if code else ():
        if (assignment := file.names.assigned.get(match[2])) and re.search(r"\S \S", assignment[3]):
            summary = "Inside quotes the whole list is one word, so the loop runs once."
            yield _remark("note", summary, "Remove the quotes.", match.start(1))
