"""Links, addresses, routes and neighbours from the kernel, with no need for `ip` or for /sys."""

from __future__ import annotations

import os
import socket
import struct
from typing import Any, Iterator

_GET_LINK, _GET_ADDRESS, _GET_ROUTE, _GET_NEIGHBOUR = 18, 22, 26, 30
_ERROR, _DONE = 2, 3
_REQUEST, _DUMP = 0x1, 0x300
_HEADER = struct.Struct("=IHHII")
_LINK = struct.Struct("=BxHiII")
_ADDRESS = struct.Struct("=BBBBI")
_ROUTE = struct.Struct("=BBBBBBBBI")
_NEIGHBOUR = struct.Struct("=BxxxiHBB")
_IP_FAMILIES = (socket.AF_INET, socket.AF_INET6)


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def links() -> list[dict[str, Any]]:
    found = []
    for (_, _, index, flags, _), values in _ask(_GET_LINK, _LINK):
        kind = _text(_attributes(values.get(18, b"")).get(1, b""))  # IFLA_LINKINFO, IFLA_INFO_KIND
        found.append(
            {
                "name": _text(values[3]),
                "index": index,
                "up": bool(flags & 0x1),
                "running": bool(flags & 0x40),
                "kind": "loopback" if flags & 0x8 else kind or None,
                "mtu": _number(values.get(4)),
                "mac": values.get(1, b"").hex(":") or None,
            }
        )
    return found


def addresses(names: dict[int, str]) -> list[dict[str, Any]]:
    """In the order of `getifaddrs`, which decides NCCL's choice."""
    found = []
    for (family, prefix, _, _, index), values in _ask(_GET_ADDRESS, _ADDRESS):
        packed = values.get(2) or values.get(1)  # on a point-to-point link, the second is the far end
        if family in _IP_FAMILIES and packed and index in names:
            label = _text(values.get(3, b""))
            found.append(
                {
                    "interface": names[index],
                    "address": socket.inet_ntop(family, packed),
                    "prefix": prefix,
                    "alias": label if label and label != names[index] else None,
                }
            )
    return found


def routes(names: dict[int, str]) -> Iterator[dict[str, Any]]:
    for (family, prefix, _, _, _, _, _, kind, _), values in _ask(_GET_ROUTE, _ROUTE):
        if family in _IP_FAMILIES and kind == 1:  # unicast
            anywhere = "0.0.0.0" if family == socket.AF_INET else "::"
            yield {
                "destination": f"{_ip(family, values.get(1)) or anywhere}/{prefix}",
                "gateway": _ip(family, values.get(5)),
                "interface": names.get(_number(values.get(4)) or 0),
            }


def path_to(address: str, scope: int, source: str | None = None) -> dict[str, Any]:
    """The interface, source address and gateway that the kernel uses to reach an address.

    A reply has a given `source`, which routing rules may send another way.
    """
    family = family_of(address)
    packed = socket.inet_pton(family, address)
    bits = 8 * len(packed)
    query = _ROUTE.pack(family, bits, bits if source else 0, 0, 0, 0, 0, 0, 0)
    query += struct.pack("=HH", 4 + len(packed), 1) + packed
    if source:
        query += struct.pack("=HH", 4 + len(packed), 2) + socket.inet_pton(family, source)
    if scope:
        query += struct.pack("=HHI", 8, 4, scope)
    for _, values in _ask(_GET_ROUTE, _ROUTE, query):
        return {
            "via": _text(os.fsencode(socket.if_indextoname(_number(values.get(4)) or 0))),
            "from_address": _ip(family, values.get(7)),
            "gateway": _ip(family, values.get(5)),
        }
    return {}


def neighbours() -> dict[tuple[str, str], bool]:
    """By interface and address, whether that neighbour answered ARP or its IPv6 counterpart."""
    names = {index: _text(os.fsencode(name)) for index, name in socket.if_nameindex()}
    found = {}
    for (family, index, state, _, _), values in _ask(_GET_NEIGHBOUR, _NEIGHBOUR):
        address = _ip(family, values.get(1)) if family in _IP_FAMILIES else None
        if address and index in names and state != 0x40:  # not on links without ARP
            found[names[index], address] = bool(state & 0x9E)  # neither incomplete nor failed
    return found


def _ask(kind: int, body: struct.Struct, query: bytes = b"") -> Iterator[tuple[Any, dict[int, bytes]]]:
    """The answer to one query, or without one the whole table."""
    if query:
        return _exchange(socket.NETLINK_ROUTE, kind, _REQUEST, query, body)
    return dump(socket.NETLINK_ROUTE, kind, bytes(body.size), body)


def dump(
    protocol: int, kind: int, payload: bytes, body: struct.Struct
) -> Iterator[tuple[Any, dict[int, bytes]]]:
    """Each row of one of the kernel's tables: its `body` unpacked, and its attributes."""
    return _exchange(protocol, kind, _REQUEST | _DUMP, payload, body)


def _exchange(
    protocol: int, kind: int, flags: int, payload: bytes, body: struct.Struct
) -> Iterator[tuple[Any, dict[int, bytes]]]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as link:
        link.settimeout(5)
        link.sendto(_HEADER.pack(_HEADER.size + len(payload), kind, flags, 1, 0) + payload, (0, 0))
        while True:
            data, at = link.recv(1 << 18), 0
            while at < len(data):
                size, answer = _HEADER.unpack_from(data, at)[:2]
                content = data[at + _HEADER.size : at + size]
                if answer == _DONE:
                    return
                if answer == _ERROR:
                    code = -struct.unpack_from("=i", content)[0]
                    raise OSError(code, os.strerror(code))
                yield body.unpack_from(content), _attributes(content[body.size :])
                if not flags & _DUMP:
                    return
                at += (size + 3) & ~3


def _attributes(data: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at + 4 <= len(data):
        size, kind = struct.unpack_from("=HH", data, at)
        found[kind & 0x3FFF] = data[at + 4 : at + size]
        at += max(4, (size + 3) & ~3)
    return found


def _text(value: bytes) -> str:
    return value.rstrip(b"\0").decode(errors="replace")


def _number(value: bytes | None) -> int | None:
    return struct.unpack("=I", value)[0] if value else None


def _ip(family: int, value: bytes | None) -> str | None:
    return socket.inet_ntop(family, value) if value else None
