"""The options of `attach`."""

import os
from typing import Annotated, TypedDict

from ringdoctor.model.snapshot import DEFAULT_TIMEOUT
from ringdoctor.options.check import require_timeout
from ringdoctor.options.declare import Option, between, declarations, require_pattern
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


class LookOptions(TypedDict, total=False):
    """Says which job to examine, and for how long."""

    match: Annotated[
        str | None,
        Option("Choose among jobs, by command line, rendezvous or SLURM id.", "REGEX", check=require_pattern),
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
