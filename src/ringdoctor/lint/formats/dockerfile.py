"""Dockerfiles: `ENV`, and the shell in `RUN`, `CMD` and `ENTRYPOINT`."""

import re
from collections import ChainMap
from collections.abc import Iterator

from ringdoctor.lint.facts import Context, Facts, Loss, LostBy
from ringdoctor.lint.observations import ExportInEnv, NoInstruction, SetInTheSameEnv
from ringdoctor.lint.shell import commands, expansion
from ringdoctor.lint.shell.interpreter import Interpreter
from ringdoctor.lint.shell.scope import Variable, defaulted
from ringdoctor.lint.shell.state import Shell
from ringdoctor.lint.shell.views import views
from ringdoctor.lint.shell.words import ASSIGNMENT, Command
from ringdoctor.lint.text.placed import Text
from ringdoctor.lint.text.templates import unfilled

_KEYWORDS = {
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "FROM",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "RUN",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
}
_INSTRUCTION = re.compile(r"^[ \t]*([^\s\\]+)[ \t]*((?:[^\n]*\\[ \t]*\n(?:[ \t]*\n)*)*[^\n]*)", re.MULTILINE)
_COMMENT = re.compile(r"^[ \t]*#[^\n]*", re.MULTILINE)


def read(text: Text, facts: Facts, context: Context) -> None:
    """Record what a Dockerfile sets and starts."""
    facts.spend(len(text.s) * text.s.count("<<") // 10)
    shell = Interpreter(facts, context, ChainMap())
    for word, body in _instructions(unfilled(text).masked(_COMMENT, " ")):
        keyword = word.s.upper()
        if keyword not in _KEYWORDS:
            facts.observations += [NoInstruction(word.start)] if word.literal else []
        elif keyword in ("ENV", "ARG"):
            _variables(shell, keyword, body)
        elif keyword == "RUN":
            _build_step(shell, body)
        elif keyword in ("CMD", "ENTRYPOINT") and body.s.startswith("["):
            items = re.finditer(r'"((?:[^"\\]|\\.)*)"', body.s)
            words = [body.group(item, 1).locate(re.sub(r"\\(.)", r"\1", item[1])) for item in items]
            commands.run(shell, Command(words=words))
        elif keyword in ("CMD", "ENTRYPOINT"):
            with shell.within(context):
                shell.script(body)
    shell.finish()


def _instructions(text: Text) -> Iterator[tuple[Text, Text]]:
    cursor = 0
    while match := _INSTRUCTION.search(text.s, cursor):
        cursor = match.end()
        body = text.group(match, 2).masked(re.compile(r"\\[ \t]*\n\s*"), " ")
        body = Text(body.s.replace("\n", " "), body.at)
        if start := re.search(r"<<-?['\"]?(\w+)['\"]?", body.s):
            end = re.compile(rf"^[ \t]*{start[1]}$", re.MULTILINE).search(text.s, cursor)
            if end:
                inside = body.s.strip() == start[0]
                body = text[cursor : end.start()] if inside else body + text[cursor : end.end()]
                cursor = end.end()
        yield text.group(match, 1), body.strip()


def _variables(shell: Shell, keyword: str, body: Text) -> None:
    if keyword == "ENV" and body.s.startswith("export "):
        shell.facts.observations.append(ExportInEnv(body.start))
    elif not ASSIGNMENT.match(body.s):
        if keyword == "ENV" and (old_form := re.match(r"(\w+)\s+=?\s*", body.s)):
            value = expansion.lexer(shell, body[old_form.end(1) :].strip()).value()
            shell.facts.assign(body.group(old_form, 1), value)
            shell.variables[old_form[1]] = Variable([value], True)
    else:
        _assignments(shell, keyword, body)


def _assignments(shell: Shell, keyword: str, body: Text) -> None:
    if keyword == "ENV":
        shell.facts.inner_code.append(views(body))
        _record_early_uses(shell, body)
    lexer = expansion.lexer(shell, body)
    for command in iter(lexer.command, None):
        for assignment in command.assignments:
            if keyword == "ENV":
                shell.assign(assignment, export=True)
            else:
                shell.variables[assignment.name.s] = Variable([defaulted(Text.join(assignment.values), 0)])


def _record_early_uses(shell: Shell, body: Text) -> None:
    """Record a variable that one ENV sets for the first time and then expands."""
    new: set[str] = set()
    latest = ""
    for match in re.finditer(r"(?<!\S)(\w+)=|\$\{?(\w+)", body.s):
        if match[1]:
            new.add(latest)
            latest = match[1]
        elif match[2] in new and match[2] not in shell.variables and not match[2].endswith("PATH"):
            shell.facts.observations.append(SetInTheSameEnv(body.group(match, 2)))


def _build_step(shell: Shell, body: Text) -> None:
    """Follow a RUN. What it exports is lost, unless the same step starts a program."""
    options = re.split(r"(?<!\S)(?!--)(?=\S)", body.s, maxsplit=1)[0]  # such as --mount
    programs = shell.programs
    shell.facts.inner_code.append(views(body[len(options) :]))
    with shell.within(shell.context) as changes:
        shell.script(body[len(options) :], is_inner=not body.s.startswith("[") and "<<" not in body.s)
    if shell.programs == programs:
        for variable in changes.values():
            if variable.setting and variable.exported:
                shell.facts.losses.append(Loss(variable.setting, body.start, LostBy.DOCKER_RUN_STEP))
