"""A node's identity, limits and shared memory."""

from __future__ import annotations

import os
import re
import resource
import sys
import time
from typing import Any, Mapping

from ..runtime import files


def identity(environ: Mapping[str, str]) -> dict[str, Any]:
    system = os.uname()
    release = dict(re.findall(r'^(\w+)="?([^"\n]*)', files.read("/etc/os-release") or "", re.MULTILINE))
    namespace = "/proc/self/ns/net"
    return {
        "hostname": system.nodename,
        "boot_id": files.word("/proc/sys/kernel/random/boot_id"),
        "network_namespace": os.stat(namespace).st_ino if os.path.exists(namespace) else None,
        "kernel": system.release,
        "machine": system.machine,
        "distribution": release.get("ID"),
        "distribution_version": release.get("VERSION_ID"),
        "container": _container(environ),
        "kubernetes_node": _kubernetes_node(environ),
        "time": time.time(),
        "python": "{}.{}.{}".format(*sys.version_info),
        "python_path": sys.executable,
        "may_run_ranks": _some_process_has_a_rank(),
    }


def _kubernetes_node(environ: Mapping[str, str]) -> str | None:
    """A pod knows its machine only if its manifest passes `spec.nodeName` in."""
    names = (environ.get(name) for name in ("NODE_NAME", "K8S_NODE_NAME", "MY_NODE_NAME"))
    return next(filter(None, names), None) if "KUBERNETES_SERVICE_HOST" in environ else None


def _some_process_has_a_rank() -> bool:
    """A cheap sign that it is worth looking for running jobs. Every launcher sets one such variable."""
    environments = (
        files.read(f"/proc/{pid}/environ") or "" for pid in files.names("/proc") if pid.isdecimal()
    )
    return any("RANK=" in text for text in environments)


def _container(environ: Mapping[str, str]) -> str | None:
    signs = {
        "kubernetes": "KUBERNETES_SERVICE_HOST" in environ or os.path.isdir("/var/run/secrets/kubernetes.io"),
        "apptainer": os.path.isdir("/.singularity.d"),
        "enroot": "ENROOT_PID" in environ
        or "/enroot" in (files.read("/proc/self/mountinfo") or "").split("\n")[0],
        "docker": os.path.exists("/.dockerenv"),
        "podman": os.path.exists("/run/.containerenv"),
    }
    return next((name for name, present in signs.items() if present), None)


def limit(which: int) -> dict[str, int | None]:
    soft, hard = (None if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(which))
    return {"soft": soft, "hard": hard}


def locks_freely() -> bool:
    """Whether it has CAP_IPC_LOCK. One that is held only in a user namespace lifts no limit."""
    granted = re.search(r"^CapEff:\s*([0-9a-f]+)", files.read("/proc/self/status") or "", re.MULTILINE)
    outermost = (files.read("/proc/self/uid_map") or "0 0 4294967295").split() == ["0", "0", "4294967295"]
    return bool(granted and int(granted[1], 16) >> 14 & 1 and outermost)


def shared_memory() -> dict[str, Any]:
    if not os.path.isdir("/dev/shm"):
        return {"size": 0, "free": 0, "writable": False}
    usage = os.statvfs("/dev/shm")
    limited = usage.f_blocks > 0  # a tmpfs without a limit reports no blocks
    return {
        "size": usage.f_blocks * usage.f_frsize if limited else None,
        "free": usage.f_bavail * usage.f_frsize if limited else None,
        "writable": os.access("/dev/shm", os.W_OK),
    }


def temporary_folder(environ: Mapping[str, str]) -> dict[str, Any] | None:
    """The room in $TMPDIR, or else in /tmp. None where its file system is read-only or states no size."""
    path = next(filter(os.path.isdir, (environ.get("TMPDIR", ""), "/tmp")), None)
    usage = os.statvfs(path) if path else None
    if usage is None or not usage.f_blocks or usage.f_flag & os.ST_RDONLY:
        return None
    out_of_inodes = usage.f_files > 0 and usage.f_favail == 0
    return {"path": path, "free": usage.f_bavail * usage.f_frsize, "out_of_inodes": out_of_inodes}
