"""Which nodes have a name that makes Gloo listen on loopback."""

from ringdoctor.model.addresses import is_loopback
from ringdoctor.nccl import environment
from ringdoctor.nccl.sockets import interfaces
from ringdoctor.rules.context import RuleContext
from ringdoctor.rules.socket.evidence import cut_off


def own_addresses(context: RuleContext, node: str) -> list[str] | None:
    """Return what a node's own name leads to there, or None if the resolver did not answer."""
    return context.facts[node].resolved.get(context.facts[node].hostname)


def on_loopback(context: RuleContext, node: str, *, planned: bool) -> bool:
    """Return whether Gloo goes by the node's name, and so listens where no peer reaches it."""
    env = environment.process(context.facts[node], context.settings.get(node) if planned else None)
    found = interfaces.gloo(context.facts[node], env).endpoints
    by_name = not interfaces.name_filter(env, "GLOO_SOCKET_IFNAME")
    return by_name and any(is_loopback(e.address) and context.reach.failures(node, e.address) for e in found)


def misnamed(context: RuleContext) -> list[str]:
    """Return those nodes, but for any that has lost its address: there the name is not what is wrong."""
    return [
        node
        for node in context.networks
        if len(context.networks) > 1 and on_loopback(context, node, planned=False)
        if any(map(is_loopback, own_addresses(context, node) or [])) or not cut_off(context, node)
    ]
