"""Variables that only programs read, and that no program gets: misspelt, or not exported."""

import re
from collections.abc import Iterator
from itertools import islice, pairwise

from ringdoctor.lint.launchers import TOOLS
from ringdoctor.lint.rules.base import LaunchFile, Remark, Subject, rule
from ringdoctor.lint.rules.shell_code import shell_code
from ringdoctor.lint.text.names import MOST_NAMES, is_near
from ringdoctor.model.findings import Severity
from ringdoctor.rules.env.names import WATCHED
from ringdoctor.rules.env.problem import Problem

_READ_BY_TORCH = (
    *(
        "CUDA_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_DEVICE_MAX_CONNECTIONS",
        "PYTORCH_CUDA_ALLOC_CONF",
    ),
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "OMP_NUM_THREADS"),
)
_READ_BY_OTHERS = (
    *("PYTHONPATH", "PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "LD_LIBRARY_PATH", "TOKENIZERS_PARALLELISM"),
    *("I_MPI_FABRICS", "FI_PROVIDER", "FI_EFA_USE_DEVICE_RDMA", "UCX_NET_DEVICES", "CUDA_LAUNCH_BLOCKING"),
    *("ROCR_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    *(
        "NPROC_PER_NODE",
        "SRUN_CPUS_PER_TASK",
        "TRANSFORMERS_OFFLINE",
        "TORCH_EXTENSIONS_DIR",
        "HYDRA_FULL_ERROR",
    ),
)
_ALSO_REAL = ("PYTORCH_HIP_ALLOC_CONF", "PYTORCH_NPU_ALLOC_CONF", "MUSA_VISIBLE_DEVICES", "LIBRARY_PATH")
_FOR_THE_ENVIRONMENT = re.compile(
    r"PYTHON(?:PATH|UNBUFFERED|FAULTHANDLER|HASHSEED)|LD_(?:LIBRARY_PATH|PRELOAD)|\w+_NUM_THREADS|\w+_ALLOC_CONF"
    r"|CUDA_DEVICE_\w+|\w+_VISIBLE_DEVICES|HF_(?:HOME|ENDPOINT|TOKEN|\w+_CACHE)|TOKENIZERS_PARALLELISM"
    r"|(?:FI|NVTE|UCX|HCCL|RCCL|HSA|MIOPEN|MPICH|NVSHMEM|TRITON|TORCHINDUCTOR|TORCHELASTIC|TRANSFORMERS|XLA)_\w+"
    r"|WANDB_(?:MODE|API_KEY|DISABLED|PROJECT|ENTITY|DIR|CACHE_DIR)|HYDRA_FULL_ERROR|RAY_(?:ADDRESS|DEDUP_LOGS)"
    r"|\w+_OFFLINE|VLLM_(?:ATTENTION_BACKEND|USE_V1|WORKER_MULTIPROC_METHOD)"
)


@rule(Subject.VARIABLES)
def misspelt_name(file: LaunchFile) -> Iterator[Remark]:
    """Report an exported name that is a slip away from one that the job reads, such as MASTER_ADDR."""
    exported = {name for launch in file.facts.launches for name in launch.environment}
    real = (*_READ_BY_TORCH, *_READ_BY_OTHERS)
    for name in sorted(exported - {*real, *_ALSO_REAL})[:MOST_NAMES]:
        meant = next((one for one in real if name[:2].upper() == one[:2] and is_near(name, one)), None)
        at = file.source.content.find(name)
        if not meant or meant in exported or name in file.names.expanded or at < 0:
            continue
        if re.match(rf"{name}=\"?\$\{{?{meant}\b", file.source.content[at : at + 200]):
            continue  # a copy of the real one, for the job's own code
        if meant in _READ_BY_TORCH:
            summary = f"Neither CUDA nor PyTorch reads {name}, so it has no effect."
            yield Remark(Problem("env.unknown", "warning", summary, f"Did you mean {meant}?"), at)
        else:
            summary = f"{name} has no effect, unless the job's own code reads it."
            yield Remark(Problem("env.unknown", "note", summary, f"Did you mean {meant}?"), at)


@rule(Subject.VARIABLES)
def not_exported(file: LaunchFile) -> Iterator[Remark]:
    """Report a choice of GPUs, or another variable that only programs read, which is not exported."""
    jobs = [launch for launch in file.facts.launches if launch.is_job and launch.words]
    exported = {name for launch in jobs for name in launch.environment}
    meets_by_itself = all(launch.tool not in TOOLS and launch.context.step for launch in jobs)
    for command in file.facts.commands if jobs and shell_code(file) and not file.facts.sourced else ():
        for name, value in command.assignments if command.is_written and not command.words else ():
            is_for_programs = _FOR_THE_ENVIRONMENT.fullmatch(name.s) or (
                name.s in ("MASTER_ADDR", "MASTER_PORT") and meets_by_itself
            )
            if not is_for_programs or name.start > jobs[-1].at or name.s in exported:
                continue
            if name.s in file.names.expanded and not _only_counted(name.s, file):
                continue
            severity: Severity = "note"
            summary = f"{name.s} is set but not exported, so the job does not get it."
            if name.s == "CUDA_VISIBLE_DEVICES" and not file.facts.allocations:
                summary = f"{name.s} is set but not exported, so the job sees every GPU."
                if re.fullmatch(r"[1-9][\d,]*", value.s):
                    severity = "warning"
            exported.add(name.s)
            yield Remark(
                Problem("env.not-forwarded", severity, summary, f"Write: export {name.s}=..."), name.start
            )


def _only_counted(name: str, file: LaunchFile) -> bool:
    """Tell whether the list of GPUs is expanded only to be printed or counted."""
    lines = (
        re.findall(rf"(?m)^.*\$\{{?#?{name}\b.*", file.names.code)
        if re.fullmatch(r"(?:CUDA|HIP)_VISIBLE_DEVICES", name)
        else []
    )
    return bool(lines) and all(re.search(r"\becho\b|\bread\b|\$\{#", line) for line in lines)


@rule(Subject.VARIABLES)
def exported_without_a_value(file: LaunchFile) -> Iterator[Remark]:
    """Note `export NAME`, where NAME stands nowhere else."""
    code = shell_code(file) if not file.facts.sources_unseen else None
    bare = re.finditer(r"(?m)^[ \t]*export +(\w+)[ \t]*$", code.bare) if code else ()
    for match in islice(bare, MOST_NAMES):
        if len(re.findall(rf"\b{match[1]}\b", file.names.code)) == 1:
            summary = f"This exports {match[1]}, to which nothing in this file gives a value."
            yield Remark(Problem("launch.unset", "note", summary, "Write export NAME=value."), match.start(1))


@rule(Subject.VARIABLES)
def cut_off_from_its_command(file: LaunchFile) -> Iterator[Remark]:
    """Note `NAME=1` that is laid out as the start of a launch command, and that the shell takes by itself."""
    starts = sorted(launch.at for launch in file.facts.launches)
    for above, command in pairwise(file.facts.commands) if shell_code(file) else ():
        if above.words or not above.is_written or not command.words or command.words[0].s == "export":
            continue
        is_prefix = (
            len(above.assignments) > 1 or command.assignments or file.source.content[above.end] in "&;"
        )
        is_adjacent = file.source.content[above.end : command.at].count("\n") < 2
        if is_prefix and is_adjacent and command.holds_any(starts):
            for name, _ in above.assignments:
                if name.s.isupper() and name.s not in file.names.expanded and not WATCHED.fullmatch(name.s):
                    summary = f"{name.s} is set by itself and not exported, so the job lacks it."
                    fix = "Join it to the command with a space or a backslash, or export it."
                    yield Remark(Problem("env.not-forwarded", "note", summary, fix), name.start)
                    break
