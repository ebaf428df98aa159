"""The options of the calls that a job's own processes make."""

from typing import Annotated

from ringdoctor.options.check import ProbeOptions, SaveOptions, require_timeout
from ringdoctor.options.declare import Option
from ringdoctor.options.launchers import EnvOptions
from ringdoctor.options.report import IgnoreOptions


class MemberOptions(EnvOptions, ProbeOptions, SaveOptions, IgnoreOptions, total=False):
    """Lists the keywords of `join`."""

    force: Annotated[
        bool, Option("Go on in spite of errors that no setting fixes, or on a slower network.", flag=False)
    ]
    strict: Annotated[bool, Option("Raise on a warning too, and on a fix that costs speed.", flag=False)]
    check_timeout: Annotated[
        float | None,
        Option(
            "How long a member, the store or a step of the check may be silent. Default: at most 20 s.",
            check=require_timeout,
            flag=False,
        ),
    ]


class ProcessGroupOptions(MemberOptions, total=False):
    """Lists the keywords of `init_process_group`: `join`'s, and those that go on to torch."""

    group_name: Annotated[str | None, Option("As for torch.", flag=False)]
    pg_options: Annotated[object, Option("As for torch.", flag=False)]
    device_id: Annotated[object, Option("This rank's GPU. Default: that of its local rank.", flag=False)]
