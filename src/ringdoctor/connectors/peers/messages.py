"""Reads what arrives through a store. Each function gives None, or False, for what is malformed."""

import re
from typing import Any, TypeVar

import msgspec

from ringdoctor.agent.collectives.operations import STEP
from ringdoctor.agent.facts.operations import COLLECT
from ringdoctor.agent.probes.operations import SEND_PROBES
from ringdoctor.agent.runtime.operation import find
from ringdoctor.agent.runtime.wire import Message
from ringdoctor.connectors.peers.launchers import LARGEST_WORLD
from ringdoctor.connectors.peers.rank_assignment import MemberInfo, Placement
from ringdoctor.model.facts import Facts
from ringdoctor.model.snapshot import Probe
from ringdoctor.model.storage import as_utf8, require_sound

Shape = TypeVar("Shape")

UNREADABLE = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError)


class _Progress(msgspec.Struct):
    stage: str


class _Timing(msgspec.Struct):
    kind: str
    size: int
    seconds: float


_EVENTS: dict[str, Any] = {"rank-progress": _Progress, "timing": _Timing}


def is_address(value: object) -> bool:
    """An address names a folder or a key in the store, so it must not be able to name any other."""
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{16}", value))


def read(data: object, shape: type[Shape]) -> Shape | None:
    try:
        return msgspec.json.decode(msgspec.json.encode(data), type=shape)
    except UNREADABLE:
        return None


def read_member_info(data: object) -> MemberInfo | None:
    info = read(data, MemberInfo)
    if info and 0 < info.world_size <= LARGEST_WORLD and 0 <= (info.rank or 0) < info.world_size:
        return info
    return None


def read_placement(data: object, info: MemberInfo, address: str) -> Placement | None:
    """The placement, if it can be that of the member with this info and address."""
    placement = read(data, Placement)
    if placement is None:
        return None
    as_asked = placement.world_size == info.world_size and info.rank in (None, placement.rank)
    in_range = (
        0 <= placement.rank < placement.world_size
        and 0 <= placement.local_rank < placement.local_world_size <= placement.world_size
        and 0 <= placement.node_rank < placement.nodes <= placement.world_size
    )
    if placement.rank == 0:
        ordered = len(placement.members) == placement.world_size and placement.members[:1] == [
            placement.first
        ]
        led = ordered and placement.first.address == address and placement.first.node == placement.node
    else:
        led = placement.first.address != address
    addressed = all(is_address(member.address) for member in [placement.first, *placement.members])
    return placement if as_asked and in_range and led and addressed else None


def is_event(reply: Message) -> bool:
    name = reply["event"]
    return isinstance(name, str) and _fits(reply, _EVENTS.get(name, Any))


def is_answer(reply: Message, request: Message) -> bool:
    if "error" in reply:
        return isinstance(reply["error"], str)
    operation = find(request["op"])
    if "result" not in reply or operation is None or not _fits(reply["result"], operation.result_type):
        return False
    if operation is COLLECT:
        return _are_facts(reply["result"])
    if operation is SEND_PROBES:
        path = {"source": "", "target": "", "address": "", "port": 0}
        whole = len(reply["result"]) == len(request["args"]["targets"])
        return whole and all(_fits(path | one, Probe) for one in reply["result"])
    if operation is STEP:
        return len(reply["result"]) == len(request["args"]["each"])
    return True


def _are_facts(data: object) -> bool:
    try:
        require_sound(msgspec.convert(as_utf8(data), Facts, str_keys=True))
    except UNREADABLE:
        return False
    return True


def _fits(data: object, shape: Any) -> bool:
    try:
        msgspec.convert(data, shape, str_keys=True)
    except UNREADABLE:
        return False
    return True
