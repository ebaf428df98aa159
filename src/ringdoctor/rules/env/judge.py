"""The one verdict on a variable, and on variables that differ between nodes."""

from collections.abc import Iterator, Mapping

from ringdoctor.nccl.filters import integer
from ringdoctor.nccl.variables import catalogue
from ringdoctor.rules.env.costs import cost
from ringdoctor.rules.env.names import WATCHED, name_problem
from ringdoctor.rules.env.problem import Problem, Versions
from ringdoctor.rules.env.values import value_problem

_SCHEDULE = "Ranks that disagree on it plan different transfers, and hang or fail"
_TRANSPORT = "Ranks do not negotiate it, and cannot connect when they disagree"
MUST_AGREE = {
    **dict.fromkeys(("NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_LL_BUFFSIZE"), _SCHEDULE),
    **dict.fromkeys(("NCCL_LL128_BUFFSIZE", "NCCL_P2P_NET_CHUNKSIZE", "NCCL_NTHREADS"), _SCHEDULE),
    **dict.fromkeys(("NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_MIN_NRINGS"), _SCHEDULE),
    **dict.fromkeys(("NCCL_MAX_NRINGS", "NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_CROSS_NIC"), _SCHEDULE),
    **dict.fromkeys(("NCCL_NVLS_ENABLE", "NCCL_COLLNET_ENABLE", "NCCL_RUNTIME_CONNECT"), _SCHEDULE),
    **dict.fromkeys(("NCCL_NET", "NCCL_IB_DISABLE", "NCCL_IB_QPS_PER_CONNECTION"), _TRANSPORT),
    **dict.fromkeys(("NCCL_OOB_NET_ENABLE", "NCCL_SOCKET_MAGIC"), _TRANSPORT),
}


def judge(name: str, value: str | None, versions: Versions) -> list[Problem]:
    """Return a variable's problems. `value` is None if unknown, and is not judged if nothing reads it."""
    if not WATCHED.fullmatch(name):
        return []
    named = name_problem(name, versions)
    if value is None or (named and not named.rename):
        return [named] if named else []
    valued = value_problem(name, value, versions) or cost(name, value, versions)
    return [problem for problem in (named, valued) if problem]


def disagreements(environments: Mapping[str, Mapping[str, str]]) -> Iterator[tuple[str, list[str], Problem]]:
    """Yield each variable that must agree and does not, with the nodes outside the largest group."""
    for name in sorted({name for values in environments.values() for name in values} & MUST_AGREE.keys()):
        groups: dict[object, list[str]] = {}
        for node, values in environments.items():
            groups.setdefault(_meaning(name, values.get(name, "")), []).append(node)
        if len(groups) > 1:
            # In a tie, the nodes that leave it alone are the normal ones.
            usual = max(groups, key=lambda meaning: (len(groups[meaning]), meaning == _meaning(name, "")))
            odd = [node for meaning, nodes in groups.items() if meaning != usual for node in nodes]
            summary = f"{name} is not the same on every node. {MUST_AGREE[name]}."
            yield (
                name,
                odd,
                Problem("env.differs", "warning", summary, "Give it one value everywhere, or none."),
            )


def _meaning(name: str, value: str) -> object:
    variable = catalogue()[name]
    if variable.kind == "int":
        defaults = {"NCCL_BUFFSIZE": "4194304", "NCCL_COLLNET_ENABLE": "0"}
        number = integer(value, int(defaults.get(name, variable.default or "-2")))
        return bool(number) if name.endswith(("_ENABLE", "_DISABLE")) else number
    return value.startswith("^"), frozenset(value.lower().removeprefix("^").split(","))
