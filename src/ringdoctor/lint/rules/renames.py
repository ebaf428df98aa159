"""What a file shows of the PyTorch that it runs with, which decides whether a variable may be renamed."""

import re

from ringdoctor.lint.rules.base import LaunchFile

_TORCH = r"(?i)(?<![a-z])(?:py)?torch[\s\"']?(?:[=<>~]=?|[-_/:@])?\s?v?([12])\.(\d{1,2})(?!\d)"
_NVIDIA_IMAGE = r"(?i)pytorch[-_:/+](?:19|2[0-3])\.\d\d"
_FIRST_WITH_NEW_NAMES = (2, 2)


def may_run_old_torch(file: LaunchFile) -> bool:
    """Tell whether the file, or the requirements beside it, name a PyTorch that lacks the new names."""
    requirements = file.facts.neighbour("requirements.txt")
    text = "\n".join([file.source.content, *file.facts.sourced, requirements.s if requirements else ""])
    releases = [(int(major), int(minor)) for major, minor in re.findall(_TORCH, text)]
    capped = re.search(r"torch\s?<\s?2(?:\.2(?:\.0)?)?(?![\d.])", text)
    return any(release < _FIRST_WITH_NEW_NAMES for release in releases) or bool(
        capped or re.search(_NVIDIA_IMAGE, text)
    )


def forwards_by_prefix(file: LaunchFile) -> bool:
    """Tell whether DeepSpeed's runner may start the job, which takes NCCL* to other hosts and TORCH* not."""
    return any(
        launch.tool == "deepspeed" or "deepspeed_hostfile" in launch.options for launch in file.facts.launches
    )
