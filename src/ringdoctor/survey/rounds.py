"""One check, from the first question to the finished snapshot."""

import os
import time
from collections.abc import Sequence

import msgspec

from ringdoctor.agent.facts import variables
from ringdoctor.agent.facts.operations import COLLECT, Collect
from ringdoctor.model.facts import Facts
from ringdoctor.model.names import count
from ringdoctor.model.secrets import without_secrets
from ringdoctor.model.snapshot import Request, Snapshot
from ringdoctor.model.stamp import stamp_now
from ringdoctor.model.storage import SCHEMA
from ringdoctor.nccl.variables import without_unknown_values
from ringdoctor.survey.session import Session

_SENDING_SECONDS = 0.01
"""The request follows the agent's source, which may not have fitted into the pipe at once."""
_RESOLVER_SECONDS = 10
_DISCOVERY_SECONDS = 5


def survey(session: Session, request: Request, nodes: Sequence[str] | None = None) -> Snapshot:
    """Check `nodes`, by default all of the session's. The agents stay, with no listener and no rank."""
    stamp = stamp_now()
    snapshot = Snapshot(
        schema=SCHEMA,
        nodes=list(session.channel.nodes if nodes is None else nodes),
        ringdoctor=stamp.version,
        taken=stamp.taken,
        command=stamp.command,
        launcher=session.channel.launcher,
        request=request,
        caller_env=without_unknown_values(variables.recorded(variables.travelling(os.environ))),
        service_names=getattr(session.channel, "service_names", {}),
        lost=session.lost,
    )
    session.progress(f"Reading {count(len(snapshot.nodes), 'node')}")
    args = Collect(names=[request.master_addr] if request.master_addr else [], timeout=request.timeout)
    asked = time.time()
    call = session.submit(COLLECT, dict.fromkeys(snapshot.nodes, args))
    session.wait(call, _SENDING_SECONDS)
    # The probes, the plan and the rules take about as long to load as the nodes take to answer.
    from ringdoctor.rules.context import load_rules
    from ringdoctor.survey.paths import measure_paths

    load_rules()
    results = session.collect(call, request.timeout + _RESOLVER_SECONDS)
    replies = {node: results[node] for node in snapshot.nodes if node in results}
    answered = time.time()
    snapshot.facts = {node: _facts(reply) for node, reply in replies.items()}
    for node, facts in snapshot.facts.items():
        read = replies[node].get("time", asked)
        facts.clock_lead = round(read - min(max(read, asked), answered), 1)
        facts.kubernetes_node = getattr(session.channel, "machines", {}).get(node, facts.kubernetes_node)
        facts.gpus_optional = getattr(session.channel, "gpus_optional", False)
        if facts.granted_gpus is None:
            facts.granted_gpus = getattr(session.channel, "granted_gpus", {}).get(node)
    _count_running_ranks(session, snapshot, [node for node in replies if replies[node].get("may_run_ranks")])
    measure_paths(session, snapshot)
    snapshot.lost = {
        node: without_secrets(why) for node, why in session.lost.items() if node in snapshot.nodes
    }
    return snapshot


def _count_running_ranks(session: Session, snapshot: Snapshot, nodes: list[str]) -> None:
    """Note the jobs that run beside the check. A node that cannot tell is not lost for that."""
    is_part_of_a_job = (
        snapshot.request.ahead_of_job or snapshot.request.placed or snapshot.launcher == "peers"
    )
    if not nodes or is_part_of_a_job:
        return
    from ringdoctor.agent.job.operations import DISCOVER, Discover  # few checks need it

    call = session.submit(DISCOVER, dict.fromkeys(nodes, Discover(own_slurm_job=False)))
    for node, found in session.wait(call, _DISCOVERY_SECONDS).results.items():
        snapshot.facts[node].running_ranks = sum(member["is_rank"] for member in found["members"])


def _facts(reply: object) -> Facts:
    facts = msgspec.convert(reply, Facts, str_keys=True)
    facts.env = without_unknown_values(facts.env)
    for file in facts.config_files.values():
        file.variables = without_unknown_values(file.variables)
    return facts
