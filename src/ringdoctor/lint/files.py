"""Finding launch files, reading them, and replacing them."""

import os
import re
import stat
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ringdoctor.lint import registry
from ringdoctor.lint.facts import Facts
from ringdoctor.lint.limits import LARGEST_FILE, MOST_NEIGHBOURS, Refused, limit_tokens
from ringdoctor.lint.text.placed import MARKER, UNKNOWN, Text
from ringdoctor.lint.text.source import Source
from ringdoctor.model.errors import InputError
from ringdoctor.model.text import decode

STDIN = "-"
_DEEPEST_END = 6
_NOT_THE_USERS = {"node_modules", "site-packages", "dist-packages", "__pycache__"}
_RELEVANT = re.compile(
    r"(?i:NCC?LL?_|NCC_)|GLOO_|CUDA_LAUNCH|TORCH_(?:FR|DIST)|torchrun|torch\.distributed\.(?:run|launch)"
    r"|accelerate launch|deepspeed\s+-|#SBATCH|\bsrun\s|\bmpirun\s"
    r"|vllm\W+serve|vllm\.entrypoints|sglang\W+(?:launch_|serve)"
    r"|distributed_type:|\sslots?=|LeaderWorkerSet|PyTorchJob|MPIJob|\bdeepspeed\s+\S+\.py|NPROC_PER_NODE="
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


class Neighbours:
    """Reads the files that a launch file names, as long as they lie in its folder or in the one searched."""

    def __init__(self, source: Source, searched: str) -> None:
        folder, root = Path(source.name).parent.resolve(), Path(searched).resolve()
        self._folders = [folder, root] if root in folder.parents else [folder]
        self._knows_its_folder = "dirname" in source.content or "SLURM_SUBMIT_DIR" in source.content
        self.paths: list[str] = []
        """The files that `read` has read."""
        self._unlisted = 0

    def facts(self) -> Facts:
        """Return empty facts whose readers reach other files through these neighbours."""
        return Facts(neighbour=self.read, started=partial(self.read, is_listed=False))

    def read(self, written: str, *, is_listed: bool = True) -> Text | None:
        """Return the text of the file at a path as the script has it, or None if there is none to read."""
        if len(written) > 1000 or (len(self.paths) if is_listed else self._unlisted) >= MOST_NEIGHBOURS:
            return None
        for place in self._places(written):
            target = os.path.realpath(place)
            if os.path.isfile(target) and self._folders[-1] in Path(target).parents:
                try:
                    source = load(target)
                    limit_tokens(source.content)
                except Refused:
                    return None
                if is_listed:
                    self.paths.append(target)
                else:
                    self._unlisted += 1
                return source.text
        return None

    def _places(self, written: str) -> Iterator[Path]:
        """Yield where the file may lie: at its path, or else at that path's end with at least one folder.

        Scripts name their project's files from its root, by a variable or by its path on the cluster.
        """
        path = written.removeprefix(f"{UNKNOWN}/") if self._knows_its_folder else written
        if path and not MARKER.search(path):
            yield from (folder / path for folder in self._folders)
        *folders, name = MARKER.split(written)[-1].split("/")
        is_anchored = written.startswith("/") or bool(MARKER.search(written))
        folders = folders[is_anchored:][-_DEEPEST_END:]
        if folders[-1:] == [self._folders[0].name]:
            yield self._folders[0] / name
        for start in range(len(folders)) if is_anchored else ():
            yield from (Path(folder, *folders[start:], name) for folder in self._folders)


def replace(source: Source, data: bytes) -> None:
    """Replace the file atomically. A link stays a link, and the mode and, if allowed, the owner stay."""
    import shutil  # these two are slow to import, and only --fix needs them
    import tempfile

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
