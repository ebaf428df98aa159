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
from ringdoctor.survey.network import NetworkSurvey
from ringdoctor.survey.session import Session
from ringdoctor.survey.verify import Verifier
from ringdoctor.survey.writes import WriteSurvey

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
    replies = session.ask(COLLECT, dict.fromkeys(snapshot.nodes, args), request.timeout + _RESOLVER_SECONDS)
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

    network = NetworkSurvey(session, snapshot)
    network.listen()
    verifier = Verifier(session, snapshot)
    writes = WriteSurvey(session, snapshot)

    def probe() -> None:
        """Measures whatever the plan rests on and is not yet known. A collective's log can add to that."""
        writes.run()
        network.probe()

    probe()
    verifier.verify(probe, network.probe_for_tcp)
    network.stop()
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
