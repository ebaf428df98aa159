"""One file to its findings."""

import shlex
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from ringdoctor.lint.facts import Edit, Facts, Remark
from ringdoctor.lint.formats import registry
from ringdoctor.lint.limits import Refused, limit_tokens
from ringdoctor.lint.rules import exports, pasted, per_node_commands, ranks, variables
from ringdoctor.lint.rules.endpoint import Endpoints
from ringdoctor.lint.rules.shape import Shapes, check_allocation
from ringdoctor.lint.text.source import Source
from ringdoctor.lint.text.suppress import Suppressions
from ringdoctor.model.findings import SEVERITIES, Finding
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.problem import Problem, Versions


class Result(NamedTuple):
    finding: Finding
    edits: tuple[Edit, ...]
    """The safe rewrite, if there is one."""


def judge(source: Source, versions: Versions) -> list[Result]:
    """In the order of the file. A line that runs several times is reported once, at its worst."""
    limit_tokens(source.content)
    facts = Facts()
    try:
        remarks = list(_remarks(source, facts, versions))
    except RecursionError:
        raise Refused("is nested too deeply") from None
    unique: dict[tuple[int, str], Remark] = {}
    for remark in sorted(remarks, key=lambda remark: (remark.at, SEVERITIES.index(remark.problem.severity))):
        unique.setdefault((remark.at, remark.problem.id), remark)
    suppressions = Suppressions(source)
    # What is wrong with an unknown variable is its name, and its value may be anything.
    private = {one.value.start for one in facts.settings if one.value.s and one.name.s not in catalogue()}
    results = (_result(source, remark, private) for remark in unique.values())
    return [result for result in results if not suppressions.cover(result.finding)]


def _remarks(source: Source, facts: Facts, versions: Versions) -> Iterator[Remark]:
    format = registry.format_of(PurePath(source.name).name, source.content)
    registry.read(format, source.text, facts)
    yield from pasted.check(source, facts, format)
    yield from facts.remarks
    yield from variables.check(facts, source, versions)
    for allocation in facts.allocations:
        yield from check_allocation(allocation)
    yield from per_node_commands.check(facts.launches)
    shapes, endpoints = Shapes(facts), Endpoints(facts, source.name)
    for launch in facts.launches:
        yield from ranks.check(launch, facts)
        yield from exports.check(launch, source.content)
        yield from shapes.check(launch)
        yield from endpoints.check(launch)
    if format == "shell" and (at := source.first_carriage_return) is not None:
        summary = "The lines end in CRLF. sbatch refuses that, and a shell keeps the CR in every value."
        fix = f"Save it with LF line endings:\n  sed -i 's/\\r$//' -- {shlex.quote(source.name)}"
        yield Remark(Problem("launch.line-endings", "warning", summary, fix), at)


def _result(source: Source, remark: Remark, private: set[int]) -> Result:
    by_line: dict[int, int] = {}
    for at in (remark.at, *remark.also):
        by_line.setdefault(source.place(at)[0], at)
    problem = remark.problem
    about = set() if problem.id == "launch.syntax" else {remark.at, *remark.also} - private
    evidence = [source.evidence(at, about) for at in by_line.values()]
    finding = Finding(
        id=problem.id, severity=problem.severity, summary=problem.summary, evidence=evidence, fix=problem.fix
    )
    return Result(finding, remark.edits if all(map(source.allows, remark.edits)) else ())
