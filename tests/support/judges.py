"""What really happens on a lab cluster, by judges that share nothing with ringdoctor's rules.

libnccl says which addresses it takes, plain TCP whether peers can use them, and torchrun whether its c10d
rendezvous and a Gloo all-reduce work. One process imports torch once and forks into the hosts' namespaces.
"""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

PORTS = (33001, 60001)
"""Near both ends of the range from which NCCL's ports come."""
_PAYLOAD = 64_000
_TCP_SECONDS = 3.5


class Judges:
    """The client of the forking process. Use it as a context manager."""

    def __init__(self, libnccl=None):
        self._libnccl = str(libnccl)
        self._successes = [10]
        self._server = subprocess.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=Path(__file__).parents[2],
            env={
                **os.environ,
                "OMP_NUM_THREADS": "1",
                "OPENBLAS_NUM_THREADS": "1",
                "CUDA_VISIBLE_DEVICES": "",
            },
        )

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._server.communicate()

    def _ask(self, job, hosts, arguments, env, seconds):
        """Each host's exit status and output. All end when one fails, and the status is then None."""
        tasks = [
            {
                "pid": host.pid,
                "log": str(host.folder / "judge.log"),
                "env": (env or {}).get(host.name, {}),
                "arguments": arguments(host),
            }
            for host in hosts
        ]
        print(json.dumps([job, tasks, seconds]), file=self._server.stdin, flush=True)
        ends = json.loads(self._server.stdout.readline())
        return {
            host.name: (status, Path(task["log"]).read_text())
            for host, task, status in zip(hosts, tasks, ends, strict=True)
        }

    def nccl_addresses(self, hosts, env=None):
        """The addresses that libnccl lists on each host, the one that it starts up on first."""
        ends = self._ask("nccl", hosts, lambda _: [self._libnccl], env, 120)
        assert all(status == 0 for status, _ in ends.values()), ends
        return {name: json.loads(log) for name, (_, log) in ends.items()}

    def broken_paths(self, hosts, addresses):
        """The pairs (source, target) in which 64 kB do not get to one of the target's addresses and back."""
        folder = hosts[0].lab.folder / f"meeting{next(hosts[0].lab.numbers)}"
        folder.mkdir()
        ends = self._ask("tcp", hosts, lambda host: [host.name, addresses, str(folder)], None, 120)
        assert all(status == 0 for status, _ in ends.values()), ends
        return {(name, target) for name, (_, log) in ends.items() for target in json.loads(log)}

    def torchrun(self, hosts, endpoint, env=None, flags=None, *, gloo=False, seconds=None):
        """Whether torchrun's c10d rendezvous works, with a Gloo all-reduce if asked, and each host's log.

        Most failures are waits without end. By default it gets twice as long as recent successes took.
        """

        def arguments(host):
            words = [f"--nnodes={len(hosts)}", "--rdzv-backend=c10d", f"--rdzv-endpoint={endpoint}"]
            words += ["--rdzv-id=judge", "--max-restarts=0", f"--log-dir={host.folder}/torchrun"]
            return [[*words, *(flags or {}).get(host.name, [])], gloo]

        start, patience = time.monotonic(), seconds or max(10, 2 * max(self._successes[-3:]))
        ends = self._ask("torchrun", hosts, arguments, env, patience)
        if works := all(status == 0 for status, _ in ends.values()):
            self._successes.append(time.monotonic() - start)
        return works, {name: log for name, (_, log) in ends.items()}


def _nccl(path):
    """Without a GPU libnccl logs only its first interface. So ask again without that one, until none is left.

    It understands no filter, or one of exact names. Lab links have one speed, so all would carry data.
    """
    library, given, found = ctypes.CDLL(path), os.environ.get("NCCL_SOCKET_IFNAME"), {}
    while choice := _first_interface(library):
        found[choice[1]] = choice[2]
        if given:
            rest = [name for name in given.removeprefix("=").split(",") if name not in found]
            os.environ["NCCL_SOCKET_IFNAME"] = "=" + ",".join([*rest, "none"])
        else:
            os.environ["NCCL_SOCKET_IFNAME"] = "^" + ",".join(["docker", "lo", *found])
    print(json.dumps(list(found.values())))


def _first_interface(library):
    """NCCL caches its choice, so each question gets a process of its own."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        os.dup2(writer, 1)
        os.dup2(writer, 2)
        os.environ["NCCL_DEBUG"] = "INFO"
        library.ncclGetUniqueId(ctypes.create_string_buffer(128))
        os._exit(0)
    os.close(writer)
    with open(reader) as stream:
        log = stream.read()
    os.waitpid(child, 0)
    return re.search(r"Bootstrap ?: Using (\S+?):([0-9a-f.:]+)(?:%\S+)?<", log)


def _tcp(name, addresses, folder):
    def meet(stage):
        Path(folder, f"{stage}.{name}").touch()
        while len(list(Path(folder).glob(f"{stage}.*"))) < len(addresses):
            time.sleep(0.1)

    def answer(connection):
        with contextlib.suppress(OSError), connection:
            connection.sendall(connection.makefile("rb").read(_PAYLOAD) + name.encode())

    def serve(server):
        while True:
            threading.Thread(target=answer, args=(server.accept()[0],), daemon=True).start()

    def call(target, address, port):
        with contextlib.suppress(OSError), socket.create_connection((address, port), _TCP_SECONDS) as peer:
            peer.sendall(bytes(_PAYLOAD))
            if peer.makefile("rb").read() == bytes(_PAYLOAD) + target.encode():
                return
        failed.add(target)

    for port in PORTS:
        server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        threading.Thread(target=serve, args=(server,), daemon=True).start()
    meet("listening")
    failed = set()
    calls = [
        threading.Thread(target=call, args=(target, address, port))
        for target, own in addresses.items()
        for address in own
        for port in PORTS
        if target != name
    ]
    for thread in calls:
        thread.start()
    for thread in calls:
        thread.join()
    meet("done")
    print(json.dumps(sorted(failed)))


def _torchrun(words, gloo):
    """torchrun's own entry point. Its worker is forked too, and runs this file as `__main__`."""
    from torch.distributed import run

    run.main([*words, "--start-method=fork", "--run-path", __file__, "gloo" if gloo else "store"])


def _work(gloo):
    import torch
    import torch.distributed as dist

    if gloo:
        dist.init_process_group("gloo")
        total = torch.ones(1)
        dist.all_reduce(total)
        assert total.item() == dist.get_world_size()
    else:
        store, rank, size = next(dist.rendezvous("env://"))
        store.set(f"here{rank}", "yes")
        store.wait([f"here{other}" for other in range(size)])


def _start(job, task):
    """Fork a process into a lab host's network, name and files, and return its id."""
    if child := os.fork():
        return child
    status = 1
    try:
        os.setsid()
        log = os.open(task["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1)
        os.dup2(log, 2)
        kinds = [*(["user"] if os.geteuid() else []), "net", "uts", "mnt"]
        for handle in [os.open(f"/proc/{task['pid']}/ns/{kind}", os.O_RDONLY) for kind in kinds]:
            if ctypes.CDLL(None, use_errno=True).setns(handle, 0):
                raise OSError(ctypes.get_errno(), "setns")
        for name, value in task["env"].items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        {"nccl": _nccl, "tcp": _tcp, "torchrun": _torchrun}[job](*task["arguments"])
        status = 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _serve():
    import gc

    import torch.distributed.run  # noqa: F401

    gc.freeze()  # so that the children copy fewer pages
    for line in sys.stdin:
        job, tasks, seconds = json.loads(line)
        ends = dict.fromkeys(_start(job, task) for task in tasks)
        deadline = time.monotonic() + seconds
        while None in ends.values() and not any(ends.values()) and time.monotonic() < deadline:
            time.sleep(0.1)
            for pid in [pid for pid, status in ends.items() if status is None]:
                done, status = os.waitpid(pid, os.WNOHANG)
                ends[pid] = os.waitstatus_to_exitcode(status) if done else None
        for pid in [pid for pid, status in ends.items() if status is None]:
            os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)  # its worker
            os.waitpid(pid, 0)
        print(json.dumps(list(ends.values())), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        _work(sys.argv[1] == "gloo")
    else:
        _serve()
