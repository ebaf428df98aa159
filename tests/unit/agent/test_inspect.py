"""Inspection of processes that ringdoctor did not start."""

import os
import signal
import subprocess

from ringdoctor.agent.job.operations import INSPECT
from ringdoctor.agent.runtime.core import Agent


def test_a_stopped_process_is_seen_without_a_spool():
    answers = []
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        try:
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            Agent(answers.append).answer({"op": INSPECT.name, "args": {"pids": [process.pid], "ras": None}})
        finally:
            process.kill()
    seen = answers[0]["result"]["processes"][str(process.pid)]
    assert (seen["state"], seen["stack"]) == ("T", [])
    assert "py-spy" in seen["why_no_stack"]
