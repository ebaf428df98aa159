"""A node's own name, which Gloo turns into the address that it gives its peers."""

from collections.abc import Iterator

from ringdoctor.causes import advice
from ringdoctor.model.addresses import is_loopback
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import fold, group, listing
from ringdoctor.nccl import environment
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.rules.context import Result, RuleContext, rule
from ringdoctor.rules.socket.evidence import cut_off


@rule
def own_name(context: RuleContext) -> Iterator[Result]:
    """Report nodes whose own name would make Gloo listen on loopback."""

    def on_loopback(node: str, planned: bool) -> bool:
        env = environment.process(context.facts[node], context.settings.get(node) if planned else None)
        found = interfaces.gloo(context.facts[node], env).endpoints
        by_name = not interfaces.name_filter(env, "GLOO_SOCKET_IFNAME")
        return by_name and any(
            is_loopback(e.address) and context.reach.failures(node, e.address) for e in found
        )

    own = {node: context.facts[node].resolved.get(context.facts[node].hostname) for node in context.networks}
    if silent := [node for node, found in own.items() if found is None]:
        yield NotChecked(f"Gloo's address on {fold(silent)}", "the resolver gave no answer for the host name")
    affected = [
        node for node in context.networks if len(context.networks) > 1 and on_loopback(node, planned=False)
    ]
    # On a node that has lost its address, the name is not what is wrong.
    affected = [n for n in affected if any(map(is_loopback, own[n] or [])) or not cut_off(context, n)]
    kinds = group(affected, lambda node: any(map(is_loopback, own[node] or [])))
    for resolves_to_loopback, nodes in kinds.items():
        problem = "resolves to loopback" if resolves_to_loopback else "resolves to none of its addresses"
        finding = Finding(
            id="rendezvous.loopback" if resolves_to_loopback else "rendezvous.unresolvable",
            severity="warning",
            nodes=nodes,
            summary=f"The node's own name {problem}, so Gloo will listen where no peer can reach it. "
            "NCCL is not "
            "affected, but a Gloo group will fail or hang.",
            evidence=[
                Evidence(f"{context.facts[n].hostname} is {listing(own[n] or ['unknown'])}", n) for n in nodes
            ],
            fix=advice.rendezvous.OWN_NAME,
        )
        yield (
            finding
            if any(on_loopback(node, planned=True) for node in nodes)
            else context.with_fix(finding, "gloo-interface")
        )
