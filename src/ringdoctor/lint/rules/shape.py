"""Launchers that start on too few nodes, and counts of nodes, tasks and GPUs that disagree."""

import re
from collections.abc import Iterator
from itertools import pairwise

from ringdoctor.launchers.commands import SERVERS, SLURM
from ringdoctor.lint.facts import THIS_SCRIPT, UNKNOWN_WRAPPER, Count, Facts, Launch, Resources
from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.schedulers import batch_job, by_name
from ringdoctor.lint.text.placed import EARLY_RANK, LOCAL_RANK, TASK_RANK, UNKNOWN, Text
from ringdoctor.model.findings import Severity
from ringdoctor.model.names import count
from ringdoctor.rules.env.problem import Problem

_SEVERAL_GPUS_A_RANK = re.compile(r"(?i)(?:gpus?|devices).per.(?!node)|device.map|model.parallel(?!.size)")


@rule(Subject.ALLOCATION)
def contradictory_request(file: LaunchFile) -> Iterator[Remark]:
    """Report directives that ask for GPUs or tasks in two ways that disagree."""
    for job in file.facts.allocations:
        yield from _gpu_requests(job)
        yield from _task_requests(job)
        yield from _idle_gpus(job, file.facts)
        yield from _gpus_of_the_whole_job(job)
    for command in file.facts.observed(Invocation):
        if command.tool in SLURM and command.arguments:
            yield from _task_requests(batch_job(by_name(command.options), command.at))


@rule(Subject.SHAPE)
def launch_shape(file: LaunchFile) -> Iterator[Remark]:
    """Report a launcher that srun does not spread, or whose nodes and GPUs are not those of the job."""
    checks = _Shapes(file.facts)
    for launch in file.facts.launches:
        yield from checks.check(launch)


def _gpu_requests(job: Resources) -> Iterator[Remark]:
    for (one, first), (other, second) in pairwise(job.gpu_requests):
        if first.value != second.value:
            summary = (
                f"{one} asks for {count(first.value, 'GPU')} a node, and {other} for {second.value}. SLURM "
                "refuses the job or its step, or gives the step the smaller number."
            )
            problem = Problem("launch.shape", "warning", summary, "Keep one of the two.")
            yield Remark(problem, max(first.at, second.at), (min(first.at, second.at),))
            break


def _task_requests(job: Resources) -> Iterator[Remark]:
    if job.nodes and job.tasks:
        most = job.nodes.value * job.tasks_per_node.value if job.tasks_per_node else job.tasks.value
        asked = f"{count(job.tasks.value, 'task')} on {count(job.nodes.value, 'node')}"
        fix = "Remove --ntasks, and let --nodes and --ntasks-per-node decide."
        if job.tasks.value < job.nodes.value:
            summary = f"The job asks for {asked}, so SLURM gives it only {count(job.tasks.value, 'node')}."
            yield Remark(Problem("launch.shape", "warning", summary, fix), job.tasks.at, (job.nodes.at,))
        elif job.tasks.value > most:
            summary = f"The job asks for {asked}, but --ntasks-per-node allows only {most}."
            yield Remark(Problem("launch.shape", "warning", summary, fix), job.tasks.at, (job.nodes.at,))


def _gpus_of_the_whole_job(job: Resources) -> Iterator[Remark]:
    """Note --gpus with the number of one node's tasks."""
    gpus = dict(job.gpu_requests).get("--gpus")
    nodes, tasks = job.nodes, job.tasks_per_node
    if gpus and nodes and tasks and nodes.value > 1 and gpus.value * nodes.value == tasks.value:
        summary = f"--gpus counts for the whole job, so a node's {tasks.value} tasks share {gpus.value}."
        yield Remark(Problem("launch.shape", "note", summary, "Write --gpus-per-node."), gpus.at, (tasks.at,))


def _idle_gpus(job: Resources, facts: Facts) -> Iterator[Remark]:
    """Report --ntasks that overrules a request for one task on each GPU."""
    each, gpus = job.tasks_per_node, job.gpus_per_node
    if not (job.nodes and job.tasks and each and gpus) or each.value != gpus.value:
        return
    by_the_job = [one for one in facts.launches if one.context.step and one.context.step.tasks == job.tasks]
    if by_the_job and job.nodes.value <= job.tasks.value < job.nodes.value * each.value:
        summary = (
            f"--ntasks overrules --ntasks-per-node, so srun starts {count(job.tasks.value, 'task')} "
            f"on {job.nodes.value * gpus.value} GPUs."
        )
        # One task a node may start a rank for each GPU.
        severity: Severity = "note" if job.tasks.value == job.nodes.value else "warning"
        fix = "Remove --ntasks, and let --nodes and --ntasks-per-node decide."
        yield Remark(Problem("launch.shape", severity, summary, fix), job.tasks.at, (each.at,))


def only_on_the_first_node(program: str, launch: Launch, nodes: Count) -> Remark:
    """Return the note on a program that nothing in the file starts on the job's other nodes."""
    summary = f"Like the batch script, {program} runs only on the first of {nodes.value} nodes."
    starter = (
        "mpiexec" if launch.context.allocation and launch.context.allocation.scheduler == "PBS" else "srun"
    )
    fix = f"Start it with {starter}, unless it reaches the other nodes by itself."
    return Remark(Problem("launch.missing-srun", "note", summary, fix), launch.at, (nodes.at,))


def listed_gpus(ids: Text) -> Count | None:
    """Return how many GPUs a list such as 0,1 has, if it is written out."""
    listed = re.fullmatch(r"\d+(?:, ?\d+)*", ids.s)
    return Count(len(set(re.findall(r"\d+", ids.s))), ids.start) if listed else None


def visible_gpus(environment: dict[str, Text]) -> Count | None:
    """Return how many GPUs CUDA_VISIBLE_DEVICES lists, if it is written out."""
    return listed_gpus(environment.get("CUDA_VISIBLE_DEVICES", Text()))


class _Shapes:
    """Checks one launch's counts, in the light of what else the file starts."""

    def __init__(self, facts: Facts) -> None:
        spread = [
            launch
            for launch in facts.launches
            if (step := launch.context.step) and (step.scheduler != UNKNOWN_WRAPPER or launch.tool in TOOLS)
        ]
        self._one_launcher = len({launch.at for launch in facts.launches if launch.tool in TOOLS}) == 1
        self._spreads = bool(spread)
        self._last_spread = spread[-1] if spread else None
        self._has_a_companion = any(
            launch.context.background and (launch.tool == "python" or launch.program in SERVERS)
            for launch in facts.launches
        )
        self._last_python = (
            facts.launches[-1] if {launch.tool for launch in facts.launches} == {"python"} else None
        )
        self._starts_others = any(
            launch.tool in TOOLS
            or launch.context.background
            or not launch.context.in_srun
            or launch.program == THIS_SCRIPT
            for launch in spread
        )

    def check(self, launch: Launch) -> Iterator[Remark]:
        if launch.tool in TOOLS:
            remarks = [
                *self._missing_srun(launch),
                *_one_node(launch),
                *self._nodes(launch),
                *self._gpus(launch),
            ]
        else:
            remarks = [
                *self._python_without_srun(launch),
                *_tasks(launch, is_last=launch is self._last_spread),
            ]
        for remark in remarks:
            if launch.context.conditional:
                # The branch may be for other counts than the directives', which sbatch's options override.
                remark = remark._replace(problem=remark.problem._replace(severity="note"))
            yield remark

    def _missing_srun(self, launch: Launch) -> Iterator[Remark]:
        job, nodes = launch.context.allocation, launch.count("nnodes")
        if launch.context.step or not job or not job.nodes or job.nodes.value < 2 or self._starts_others:
            return
        configured = any("config" in option or "deepspeed" in option for option in launch.options)
        accelerate_may_ssh = "node_rank" not in launch.options and (configured or not nodes)
        if launch.tool == "deepspeed" or (launch.tool == "accelerate" and accelerate_may_ssh):
            return  # these may reach the other nodes by ssh
        starter = "srun --ntasks-per-node=1" if job.scheduler == "sbatch" else "mpiexec, one process a node"
        fix = f"Start it on every node with {starter}."
        start = f"Like the batch script, {launch.tool} runs only on the first of {job.nodes.value} nodes"
        if nodes and nodes.value > 1:
            problem = Problem("launch.missing-srun", "error", f"{start} and waits for the others.", fix)
        elif not self._spreads and (nodes or "nnodes" in launch.options or self._one_launcher):
            problem = Problem("launch.missing-srun", "warning", f"{start}.", fix)
        else:
            return
        yield Remark(problem, launch.at, (job.nodes.at,))

    def _python_without_srun(self, launch: Launch) -> Iterator[Remark]:
        """Python may start the other tasks itself, so this is only a note."""
        job = launch.context.allocation
        if [word.s for word in launch.arguments[:2]] == ["-m", "ringdoctor"]:
            return  # it starts srun itself
        if launch is not self._last_python or self._spreads or not job or job.scheduler != "sbatch":
            return
        if job.nodes and job.nodes.value > 1 and job.gpus_per_node:
            yield only_on_the_first_node("python", launch, job.nodes)
        elif (tasks := job.task_count) and job.gpus_per_node and tasks.value == job.gpus_per_node.value > 1:
            summary = f"Without srun, python runs once and not as each of the {tasks.value} tasks."
            fix = "Start it with srun, unless it starts a process for each GPU by itself."
            yield Remark(Problem("launch.missing-srun", "note", summary, fix), launch.at, (tasks.at,))

    def _nodes(self, launch: Launch) -> Iterator[Remark]:
        step = launch.context.step
        started = step.task_count if step else None
        if step and started and launch.context.in_srun and self._is_one_of_several(launch, started):
            yield from _beyond_the_job(launch)
            return
        if not step or not started or _is_a_job_for_each_node(launch, step, started):
            return
        wanted = launch.count("nnodes")
        copies = f"{step.scheduler} starts {launch.tool} {count(started.value, 'time')}"
        fix = "Start one launcher a node, and give it the number of nodes."
        if launch.context.in_srun:
            fix += "\n  #SBATCH --ntasks-per-node=1\n  srun torchrun --nnodes=$SLURM_NNODES ..."
        places = (started.at, launch.at, step.at)
        if wanted and wanted.value != started.value:
            summary = f"{copies}, but it is told to expect {count(wanted.value, 'node')}."
            severity: Severity = "error" if wanted.value > 1 else "warning"
            yield Remark(Problem("launch.shape", severity, summary, fix), wanted.at, places)
        elif launch.context.in_srun and started.value > 1 and _starts_every_node(launch):
            summary = f"{copies}, and without --no_ssh each copy starts a whole job of its own."
            fix = "Run it once with a host file, or give each copy --no_ssh and its own --node_rank."
            yield Remark(Problem("launch.shape", "warning", summary, fix), launch.at, places)
        elif launch.context.in_srun and not wanted and started.value > 1:
            crowded = step.nodes and started.value > step.nodes.value
            if crowded or ("nnodes" not in launch.options and not launch.has_hidden_options):
                ending = (
                    "more than once a node" if crowded else "but without --nnodes each is a job of its own"
                )
                yield Remark(
                    Problem("launch.shape", "warning", f"{copies}, {ending}.", fix), launch.at, places
                )

    def _is_one_of_several(self, launch: Launch, started: Count) -> bool:
        """Several sruns may make up one job, and one srun may start a job for each task."""
        if launch.context.looped or launch.context.background or not self._one_launcher:
            wanted = launch.count("nnodes")
            return not wanted or wanted.value > started.value
        return "nnodes" not in launch.options and any(
            TASK_RANK in w.s or LOCAL_RANK in w.s for w in launch.arguments
        )

    def _gpus(self, launch: Launch) -> Iterator[Remark]:
        job = launch.context.step if launch.context.in_srun else launch.context.allocation
        gpus, ranks = job.gpus_per_node if job else None, _ranks_per_node(launch)
        visible = launch.environment.get("CUDA_VISIBLE_DEVICES", Text())
        listed = visible_gpus(launch.environment)
        arguments = " ".join(word.s for word in launch.arguments)
        if not ranks or re.search(r"backend[ =]gloo(?!\S)", arguments):
            return
        each = f"{launch.tool} starts {count(ranks.value, 'rank')} a node"
        fix = "Make the two agree. torchrun counts the GPUs itself with --nproc-per-node=gpu."
        if launch.tool == "accelerate":
            fix = "Make the two agree. --num_processes counts the ranks of all machines together."
        limits = ((listed, 1, "CUDA_VISIBLE_DEVICES lists"), (gpus, _copies_per_node(launch), "a node gets"))
        for limit, copies, how in limits:
            if limit and copies * ranks.value > limit.value:
                if copies > 1:
                    each = f"{copies} copies of {launch.tool} start {copies * ranks.value} ranks a node"
                    fix = "Start one launcher a node: --ntasks-per-node=1 and --nnodes=$SLURM_NNODES."
                summary = f"{each}, but {how} {count(limit.value, 'GPU')}. NCCL needs one for each rank."
                severity: Severity = "note" if "gloo" in arguments else "warning"
                yield Remark(Problem("launch.shape", severity, summary, fix), ranks.at, (limit.at, launch.at))
                return
        one_task_a_node = (
            not job or not job.task_count or not job.nodes or job.task_count.value == job.nodes.value
        )
        if listed and ranks.value < listed.value and launch.tool != "deepspeed":
            summary = f"{each}, but CUDA_VISIBLE_DEVICES lists {listed.value} GPUs."
            summary += " The rest are idle unless a rank uses several."
            yield Remark(Problem("launch.shape", "note", summary, fix), ranks.at, (listed.at, launch.at))
        elif (
            gpus
            and ranks.value < gpus.value
            and not visible.s
            and one_task_a_node
            and not launch.context.background
        ):
            summary = (
                f"{each}, but a node gets {gpus.value} GPUs, so the rest are idle unless a rank uses several."
            )
            likely_unmeant = self._one_launcher and ranks.value > 1 and gpus.value % ranks.value == 0
            likely_unmeant &= not (self._has_a_companion or _SEVERAL_GPUS_A_RANK.search(arguments))
            severity = "warning" if likely_unmeant else "note"
            yield Remark(Problem("launch.shape", severity, summary, fix), ranks.at, (gpus.at, launch.at))


def _is_a_job_for_each_node(launch: Launch, step: Resources, started: Count) -> bool:
    """Tell whether each node is to work alone, on a share that its number picks."""
    takes_a_share = any(TASK_RANK in word.s for word in launch.arguments)
    is_one_a_node = step.nodes is not None and step.nodes.value == started.value
    return "standalone" in launch.options and takes_a_share and is_one_a_node


def _copies_per_node(launch: Launch) -> int:
    """Where --nnodes counts every task as a node. Any other mismatch of the two is reported as such."""
    step, wanted = launch.context.step, launch.count("nnodes")
    if step and step.nodes and step.task_count and wanted and wanted.value == step.task_count.value:
        return max(wanted.value // max(step.nodes.value, 1), 1)
    return 1


def _starts_every_node(launch: Launch) -> bool:
    return launch.tool == "deepspeed" and not launch.options.keys() & {"no_ssh", "node_rank", UNKNOWN}


def _one_node(launch: Launch) -> Iterator[Remark]:
    job, wanted = launch.context.allocation, launch.count("nnodes")
    if launch.context.step or not job or not wanted or wanted.value < 2:
        return
    from_slurm = EARLY_RANK in launch.options.get("node_rank", Text()).s
    if not job.nodes and from_slurm:
        summary = f"A batch script is task 0 on one node, so {launch.tool} starts only there and waits."
        problem = Problem("launch.missing-srun", "warning", summary, "Start it on every node with srun.")
        yield Remark(problem, launch.at, (wanted.at,))
    elif job.nodes and job.nodes.value == 1:
        # With a rank of its own, it may be one of several jobs that meet.
        severity: Severity = "warning" if from_slurm else "note"
        summary = f"The job has 1 node, but {launch.tool} waits for {wanted.value}."
        problem = Problem("launch.shape", severity, summary, "Ask for that many nodes, and start it on each.")
        yield Remark(problem, wanted.at, (job.nodes.at, launch.at))


def _beyond_the_job(launch: Launch) -> Iterator[Remark]:
    job, wanted = launch.context.allocation, launch.count("nnodes")
    if job and wanted and (tasks := job.task_count) and wanted.value > tasks.value:
        summary = (
            f"The job has {count(tasks.value, 'task')}, but {launch.tool} waits for {wanted.value} nodes."
        )
        problem = Problem("launch.shape", "warning", summary, "Give it --nnodes=$SLURM_NNODES.")
        yield Remark(problem, wanted.at, (tasks.at, launch.at))


def _tasks(launch: Launch, *, is_last: bool) -> Iterator[Remark]:
    """A program that srun starts once for each rank."""
    step = launch.context.step
    if launch.tool != "python" or not launch.context.in_srun:
        return
    if not launch.environment.keys() & {"MASTER_ADDR", "WORLD_SIZE"}:
        return
    if not (step and step.nodes and (tasks := step.task_count)):
        return
    job = launch.context.allocation
    is_a_part = job is not None and job.task_count is not None and job.task_count.value != tasks.value
    gpus, world = step.gpus_per_node, launch.environment.get("WORLD_SIZE", Text())
    every_gpu = step.nodes.value * gpus.value if gpus else None
    fix = "Write: export WORLD_SIZE=$SLURM_NTASKS"
    if gpus and every_gpu and tasks.value > every_gpu:
        summary = (
            f"srun starts {tasks.value} tasks on {count(every_gpu, 'GPU')}. NCCL needs one for each rank."
        )
        # An earlier step with tasks of its own may prepare the data on the CPUs.
        severity: Severity = "note" if is_a_part and not is_last else "warning"
        problem = Problem("launch.shape", severity, summary, "Ask for one task for each GPU.")
        yield Remark(problem, tasks.at, (gpus.at, launch.at))
    # A task may start a rank for each GPU, and some programs count nodes in WORLD_SIZE.
    elif every_gpu and world.number not in (None, tasks.value, step.nodes.value, every_gpu):
        started = f"{count(tasks.value, 'task')} on {count(every_gpu, 'GPU')}"
        summary = f"WORLD_SIZE is {world.s}, but srun starts {started}."
        problem = Problem("launch.shape", "note" if is_a_part else "warning", summary, fix)
        yield Remark(problem, world.start, (tasks.at, launch.at))
    elif world.number == step.nodes.value < tasks.value:
        summary = f"WORLD_SIZE is {world.s}, the number of nodes, but srun starts {tasks.value} tasks."
        yield Remark(Problem("launch.shape", "note", summary, fix), world.start, (tasks.at, launch.at))


def _ranks_per_node(launch: Launch) -> Count | None:
    total, nodes = launch.count("num_processes"), launch.count("nnodes")
    if total and nodes and nodes.value:
        return Count(total.value // nodes.value, total.at)
    if total and not launch.options.keys() & {"nnodes", "config_file", UNKNOWN} and not launch.context.step:
        return total
    if launch.tool == "torchrun" and "nproc_per_node" not in launch.options and not launch.has_hidden_options:
        return None if launch.context.role else Count(1, launch.at)
    return launch.count("nproc_per_node")
