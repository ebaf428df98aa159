"""What to do about a cause, in the same words under every command.

`fix(cause, platform)` needs nothing but the cause's id. A rule that knows real values, or which case of its
cause it has found, calls the function of that family's module. Indented lines are commands to paste.
"""

from collections.abc import Callable

from ringdoctor.causes import catalogue
from ringdoctor.causes.advice import cases, gpu, host, launcher, link, plugin, rdma, rendezvous, socket
from ringdoctor.causes.advice.platform import NO_CONTAINER, UNKNOWN, Platform

__all__ = [
    "NO_CONTAINER",
    "UNKNOWN",
    "Platform",
    "fix",
    "gpu",
    "host",
    "launcher",
    "link",
    "plugin",
    "rdma",
    "rendezvous",
    "socket",
]

_BY_CAUSE: dict[str, str | Callable[[Platform], str]] = {
    "gpu.driver-mismatch": gpu.old_driver,
    "gpu.duplicate": gpu.ONE_RANK_EACH,
    "gpu.hardware": gpu.hardware,
    "gpu.invalid-ordinal": gpu.too_many_ranks(),
    "gpu.missing": gpu.missing,
    "gpu.nvls": gpu.FABRIC_MANAGER,
    "gpu.out-of-memory": gpu.out_of_memory,
    "gpu.p2p": gpu.peer_access,
    "host.kernel-pinning": cases.KERNEL_PINNING,
    "host.clock": host.SET_CLOCK,
    "host.disk-full": host.free_space(),
    "host.oom-killed": host.out_of_memory(),
    "host.open-files": host.open_files(),
    "host.pci-topology": cases.PCI_TREE,
    "host.shm": host.shared_memory,
    "link.flapping": link.FLAPPING,
    "link.lossy": link.LOSSY,
    "link.unused": link.ONE_SUBNET,
    "nccl.known-bug": host.later_nccl(),
    "nccl.version-mismatch": host.same_nccl(),
    "node.degraded": host.degraded(),
    "node.setup-failed": f"{host.TRY_SETUP} {host.MAY_FAIL}",
    "node.unreachable": host.lost_nodes(),
    "perf.slow-group": link.SLOW_UPLINK,
    "plugin.failed": plugin.reported_error,
    "rdma.disabled": rdma.switched_off(),
    "rdma.gdr-off": rdma.BROKEN_GPUDIRECT,
    "rdma.gid": rdma.gid_index(),
    "rdma.library-missing": rdma.library,
    "rdma.memlock": rdma.memlock,
    "rdma.mixed": rdma.ONE_KIND,
    "rdma.no-device": rdma.device_files,
    "rdma.pkey": rdma.PARTITION_INDEX,
    "rdma.port-down": rdma.ports_down(),
    "rdma.unreachable": rdma.NO_PATH,
    "rendezvous.env-missing": rendezvous.USE_TORCHRUN,
    "rendezvous.loopback": rendezvous.master_address(),
    "rendezvous.missing-ranks": rendezvous.MISSING_RANKS,
    "rendezvous.port-in-use": rendezvous.port_in_use(),
    "rendezvous.unreachable": rendezvous.master_address(),
    "rendezvous.unresolvable": rendezvous.unresolvable(),
    "socket.blocked": socket.firewall,
    "socket.mtu": socket.black_hole(),
    "socket.nat": socket.behind_nat(),
    "socket.no-route": socket.add_routes(),
    "socket.no-interface": socket.no_interface(),
    "socket.wrong-interface": socket.name_interface(),
}


def fix(cause: str, platform: Platform = UNKNOWN, case: str = "") -> str:
    """Return the advice on a cause, in the terms of the platform as far as that is known.

    Where the advice depends wholly on what was found, as with `env.bad-value`, it names the manual page.
    `case` is a name from the message table's `advice` column.
    """
    catalogue.require_known(cause)
    if case:
        return cases.BY_NAME[case]
    text = _BY_CAUSE.get(cause, f"For what to do, see:\n  ringdoctor rule {cause}")
    return text if isinstance(text, str) else text(platform)
