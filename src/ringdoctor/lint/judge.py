"""One file to its findings."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from ringdoctor.lint import registry
from ringdoctor.lint.facts import Facts
from ringdoctor.lint.limits import Refused, limit_tokens
from ringdoctor.lint.observations import (
    ConfigKeys,
    ExportInEnv,
    JsonFile,
    NoInstruction,
    PodContainer,
    PodTemplate,
    RepeatedKey,
    SetInTheSameEnv,
    StartedScript,
    Workload,
)
from ringdoctor.lint.rules.base import LaunchFile, Remark, all_rules
from ringdoctor.lint.text.source import Edit, Source
from ringdoctor.lint.text.suppress import Suppressions
from ringdoctor.model.findings import SEVERITIES, Finding
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.problem import Versions

_ABOUT_ANY_WORD = ("launch.syntax", "launch.container")
_OF_ANY_FILE = (
    ConfigKeys,
    ExportInEnv,
    JsonFile,
    NoInstruction,
    PodContainer,
    PodTemplate,
    RepeatedKey,
    SetInTheSameEnv,
    StartedScript,
    Workload,
)
_FOR_A_JOB = {"CUDA_VISIBLE_DEVICES", "NPROC_PER_NODE"}


class Result(NamedTuple):
    """Pairs a finding with the edits that mend it."""

    finding: Finding
    edits: tuple[Edit, ...]
    """The safe rewrite, if there is one."""


def judge(source: Source, versions: Versions, facts: Facts | None = None) -> list[Result]:
    """Return a file's findings in its order. A line that runs several times counts once, at its worst.

    What the readers find is added to `facts`, which also says how to reach the files that this one names.
    """
    limit_tokens(source.content)
    facts = facts or Facts()
    try:
        remarks = list(_remarks(source, facts, versions))
    except RecursionError:
        raise Refused("is nested too deeply") from None
    unique: dict[tuple[int, str, str], Remark] = {}
    for remark in sorted(remarks, key=lambda remark: (remark.at, SEVERITIES.index(remark.problem.severity))):
        # One container may lack several things.
        detail = remark.problem.summary if remark.problem.id == "launch.container" else ""
        unique.setdefault((remark.at, remark.problem.id, detail), remark)
    suppressions = Suppressions(source)
    # What is wrong with an unknown variable is its name, and its value may be anything.
    private = {one.value.start for one in facts.settings if one.value.s and one.name.s not in catalogue()}
    results = (_result(source, remark, private) for remark in unique.values())
    return _without_echoes([result for result in results if not suppressions.cover(result.finding)])


def _without_echoes(results: list[Result]) -> list[Result]:
    """Drop the notes about a launch on a line that has a warning or an error about it."""

    def line(result: Result) -> int | None:
        is_about_launch = result.finding.id.startswith(("launch.", "rendezvous."))
        is_of_a_container = result.finding.id == "launch.container"
        return result.finding.evidence[0].line if is_about_launch and not is_of_a_container else None

    faulty = {line(result) for result in results if result.finding.severity != "note"} - {None}
    return [one for one in results if one.finding.severity != "note" or one.edits or line(one) not in faulty]


def is_understood(source: Source, facts: Facts) -> bool:
    """Tell whether the readers found anything that the rules judge."""
    is_python = registry.format_of(PurePath(source.name).name, source.content) == "python"
    if is_python and not facts.parse_failure and "import " in source.content:
        return True  # a whole program, which sets no variables
    starts_a_job = any(
        launch.tool != "program" or launch.context.step or not _FOR_A_JOB.isdisjoint(launch.environment)
        for launch in facts.launches
    )
    observed = any(not isinstance(one, _OF_ANY_FILE) for one in facts.observations)
    return bool(starts_a_job or facts.settings or facts.allocations or facts.losses or observed)


def _remarks(source: Source, facts: Facts, versions: Versions) -> Iterator[Remark]:
    format = registry.format_of(PurePath(source.name).name, source.content)
    registry.read(format, source.text, facts)
    file = LaunchFile(source, format, facts, versions)
    end = file.final_exit
    for check in all_rules():
        for remark in check(file):
            is_unreached = end is not None and remark.at > end
            yield (
                remark._replace(problem=remark.problem._replace(severity="note")) if is_unreached else remark
            )


def _result(source: Source, remark: Remark, private: set[int]) -> Result:
    by_line: dict[int, int] = {}
    for at in (remark.at, *remark.also):
        by_line.setdefault(source.place(at)[0], at)
    problem = remark.problem
    about = set() if problem.id in _ABOUT_ANY_WORD else {remark.at, *remark.also} - private
    evidence = [source.evidence(at, about) for at in by_line.values()]
    finding = Finding(
        id=problem.id, severity=problem.severity, summary=problem.summary, evidence=evidence, fix=problem.fix
    )
    return Result(finding, remark.edits if all(map(source.allows, remark.edits)) else ())
