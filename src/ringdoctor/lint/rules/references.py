"""Variables that have no value where a script expands them."""

import re
from collections.abc import Iterator
from functools import partial

from ringdoctor.lint.facts import Launch
from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.observations import SetInTheSameEnv
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.shell_code import shell_code
from ringdoctor.lint.text.names import MOST_NAMES, Names, is_near, is_provided
from ringdoctor.lint.text.placed import UNKNOWN, Text
from ringdoctor.model.findings import Severity

_SET_BY_CUSTOM = re.compile(
    r"\w*(?:_HOME|_TOKEN|_KEY|_PROXY|_proxy|EXTRA|YOUR_|PATH_TO)\w*|EBROOT\w+|MODULES\w+"
)
_FROM_A_PLATFORM = re.compile(r"(?:NODE_)?RANK|MASTER_(?:ADDR|PORT)|WORLD_SIZE")
_BARE_EXPANSION = re.compile(r"(?<![\\$])(?<!-[zn] )(?<!-[zn] \")\$\{?#?([A-Za-z_]\w*)\b(?!:?[-=?+][^\n]*\})")
_COMMANDS = ("pwd", "hostname", "nproc", "date", "whoami")
_COUNTS = ("nnodes", "nproc_per_node", "num_processes")
_MANY_SETTINGS = 10
_MOST_FROM_THE_CALLER = 3
"""A script that expands more variables than this without setting them takes its settings from its caller."""


def _unset_in(words: list[Text], file: LaunchFile) -> dict[int, str]:
    places = (word.at[match.start()] for word in words for match in re.finditer(UNKNOWN, word.s))
    return {at: file.facts.unset[at].name for at in places if at in file.facts.unset}


_remark = partial(remark, "launch.unset")


def _never_set(severity: Severity, name: str, meant: str | None, at: int) -> Remark:
    summary = f"Nothing in this file sets {name}, so it is empty unless the caller exports it."
    fix = f"Did you mean ${meant}?" if meant else f'Set it, or require it with : "${{{name}:?}}"'
    return _remark(severity, summary, fix, at)


def _set_too_late(severity: Severity, name: str, at: int) -> Remark:
    return _remark(severity, f"{name} is set only further down, so here it is empty.", "Move it up.", at)


@rule(Subject.OPTIONS)
def unset_in_launch(file: LaunchFile) -> Iterator[Remark]:
    """Report a variable in a launch command that nothing sets in time, where the file shows what is meant."""
    seen: set[str] = set()
    for launch in file.facts.launches if file.format == "shell" and not file.facts.sources_unseen else ():
        for at, name in _unset_in(launch.words if launch.is_job else [], file).items():
            if name in seen or is_provided(name) or name.startswith("SLURM") or len(seen) > MOST_NAMES:
                continue
            seen.add(name)
            yield from _in_launch(name, at, launch, file.names)


def _in_launch(name: str, at: int, launch: Launch, names: Names) -> Iterator[Remark]:
    assignment = names.assigned.get(name)
    if launch.environment.get(name, Text()).literal and not launch.context.shells:
        summary = f"The shell expands ${name} before it is set, so here it is empty."
        yield _remark("warning", summary, f"Set {name} on a line of its own, above.", at)
    elif assignment and assignment.start() > at and name not in assignment[3]:
        if not (launch.context.looped or launch.context.conditional or launch.context.shells):
            yield _set_too_late("warning", name, at)
    elif name not in names.explained:
        meant = names.intended(name)
        is_the_script = launch.tool in TOOLS and not launch.arguments and launch.words[-1].start == at
        scripts = [other for other in names.unused if re.search(r"\.py\b", names.assigned[other][3])]
        if meant := meant or (scripts[0] if is_the_script and scripts else None):
            # A name that the file does use may be its copy of the caller's variable.
            is_sure = meant in names.unused or name not in names.assigned[meant][3]
            is_sure &= is_near(name, meant) or not name.endswith(("ARGS", "OPTS"))  # often left empty
            yield _never_set("warning" if is_sure else "note", name, meant, at)


def _is_printed(at: int, file: LaunchFile) -> bool:
    line = file.source.lines[file.source.place(at)[0] - 1]
    return bool(re.match(r"\s*(?:echo|printf) [^|>]{0,400}$", line))


def _first_uses(file: LaunchFile) -> dict[str, int]:
    """Return where each variable that nothing defines is first expanded, if possible not by echo."""
    names, code = file.names, shell_code(file)
    written = re.finditer(_BARE_EXPANSION, code.expanded) if code else ()
    uses = {match.start(): match[1] for match in written}
    uses |= {at: unset.name for at, unset in file.facts.unset.items() if not unset.context.step}
    is_batch = any(job.scheduler == "sbatch" for job in file.facts.allocations)
    # No platform has set up a job whose script names itself as the master.
    is_on_its_own = is_batch or re.search(r"\bMASTER_ADDR=\"?(?:localhost|127\.)", names.code)
    first: dict[str, int] = {}
    for at, name in sorted(uses.items()) if code else ():
        is_given = is_provided(name) and not (is_on_its_own and _FROM_A_PLATFORM.fullmatch(name))
        is_known = name in names.defined or name in names.documented
        is_new = name not in first or _is_printed(first[name], file)
        if is_new and not (is_given or is_known or name.startswith("SLURM")) and len(first) < MOST_NAMES:
            first[name] = at
    return first


@rule(Subject.VARIABLES)
def never_set(file: LaunchFile) -> Iterator[Remark]:
    """Note a variable that nothing sets: beside a similar one, or in a script that sets most of its own."""
    names, uses = file.names, _first_uses(file)
    expected = names.tested | names.compared | {name for name, at in uses.items() if _is_printed(at, file)}
    has_settings = len(names.assigned) > 1 or bool(re.search(r"(?m)^\w+=\"?\$\{?1\b", names.code))
    expects_few = len(uses.keys() - expected) <= _MOST_FROM_THE_CALLER
    counts = _unset_counts(file) if file.facts.allocations else set()
    for name, at in uses.items():
        meant = names.intended(name) or names.similar(name)
        meant = meant or (names.left_over(name) if expects_few and name not in expected else None)
        is_self_contained = expects_few and (has_settings or name in counts)
        starts = [name[: end.start()] for end in re.finditer("_", name)]
        start = next((start for start in reversed(starts) if start in names.defined), None)
        if name in _COMMANDS and name not in expected:
            yield _remark("note", f"{name} is a command, and no variable.", f"Write $({name}).", at)
        elif name in names.tested:
            if meant in names.unused and meant and is_near(name, meant):
                yield _never_set("note", name, meant, at)
        elif start and (name.endswith("_") or not name.isupper()) and not meant:
            summary = f"The shell takes {name} for one name, which nothing in this file sets."
            yield _remark("note", summary, f"Did you mean ${{{start}}}{name[len(start) :]}?", at)
        elif meant and name not in names.assigned[meant][3]:
            yield _never_set("note", name, meant, at)
        elif is_self_contained and not (meant or name in expected or _is_the_callers(name, at, file)):
            yield _never_set("note", name, None, at)


def _unset_counts(file: LaunchFile) -> set[str]:
    """Return the variables without a value from which launchers take their counts."""
    values = [one.options.get(count, Text()) for one in file.facts.launches for count in _COUNTS]
    return set(_unset_in(values, file).values())


def _is_the_callers(name: str, at: int, file: LaunchFile) -> bool:
    """Tell by its name, by a sourced file or by `OWN=$NAME` that the variable is to come from outside."""
    # A script that keeps its own settings in lower case takes only upper-case ones from a sourced file.
    is_a_setting = name.islower() and sum(map(str.islower, file.names.assigned)) > _MANY_SETTINGS
    if _SET_BY_CUSTOM.fullmatch(name) or (file.facts.sources_unseen and not is_a_setting):
        return True
    line = file.source.lines[file.source.place(at)[0] - 1]
    return bool(re.match(r"\s*(?:export +)?\w+=\"?(?:\$\{\w+:-\"?)?\$\{?\w+[}\"]*\s*(?:#|$)", line))


@rule(Subject.VARIABLES)
def set_too_late(file: LaunchFile) -> Iterator[Remark]:
    """Note a variable that is expanded above its first assignment, or that is assigned only to itself."""
    names, seen = file.names, set()
    for at, (name, context) in file.facts.unset.items() if shell_code(file) else ():
        assignment = names.assigned.get(name)
        if not assignment or name in seen or context.looped or context.step or file.facts.sources_unseen:
            continue
        seen.add(name)
        is_local = not assignment[1] and not is_provided(name)
        line = file.source.lines[file.source.place(at)[0] - 1]
        if is_local and context.conditional and re.fullmatch(rf"\"?\$\{{?{name}\}}?\"?\s*", assignment[3]):
            yield _remark("note", f"This assigns {name} to itself.", "Give it the value that is meant.", at)
        elif (
            assignment.start() > at and name not in names.tested and not re.search(r"\b(?:echo|trap) ", line)
        ):
            is_extended = name in assignment[3] and (assignment[1] or name.endswith("PATH"))
            if not is_extended and not is_provided(name) and not re.search(rf"\b{name}\b", names.code[:at]):
                yield _set_too_late("note", name, at)


@rule(Subject.VARIABLES)
def set_in_the_same_env(file: LaunchFile) -> Iterator[Remark]:
    """Note `ENV A=1 B=$A`, in which Docker expands the value from before the instruction."""
    for (name,) in file.facts.observed(SetInTheSameEnv):
        summary = f"Docker expands {name.s} before this ENV sets it, so it is empty unless the image has it."
        yield _remark("note", summary, "Set it in an ENV of its own, above.", name)


@rule(Subject.OPTIONS)
def name_for_value(file: LaunchFile) -> Iterator[Remark]:
    """Report `--nnodes NODES` and `--nnodes $(NODES)`, where the file's own variable is meant."""
    names = file.names
    for command in file.facts.observed(Invocation) if file.format == "shell" else ():
        wants_values = (one for one in command.options if one.name not in ("", "x", "export", "job-name"))
        for value in filter(None, (option.value for option in wants_values)):
            as_command = re.match(r"\$\((\w+)\)", file.source.content[value.start : value.start + 80])
            name = as_command[1] if as_command else value.s.strip("{}")
            is_variable = re.fullmatch(r"[A-Z][A-Z_]{3,}", name) and name in names.assigned
            if is_variable and not names.assigned[name][3].strip("\"'").startswith(name):
                summary = f"{command.tool} does not get the value of {name} from this."
                yield _remark("warning", summary, f"Write ${{{name}}}.", value.start)
