"""Holds `check`'s report on a random cluster against what the judges find there."""

import re
import shlex
from typing import NamedTuple

import ringdoctor
from ringdoctor.connectors.hosts import expand
from tests.support import random_clusters

_LONG_SECONDS = 90
"""For a torchrun that ought to work, on a loaded machine."""


class Trial(NamedTuple):
    seed: int
    story: list
    alarms: list
    mistakes: list
    """Each starts with `false pass`, `false alarm`, `innocent node`, `wrong cause` or `false fix`."""
    judged: list
    """What the judges found."""


def printed_flags(report):
    """Each node's torchrun flags, as a user would copy them from the findings."""
    text = "\n".join(finding.fix for finding in report.findings)
    lines = re.findall(r"^  (--.*?)  # on (.*)$", text, re.MULTILINE)
    return {node: shlex.split(words) for words, nodes in lines for node in expand(nodes)}


def run_trial(lab, judges, seed):
    cluster = random_clusters.build(lab, seed)
    hosts = cluster.hosts
    report = ringdoctor.check(
        [host.name for host in hosts],
        via=lab.via,
        env=cluster.env,
        master_addr=cluster.master,
        collective="none",
        timeout=60,
    )
    alarms = [finding for finding in report.findings if finding.severity != "note"]
    mistakes, judged = list(_blame(cluster, alarms)), []
    env = dict.fromkeys(lab.hosts, cluster.env)

    sockets_work = _sockets_work(judges, hosts, env)
    judged.append("sockets work" if sockets_work else "sockets fail")
    stops_sockets = any(finding.id.startswith("socket.") for finding in report.errors)
    if sockets_work == stops_sockets:
        mistakes.append("false alarm: TCP works" if sockets_work else "false pass: TCP fails")
    if sockets_work:
        patience = {} if alarms else {"seconds": _LONG_SECONDS}
        works, logs = judges.torchrun(hosts, f"{cluster.master}:29500", env, gloo=True, **patience)
        judged.append("torchrun works" if works else "torchrun fails")
        if not works and not alarms:
            mistakes.append(f"false pass: torchrun fails: {logs}")
        if works and not all(map(_says_that_gloo_may_work, alarms)):
            mistakes.append("false alarm: torchrun works")
        elif works and alarms:
            judged.append("Gloo works in spite of its warning")

    flags = printed_flags(report)
    if alarms and report.master and all(each.fixed_by or "c10d, torchrun" in each.fix for each in alarms):
        env = {name: {**cluster.env, **report.settings.get(name, {})} for name in lab.hosts}
        endpoint = f"{report.master.addr}:{report.master.port}"
        works, logs = judges.torchrun(hosts, endpoint, env, flags, gloo=True, seconds=_LONG_SECONDS)
        judged.append("fix tried")
        if not (works and _sockets_work(judges, hosts, env)):
            mistakes.append(f"false fix: {report.settings} {flags} {'TCP fails' if works else logs}")
    story = [*cluster.story, f"master {cluster.master}", *cluster.env.values()]
    return Trial(seed, story, [(each.id, each.severity, each.nodes) for each in alarms], mistakes, judged)


def _sockets_work(judges, hosts, env):
    addresses = judges.nccl_addresses(hosts, env)
    return all(addresses.values()) and not judges.broken_paths(hosts, addresses)


def _says_that_gloo_may_work(finding):
    return finding.severity == "warning" and "Gloo group works only by luck" in finding.summary


def _blame(cluster, alarms):
    tampered = set().union(*cluster.suspects.values())
    for finding in alarms:
        if innocent := set(finding.nodes) - tampered:
            yield f"innocent node: {finding.id} names {sorted(innocent)}"
        elif not set(finding.nodes) <= cluster.suspects.get(finding.id, set()):
            yield f"wrong cause: {finding.id} on {finding.nodes}"
