"""One srun step with one task per node. Its stdin reaches every task, and their lines come back labelled."""

import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence

from ringdoctor.agent.runtime import bundle, wire
from ringdoctor.connectors import hosts, tools
from ringdoctor.connectors.channel import Delivery, Lost, next_delivery
from ringdoctor.connectors.pipes import Pipes, Process
from ringdoctor.connectors.startup import Startup
from ringdoctor.model import clock
from ringdoctor.model.errors import InputError

# srun takes these as options. They describe the job's own tasks, and would shrink ours or divert its streams.
_INHERITED = re.compile(
    r"SLURM_(NTASKS\w*|NPROCS|(CPUS|GPUS|TRES)_PER_\w+|GPUS|GRES|(CPU|GPU|MEM|TRES)_BIND\w*|DISTRIBUTION"
    r"|STD(IN|OUT|ERR)MODE|UNBUFFEREDIO|EXACT|EXCLUSIVE|HINT|HOSTFILE|NNODES|JOB_NUM_NODES)"
    r"|SRUN_(CPUS_PER_TASK|INPUT|OUTPUT|ERROR|TRES_PER_TASK)"
)
_STEP = ("--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none")
_SURVIVE = ("--kill-on-bad-exit=0", "--wait=0", "--no-kill")
_LAST_WORDS_SECONDS = 1.0
"""srun may announce a task's end before it has passed on that task's last lines."""
_LABEL = re.compile(rb" *(\d+): (.*)", re.DOTALL)
_HELLO = b"@rd1-node "
_TASK_ENDED = re.compile(r"srun: error: (\S+): tasks? [\d,-]+: (.*)")
_NODE_FAILED = re.compile(r"srun: error: Node failure on ([^\s:]+)")
_NOT_LAUNCHED = re.compile(
    r"srun: error: (?:Task launch for \S+ failed on node |slurm_receive_msgs: \[\[)([\w.-]+)"
)


def start(nodes: Sequence[str], options: Sequence[str], startup: Startup, timeout: float) -> "SrunChannel":
    """srun gives up the whole step when one node's slurmd does not answer, so the others get a new one."""
    absent: dict[str, str] = {}
    while True:
        channel = SrunChannel(nodes, absent, options, startup, timeout)
        absent |= channel.not_launched
        if not channel.not_launched or len(absent) == len(nodes):
            return channel
        channel.close()


class SrunChannel:
    """Carries messages through srun, which runs one agent on each node."""

    launcher = "slurm"

    def __init__(
        self,
        nodes: Sequence[str],
        absent: Mapping[str, str],
        options: Sequence[str],
        startup: Startup,
        timeout: float,
    ) -> None:
        """The step leaves out the `absent` nodes, which are lost for the reasons given there."""
        self.nodes, nodes = list(nodes), [node for node in nodes if node not in absent]
        self.not_launched: dict[str, str] = {}
        self._step = options, startup, timeout
        self.granted_gpus: dict[str, int] = {}
        self.gpus_optional = False
        self.on_close: Callable[[], None] = lambda: None
        self._starting, self._alive = set(nodes), set(nodes)
        self._node_of: dict[bytes, str] = {}
        self._said: dict[str | None, deque[str]] = defaultdict(lambda: deque(maxlen=3))
        self._ending: dict[str, tuple[float, str]] = {}
        self._refusal: str | None = None
        self._decoder = wire.Decoder()
        self._inbox: deque[Delivery] = deque((node, Lost(why)) for node, why in absent.items())
        self._pipes = Pipes()
        size = [f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}", f"--ntasks={len(nodes)}"]
        argv = ["srun", "--job-name=ringdoctor", "--label", *size, *_STEP, *_SURVIVE, *options, "/bin/sh"]
        env = {name: value for name, value in os.environ.items() if not _INHERITED.fullmatch(name)}
        try:
            self._srun = self._pipes.add(Process(argv, self._on_line, self._on_end, env))
        except OSError as error:
            raise tools.cannot_run("srun", error) from None
        try:
            self._start(startup, timeout)
        except BaseException:
            self.close()
            raise

    def send(self, node: str, message: wire.Message) -> None:
        if node in self._alive:
            self._pipes.write(self._srun, wire.encode(node, message))

    def send_to_all(self, message: wire.Message) -> None:
        self._pipes.write(self._srun, wire.encode(wire.EVERYONE, message))

    def receive(self, timeout: float) -> Delivery | None:
        return next_delivery(self._inbox, self._pump, timeout)

    def inputs(self) -> dict[str, int]:
        """The descriptor that leads to all the agents' stdin."""
        return {} if self._srun.stdin.closed else {wire.EVERYONE: self._srun.stdin.fileno()}

    def again(self, nodes: Sequence[str]) -> "SrunChannel":
        """Return a new step on these nodes of the same job."""
        channel = start(nodes, *self._step)
        channel.granted_gpus, channel.gpus_optional = self.granted_gpus, self.gpus_optional
        return channel

    def hang_up(self) -> None:
        """End the step, and keep the allocation."""
        self._pipes.close()

    def close(self) -> None:
        try:
            self._pipes.close()
        finally:
            self.on_close()

    def _start(self, startup: Startup, timeout: float) -> None:
        # All tasks share stdin, so the agent's source waits until the slowest has finished its --setup.
        name = '"$SLURMD_NODENAME"'
        script = f"echo {_HELLO.decode()}{name}; {startup.script(name, role='task')}"
        self._pipes.write(self._srun, script.encode(errors="surrogateescape"))
        deadline = clock.now() + timeout
        while self._starting and not self.not_launched and clock.now() < deadline:
            self._pump(0.1)
        if self._refusal:
            raise InputError(f"srun started no task: {self._refusal}")
        for node in [node for node in self.nodes if node in self._starting]:
            self._lose(node, f"no answer within {timeout:g} s")
        self._pipes.write(self._srun, bundle.line())

    def _pump(self, timeout: float) -> None:
        self._pipes.pump(min(timeout, 0.1) if self._ending else timeout)
        for node in [node for node, (due, _) in self._ending.items() if due < clock.now()]:
            self._lose(node, self._ending.pop(node)[1])

    def _on_line(self, line: bytes, from_stderr: bool) -> None:
        labelled = _LABEL.fullmatch(line)
        if labelled is None:
            self._on_srun_line(tools.text_of(line))
            return
        task, body = labelled.groups()
        if body.startswith(_HELLO):
            self._node_of.setdefault(task, tools.text_of(body[len(_HELLO) :]))
            return
        node = self._node_of.get(task)
        if node in self._starting and body.startswith(wire.READY):
            self._starting.discard(node)
            self._said[node].clear()
        elif from_stderr or node is None or node in self._starting:
            self._said[node].extend(filter(None, [tools.text_of(body)]))
        elif node in self._alive:
            try:
                if received := self._decoder.feed(body):
                    self._inbox.append((node, received[1]))
            except ValueError:
                self._lose(node, "something else writes into the agent's output")

    def _on_srun_line(self, text: str) -> None:
        if ended := _TASK_ENDED.match(text):
            for node in hosts.expand(ended[1]):
                self._ending[node] = clock.now() + _LAST_WORDS_SECONDS, f"its task ended ({ended[2]})"
        elif (silent := _NOT_LAUNCHED.match(text)) and silent[1] in self._starting:
            self.not_launched[silent[1]] = why = f"its slurmd did not start the task: {text}"
            self._lose(silent[1], why)
        elif failed := _NODE_FAILED.match(text):
            for node in hosts.expand(failed[1]):
                self._lose(node, text)
        elif text and "lacks support for cpu binding" not in text:
            self._said[None].append(text)

    def _on_end(self, status: int) -> None:
        if self._starting == set(self.nodes) and not (self._node_of or self._ending):
            self._refusal = " / ".join(self._said[None]) or f"status {status}"
        for node in self.nodes:
            self._lose(node, self._ending.pop(node, (0, f"srun ended with status {status}"))[1])

    def _lose(self, node: str, why: str) -> None:
        if node in self._alive:
            self._alive.remove(node)
            self._starting.discard(node)
            said = " / ".join(self._said[node] or self._said[None])
            self._inbox.append((node, Lost(f"{why}: {said}" if said else why)))
