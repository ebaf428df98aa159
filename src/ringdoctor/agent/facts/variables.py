"""Which variables matter to the job's communication, and NCCL's configuration files.

Nothing outside this allow-list leaves a node.
"""

from __future__ import annotations

import contextlib
import os
import pwd
import re
from typing import Any, Mapping

from ..gpu.vendors import VENDORS
from ..runtime import files

_TRAVELLING = re.compile(
    r"(NCCL|RCCL|GLOO|TORCH|PYTORCH|FI|OFI|UCX|IBV|RDMAV)_\w+|MASTER_(ADDR|PORT)", re.ASCII
)
_LOCAL = re.compile(
    r"CUDA_\w+|NVIDIA_VISIBLE_DEVICES|LD_LIBRARY_PATH|LD_PRELOAD|PET_LOCAL_ADDR|PET_RDZV_CONF"
    r"|(VLLM|SGLANG)_HOST_IP",
    re.ASCII,
)
_SECRET = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH|(?<![A-Z])(API)?KEY(?![A-Z])")


def travelling(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that a launch takes from the caller to the nodes."""
    return {name: value for name, value in environ.items() if _TRAVELLING.fullmatch(name)}


def recorded(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables that may leave a node. Of these, a snapshot keeps only the values that it needs."""
    return {
        name: _bare_url(value).encode(errors="replace").decode()
        for name, value in sorted(environ.items())
        if _allowed(name.strip().replace("export ", "", 1))  # NCCL's files keep these as part of a name
    }


def _bare_url(value: str) -> str:
    """Without a URL's login, query and fragment."""
    scheme, mark, rest = value.partition("://")
    place = re.split("[?#]", rest)[0]
    if "@" in rest[len(place) :]:  # a ? in the password, or an @ in the query: any part may be secret
        return scheme + mark
    return scheme + mark + place.rpartition("@")[2]


def _allowed(name: str) -> bool:
    chooses_gpus = any(name in vendor.visibility_variables for vendor in VENDORS)
    matters = chooses_gpus or _TRAVELLING.fullmatch(name) or _LOCAL.fullmatch(name)
    return bool(matters) and not _SECRET.search(name)


def config_files(environ: Mapping[str, str]) -> dict[str, Any]:
    """Every file that some NCCL version reads, by its role. The model knows which ones count."""
    paths = {"named": environ.get("NCCL_CONF_FILE"), "system": "/etc/nccl.conf"}
    if environ.get("HOME"):
        paths["home"] = os.path.join(environ["HOME"], ".nccl.conf")
    with contextlib.suppress(KeyError):  # containers often run under an id without an account
        paths["account"] = os.path.join(pwd.getpwuid(os.getuid()).pw_dir, ".nccl.conf")
    found = {}
    for role, path in paths.items():
        text = files.read(path) if path and os.path.isfile(path) else None
        if text is not None:
            found[role] = {"path": path, "variables": recorded(_assignments(text))}
    return found


def _assignments(text: str) -> dict[str, str]:
    """As NCCL reads them: nothing is trimmed or unquoted, and the first definition wins."""
    values: dict[str, str] = {}
    for line in text.split("\n"):
        name, equals, value = line.partition("=")
        if equals:
            values.setdefault(name, value)
    return values
