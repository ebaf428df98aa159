"""What to say of a variable that is set, but does not reach the ranks."""

import re
from collections.abc import Iterator

from ringdoctor.lint.facts import Loss, LostBy
from ringdoctor.lint.rules.base import Remark
from ringdoctor.model.findings import Severity
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.judge import MUST_AGREE
from ringdoctor.rules.env.problem import Problem

_CHOOSES_PATH = re.compile(r"IFNAME|FAMILY|HCA|GID|PKEY|_TC$|_SL$|DISABLE|LEVEL|PLUGIN|TOPO_FILE")
_EXPORT = "Write: export {name}=..."
_ADD_TO_MPIRUN = "Add -x {name} to mpirun."
_RAY_DRIVER = (
    "Ray passes no variables from the driver to a running cluster",
    'Put it in ray.init(runtime_env={{"env_vars": {{...}}}}).',
)
_REASON_AND_FIX = {
    LostBy.NOT_EXPORTED: ("it is set but not exported", _EXPORT),
    LostBy.AFTER_THE_JOB: ("it is set after the job has run", "Move it above the launcher."),
    LostBy.CD: ("it is set only for cd", "Export it."),
    LostBy.SET: ("set puts nothing into the environment", _EXPORT),
    LostBy.CONTAINER: ("{detail} passes no variables into a container", "Add -e {name} to the command."),
    LostBy.CLEAN_CONTAINER: ("{detail} is told to clear the environment", "Pass it with --env {name}=..."),
    LostBy.SSH: ("{detail} passes no variables to the remote command", "Set {name} inside that command."),
    LostBy.SUDO: ("sudo clears the environment", "Write {name}=... after sudo."),
    LostBy.SRUN_EXPORT: (
        "with --export={detail}, srun passes on only the variables that it names",
        "Give srun --export=ALL.",
    ),
    LostBy.MPIRUN: ("mpirun passes to other hosts only what -x names", _ADD_TO_MPIRUN),
    LostBy.MPI_JOB: ("the ranks run in the workers, and mpirun passes on only what -x names", _ADD_TO_MPIRUN),
    LostBy.DEEPSPEED: (
        "of such variables, deepspeed passes to other hosts only those that start with NCCL",
        "Put it in .deepspeed_env, unless it is there.",
    ),
    LostBy.RAY_SUBMIT: (
        "Ray passes no variables from the submitting shell",
        "Put {name} under env_vars in --runtime-env-json.",
    ),
    LostBy.RAY_HEAD: (
        "only the head has it, and the GPUs are on the workers",
        "Set {name} in each worker group.",
    ),
    LostBy.RAY_DRIVER: _RAY_DRIVER,
    LostBy.RAY_DRIVER_WITHOUT_ADDRESS: _RAY_DRIVER,
    LostBy.DOCKER_RUN_STEP: (
        "each RUN has a shell of its own, which ends with that step",
        "Set it with ENV.",
    ),
    LostBy.PYTHON_SUBSHELL: ("it is set in a shell that ends at once", "Set it in os.environ."),
    LostBy.AFTER_INIT: (
        "it is set after init_process_group, and PyTorch and NCCL read most variables once",
        "Set it before that call.",
    ),
}


def report(loss: Loss) -> Iterator[Remark]:
    """Say why the variable is lost and how to pass it on, unless nothing would read it anyway."""
    name = loss.setting.name.s
    if not _is_read(name):
        return
    reason, fix = (text.format(name=name, detail=loss.detail) for text in _REASON_AND_FIX[loss.cause])
    problem = Problem(
        "env.not-forwarded", _severity(loss), f"{name} does not reach the ranks: {reason}.", fix
    )
    yield Remark(problem, loss.setting.name.start, (loss.at,))


def _severity(loss: Loss) -> Severity:
    if loss.cause is LostBy.AFTER_INIT:
        return "warning"
    if loss.cause is LostBy.RAY_DRIVER_WITHOUT_ADDRESS:
        return "note"  # the driver may start the cluster itself, which then inherits the variable
    if loss.cause is LostBy.DEEPSPEED:
        return "note"  # .deepspeed_env, which may be in the home folder, can pass it on
    name = loss.setting.name.s
    same_as_unset = loss.setting.value.literal == (catalogue()[name].default or "0")
    # Without a tuning or logging variable the job still works, on the same network.
    matters = name in MUST_AGREE or _CHOOSES_PATH.search(name)
    return "warning" if matters and not same_as_unset else "note"


def _is_read(name: str) -> bool:
    variable = catalogue().get(name)
    return variable is not None and variable.owner in ("nccl", "torch", "gloo", "cuda") and not variable.last
