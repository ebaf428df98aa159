"""Stands between torchrun and one rank: gives it its exact arguments and its own pipes, and reports its end.

torchrun would rewrite `$$` in an argument, and tells nobody when a rank ended or how.
"""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import sys
import time
from typing import Any, NoReturn

from . import spool as spools

SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_VERDICT_SECONDS = 15
_PR_SET_PTRACER = 0x59616D61


def main(spool: str) -> NoReturn:
    plan = spools.load(spool, spools.PLAN)
    local = int(os.environ["LOCAL_RANK"]) if plan["torchrun"] else 0
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # for good: the rank gets its own copy of each
    pid = os.fork()
    if pid == 0:
        _become_rank(spool, plan, local)
    outcome = os.waitpid(pid, 0)[1]
    status = -os.WTERMSIG(outcome) if os.WIFSIGNALED(outcome) else os.WEXITSTATUS(outcome)
    spools.tell(spool, "exited", local=local, status=status)
    stopping = os.path.join(spool, spools.STOPPING)
    if status and plan["torchrun"] and not plan["detach"]:
        # torchrun would end the other ranks at once. One of them may be at fault, and yet to say so.
        deadline = time.monotonic() + _VERDICT_SECONDS
        while not os.path.exists(stopping) and time.monotonic() < deadline:
            time.sleep(0.05)
    if os.path.exists(stopping):
        os._exit(0)  # or torchrun would interrupt the other ranks while they save their work
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _restore_signals()
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)


def _become_rank(spool: str, plan: dict[str, Any], local: int) -> NoReturn:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for stream in (1, 2):
            os.dup2(os.open(os.path.join(spool, f"pipe.{local}.{stream}"), os.O_WRONLY), stream)
        if plan["tracer"]:
            _let_trace(plan["tracer"])
        spools.tell(spool, "started", local=local, pid=os.getpid())
        _restore_signals()
        os.execvpe(plan["argv"][0], plan["argv"], {**os.environ, **plan["ranks"][local]})
    except OSError as error:
        print(f"cannot run {plan['argv'][0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(127)


def _restore_signals() -> None:
    for number in (*SIGNALS, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _let_trace(agent: int) -> None:
    """Under Yama, as on Ubuntu, a process has to name who may read its stack: here the agent's py-spy."""
    with contextlib.suppress(ImportError, OSError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(agent), 0, 0, 0)
