"""Reads a shell script: ties the shell's state to the modules that parse and follow commands."""

from collections import ChainMap
from dataclasses import replace

from ringdoctor.lint import schedulers
from ringdoctor.lint.facts import Context, Facts
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.limits import limit_tokens
from ringdoctor.lint.observations import InnerScriptRefused
from ringdoctor.lint.shell import flow, grammar, heredocs, wrappers
from ringdoctor.lint.shell.scope import Variable
from ringdoctor.lint.shell.state import Shell
from ringdoctor.lint.shell.views import inner_scripts, views
from ringdoctor.lint.text.placed import Text
from ringdoctor.lint.text.templates import is_placeholder, unfilled

_COST_OF_BASH = 50_000


def read(
    text: Text,
    facts: Facts,
    context: Context,
    environment: dict[str, Text] | None = None,
    *,
    whole_file: bool = True,
) -> None:
    """Follow a script that starts with `environment` exported, and add what it does to `facts`."""
    variables = {name: Variable([value], exported=True) for name, value in (environment or {}).items()}
    shell = Interpreter(facts, context, ChainMap(variables))
    if not text.is_the_file:
        facts.inner_code.append(views(unfilled(text)))
    shell.script(unfilled(text), whole_file=whole_file, is_inner=not text.is_the_file)
    shell.finish()


def read_file(text: Text, facts: Facts, context: Context) -> None:
    """Follow a script. If it does not parse and is no template, ask bash whether it really is broken."""
    earlier_failure = facts.parse_failure
    read(text, facts, context)
    if text.is_the_file:
        facts.code = views(text)
        facts.observations += filter(None, [heredocs.unclosed(facts.code)])
        facts.inner_code += map(views, inner_scripts(text))
    if facts.parse_failure is not earlier_failure and text.is_the_file and "{%" not in text.s:
        _ask_bash(text, facts)


def _ask_bash(text: Text, facts: Facts) -> None:
    """Record where bash refuses the script both as it stands and with its placeholders filled in."""
    from ringdoctor.lint.shell import bash  # subprocess is slow to import

    filled = unfilled(text)
    refusal = bash.refusal(filled)
    if refusal and filled.s != text.s:
        line = text.s[refusal.at :].partition("\n")[0]
        refusal = refusal if not is_placeholder(line.replace("$", "")) and bash.refusal(text) else None
    facts.observations += filter(None, [refusal])


def _ask_bash_about_inner(script: Text, facts: Facts) -> None:
    from ringdoctor.lint.shell import bash  # subprocess is slow to import

    facts.spend(_COST_OF_BASH)
    if refusal := bash.refusal(script):
        facts.observations.append(InnerScriptRefused(refusal.at))


class Interpreter(Shell):
    """Follows scripts and function calls, without running anything."""

    def script(self, text: Text, *, whole_file: bool = False, is_inner: bool = False) -> None:
        limit_tokens(text.s, "expands to")
        # The search for each here-document's end may cross the whole script.
        self.facts.spend(len(text.s) + len(text.s) * text.s.count("<<") // 10)
        if whole_file:
            self._read_directives(text)
        root = grammar.parse(text)
        if root.has_error and whole_file and text.s:
            self.facts.unparsed(text.at[min(grammar.first_error(root), len(text.s) - 1)], "shell")
        if root.has_error and is_inner:
            _ask_bash_about_inner(text, self.facts)
        flow.walk(self, root, text)

    def call(self, function: str, arguments: list[Text] | None) -> None:
        flow.call(self, function, arguments)

    def finish(self) -> None:
        """Read what was defined or written but not seen to run, without assuming where it will."""
        self._mark_trailing()
        while pending := [name for name in self.functions if not self.calls[name]]:
            for name in pending:
                with self.within(Context(step=wrappers.unsized_step(0), conditional=True)):
                    self.call(name, None)
        while self.files:
            with self.within(Context(), ChainMap()):
                self.script(self.files.popitem()[1], whole_file=True)

    def _read_directives(self, text: Text) -> None:
        early, late = schedulers.header(text, self.facts), schedulers.late_header(text, self.facts)
        if allocation := early or late:
            self.facts.allocations.append(allocation)
            wrappers.assign_list(self, allocation.export or Text())
            if not self.context.step:
                self.context = replace(self.context, allocation=allocation)

    def _mark_trailing(self) -> None:
        """Mark the variables that are exported after the last program, if that program was the job."""
        last = self.facts.launches[-1:]
        # Any other program that srun starts may only prepare the job, in a script that is sourced.
        is_job = all(job.tool in TOOLS or (job.context.in_srun and job.tool == "python") for job in last)
        if not self.programs or not is_job:
            return
        for variable in self.variables.values():
            if variable.setting and variable.exported and variable.programs_before == self.programs:
                variable.setting.trailing = True
