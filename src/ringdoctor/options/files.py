"""The options of `explain` and `lint`, which read files and reach no node."""

import os
from typing import Annotated

from ringdoctor.options.declare import Option
from ringdoctor.options.report import IgnoreOptions


class ExplainOptions(IgnoreOptions, total=False):
    """Lists the keywords of `explain`."""

    baseline: Annotated[
        str | os.PathLike[str] | None,
        Option("The same training's log on one node, to compare speed with.", "LOG"),
    ]
    jobid: Annotated[
        int | str | None, Option("A SLURM job whose output, script and accounting to read.", "N")
    ]


class LintOptions(IgnoreOptions, total=False):
    """Lists the keywords of `lint`."""

    nccl_version: Annotated[str | None, Option("The job's NCCL. Default: the newest.", "X.Y")]
    torch_version: Annotated[str | None, Option("The job's PyTorch. Default: the newest.", "X.Y")]
    fix: Annotated[bool, Option("Make the safe rewrites, and report what remains.")]
    search: Annotated[bool, Option("Pass over named files that are not launch files, as in a folder.")]
