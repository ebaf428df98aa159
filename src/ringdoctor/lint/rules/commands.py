"""Commands that start another program than they are meant to, or none."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath

from ringdoctor.launchers.options import table
from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.launchers import PYTHON, TOOLS
from ringdoctor.lint.observations import CutCommand
from ringdoctor.lint.rules import renames
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.shell_code import shell_code
from ringdoctor.lint.text.names import MOST_NAMES, is_near
from ringdoctor.lint.text.placed import UNKNOWN, Text
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.names import typo_distance
from ringdoctor.rules.env.problem import Problem

_COMMON = (
    *("torchrun", "accelerate", "deepspeed", "python", "python3", "sbatch", "mpirun", "scontrol"),
    *("export", "source", "module", "singularity", "apptainer", "docker", "conda", "mkdir", "echo", "srun"),
)
_ALSO_REAL = re.compile(
    r"[iwc]?python[\d.w]*|cython|[dq]batch|batch|[a-z]{0,2}run|sruns?|ompirun|exports?|mkdirs?|dockerd|[a-z]+\d"
)
_LAUNCHER_MODULES = ("torch.distributed.launch", "torch.distributed.run")
_NO_COMMAND = re.compile(
    r"[a-z]|[\d.,]*\d|--?[A-Za-z][\w.=-]*|[-+,/=\\]+|=.+|//.*|:wq?|[\w-]+\.(?:py|ya?ml|json|txt|log)"
)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_remark = partial(remark, "launch.option")


@rule(Subject.OPTIONS)
def misspelt_command(file: LaunchFile) -> Iterator[Remark]:
    """Report a command that is a slip away from a launcher or a common command."""
    commands = file.facts.commands if shell_code(file) and not file.facts.parse_failure else []
    for word in {one.words[0].s: one.words[0] for one in commands if len(one.words) > 1}.values():
        if word.s in _COMMON or not word.s.isalnum() or _ALSO_REAL.fullmatch(word.s):
            continue
        meant = next((real for real in _COMMON if typo_distance(word.s.lower(), real, 1) <= 1), None)
        if meant and not re.search(rf"\b{word.s} ?[(={{]", file.names.code):
            may_be_another_program = len(meant) < 8 and meant != "export"
            severity: Severity = "note" if may_be_another_program else "warning"
            problem = Problem(
                "launch.syntax", severity, "This is no command that lint knows.", f"Did you mean {meant}?"
            )
            yield Remark(problem, word.start)


@rule(Subject.OPTIONS)
def stray_word(file: LaunchFile) -> Iterator[Remark]:
    """Note a command that is a letter, a number, an option or a sign, as a slip of the hand leaves them."""
    is_cut = file.facts.parse_failure or file.facts.observed(CutCommand)
    for command in file.facts.commands if shell_code(file) and not is_cut else ():
        word = command.words[0] if command.is_written and command.words else Text()
        line, column = file.source.place(word.start)
        starts_a_line = not file.source.lines[line - 1][: column - 1].strip()
        is_written_out = (starts_a_line or command.assignments) and command.at <= word.start <= command.end
        if is_written_out and _NO_COMMAND.fullmatch(word.s) and f"{word.s}()" not in file.names.code:
            problem = Problem(
                "launch.syntax",
                "note",
                "The shell runs this as a command.",
                "Remove it, or join it to its line.",
            )
            yield Remark(problem, word.start)


@rule(Subject.OPTIONS)
def misspelt_function(file: LaunchFile) -> Iterator[Remark]:
    """Note a command that is a slip away from the script's function, and a directive without its #."""
    commands = file.facts.commands if shell_code(file) else []
    functions = re.findall(r"(?m)^[ \t]*(?:function +)?(\w{6,80}) ?\(\)", file.names.code)[:MOST_NAMES]
    for word in list({one.words[0].s: one.words[0] for one in commands if one.words}.values())[:MOST_NAMES]:
        if word.s in ("SBATCH", "PBS"):
            summary = "Without its # this is a command, and the scheduler reads no directive below it."
            yield _remark("warning", summary, "Put a # before it.", word)
        elif word.s.isidentifier() and word.s not in (*functions, "printf") and not file.facts.sources_unseen:
            for meant in [function for function in functions if is_near(word.s, function)][:1]:
                problem = Problem(
                    "launch.syntax", "note", "The script has no such function.", f"Did you mean {meant}?"
                )
                yield Remark(problem, word.start)


@rule(Subject.OPTIONS)
def old_launcher(file: LaunchFile) -> Iterator[Remark]:
    """Note torch.distributed.launch without --use-env, whose argument for the script changed in PyTorch 2."""
    commands = [one for one in file.facts.observed(Invocation) if one.tool == "torch.distributed.launch"]
    for command in commands[:1] if commands and renames.surely_runs_new_torch(file) else ():
        if not command.has_hidden_options and not command.get("use_env") and command.arguments:
            summary = (
                "Since PyTorch 2.0 this passes --local-rank, which a script that takes --local_rank refuses."
            )
            problem = Problem(
                "launch.option", "note", summary, "Use torchrun, and read LOCAL_RANK in the script."
            )
            yield Remark(problem, command.at)


@rule(Subject.OPTIONS)
def wrong_for_python(file: LaunchFile) -> Iterator[Remark]:
    """Report Python that gets a file as a module, no Python file as its script, or a misspelt launcher."""
    for launch in file.facts.launches:
        words = [word for word in launch.words[1:4] if word.s != "-u"] if launch.tool == "python" else []
        first, second = [*words, Text(), Text()][:2]
        if first.s == "-m" and _is_a_file(second):
            yield _file_as_module(second)
        elif first.s in (*_LAUNCHER_MODULES, "torchrun", "python", "python3"):
            summary = f"Python looks for a file named {first.s}."
            yield _remark("warning", summary, "Remove the python before it, or add -m.", first)
        elif first.s == "-m" and second.s == "torchrun":
            yield _remark("warning", "PyTorch has no such module.", "Write torchrun alone.", second)
        elif first.s == "-m" and second.literal:
            for module in _LAUNCHER_MODULES:
                if second.s.startswith("torch") and 0 < typo_distance(second.s, module, 2) <= 2:
                    yield _remark("warning", "PyTorch has no such module.", f"Did you mean {module}?", second)
        elif re.fullmatch(r"--(?!version|help|check-hash)[a-z][\w-]+(?:=.*)?", first.s):
            summary = "Python takes this option for its own, because no script stands before it."
            yield _remark("warning", summary, "Name the script first.", first)
        else:
            yield from _no_python_file("Python", first)


def _is_a_file(word: Text) -> bool:
    return bool(re.fullmatch(r"[\w.-]+/[\w./-]+|[\w.]+\.py", word.s))


def _file_as_module(word: Text) -> Remark:
    summary = "-m takes a module's name, and this is a file's."
    return _remark("warning", summary, "Remove -m, or write package.module.", word)


def _no_python_file(tool: str, script: Text) -> Iterator[Remark]:
    if re.search(r"\.(?:sh|ya?ml|json)$", script.s) and not script.s.startswith("-"):
        summary = f"{tool} runs this as a Python script, and by its name it is none."
        yield _remark("note", summary, "Name the Python script here.", script)
    elif re.fullmatch(r"\w+(?:\.[a-z]\w*)*\.(?!py)[a-z]\w{3,}", script.s):
        yield _remark("note", f"{tool} looks for a file, and this is a module's name.", "Add -m.", script)
    elif re.fullmatch(r"(?:src|scripts?|tools|examples)(?:\.[a-z]\w*)+\.py", script.s):
        yield _remark("note", "Dots separate no folders in a file's name.", "Write slashes.", script)


@rule(Subject.OPTIONS)
def wrong_for_launcher(file: LaunchFile) -> Iterator[Remark]:
    """Report a launcher whose script is `python`, a variable, a flag's value, or no Python file."""
    commands = file.facts.observed(Invocation)
    unclear = {command.at for command in commands if not all(option.name for option in command.options)}
    for launch in file.facts.launches:
        if launch.tool not in TOOLS or not launch.arguments or launch.at in unclear:
            continue
        script = launch.arguments[0]
        if launch.options.keys() & {"no_python", "run_path"}:
            continue
        if "module" in launch.options:
            yield from [_file_as_module(script)] if _is_a_file(script) else []
        elif PYTHON.fullmatch(script.s) or _ASSIGNMENT.match(script.s):
            summary = f"{launch.tool} starts Python itself, and takes this word for the script."
            yield _remark(
                "warning", summary, "Name only the script. Variables go before the launcher.", script
            )
        elif re.fullmatch(r"(?i)true|false|[\d,]+|=", script.s):
            summary = f"The option before this takes no such value, so {launch.tool} takes it for the script."
            yield _remark("warning", summary, "Remove it.", script)
        elif (
            re.fullmatch(r"[a-z][\w-]*", script.s)
            and UNKNOWN not in launch.options
            and "which" not in file.source.content
        ):
            summary = f"{launch.tool} takes this for the file of a Python script."
            yield _remark("note", summary, "Add -m for a module, or --no-python for a command.", script)
        else:
            yield from _no_python_file(launch.tool, script)


@rule(Subject.OPTIONS)
def no_program(file: LaunchFile) -> Iterator[Remark]:
    """Report srun or nohup before a variable or a builtin, bash before Python, accelerate without launch."""
    for command in file.facts.observed(Invocation):
        is_understood = command.tool in ("srun", "mpirun") and all(one.name for one in command.options)
        for word in command.arguments[:1] if is_understood else ():
            if re.match(r"[a-z-]{4,}=", word.s) and table(command.tool).meanings(
                f"--{word.s.partition('=')[0]}"
            ):
                yield _remark(
                    "warning", f"{command.tool} takes this for the program.", "Start it with --.", word
                )
            elif _ASSIGNMENT.match(word.s) or word.s in ("cd", "export", "source", "module"):
                summary = f"{command.tool} starts no shell, so it looks for a program of this name."
                yield _remark("warning", summary, "Use env NAME=value, or bash -c '...'.", word)
    for one in file.facts.commands if shell_code(file) else ():
        name, word = [*one.words, Text(), Text()][:2]
        if name.s in ("nohup", "exec") and _ASSIGNMENT.match(word.s):
            yield _remark("warning", f"{name.s} takes this for the program.", "Put it first.", word)
        elif name.s in ("bash", "sh", "source") and word.s.endswith(".py"):
            yield _remark("warning", f"{name.s} reads this as a shell script.", "Start it with python.", word)
        elif name.s == "accelerate" and re.fullmatch(
            r"--(?!help|version).*|.*\.py|la[un]+ch(?<!launch)", word.s
        ):
            yield _remark(
                "warning", "accelerate needs its subcommand here.", "Write accelerate launch.", word
            )


@rule(Subject.OPTIONS)
def no_script(file: LaunchFile) -> Iterator[Remark]:
    """Note srun that starts Python without a script, or the batch script itself without a test for that."""
    own_name = PurePath(file.source.name).name
    for command in file.facts.observed(Invocation) if shell_code(file) else ():
        words = [word for word in command.arguments if word.s not in ("-u", "bash")]
        if command.tool != "srun" or len(words) != 1 or command.get("pty") or command.context.conditional:
            continue
        line = file.source.lines[file.source.place(words[0].start)[0] - 1]
        if PYTHON.fullmatch(words[0].s) and re.search(r"\bsrun\b.* python[\d.]*(?: -u)? *$", line):
            yield _remark(
                "note", "Python gets no script here.", "Name the script, or join the lines.", words[0]
            )
        elif words[0].s.removeprefix("./") == own_name and not re.search(r"\bif\b", file.names.code):
            summary = "This is the script itself, whose tasks then start it again."
            yield _remark("note", summary, "Name the script that the tasks are to run.", words[0])
