"""Brings the Flight Recorder dumps of a launched job's ranks into its run folder."""

from __future__ import annotations

import glob
import os
import shutil

from ..runtime.core import Agent
from . import spool as spools
from .observe.dumps import request_dumps


def collect(agent: Agent, spool: str, folder: str) -> None:
    """Have each rank write a fresh dump. They follow in the journal, under `folder`."""
    plan = spools.load(spool, spools.PLAN)
    own = os.path.join(spool, spools.FILES)
    try:
        written = request_dumps({**agent.environ, **plan["env"]}, plan["numbers"]) or {}
        os.makedirs(os.path.join(own, folder), exist_ok=True)
        for number, path in written.items():
            shutil.copy(path, os.path.join(own, folder, f"flight-recorder-{number}"))
        for path in glob.glob(os.path.join(glob.escape(own), "flight-recorder-*")):
            os.unlink(path)  # if the job recovers, these must not pass for its last state
    finally:
        spools.tell(spool, "collect", folder=folder)
