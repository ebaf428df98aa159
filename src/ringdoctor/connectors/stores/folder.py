"""A store in a shared folder. It needs only atomic renames: no locks, and no clocks that agree."""

import contextlib
import errno
import itertools
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ringdoctor.connectors.stores.base import LIFETIME, Unavailable
from ringdoctor.model.errors import InputError

_SPACE = re.compile(r"ringdoctor-\d+-[0-9a-f]{24}")
_PAYLOAD_FILE = re.compile(r"[0-9a-f]{12}-\d{12}")
_NAME = re.compile(r"\w[\w-]*")
_FINAL = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENAMETOOLONG)


class FolderStore:
    """Keeps a run's entries as files in a folder that every member sees."""

    hosted = False

    def __init__(self, path: str, space: str) -> None:
        if "\0" in path:
            raise InputError("the store's path holds a zero byte")
        self._root = Path(os.path.abspath(os.path.expanduser(path)))
        self._folder = self._root / space
        self._writer, self._numbers = secrets.token_hex(6), itertools.count()
        self._swept = False
        self._owner: int | None = None
        self.space = space
        self.label = f"file://{self._root}"
        self.advice = f"Every member must see the same folder at {self._root}."

    def put(self, key: str, value: bytes) -> None:
        with _translated():
            self._write(self._path(key), value)
            if not self._swept:
                self._swept = True
                with contextlib.suppress(OSError):
                    self._sweep((self._folder / key).stat().st_mtime)

    def get(self, key: str) -> bytes | None:
        with _translated():
            try:
                # An NFS client remembers for up to a minute what a name led to, until its folder is opened.
                os.close(os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY))
                return _read(self._path(key))
            except FileNotFoundError:
                return None

    def push(self, box: str, payload: bytes) -> None:
        with _translated():
            self._write(self._path(box) / f"{self._writer}-{next(self._numbers):012}", payload)

    def take(self, box: str) -> list[bytes]:
        with _translated():
            folder = self._path(box)
            # A listing can miss a file that appears while it runs, yet show a later one. The next has both.
            newest = {name[:12]: name for name in _payload_files(folder)}
            names = (
                [name for name in _payload_files(folder) if name <= newest.get(name[:12], "")]
                if newest
                else []
            )
            payloads = [_read(folder / name) for name in names]
        for name in names:
            with contextlib.suppress(OSError):
                (folder / name).unlink()
        return payloads

    def discard(self, box: str) -> None:
        with _translated():
            shutil.rmtree(self._path(box), ignore_errors=True)

    def close(self) -> None:
        """Nothing stays open."""

    def _path(self, name: str) -> Path:
        """The place of a key or a box, in a folder that is this user's alone."""
        if not _NAME.fullmatch(name):
            raise Unavailable(f"{name!a:.80} cannot name an entry", final=True)
        _make_private(self._folder)
        status = self._folder.lstat()
        if self._owner is None and stat.S_ISDIR(status.st_mode):
            # A file server may map users, so only a new file shows who this one is there.
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".") as file:
                self._owner = os.fstat(file.fileno()).st_uid
        if not self._is_own(status):
            raise Unavailable(f"{self.space} in it is a link, or belongs to another user", final=True)
        if status.st_mode & 0o077:
            _set_mode(self._folder, 0o700)
        return self._folder / name

    def _is_own(self, status: os.stat_result) -> bool:
        return stat.S_ISDIR(status.st_mode) and status.st_uid == self._owner

    def _write(self, path: Path, data: bytes) -> None:
        _make_private(path.parent)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
        with open(descriptor, "wb") as file:
            file.write(data)
        _set_mode(Path(draft), 0o600)
        os.replace(draft, path)

    def _sweep(self, now: float) -> None:
        """Removes what has expired, of any run. `now` is by the file server's clock."""
        for space in self._root.iterdir():
            with contextlib.suppress(OSError):
                if _SPACE.fullmatch(space.name) and self._is_own(space.lstat()):
                    idle = space.stat().st_mtime < now - LIFETIME
                    for entry in space.iterdir():
                        if entry.lstat().st_mtime < now - LIFETIME:
                            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
                    if idle:
                        space.rmdir()


def _make_private(folder: Path) -> None:
    """Makes the folder and its missing parents for this user alone. Those that exist stay as they are."""
    if not os.path.lexists(folder):
        _make_private(folder.parent)
        with contextlib.suppress(FileExistsError):
            folder.mkdir(0o700)
            _set_mode(folder, 0o700)


def _set_mode(path: Path, mode: int) -> None:
    with contextlib.suppress(OSError):  # on SMB and mounted buckets the mount's options decide
        path.chmod(mode)


def _read(path: Path) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        return file.read()


def _payload_files(folder: Path) -> list[str]:
    try:
        return sorted(filter(_PAYLOAD_FILE.fullmatch, os.listdir(folder)))
    except FileNotFoundError:
        return []


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(error.strerror or str(error), final=error.errno in _FINAL) from None
