"""Lays options over their defaults: flags over a file's, and a cluster's over the common ones."""

from collections.abc import Mapping
from typing import Any

from ringdoctor.options.declare import changed, declarations
from ringdoctor.options.launchers import LAUNCHERS, AllocationOptions, PeerOptions

_NAME_NODES = {"hosts", "hostfile", "nodes"}
ALLOCATION = {"nodes", *declarations(AllocationOptions)}
"""The options that request nodes from SLURM."""


def laid_over(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return both together. `given` wins, and its choice of nodes replaces that of the defaults whole."""
    displaced = _displaced(defaults, given)
    options = {name: value for name, value in defaults.items() if name not in displaced} | dict(given)
    if "env" in defaults and "env" in given:
        options["env"] = {**defaults["env"], **given["env"]}
    if "ignore" in defaults and "ignore" in given:
        options["ignore"] = (*defaults["ignore"], *given["ignore"])
    return options


def _displaced(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> set[str]:
    displaced = set()
    if _NAME_NODES & given.keys():
        displaced |= {*_NAME_NODES, "local"}
    if "jobid" in given:
        displaced |= ALLOCATION
    if ways := _ways(given):
        for way in _ways(defaults) - ways:
            displaced |= declarations(way).keys()
        keeps_the_hosts = LAUNCHERS["via"].options in ways or ways & _ways(defaults)
        if not keeps_the_hosts:
            displaced |= _NAME_NODES
    return displaced


def _ways(options: Mapping[str, Any]) -> set[type]:
    """Return the groups of the launchers that these options ask for."""
    groups = {PeerOptions, *(launcher.options for launcher in LAUNCHERS.values())}
    return {group for group in groups if any(one.option.selects for one in changed(group, options))}
