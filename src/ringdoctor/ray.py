"""`TorchConfig`: Ray Train's, with a check of the run's own workers before `init_process_group`."""

import contextlib
import dataclasses
import functools
import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click
import ray
import ray.train.torch

from ringdoctor.agent.facts import variables
from ringdoctor.connectors.relay import RelayChannel, node_names
from ringdoctor.connectors.startup import Startup
from ringdoctor.model import storage
from ringdoctor.model.findings import Master, Report
from ringdoctor.model.join_errors import ClusterError
from ringdoctor.model.names import fold
from ringdoctor.model.snapshot import DEFAULT_TIMEOUT, Collective, Request, with_placement
from ringdoctor.nccl.variables import without_unknown_values
from ringdoctor.options.check import request_of
from ringdoctor.options.declare import validate
from ringdoctor.options.job import JobOptions
from ringdoctor.options.member import MemberOptions
from ringdoctor.plan.gate import GatePolicy, LaunchDecision, decide_launch
from ringdoctor.report import render
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey.rounds import survey
from ringdoctor.survey.session import Session

__all__ = ["ClusterError", "TorchConfig"]

log = logging.getLogger("ray.train.ringdoctor")  # below Ray's, so that it shows wherever Ray's own log does
_TURN_SECONDS = 0.02
"""A Train worker has one thread, so a read holds up the next request by this much at most."""


@dataclasses.dataclass
class TorchConfig(ray.train.torch.TorchConfig):  # type: ignore[misc]
    """Checks a Ray Train run's workers before they start.

    Pass it as `TorchTrainer(torch_config=...)`. Ray's fields stay, and the rest are `run`'s options.
    """

    override: bool = False
    force: bool = False
    ignore: Sequence[str] = ()
    collective: Collective = "auto"
    require_rdma: bool = False
    check_timeout: float = DEFAULT_TIMEOUT
    save: str | None = None
    """A path for the snapshot, on the node that runs the trainer."""
    caller_env: dict[str, str] = dataclasses.field(
        default_factory=lambda: variables.recorded(variables.travelling(os.environ)), repr=False
    )
    strict: bool = False

    def __post_init__(self) -> None:
        names = ("ignore", "collective", "require_rdma", "check_timeout", "save", "strict")
        self.ignore = list(validate(MemberOptions, {name: getattr(self, name) for name in names})["ignore"])
        validate(JobOptions, {"override": self.override, "force": self.force})
        if self.save is not None:
            storage.require_writable(self.save)
            self.save = os.path.abspath(self.save)

    def request(self) -> Request:
        options = {"collective": self.collective, "require_rdma": self.require_rdma}
        request = request_of({**options, "timeout": self.check_timeout, "master_from_env": False})
        request.ahead_of_job = True
        return request

    @property
    def backend_cls(self) -> type:
        return _Backend

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Train v2 sends the config to every worker, and workers need not have ringdoctor."""
        if type(self) is not TorchConfig:
            return super().__reduce_ex__(protocol)
        return _Blank(), (), dict(vars(self))


class _Blank:
    """Unpickles as a function that makes an empty config: ours where ringdoctor is installed."""

    def __call__(self) -> Any:
        return object.__new__(TorchConfig)

    def __reduce__(self) -> Any:
        def blank() -> Any:
            import ray.train.torch

            try:
                from ringdoctor.ray import TorchConfig as Config
            except ImportError:

                class Config(ray.train.torch.TorchConfig):  # type: ignore[misc,no-redef]
                    """Stands in for `TorchConfig` where ringdoctor is not installed, and says so."""

                    @property
                    def backend_cls(self) -> type:
                        raise ImportError("ringdoctor must be installed where Ray Train's controller runs")

            return object.__new__(Config)

        return functools.partial, (blank,)


class _Backend(ray.train.torch.TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        # Workers run local functions only, which Ray sends by value.
        def whereabouts() -> tuple[str, str, str, bool]:
            import socket

            import ray

            node = ray.get_runtime_context().get_node_id()
            return node, socket.gethostname(), ray.util.get_node_ip_address(), bool(ray.get_gpu_ids())

        def apply(settings: dict[str, str | None]) -> None:
            import os

            for name, value in settings.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value

        workers = worker_group.execute(whereabouts)
        by_node: dict[str, list[int]] = {}
        for index, (node, *_) in enumerate(workers):
            by_node.setdefault(node, []).append(index)
        _, hostnames, addresses, has_gpus = zip(*(workers[own[0]] for own in by_node.values()), strict=True)
        names = node_names(list(hostnames), list(addresses))
        nodes = dict(zip(names, by_node.values(), strict=True))
        on_gpus = has_gpus[0] and "nccl" in (backend_config.backend or "nccl")
        decision = _check(worker_group, backend_config, nodes, on_gpus)
        ray.get(
            [
                worker_group.execute_single_async(index, apply, settings)
                for node, settings in decision.settings.items()
                for index in nodes[node]
            ]
        )
        assert decision.master is not None
        with _with_master(worker_group, decision.master):
            super().on_start(worker_group, backend_config)


def _check(group: Any, config: TorchConfig, nodes: dict[str, list[int]], on_gpus: bool) -> LaunchDecision:
    request, started = config.request(), time.monotonic()
    if not on_gpus:  # the nodes' GPUs are not this run's
        request = with_placement(request, {node: len(own) for node, own in nodes.items()})
        request.collective = "none" if request.collective == "auto" else request.collective
    submit = {node: functools.partial(group.execute_single_async, own[0]) for node, own in nodes.items()}
    startup = Startup() if on_gpus else Startup({"CUDA_VISIBLE_DEVICES": ""})
    channel = RelayChannel(submit, startup, request.timeout, request.timeout, _TURN_SECONDS)
    with contextlib.closing(channel):
        snapshot = survey(Session(channel), request)
    snapshot.caller_env = without_unknown_values(config.caller_env)
    if config.save is not None:
        storage.save(snapshot, config.save)
    policy = GatePolicy(
        ignore=config.ignore,
        override=config.override,
        force=config.force,
        strict=config.strict,
        needs_all_nodes=True,
        can_exclude=False,
        option_format="{}=True",
    )
    decision = decide_launch(snapshot, diagnose(snapshot), policy)
    if decision.refusal:
        findings = click.unstyle(render(decision.report))
        text = f"ringdoctor did not start the workers: {decision.refusal.text}\n\n{findings}"
        raise ClusterError(text, decision.report)
    if decision.remaining:
        text = click.unstyle(render(Report(verdict="faulty", findings=decision.remaining)))
        log.warning("ringdoctor found:\n%s", text.rpartition("\n\n")[0])
    for line in decision.messages:
        log.warning("ringdoctor: %s", line)
    log.info("ringdoctor: checked %s in %.1f s", fold(nodes), time.monotonic() - started)
    return decision


@contextlib.contextmanager
def _with_master(group: Any, master: Master) -> Iterator[None]:
    """Ray asks worker 0 for an address and a free port, and gets the verified ones."""
    execute = group.execute_single

    def execute_single(index: int, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if getattr(function, "__name__", "") == "get_address_and_port":
            return master.addr, master.port
        return execute(index, function, *args, **options)

    group.execute_single = execute_single
    try:
        yield
    finally:
        del group.execute_single
