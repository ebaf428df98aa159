"""Brings ringdoctor's own py-spy to the nodes that do not see the same file."""

import binascii
import importlib.metadata
import os
import zlib
from collections.abc import Iterable
from pathlib import Path

from ringdoctor.agent.job.operations import INSTALL_PY_SPY, OFFER_PY_SPY, Install, Offer
from ringdoctor.survey.session import Session, Wait

_SECONDS = 60
_AT_ONCE = 32


def deliver(session: Session, nodes: Iterable[str], wait: Wait) -> None:
    """Have these nodes' agents use our py-spy. Where it cannot run, they look for one of their own."""
    path = _own()
    if path is None:
        return
    offer: Offer = {"path": str(path), "size": path.stat().st_size}
    call = session.submit(OFFER_PY_SPY, dict.fromkeys(nodes, offer))
    wait(call, _SECONDS)
    machine = os.uname().machine
    lacking = [node for node, has in call.results.items() if not has["has_it"] and has["machine"] == machine]
    if not lacking:
        return
    program: Install = {"packed": binascii.b2a_base64(zlib.compress(path.read_bytes(), 3)).decode()}
    if session.can_broadcast:
        wait(session.broadcast(INSTALL_PY_SPY, program, lacking), _SECONDS)
        return
    for first in range(0, len(lacking), _AT_ONCE):
        each = dict.fromkeys(lacking[first : first + _AT_ONCE], program)
        wait(session.submit(INSTALL_PY_SPY, each), _SECONDS)


def _own() -> Path | None:
    try:
        installed = importlib.metadata.files("py-spy") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    paths = (Path(file.locate()).resolve() for file in installed if file.name == "py-spy")
    return next((path for path in paths if path.is_file()), None)
