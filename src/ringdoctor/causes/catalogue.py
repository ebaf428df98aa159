"""The causes that ringdoctor can name. Each has a manual page, `pages/ID.md`, whose heading is its title."""

import os
from functools import cache
from typing import NamedTuple

from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import SEVERITIES, Finding

_PAGES = os.path.join(os.path.dirname(__file__), "pages")

# The order in which a starting job meets its faults. An earlier one hides the later ones.
_STAGES = (
    "node.unreachable",
    "node.setup-failed",
    "node.degraded",
    "launch",
    "socket.no-interface",
    "socket.wrong-interface",
    "socket.no-route",
    "socket.nat",
    "socket.blocked",
    "socket",
    "rendezvous",
    "gpu",
    "nccl",
    "plugin",
    "rdma.disabled",
    "rdma.library-missing",
    "rdma.no-device",
    "rdma.port-down",
    "rdma",
    "host",
    "env",
    "node",
    "job",
    "link",
    "perf",
)

# Causes that leave the other nodes fit for a collective. One that failed for no known reason is what further
# attempts are there to cure or to localise. Gloo needs no GPU, and a failed --setup may have been harmless.
_NOT_BLOCKING = ("node.unreachable", "node.setup-failed", "gpu.missing", "job.collective-failed")


class Cause(NamedTuple):
    """A cause's entry in the catalogue."""

    id: str
    title: str
    page: str


def stage(cause_id: str) -> int:
    return _STAGES.index(cause_id if cause_id in _STAGES else cause_id.partition(".")[0])


def blocks_verification(cause_id: str) -> bool:
    """Return whether an unfixed error of this cause makes it pointless to run a collective."""
    return cause_id not in _NOT_BLOCKING


def root_cause_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (SEVERITIES.index(finding.severity), stage(finding.id)))


@cache
def ids() -> list[str]:
    return sorted(name.removesuffix(".md") for name in os.listdir(_PAGES) if name.endswith(".md"))


def cause(cause_id: str) -> Cause:
    require_known(cause_id)
    with open(os.path.join(_PAGES, f"{cause_id}.md"), encoding="utf-8") as file:
        heading, _, page = file.read().partition("\n")
    return Cause(cause_id, heading.removeprefix("# "), page.strip())


def require_known(name: str, *, or_family: bool = False) -> None:
    if name in ids() or (or_family and any(known.startswith(f"{name}.") for known in ids())):
        return
    import difflib  # only a mistake needs it

    near = [known for known in ids() if name in known.split(".")]
    near = near or [known for known in ids() if len(name) > 3 and name in known]
    near = near or difflib.get_close_matches(name, ids(), 1)
    hint = f"Did you mean {' or '.join(near)}?" if near else "`ringdoctor rule` lists them."
    raise InputError(f"{name!r} is not the id of a cause. {hint}")
