"""VLLM_HOST_IP and SGLANG_HOST_IP, at which the other nodes of a server look for this one."""

from collections.abc import Iterator
from functools import partial

from ringdoctor.analysis.serving import HOST_VARIABLES, host_fault
from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding, NotChecked
from ringdoctor.model.names import fold, group
from ringdoctor.plan.rendezvous import best_address
from ringdoctor.rules.context import Result, RuleContext, rule

_FAULTS = {
    "loopback": ("rendezvous.loopback", "is a loopback address"),
    "foreign": ("rendezvous.unreachable", "is none of the node's own addresses"),
    "unreachable": ("rendezvous.unreachable", "is an address that the other nodes did not reach"),
}


@rule
def serving_addresses(context: RuleContext) -> Iterator[Result]:
    """Report a server's own address that its peers cannot use. It harms no other job, so it is a warning."""
    for variable in HOST_VARIABLES.values():
        nodes_with_it = [node for node, facts in context.facts.items() if facts.env.get(variable)]
        fault_of = partial(host_fault, context.snapshot, context.reach, variable=variable)
        for fault, nodes in group(nodes_with_it, fault_of).items():
            if fault == "untested":
                yield NotChecked(f"{variable} on {fold(nodes)}", "no probe went to that address")
            elif fault:
                cause, problem = _FAULTS[fault]
                yield Finding(
                    id=cause,
                    severity="warning",
                    nodes=nodes,
                    summary=f"{variable} {problem}. A server that spans these nodes will hang or fail "
                    "while it starts.",
                    evidence=[Evidence(_observed(context, node, variable), node) for node in nodes],
                    fix=advice.rendezvous.SERVER_ADDRESS.format(variable),
                    variables=[variable],
                )


def _observed(context: RuleContext, node: str, variable: str) -> str:
    given = f"{variable}={context.facts[node].env[variable]}"
    reached = best_address(context.snapshot, context.reach, context.select, context.plan, node)
    return f"{given}, and its peers reached it at {reached}" if reached else given
