"""Things that go wrong on real clusters, and their innocent look-alikes.

The kernel lists interfaces in the order they were made, and NCCL takes the first. So add one before
`Lab.wire` to make it NCCL's first choice.
"""

import shlex
from collections.abc import Mapping, Sequence

from ringdoctor.lab.hosts import Host, tool
from ringdoctor.lab.links import delay as delay
from ringdoctor.lab.links import flap as flap
from ringdoctor.lab.links import packet_loss as packet_loss
from ringdoctor.lab.links import rack as rack
from ringdoctor.lab.links import reported_hardware as reported_hardware

COMPOSE_BRIDGE = "br-3f2a9c1d7e55"


def container_bridge(host: Host, name: str = COMPOSE_BRIDGE, address: str = "172.18.0.1/16") -> None:
    """A bridge with a running container on it. Call it `docker0` for the one that NCCL skips."""
    host.ip(f"link add {name} type bridge", f"address add {address} dev {name}")
    member = f"veth{next(host.lab.numbers)}"
    host.lab.switch(
        f"link add to-{member} type veth peer name {member} netns {host.pid}", f"link set to-{member} up"
    )
    host.ip(
        f"link set {member} addrgenmode none", f"link set {member} master {name} up", f"link set {name} up"
    )


def management_usb(host: Host) -> None:
    """The link to a management controller, which has one address on every server of a make."""
    host.connect(None, "enx0a1b2c3d4e5f", "169.254.3.1/24")


def link_speeds(host: Host, speeds: Mapping[str, int]) -> None:
    """Make interfaces look like cards of these Mbit/s, by covering /sys/class/net. Traffic is not slowed."""
    lines = ["mount -t tmpfs net /sys/class/net", "cd /sys/class/net"]
    for name, speed in speeds.items():
        folder, index = shlex.quote(name), host.shell(f"{tool('ip')} -o link show dev {shlex.quote(name)}")
        lines += [
            f"mkdir -p {folder}/device",
            f"echo {int(index.partition(':')[0])} >{folder}/ifindex",
            f"echo {speed} >{folder}/speed",
        ]
    host.shell(" && ".join(lines))


def firewall(host: Host, ports: str = "32768-60999", action: str = "drop", *, stateful: bool = True) -> None:
    """Filter incoming TCP. A firewall that is not stateful also drops the replies to the host's own calls."""
    only_new = "tcp flags & (syn | ack) == syn" if stateful else ""
    _filter(host, "input", f"{only_new} tcp dport {ports} {action}")


def outgoing_firewall(host: Host) -> None:
    """Drop the connections that the host itself opens."""
    _filter(host, "output", "tcp flags & (syn | ack) == syn drop")


def cut_long_transfers(host: Host) -> None:
    """Drop all traffic after 2 MB have come in. Probes pass, and only a real collective finds it."""
    _filter(host, "input", "quota over 2 mbytes drop")


def remove_filters(host: Host) -> None:
    """Undo the firewalls, on a host that several tests share."""
    host.shell(f"{tool('nft')} delete table inet lab")


def _filter(host: Host, hook: str, rule: str) -> None:
    interface = "iif" if hook == "input" else "oif"
    rules = f"""table inet lab {{
        chain {hook} {{
            type filter hook {hook} priority 0
            {interface} lo accept
            {rule}
        }}
    }}"""
    host.shell(f"{shlex.quote(tool('nft'))} -f -", rules + "\n")


def mtu_black_hole(hosts: Sequence[Host], victim: Host, mtu: int = 1500) -> None:
    """The victim's switch ports carry less than the hosts send. Wire the hosts with a larger MTU first."""
    for host in hosts:
        # Otherwise an offloaded super-packet slips past the smaller MTU, as it cannot on a real wire.
        host.ip(*(f"link set {name} gso_max_segs 1" for name in host.ports))
    victim.lab.switch(*(f"link set {port} mtu {mtu}" for port in victim.ports.values()))


def own_name_on_loopback(host: Host) -> None:
    """Make the host's name resolve to 127.0.1.1, as Debian's installer does. Call it after `Lab.ready`."""
    names = {other.name: other.address for other in host.lab.hosts.values() if other.address}
    host.write_hosts_file({**names, host.name: "127.0.1.1"})


def small_shared_memory(host: Host, size: str = "64m") -> None:
    """Shrink /dev/shm, by default to Docker's 64 MiB."""
    host.shell(f"mount -t tmpfs -o size={shlex.quote(size)} shm /dev/shm")


def strict_reverse_path(host: Host) -> None:
    """Drop packets that arrive on another interface than the route to their sender, as RHEL does."""
    host.shell("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter")


def masquerade(router: Host, interface: str) -> None:
    """Give the connections that leave a router by `interface` the router's own address."""
    rules = f"""table ip lab_nat {{
        chain out {{
            type nat hook postrouting priority 100
            oifname "{interface}" masquerade
        }}
    }}"""
    router.shell(f"{shlex.quote(tool('nft'))} -f -", rules + "\n")
