"""The NCCL build that each node loads."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import fold, group, listing
from ringdoctor.nccl.environment import version_on
from ringdoctor.nccl.known_bugs import KNOWN_BUGS, affects
from ringdoctor.plan.fallbacks import WORKAROUND
from ringdoctor.rules.context import Result, RuleContext, rule


@rule
def version_mismatch(context: RuleContext) -> Iterator[Result]:
    """Report nodes that load another NCCL release than most."""
    software = {node: facts.software for node, facts in context.facts.items() if facts.software.nccl}
    unknown = [node for node in context.facts if node not in software]
    for version, nodes in group(unknown, lambda node: version_on(context.facts[node])).items():
        assumed = ".".join(map(str, version))
        yield NotChecked(f"NCCL's version on {fold(nodes)}", f"no libnccl was found, so {assumed} is assumed")
    versions = group(software, lambda node: software[node].nccl or "")
    if len(versions) < 2:
        return
    usual, *odd = versions
    files = group(software, lambda node: (software[node].nccl, software[node].nccl_path))
    yield Finding(
        id="nccl.version-mismatch",
        severity="error",
        nodes=[node for node in software if software[node].nccl in odd],
        summary=f"The nodes load NCCL {listing(versions)}. Ranks of different versions refuse each "
        "other or hang.",
        evidence=[Evidence(f"{fold(nodes)}\t{version}\t{path}") for (version, path), nodes in files.items()],
        fix=advice.host.same_nccl(versions[usual], usual),
    )


@rule
def known_bugs(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose NCCL release has a known fault on their kind of machine."""
    has_struck = WORKAROUND in context.plan.changes
    settings = (context.plan.failed_with or {}) if has_struck else context.settings
    for bug in KNOWN_BUGS:
        nodes = [node for node, facts in context.facts.items() if affects(bug, facts, settings.get(node))]
        if not nodes:
            continue
        is_proven = has_struck and bug.workaround is not None
        releases = listing(context.facts[node].software.nccl or "" for node in nodes)
        finding = Finding(
            id="nccl.known-bug",
            severity="error" if is_proven else "warning",
            nodes=nodes,
            summary=f"On {bug.machine}, NCCL {releases} {bug.effect}.",
            evidence=[Evidence(f"Source: {bug.source}")],
            fix=advice.host.later_nccl(".".join(map(str, bug.fixed)), None if is_proven else bug.workaround),
        )
        yield context.with_fix(finding, WORKAROUND) if is_proven else finding
