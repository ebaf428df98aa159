"""Launches that do not fit the script which they start, where lint can read that script.

These are notes: the job may run in another folder, with another script of that name.
"""

import re
from collections.abc import Iterator

from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.observations import StartedScript
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.shell_code import shell_code
from ringdoctor.lint.rules.tasks import ignores_slurm, tasks_per_node
from ringdoctor.lint.text.names import MOST_NAMES, Names
from ringdoctor.model.names import count

_ONE_DEVICE = re.compile(r"(?:devices|gpus)[ =](?:1|\[\d\])(?!\S)")
_USES_SEVERAL = re.compile(r"spawn|Process\(|(?<!Distributed)DataParallel\(|device_map|cuda:[1-9]")
_FROM_A_LAUNCHER = re.compile(r"MASTER_(?:ADDR|PORT)|(?:LOCAL_|NODE_)?RANK|(?:LOCAL_)?WORLD_SIZE")


def _expected(script: StartedScript) -> set[str]:
    """Return the variables that the script takes from its environment."""
    if script.is_python:
        read = re.findall(r"(?:environ(?:\[|\.get\()|getenv\()[\"'](\w+)", script.code)
        return set(read) - set(re.findall(r"environ\[[\"'](\w+)[\"']\] *=[^=]", script.code))
    if re.search(r"(?m)^[ \t]*(?:source|eval|\.) (?![^\n]*(?:activate|conda))", script.code):
        return set()
    names = Names(script.code)
    with_defaults = set(re.findall(r"\b(\w+)=\"?\$\{\1:?-", script.code))
    return (names.expanded - names.defined) | with_defaults


@rule(Subject.VARIABLES)
def read_and_not_exported(file: LaunchFile) -> Iterator[Remark]:
    """Note a variable that this file sets without export, and that the started script reads."""
    for script in file.facts.observed(StartedScript) if shell_code(file) else ():
        launch = script.launch
        around = [one for one in file.facts.commands if one.at <= script.path.start <= one.end]
        # The command may hand the variable on as an argument.
        named = set(re.findall(r"\w+", " ".join(file.source.content[one.at : one.end] for one in around[:1])))
        given = {at for word in launch.words for at in word.at}
        for name in sorted(_expected(script) & script.unexported.keys() - named)[:MOST_NAMES]:
            at = script.unexported[name]
            is_set_for_it = launch.tool in TOOLS and _FROM_A_LAUNCHER.fullmatch(name)
            if not is_set_for_it and given.isdisjoint(range(at, file.source.content.find("\n", at))):
                summary = f"{name} is set but not exported, so the script that reads it does not get it."
                yield remark(
                    "env.not-forwarded", "note", summary, f"Write: export {name}=...", at, script.path.start
                )


@rule(Subject.SHAPE)
def lightning_without_its_tasks(file: LaunchFile) -> Iterator[Remark]:
    """Note a script for Lightning in a job with several GPUs a node and one task for them."""
    for script in [] if ignores_slurm(file) else file.facts.observed(StartedScript):
        launch, job = script.launch, script.launch.context.allocation
        uses_lightning = re.search(r"(?m)^(?:import|from) (?:pytorch_)?lightning\b", script.code)
        trains = uses_lightning and re.search(r"Trainer\b|LightningCLI|Fabric", script.code)
        chooses = re.search(r"Environment\b|SLURM_|devices ?= ?(?:1|\[\d\])[,)]", script.code)
        if launch.tool != "python" or not job or job.scheduler != "sbatch" or not trains or chooses:
            continue
        step = launch.context.step if launch.context.in_srun else job
        # Lightning takes its ranks from SLURM only where SLURM_NTASKS is set.
        if (
            not step
            or not (gpus := step.gpus_per_node)
            or (step is job and not (job.tasks or job.tasks_per_node))
        ):
            continue
        is_for_one = launch.context.background or _ONE_DEVICE.search(
            " ".join(word.s for word in launch.words)
        )
        if gpus.value > 1 and tasks_per_node(step) == 1 and not is_for_one:
            summary = (
                f"Under SLURM, Lightning starts no ranks, and a node has one task for {gpus.value} GPUs."
            )
            fix = f"Ask for --ntasks-per-node={gpus.value}, and start it with srun."
            yield remark("launch.shape", "note", summary, fix, script.path, gpus.at)


@rule(Subject.SHAPE)
def launcher_in_every_task(file: LaunchFile) -> Iterator[Remark]:
    """Note srun with several tasks a node, whose script starts a launcher for the whole node."""
    for script in file.facts.observed(StartedScript):
        step = script.launch.context.step if script.launch.context.in_srun else None
        starts_ranks = re.search(r"--nproc.per.node[ =](?!1\b)", script.code) and not script.is_python
        picks_one = re.search(r"LOCALID|LOCAL_RANK", script.code)
        if step and (each := tasks_per_node(step)) and each > 1 and starts_ranks and not picks_one:
            summary = f"srun starts this {each} times a node, and each copy starts the ranks of a whole node."
            yield remark("launch.shape", "note", summary, "Ask for --ntasks-per-node=1.", script.path)


@rule(Subject.SHAPE)
def fewer_tasks_than_gpus(file: LaunchFile) -> Iterator[Remark]:
    """Note a script that takes each task for a rank with one GPU, where a node has more GPUs than tasks."""
    for script in file.facts.observed(StartedScript):
        launch = script.launch
        step = launch.context.step if launch.context.in_srun and launch.tool == "python" else None
        if not step or not (gpus := step.gpus_per_node) or launch.context.background:
            continue
        is_a_rank = "SLURM_PROCID" in _expected(script) and "init_process_group" in script.code
        if (
            is_a_rank
            and (each := tasks_per_node(step))
            and each < gpus.value
            and not _USES_SEVERAL.search(script.code)
        ):
            summary = (
                f"Each task is one rank here, and a node has {count(each, 'task')} for {gpus.value} GPUs."
            )
            fix = f"Ask for --ntasks-per-node={gpus.value}."
            yield remark("launch.shape", "note", summary, fix, script.path, gpus.at)


@rule(Subject.SHAPE)
def step_inside_a_step(file: LaunchFile) -> Iterator[Remark]:
    """Note srun before a script that calls srun itself."""
    for script in file.facts.observed(StartedScript):
        calls_srun = not script.is_python and re.search(r"(?m)^srun (?![^\n]*--overlap)", script.code)
        if calls_srun and script.launch.context.in_srun:
            summary = "This script calls srun itself, so each task asks for a whole step of its own."
            yield remark("launch.shape", "note", summary, "Start it without srun.", script.path)


@rule(Subject.OPTIONS)
def local_rank_refused(file: LaunchFile) -> Iterator[Remark]:
    """Note torch.distributed.launch before a script whose own parser has no option for the local rank."""
    old = {one.at: one for one in file.facts.observed(Invocation) if one.tool == "torch.distributed.launch"}
    for script in file.facts.observed(StartedScript):
        command, code = old.get(script.launch.at), script.code
        if not command or command.has_hidden_options or command.get("use_env"):
            continue
        has_its_parser = (
            re.search(r"\bparser = argparse\.ArgumentParser\(", code) and "parser.parse_args()" in code
        )
        is_extended = re.search(
            r"[(,=] *parser\b(?!\.)|parents ?=|return parser\b(?!\.)|add_argument\((?!\s*[\"'])", code
        )
        if has_its_parser and not is_extended and not re.search(r"--local.rank", code):
            summary = "torch.distributed.launch adds --local-rank, which this script's parser refuses."
            fix = "Use torchrun, and read LOCAL_RANK in the script."
            yield remark("launch.option", "note", summary, fix, script.path, command.at)


@rule(Subject.VARIABLES)
def still_in_the_home_folder(file: LaunchFile) -> Iterator[Remark]:
    """Note a job of PBS that names a script beside it by a relative path, and enters no folder."""
    enters_one = re.search(r"\b(?:cd|pushd)\b|--?(?:wdir|chdir|pwd)\b", file.names.code)
    is_placed = re.search(r"(?m)^#PBS.*(?: -[dw] |\bwd\b)", file.source.content)
    if enters_one or is_placed or file.facts.sources_unseen:
        return
    for script in file.facts.observed(StartedScript)[:1]:
        job = script.launch.context.allocation
        if job and job.scheduler == "PBS" and re.match(r"[\w.]", script.path.s):
            summary = "PBS starts a job in the home folder, and this path is relative."
            yield remark("launch.option", "note", summary, 'Put cd "$PBS_O_WORKDIR" above.', script.path)
