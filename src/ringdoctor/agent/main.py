"""Starts an agent in the role that its launcher gave it."""

from __future__ import annotations

from typing import NoReturn

from .runtime import serve
from .runtime.core import Agent


def main(address: str, role: str) -> NoReturn:
    """A `child` answers in order on its main thread, as CUDA and torch expect. An `agent` uses threads.

    A `task` is an agent that SLURM started.
    """
    agent = Agent(serve.emitter(address))
    if role == "task":
        from .job.control import relay_signals

        relay_signals(agent)
    serve.serve(agent, address, in_order=role == "child")
