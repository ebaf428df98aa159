"""The GID and the partition key that NCCL puts on a connection (`ncclIbGetGidIndex`, `ncclIbInitQp`)."""

import ipaddress
import re
from collections.abc import Hashable, Mapping

from ringdoctor.model.addresses import subnet
from ringdoctor.model.rdma import ETHERNET, Gid, Port
from ringdoctor.nccl.filters import integer
from ringdoctor.nccl.version import Version

CHOOSES_GID: Version = (2, 21, 5)
READS_PKEY: Version = (2, 8, 3)
_READS_PKEY_VALUE: Version = (2, 31, 0)
SETS_GRH: Version = (2, 30, 7)
"""Earlier releases cannot connect on an InfiniBand port that requires a global route header."""
ROUTES_BY_SUBNET: Version = (2, 30, 7)
VARIABLES = frozenset(
    f"NCCL_IB_{name}"
    for name in ("GID_INDEX", "ADDR_FAMILY", "ADDR_RANGE", "ROCE_VERSION_NUM", "PKEY", "PKEY_VALUE")
)
"""These choose a GID or a key, and leave NCCL's choice of ports as it is."""
FULL_MEMBER = 0x8000
_NO_GID = Gid(0, "::")


def gid_index(port: Port, env: Mapping[str, str], version: Version) -> int:
    """Return the GID index that NCCL uses on a RoCE port. It takes a forced index unchecked."""
    forced = integer(env.get("NCCL_IB_GID_INDEX"), -1)
    if forced >= 0 or version < CHOOSES_GID:
        return max(forced, 0)
    ipv4 = env.get("NCCL_IB_ADDR_FAMILY") != "AF_INET6"
    roce = integer(env.get("NCCL_IB_ROCE_VERSION_NUM"), 2)
    chosen, wanted = port.gid(0) or _NO_GID, env.get("NCCL_IB_ADDR_RANGE", "")

    def of_wanted_family(gid: Gid) -> bool:
        return (gid.family == "IPv4") == ipv4

    def suits(gid: Gid) -> bool:
        return gid.version == roce and _routable(gid)

    for gid in port.gids or ():
        out_of_range = "/" in wanted and not _in_range(gid, wanted)
        if gid.index == 0 or not of_wanted_family(gid) or out_of_range:
            continue
        if not of_wanted_family(chosen) or (suits(gid) and not suits(chosen)):
            chosen = gid
    return chosen.index


def _routable(gid: Gid) -> bool:
    return gid is not _NO_GID and gid.family != "link-local"


def _in_range(gid: Gid, wanted: str) -> bool:
    """Whether the GID is in NCCL_IB_ADDR_RANGE. An unreadable range, or another family's, admits all."""
    try:
        network, address = ipaddress.ip_network(wanted, strict=False), ipaddress.ip_address(gid.address)
    except ValueError:
        return True
    return network.version != address.version or address in network


def pkey_index(port: Port, env: Mapping[str, str], version: Version) -> int:
    """Return the partition key's index, which RoCE has too. NCCL_IB_PKEY is an index, not a key."""
    if version >= _READS_PKEY_VALUE and (value := integer(env.get("NCCL_IB_PKEY_VALUE"), -1)) > 0:
        table = port.pkeys or {}
        found = (index for index, key in table.items() if key and partition(key) == partition(value))
        return next(found, max(table, default=0) + 1)
    if version >= _READS_PKEY_VALUE:  # these read it in decimal, so 0x8002 is 0
        digits = re.match(r"\s*\+?(\d{1,9})", env.get("NCCL_IB_PKEY", ""))
        return int(digits[1]) if digits else 0
    return integer(env.get("NCCL_IB_PKEY"), 0) if version >= READS_PKEY else 0


def routed_subnet(port: Port, env: Mapping[str, str], version: Version) -> Hashable | None:
    """Return the subnet by which NCCL picks this port for a peer. None unless it routes by subnet."""
    if version < ROUTES_BY_SUBNET or not integer(env.get("NCCL_IB_SUBNET_AWARE_ROUTING"), 0):
        return None
    gid = port.gid(gid_index(port, env, version)) if port.link_layer == ETHERNET else None
    if gid is None or not _routable(gid):
        return None
    prefix = integer(env.get("NCCL_IB_SUBNET_PREFIX_LEN"), 24) if gid.family == "IPv4" else 64
    try:
        return subnet(gid.address, prefix)
    except ValueError:
        return None


def pkey_at(port: Port, index: int) -> int | None:
    """Return the key at an index: 0 for an empty slot, and None for one that could not be read."""
    return None if port.pkeys is None else port.pkeys.get(index, 0)


def partition(key: int) -> int:
    return key & ~FULL_MEMBER


def outsiders(keys: Mapping[str, int]) -> list[str]:
    """Of nodes with these keys, those that keep some pair from talking.

    Two ports talk when their partitions agree and at least one is a full member.
    """
    members: dict[int, list[str]] = {}
    for node, key in keys.items():
        members.setdefault(partition(key), []).append(node)

    def standing(number: int) -> tuple[bool, int, int]:
        return bool(number), len(members[number]), sum(keys[node] >= FULL_MEMBER for node in members[number])

    usual = max(members, key=standing, default=0)
    limited = {node for node in members.get(usual, []) if keys[node] < FULL_MEMBER}
    shut_out = limited if len(limited) > 1 else set()
    return [node for node, key in keys.items() if not usual or partition(key) != usual or node in shut_out]
