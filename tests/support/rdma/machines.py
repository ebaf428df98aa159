"""Constructed snapshots of clusters with GPUs and adapters."""

import msgspec

from ringdoctor.analysis.fabric import Fabric
from ringdoctor.model.facts import Address, Facts, Gpu, Gpus, Interface, Limit, Network, Software
from ringdoctor.model.rdma import Adapter, Gid, Pci, Port, Rdma, Write
from ringdoctor.model.snapshot import Attempt, Probe, RankResult, Rendezvous, Request, Snapshot
from ringdoctor.rules.diagnose import diagnose
from ringdoctor.survey import pairs, writes

BOTH = ["node01", "node02"]


def _place(slot, device):
    return Pci(f"0000:{0x10 * slot + device + 2:02x}:00.0", (f"0000:{0x10 * slot:02x}:00.0",), slot // 4)


def port(number, rail, layer="InfiniBand"):
    guid = f"0x02005eef{number:06x}{rail:02x}"
    made = Port(f"mlx5_{rail}", 1, "ACTIVE", "LinkUp", layer, 400.0, 4, guid, pkeys={0: 0xFFFF})
    if layer == "Ethernet":
        addresses = [f"fe80::{number:x}:{rail:x}", f"10.{100 + rail}.{number >> 8}.{number & 255}"]
        made.gids = [Gid(index, addresses[index // 2], 1 + index % 2, f"rail{rail}") for index in range(4)]
    return made


def machine(number, gpus=8, rails=8, layer="InfiniBand"):
    """Each GPU shares a PCI switch with one adapter."""
    name, address = f"node{number:02}", f"10.0.{number >> 8}.{number & 255}"
    devices = [
        Gpu(slot, "NVIDIA H100", f"GPU-{number}-{slot}", _place(slot, 0).bus_id, pci=_place(slot, 0))
        for slot in range(gpus)
    ]
    for gpu in devices:
        gpu.nvlinks, gpu.fabric, gpu.gdr, gpu.dmabuf = 18, "ready", True, True
    adapters = {
        f"mlx5_{rail}": Adapter(
            "mlx5_core", pci=_place(rail, 1), file=f"uverbs{rail}", listed=True, dmabuf=True
        )
        for rail in range(rails)
    }
    ports = [port(number, rail, layer) for rail in range(rails)]
    return Facts(
        name,
        boot_id=name,
        distribution="ubuntu",
        network=Network(
            [Interface("eth0", 2, mtu=1500, speed=25_000, physical=True)], [Address("eth0", address, 16)]
        ),
        resolved={name: [address]},
        memlock=Limit(),
        software=Software(nccl="2.27.5"),
        gpus=Gpus(devices) if gpus else None,
        rdma=Rdma(adapters, ports, "/usr/lib/libibverbs.so.1", providers=["efa", "mlx5"]) if rails else None,
    )


def cluster(size=2, *, env=None, written=True, **shape):
    """Healthy, with every TCP probe made, and every RDMA write unless `written` is false."""
    facts = {made.hostname: made for made in (machine(number, **shape) for number in range(1, size + 1))}
    for own in facts.values():
        own.env = dict(env or {})
    snapshot = Snapshot(schema=1, nodes=list(facts), facts=facts, request=Request())
    snapshot.rendezvous = Rendezvous(snapshot.nodes[0], 40000)
    probe(snapshot)
    if written:
        snapshot.writes = [Write(*link, "ok") for link in writes.links(Fabric(snapshot))]
    return snapshot


def probe(snapshot, dead=()):
    """TCP to every address. Interfaces that start with one of `dead` get no answer to ARP."""
    peers = pairs.peers(snapshot.nodes)
    peers[snapshot.nodes[0]] = snapshot.nodes[1:] or snapshot.nodes
    snapshot.probes = [
        Probe(source, node, entry.address, 40000, "unreachable", neighbour=False)
        if entry.interface.startswith(tuple(dead))
        else Probe(source, node, entry.address, 40000, "ok")
        for node, facts in snapshot.facts.items()
        for entry in facts.network.addresses
        for source in peers[node]
    ]


def add_interface(snapshot, names, speed, mtus=None):
    for number, (facts, name) in enumerate(zip(snapshot.facts.values(), names, strict=True)):
        mtu = mtus[number] if mtus else 1500
        facts.network.interfaces.append(Interface(name, 3, mtu=mtu, speed=speed, physical=True))
        facts.network.addresses.append(Address(name, f"10.9.0.{number + 1}", 24))


def survey(snapshot, outcome, monkeypatch):
    """The real rounds of writes, over a fabric on which `outcome(one, other)` says what happens."""

    class Round:
        def __init__(self, session, fabric, batch, mtu=None):
            self.batch = batch

        def run(self):
            return {link: Write(*link, outcome(*link), detail="status 12") for link in self.batch}

    class Session:
        progress = staticmethod(lambda step: None)
        ask = staticmethod(lambda *request: {})

    monkeypatch.setattr(writes, "_Round", Round)
    snapshot.writes = []
    writes.WriteSurvey(Session(), snapshot).run()


def by_rail(one, other):
    """The outcome of a write where each rail is a network of its own."""
    return "ok" if one.port == other.port else "lost"


def attempt(snapshot, settings, *lines, error=None, hung=False):
    """Two ranks on each node, all of which logged `lines`."""
    stage = "all-reduce" if error or hung else "done"
    log = [f"host:1:1 [0] NCCL {line if line.startswith('WARN') else f'INFO {line}'}" for line in lines]
    ranks = [
        RankResult(node, rank, stage, error, log) for rank, node in enumerate(sorted(2 * snapshot.nodes))
    ]
    snapshot.attempts.append(Attempt("nccl", False, settings, ranks, hung=hung))


def judged(snapshot):
    """As the JSON report has it, after the snapshot's trip through a file."""
    return msgspec.to_builtins(diagnose(msgspec.json.decode(msgspec.json.encode(snapshot), type=Snapshot)))


def applied(snapshot, report):
    """The report on the same cluster once its settings are in the environment."""
    for node, values in report["settings"].items():
        merged = snapshot.facts[node].env | values
        snapshot.facts[node].env = {name: value for name, value in merged.items() if value is not None}
    return judged(snapshot)


def everywhere(snapshot, **values):
    return dict.fromkeys(snapshot.nodes, values)


def text(finding):
    return "\n".join([finding["summary"], *(row["text"] for row in finding["evidence"]), finding["fix"]])


def keyed(*tables, **options):
    snapshot = cluster(len(tables), gpus=1, rails=1, written=False, **options)
    for facts, table in zip(snapshot.facts.values(), tables, strict=True):
        facts.rdma.ports[0].pkeys = {index: key for index, key in enumerate(table) if key != 0}
    return snapshot


def unload(facts):
    facts.rdma.library = facts.rdma.providers = None
    for adapter in facts.rdma.adapters.values():
        adapter.listed = adapter.dmabuf = None


def take_down(port, state="DOWN"):
    port.state, port.physical, port.rate = state, "Polling", 10.0


def add_adapter(facts, name, *, rate, layer="InfiniBand", state="ACTIVE"):
    facts.rdma.adapters[name] = Adapter(pci=Pci("0000:f0:00.0", (), 0), file="uverbs20", listed=True)
    facts.rdma.ports.append(Port(name, 1, state, None, layer, rate, pkeys={0: 0x7FFF}))


def roles_in(report):
    """What the table of ports says under `for the job`, by port."""
    (table,) = (table for table in report["tables"] if table["title"] == "RDMA ports")
    return {f"{name}:1": row[-1] for row in table["rows"] for name in row[1].split(",")}


def levels(report):
    return [(finding["id"], finding["severity"]) for finding in report["findings"]]
