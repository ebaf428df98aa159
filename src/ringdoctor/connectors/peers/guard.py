"""Decides which requests and settings a member takes from a store, where anyone may have written them.

An operation is served only if it is declared with `SafeForPeers`, and then with checked arguments.
"""

import re
import reprlib
import socket
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ringdoctor.agent.runtime.operation import ArgumentKind, Operation, find
from ringdoctor.model.bench import KINDS
from ringdoctor.model.derivable import is_derivable
from ringdoctor.model.secrets import HIDDEN

_MOST_RANKS = 64
_MOST_BYTES = 64 << 20
_LOOPBACK = re.compile(r"127(\.[0-9]{1,3}){3}|::1")


class Refused(RuntimeError):
    """Says what a member was asked for, and why it does not do it."""


def _hide_all(variables: Mapping[str, str]) -> dict[str, str]:
    return dict.fromkeys(variables, HIDDEN)


class Guard:
    """Checks what arrives through a store against what this member knows of itself and its group."""

    def __init__(
        self,
        hosts: Iterable[str],
        own: Mapping[str, str],
        members: int = 1,
        mask: Callable[[Mapping[str, str]], dict[str, str]] = _hide_all,
    ) -> None:
        """`hosts` are the group's names and addresses. `own` are settings from this member's arguments.

        `mask` hides the values of variables that must not enter the store.
        """
        self._hosts, self._own, self._mask = set(hosts), own, mask
        self._libraries: set[str] = set()
        self._kinds: dict[ArgumentKind, Callable[[Any], bool]] = {
            "token": _is_token,
            "host": lambda value: value == "" or self.knows(value),
            "hosts": lambda value: _is_list(value, self.knows),
            "addresses": lambda value: _is_list(value, _is_word),  # looked up in the routes, never contacted
            "host and port": lambda value: _is_pair(value) and self.knows(value[0]) and _is_number(value[1]),
            "nccl id": self._is_nccl_id,
            "probe targets": lambda value: _is_list(value, _is_target),
            "targets": lambda value: _is_list(
                value, lambda one: _is_target(one) and self.knows(one["address"])
            ),
            "library": lambda value: isinstance(value, str) and value in self._libraries,
            "settings": lambda value: isinstance(value, dict) and not self.foreign(value),
            "rank count": lambda value: isinstance(value, int) and value <= max(_MOST_RANKS, members),
            "buffer size": lambda value: isinstance(value, int) and 0 < value <= _MOST_BYTES,
            "collectives": lambda value: _is_list(value, lambda kind: kind in KINDS),
            "numbers": lambda value: _is_list(value, _is_number),
            "words": lambda value: _is_list(value, _is_word),
            "rdma ends": lambda value: isinstance(value, dict) and all(map(_is_record, value.values())),
        }

    def learn(self, facts: Mapping[str, Any]) -> None:
        """Notes the libraries that this member's own agent found, and what the group's names are here."""
        found = (facts.get("software") or {}).get("nccl_path"), (facts.get("rdma") or {}).get("library")
        self._libraries.update(filter(None, found))
        for addresses in facts.get("resolved", {}).values():
            self._hosts.update(addresses or ())

    def conceal(self, facts: dict[str, Any]) -> None:
        """Masks the variables in this node's facts, because whoever can read the store will see them."""
        facts["env"] = self._mask(facts["env"])
        for file in facts.get("config_files", {}).values():
            file["variables"] = self._mask(file["variables"])

    def knows(self, host: object) -> bool:
        return isinstance(host, str) and (host in self._hosts or bool(_LOOPBACK.fullmatch(host)))

    def foreign(self, settings: Mapping[str, Any]) -> list[str]:
        """The variables whose values neither a plan nor this member's own arguments can have given."""
        return [name for name, value in settings.items() if not self._is_setting(name, value)]

    def require_safe(self, op: object, args: object, within: Operation[Any, Any] | None = None) -> None:
        """Raises Refused unless `op` may run, as a step of the operation `within` or else directly."""
        declared = find(op)
        if declared is None or declared.peers is None or declared.peers.within is not within:
            raise Refused(f"{reprlib.repr(op)} is not served through a store")
        if not isinstance(args, dict):
            raise Refused(f"the arguments of {op} are malformed")
        for name, value in args.items():
            kind = declared.peers.kinds.get(name)
            if kind == "step name":
                continue  # it is checked with the step's arguments, and cannot run without them
            if kind == "step arguments":
                step = f"{declared.name.partition('.')[0]}.{args['op']}" if _is_word(args.get("op")) else None
                self.require_safe(step, value, declared)
            elif kind == "each rank's arguments" and isinstance(value, list):
                for each in value:
                    self.require_safe(args.get("op"), each, declared)
            elif not self._is_of_kind(value, kind):
                raise Refused(f"{op} is not served through a store with {name!a:.40} = {reprlib.repr(value)}")

    def _is_of_kind(self, value: object, kind: ArgumentKind | None) -> bool:
        """An argument of no declared kind must be a number."""
        return self._kinds[kind](value) if kind in self._kinds else _is_number(value)

    def _is_setting(self, name: str, value: object) -> bool:
        if not (value is None or isinstance(value, str)):
            return False
        return is_derivable(name, value) or (name in self._own and self._own[name] == value)

    def _is_nccl_id(self, value: object) -> bool:
        """An id holds its root's socket address: after an 8-byte magic number, or in old releases first."""
        if not (isinstance(value, str) and re.fullmatch("[0-9a-f]{256}", value)):
            return False
        for address in (bytes.fromhex(value)[8:], bytes.fromhex(value)):
            family = int.from_bytes(address[:2], sys.byteorder)
            if family == socket.AF_INET:
                return self.knows(socket.inet_ntop(family, address[4:8]))
            if family == socket.AF_INET6:
                return self.knows(socket.inet_ntop(family, address[8:24]))
        return True  # it leads nowhere


def _is_number(value: object) -> bool:
    return value is None or (isinstance(value, int | float) and abs(value) < 1 << 64)


def _is_word(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[\w:][\w:.-]{0,127}", value))


def _is_token(value: object) -> bool:
    """A token is sent to other ports, so it must not be able to spell another protocol's commands."""
    return isinstance(value, str) and bool(re.fullmatch("[0-9a-f]{32,64}", value))


def _is_list(value: object, is_item: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(is_item, value))


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _is_record(value: object) -> bool:
    return isinstance(value, dict) and all(_is_number(each) or _is_word(each) for each in value.values())


def _is_target(value: object) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("address"), str)):
        return False
    rest = (each for name, each in value.items() if name != "address")
    return all(_is_number(each) or _is_list(each, _is_number) for each in rest)
