"""mount.py ROOT: run inside a lab host, it shows the host the tree under ROOT as part of /sys and /dev."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

MS_BIND, MS_REC = 0x1000, 0x4000
# Inner folders first, since the outer ones take them along.
MERGED = ["sys/class/pci_bus", "sys/class", "sys/bus/pci/devices", "sys/module", "sys/devices", "dev"]
libc = ctypes.CDLL(None, use_errno=True)


def bind(source, target):
    if libc.mount(os.fsencode(source), os.fsencode(target), None, MS_BIND | MS_REC, None) != 0:
        raise OSError(ctypes.get_errno(), f"{source} cannot be mounted on {target}")


def merge(constructed, real):
    """Fill the constructed folder up with the real one's entries, and put it in that one's place."""
    for name in set(os.listdir(real)) - set(os.listdir(constructed)):
        original, copy = real / name, constructed / name
        if original.is_symlink():
            copy.symlink_to(os.readlink(original))
            continue
        if original.is_dir():
            copy.mkdir()
        else:
            copy.touch()
        bind(original, copy)
    bind(constructed, real)


def put_on_sysfs(ports, scratch):
    """Make `ports` a folder of a real sysfs, since ringdoctor sends nothing through a copied tree.

    A network namespace with an interface named 1 has such a folder. It lasts as long as the host.
    """
    sysfs, port = scratch / "other-sysfs", scratch / "first-port"
    sysfs.mkdir()
    port.mkdir()
    script = 'ip link add 1 type bridge; mount -t sysfs sysfs "$0"; echo mounted; exec sleep infinity'
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-ec", script, sysfs],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"},
    )
    if (said := holder.stdout.readline()) != b"mounted\n":
        sys.exit(f"no second sysfs can be mounted: {said.decode()}")
    bind(ports / "1", port)
    bind(sysfs / "devices/virtual/net", ports)
    bind(port, ports / "1")


def main(root):
    for name in MERGED:
        if (root / name).is_dir() and Path("/", name).is_dir():
            merge(root / name, Path("/", name))
    if adapters := sorted(Path("/sys/class/infiniband").glob("*")):
        put_on_sysfs(adapters[0].resolve() / "ports", root)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
