"""Advice on a node's limits, its software and the way to it."""

import shlex
from collections.abc import Collection

from ringdoctor.causes.advice.platform import NO_CONTAINER, Platform
from ringdoctor.model.names import fold

_AMPLE_FILES = 65536

SHARE_SHM = "Let containers on one host share /dev/shm (--ipc=host). Under systemd, ask for RemoveIPC=no."
SAME_ENVIRONMENT = "Give every node the same environment or image, and the same number of GPUs."

NO_PROMPTS = "ringdoctor answers no prompts. Set up a key with `ssh-copy-id`, and load it with `ssh-add`."
HOST_KEY = "Log in by hand once, to check the host key."
SPELLING = "Check the spelling of the name."
NAME_PYTHON = "Name a working Python 3.8 or newer with --python, or load one with --setup."
TRY_SETUP = "Run the --setup commands on the node by hand, and correct them."
MAY_FAIL = "Put `|| true` after one that may fail."
PASS_STDIN = "Check that --via passes stdin on, and that --setup does not exit."
RAISE_TIMEOUT = "If it is only slow, raise --timeout."
LOST_BY_RAY = (
    "Submit the job again. The node's raylet.out in Ray's logs, or its kernel log, says why it left."
)
LOST_BY_SCHEDULER = "Submit the job again. To see why the node left:\n  sinfo --list-reasons"
LOST_MEMBER = "Read the end of its log. It may have been killed for lack of memory, or lost the store."


def shared_memory(platform: Platform) -> str:
    """Return how to make room in /dev/shm."""
    if platform.in_pod:
        return (
            "Mount memory at /dev/shm in the pod:\n"
            "  volumes: [{name: shm, emptyDir: {medium: Memory}}]\n"
            "  volumeMounts: [{name: shm, mountPath: /dev/shm}]"
        )
    if platform.engine:
        return f"Start the container with more:\n  {platform.engine} run --shm-size=16g ..."
    on_host = (
        "Remove what dead jobs left in /dev/shm. If `df -h /dev/shm` shows it small, the administrator can "
        "enlarge it:\n  mount -o remount,rw,size=50% /dev/shm"
    )
    if platform.container not in (None, NO_CONTAINER):
        return on_host
    # Not every container leaves a sign that it is one.
    return (
        f"{on_host}\nIn a container, use `docker run --shm-size=16g`, or in Kubernetes an emptyDir with "
        "medium: Memory."
    )


def open_files(wanted: int = 0, hard_limit: int | None = None) -> str:
    """Return how to raise the limit on open files to at least `wanted`."""
    if hard_limit is not None and hard_limit < wanted:
        return (
            f"The hard limit is too low as well. In a container use `--ulimit nofile={_AMPLE_FILES}`. "
            "Otherwise the administrator must add this to /etc/security/limits.conf:\n  * - nofile "
            f"{_AMPLE_FILES}"
        )
    limit = '"$(ulimit -Hn)"' if hard_limit is None else min(hard_limit, max(_AMPLE_FILES, wanted))
    return f"Raise it in the job's script, and in --setup. It needs no root:\n  ulimit -n {limit}"


def out_of_memory(node: str | None = None) -> str:
    """Return how to make do with the main memory, and to confirm that it ran out."""
    return (
        "Request more memory (SLURM's --mem, the pod's limit), use fewer data-loader workers, or load the "
        f"checkpoint once for each node and not once for each rank. To confirm it, on {node or 'the node'}:\n"
        "  dmesg -T | grep -i -E 'killed process|oom'"
    )


def same_nccl(like: Collection[str] = (), version: str | None = None) -> str:
    """Return how to get one NCCL everywhere: `version`, which the nodes `like` have."""
    build = f"the torch build of {fold(like)}, with NCCL {version}" if like else "the same torch and NCCL"
    return (
        f"Give every node {build}. If they have it already, look for an LD_PRELOAD or LD_LIBRARY_PATH that "
        "puts another libnccl first. Compare:\n"
        "  python -c 'import torch; print(torch.__version__, torch.cuda.nccl.version())'"
    )


def later_nccl(fixed: str | None = None, workaround: str | None = None) -> str:
    """Return how to get past a release's fault: the release `fixed`, or an assignment that avoids it."""
    release = f"NCCL {fixed} or later" if fixed else "a later NCCL"
    text = (
        f"Give every node {release}: a torch that comes with it, or that nvidia-nccl wheel beside your torch."
    )
    return f"{text} Until then:\n  export {workaround}" if workaround else text


def lost_nodes(nodes: Collection[str] = ()) -> str:
    """Return what to do about nodes that do not answer, for no known reason."""
    return (
        f"Bring {fold(nodes) or 'the node'} back, or leave {'them' if len(nodes) > 1 else 'it'} out of "
        "the job."
    )


def login(node: str) -> str:
    """Return how to test the login that a launcher needs. `node` is a word of a command."""
    return f"Make this succeed without a prompt:\n  ssh {node} true"


def default_of(variables: str) -> str:
    """Return how to take back variables whose values NCCL refuses."""
    return f"Let NCCL choose:\n  unset {variables}"


SET_CLOCK = "The administrator should see that the time service runs and reaches its servers:\n  timedatectl"
LARGER_DISK = "choose a larger disk:\n  --env TMPDIR=/scratch"


def free_space(folders: Collection[str] = ("/tmp",)) -> str:
    """Return what to do about temporary folders that are full."""
    return f"Free some space there:\n  df -h {shlex.join(folders)}\nFor the next job, {LARGER_DISK}"


def degraded(nodes: Collection[str] = ()) -> str:
    """Return what to do about nodes that have lost hardware."""
    return (
        f"Take {fold(nodes) or 'the node'} out of service, and have that part and its cable looked at. If "
        "the change was meant, accept it with a new `ringdoctor check --save`."
    )
