"""What one simple command does to the shell: its variables, functions and options."""

import re
from dataclasses import replace

from ringdoctor.lint.shell import heredocs, neighbours, scope, typos
from ringdoctor.lint.shell.state import Shell
from ringdoctor.lint.shell.words import ASSIGNMENT, Assignment, Command
from ringdoctor.lint.shell.wrappers import assign_word, execute, program
from ringdoctor.lint.text.placed import Text

_CHANGE_VARIABLES = {"unset", "read", "mapfile", "readarray", "getopts", "let"}


def run_in_pipeline(shell: Shell, command: Command) -> None:
    """Follow a command, with its own here-document or the one that is piped into it."""
    document, shell.piped = command.input or shell.piped, None
    if document is None or not command.words:
        run(shell, command)
    elif not heredocs.consume(shell, command, document):
        run(shell, command, document)


def run(shell: Shell, command: Command, stdin: Text | None = None) -> None:
    """Apply one simple command to the shell, and record what it starts."""
    words = command.words
    name = words[0].s if words else ""
    typos.record(shell, command)
    if not words or name in ("export", "declare", "typeset", "local", "readonly"):
        _declare(shell, command)
    elif name in ("echo", "printf") and command.output and command.output.s.endswith("nccl.conf"):
        lines = [word for word in words[1:] if not word.s.startswith("-") and "\\" not in word.s]
        heredocs.write(shell, "nccl.conf", Text.join(lines, " "))
    elif name in shell.functions:
        for assignment in command.assignments:
            shell.assign(assignment, export=True)
        shell.call(name, words[1:])
    elif name == "eval" and not command.assignments:
        shell.script(Text.join(words[1:], " "))
    elif not _builtin(shell, name, words[1:]):
        with shell.within(shell.context):
            for assignment in command.assignments:
                shell.assign(assignment, export=True)
            execute(shell, words, stdin)


def _declare(shell: Shell, command: Command) -> None:
    flags = "".join(word.s for word in command.words if word.s.startswith("-"))
    export = "x" in flags or (bool(command.words) and command.words[0].s == "export" and not flags)
    for assignment in command.assignments:
        shell.assign(assignment, export=export)
    for word in command.words[1:]:
        if ASSIGNMENT.match(word.s):
            assign_word(shell, word, export=export)
        elif export and (old := shell.variables.get(word.s)):
            shell.variables[word.s] = old._replace(exported=True)
            if old.setting:
                old.setting.exported = True
        elif word.opaque:
            shell.facts.sources_unseen = True
            _mark_overridable(shell)


def _builtin(shell: Shell, name: str, arguments: list[Text]) -> bool:
    plain = [word.s for word in arguments]
    if name in _CHANGE_VARIABLES or [name, *plain[:1]] == ["printf", "-v"]:
        for word in plain:
            shell.forget(re.split(r"\W", word.lstrip("+"))[0])
    elif name == "set":
        shell.export_all |= "allexport" in plain or any(
            re.fullmatch(r"-[a-z]*a[a-z]*", word) for word in plain
        )
    elif name == "setenv" and len(arguments) == 2:
        shell.assign(Assignment(arguments[0], arguments[1:]), export=True)
    elif name == "shift":
        shell.forget("@")
    elif name in ("source", ".") and arguments:
        if not re.search("activate|conda", arguments[0].s):
            shell.context = replace(shell.context, losses=())  # the file may set them again
        if script := shell.files.pop(program(arguments[0]), None):
            shell.script(script)
        elif not neighbours.source(shell, arguments[0]):
            _source_unseen(shell, arguments[0])
    else:
        return False
    return True


def _source_unseen(shell: Shell, path: Text) -> None:
    shell.facts.sources_unseen |= not re.search("activate|conda|bashrc|profile", path.s)
    if path.opaque or re.search(r"(?i)conf|option|param|arg", program(path)):
        _mark_overridable(shell)


def _mark_overridable(shell: Shell) -> None:
    """Something unseen may have changed any number or address that was set so far."""
    for name, variable in shell.everything().items():
        if len(variable.values) == 1 and re.fullmatch(r"[\d.]+|localhost", variable.text.s):
            shell.variables[name] = variable._replace(values=[scope.defaulted(variable.text, 0)])
