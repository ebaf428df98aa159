"""Kinds of IP address, told from their text."""

from __future__ import annotations

import ipaddress
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `explain` starts sooner without the model of a node
    from ringdoctor.model.facts import Address

Subnet = ipaddress.IPv4Network | ipaddress.IPv6Network


def is_ipv6(address: str) -> bool:
    return ":" in address


def is_loopback(address: str) -> bool:
    return address.startswith(("127.", "::ffff:127.")) or address in ("::1", "0.0.0.0", "::")


def needs_scope(address: str) -> bool:
    """An IPv6 link-local address, which means something only together with an interface."""
    return address[:3] in ("fe8", "fe9", "fea", "feb") and address[4:5] == ":"


def is_link_local(address: str) -> bool:
    return needs_scope(address) or address.startswith("169.254.")


def with_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if is_ipv6(address) else f"{address}:{port}"


@lru_cache(maxsize=1 << 15)
def subnet(address: str, prefix: int) -> Subnet:
    return ipaddress.ip_network((address, prefix), strict=False)


def on_subnet(address: str, entry: Address) -> bool:
    return ipaddress.ip_address(address) in subnet(entry.address, entry.prefix)
