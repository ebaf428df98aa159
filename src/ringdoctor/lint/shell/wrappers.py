"""From a command, through srun, mpirun, ssh, containers and shells, to the program that it starts."""

import re
from collections import ChainMap
from dataclasses import replace
from itertools import pairwise

from ringdoctor.launchers.commands import SERVERS
from ringdoctor.lint import invocations, launchers, registry, schedulers
from ringdoctor.lint.facts import UNKNOWN_WRAPPER, Context, Resources
from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.observations import ContainerVariables
from ringdoctor.lint.shell import containers, forwarding, neighbours
from ringdoctor.lint.shell.scope import Variable
from ringdoctor.lint.shell.state import Shell
from ringdoctor.lint.shell.words import ASSIGNMENT, ENV_FLAG, WORTH_READING, Assignment
from ringdoctor.lint.text.placed import DEFAULTED, ONE_BRANCH, UNEXPORTED, UNKNOWN, Text

_SHELLS = {"bash", "sh", "zsh", "dash", "ksh"}
_REMOTE = {"ssh", "pdsh", "clush", "pssh", "parallel-ssh", "pbsdsh", "pbs_tmrsh", "qrsh", "blaunch"}
MPI_LAUNCHERS = {
    "mpirun",
    "mpiexec",
    "mpiexec.hydra",
    "mpirun.openmpi",
    "orterun",
    "horovodrun",
    "aprun",
    "jsrun",
}
_LOCAL = {
    *("env", "time", "nohup", "exec", "sudo", "timeout", "numactl", "taskset", "stdbuf", "nice", "setsid"),
    *("docker", "nvidia-docker", "podman", "podman-hpc", "nerdctl", "singularity", "apptainer", "enroot"),
    *("shifter", "conda", "mamba", "micromamba", "uv", "poetry", "pixi", "nsys", "su", "ray", "tmux"),
}
_HANDLED = {
    *_SHELLS,
    *_REMOTE,
    *MPI_LAUNCHERS,
    *_LOCAL,
    *launchers.STARTERS,
    "srun",
    "sbatch",
    "salloc",
    "eval",
}
_UTILITIES = re.compile(
    r"echo|printf|print\w*|log\w*|warn\w*|info|die|cat|tee|[ef]?grep|rg|sed|awk|cut|tr|sort|head|tail|wc|which"
    r"|type|command|test|\[\[?|:|true|false|p?kill|killall|pgrep|ps|pip[\d.]*|apt|apt-get|yum|dnf|git|curl|wget|cd"
    r"|ls|mkdir|rm|cp|mv|ln|chmod|touch|tar|rsync|scp|date|hostname|sleep|wait|exit|return|module|ml|ulimit"
    r"|nvidia-smi|rocm-smi|ibstat|ip|ifconfig|getent|nslookup|scontrol|squeue|make|cmake|trap|alias|man|for|case"
)
_COMMON_IN_WRAPPERS = {"echo", "hostname", "nvidia-smi", "mkdir", "pkill", "pip", "grep", "install"}
_SRUN_COUNTS = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE")
"""srun takes its tasks from these, so a script that sets one no longer goes by its directives."""
_FOR_PYTHON = r"-[a-zA-Z]*$|-[WXm]|\S*\.py\b|[\ue000-\ue00a]"
_TAKES_A_NAME = {
    *("--name", "-n", "--entrypoint", "--job-name", "-J", "--user", "-w", "--workdir"),
    *("-launcher", "--launcher", "-bootstrap", "-R", "--rcmd"),
}


def program(word: Text) -> str:
    """Return the name of the program that a word starts, without its folder."""
    return word.s.rpartition("/")[2].lstrip(DEFAULTED + ONE_BRANCH)


def unsized_step(at: int, how: str = UNKNOWN_WRAPPER) -> Resources:
    """Return a step that may run on any number of nodes."""
    return Resources(how, at, counts_tasks=False)


def assign_word(shell: Shell, word: Text, *, export: bool = True) -> None:
    """Set the variable if the word is `NAME=value`."""
    if match := ASSIGNMENT.match(word.s):
        shell.assign(Assignment(word.group(match, 1), [word[match.end() :]]), export=export)


def execute(shell: Shell, words: list[Text], stdin: Text | None) -> None:
    """Go through the wrappers, one at a time, to the program."""
    while words:
        shell.facts.spend(len(words))
        name = program(words[0])
        if words[0].s.startswith(ONE_BRANCH):
            shell.context = replace(shell.context, conditional=True)
        if _UTILITIES.fullmatch(name) and name not in shell.functions:
            return
        if name in ("srun", "sbatch", "salloc"):
            words = _slurm(shell, name, words)
        elif name in _SHELLS or name == "eval":
            words = _shell(shell, name, words, stdin)
        elif name in shell.files:
            shell.script(shell.files.pop(name), whole_file=True)
            return
        elif name in launchers.STARTERS or launchers.PYTHON.fullmatch(name) or launchers.runs_module(words):
            _launch(shell, name, words, stdin)
            return
        elif name == "coverage" and (at := launchers.module_flag(words)):
            _launch(shell, "python", [words[0], *words[at:]])
            return
        else:
            words = _wrapper(shell, name, words, stdin)


def _launch(shell: Shell, name: str, words: list[Text], stdin: Text | None = None) -> None:
    if launchers.PYTHON.fullmatch(name):
        code = words[2] if len(words) > 2 and words[1].s == "-c" else stdin
        if code:
            registry.read("python", code, shell.facts, embedded=True)
            return
    exported = shell.exported()
    environment = {name: variable.text for name, variable in exported.items()}
    launch = launchers.read(name, words, shell.context, environment, shell.facts)
    neighbours.configure(launch, shell.facts)
    neighbours.started(shell, launch)
    if launch.tool == "deepspeed" and "hostfile" in launch.options:
        neighbours.hosts(launch.options["hostfile"], shell.facts)
        forwarding.through_deepspeed(shell, launch)
    for word in launch.arguments:
        if override := re.fullmatch(r"[+\w.]*env\w*\.(\w+)=(.*)", word.s):  # Hydra's form
            shell.facts.assign(word.group(override, 1), word.group(override, 2))
    master = shell.variables.get("MASTER_ADDR")
    if launch.tool == "python" and master and not master.exported and master.defined_at is not None:
        launch.environment["MASTER_ADDR"] = Text.made(UNEXPORTED, master.defined_at)
    shell.programs += 1
    shell.facts.launches.append(launch)
    if launch.tool != "program" or name.endswith("_perf"):
        shell.facts.losses += [loss for loss in shell.context.losses if loss.setting.name.s not in exported]


def _slurm(shell: Shell, name: str, words: list[Text]) -> list[Text]:
    given, rest = schedulers.slurm_options(name, words[1:])
    shell.facts.observations.append(Invocation(name, words[0].start, given, rest, shell.context, {}))
    options = schedulers.by_name(given)
    if name == "srun":
        if any(map(shell.variables.get, _SRUN_COUNTS)) and not options.keys() & {"ntasks", "ntasks-per-node"}:
            options["ntasks"] = Text.made(UNKNOWN, words[0].start)
        step = schedulers.step(options, words[0].start, shell.context.allocation)
        forwarding.through_srun(shell, step, options)
        shell.context = replace(shell.context, step=step, direct=True, shells=0)
    elif not shell.context.step:
        shell.context = Context(schedulers.batch_job(options, words[0].start))
    assign_list(shell, options.get("export", Text()))
    if "wrap" in options:
        shell.script(options["wrap"])
    if name == "sbatch":
        # The script's own directives and these options would have to be combined, so neither is trusted.
        script = shell.files.pop(program(rest[0]), None) if rest else None
        shell.context = Context(conditional=bool(options))
        shell.script(script or Text(), whole_file=True)
        shell.programs += 1
        return []
    if name == "srun" and not rest and UNKNOWN in options:
        _launch(shell, "", words[:1])  # the program is among the words that cannot be known
    return rest


def assign_list(shell: Shell, listed: Text) -> None:
    """Export each variable of `A=1,B=2`, whose values may hold commas."""
    for match in re.finditer(r"(?:^|,)(\w+=.*?)(?=,\w+=|,ALL\b|,[A-Z_]{6,}(?:,|$)|$)", listed.s):
        assign_word(shell, listed.group(match, 1))


def _shell(shell: Shell, name: str, words: list[Text], stdin: Text | None) -> list[Text]:
    shell.context = replace(shell.context, direct=False, shells=shell.context.shells + 1)
    if name == "eval":
        shell.script(Text.join(words[1:], " "))
        return []
    at = 1
    while at < len(words) and (words[at].s.startswith(("-", "+")) or re.fullmatch(r"-\w*o", words[at - 1].s)):
        at += 1
    if at < len(words) and any(re.fullmatch(r"-[a-z]*c[a-z]*", word.s) for word in words[1:at]):
        _subshell(shell, words[at], words[at + 2 :])
        return []
    if stdin and (at == len(words) or any(word.s == "-s" for word in words[1:at])):
        _subshell(shell, stdin, [])
        return []
    return words[at:]


def _subshell(shell: Shell, script: Text, arguments: list[Text]) -> None:
    exported = shell.exported()
    hidden = {
        name: Variable([Text.made(UNEXPORTED, at)], defined_at=at)
        for name, at in shell.unexported().items()
        if shell.context.in_srun
    }
    with shell.within(shell.context, ChainMap({**hidden, **exported, "@": Variable(arguments)})):
        shell.script(script, is_inner=True)


def _wrapper(shell: Shell, name: str, words: list[Text], stdin: Text | None) -> list[Text]:
    """Take the wrapper's own words, and return the command that it starts."""
    if name in shell.functions:
        shell.context = replace(shell.context, direct=False, shells=2)
        shell.call(name, words[1:])
        return []
    known = name in _HANDLED
    for flag, listed in pairwise(words) if name == "qsub" else ():
        if flag.s == "-v":
            assign_list(shell, listed)
    for flag, unset in pairwise(words[:20]) if name == "env" else ():
        if flag.s == "-u" and unset.s.isidentifier():
            shell.forget(unset.s)
    at = next((at for at in range(1, len(words)) if _starts_command(words, at, known)), len(words))
    own, rest = words[1:at], words[at:]
    if not known and not rest:
        _take_settings(shell, own, bare=False)
        _launch(shell, name, words)
        return []
    forwarding.through(shell, name, words[0].start, own)
    step = shell.context.step
    if name in _REMOTE or name in MPI_LAUNCHERS or not (known or step):
        step = unsized_step(words[0].start, name if known else UNKNOWN_WRAPPER)
    shell.context = replace(shell.context, step=step, direct=False)
    _take_settings(shell, own, bare=known)
    _describe_wrapper(shell, name, words, own)
    if rest and ((name in _REMOTE and not stdin) or " " in rest[0].s):
        shell.context = replace(shell.context, shells=shell.context.shells + 1)
        _subshell(shell, Text.join(rest if name in _REMOTE else rest[:1], " "), [])
        return []
    if not rest and stdin and name in _REMOTE:
        _subshell(shell, stdin, [])
    elif not rest and own:
        _launch(shell, "", words)
    return rest


def _describe_wrapper(shell: Shell, name: str, words: list[Text], own: list[Text]) -> None:
    """Record mpirun's options, or the container that the rest of the command runs in."""
    at = words[0].start
    if name in ("mpirun", "mpiexec"):
        options, rest = invocations.split("mpirun", words[1:])
        mpirun = Invocation("mpirun", at, options, rest, shell.context, {})
        shell.facts.observations.append(mpirun)
        neighbours.hosts(mpirun.value("hostfile", "machinefile"), shell.facts)
    elif name in containers.ENGINES and (container := containers.from_options(at, own)):
        variables = {name: variable.text for name, variable in shell.exported().items()}
        named = set(re.findall(r"\w+", " ".join(word.s for word in own)))
        passed = {name: value for name, value in variables.items() if name in named}
        shell.facts.observations.append(ContainerVariables(container, passed))
        shell.context = replace(shell.context, container=container)


def _starts_command(words: list[Text], at: int, known: bool) -> bool:
    word, before = words[at], words[at - 1]
    if before.s in _TAKES_A_NAME or word.s.startswith(("-", "{")) or re.fullmatch(ENV_FLAG, before.s):
        return False
    if (at > 1 and words[at - 2].s.endswith("mca")) or (known and word.s == "exec"):
        return False
    if " " in word.s.strip():
        starter = known or words[0].opaque or before.s == "-c"
        return starter and not ASSIGNMENT.fullmatch(word.s.split()[0]) and bool(WORTH_READING.search(word.s))
    name = program(word)
    if name in SERVERS:  # images and environments have these names too
        return [following.s for following in words[at + 1 : at + 2]] == ["serve"] and name == word.s
    if name == "deepspeed" and (before.s in ("-t", "pull", "push") or re.match(r"(?!.*bin/).+/", word.s)):
        return False  # an image or a folder
    if not known and name in ("deepspeed", "accelerate") and re.fullmatch(r"--[\w-]+", before.s):
        return False  # the value of a script's option, such as --backend
    if not known and launchers.PYTHON.fullmatch(name):  # an installer or an option may only name it
        return any(re.match(_FOR_PYTHON, following.s) for following in words[at + 1 : at + 2])
    if not known:
        return name in (*launchers.TOOLS, "srun", "mpirun", "bash")
    plain = word.s == name and name in _COMMON_IN_WRAPPERS
    return plain or name in _HANDLED or bool(launchers.PYTHON.fullmatch(name)) or name.endswith("_perf")


def _take_settings(shell: Shell, words: list[Text], *, bare: bool) -> None:
    """`-x NAME=1`, `--env=NAME=1`, `-genv NAME 1` and, after `env` and its kind, `NAME=1`."""
    for before, word, after in zip([Text(), *words], words, [*words[1:], Text()], strict=False):
        if before.s in ("-genv", "-env") and "=" not in word.s:
            shell.assign(Assignment(word, [after]), export=True)
        elif attached := re.match(rf"(?:{ENV_FLAG})=|-[xe](?=[A-Z])", word.s):
            assign_list(shell, word[attached.end() :])
        elif re.fullmatch(ENV_FLAG, before.s):
            assign_list(shell, word)
        elif "env_vars" in word.s:
            registry.read("yaml", word[max(word.s.find("{"), 0) :], shell.facts, embedded=True)
        elif bare and before.s != "--build-arg":
            assign_word(shell, word)
