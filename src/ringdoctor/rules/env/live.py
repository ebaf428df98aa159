"""The rules on variables, applied to each node's live environment and configuration files."""

from collections.abc import Iterator

from ringdoctor.model.facts import Facts
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold, group
from ringdoctor.model.snapshot import Probe
from ringdoctor.nccl import environment
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.nccl.variables import NEWEST_TORCH
from ringdoctor.nccl.version import parse
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.env.judge import disagreements, judge
from ringdoctor.rules.env.names import WATCHED
from ringdoctor.rules.env.problem import Problem, Versions

# A cloud's network plugin comes with a profile of settings, which its users did not choose and must keep.
_PLATFORMS = ("NCCL_FASTRAK_", "NCCL_GPUDIRECTTCPX_", "NCCL_TUNER_CONFIG_PATH", "FI_EFA_", "FI_PROVIDER")
_STOP_NCCL = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NET")
_IN_PROFILES = ("NCCL_ALGO", "NCCL_PROTO", "NCCL_NVLS_ENABLE", "NCCL_IB_GID_INDEX")


def _variables(facts: Facts) -> dict[str, str]:
    return {name: value for name, value in environment.effective(facts).items() if WATCHED.fullmatch(name)}


def _versions(facts: Facts) -> Versions:
    torch = parse(facts.software.torch) if facts.software.torch else NEWEST_TORCH
    return Versions(environment.version_on(facts), torch)


def _planned(context: RuleContext) -> set[str]:
    """Variables that the plan changes. The rule that the change fixes has already reported them."""
    return {name for values in context.settings.values() for name in values}


def _finding(
    context: RuleContext, problem: Problem, name: str, nodes: list[str], shown: list[str]
) -> Finding:
    def setting(node: str) -> tuple[str | None, str | None]:
        facts = context.facts[node]
        return environment.effective(facts).get(name), environment.origin(facts, name)

    evidence = [
        Evidence(
            f"{name} is {'not set' if value is None else repr(value)} on {fold(where)}"
            + (f", from {file}" if file else "")
        )
        for (value, file), where in group(shown, setting).items()
    ]
    return Finding(
        id=problem.id,
        severity=problem.severity,
        nodes=nodes,
        summary=problem.summary,
        evidence=evidence,
        fix=problem.fix,
        variables=[name],
    )


@rule
def variables(context: RuleContext) -> Iterator[Result]:
    """Report unknown, outdated, bad and costly variables on the nodes, unless the plan changes them."""
    planned = _planned(context)
    found: dict[tuple[str, str, str], tuple[Problem, list[str]]] = {}
    for node, facts in context.facts.items():
        values, versions = _variables(facts), _versions(facts)
        for name in sorted(values.keys() - planned):
            for problem in judge(name, values[name], versions):
                if not _comes_with_the_node(problem, name, facts) and (
                    live := _as_measured(context, node, name, problem)
                ):
                    found.setdefault((name, live.id, live.severity), (live, []))[1].append(node)
    for (name, _, _), (problem, nodes) in found.items():
        yield _finding(context, problem, name, nodes, nodes)


def _comes_with_the_node(problem: Problem, name: str, facts: Facts) -> bool:
    """Set by an image, a cloud or a launcher, and harmless."""
    if problem.id == "env.costly":
        return name in _IN_PROFILES and any(other.startswith(_PLATFORMS) for other in facts.env)
    if problem.id == "env.renamed":
        return problem.rename in facts.env
    return problem.id == "env.removed" and problem.severity == "note"


def _as_measured(context: RuleContext, node: str, name: str, problem: Problem) -> Problem | None:
    """What was measured outranks what a value looks like."""
    if problem.id != "env.bad-value":
        return problem
    facts = context.facts[node]
    if name in ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "NCCL_COMM_ID") and facts.network:
        selects_nothing = context.select(node).bootstrap is None or interfaces.gloo(facts, facts.env).missing
        failed = (probe for probe in context.snapshot.probes if probe.failed and probe.target == node)
        if selects_nothing or any(_uses(context, probe) for probe in failed):
            return None
        return problem._replace(severity="note", summary=f"{problem.summary} It does no harm on these nodes.")
    if name == "NCCL_IB_HCA":
        return problem._replace(severity="note")  # the rdma rules know what it selects
    attempt = context.attempt
    if attempt and attempt.passed and attempt.backend == "nccl" and name in _STOP_NCCL:
        return problem._replace(severity="note", summary=f"{problem.summary} This build ran with it.")
    return problem


def _uses(context: RuleContext, probe: Probe) -> bool:
    return any(endpoint.address == probe.address for endpoint in context.select(probe.target).in_use)


@rule
def ignored_lines(context: RuleContext) -> Iterator[Result]:
    """Report lines of nccl.conf that set nothing, because `export` or a space becomes part of the name."""
    found: dict[tuple[str, str], list[str]] = {}
    for node, facts in context.facts.items():
        for file in environment.config_files(facts):
            for key in file.variables:
                if key != key.removeprefix("export ").strip() and not key.lstrip().startswith("#"):
                    found.setdefault((file.path, key), []).append(node)
    for (path, key), nodes in found.items():
        name = key.removeprefix("export ").strip()
        yield Finding(
            id="env.bad-value",
            severity="warning",
            nodes=nodes,
            summary=f"{path} does not set {name}: NCCL takes everything before the = as the name.",
            evidence=[Evidence(f"the name is read as {key!r} on {fold(nodes)}")],
            fix=f"Start the line with {name}=, without export or spaces.",
        )


@rule
def differs(context: RuleContext) -> Iterator[Result]:
    """Report variables that all ranks must agree on, and that differ between nodes."""
    planned = _planned(context)
    for name, odd, problem in disagreements(
        {node: _variables(facts) for node, facts in context.facts.items()}
    ):
        if name not in planned:
            yield _finding(context, problem, name, odd, list(context.facts))
