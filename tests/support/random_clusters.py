"""A seeded generator of lab clusters: interfaces, bridges, routes, NAT, firewalls, MTU and name faults.

It records whom it tampered with, and not whether that does harm. The judges decide that.
"""

import random
from dataclasses import dataclass, field

from ringdoctor.lab import faults

_CARDS = ["eth0", "eno1", "enp5s0", "bond0"]
_NAME_CAUSES = ("rendezvous.loopback", "rendezvous.unresolvable", "rendezvous.unreachable")


@dataclass
class Cluster:
    hosts: list
    master: str = "node01"
    env: dict = field(default_factory=dict)
    story: list = field(default_factory=list)
    suspects: dict = field(default_factory=dict)
    """For each cause, the nodes that a finding may name."""

    def note(self, what, hosts=(), *causes):
        names = [host.name for host in hosts]
        self.story.append(" ".join([what, *names]))
        for cause in causes:
            self.suspects.setdefault(cause, set()).update(names)

    def may_miss_the_rendezvous(self, host):
        """A broken path can be the rendezvous's too, which then gets a finding and a fix of its own."""
        self.suspects.setdefault("rendezvous.unreachable", set()).add(host.name)


def build(lab, seed):
    """Build the cluster of this seed in an empty lab."""
    return _Builder(lab, random.Random(seed)).build()


class _Builder:
    def __init__(self, lab, chance):
        self.lab, self.chance = lab, chance
        self.hosts = lab.add_hosts(chance.choice([2, 3, 3, 3, 4]))
        self.cluster = Cluster(self.hosts)
        same = chance.choice(_CARDS)
        self.card = {host: same if chance.random() < 0.7 else chance.choice(_CARDS) for host in self.hosts}
        self.mtu = chance.choice([1500, 9000])
        self.routed = []
        """The hosts that reach their peers by a route to 10.77.0.0/16."""

    def build(self):
        chance, cluster = self.chance, self.cluster
        extras = [self.docker0, self.second_network]
        extras = [extra for extra in extras if chance.random() < 0.35]
        if chance.random() < 0.3:
            extras.append(chance.choice([self.compose_bridge, self.management_usb, self.unwired_port]))
        wiring = chance.choice([self.flat, self.flat, self.racks, self.racks, self.two_sites])
        steps = [wiring, *extras]
        chance.shuffle(steps)  # NCCL goes by the order in which interfaces were made
        for step in steps:
            step()
        if chance.random() < 0.4:
            cluster.note("rp_filter")
            for host in self.hosts:
                faults.strict_reverse_path(host)
        if chance.random() < 0.25:
            cluster.env["NCCL_SOCKET_IFNAME"] = "=" + ",".join(dict.fromkeys(self.card.values()))
        self.lab.ready()
        tampering = [self.firewall, self.harmless_firewall, self.small_switch_port, self.names, self.names]
        tampering += [self.missing_route] * 3 if self.routed else []
        for step in dict.fromkeys(chance.choices(tampering, k=chance.choice([0, 1, 1, 1, 2]))):
            step(chance.choice(self.hosts))
        cluster.master = chance.choice(["node01", self.hosts[0].address])
        return cluster

    def some(self):
        return self.hosts if self.chance.random() < 0.5 else [self.chance.choice(self.hosts)]

    def router(self, name):
        router = self.lab.add_host(name)
        del self.lab.hosts[name]
        router.shell("echo 1 >/proc/sys/net/ipv4/ip_forward")
        return router

    def plug(self, host, network, address):
        host.connect(network, self.card[host], f"{address}/24", mtu=self.mtu)
        host.address = address

    def flat(self):
        self.cluster.note("flat")
        for number, host in enumerate(self.hosts, 1):
            self.plug(host, "fabric", f"10.77.0.{number}")

    def racks(self):
        self.cluster.note("racks")
        router, self.routed = self.router("router"), self.hosts
        for number, host in enumerate(self.hosts, 1):
            router.connect(f"rack{number}", f"eth{number}", f"10.77.{number}.254/24", mtu=self.mtu)
            self.plug(host, f"rack{number}", f"10.77.{number}.1")
            host.ip(f"route add 10.77.0.0/16 via 10.77.{number}.254")

    def two_sites(self):
        split, router = self.chance.randrange(1, len(self.hosts)), self.router("router")
        router.connect("outside", "eth0", "10.77.0.254/24", mtu=self.mtu)
        router.connect("inside", "eth1", "10.77.9.254/24", mtu=self.mtu)
        faults.masquerade(router, "eth0")
        way_in = self.chance.choice(["routed", "no route", "default route"])
        self.cluster.note(f"NAT ({way_in}) before", self.hosts[split:], "socket.nat")
        if way_in == "default route":
            self.router("upstream").connect("outside", "eth0", "10.77.0.253/24", mtu=self.mtu)
        for number, host in enumerate(self.hosts, 1):
            if number > split:
                self.plug(host, "inside", f"10.77.9.{number}")
                host.ip("route add default via 10.77.9.254")
                continue
            self.plug(host, "outside", f"10.77.0.{number}")
            if way_in != "no route":
                host.ip(f"route add default via 10.77.0.{254 if way_in == 'routed' else 253}")

    def second_network(self):
        self.cluster.note("second network")
        for number, host in enumerate(self.hosts, 1):
            host.connect("storage", "ens9", f"10.88.0.{number}/24")

    def docker0(self):
        self.cluster.note("docker0")
        for host in self.some():
            faults.container_bridge(host, "docker0", "172.17.0.1/16")

    def compose_bridge(self):
        self.cluster.note("bridge on", hosts := self.some(), "socket.wrong-interface")
        for host in hosts:
            faults.container_bridge(host)

    def management_usb(self):
        self.cluster.note("USB link on", hosts := self.some(), "socket.wrong-interface")
        for host in hosts:
            faults.management_usb(host)

    def unwired_port(self):
        self.cluster.note("unwired port on", hosts := self.some(), "socket.wrong-interface")
        for number, host in enumerate(hosts, 1):
            host.connect(None, "ens7", f"192.168.{number}.1/24")

    def firewall(self, host):
        kind = self.chance.choice(["drop", "reject", "stateless", "outgoing", "upper ports", "one card"])
        self.cluster.note(f"firewall ({kind}) on", [host], "socket.blocked")
        self.cluster.may_miss_the_rendezvous(host)
        if kind == "outgoing":
            faults.outgoing_firewall(host)
            return
        ports = {"upper ports": "50000-65535", "one card": f"32768-60999 iif {self.card[host]}"}
        action = "reject with icmpx admin-prohibited" if kind == "reject" else "drop"
        faults.firewall(host, ports.get(kind, "32768-60999"), action, stateful=kind != "stateless")

    def harmless_firewall(self, host):
        self.cluster.note("firewall on low ports of", [host])
        faults.firewall(host, "1-1023")

    def small_switch_port(self, host):
        size = self.chance.choice([1400, 1500])
        self.cluster.note(f"MTU {self.mtu}, and {size} at the switch ports of", [host], "socket.mtu")
        if len(self.hosts) == 2:  # there is one path, and nothing shows at which end of it packets vanish
            self.cluster.note("between", self.hosts, "socket.mtu")
        faults.mtu_black_hole(self.hosts, host, size)

    def missing_route(self, host):
        host.ip("route del 10.77.0.0/16")
        self.cluster.may_miss_the_rendezvous(host)
        if self.chance.random() < 0.4:
            self.cluster.note("no route on", [host], "socket.no-route")
            return
        self.cluster.note("only a default route on", [host], "socket.no-route", "socket.wrong-interface")
        self.router("gateway").connect("management", "eth0", "192.168.99.254/24")
        host.connect("management", "ens8", "192.168.99.1/24")
        host.ip("route add default via 192.168.99.254")
        self.lab.wait_for_carriers()

    def names(self, host):
        kind = self.chance.choice(
            ["127.0.1.1", "localhost", "unknown to itself", "unknown to peers", "stale"]
        )
        known = {each.name: each.address for each in self.hosts}
        others = {name: address for name, address in known.items() if name != host.name}
        if kind == "127.0.1.1":
            faults.own_name_on_loopback(host)
        elif kind == "localhost":
            host.write_hosts_file(others)
            file = host.folder / "hosts"
            file.write_text(file.read_text().replace("localhost", f"localhost {host.name}"))
        elif kind == "unknown to itself":
            host.write_hosts_file(others)
        else:
            # The fault lies between a name and those who look it up, so either may be named.
            host, peers = self.hosts[0], self.chance.choice([self.hosts[1:], self.hosts[-1:]])
            del known[host.name]
            for peer in peers:
                peer.write_hosts_file({**known, host.name: "10.77.0.99"} if kind == "stale" else known)
            self.cluster.note("on", peers, *_NAME_CAUSES)
        self.cluster.note(f"name ({kind}) of", [host], *_NAME_CAUSES)
