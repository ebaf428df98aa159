"""One actor on each GPU node of a Ray cluster, or on each node where there are no GPUs."""

import contextlib
import dataclasses
import logging
import os
import socket
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ringdoctor.connectors.channel import Channel
from ringdoctor.connectors.relay import RelayChannel, node_names
from ringdoctor.connectors.runtime_env import read
from ringdoctor.connectors.target import Target
from ringdoctor.model.errors import InputError
from ringdoctor.model.names import fold

INSTALL_SECONDS = 600
"""What Ray itself allows for building a runtime_env."""
_INSTALLS = {"pip", "uv", "conda", "container", "image_uri", "working_dir", "py_modules"}
_WORKER_SECONDS = 60
# Without it Ray hides every GPU from an actor that has reserved none.
_SEE_ALL_GPUS = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


def connect(target: Target, timeout: float, progress: Callable[[str], None]) -> Channel:
    return RayChannel(target, timeout)


class RayChannel(RelayChannel):
    """Carries messages to one Ray actor on each node, and ends the actors when it closes."""

    def __init__(self, target: Target, timeout: float) -> None:
        self._cleanup = contextlib.ExitStack()
        try:
            own = self._attach(target, timeout)
            wanted = {**ray.get_runtime_context().runtime_env, **own}
            nodes = _nodes(target)
            self.granted_gpus = {name: int(node["Resources"].get("GPU", 0)) for name, node in nodes.items()}
            workers = {name: self._actor(node, target, own) for name, node in nodes.items()}
        except BaseException:
            self._cleanup.close()
            raise
        startup = target.startup(forward=False)
        if wanted.get("working_dir"):
            startup = dataclasses.replace(startup, directory=None)
        patience = INSTALL_SECONDS if _INSTALLS & wanted.keys() else _WORKER_SECONDS
        super().__init__(workers, startup, timeout, max(timeout, patience), wait=1.0)

    def close(self) -> None:
        with self._cleanup:
            super().close()

    def _attach(self, target: Target, timeout: float) -> dict[str, Any]:
        """Returns the runtime_env that the actors must bring themselves."""
        runtime_env = read(target.options["runtime_env"])
        if ray.is_initialized():
            return runtime_env
        address = target.options["ray"] if isinstance(target.options["ray"], str) else "auto"
        if address == "auto":
            address = os.environ.get("RAY_ADDRESS") or address
        if address.startswith(("http://", "https://")):
            raise InputError(
                f"{address} is Ray's dashboard. Give HOST:6379 or ray://HOST:10001, or run this as a job: "
                "ray job submit -- ringdoctor check"
            )
        self._cleanup.callback(ray.shutdown)
        _require_listening(address, timeout)
        try:
            ray.init(
                address, runtime_env=runtime_env or None, logging_level=logging.ERROR, log_to_driver=False
            )
        except Exception as error:  # Ray raises a different kind for each way of failing
            raise InputError(f"cannot start a driver on Ray at {address}: {error}") from None
        return {}

    def _actor(self, node: Mapping[str, Any], target: Target, own: Mapping[str, Any]) -> Callable[..., Any]:
        class Worker:
            """Holds a node's share of the GPUs in Ray, and relays its agent's lines."""

            def __init__(self) -> None:
                # Ray lists GPUs in any order, and one local rank should mean one slot on every node.
                listed = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
                if gpus and all(map(str.isdecimal, listed)):
                    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(sorted(listed, key=int))

            def execute(self, function: Callable[..., Any], *args: Any) -> Any:
                return function(*args)

        # A job reserves its GPUs, so that Ray puts nothing else on them. A check only looks.
        present = int(node["Resources"].get("GPU", 0))
        gpus = min(present, target.gpus_for_job or present) if target.for_job else 0
        variables = {**own.get("env_vars", {}), **({} if gpus else _SEE_ALL_GPUS)}
        actor = (
            ray.remote(Worker)
            .options(
                num_cpus=0,
                num_gpus=gpus,
                max_concurrency=3,
                runtime_env={**own, "env_vars": variables},
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
            )
            .remote()
        )
        self._cleanup.callback(ray.kill, actor)
        submit: Callable[..., Any] = actor.execute.remote
        return submit


def _require_listening(address: str, timeout: float) -> None:
    """`ray.init` tries a dead address for many minutes, and `auto` may stand for a cluster that is gone."""
    if address == "auto":
        # The function is private. Where there is no cluster, `ray.init` says so itself.
        with contextlib.suppress(Exception):
            address = ray._private.services.canonicalize_bootstrap_address(address) or address
    if address in ("auto", "local") or "://" in address:
        return
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 1 << 16):
        raise InputError(
            f"{address!r} is not a Ray address, such as HOST:6379. Put -- between --ray and a script."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot connect to Ray at {address}: {error}. See `ray status` on the head node."
        ) from None


def _nodes(target: Target) -> dict[str, Mapping[str, Any]]:
    alive = sorted(
        (node for node in ray.nodes() if node["Alive"]),
        key=lambda node: (node["NodeManagerHostname"], node["NodeManagerAddress"]),
    )
    addresses = [node["NodeManagerAddress"] for node in alive]
    nodes = dict(
        zip(node_names([node["NodeManagerHostname"] for node in alive], addresses), alive, strict=True)
    )
    if named := target.host_names():
        known = {**dict(zip(addresses, alive, strict=True)), **nodes}
        if strangers := [name for name in named if name not in known]:
            raise InputError(f"{fold(strangers)} is not in the Ray cluster, which has {fold(nodes)}")
        chosen = {name: known[name] for name in named}
    else:
        chosen = {name: node for name, node in nodes.items() if node["Resources"].get("GPU")} or nodes
    kept = target.without_excluded(
        chosen, lambda name: (chosen[name]["NodeManagerHostname"], chosen[name]["NodeManagerAddress"])
    )
    return {name: chosen[name] for name in kept}
