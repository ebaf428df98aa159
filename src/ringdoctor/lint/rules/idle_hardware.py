"""Jobs that are granted nodes or GPUs on which nothing starts, or which their ranks cannot see."""

import re
from collections.abc import Iterator

from ringdoctor.lint.invocations import Invocation
from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.observations import StartedScript
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, remark, rule
from ringdoctor.lint.rules.shape import only_on_the_first_node
from ringdoctor.lint.rules.shell_code import shell_code
from ringdoctor.lint.rules.tasks import tasks_per_node

_REACHES_OTHER_NODES = re.compile(
    r"(?i)srun\b|mpi(?:run|exec)|(?:ap|js|ib|horovod|ms|charm)run|ssh\b|pdsh|clush|pbsdsh|\bray\b"
    r"|(?<![-\w])deepspeed[ .]|(?:host|node)_?file|\bsbatch|submitit|\bdask|parsl|spark|ringdoctor"
    r"|\beval \"?\$|\bparallel\b"
)
_FOR_SEVERAL_RANKS = re.compile(r"--(?:deepspeed(?:_config)?|fsdp|ddp_backend)(?:=.*)?")
_SLURMS_NODES = re.compile(r"\$\{?SLURM_(?:NNODES|JOB_NUM)")
_TO_MEET = {"rdzv_endpoint", "master_addr"}
_BINDS_ONE_GPU = re.compile(r"--gpu-bind[ =]\"?(?:verbose,)?(?:single|per_task)")
_PICKS_BY_RANK = re.compile(r"(?i)LOCAL_RANK=\W*SLURM_LOCALID|set_device\([^\n]{0,40}(?:local_?rank|localid)")


@rule(Subject.ENDPOINT)
def nothing_leaves_the_first_node(file: LaunchFile) -> Iterator[Remark]:
    """Note a job of several nodes in which no script names a way to the other nodes."""
    facts = file.facts
    if not facts.allocations or not shell_code(file) or facts.sources_unseen or facts.has_step:
        return
    started = facts.observed(StartedScript)
    lines = {line for code in (file.names.code, *(one.code for one in started)) for line in code.split("\n")}
    lines = {line for line in lines if not re.search(r"\$\(srun [^|;]{0,200}\bhostname\b", line)}
    if any(_REACHES_OTHER_NODES.search(line.strip()[:2000]) for line in lines):
        return
    are_read = {script.launch.at for script in started}
    jobs = [one for one in facts.launches if one.tool == "python" or one.at in are_read]
    are_hidden = any(
        one.tool in TOOLS
        or one.words[0].opaque
        or (one.words[0].s.endswith(".sh") and one.at not in are_read)
        for one in facts.launches
        if one.words
    )
    for launch in [] if are_hidden else jobs[-1:]:
        job = launch.context.allocation
        if job and job.nodes and job.nodes.value > 1 and job.scheduler in ("sbatch", "PBS"):
            yield only_on_the_first_node("python" if launch.tool == "python" else "this", launch, job.nodes)


@rule(Subject.ENDPOINT)
def counts_nodes_without_srun(file: LaunchFile) -> Iterator[Remark]:
    """Note torchrun that is told of SLURM's nodes, where the directives do not say that there are several."""
    for launch in [] if file.facts.has_step or "srun" in file.names.code else file.facts.launches:
        job, nodes = launch.context.allocation, launch.options.get("nnodes")
        is_slurms = nodes and _SLURMS_NODES.match(file.source.content, nodes.start)
        is_for_one = job and (not job.nodes or job.nodes.value == 1) and launch.options.keys() & _TO_MEET
        if launch.tool == "torchrun" and is_slurms and is_for_one and not launch.context.conditional:
            summary = "Without srun this starts on the first node only, and hangs once the job has more."
            fix = "Start it with srun --ntasks-per-node=1."
            yield remark("launch.missing-srun", "note", summary, fix, launch.at)


@rule(Subject.ENDPOINT)
def one_rank_for_several_gpus(file: LaunchFile) -> Iterator[Remark]:
    """Note plain Python with an option for several ranks, in a job that gives it several GPUs."""
    for launch in file.facts.launches:
        job = launch.context.allocation
        option = next((word for word in launch.arguments if _FOR_SEVERAL_RANKS.fullmatch(word.s)), None)
        is_plain = launch.tool == "python" and not launch.context.step
        gpus = job.gpus_per_node.value if job and job.gpus_per_node else 0
        if option and is_plain and launch.words[1].s != "-m" and gpus > 1:
            summary = f"Without a launcher, Python starts one rank for {gpus} GPUs."
            fix = "Start it with torchrun --nproc-per-node=gpu."
            yield remark("launch.shape", "note", summary, fix, launch.at, option.start)


@rule(Subject.ENDPOINT)
def gpus_hidden_from_the_task(file: LaunchFile) -> Iterator[Remark]:
    """Note tasks that each see one GPU, in a job whose ranks choose theirs by their local rank."""
    commands = [one for one in file.facts.observed(Invocation) if one.tool in ("sbatch", "srun")]
    binding = next((each for one in commands if (each := one.value("gpus-per-task")).s == "1"), None)
    is_unbound = any(one.get("gpu-bind") for one in commands) and not _BINDS_ONE_GPU.search(
        file.source.content
    )
    if not binding or is_unbound:
        return
    texts = [file.names.code, *(script.code for script in file.facts.observed(StartedScript))]
    steps = [one.context.step for one in file.facts.launches if one.context.in_srun and one.tool not in TOOLS]
    share_a_node = any(step and (tasks_per_node(step) or 0) > 1 for step in steps)
    if share_a_node and any(map(_PICKS_BY_RANK.search, texts)):
        summary = "Since SLURM 21.08, each task then sees only its own GPU, as number 0 whatever its rank."
        yield remark("launch.shape", "note", summary, "Ask with --gpus-per-node instead.", binding)


@rule(Subject.ENDPOINT)
def deepspeed_without_hosts(file: LaunchFile) -> Iterator[Remark]:
    """Note DeepSpeed without a host file, as the only thing that could reach a batch job's other nodes."""
    for command in (
        [] if file.facts.has_step or "/job/" in file.names.code else file.facts.observed(Invocation)
    ):
        job = command.context.allocation
        has_hosts = command.has_hidden_options or command.get("hostfile", "no_ssh", "launcher")
        if command.tool == "deepspeed" and not has_hosts and job and job.nodes and job.nodes.value > 1:
            summary = f"Without a host file, deepspeed uses only the first of {job.nodes.value} nodes."
            fix = "Add --hostfile, unless /job/hostfile exists."
            yield remark("launch.shape", "note", summary, fix, command.at, job.nodes.at)
