"""A job's private folder on a node, through which its agent, its keeper and its ranks talk."""

from __future__ import annotations

import errno
import json
import os
import shutil
import sys
import tempfile
from typing import Any

from ..runtime import files

PACKAGE = "ringdoctor_job"
"""The agent's source is written to the spool under this name."""
CONTROL, PLAN, STOPPING, FILES, RANKS = "control", "plan.json", "stopping", "files", "ranks.json"
_RESERVE, _RESERVE_BYTES = "reserve", 256 << 10
"""A file that holds room for the plan and the like, in case the disk fills before they are written."""


def create(sources: dict[str, str], environ: dict[str, str]) -> tuple[str | None, dict[str, str]]:
    """Make a spool in the first temporary folder that takes it. Also returns why each before it did not."""
    refused: dict[str, str] = {}
    named = [environ[name] for name in ("TMPDIR", "TEMP", "TMP") if environ.get(name)]
    for parent in dict.fromkeys(map(os.path.abspath, [*named, "/tmp", "/var/tmp", "/dev/shm", "."])):
        spool = None
        try:
            spool = tempfile.mkdtemp(prefix="ringdoctor-job-", dir=parent)
            _furnish(spool, sources)
            return spool, refused
        except OSError as error:
            if spool:
                shutil.rmtree(spool, ignore_errors=True)
            if error.errno != errno.ENOENT:  # a $TMPDIR that only the controller has
                refused[parent] = error.strerror or str(error)
    return None, refused


def _furnish(spool: str, sources: dict[str, str]) -> None:
    os.mkfifo(os.path.join(spool, CONTROL))
    for folder in (PACKAGE, FILES):
        os.mkdir(os.path.join(spool, folder))
    for name, source in sources.items():
        path = os.path.join(spool, PACKAGE, f"{name}.py")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(source)
    with open(os.path.join(spool, _RESERVE), "wb") as reserve:
        reserve.write(os.urandom(_RESERVE_BYTES))  # some disks compress zeros away


def command(spool: str, module: str) -> list[str]:
    """Runs `main(spool)` of one of the agent's modules."""
    code = f"import sys; sys.path[0] = sys.argv[1]; from {PACKAGE}.{module} import main; main(sys.argv[1])"
    # -B: on a full disk Python leaves half a .pyc file, which the next process cannot import.
    return [sys.executable, "-S", "-B", "-c", code, spool]


def tell(spool: str, order: str | None, **details: Any) -> bool:
    """Send the keeper an order, or with None only look for it. False when it is gone."""
    try:
        pipe = os.open(os.path.join(spool, CONTROL), os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENXIO, errno.ENOENT):
            return False
        raise
    try:
        if order:
            os.set_blocking(pipe, True)
            os.write(pipe, json.dumps({"order": order, **details}).encode() + b"\n")
    finally:
        os.close(pipe)
    return True


def save(spool: str, name: str, content: Any) -> None:
    path = os.path.join(spool, name)
    try:
        _write(path, content)
    except OSError:
        reserve = os.path.join(spool, _RESERVE)
        needed = len(json.dumps(content)) + (32 << 10)
        os.truncate(reserve, max(0, os.path.getsize(reserve) - needed))
        _write(path, content)


def _write(path: str, content: Any) -> None:
    with open(f"{path}.new", "w") as file:
        json.dump(content, file)
    os.replace(f"{path}.new", path)


def load(spool: str, name: str) -> Any:
    return json.loads(files.read(os.path.join(spool, name), -1) or "{}")


def environment(base: dict[str, str], changes: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**base, **changes}.items() if value is not None}
