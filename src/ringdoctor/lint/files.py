"""Finding launch files, reading them, and replacing them."""

import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ringdoctor.lint import registry
from ringdoctor.lint.limits import LARGEST_FILE, Refused
from ringdoctor.lint.text.source import Source
from ringdoctor.model.errors import InputError
from ringdoctor.model.text import decode

STDIN = "-"
_NOT_THE_USERS = {"node_modules", "site-packages", "dist-packages", "__pycache__"}
_RELEVANT = re.compile(
    r"(?i:NCC?LL?_|NCC_)|GLOO_|CUDA_LAUNCH|TORCH_(?:FR|DIST)|torchrun|torch\.distributed\.(?:run|launch)"
    r"|accelerate launch|deepspeed\s+-|#SBATCH|\bsrun\s"
)


def walk(folder: str, unreadable: list[OSError]) -> Iterator[str]:
    """Yield the possible launch files under a folder, but not in hidden folders or Python environments."""
    for parent, folders, names in os.walk(folder, onerror=unreadable.append):
        folders[:] = sorted(name for name in folders if not _skipped(Path(parent, name)))
        for name in sorted(names):
            path = os.path.normpath(os.path.join(parent, name))
            if os.path.isfile(path) and may_launch(path):
                yield path


def _skipped(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_THE_USERS:
        return True
    return any(os.path.exists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta"))


def may_launch(path: str) -> bool:
    """Tell by its name or its first line whether a file may be a launch file."""
    if registry.by_name(os.path.basename(path)):
        return not path.endswith(".json")
    try:
        with open(path, "rb") as file:
            return registry.by_first_line(decode(file.read(256))) is not None
    except OSError:
        return False


def is_relevant(source: Source) -> bool:
    """Tell whether the file mentions NCCL, a launcher or SLURM at all."""
    return bool(_RELEVANT.search(source.content))


def load(path: str) -> Source:
    """Read a file, or standard input for `-`."""
    if path == STDIN:
        return Source("<stdin>", sys.stdin.buffer.read(LARGEST_FILE + 1))
    try:
        with open(path, "rb") as file:
            return Source(path, file.read(LARGEST_FILE + 1))
    except OSError as error:
        raise Refused(f"cannot be read: {error.strerror}") from None


def replace(source: Source, data: bytes) -> None:
    """Replace the file atomically. A link stays a link, and the mode and, if allowed, the owner stay."""
    target = Path(source.name).resolve()
    try:
        status = target.stat()
        if not stat.S_ISREG(status.st_mode) or not status.st_mode & 0o222 or not os.access(target, os.W_OK):
            raise InputError(f"{source.name} is not a writable file, so it was not fixed.")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ringdoctor-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if os.geteuid() == 0 or status.st_gid in os.getgroups():
                os.chown(draft, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
            shutil.copymode(target, draft)
            if target.read_bytes() != source.data:
                raise InputError(f"{source.name} changed while it was being read, so it was not fixed.")
            draft.replace(target)
    except OSError as error:
        raise InputError(f"{source.name} was not fixed: {error.strerror}.") from None
