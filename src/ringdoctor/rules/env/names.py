"""Names that nothing reads, that are no longer read, or that have been replaced."""

import re
from functools import cache, lru_cache

from ringdoctor.model.findings import Severity
from ringdoctor.nccl.variables import Variable, catalogue
from ringdoctor.rules.env.problem import Problem, Versions

# Typos only: HCCL, RCCL, MCCL and the like are other vendors' libraries.
_TYPOS_OF_NCCL = "NCC|NCL|NCLL|NNCL|NNCCL|NCCCL|NCCLL|NCLC|CNCCL"
WATCHED = re.compile(
    rf"(?i:(?:PY)?(?:TORCH_)?NCCL|GL[O0][O0]|TORCH_FR|{_TYPOS_OF_NCCL})_\w{{1,120}}"
    r"|TORCH_DIST(?:RIBUTED)?_\w{1,60}|CUDA_LAUNCH_BLOCK\w{0,9}",
    re.ASCII,
)
"""The names that these rules have an opinion on."""

_PREFIXES = ("NCCL_", "TORCH_NCCL_", "TORCH_DISTRIBUTED_", "GLOO_")
# Plugins' families, whose lists are incomplete, and what images, modules and build systems set.
_THIRD_PARTY = re.compile(
    r"NCCL_(?:FASTRAK|GPUDIRECT_?TCPX|TCPXO?|SHIMNET|GIB|SHARP|UCX|OFI|IBEXT|INSPECTOR|PROFILER?|TUNER|TESTS?"
    r"|CTRAN|MSCCL|RDMA_SHARP|TELEMETRY|BENCH\w*|BUILD|INSTALL|PACKAGE|PKG|PLUGIN|CUDA_VERSION)(?:_\w+)?"
    r"|\w+_(?:HOME|ROOT|PREFIX|DIRS?|PATH|LIBS?|LIBDIR|LIBRARY|LIBRARIES|INC|INCLUDE|INCDIR|VER|VERSION|TAG"
    r"|BRANCH|COMMIT|REPO|URL|IMAGE|SRC|RELEASE|MAJOR|MINOR|PATCH|ARGS|OPTS|FLAGS|VARS|ENV|SCRIPT|SHA256)"
)
# Vendors' recipes set these for builds of their own, although NVIDIA's NCCL reads none of them.
_IN_RECIPES = {"NCCL_AVOID_RECORD_STREAMS", "NCCL_MAX_P2P_CHANNELS", "NCCL_MIN_P2P_CHANNELS"}

_TIMEOUT = "Unless your own code reads it, pass timeout=timedelta(...) to init_process_group instead."
_INVENTED_NAMES = {
    r"NCCL_(?:SOCKET|CONNECT|CONNECTION|NET)_TIMEOUT(?:_\w+)?": (
        "Remove it. NCCL_SOCKET_RETRY_CNT and NCCL_SOCKET_RETRY_SLEEP_MSEC set how long NCCL tries to "
        "connect, and init_process_group(timeout=...) how long a collective may take."
    ),
    r"(?:TORCH_)?NCCL_(?:(?:COMM|OP|WAIT|WATCHDOG|BLOCKING|BLOCKING_WAIT|INIT|LAUNCH|DEFAULT|COMM_ID)_)?TIME_?OUT"
    r"(?:_(?:S|MS|SECS?|SECONDS|MIN|MINUTES))?": _TIMEOUT,
    r"TORCH_DIST(?:RIBUTED)?_(?:DEFAULT_)?TIMEOUT": _TIMEOUT,
    r"NCCL_(?:IB_)?(?:GPU_?DIRECT\w*|GDR_(?:LEVEL|ENABLE|DISABLE)|NET_GDR(?:_ENABLE|_DISABLE)?)": (
        "Remove it. NCCL uses GPUDirect RDMA where it can, and NCCL_NET_GDR_LEVEL sets the greatest distance."
    ),
    r"NCCL_(?:(?:SOCKET_)?PORT(?:_RANGE)?|SOCKET_(?:MIN|MAX)_PORT|(?:MIN|MAX)_PORT)": (
        "Remove it. NCCL listens on ephemeral ports, which only net.ipv4.ip_local_port_range narrows."
    ),
    r"NCCL_(?:(?:NET_)?RETRY_(?:COUNT|CNT|DELAY|TIMEOUT)|(?:MAX_)?RETRIES|ENABLE_RETRY)": (
        "Remove it. NCCL_SOCKET_RETRY_CNT sets how often NCCL tries to connect, and NCCL_IB_RETRY_CNT "
        "how often an adapter sends a packet."
    ),
    r"NCCL_(?:LOG_?LEVEL|DEBUG_LEVEL|VERBOSE)": "Set NCCL_DEBUG to WARN or INFO.",
    r"NCCL_(?:IB_IFNAME|IB_DEVICES?|IB_DEV|HCA)": "Name the adapters in NCCL_IB_HCA.",
    r"GLOO_(?:IF_?NAME|SOCKET_(?:INTERFACE|IFACE))": "Name the interfaces in GLOO_SOCKET_IFNAME.",
    r"NCCL_(?:IFNAME|NET_IFNAME|SOCKET_(?:INTERFACE|IFACE|NAME|IF))": (
        "Name the interfaces in NCCL_SOCKET_IFNAME."
    ),
}
# Setting these asked for what later releases do anyway.
_NOW_THE_DEFAULT = {"NCCL_CHECKS_DISABLE", "NCCL_IB_CUDA_SUPPORT"}
# Images with releases from this one on are still in common use.
_STILL_AROUND = (2, 19, 0)


def name_problem(name: str, versions: Versions) -> Problem | None:
    """Return the problem with a name that these releases do not read, or have replaced."""
    variable = catalogue().get(name)
    if variable is None:
        return _unknown(name)
    if variable.removed_in(versions.of(variable)):
        return _removed(variable)
    if variable.newer_than(versions.of(variable)):
        return _too_new(variable, versions)
    successor = catalogue().get(variable.replaced_by)
    if name.startswith("NCCL_") and variable.owner == "torch" and successor:
        if successor.newer_than(versions.torch):
            return None
        summary = f"PyTorch {successor.first} renamed {name} to {successor.name}. The old name is deprecated."
        return Problem("env.renamed", "note", summary, f"Use {successor.name}.", successor.name)
    return None


def _removed(variable: Variable) -> Problem:
    harmless = variable.name in _NOW_THE_DEFAULT or not variable.removed_in(_STILL_AROUND)
    summary = f"{variable.name} has no effect: NCCL {variable.last} was the last release to read it."
    successor = f" Its nearest successor is {variable.replaced_by}." if variable.replaced_by else ""
    return Problem("env.removed", "note" if harmless else "warning", summary, f"Remove it.{successor}")


def _too_new(variable: Variable, versions: Versions) -> Problem:
    owner = "PyTorch" if variable.owner == "torch" else "NCCL"
    in_use = ".".join(map(str, versions.of(variable)[:2]))
    summary = f"{owner} {in_use} does not read {variable.name}, which came with {variable.first}."
    for old in catalogue().values():
        if old.replaced_by == variable.name and old.owner == "torch":
            return Problem("env.renamed", "warning", summary, f"With this release, use {old.name}.")
    return Problem("env.unknown", "note", summary, f"Remove it, or use {owner} {variable.first} or later.")


@lru_cache(maxsize=1024)
def _unknown(name: str) -> Problem | None:
    summary = f"Neither NCCL nor PyTorch reads {name}, so it has no effect."
    for pattern, fix in _INVENTED_NAMES.items():
        if re.fullmatch(pattern, name) and not name.startswith(("NCCL_GPUDIRECTTCPX", "NCCL_GPUDIRECT_TCPX")):
            return Problem("env.unknown", "warning", summary, fix)
    if meant := _intended_name(name):
        severity: Severity = "note" if name in _IN_RECIPES else "warning"
        return Problem("env.unknown", severity, summary, f"Did you mean {meant}?", meant=meant)
    if _THIRD_PARTY.fullmatch(name) or not name.startswith(_PREFIXES):
        return None
    if not name.isupper():
        return None
    import difflib  # slow to import, and seldom needed

    nearest = difflib.get_close_matches(name, _current(), 1, cutoff=0.8)
    fix = "Remove it, unless a plugin or your own code reads it."
    hint = f" The nearest real name is {nearest[0]}." if nearest else ""
    return Problem("env.unknown", "note", f"{name} is not a variable of NCCL or PyTorch.", fix + hint)


@cache
def _current() -> list[str]:
    return [
        v.name for v in catalogue().values() if v.owner in ("nccl", "torch", "gloo", "cuda") and not v.last
    ]


@cache
def _by_words() -> dict[tuple[str, ...], str]:
    return {tuple(sorted(name.split("_"))): name for name in _current()}


def _intended_name(name: str) -> str | None:
    """The real name that this is a misspelling of."""
    written = re.sub(rf"^(?:{_TYPOS_OF_NCCL})_", "NCCL_", name.upper()).replace("PYTORCH_", "TORCH_")
    written = re.sub("^GL[O0]{2}_", "GLOO_", written)
    names = _current()
    spellings = [written, f"TORCH_{written}", written.removeprefix("TORCH_")]
    spellings += [re.sub(r"_(EN|DIS)ABLED?$", suffix, written) for suffix in ("_ENABLE", "_DISABLE")]
    spellings += [written.replace(long, short) for long, short in _ABBREVIATIONS]
    for spelling in spellings:
        if real := _by_words().get(tuple(sorted(spelling.split("_")))):
            return _current_spelling(real)
    if _THIRD_PARTY.fullmatch(written):
        return None
    letters = written.replace("_", "")
    allowed = _typos_allowed(len(letters))
    distance, real = min((typo_distance(letters, real.replace("_", ""), allowed), real) for real in names)
    return _current_spelling(real) if distance <= allowed else None


def _typos_allowed(length: int) -> int:
    if length < 13:
        return 1
    return 2 if length < 20 else 3


def _current_spelling(name: str) -> str:
    return f"TORCH_{name}" if catalogue()[name].replaced_by == f"TORCH_{name}" else name


_ABBREVIATIONS = (
    ("SUBSYSTEMS", "SUBSYS"),
    ("SUBSYSTEM", "SUBSYS"),
    ("PROTOCOL", "PROTO"),
    ("ALGORITHM", "ALGO"),
    ("BUFFER_SIZE", "BUFFSIZE"),
    ("COUNT", "CNT"),
    ("TOPOLOGY", "TOPO"),
    ("TRAFFIC_CLASS", "TC"),
    ("_TIMEOUT", "_TIMEOUT_SEC"),
    ("_DIST_", "_DISTRIBUTED_"),
)


def typo_distance(one: str, other: str, most: int) -> int:
    """Count the insertions, deletions, replacements and swaps between two words, up to `most` + 1."""
    if abs(len(one) - len(other)) > most:
        return most + 1
    same = next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), None)
    if same is None:
        return abs(len(one) - len(other))
    if most == 0:
        return 1
    one, other = one[same:], other[same:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return 1 + min(typo_distance(left, right, most - 1) for left, right in rests)
