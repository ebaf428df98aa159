"""Constructed sysfs trees, and a way to show one to a lab host."""

import os
import shlex
import tarfile

from ringdoctor.agent.facts import libraries
from tests.support.needs import public_data


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def adapter(
    root, name="mlx5_0", *, pkeys=(0xFFFF,), state="4: ACTIVE", layer="InfiniBand", rate=400, guid=1, more=()
):
    """None leaves a file out."""
    files = {
        "state": state,
        "phys_state": "2: Polling" if state == "1: DOWN" else "5: LinkUp",
        "link_layer": layer,
        "rate": rate and f"{rate} Gb/sec (4X NDR)",
        "gids/0": guid and f"fe80:0000:0000:0000:0200:5eef:1000:{guid:04x}",
        **{f"pkeys/{index}": f"{key:#06x}" for index, key in enumerate(pkeys)},
        **dict(more),
    }
    folder = root / "sys/class/infiniband" / name / "ports/1"
    write(folder, {name: text for name, text in files.items() if text is not None})


def captured(name, root):
    with tarfile.open(public_data(f"data/sysfs/{name}.tar.gz")) as archive:
        archive.extractall(root, filter="data")
    return root


def mount(host, root, *, device_files=0, library=True):
    """/sys/class is rebuilt around the tree, because this kernel may have no infiniband folder to cover."""
    for link in (root / "sys/class/infiniband").iterdir():
        if link.is_symlink() and link.exists():  # it would lead into the host's own /sys/devices
            target = link.resolve()
            link.unlink()
            link.symlink_to(target)
    script = f"""cd {shlex.quote(str(root))}
        mkdir -p class/net class/infiniband
        mount --rbind /sys/class/net class/net
        mount --bind sys/class/infiniband class/infiniband
        mount --rbind class /sys/class
    """
    if device_files:
        write(root / "dev", {f"infiniband/uverbs{number}": "" for number in range(device_files)})
        script += """mkdir dev/shm; touch dev/null dev/urandom
            for name in shm null urandom; do mount --rbind /dev/$name dev/$name; done
            mount --rbind dev /dev
        """
    if not library and (path := libraries.find("libibverbs.so.1", {})):
        script += f"mount --bind /dev/null {shlex.quote(os.path.realpath(path))}"
    host.shell(script)
