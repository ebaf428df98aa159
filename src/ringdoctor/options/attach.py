"""The options of `attach`."""

import os
import re
from typing import Annotated, TypedDict

from ringdoctor.model.errors import InputError
from ringdoctor.model.snapshot import DEFAULT_TIMEOUT
from ringdoctor.options.check import require_timeout
from ringdoctor.options.declare import Option, between, declarations
from ringdoctor.options.launchers import AllocationOptions, LauncherOptions, PeerOptions, TargetOptions
from ringdoctor.options.report import IgnoreOptions

NOT_FOR_A_RUNNING_JOB = (
    *declarations(AllocationOptions),
    *declarations(PeerOptions),
    "nodes",
    "queue_timeout",
)
"""They ask for new nodes, or for processes that start with ringdoctor."""
NODE_FLAGS = [name for name in declarations(TargetOptions) if name not in NOT_FOR_A_RUNNING_JOB]


def _require_pattern(spelling: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{spelling} {pattern!r} is not a regular expression: {error}") from None


class LookOptions(TypedDict, total=False):
    """Says which job to examine, and for how long."""

    match: Annotated[
        str | None,
        Option(
            "Choose among jobs, by command line, rendezvous or SLURM id.", "REGEX", check=_require_pattern
        ),
    ]
    seconds: Annotated[
        float | None,
        Option(
            "How long to sample. Default: until a hang is clear, else 10.",
            "SECONDS",
            check=between(1, 86_400),
        ),
    ]
    timeout: Annotated[
        float,
        Option("How long a node may take to answer.", "SECONDS", DEFAULT_TIMEOUT, check=require_timeout),
    ]
    save: Annotated[
        str | os.PathLike[str] | None, Option("Write the samples, for `ringdoctor report`.", "FILE")
    ]


class AttachOptions(LauncherOptions, LookOptions, IgnoreOptions):
    """Lists the keywords of `attach`."""
