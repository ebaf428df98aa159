"""Hosts with their own network, name, processes, /etc/hosts, /run and /dev/shm, and no route out.

They share the machine's files. One more namespace holds the switches. Every namespace is held open by a
process that waits on a pipe from this one, so the whole lab vanishes when this process ends, however it ends.
"""

import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_PACKAGES = {
    "ip": "iproute2",
    "tc": "iproute2",
    "nft": "nftables",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "vde_switch": "vde-switch",
    "wirefilter": "vde-wirefilter",
}

# The first line gives the process's id as the machine sees it, before /proc is replaced.
_HOST_INIT = """read -r pid _ </proc/self/stat
set -e
mount -t proc proc /proc 2>/dev/null || true
mount -t sysfs sysfs /sys 2>/dev/null || true
{ printf %s "$1" >/proc/sys/kernel/hostname; } 2>/dev/null || hostname "$1"
mount --bind "$2/hosts" /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind "$2/resolv.conf" /etc/resolv.conf
mount -t tmpfs -o mode=755 run /run
mount -t tmpfs shm /dev/shm
{ echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; } 2>/dev/null || true
"$3" link set lo up
echo "$pid"
exec 3<&0
cat <&3 >/dev/null & wait $!
"""


class LabError(Exception):
    """Raised when the lab cannot be built here. The message says what is missing."""


def tool(name: str) -> str:
    """Return a program's path, looking in the sbin folders too."""
    path = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"]))
    if path is None:
        raise LabError(f"`{name}` is missing. Install the {_PACKAGES.get(name, name)} package.")
    return path


def _checked(argv: Sequence[str], text: str | None = None) -> str:
    done = subprocess.run(argv, input=text or "", capture_output=True, text=True, timeout=120, check=False)
    if done.returncode:
        raise LabError(f"a lab command failed: {done.stderr.strip() or shlex.join(argv)}")
    return done.stdout


class Host:
    """One machine of a lab, on which commands run and interfaces are made."""

    def __init__(self, lab: "Lab", name: str, pid: int) -> None:
        self.lab, self.name, self.pid = lab, name, pid
        self.folder = lab.folder / name
        self.address: str | None = None
        """What its name resolves to: its first address on a network, unless it is set."""
        self.ports: dict[str, str] = {}
        """For each of its interfaces, the switch's end of the cable."""

    def command(self, *argv: str | os.PathLike[str]) -> list[str]:
        """A command line that runs `argv` on this host, in the caller's directory and environment."""
        return [*self.lab.enter, self.name, *map(str, argv)]

    def run(self, *argv: str | os.PathLike[str], **options: Any) -> "subprocess.CompletedProcess[str]":
        options = {"capture_output": True, "timeout": 200, **options}
        return subprocess.run(self.command(*argv), text=True, check=False, **options)

    def start(self, *argv: str | os.PathLike[str], **options: Any) -> "subprocess.Popen[str]":
        """Start a command on this host. It ends with the lab at the latest."""
        process = subprocess.Popen(self.command(*argv), text=True, **options)
        self.lab.started.append(process)
        return process

    def shell(self, script: str, text: str | None = None) -> str:
        """The output of a script that must succeed."""
        return _checked(self.command("/bin/sh", "-ec", script), text)

    def ip(self, *commands: str) -> None:
        _checked(self.command(tool("ip"), "-batch", "-"), "\n".join(commands) + "\n")

    def connect(self, network: str | None, name: str, *addresses: str, mtu: int = 1500) -> None:
        """Add an interface, cabled to a network. With None it has a carrier and leads nowhere."""
        port = self.ports[name] = f"port{next(self.lab.numbers)}"
        master = f"master {self.lab.network(network)}" if network else ""
        self.lab.switch(
            f"link add {port} mtu {mtu} type veth peer name {name} mtu {mtu} netns {self.pid}",
            f"link set {port} {master} up",
        )
        self.ip(*(f"address add {address} dev {name}" for address in addresses), f"link set {name} up")
        if network and addresses and self.address is None:
            self.address = addresses[0].partition("/")[0]

    def write_hosts_file(self, names: dict[str, str]) -> None:
        # The mapped form keeps torch's store from warning that it cannot name its clients.
        lines = ["127.0.0.1 localhost", *(f"{address} {name}" for name, address in names.items())]
        lines += [f"::ffff:{address} {name}-mapped" for name, address in names.items() if ":" not in address]
        (self.folder / "hosts").write_text("\n".join(lines) + "\n")  # in place: the file is bind-mounted


class Lab:
    """A cluster of namespaces on this machine, with no route out.

    Use it as a context manager. Add hosts, connect them, then call `ready()`.
    """

    def __init__(self) -> None:
        self.hosts: dict[str, Host] = {}
        self.started: list[subprocess.Popen[str]] = []
        self.numbers = itertools.count(1)
        self._holders: list[subprocess.Popen[str]] = []
        self._networks: dict[str, str] = {}
        ip, unshare, nsenter = tool("ip"), tool("unshare"), tool("nsenter")
        self._ip, self._unshare = ip, unshare
        self.folder = Path(tempfile.mkdtemp(prefix="ringdoctor-lab-"))
        """Scratch space that every host sees. It is removed with the lab."""
        try:
            as_user = os.geteuid() != 0
            own = ["--user", "--map-root-user"] if as_user else []
            quiet = "{ echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6; } 2>/dev/null"
            pid = self._hold([unshare, *own, "--net", "/bin/sh", "-c", f"{quiet}; echo $$; exec cat"])
        except LabError as error:
            self.close()
            raise LabError(
                f"this machine does not let you make namespaces ({error}). It needs unprivileged user "
                "namespaces: "
                "see the sysctls user.max_user_namespaces, kernel.unprivileged_userns_clone and "
                "kernel.apparmor_restrict_unprivileged_userns. Root can do without, and a container "
                "needs --privileged."
            ) from None
        entering = [nsenter, *(["--user", "--preserve-credentials"] if as_user else []), "--net"]
        self._in_switch = [*entering, "--target", str(pid)]
        (self.folder / "enter").write_text(
            "#!/bin/sh\n"
            f'read -r pid <{shlex.quote(str(self.folder))}/"$1"/pid || exit\nshift\n'
            f'exec {shlex.join(entering)} --uts --ipc --mount --pid --target "$pid" '
            """/bin/sh -c 'cd "$0" 2>/dev/null; exec "$@"' "$PWD" "$@"\n"""
        )
        (self.folder / "enter").chmod(0o700)
        self.enter = ["/bin/sh", str(self.folder / "enter")]
        self.via = shlex.join(self.enter) + " {host}"
        """The value of `--via` for this lab."""

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def add_host(self, name: str, hostname: str | None = None) -> Host:
        """A host with nothing but loopback."""
        folder = self.folder / name
        folder.mkdir()
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\noptions timeout:1 attempts:1\n")
        separate = [self._unshare, "--net", "--uts", "--ipc", "--mount", "--pid", "--fork"]
        init = ["/bin/sh", "-c", _HOST_INIT, "init", hostname or name, str(folder), self._ip]
        pid = self._hold([*self._in_switch, *separate, *init])
        (folder / "pid").write_text(f"{pid}\n")
        self.hosts[name] = Host(self, name, pid)
        return self.hosts[name]

    def add_hosts(self, count: int) -> list[Host]:
        """node01, node02 and so on."""
        return [self.add_host(f"node{number:0{max(2, len(str(count)))}}") for number in range(1, count + 1)]

    def wire(self, hosts: Sequence[Host], names: str | Sequence[str] = "eth0", mtu: int = 1500) -> None:
        """Join hosts on the network `fabric` as 10.77.0.1 and up, and call `ready()`."""
        for number, host in enumerate(hosts, 1):
            name = names if isinstance(names, str) else names[number - 1]
            host.connect("fabric", name, f"10.77.{number // 250}.{number % 250 + number // 250}/16", mtu=mtu)
        self.ready()

    def network(self, name: str) -> str:
        """The bridge behind a network's name."""
        if name not in self._networks:
            bridge = self._networks[name] = f"net{len(self._networks)}"
            self.switch(f"link add {bridge} type bridge mcast_snooping 0", f"link set {bridge} up")
        return self._networks[name]

    def switch(self, *commands: str) -> str:
        """Run `ip` commands among the switches, and return their output."""
        return _checked([*self._in_switch, self._ip, "-batch", "-"], "\n".join(commands) + "\n")

    def start_in_switch(self, *argv: str) -> "subprocess.Popen[str]":
        """Start a program among the switches. It must end when its input does, which is with the lab."""
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(
            [*self._in_switch, *argv], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, text=True
        )
        self._holders.append(process)
        return process

    def ready(self) -> None:
        """Publish every host's name, and wait until the kernel has noticed every carrier."""
        names = {host.name: host.address for host in self.hosts.values() if host.address}
        for host in self.hosts.values():
            host.write_hosts_file(names)
        self.wait_for_carriers()

    def wait_for_carriers(self) -> None:
        """Wait until the kernel has noticed every carrier."""
        deadline = time.monotonic() + 5
        for prefix in (self._in_switch, *(host.command() for host in self.hosts.values())):
            while time.monotonic() < deadline and _is_settling(_checked([*prefix, self._ip, "-o", "link"])):
                time.sleep(0.05)

    def close(self) -> None:
        for holder in reversed(self._holders):
            assert holder.stdin is not None
            holder.stdin.close()
        for process in [*self.started, *self._holders]:
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _hold(self, argv: list[str]) -> int:
        """Start a process that prints an id and then waits for its stdin to close."""
        pipe = subprocess.PIPE
        holder = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, text=True, start_new_session=True
        )
        self._holders.append(holder)
        assert holder.stdout is not None and holder.stderr is not None
        with holder.stdout, holder.stderr:
            line = holder.stdout.readline().strip()
            if not line.isdecimal():
                raise LabError(holder.stderr.read().strip() or f"{argv[0]} failed")
        return int(line)


def _is_settling(links: str) -> bool:
    return any(
        "LOWER_UP" in line and "state UP" not in line and "LOOPBACK" not in line
        for line in links.splitlines()
    )
