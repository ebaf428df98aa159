"""The NCCL build that each node loads."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import fold, group, listing
from ringdoctor.nccl.environment import effective, version_on
from ringdoctor.nccl.known_bugs import KNOWN_BUGS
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
    for bug in KNOWN_BUGS:
        releases = {
            node: facts.software.nccl
            for node, facts in context.facts.items()
            if facts.software.nccl and bug.first <= version_on(facts) < bug.fixed
            if bug.matches(facts, effective(facts, context.settings.get(node)))
        }
        if releases:
            yield Finding(
                id="nccl.known-bug",
                severity="warning",
                nodes=list(releases),
                summary=f"On {bug.machine}, NCCL {listing(releases.values())} {bug.effect}.",
                evidence=[Evidence(f"Source: {bug.source}")],
                fix=advice.host.later_nccl(".".join(map(str, bug.fixed)), bug.workaround),
            )
