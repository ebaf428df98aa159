"""Advice on how ranks find their master and each other."""

import shlex
from collections.abc import Mapping

from ringdoctor.model.names import fold, group

_MOST_LINES = 8
_FLAGS = {"PET_RDZV_CONF": "--rdzv-conf", "PET_LOCAL_ADDR": "--local-addr"}

OTHER_PORT = "Choose another --master-port (or MASTER_PORT)."
SAME_PORT = "Give every node the same number."
AFTER_THE_CHECK = "Check again then."
OWN_NAME = "The lasting cure is a line in /etc/hosts that gives the name the node's real address."
NUMERIC_NAME = (
    "A host name of digits alone is read as an address. Rename the host, or set GLOO_SOCKET_IFNAME."
)
NO_COMM_ID = "torch does not need it:\n  unset NCCL_COMM_ID"
ON_ONE_NODE = "On one node, see why rank 0 did not start."
READ_RANK_0 = "Read rank 0's log."
MEET_IN_A_STORE = "With a store (--store, or store=) the ranks meet without it, and find a master that works."
USE_TORCHRUN = (
    "Start it with torchrun, which sets RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT:\n"
    "  torchrun --nproc-per-node=gpu SCRIPT.py"
)
MISSING_RANKS = (
    "Compare --nnodes and --nproc-per-node (or WORLD_SIZE) with what was started, give every node the same "
    "master and its own rank, and read the first lines from the nodes that are missing."
)
SAME_RUN_ID = "Give torchrun the same id on every node:\n  --rdzv-id=job1"
OWN_NODE_RANK = (
    "Give each node its own --node-rank and the same --nnodes, and end what is left of earlier runs."
)


def master_address(host: str | None = None) -> str:
    """Return which address to give the master, which runs on `host`."""
    node = host or "rank 0's node"
    return f"Set --master-addr (or MASTER_ADDR) to an address of {node} that every node can reach."


def master_in_a_script() -> str:
    """Return how a launch script finds the master's address."""
    return (
        f"{master_address()} In a SLURM batch script:\n"
        '  MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)'
    )


def torchrun_flags(addr: str, port: int) -> str:
    """Return how to tell torchrun of a master that works."""
    return f"With torchrun, use `--master-addr {addr} --master-port {port}`."


def c10d_flags(options: Mapping[str, Mapping[str, str]] | None = None) -> str:
    """Return the flags that free torchrun's c10d rendezvous from host names, given each node's variables."""
    supplied = "`ringdoctor run --exec` supplies them."
    if not options:
        return (
            "torchrun's c10d rendezvous goes by host names. Give the endpoint's node "
            "`--rdzv-conf is_host=1`, the others `--rdzv-conf is_host=0`, and each node `--local-addr` with "
            f"an address of its own that the others reach. {supplied}"
        )

    def words(node: str) -> str:
        return " ".join(f"{_FLAGS[name]} {shlex.quote(value)}" for name, value in options[node].items())

    lines = [f"  {text}  # on {fold(nodes)}" for text, nodes in group(options, words).items()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"  # ... and {len(lines) - _MOST_LINES + 1} more, each with its address"]
    return "\n".join([f"With --rdzv-backend=c10d, torchrun needs these flags. {supplied}", *lines])


def unresolvable(name: str = "NAME") -> str:
    """Return what to do about a name that does not resolve. `name` is a word of a command."""
    return (
        f"{master_address()} With torchrun's c10d rendezvous, pass --local-addr too. Or add the name to "
        f"/etc/hosts on every node. To test:\n  getent hosts {name}"
    )


def pod_name(service_name: str | None) -> str:
    """Return how a pod gets a name that resolves."""
    return (
        "A pod's name resolves only behind a headless service (clusterIP: None) that has the name of "
        "the pod's "
        f"`subdomain`. With its namespace, the master is then {service_name or 'POD.SERVICE.NAMESPACE.svc'}."
    )


def port_owner(port: int | str, host: str | None = None) -> str:
    """Return how to find the process that holds a port."""
    where = f", on {host}" if host else ""
    return f"To see what holds it{where}:\n  ss -ltnp 'sport = :{port}'"


def port_in_use(port: int | str = 29500) -> str:
    """Return what to do about a master port that is taken."""
    return f"{OTHER_PORT} {port_owner(port)}"


def open_port(port: int | None, host: str | None = None) -> str:
    """Return what to ask for where the master port is filtered."""
    node = host or "rank 0's node"
    return f"The administrator must let every node reach port {port} of {node}."


def absent_ranks(ranks: str) -> str:
    """Return how to see what keeps the ranks that the others wait for."""
    return f"See what {ranks} did last. To see where a live process stands:\n  py-spy dump --pid PID"


SERVER_ADDRESS = (
    "On each node, set {} to the address at which its peers reach it. Or unset it, and start the server with "
    "`ringdoctor run`, which sets it."
)
