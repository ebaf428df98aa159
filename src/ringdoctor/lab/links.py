"""Links that work but are sick: lossy, late, flapping, or behind a slow uplink."""

import shlex
import time
from collections.abc import Mapping, Sequence

from ringdoctor.lab.hosts import Host, LabError, tool


def packet_loss(host: Host, percent: float, interface: str = "eth0") -> None:
    """Drop a share of the packets that arrive on an interface, at random."""
    rule = f'iifname "{interface}" numgen random mod 10000 < {round(100 * percent)} drop'
    rules = f"table inet loss {{\nchain input {{\ntype filter hook input priority 0\n{rule}\n}}\n}}\n"
    host.shell(f"{shlex.quote(tool('nft'))} -f -", rules)


def delay(host: Host, milliseconds: float, interface: str = "eth0", network: str = "fabric") -> None:
    """Delay each direction of a host's cable, with VDE's wirefilter since not every kernel has netem."""
    lab, number = host.lab, next(host.lab.numbers)
    near, far, bridge = f"near{number}", f"far{number}", lab.network(f"delay{number}")
    lab.switch(
        *(f"tuntap add {tap} mode tap" for tap in (near, far)),
        f"link set {host.ports[interface]} master {bridge}",
        f"link set {near} master {bridge} up",
        f"link set {far} master {lab.network(network)} up",
    )
    hub = lab.folder / f"hub{number}"
    lab.start_in_switch(tool("vde_switch"), "--hub", "--tap", near, "--sock", str(hub))
    deadline = time.monotonic() + 10
    while not (hub / "ctl").exists():
        if time.monotonic() > deadline:
            raise LabError("vde_switch did not start")
        time.sleep(0.02)
    lab.start_in_switch(tool("wirefilter"), "-v", f"{hub}:tap://{far}", "-d", f"{milliseconds:g}")
    while "NO-CARRIER" in lab.switch(f"link show {far}") and time.monotonic() < deadline:
        time.sleep(0.02)
    lab.ready()


def flap(host: Host, times: int = 1, down_seconds: float = 0, interface: str = "eth0") -> None:
    """Take the host's switch port down and up again. Each time adds two carrier changes."""
    for _ in range(times):
        host.lab.switch(f"link set {host.ports[interface]} down")
        time.sleep(down_seconds)
        host.lab.switch(f"link set {host.ports[interface]} up")


def rack(hosts: Sequence[Host], mbit: float, network: str = "fabric", interface: str = "eth0") -> None:
    """Move wired hosts to a switch of their own, whose uplink carries this much in each direction."""
    lab = hosts[0].lab
    number = next(lab.numbers)
    leaf, ends = lab.network(f"rack{number}"), (f"up{number}", f"down{number}")
    lab.switch(
        f"link add {ends[0]} type veth peer name {ends[1]}",
        f"link set {ends[0]} master {leaf} up",
        f"link set {ends[1]} master {lab.network(network)} up",
        *(f"link set {host.ports[interface]} master {leaf}" for host in hosts),
    )
    for end in ends:
        shaping = f"qdisc add dev {end} root tbf rate {mbit:g}mbit burst 128kb latency 50ms"
        if lab.start_in_switch(tool("tc"), *shaping.split()).wait():
            raise LabError("tc cannot limit the uplink's rate")
    lab.ready()


def reported_hardware(host: Host, files: Mapping[str, object], interface: str = "eth0") -> None:
    """Make sysfs say of an interface what no virtual one can, such as `speed` or `bonding/slaves`.

    It then looks like a card. Its traffic is not changed.
    """
    folder = shlex.quote(f"/sys/class/net/{interface}")
    script = [
        f"cd {folder}; kept=$(cat ifindex carrier_changes); cd /",
        f"mount -t tmpfs card {folder}; cd {folder}; mkdir device bonding",
        'set -- $kept; echo "$1" >ifindex; echo "$2" >carrier_changes',
        *(f"echo {shlex.quote(str(value))} >{shlex.quote(name)}" for name, value in files.items()),
    ]
    host.shell("\n".join(script))
