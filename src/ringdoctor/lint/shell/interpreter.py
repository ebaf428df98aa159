"""The state of a shell while its script is followed: variables, functions, and where commands run."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tree_sitter import Node

from ringdoctor.lint import schedulers
from ringdoctor.lint.facts import Context, Facts
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.limits import DEEPEST, LONGEST_VALUE, Refused, limit_tokens
from ringdoctor.lint.shell import flow, grammar, wrappers
from ringdoctor.lint.shell.expansion import Expansions
from ringdoctor.lint.shell.scope import Variable, Variables, unknown
from ringdoctor.lint.shell.words import Assignment, Lexer
from ringdoctor.lint.text.placed import Text
from ringdoctor.lint.text.templates import unfilled

_FOR_CONTAINER = re.compile(r"(?:SINGULARITY|APPTAINER)ENV_")
_VARIABLE_COST = 40


def read(
    text: Text,
    facts: Facts,
    context: Context,
    environment: dict[str, Text] | None = None,
    *,
    quiet: bool = False,
) -> None:
    variables = {name: Variable([value], True) for name, value in (environment or {}).items()}
    shell = Shell(facts, context, ChainMap(variables))
    shell.script(unfilled(text), whole_file=not quiet)
    shell.finish()


class Shell:
    def __init__(self, facts: Facts, context: Context, variables: Variables) -> None:
        self.facts, self.context, self.variables = facts, context, variables
        self.export_all = False
        self.programs = 0
        self.files: dict[str, Text] = {}
        """Scripts that here-documents wrote, and that nothing has run yet."""
        self.piped: Text | None = None
        """A here-document on its way through a pipeline."""
        self.broken_at: int | None = None
        self.functions: dict[str, tuple[Node, Text]] = {}
        self.calls: Counter[str] = Counter()
        self._depth = 0

    def script(self, text: Text, *, whole_file: bool = False) -> None:
        limit_tokens(text.s, "expands to")
        # The search for each here-document's end may cross the whole script.
        self.facts.spend(len(text.s) + len(text.s) * text.s.count("<<") // 10)
        if whole_file and (allocation := schedulers.header(text) or schedulers.late_header(text, self.facts)):
            self.facts.allocations.append(allocation)
            wrappers.assign_list(self, allocation.export or Text())
            if not self.context.step:
                self.context = replace(self.context, allocation=allocation)
        root = grammar.parse(text)
        if root.has_error and whole_file and text.s:
            self.facts.unparsed(text.at[min(grammar.first_error(root), len(text.s) - 1)], "shell")
        flow.walk(self, root, text)

    def lexer(self, text: Text, start: int = 0) -> Lexer:
        return Lexer(text, Expansions(self), start)

    def call(self, function: str, arguments: list[Text] | None) -> None:
        flow.call(self, function, arguments)

    def finish(self) -> None:
        """Read what was defined or written but not seen to run, without assuming where it will."""
        self._mark_trailing()
        while pending := [name for name in self.functions if not self.calls[name]]:
            for name in pending:
                with self.within(Context(step=wrappers.elsewhere(0), conditional=True)):
                    self.call(name, None)
        while self.files:
            with self.within(Context(), ChainMap()):
                self.script(self.files.popitem()[1], whole_file=True)

    def _mark_trailing(self) -> None:
        last = self.facts.launches[-1:]
        if not self.programs or any(job.tool not in TOOLS and not job.context.in_srun for job in last):
            return
        for variable in self.variables.values():
            if variable.setting and variable.exported and variable.born == self.programs:
                variable.setting.trailing = True

    @contextmanager
    def within(self, context: Context, variables: Variables | None = None) -> Iterator[dict[str, Variable]]:
        """A subshell or a branch. Yields the variables that it sets."""
        saved = self.context, self.variables
        changes: dict[str, Variable] = {}
        self.context = context
        self.variables = (self.variables if variables is None else variables).new_child(changes)
        try:
            yield changes
        finally:
            self.context, self.variables = saved

    def everything(self) -> dict[str, Variable]:
        merged: dict[str, Variable] = {}
        for layer in reversed(self.variables.maps):
            merged |= layer
        self.facts.spend(_VARIABLE_COST * len(merged))
        return merged

    def exported(self) -> dict[str, Variable]:
        return {name: variable for name, variable in self.everything().items() if variable.exported}

    def assign(self, assignment: Assignment, *, export: bool = False) -> None:
        name, values = assignment.name, assignment.values
        old = self.variables.get(name.s)
        if assignment.append:
            before = old.values if old else [unknown(name.start)]
            values = [*before, *values] if assignment.array else [Text.join([*before, *values])]
        value = Text.join(values, " ")
        self.facts.spend(len(value.s))
        if len(value.s) > LONGEST_VALUE:
            values = [value := unknown(name.start)]
        self.forget(name.s, replaced_by=value)
        exported = export or self.export_all or bool(old and old.exported)
        setting = None
        if not assignment.array:
            inner = name[len(prefix[0]) :] if (prefix := _FOR_CONTAINER.match(name.s)) else name
            setting = self.facts.assign(inner, value, exported=exported, conditional=self.context.conditional)
        wrappers.read_flags(self, value)
        self.variables[name.s] = Variable(values, exported, setting, self.programs, name.start)

    def forget(self, name: str, replaced_by: Text | None = None) -> None:
        old = self.variables.maps[0].get(name)
        carried = (
            old and replaced_by and old.text.at and replaced_by.at and old.text.start == replaced_by.start
        )
        if old and old.setting and old.born == self.programs and not carried:
            old.setting.overridden = True
        if replaced_by is None:
            self.variables[name] = Variable([unknown(0)])

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > DEEPEST:
            raise Refused(f"is nested more than {DEEPEST} levels deep")
        try:
            yield
        finally:
            self._depth -= 1
