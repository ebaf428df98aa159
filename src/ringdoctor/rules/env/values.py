"""Values that their reader takes differently from how they look, or refuses."""

import re
from collections.abc import Callable

from ringdoctor.model.findings import Severity
from ringdoctor.nccl import filters
from ringdoctor.nccl.variables import Variable, catalogue
from ringdoctor.rules.env import filters as env_filters
from ringdoctor.rules.env.filters import Flaw
from ringdoctor.rules.env.problem import Problem, Versions

TORCH_TRUE = ("y", "yes", "1", "t", "true")
_TORCH_FALSE = ("n", "no", "0", "f", "false")
_LEVELS = ("LOC", "NVL", "NVB", "C2C", "PIX", "PXB", "P2C", "PXN", "PHB", "SYS")
_ALGORITHMS = ("Ring", "Tree", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT")
_PROTOCOLS = ("LL", "LL128", "Simple")
_COLLECTIVES = ("broadcast", "reduce", "allgather", "reducescatter", "allreduce")
_SUBSYSTEMS = re.compile(
    "INIT|COLL|P2P|SHM|NET|GRAPH|TUNING|ENV|ALLOC|ALLOC_HOST|CALL|PROXY|NVLS|BOOTSTRAP|REG|PROFILE|RAS|DESTROY|ALL"
)
_LONGEST_SHOWN = 80


def assignment(name: str, value: str) -> str:
    """Return `NAME=value` for a summary, with a long value cut short."""
    return f"{name}={value if len(value) <= _LONGEST_SHOWN else value[:_LONGEST_SHOWN] + '...'}"


def value_problem(name: str, value: str, versions: Versions) -> Problem | None:
    """Return the problem with a value that its reader refuses or misreads, if any."""
    variable = catalogue().get(name)
    if not variable or not variable.kind or not value:
        return None
    if variable.kind in ("int", "torch-int"):
        flaw = _integer(variable, value)
    elif variable.kind in ("algorithms", "protocols"):
        flaw = _tuning(value, _ALGORITHMS if variable.kind == "algorithms" else _PROTOCOLS, versions)
    else:
        flaw = _KINDS[variable.kind](value)
    if flaw is None:
        return None
    return Problem("env.bad-value", flaw.severity, f"{assignment(name, value)} {flaw.effect}.", flaw.fix)


def _integer(variable: Variable, value: str) -> Flaw | None:
    read = filters.integer(value, 0)
    if variable.kind == "torch-int" and not re.match(r"\s*[-+]?\d", value):
        return Flaw("error", "is not a number, so PyTorch raises an error", "Write an integer, such as 1.")
    if not re.fullmatch(r"\s*[-+]?(?:0[xX][0-9a-fA-F]+|0[0-7]*|[1-9]\d*)\s*", value):
        meant = re.fullmatch(r"(?i)false|no|off|disabled?|[\"']0[\"']|\d+(?:\.0*|\s*[,;]|\s+#.*)", value)
        fix = "Write 1." if value.lower() in ("true", "yes", "on") else "Write a plain integer."
        return Flaw("note" if meant else "warning", f"is not an integer, and is read as {read}", fix)
    if variable.bounds and str(read) != variable.default:
        low, high = variable.bounds
        if not low <= read <= high:
            severity: Severity = "note" if variable.type.endswith("tolerated") else "warning"
            hint = _RANGE_HINTS.get(variable.name, "")
            return Flaw(
                severity, f"is outside the range {max(low, 0)} to {high}", f"{hint}Use a value in range."
            )
    return None


_RANGE_HINTS = {
    "NCCL_IB_TIMEOUT": "It is an exponent, not seconds: each try waits 4.096 microseconds times 2^n. ",
    "NCCL_IB_RETRY_CNT": "The adapter's field has three bits, and the default of 7 is the most. ",
    "NCCL_BUFFSIZE": "It is in bytes, and the default is 4194304. ",
}


def _tuning(value: str, choices: tuple[str, ...], versions: Versions) -> Flaw | None:
    if versions.nccl < (2, 14, 0) and choices is _ALGORITHMS:
        choices = ("Ring", "Tree", "CollNet")
    known = {choice.lower() for choice in choices}
    for part in filter(None, value.split(";")):
        collective, _, listed = part.rpartition(":")
        wrong = [word for word in listed.removeprefix("^").split(",") if word and word.lower() not in known]
        if collective and collective.lower() not in _COLLECTIVES:
            wrong = [collective]
        if wrong:
            effect = "refuses to start with" if versions.nccl >= (2, 24, 0) else "ignores"
            fix = f"Remove the variable, or choose from {', '.join(choices)}."
            return Flaw("warning", f"holds {wrong[0][:40]!r}, which NCCL {effect}", fix)
    return None


def _level(value: str) -> Flaw | None:
    if value in _LEVELS or value[0].isdigit():
        return None
    fix = f"Write {value.upper()}." if value.upper() in _LEVELS else "Use LOC, NVL, PIX, PXB, PHB or SYS."
    return Flaw("warning", "is not a level that NCCL knows, so it is ignored", fix)


def _log_level(value: str) -> Flaw | None:
    if value.upper() in ("VERSION", "WARN", "ATTN", "INFO", "ABORT", "TRACE", "NONE", "OFF", "0", "FALSE"):
        return None
    return Flaw("note", "is not a log level, so NCCL prints nothing, not even warnings", "Use WARN or INFO.")


def _subsystems(value: str) -> Flaw | None:
    words = [word.strip() for word in value.removeprefix("^").split(",") if word.strip()]
    wrong = [word for word in words if not _SUBSYSTEMS.fullmatch(word.upper())]
    if not wrong:
        return None
    fix = f"Choose from {_SUBSYSTEMS.pattern.replace('|', ', ')}."
    return Flaw("note", f"holds {wrong[0][:40]!r}, which is not a subsystem of NCCL's log", fix)


def _log_file(value: str) -> Flaw | None:
    if "%p" in value or value.startswith("/dev/"):
        return None
    return Flaw(
        "note", "is the same file for several ranks, which overwrite each other", "Add .%h.%p to the name."
    )


def _network(value: str) -> Flaw | None:
    if re.fullmatch(
        r"(?i)roce(?:v?2)?|rdma|infiniband|tcp|sockets|ethernet|efa|(?:ib|eth|mlx5_)\d+|[01]", value
    ):
        fix = "Remove it, or use IB (which covers RoCE), Socket or a plugin's name."
        return Flaw("warning", "is not the name of one of NCCL's networks, so NCCL fails to start", fix)
    return None


def _address(value: str) -> Flaw | None:
    if re.search(r":\d+$", value):
        return None
    return Flaw(
        "warning", "is not HOST:PORT, so NCCL fails to start", "Remove it: PyTorch shares the id by itself."
    )


def _one_of(choices: tuple[str, ...], severity: Severity, effect: str, *, any_case: bool = True) -> "_Check":
    def check(value: str) -> Flaw | None:
        if value in choices or (any_case and value.lower() in map(str.lower, choices)):
            return None
        return Flaw(severity, effect, f"Use one of {', '.join(choices)}.")

    return check


_Check = Callable[[str], Flaw | None]
_KINDS: dict[str, _Check] = {
    "adapters": env_filters.adapters,
    "address": _address,
    "exact-interfaces": env_filters.exact_interfaces,
    "family": _one_of(("AF_INET", "AF_INET6"), "warning", "is ignored by NCCL", any_case=False),
    "interfaces": env_filters.interfaces,
    "launch-mode": _one_of(("PARALLEL", "GROUP"), "note", "is read as PARALLEL"),
    "level": _level,
    "log-file": _log_file,
    "log-level": _log_level,
    "network": _network,
    "subsystems": _subsystems,
    "torch-bool": _one_of(TORCH_TRUE + _TORCH_FALSE, "error", "makes PyTorch raise an error"),
    "torch-debug": _one_of(("OFF", "INFO", "DETAIL"), "error", "makes PyTorch raise an error"),
}
