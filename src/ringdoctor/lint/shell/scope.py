"""A shell's variables, as far as they can be known without running it."""

import ast
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from ringdoctor.lint.facts import Context, Setting
from ringdoctor.lint.text import placed
from ringdoctor.lint.text.placed import DEFAULTED, EARLY_RANK, ONE_BRANCH, UNKNOWN, Text


class Variable(NamedTuple):
    """Holds a shell variable's value: one word, or several for an array."""

    values: Sequence[Text]
    exported: bool = False
    setting: Setting | None = None
    programs_before: int = 0
    """How many programs had run when it was set."""
    defined_at: int | None = None

    @property
    def text(self) -> Text:
        return Text.join(self.values, " ")


Variables = ChainMap[str, Variable]

_LAUNCHER = re.compile(r"^(?!\s*\w+=).*(?:torchrun|torch\.distributed\.\w+|accelerate launch)\s")
# Options that bear on no rule, so it does not matter whether a branch adds them.
_IRRELEVANT_OPTIONS = re.compile(
    r"(?!.*(?:node|task|gpu|gres|proc|rank|mach|master|rdzv|standalone|export|env|host|NCCL))"
    r"(?:\s*--[\w.-]+(?:=[\w./:,-]*)?(?!\S))*\s*",
    re.DOTALL,
)
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
}


def unknown(at: int, *sources: Text) -> Text:
    """Return an unknown value. One made from an early rank or a task's random number keeps that marker."""
    for source, marker in product(sources, (EARLY_RANK, placed.OWN_RANDOM)):
        if (place := source.where(marker)) is not None:
            return Text.made(marker, place)
    return Text.made(UNKNOWN, at)


def merge(variables: Variables, branches: Sequence[dict[str, Variable]]) -> None:
    """Keep what is true whichever branch ran."""
    for name in {name for branch in branches for name in branch}:
        options = [branch.get(name) or variables.get(name) for branch in branches]
        present = [option for option in options if option]
        values = _common(present, complete=len(present) == len(options))
        variables[name] = Variable(values, any(option.exported for option in present))


def _common(options: list[Variable], *, complete: bool) -> Sequence[Text]:
    texts, values = [option.text for option in options], options[0].values
    if complete and all(text.s == texts[0].s for text in texts):
        return values
    # A command line that each branch extends keeps the words that they share.
    shared = _shared_start([f"{text.s} " for text in texts]) if complete else ""
    kept = texts[0][: max(shared.rfind(" "), 0)]
    if not _LAUNCHER.search(kept.s) and (lines := [o for o in options if _LAUNCHER.search(o.text.s)]):
        first, *others = max(lines, key=lambda line: "srun" in line.text.s).values
        return [Text.made(ONE_BRANCH, first.start) + first.strip(), *others]
    rests = [text[len(kept.s) :] for text in texts]
    irrelevant = all(_IRRELEVANT_OPTIONS.fullmatch(rest.s) for rest in rests) and any(
        "--" in rest.s for rest in rests
    )
    ending = [] if irrelevant else [unknown(texts[0].start, *rests)]
    if any(len(option.values) != 1 for option in options):
        return [*_whole(values, kept), *ending]
    return [Text.join([kept, *ending], " ").strip()]


def _shared_start(strings: list[str]) -> str:
    first, last = min(strings), max(strings)
    return first[: next((at for at, letter in enumerate(first) if letter != last[at]), len(first))]


def _whole(values: Sequence[Text], prefix: Text) -> list[Text]:
    kept, length = [], -1
    for value in values:
        length += len(value.s) + 1
        if length <= len(prefix.s):
            kept.append(value)
    return kept


def defaulted(value: Text, at: int) -> Text:
    """Mark a value as a default that the caller may override."""
    return value if value.s.startswith(DEFAULTED) else Text.made(DEFAULTED, at) + value


def from_slurm(name: str, at: int, context: Context) -> Text | None:
    """Return the value of a variable that SLURM sets or that differs between tasks, or None."""
    if name in ("SLURM_PROCID", "SLURM_NODEID", "SLURM_LOCALID") and not context.step:
        return Text.made(EARLY_RANK, at)
    if name in ("SLURM_PROCID", "SLURM_NODEID"):
        return Text.made(placed.TASK_RANK, at)
    if name == "SLURM_LOCALID":
        return Text.made(placed.LOCAL_RANK, at)
    if name in ("SLURMD_NODENAME", "HOSTNAME") and context.in_srun:
        return Text.made(placed.OWN_HOST, at)
    if name == "RANDOM" and context.in_srun:
        return Text.made(placed.OWN_RANDOM, at)
    if name in ("SLURM_NODELIST", "SLURM_JOB_NODELIST"):
        return Text.made(placed.NODE_LIST, at)
    asked = context.allocation if context.allocation and context.allocation.scheduler == "sbatch" else None
    if name in ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"):
        return Text.made(str(asked.nodes.value) if asked and asked.nodes else placed.NODE_COUNT, at)
    count = None
    if asked and not context.step:
        count = {"SLURM_NTASKS": asked.task_count, "SLURM_NTASKS_PER_NODE": asked.tasks_per_node}.get(name)
    return Text.made(str(count.value), at) if count else None


def calculate(expression: Text, at: int, lookup: Callable[[str], Text]) -> Text:
    """Return the result of `$((...))`, which is unknown unless every term is known."""
    terms = {name: lookup(name) for name in re.findall(r"[A-Za-z_]\w*", expression.s)}
    written = re.sub(r"[A-Za-z_]\w*", lambda match: terms[match[0]].s[:81], expression.s).strip()
    if re.fullmatch(r"[0-9+\-*/%() ]{1,80}", written):
        try:
            return Text.made(str(_evaluate(ast.parse(written, mode="eval").body)), at)
        except (SyntaxError, KeyError, ValueError, ZeroDivisionError):
            pass
    return unknown(at, expression, *terms.values())


def _evaluate(node: ast.expr) -> int:
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left), _evaluate(node.right))
    raise ValueError("not integer arithmetic")
