"""A node's own name, which Gloo turns into the address that it gives its peers."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.addresses import is_ipv6, is_loopback
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import fold, group, listing
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.rendezvous import c10d
from ringdoctor.rules.rendezvous.gloo_name import misnamed, on_loopback, own_addresses


@rule
def own_name(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose own name would make Gloo listen on loopback."""
    own = {node: own_addresses(context, node) for node in context.networks}
    if silent := [node for node, found in own.items() if found is None]:
        yield NotChecked(f"Gloo's address on {fold(silent)}", "the resolver gave no answer for the host name")
    kinds = group(misnamed(context), lambda node: any(map(is_loopback, own[node] or [])))
    for resolves_to_loopback, nodes in kinds.items():
        problem = "resolves to loopback" if resolves_to_loopback else "resolves to none of its addresses"
        finding = Finding(
            id="rendezvous.loopback" if resolves_to_loopback else "rendezvous.unresolvable",
            severity="warning",
            nodes=nodes,
            summary=f"The node's own name {problem}, so Gloo will listen where no peer can reach it. "
            f"NCCL is not affected{_fate_of_gloo(context)}",
            evidence=[
                Evidence(f"{context.facts[n].hostname} is {listing(own[n] or ['unknown'])}", n) for n in nodes
            ],
            fix="\n".join(filter(None, [advice.rendezvous.OWN_NAME, c10d.flags(context)])),
        )
        yield (
            finding
            if any(on_loopback(context, node, planned=True) for node in nodes)
            else context.with_fix(finding, "gloo-interface")
        )


def _fate_of_gloo(context: RuleContext) -> str:
    """Of two ranks, the one with the higher address connects. So one node on 127.x can call all on 10.x."""
    others = interfaces.gloo_addresses(context.facts, {}).values()
    is_alone = len(others) == len(context.networks) - 1
    if is_alone and all(not is_ipv6(each) and int(each.partition(".")[0]) < 127 for each in others):
        return (
            ". A Gloo group works only by luck: the higher address opens each connection, and every peer's "
            "is below 127.0.0.0. A second such node would break it."
        )
    return ", but a Gloo group will fail or hang."
