"""What the launcher that started this process says about its place in the job."""

from collections.abc import Mapping
from typing import NamedTuple

from ringdoctor.model.errors import InputError

LARGEST_WORLD = 4096


class Launch(NamedTuple):
    """This process's rank and world size, and the launcher that gave them."""

    launcher: str
    rank: int
    world_size: int
    local_rank: int | None
    run_id: str
    """Empty when nothing tells this job from another."""


# The innermost launcher comes first: torchrun runs under srun, and mpirun starts its daemons with srun.
# A batch script has SLURM_PROCID and SLURM_NTASKS too, so only a step's own count shows that srun ran.
_VARIABLES = (
    ("the launcher", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "TORCHELASTIC_RUN_ID")
_STEP_IDS = {"srun": ("SLURM_STEP_ID",), "mpirun": ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")}


def started_as_peer(environ: Mapping[str, str]) -> bool:
    """Whether the same command is surely running as the job's other processes.

    RANK alone does not show it, since every shell in a training pod has that. Nor does `srun --pty`.
    """
    if "TORCHELASTIC_RUN_ID" in environ and "RANK" in environ:
        return environ.get("WORLD_SIZE", "1") != "1"
    if "SLURM_PTY_PORT" in environ and not {"OMPI_COMM_WORLD_RANK", "PMI_RANK"} & set(environ):
        return False
    sizes = (environ[size] for _, rank, size, _ in _VARIABLES[1:] if rank in environ and size in environ)
    return next(sizes, "1") != "1"


def read_launch(
    environ: Mapping[str, str], rank: int | None = None, size: int | None = None
) -> Launch | None:
    """`rank` and `size` win over the variables. None when neither says both."""
    for launcher, rank_name, size_name, local_name in _VARIABLES:
        if (rank is not None or environ.get(rank_name)) and (size is not None or environ.get(size_name)):
            if launcher == "the launcher" and "TORCHELASTIC_RUN_ID" in environ:
                launcher = "torchrun"
            elif rank_name == "PMI_RANK" and "SLURM_STEP_NUM_TASKS" in environ and local_name not in environ:
                continue  # srun's own PMI
            size = _number(environ, size_name) if size is None else size
            rank = _number(environ, rank_name) if rank is None else rank
            require_shape(size, rank)
            local = _number(environ, local_name) if environ.get(local_name) else None
            return Launch(launcher, rank, size, local, _run_id(environ, launcher))
    return None


def require_shape(world_size: object, rank: object) -> None:
    if type(world_size) is not int or not 0 < world_size <= LARGEST_WORLD:
        raise InputError(f"the world size must be a number from 1 to {LARGEST_WORLD:,}, not {world_size!r}")
    if rank is not None and (type(rank) is not int or not 0 <= rank < world_size):
        raise InputError(f"the rank must be a number from 0 to {world_size - 1}, not {rank!r}")


def _number(environ: Mapping[str, str], name: str) -> int:
    text = environ[name].strip()
    if not (text.isdecimal() and len(text) < 10):
        raise InputError(f"{name} must be a number, not {environ[name]!r}")
    return int(text)


def _run_id(environ: Mapping[str, str], launcher: str) -> str:
    if environ.get("RINGDOCTOR_RUN_ID"):
        return environ["RINGDOCTOR_RUN_ID"]
    ids = [environ.get(name, "") for name in (*_JOB_IDS, *_STEP_IDS.get(launcher, ()))]
    ids = [value for value in ids if value not in ("", "none")]  # torchrun's default
    if launcher not in _STEP_IDS and environ.get("MASTER_ADDR"):
        # One allocation can run several jobs. The port tells them apart, however nodes spell the name.
        if not ids:
            ids.append(environ["MASTER_ADDR"])
        ids.append(environ.get("MASTER_PORT", ""))
    return ".".join(ids)


def with_pod_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables as they would be for one rank in each pod of a Kubeflow job or an Indexed Job.

    Kubeflow's WORLD_SIZE counts the ranks that torchrun will start, so its count of pods goes first. An
    Indexed Job gives only the index, and its manifest must add the count.
    """
    found = dict(environ)
    has_own_rank = "RANK" in environ and "PET_NODE_RANK" not in environ
    if has_own_rank or any(local in environ for *_, local in _VARIABLES):
        return found
    index = environ.get("PET_NODE_RANK") or environ.get("JOB_COMPLETION_INDEX")
    pods = environ.get("PET_NNODES") or environ.get("NNODES") or environ.get("WORLD_SIZE")
    if not index:
        return found
    if not pods:
        raise InputError("this pod has an index, and no count of pods. Set NNODES to the Job's completions")
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        if environ.get(f"PET_{name}"):
            found.setdefault(name, environ[f"PET_{name}"])
    return {**found, "RANK": index, "WORLD_SIZE": pods}
