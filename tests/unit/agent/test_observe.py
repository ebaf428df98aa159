"""What the agent reads of real processes that it did not start."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ringdoctor.agent.job.observe import elf, environment, native, procfs, ras, sockets, stacks
from ringdoctor.agent.runtime.core import Agent
from tests.support.labs import eventually
from tests.support.needs import need_program

SPINNER = """
#include <sched.h>
void append(volatile int *) __asm__("_ZN5proxy6appendIiEEvPVT_");  /* as C++ names proxy::append<int> */
__attribute__((noinline)) void append(volatile int *free) { while (!*free) sched_yield(); }
void launch(void) { volatile int free = 0; append(&free); free = 2; }
"""


@contextlib.contextmanager
def python(code, *args):
    """It has printed a line, which `said` holds."""
    with subprocess.Popen([sys.executable, "-uc", code, *map(str, args)], stdout=subprocess.PIPE) as process:
        try:
            process.said = process.stdout.readline().decode().strip()
            yield process
        finally:
            process.kill()


def waits_for(process):
    return eventually(lambda: procfs.read(process.pid, process.pid, {})["waits_for"])


def test_variables_that_were_set_later_are_seen_and_no_others():
    code = "import os, time; os.environ.update(RANK='7', HF_TOKEN='secret'); print(); time.sleep(60)"
    with python(code) as process:
        assert "RANK" not in environment.at_start(process.pid)
        seen = environment.now(process.pid, elf.mappings(process.pid))
    assert (seen["RANK"], "HF_TOKEN" in seen) == ("7", False)


def test_the_holder_of_a_lock_is_named(tmp_path):
    lock = "import fcntl, sys, time; file = open(sys.argv[1], 'w');"
    take = "fcntl.flock(file, fcntl.LOCK_EX);"
    with (
        python(f"{lock} {take} print(); time.sleep(60)", tmp_path / "lock") as holder,
        python(f"{lock} print(); {take}", tmp_path / "lock") as waiter,
    ):
        assert waits_for(waiter) == {"kind": "lock", "target": str(tmp_path / "lock"), "holder": holder.pid}
        assert waits_for(holder) == {"kind": "sleep"}


def test_a_file_that_does_not_open_is_named(tmp_path):
    os.mkfifo(tmp_path / "shard")
    with python("import sys; print(); open(sys.argv[1])", tmp_path / "shard") as process:
        assert waits_for(process) == {"kind": "file", "target": str(tmp_path / "shard")}


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
def test_native_frames_of_a_thread_that_spins(tmp_path, optimisation):
    library = tmp_path / "libspin.so"
    build = [need_program("gcc"), optimisation, "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(build, input=SPINNER, text=True, check=True)

    def frames():
        return [name for name, file, _ in native.read(process.pid, process.pid) if file == library.name]

    with python(
        "import ctypes, sys; spin = ctypes.CDLL(sys.argv[1]); print(); spin.launch()", library
    ) as process:
        assert eventually(lambda: frames() == ["proxy::append", "launch"], 10), frames()
        status = Path(f"/proc/{process.pid}/status").read_text()
    assert "TracerPid:\t0" in status
    assert "(running)" in status


def test_a_tracer_that_is_killed_leaves_nobody_stopped():
    tracer = (
        "import sys, time; from ringdoctor.agent.job.observe import registers as r; pid = int(sys.argv[1]);"
        "r._trace(r._SEIZE, pid); r._trace(r._INTERRUPT, pid); r._await_stop(pid); print(); time.sleep(60)"
    )
    with python("import time; print(); time.sleep(60)") as rank:
        with python(tracer, rank.pid):
            assert procfs.read(rank.pid, rank.pid, {})["state"] == "t"
        assert eventually(lambda: procfs.read(rank.pid, rank.pid, {})["state"] == "S")


def test_a_stopped_process_has_a_stack_and_stays_stopped():
    with python("import time\ndef train(): print(); time.sleep(60)\ntrain()") as process:
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        (stack,) = stacks.read(Agent(print), process.pid).stacks
        assert stack == (("train", "<string>", 2), ("<module>", "<string>", 3))
        assert procfs.read(process.pid, process.pid, {})["state"] == "T"


def test_ras_is_asked_only_where_the_job_alone_listens():
    listen = (
        "import socket, sys, time;"
        "server = socket.create_server(('127.0.0.1', int(sys.argv[1])), reuse_port=True);"
        "print(server.getsockname()[1]); time.sleep(60)"
    )

    def address(rank):
        held = set(procfs.descriptors(rank.pid).values())
        return ras.own_address(f"localhost:{first.said}", sockets.Sockets(rank.pid), held)

    with python(listen, 0) as first, python("print(); import time; time.sleep(60)") as deaf:
        assert address(first) == f"127.0.0.1:{first.said}"
        with pytest.raises(RuntimeError, match="no rank listens"):
            address(deaf)
        with python(listen, first.said), pytest.raises(RuntimeError, match="another job"):
            address(first)
