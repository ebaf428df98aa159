"""Variables in a launch command that have no value there, and names that are set in vain."""

import re
from collections.abc import Iterator
from functools import cached_property

from ringdoctor.launchers.options import table
from ringdoctor.lint.facts import Launch
from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.text.placed import UNKNOWN, Text
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.names import typo_distance
from ringdoctor.rules.env.problem import Problem

# What shells, launchers, schedulers and platforms set.
_PROVIDED = (
    r"\W|\d+|_|HOME|USER|PWD|PATH|RANDOM|HOST(?:NAME)?|TMPDIR|SCRATCH|WORK|UID|(?:NODE_|LOCAL_|GROUP_)?RANK"
    r"|MASTER_(?:ADDR|PORT)|(?:LOCAL_)?WORLD_SIZE"
    r"|(?:BASH|PBS|LSB|SGE|OMPI|PMIX?|PET|CUDA|CONDA|SKYPILOT|LWS|SM|AZ|AWS|ARNOLD|MLP|MA|VC|HF|WANDB)_\w+"
)
_ONLY_IF_ASKED_FOR = {
    "SLURM_GPUS_PER_NODE": "gpus-per-node",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_GPUS": "gpus",
}
_READ_BY_THE_JOB = (
    *(
        "CUDA_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_DEVICE_MAX_CONNECTIONS",
        "PYTORCH_CUDA_ALLOC_CONF",
    ),
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "OMP_NUM_THREADS"),
)
_MOST_NAMES = 200


def _is_near(one: str, other: str) -> bool:
    """Tell whether two names differ by a slip, and not by a number or a letter that tells them apart."""
    if re.sub(r"\d", "", one) == re.sub(r"\d", "", other):
        return False
    first, second = (name.upper().replace("_", "") for name in (one, other))
    allowed = (len(first) > 4) + (len(first) > 11)
    return typo_distance(first, second, allowed) <= allowed


def _stem(name: str) -> str:
    """Return what NNODES, NUM_NODES and node_count have in common."""
    counted = re.sub(r"^(?:NUM_?|N_|N(?=NODE|GPU|PROC))(.+)|(.+)_(?:NUM|COUNT)$", r"#\1\2", name.upper())
    return counted.replace("_", "").rstrip("S")


class _Names:
    """Knows where a file assigns, expands and otherwise mentions each name."""

    def __init__(self, file: LaunchFile) -> None:
        self._text = "\n".join([file.source.content, *file.facts.sourced])
        self._code = re.sub(r"(?m)(?<!\S)#.*", lambda comment: " " * len(comment[0]), self._text)

    @cached_property
    def assigned(self) -> dict[str, re.Match[str]]:
        """Return the first assignment of each name that starts a line."""
        found = re.finditer(r"(?m)(?<!\\\n)^[ \t]*(export +)?([A-Za-z_]\w*)=(.*)", self._code)
        return {match[2]: match for match in reversed(list(found))}

    @cached_property
    def expanded(self) -> set[str]:
        sums = " ".join(re.findall(r"\(\(.{0,200}?\)\)|\$\[.{0,200}?\]", self._code))
        return {*re.findall(r"\$\{?[#!]?(\w+)", self._code), *re.findall(r"\w+", sums)}

    @cached_property
    def explained(self) -> set[str]:
        """Return the names that stand anywhere without a `$`, comments included, or that are tested."""
        tested = re.findall(r"\$\{(\w+):?[-=?+]", self._text) + re.findall(
            r"-[zn] +\"?\$\{?(\w+)", self._text
        )
        return {*re.findall(r"(?<![\w$-])(?<!\$\{)\w+", self._text), *tested}

    @cached_property
    def unused(self) -> list[str]:
        return [name for name in self.assigned if name not in self.expanded][:_MOST_NAMES]

    def intended(self, name: str) -> str | None:
        """Return the variable that the file sets, and probably means by this one that it does not set."""
        words = set(name.upper().split("_"))
        for other in self.unused:
            is_local = not self.assigned[other][1] and not re.fullmatch(_PROVIDED, other)
            theirs = set(other.upper().split("_"))
            is_renamed = (words <= theirs or theirs <= words) and len(words ^ theirs) <= 1
            if _is_near(name, other) or (is_local and is_renamed):
                return other
        return self._by_stem.get(_stem(name))

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        return {_stem(name): name for name in self.assigned}


def _is_job(launch: Launch) -> bool:
    return launch.tool != "program" or launch.context.step is not None


def _unset_in(words: list[Text], file: LaunchFile) -> dict[int, str]:
    places = (word.at[match.start()] for word in words for match in re.finditer(UNKNOWN, word.s))
    return {at: file.facts.unset[at] for at in places if at in file.facts.unset}


def _remark(severity: Severity, summary: str, fix: str, at: int) -> Remark:
    return Remark(Problem("launch.unset", severity, summary, fix), at)


@rule(Subject.OPTIONS)
def unset_variable(file: LaunchFile) -> Iterator[Remark]:
    """Report a variable in a launch command that nothing sets in time, where the file shows what is meant."""
    names = _Names(file)
    seen: set[str] = set()
    for launch in filter(_is_job, file.facts.launches):
        for at, name in _unset_in(launch.words, file).items():
            if name in seen or re.fullmatch(_PROVIDED, name) or len(seen) > _MOST_NAMES:
                continue
            seen.add(name)
            if name.startswith("SLURM"):
                yield from _from_slurm(name, at, file, names)
            elif file.format == "shell" and not file.facts.sources_unseen:
                yield from _from_the_file(name, at, launch, names)


def _from_slurm(name: str, at: int, file: LaunchFile, names: _Names) -> Iterator[Remark]:
    if name in names.explained or file.facts.sources_unseen:
        return
    known = table("slurm-variables").options
    if name not in known and (meant := next((real for real in known if _is_near(name, real)), None)):
        yield _remark("warning", f"SLURM sets no {name}, so it is empty.", f"Did you mean {meant}?", at)
    option = _ONLY_IF_ASKED_FOR.get(name)
    headers = [command for command in file.facts.observed(Invocation) if command.tool == "sbatch"]
    asks_otherwise = any(header.get("gres", *_ONLY_IF_ASKED_FOR.values()) for header in headers)
    if option and asks_otherwise and not any(one.get(option) for one in file.facts.observed(Invocation)):
        summary = f"SLURM sets {name} only for --{option}, and this job asks for its GPUs otherwise."
        yield _remark("warning", summary, "Use $SLURM_GPUS_ON_NODE for the GPUs of one node.", at)


def _from_the_file(name: str, at: int, launch: Launch, names: _Names) -> Iterator[Remark]:
    assignment = names.assigned.get(name)
    if launch.environment.get(name, Text()).literal and not launch.context.shells:
        summary = f"The shell expands ${name} before it is set, so here it is empty."
        yield _remark("warning", summary, f"Set {name} on a line of its own, above.", at)
    elif assignment and assignment.start() > at and name not in assignment[3]:
        if not (launch.context.looped or launch.context.conditional or launch.context.shells):
            yield _remark(
                "warning", f"{name} is set only further down, so here it is empty.", "Move it up.", at
            )
    elif name not in names.explained:
        meant = names.intended(name)
        is_the_script = launch.tool in TOOLS and not launch.arguments and launch.words[-1].start == at
        scripts = [other for other in names.unused if re.search(r"\.py\b", names.assigned[other][3])]
        if meant := meant or (scripts[0] if is_the_script and scripts else None):
            summary = f"Nothing in this file sets {name}, so it is empty unless the caller exports it."
            # A name that the file does use may be its copy of the caller's variable.
            is_sure = meant in names.unused or name not in names.assigned[meant][3]
            is_sure &= _is_near(name, meant) or not name.endswith(("ARGS", "OPTS"))  # often left empty
            yield _remark("warning" if is_sure else "note", summary, f"Did you mean ${meant}?", at)


@rule(Subject.VARIABLES)
def unset_elsewhere(file: LaunchFile) -> Iterator[Remark]:
    """Note a variable outside the launch command that nothing sets, beside a similar one that is set."""
    if file.format != "shell" or file.facts.sources_unseen:
        return
    names = _Names(file)
    jobs = filter(_is_job, file.facts.launches)
    seen = {name for launch in jobs for name in _unset_in(launch.words, file).values()}
    for at, name in file.facts.unset.items():
        is_given = name in names.explained or name.startswith("SLURM") or re.fullmatch(_PROVIDED, name)
        if is_given or name in seen or len(seen) > _MOST_NAMES:
            continue
        seen.add(name)
        if (meant := names.intended(name)) and name not in names.assigned[meant][3]:
            summary = f"Nothing in this file sets {name}, so it is empty unless the caller exports it."
            yield _remark("note", summary, f"Did you mean ${meant}?", at)


@rule(Subject.OPTIONS)
def name_for_value(file: LaunchFile) -> Iterator[Remark]:
    """Report `--nnodes NODES` and `--nnodes $(NODES)`, where the file's own variable is meant."""
    names = _Names(file)
    for command in file.facts.observed(Invocation) if file.format == "shell" else ():
        wants_values = (one for one in command.options if one.name not in ("", "x", "export", "job-name"))
        for value in filter(None, (option.value for option in wants_values)):
            as_command = re.match(r"\$\((\w+)\)", file.source.content[value.start : value.start + 80])
            name = as_command[1] if as_command else value.s.strip("{}")
            is_variable = re.fullmatch(r"[A-Z][A-Z_]{3,}", name) and name in names.assigned
            if is_variable and not names.assigned[name][3].strip("\"'").startswith(name):
                summary = f"{command.tool} does not get the value of {name} from this."
                yield _remark("warning", summary, f"Write ${{{name}}}.", value.start)


@rule(Subject.VARIABLES)
def set_in_vain(file: LaunchFile) -> Iterator[Remark]:
    """Report a misspelt CUDA_VISIBLE_DEVICES or MASTER_ADDR, and a choice of GPUs that is not exported."""
    names, content = _Names(file), file.source.content
    jobs = [launch for launch in file.facts.launches if _is_job(launch) and launch.words]
    exported = {name for launch in jobs for name in launch.environment}
    for name in sorted(exported - set(_READ_BY_THE_JOB))[:_MOST_NAMES]:
        meant = next(
            (real for real in _READ_BY_THE_JOB if name[:2] == real[:2] and _is_near(name, real)), None
        )
        if meant and meant not in exported and name not in names.expanded and (at := content.find(name)) >= 0:
            summary = f"Neither CUDA nor PyTorch reads {name}, so it has no effect."
            yield Remark(Problem("env.unknown", "warning", summary, f"Did you mean {meant}?"), at)
    name = "CUDA_VISIBLE_DEVICES"
    if (
        jobs
        and name in content
        and name not in exported
        and name not in names.expanded
        and not file.facts.sourced
    ):
        chosen = re.search(rf"(?m)^({name})=\"?(\d[\d,]*)\"?[ \t]*$", content)
        if chosen and chosen.start() < jobs[-1].at and not file.facts.allocations:
            summary = f"{name} is set but not exported, so the job sees every GPU."
            severity: Severity = "note" if chosen[2].startswith("0") else "warning"
            yield Remark(
                Problem("env.not-forwarded", severity, summary, f"Write: export {name}=..."), chosen.start()
            )


@rule(Subject.RANKS)
def count_not_passed(file: LaunchFile) -> Iterator[Remark]:
    """Report torchrun without the node rank that its nodes need, or with SLURM's one task as its ranks."""
    names = _Names(file)
    for launch in file.facts.launches:
        if launch.tool != "torchrun" or launch.has_hidden_options:
            continue
        ranks, nodes = launch.count("nproc_per_node"), launch.options.get("nnodes", Text())
        if ranks and ranks.value == 1 and "SLURM_NTASKS_PER_NODE" in file.source.content[ranks.at :][:24]:
            summary = "SLURM starts one task a node here, so torchrun starts only one rank on each."
            yield Remark(Problem("launch.shape", "warning", summary, "Write --nproc-per-node=gpu."), ranks.at)
        by_hand = not launch.context.step and not launch.context.allocation and file.format == "shell"
        lacks_rank = launch.static and "master_addr" in launch.options and "node_rank" not in launch.options
        lacks_rank = lacks_rank and not re.search("--node.rank", file.source.content)
        if by_hand and lacks_rank and nodes.s and nodes.likely != "1" and "NODE_RANK" in names.assigned:
            summary = (
                "NODE_RANK is set, but torchrun does not read it. Without --node-rank every node is node 0."
            )
            problem = Problem("launch.shape", "warning", summary, 'Add --node-rank="$NODE_RANK".')
            yield Remark(problem, launch.at, (nodes.start,))
