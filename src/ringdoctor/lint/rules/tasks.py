"""Programs that need one task or slot for each rank: Lightning, and what mpirun or DeepSpeed starts."""

import math
import re
from collections.abc import Iterator

from ringdoctor.lint.facts import Count, Launch, Resources
from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.observations import NamedHostFile
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.shape import visible_gpus
from ringdoctor.lint.text.placed import Text
from ringdoctor.model.names import count
from ringdoctor.rules.env.problem import Problem

_PARALLEL_SIZE = r"--(tensor-model|pipeline-model|context)-parallel-size[ =](\d{1,4})(?!\S)"


def _trainer(launch: Launch, key: str) -> Count | None:
    """Return a count of Lightning's Trainer, in the form of LightningCLI or of Hydra."""
    line = Text.join(launch.arguments, " ")
    prefix = r"(?:trainer\.)?" if re.search(r"(?i)lightning[^\s/]*\.py\b", line.s) else r"trainer\."
    found = list(re.finditer(rf"(?<!\S)(?:--{prefix}{key}[ =]|\+*trainer\.{key}=)(\S+)", line.s))
    value = line.group(found[-1], 1) if found else Text()
    return Count(value.number, value.start) if value.number else None


def ignores_slurm(file: LaunchFile) -> bool:
    """Tell whether the file turns Lightning's use of SLURM off."""
    return bool(re.search(r"unset +SLURM|SLURM_JOB_NAME=", file.source.content))


def tasks_per_node(step: Resources) -> int | None:
    """Return how many tasks each node gets, if that is known."""
    if step.task_count and step.nodes:
        return step.task_count.value // step.nodes.value
    return step.tasks_per_node.value if step.tasks_per_node else None


@rule(Subject.SHAPE)
def lightning_tasks(file: LaunchFile) -> Iterator[Remark]:
    """Report Lightning under srun with other counts than SLURM's, from which it takes its ranks."""
    for launch in [] if ignores_slurm(file) else file.facts.launches:
        step = launch.context.step
        if launch.tool != "python" or not step or not launch.context.in_srun or launch.context.conditional:
            continue
        devices, nodes = (
            _trainer(launch, "devices") or _trainer(launch, "gpus"),
            _trainer(launch, "num_nodes"),
        )
        tasks, each = step.task_count, tasks_per_node(step)
        if devices and tasks and each and devices.value != each:
            needed = count(devices.value, "task")
            summary = f"Lightning needs {needed} a node, one for each device, but a node gets {each}."
            problem = Problem(
                "launch.shape", "warning", summary, f"Ask for --ntasks-per-node={devices.value}."
            )
            yield Remark(problem, devices.at, (tasks.at,))
        if nodes and step.nodes and nodes.value != step.nodes.value:
            summary = (
                f"Lightning is told of {count(nodes.value, 'node')}, but the job has {step.nodes.value}."
            )
            problem = Problem("launch.shape", "warning", summary, "Give it $SLURM_NNODES as num_nodes.")
            yield Remark(problem, nodes.at, (step.nodes.at,))


@rule(Subject.SHAPE)
def slots(file: LaunchFile) -> Iterator[Remark]:
    """Report mpirun or DeepSpeed asked for more ranks or nodes than the hosts that it is given have."""
    named = dict(file.facts.observed(NamedHostFile))
    for command in file.facts.observed(Invocation):
        if command.tool not in ("mpirun", "deepspeed"):
            continue
        hosts = command.value("host", "hostfile", "machinefile")
        listed = named.get(hosts.start, [])
        if re.fullmatch(r"[\w.-]+:\d{1,9}(?:,[\w.-]+:\d{1,9})*", hosts.s):
            listed = [int(entry.partition(":")[2]) for entry in hosts.s.split(",")]
        ranks, nodes, most = command.count("np", "n"), command.count("num_nodes"), sum(filter(None, listed))
        shares_slots = "oversubscribe" in file.source.content.lower()
        if ranks and listed and all(listed) and ranks.value > most and not shares_slots:
            summary = f"mpirun is asked for {ranks.value} ranks, but its hosts have {count(most, 'slot')}."
            yield Remark(
                Problem("launch.shape", "warning", summary, "Make the two agree."), ranks.at, (hosts.start,)
            )
        if nodes and listed and nodes.value > len(listed):
            summary = f"deepspeed is asked for {nodes.value} nodes, but its host file lists {len(listed)}."
            yield Remark(
                Problem("launch.shape", "warning", summary, "Make the two agree."), nodes.at, (hosts.start,)
            )


@rule(Subject.SHAPE)
def ranks_of_mpirun(file: LaunchFile) -> Iterator[Remark]:
    """Note a job's only mpirun, if its ranks are not the job's tasks of one GPU each."""
    commands = [one for one in file.facts.observed(Invocation) if one.tool == "mpirun"]
    for command in commands if len(commands) == 1 else ():
        job, ranks = command.context.allocation, command.count("np", "n")
        if not (job and job.nodes and job.gpus_per_node and ranks) or command.context.conditional:
            continue
        gpus = job.nodes.value * job.gpus_per_node.value
        if job.task_count and job.task_count.value == gpus != ranks.value:
            summary = f"mpirun starts {count(ranks.value, 'rank')}, but the job has {gpus} tasks and GPUs."
            yield Remark(
                Problem("launch.shape", "note", summary, "Give it $SLURM_NTASKS."), ranks.at, (job.at,)
            )


@rule(Subject.SHAPE)
def nodes_on_ray(file: LaunchFile) -> Iterator[Remark]:
    """Report a trainer that spreads itself through Ray, and is told of other nodes than the job has."""
    for launch in file.facts.launches:
        job, nodes = launch.context.allocation, _trainer(launch, "nnodes")
        has_others = sum(".nnodes=" in word.s for word in launch.arguments) > 1  # such as rollout.nnodes
        if (
            nodes
            and job
            and job.nodes
            and nodes.value != job.nodes.value
            and not has_others
            and not launch.context.conditional
        ):
            summary = (
                f"The trainer is told of {count(nodes.value, 'node')}, but the job has {job.nodes.value}."
            )
            problem = Problem("launch.shape", "warning", summary, "Give it $SLURM_NNODES as nnodes.")
            yield Remark(problem, nodes.at, (job.nodes.at,))


@rule(Subject.SHAPE)
def gpus_of_a_trainer(file: LaunchFile) -> Iterator[Remark]:
    """Note a program that is told of more GPUs a node than it gets."""
    for launch in file.facts.launches:
        line, job = Text.join(launch.arguments, " "), launch.context.allocation
        told = re.search(
            r"(?<!\S)(?:trainer\.n_|--(?:num[-_])?)gpus[-_]per[-_]node[ =](\d{1,4})(?!\S)", line.s
        )
        gpus = visible_gpus(launch.environment) or (job.gpus_per_node if job else None)
        if launch.tool == "python" and told and gpus and int(told[1]) > gpus.value:
            summary = f"The program is told of {told[1]} GPUs a node, but it gets {gpus.value}."
            problem = Problem("launch.shape", "note", summary, "Make the two agree.")
            yield Remark(problem, line.at[told.start(1)], (gpus.at,))


@rule(Subject.SHAPE)
def parallel_sizes(file: LaunchFile) -> Iterator[Remark]:
    """Note Megatron's tensor, pipeline and context sizes, where their product does not divide the ranks."""
    for launch in file.facts.launches:
        each, nodes = launch.count("nproc_per_node"), launch.options.get("nnodes", Text("1")).number
        if (
            launch.tool != "torchrun"
            or launch.has_hidden_options
            or launch.context.role
            or not (each and nodes)
        ):
            continue
        line = Text.join(launch.arguments, " ")
        sizes = {found[1]: found for found in re.finditer(_PARALLEL_SIZE, line.s)}
        ranks, needed = each.value * nodes, math.prod(int(size[2]) for size in sizes.values())
        if needed and ranks % needed and not launch.context.conditional:
            summary = f"The parallel sizes need a multiple of {needed} ranks, but the job has {ranks}."
            at = line.at[max(sizes.values(), key=lambda size: int(size[2])).start(2)]
            yield Remark(Problem("launch.shape", "note", summary, "Make the two agree."), at, (each.at,))


@rule(Subject.SHAPE)
def gpus_of_nccl_tests(file: LaunchFile) -> Iterator[Remark]:
    """Note nccl-tests whose -g, which counts for each task, comes to more GPUs than a node gets."""
    for launch in file.facts.launches:
        if not launch.program.endswith("_perf"):
            continue
        step, line = launch.context.step, Text.join(launch.arguments, " ")
        told = re.search(r"(?<!\S)-g ?(\d{1,4})(?!\S)", line.s)
        if told and step and step.gpus_per_node and (tasks := tasks_per_node(step)):
            gpus = step.gpus_per_node
            if tasks * int(told[1]) > gpus.value:
                summary = (
                    f"{count(tasks, 'task')} a node take {told[1]} GPUs each, but a node gets {gpus.value}."
                )
                problem = Problem("launch.shape", "note", summary, "Write -g 1, with a task for each GPU.")
                yield Remark(problem, line.at[told.start(1)], (gpus.at,))
