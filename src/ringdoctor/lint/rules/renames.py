"""What a file shows of the PyTorch that it runs with, which decides whether a variable may be renamed."""

import re

from ringdoctor.lint.rules.base import LaunchFile

_TORCH = r"(?i)(?<![a-z])(?:py)?torch[\s\"']?(?:[=<>~]=?|[-_/:@])?\s?v?([12])\.(\d{1,2})(?!\d)"
_NVIDIA_IMAGE = r"(?i)pytorch[-_:/+](?:19|2[0-3])\.\d\d"
_NEW_TORCH = (
    r"(?i)(?<![a-z])(?:py)?torch\s?(?:[=>~]=|[-/:@=])\s?v?2\.(?:[2-9]|1\d)(?!\d)"
    r"|pytorch[-_:/+](?!24\.01)2[4-9]\.\d\d"
)
_FIRST_WITH_NEW_NAMES = (2, 2)


def _with_requirements(file: LaunchFile) -> str:
    requirements = file.facts.neighbour("requirements.txt")
    return "\n".join([file.source.content, *file.facts.sourced, requirements.s if requirements else ""])


def surely_runs_new_torch(file: LaunchFile) -> bool:
    """Tell whether --torch-version, a pin, a lower bound, a module or an image gives PyTorch 2.2 or later."""
    code = re.sub(r"(?m)(?<!\S)#.*", "", _with_requirements(file))
    return file.versions.torch_is_given or bool(re.search(_NEW_TORCH, code))


def may_run_old_torch(file: LaunchFile) -> bool:
    """Tell whether the file, or the requirements beside it, name a PyTorch that lacks the new names."""
    text = _with_requirements(file)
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
