"""This process as a member: what it says about itself, and the agent that it runs for its node."""

import contextlib
import ctypes
import logging
import os
import re
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ringdoctor.agent.collectives.operations import STOP
from ringdoctor.agent.facts import host, netlink
from ringdoctor.agent.facts.operations import COLLECT
from ringdoctor.agent.gpu.operations import READ_NVML, ReadGpus
from ringdoctor.agent.gpu.vendors import NVIDIA
from ringdoctor.agent.runtime.child import call_once
from ringdoctor.agent.runtime.core import Agent
from ringdoctor.agent.runtime.wire import Message
from ringdoctor.connectors.peers.guard import Guard, Refused
from ringdoctor.connectors.peers.rank_assignment import MemberInfo
from ringdoctor.model.secrets import without_secrets
from ringdoctor.model.storage import as_utf8

_ROOM_FOR_A_RANK = 3 << 30
_NVML_SECONDS = 10
_GPU_LIST = re.compile(r"[\w ,/-]{1,4096}")


def own_info(
    world_size: int, rank: int | None, environ: Mapping[str, str], masters: Iterable[str] = ()
) -> MemberInfo:
    identity, mac, hosts = as_utf8(host.identity(environ)), None, []
    with contextlib.suppress(OSError):
        links = netlink.links()
        # Clones of one machine differ in nothing else.
        mac = next((link.get("mac") for link in links if link["name"] != "lo"), None)
        hosts = [entry["address"] for entry in netlink.addresses({k["index"]: k["name"] for k in links})]
    return MemberInfo(
        world_size=world_size,
        rank=rank,
        hostname=identity["hostname"],
        machine=f"{identity['boot_id']} {identity['network_namespace']} {mac}",
        pid=os.getpid(),
        visible=as_utf8(environ.get("CUDA_VISIBLE_DEVICES")),
        contexts=_cuda_contexts(),
        hosts=sorted(set(hosts)),
        masters=as_utf8(sorted({*masters, environ.get("MASTER_ADDR", "")} - {""})),
    )


def _cuda_contexts() -> list[str]:
    """It neither loads nor starts CUDA. Process ids would not do: NVML's are those outside the container."""
    try:
        cuda = ctypes.CDLL(NVIDIA.driver_library, mode=os.RTLD_NOLOAD)
    except OSError:
        return []
    total, device, flags, active = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(16)
    return [
        f"GPU-{uuid.UUID(bytes=name.raw)}"
        for ordinal in range(0 if cuda.cuDeviceGetCount(ctypes.byref(total)) else total.value)
        if not cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        and not cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active))
        and active.value
        and not cuda.cuDeviceGetUuid(name, device)
    ]


class NodeAgent(Agent):
    """Answers for all of a node's members: it sees their GPUs, and takes their use for its own."""

    def __init__(
        self,
        emit: Callable[[Message], None],
        environ: Mapping[str, str],
        infos: list[MemberInfo],
        guard: Guard | None = None,
    ) -> None:
        super().__init__(self._amend, environ)
        self._forward = emit
        self._guard = guard or Guard((), {})
        self._has_refused = False
        self._contexts = Counter(gpu for info in infos for gpu in info.contexts)
        self._answering = threading.local()
        """Its `op` is what this thread serves. An id would not tell, since the sender chooses it."""
        views = list(dict.fromkeys(info.visible for info in infos))
        # The launcher may have given each member GPUs of its own.
        if len(views) > 1 and all(_GPU_LIST.fullmatch(view or "") for view in views):
            entries = (entry.strip() for view in views for entry in (view or "").split(","))
            self.environ["CUDA_VISIBLE_DEVICES"] = ",".join(dict.fromkeys(entries))

    def submit(self, request: Message) -> None:
        if not (isinstance(request, dict) and isinstance(request.get("id"), int)):
            return
        try:
            self._guard.require_safe(request.get("op"), request.get("args", {}))
        except Refused as error:
            if not self._has_refused:
                self._has_refused = True
                logging.getLogger("ringdoctor").warning("ringdoctor refused a request: %s.", error)
            self._forward({"id": request["id"], "error": f"refused: {error}"})
            return
        super().submit(request)

    def answer(self, request: Message) -> None:
        self._answering.op = request["op"]
        super().answer(request)

    def may_probe(self, address: str) -> bool:
        return self._guard.knows(address)

    def close(self) -> None:
        super().close()
        # The agent refers to itself, and would keep torch's store listening until garbage is collected.
        self._forward = lambda message: None

    def _amend(self, message: Message) -> None:
        """Adjusts an answer for the group, and masks its secrets, before it enters the store."""
        answered = getattr(self._answering, "op", "") if "result" in message else ""
        if answered == COLLECT.name:
            facts = message["result"]
            self._guard.learn(facts)
            self._guard.conceal(facts)
            if self._contexts and facts.get("gpus"):
                self._discount_members(facts["gpus"])
        elif answered == STOP.name:
            for rank in message["result"]:
                rank["error"] = rank["error"] and without_secrets(rank["error"])
                rank["log"] = [without_secrets(line) for line in rank["log"]]
        self._forward(message)

    def _discount_members(self, gpus: dict[str, Any]) -> None:
        with contextlib.suppress(RuntimeError, OSError):
            everyone = call_once(self, READ_NVML, ReadGpus(own_pid=-1), _NVML_SECONDS)
            counts = {gpu.get("uuid"): gpu.get("processes") for gpu in everyone.get("devices", [])}
            for gpu in gpus.get("devices", []):
                discount(gpu, counts.get(gpu.get("uuid")), self._contexts[gpu.get("uuid")])


def discount(gpu: dict[str, Any], processes: int | None, members: int) -> None:
    """A GPU that only members use is free, as long as it has room for the check's own rank."""
    if not members:
        return
    gpu["processes"] = max(0, (processes or 0) - members)
    free_memory = (gpu.get("memory") or 0) - (gpu.get("memory_used") or 0)
    if not gpu["processes"] and free_memory > _ROOM_FOR_A_RANK:
        gpu["memory_used"] = None
