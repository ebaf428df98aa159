"""The run folder: every rank's output as it was written, the snapshot, the reports and the run's record."""

import contextlib
import fcntl
import json
import os
import re
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from ringdoctor.connectors import hosts
from ringdoctor.launch.plans import Place
from ringdoctor.model import attempts, recordings, storage
from ringdoctor.model.errors import InputError
from ringdoctor.model.findings import Report
from ringdoctor.model.job import Recording
from ringdoctor.model.snapshot import LONGEST_TIMEOUT
from ringdoctor.model.stamp import stamp_now
from ringdoctor.options.declare import require_pattern
from ringdoctor.options.job import LINK_TIMEOUT, LINK_TIMEOUTS

SCHEMA = 1
PARENT = "ringdoctor-runs"
RECORD, SNAPSHOT, REPORT, OUTPUT = "run.json", "snapshot.json", "report.json", "output.log"


class RunRecord(msgspec.Struct, kw_only=True):
    """Holds what `follow` and `stop` need to find a job again."""

    schema: int
    command: str
    places: list[Place]
    exec: bool = False
    detached: bool = False
    target: dict[str, Any] = {}
    timeout: float = 20.0
    grace: float = 60.0
    link_timeout: float = LINK_TIMEOUT
    stall_timeout: float | None = None
    kill_on_stall: bool = False
    progress: str | None = None
    max_restarts: int = 0
    status: int | None = None
    """The job's exit status, once it is known."""
    failed: bool = False


class _WayBack(msgspec.Struct):
    """The types in `RunRecord.target`."""

    hosts: list[str] | None = None
    via: str | list[str] | None = None
    setup: str | None = None
    python: str | None = None
    kubernetes: str | None = None
    namespace: str | None = None
    container: str | None = None
    context: str | None = None


def _checked(record: RunRecord) -> RunRecord:
    """Raises ValueError for values that no run writes."""
    way = msgspec.convert(record.target, _WayBack)
    if "\\u0000" in json.dumps(record.target).replace("\\\\", ""):
        raise ValueError("the way to the nodes holds a zero byte")
    if not record.places or not all(place.ranks for place in record.places):
        raise ValueError("it must list nodes, each with its ranks")
    if not 0 < record.timeout <= LONGEST_TIMEOUT:
        raise ValueError(f"{record.timeout} is not a timeout")
    if not LINK_TIMEOUTS[0] <= record.link_timeout <= LINK_TIMEOUTS[1]:
        raise ValueError(f"{record.link_timeout} is not a link timeout")
    if record.status is not None and not 0 <= record.status < 256:
        raise ValueError(f"{record.status} is not an exit status")
    require_pattern("its --progress", record.progress or "")
    if record.detached and record.status is None:
        _require_a_way(way, [place.node for place in record.places])
    return record


def _require_a_way(way: _WayBack, nodes: list[str]) -> None:
    """Without hosts, the job's only node is this machine."""
    if way.hosts is None and way.via is not None:
        raise ValueError("it has a `via` and no hosts")
    reached = set(hosts.expand(",".join(way.hosts or nodes[:1])))
    for node in nodes:
        if node not in reached:
            raise ValueError(f"the node {node!r} is not among its hosts")


class RunFolder:
    """Reads and writes the files of one run. `complain` gets the warning if one cannot be written."""

    def __init__(self, path: Path, complain: Callable[[str], None] = lambda text: None) -> None:
        self.path, self._complain = path, complain
        self._begun: set[Path] = set()
        self._failed = False

    @classmethod
    def create(cls, wanted: str | os.PathLike[str] | None, complain: Callable[[str], None]) -> "RunFolder":
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        path = Path(PARENT, name) if wanted is None else Path(wanted)
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise InputError(
                    f"the run folder {path} is not empty. Name a new one, so that nothing is lost."
                )
            if wanted is None:
                with contextlib.suppress(OSError):
                    (path.parent / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InputError(
                f"cannot make the run folder {path}: {error.strerror}. Name another with --run-dir."
            ) from None
        if not os.access(path, os.W_OK):
            raise InputError(f"cannot write in the run folder {path}. Name another with --run-dir.")
        return cls(path, complain)

    @classmethod
    def find(cls, given: str | os.PathLike[str] | None, complain: Callable[[str], None]) -> "RunFolder":
        """Without a name, this directory's newest detached run that may be running, else its newest."""
        if given is not None:
            return cls(Path(given), complain)
        newest = max(
            [*Path(PARENT).glob(f"*/{RECORD}"), *Path(PARENT).glob(f"*/{attempts.FILE}")],
            default=None,
            key=lambda path: (_is_detached_and_open(path), path.parent.name),
        )
        if newest is None:
            raise InputError(f"there is no run in ./{PARENT}. Name the run's folder.")
        return cls(newest.parent, complain)

    def of_node(self, node: str) -> Path:
        return self.path / re.sub(r"^\.|[^\w.@+-]", "_", node)

    def write(self, path: Path, data: bytes, *, anew: bool = False) -> None:
        """Adds to what this process has written there. A full disk must not end the job, so it only warns."""
        try:
            if path not in self._begun:
                path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab" if path in self._begun and not anew else "wb") as file:
                file.write(data)
            self._begun.add(path)
        except OSError as error:
            if not self._failed:
                self._complain(f"cannot write {path}: {error.strerror}. The run folder will be incomplete.")
            self._failed = True

    @property
    def complete(self) -> bool:
        return not self._failed

    def save_report(self, report: Report, name: str = REPORT) -> None:
        self.write(self.path / name, msgspec.json.format(msgspec.json.encode(report)) + b"\n", anew=True)

    def save_samples(self, recording: Recording, name: str) -> None:
        """Store the samples of a stall or a failure, with what the check knew of the job and its nodes."""
        check = self.load_report()
        recording.job, recording.nodes, recording.measured = check.job, check.nodes, stamp_now()
        content = storage.as_utf8(msgspec.to_builtins(recording, str_keys=True))
        self.write(self.path / f"{name}{recordings.SUFFIX}", msgspec.json.encode(content) + b"\n", anew=True)

    def load_report(self) -> Report:
        try:
            return msgspec.json.decode((self.path / REPORT).read_bytes(), type=Report)
        except (OSError, msgspec.DecodeError, ValueError, RecursionError):
            return Report(verdict="unknown")

    def save(self, record: RunRecord) -> bool:
        """Says whether it was saved. Only the user may read it, because --setup may hold a secret."""
        draft = self.path / f".{RECORD}"
        text = json.dumps(msgspec.to_builtins(record), indent=2)  # unlike msgspec, it keeps bytes of any kind
        with contextlib.suppress(OSError):
            draft.touch(0o600)
        self.write(draft, text.encode() + b"\n", anew=True)
        with contextlib.suppress(OSError, ValueError):  # half a record must not replace a whole one
            json.loads(draft.read_bytes())
            draft.replace(self.path / RECORD)
            return True
        return False

    def load(self) -> RunRecord:
        path = self.path / RECORD
        try:
            content = json.loads(path.read_bytes())
            if isinstance(content, dict) and content.get("schema", SCHEMA) != SCHEMA:
                raise InputError(f"{path} was written by a newer ringdoctor. Upgrade this one.")
            return _checked(msgspec.convert(content, RunRecord))
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{self.path} is not the folder of a run: {RECORD}: {error.strerror}") from None
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InputError(f"{path} is damaged: {error}") from None

    @contextlib.contextmanager
    def lock(self) -> Iterator[bool]:
        """Whether this is the only process that writes here."""
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context((self.path / ".lock").open("w"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                alone = True
            except OSError as error:  # some network disks have no locks, and a full one takes no file
                alone = not isinstance(error, BlockingIOError)
            yield alone


def _is_detached_and_open(path: Path) -> bool:
    try:
        record = RunFolder(path.parent).load()
    except InputError:
        return False
    return record.detached and record.status is None
