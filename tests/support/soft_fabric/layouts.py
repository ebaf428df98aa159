"""Describes a node: where its GPUs and adapters sit, and what is wrong with them.

A seat is `switch0` to `switch7`, of which the first four hang on CPU 0, or a root port: `cpu0`, `cpu1`.
"""

from dataclasses import dataclass

ROCE_GIDS = ("link-local v1", "link-local v2", "ipv4 v1", "ipv4 v2")


@dataclass(frozen=True)
class Nic:
    """An RDMA device with one port."""

    seat: str = "switch0"
    rate: int = 400
    roce: bool = False
    name: str | None = None
    """By default mlx5_N, after its place in the list."""
    card: str | None = None
    """Devices with the same word are functions of one PCI card."""
    lanes: int = 16
    up: bool = True
    dead: bool = False
    """The port shows as active, and nothing gets through."""
    fabric: str = "one"
    """Only ports with the same word reach each other."""
    segment: str = "one"
    """RoCE v1 and link-local GIDs stay within their segment."""
    gids: tuple[str | None, ...] = ROCE_GIDS
    """The table of a RoCE port. None is an empty slot."""
    ipv4: str | None = None
    """By default 10.(100 + place in the list).(node).1."""
    pkeys: tuple[int, ...] = (0xFFFF,)
    largest_packet: int = 0
    """The switch drops larger ones. 0 sets no limit."""
    grh_required: bool = False
    dmabuf: bool = False
    refuses: str = ""
    """`host`: registering more than 64 KiB gives ENOMEM. `gpu`: GPU memory gives EFAULT."""


@dataclass(frozen=True)
class Node:
    nics: tuple[Nic, ...]
    gpus: tuple[str, ...] = ("switch0",)
    """The seat of each. With a real GPU there is one."""
    nvlink: bool = True
    peermem: bool = True

    @property
    def names(self):
        return [nic.name or f"mlx5_{index}" for index, nic in enumerate(self.nics)]


def node(*nics, **others):
    return Node(nics, **others)
