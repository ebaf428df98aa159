"""Two nodes with one GPU each, on `switch0`, and what the real NCCL did between them.

The outcomes are those of a 4 MiB all-reduce by NCCL 2.28.9 on an H200. NCCL connects a port only when a
collective needs it, so a job can pass although its graphs hold a dead port.
"""

from dataclasses import dataclass, field
from functools import partial

from tests.support.soft_fabric.layouts import Nic, Node, node

RETRIES = "IBV_WC_RETRY_EXC_ERR"
REFUSED = "Call to ibv_modify_qp failed"
MIXED = "is incompatible with the local"


@dataclass(frozen=True)
class Scenario:
    first: Node
    second: Node | None = None
    """None where it is like the first."""
    settings: dict[str, str] = field(default_factory=dict)
    graphs: tuple[int, ...] = (0,)
    """The first node's devices in NCCL's rings and trees, by their place in its list."""
    gpudirect: bool = True
    error: str | None = None
    """Words from the log of a job that failed. Empty where it crashed without any."""
    cause: str | None = None
    """The id of the error or warning that is due. Ours, not NCCL's."""
    since: str | None = None
    """The release that the settings need. These outcomes are those of NET/IB alone, in 2.32.7."""

    @property
    def nodes(self):
        return [self.first, self.second or self.first]

    @property
    def passes(self):
        return self.error is None

    @property
    def ports_in_graphs(self):
        return {f"{self.first.names[index]}:1" for index in self.graphs}


Roce = partial(Nic, roce=True)
Hdr = partial(Nic, rate=200)
Edr = partial(Nic, rate=100)
Unreachable = partial(Scenario, error=RETRIES, cause="rdma.unreachable")

PLAIN = node(Nic())
ROUTED = node(Roce(segment="a")), node(Roce(segment="b"))
GID_HOLE = node(Roce(segment="b", gids=("link-local v1", "link-local v2", None, None, "ipv4 v1", "ipv4 v2")))
LIMITED = node(Nic(pkeys=(0x7FFF, 0x8002)))
FULL = node(Nic(pkeys=(0xFFFF, 0x8002)))
BOTH = (0, 1)

SCENARIOS = {
    "ib-no-gdr": Scenario(node(Nic(), peermem=False), gpudirect=False, cause="rdma.gdr-off"),
    "ib-peermem": Scenario(PLAIN),
    "ib-dmabuf": Scenario(node(Nic(dmabuf=True), peermem=False)),
    "ib-phb": Scenario(node(Nic("cpu0")), gpudirect=False),
    "ib-phb-level": Scenario(node(Nic("cpu0")), settings={"NCCL_NET_GDR_LEVEL": "PHB"}),
    "ib-two-rails": Scenario(node(Nic(fabric="a"), Nic(fabric="b")), graphs=BOTH),
    "ib-dual-port": Scenario(node(Hdr(card="a"), Hdr(card="a")), graphs=BOTH),
    "roce-routed": Scenario(*ROUTED),
    "roce-gid-hole": Scenario(ROUTED[0], GID_HOLE),
    "near-slow-far-fast": Scenario(node(Edr(), Nic("cpu0")), graphs=(1,), gpudirect=False),
    "near-slow-sys-fast": Scenario(node(Edr(), Nic("cpu1")), graphs=(1,), gpudirect=False),
    "near-and-far": Scenario(node(Hdr(), Hdr("cpu0", dead=True))),
    "slow-twin-dead": Unreachable(node(Hdr(), Edr(dead=True)), graphs=BOTH),
    "slow-port-same-card-dead": Unreachable(node(Hdr(card="a"), Edr(card="a", dead=True)), graphs=BOTH),
    "half-twin-dead": Scenario(node(Nic(), Hdr(dead=True)), graphs=BOTH, cause="rdma.unreachable"),
    "narrow-slot": Scenario(node(Nic(lanes=4), Hdr()), graphs=BOTH),
    "four-near-last-dead": Scenario(node(Nic(), Nic(), Nic(), Nic(dead=True)), graphs=BOTH),
    "ib-and-roce-one-card": Scenario(node(Hdr(card="a"), Roce(card="a", rate=100)), graphs=BOTH),
    "ib-and-roce-near": Scenario(node(Hdr(), Roce(rate=200)), graphs=BOTH),
    "ib-and-roce-swapped": Scenario(
        node(Hdr(), Roce(rate=200)), node(Roce(rate=200), Hdr()), graphs=BOTH, error=MIXED, cause="rdma.mixed"
    ),
    "ib-versus-roce": Scenario(PLAIN, node(Roce()), error=MIXED, cause="rdma.mixed"),
    "dead-only-rail": Unreachable(PLAIN, node(Nic(dead=True))),
    "dead-rail": Unreachable(node(Hdr(), Hdr()), node(Hdr(), Hdr(dead=True)), graphs=BOTH),
    "port-down": Scenario(PLAIN, node(Nic(up=False)), error="wrong type", cause="rdma.port-down"),
    "rail-down": Scenario(
        node(Hdr(fabric="a"), Hdr(fabric="b")),
        node(Hdr(up=False), Hdr(fabric="b")),
        graphs=BOTH,
        error=RETRIES,
        cause="rdma.port-down",
    ),
    "rail-down-one-fabric": Scenario(
        node(Hdr(), Hdr()), node(Hdr(up=False), Hdr()), graphs=BOTH, cause="rdma.port-down"
    ),
    "pkey-mismatch": Scenario(
        node(Nic(pkeys=(0x8001, 0x8002))), node(Nic(pkeys=(0x8002, 0x8003))), error=RETRIES, cause="rdma.pkey"
    ),
    "pkey-limited": Scenario(LIMITED, error=RETRIES, cause="rdma.pkey"),
    "pkey-as-value": Scenario(LIMITED, settings={"NCCL_IB_PKEY": "0x8002"}, error=REFUSED, cause="rdma.pkey"),
    "pkey-as-value-full-member": Scenario(FULL, settings={"NCCL_IB_PKEY": "0x8002"}, since="2.32"),
    "pkey-by-index": Scenario(LIMITED, settings={"NCCL_IB_PKEY": "1"}),
    "pkey-by-value": Scenario(LIMITED, settings={"NCCL_IB_PKEY_VALUE": "0x8002"}, since="2.32"),
    "pkey-as-decimal-value": Scenario(
        FULL, settings={"NCCL_IB_PKEY": "32770"}, error=REFUSED, cause="rdma.pkey"
    ),
    "pkey-on-roce": Scenario(node(Roce()), settings={"NCCL_IB_PKEY": "1"}, error=REFUSED, cause="rdma.pkey"),
    "gid-link-local": Scenario(*ROUTED, {"NCCL_IB_GID_INDEX": "0"}, error=RETRIES, cause="rdma.gid"),
    "gid-empty": Scenario(ROUTED[0], GID_HOLE, {"NCCL_IB_GID_INDEX": "3"}, error=REFUSED, cause="rdma.gid"),
    "mtu-black-hole": Unreachable(node(Roce(largest_packet=1024))),
    "reg-mr-refused": Scenario(
        node(Nic(), peermem=False),
        node(Nic(refuses="host"), peermem=False),
        gpudirect=False,
        error="Cannot allocate memory",
        cause="host.kernel-pinning",
    ),
    "reg-gpu-refused": Scenario(PLAIN, node(Nic(refuses="gpu")), error="Bad address", cause="rdma.gdr-off"),
    "hca-selects-nothing": Scenario(
        PLAIN, settings={"NCCL_IB_HCA": "mlx4"}, graphs=(), gpudirect=False, cause="rdma.no-device"
    ),
    "not-mlx5": Scenario(node(Roce(name="bnxt_re0")), error="", cause="nccl.known-bug"),
    "not-mlx5-gin-off": Scenario(node(Roce(name="bnxt_re0")), settings={"NCCL_GIN_TYPE": "0"}),
}

BROADER = {
    "rdma.gid": {"rdma.unreachable"},
    "rdma.pkey": {"rdma.unreachable"},
    "rdma.port-down": {"rdma.unreachable", "rdma.mixed"},
    "host.kernel-pinning": {"rdma.memlock"},
    "nccl.known-bug": {"job.undetermined"},
}
"""What a log alone can honestly say of these causes: it shows no port's tables or state, and no limit."""
