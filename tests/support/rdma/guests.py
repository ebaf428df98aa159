"""Two QEMU guests with Soft-RoCE. They see this machine's files read-only, and no network but each other."""

import contextlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.labs import eventually
from tests.support.needs import cached, need, need_program

KERNEL = cached("guest-kernel")
RELAY = Path(__file__).with_name("relay.py")
PYTHON = os.path.realpath(sys.executable)
NAMES = ["node1", "node2"]
# Soft-RoCE asks the crypto layer for crc32, which no dependency list shows.
MODULES = (
    "virtio_pci virtio_net virtio_console 9pnet_virtio 9p crc32_generic crc32c_generic ib_uverbs "
    "rdma_rxe nf_tables"
)

INIT = """#!/busybox sh
/busybox mkdir /bin /root
/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 machine /root
mount -t proc none /root/proc
mount -t sysfs none /root/sys
mount -t devtmpfs none /root/dev
mkdir -p /root/dev/shm
for folder in run dev/shm; do mount -t tmpfs none /root/$folder; done
printf '127.0.0.1 localhost\\n192.0.2.1 node1\\n192.0.2.2 node2\\n' >/root/run/hosts
mount --bind /root/run/hosts /root/etc/hosts
cp /relay.py /root/run
hostname node$NUMBER
ulimit -l unlimited
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
port=$(/busybox ls /root/sys/class/virtio-ports)
exec /busybox switch_root /root {python} -S /run/relay.py --serve /dev/$port
"""
# eth0 is for management. eth1 and eth2 are two rails, each a network of its own.
WIRING = """
ip link set lo up
sysctl -qw net.ipv6.conf.all.accept_dad=0 net.ipv6.conf.default.accept_dad=0
for n in 0 1 2; do sysctl -qw net.ipv6.conf.eth$n.accept_dad=0; ip link set eth$n up; done
ip addr add 192.0.2.$NUMBER/24 dev eth0
ip addr add 198.51.100.$NUMBER/24 dev eth1
ip addr add 203.0.113.$NUMBER/24 dev eth2
rdma link add rxe0 type rxe netdev eth1
"""


def _initramfs(folder):
    (version,) = os.listdir(KERNEL / "lib/modules")
    root = folder / "initramfs"
    (root / "modules").mkdir(parents=True)
    lookup = [need_program("modprobe"), "-C", os.devnull, "-d", KERNEL, "-S", version, "-a", "--show-depends"]
    needed = subprocess.run([*lookup, *MODULES.split()], capture_output=True, text=True).stdout.splitlines()
    paths = dict.fromkeys(
        line.split()[1] for line in needed if line.startswith("insmod") and "-intel" not in line
    )
    for number, path in enumerate(paths):
        shutil.copy(path, root / "modules" / f"{number:03}-{Path(path).name}")
    shutil.copy(need_program("busybox"), root)
    shutil.copy(RELAY, root)
    (root / "init").write_text(INIT.format(python=shlex.quote(PYTHON)))
    (root / "init").chmod(0o755)
    pack = f"find . | {need_program('cpio')} --quiet -o -H newc >../initramfs.cpio"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    return ["-kernel", KERNEL / f"boot/vmlinuz-{version}", "-initrd", folder / "initramfs.cpio"]


def _hardware(folder, number):
    options = [
        *("-accel", "tcg", "-m", "512", "-nodefaults", "-display", "none", "-no-reboot", "-nic", "none"),
        *("-serial", f"file:{folder}/node{number}.log"),
        *("-append", f"console=ttyS0 quiet panic=-1 mitigations=off NUMBER={number}"),
        *("-virtfs", "local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap"),
        *("-chardev", f"socket,id=relay,path={folder}/node{number},server=on,wait=off"),
        *("-device", "virtio-serial", "-device", "virtserialport,chardev=relay"),
    ]
    for link in range(3):
        role = "on" if number == 1 else "off"
        options += [
            "-netdev",
            f"stream,id=n{link},server={role},addr.type=unix,addr.path={folder}/link{link}",
        ]
        options += ["-device", f"virtio-net-pci,netdev=n{link},mac=02:00:00:00:0{link}:0{number},romfile="]
    return options


class Guests:
    def __init__(self, folder):
        self.folder = folder

    def via(self, *wrapper):
        return shlex.join([PYTHON, "-S", str(RELAY), f"{self.folder}/{{host}}", *wrapper])

    def shell(self, script, names=NAMES):
        """Runs as root on each guest, where $NUMBER is 1 or 2, and returns the last one's output."""
        for name in names:
            argv = [PYTHON, "-S", RELAY, self.folder / name, "sh", "-ec", script]
            done = subprocess.run(argv, input="", capture_output=True, text=True, timeout=120)
            assert done.returncode == 0, done.stderr
        return done.stdout


@contextlib.contextmanager
def booted():
    need(platform.machine() == "x86_64", "the guests run this machine's programs, and are x86-64")
    need(KERNEL.is_dir(), "the guests' kernel is missing; scripts/fetch-guest-kernel brings it")
    qemu = need_program("rdma", "nft", "setpriv", "qemu-system-x86_64")
    with tempfile.TemporaryDirectory(prefix="guests") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        boot = _initramfs(folder)
        for number in (1, 2):
            machine = subprocess.Popen([qemu, *boot, *_hardware(folder, number)], stdin=subprocess.DEVNULL)
            stack.callback(machine.wait)
            stack.callback(machine.kill)
            assert eventually((folder / "link2").exists)
        for log in (folder / f"{name}.log" for name in NAMES):
            ready = eventually(lambda log=log: log.exists() and b"relay is ready" in log.read_bytes(), 150)
            assert ready, log.read_text(errors="replace")
        guests = Guests(folder)
        guests.shell(WIRING)
        yield guests
