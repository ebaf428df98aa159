"""The findings for a node whose temporary folder has no room."""

import os
from collections.abc import Mapping
from typing import Any

from ringdoctor.causes import advice
from ringdoctor.model.findings import Evidence, Finding
from ringdoctor.model.names import fold


def output_not_stored(notices: Mapping[str, Mapping[str, Any]]) -> Finding:
    """Warn that nodes cannot store a running job's output.

    `notices` holds, by node, the `spool`, the keeper's `error` and the bytes that it `dropped`.
    """
    folders = {node: os.path.dirname(notice["spool"]) for node, notice in notices.items()}
    evidence = [Evidence(f"{folders[node]}: {notice['error']}", node) for node, notice in notices.items()]
    evidence += [
        Evidence(f"{notice['dropped']:,} bytes of output are lost", node)
        for node, notice in notices.items()
        if notice["dropped"]
    ]
    paths = sorted(set(folders.values()))
    return Finding(
        id="host.disk-full",
        severity="warning",
        nodes=list(notices),
        summary=f"{fold(notices)} could not store the job's output in {', '.join(paths)}. That does not stop "
        "the job: output waits in memory, and is dropped when that is full too.",
        evidence=evidence,
        fix=advice.host.free_space(paths),
    )


def no_room_to_start(refused: Mapping[str, Mapping[str, str]]) -> Finding:
    """Say that nodes have no room to start a job. `refused` holds the reason, by node and folder."""
    return Finding(
        id="host.disk-full",
        severity="error",
        nodes=list(refused),
        summary=f"No temporary folder on {fold(refused)} has the 1 MiB that starting a job takes.",
        evidence=[
            Evidence(f"{path}: {why}", node) for node in refused for path, why in refused[node].items()
        ],
        fix=f"Free some space there, or {advice.host.LARGER_DISK}",
    )
