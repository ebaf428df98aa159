"""Variables of a batch script that its tasks need and do not get, because they are not exported."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ringdoctor.lint.facts import Launch
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.placed import UNEXPORTED, Text
from ringdoctor.rules.env.problem import Problem

_NAME = re.compile(r"\w+")
_NEEDED = ("nnodes", "nproc_per_node", "node_rank", "master_addr", "master_port", "rdzv_endpoint")


@rule(Subject.RANKS)
def unexported(file: LaunchFile) -> Iterator[Remark]:
    """Report a launcher's option or MASTER_ADDR that is empty inside srun, for want of an export."""
    for launch in file.facts.launches:
        yield from _check(launch, file.source.content)


def _check(launch: Launch, content: str) -> Iterator[Remark]:
    if not launch.context.in_srun:
        return
    for option in _NEEDED:
        if (at := launch.options.get(option, Text()).where(UNEXPORTED)) is not None:
            yield from _unexported(content, at, launch, "the shell that srun starts expands it to nothing")
    at = launch.environment.get("MASTER_ADDR", Text()).where(UNEXPORTED)
    if at is not None and not _uses_master(content):
        yield from _unexported(content, at, launch, "the ranks cannot find the master")


@lru_cache(maxsize=1)
def _uses_master(content: str) -> bool:
    return bool(re.search(r"(?m)^(?![ \t]*(?:#|echo|printf)).*\$\{?MASTER_ADDR", content))


def _unexported(content: str, at: int, launch: Launch, effect: str) -> Iterator[Remark]:
    if name := _NAME.match(content, at):
        summary = f"{name[0]} is set but not exported, so {effect}."
        problem = Problem("env.not-forwarded", "warning", summary, f"Write: export {name[0]}=...")
        yield Remark(problem, at, (launch.at,))
