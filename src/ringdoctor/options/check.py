"""The options that say what a check tests."""

import os
from collections.abc import Mapping
from typing import Annotated, TypedDict

from ringdoctor.model.errors import InputError
from ringdoctor.model.snapshot import DEFAULT_TIMEOUT, LONGEST_TIMEOUT, Collective, Request
from ringdoctor.options.declare import Option, above_zero, part
from ringdoctor.options.launchers import EnvOptions, LauncherOptions, TargetOptions
from ringdoctor.options.report import IgnoreOptions
from ringdoctor.options.tuned import load_tuned


def require_timeout(spelling: str, seconds: float) -> None:
    if not 0 < seconds <= LONGEST_TIMEOUT:
        raise InputError(f"{spelling} must be above 0 and at most {LONGEST_TIMEOUT:,} seconds, not {seconds}")


def _require_port(spelling: str, port: int) -> None:
    if not 0 < port < 65536:
        raise InputError(f"the master port must be a number from 1 to 65535, not {port!r}")


def _require_bare(spelling: str, address: str) -> None:
    has_port = address.count(":") == 1
    is_one_word = address and address.isprintable() and not any(sign in address for sign in " /[")
    if has_port or not is_one_word:
        raise InputError(
            f"the master address {address!r} must be a bare name or address. The port goes in --master-port."
        )


class ProbeOptions(TypedDict, total=False):
    """Says what to test, from outside a job or inside it."""

    master_addr: Annotated[
        str | None, Option("A rendezvous to test. Default: one that works.", "ADDRESS", check=_require_bare)
    ]
    master_port: Annotated[int | None, Option("The port of that rendezvous.", "PORT", check=_require_port)]
    master_from_env: Annotated[
        bool | None,
        Option(
            "Test the rendezvous that MASTER_ADDR and MASTER_PORT name. Default: only from outside a job.",
            flag=False,
        ),
    ]
    collective: Annotated[
        Collective,
        Option(
            "How to verify. auto: libnccl with GPUs, else torch on Gloo, else probes alone.", default="auto"
        ),
    ]
    ranks_per_node: Annotated[
        int | None,
        Option("How many ranks the job has on a node. Default: one per GPU.", check=above_zero, flag=False),
    ]
    require_rdma: Annotated[bool, Option("Make falling back to TCP an error.")]
    tuned: Annotated[
        str | os.PathLike[str] | None,
        Option("Add the settings that `bench --tune --save` found.", "SNAPSHOT"),
    ]


class RequestOptions(ProbeOptions, total=False):
    """Says what to test from outside a job. An option named like a field of `Request` fills that field."""

    timeout: Annotated[
        float,
        Option("How long a node may take to answer.", "SECONDS", DEFAULT_TIMEOUT, check=require_timeout),
    ]


class ClusterOptions(TargetOptions, RequestOptions):
    """Joins the options that `check`, `env`, `bench` and `run` share."""


class SaveOptions(TypedDict, total=False):
    """Keeps what was measured."""

    save: Annotated[
        str | os.PathLike[str] | None, Option("Write the snapshot, for `ringdoctor report`.", "FILE")
    ]


class ExpectOptions(TypedDict, total=False):
    """Compares the nodes with an earlier check."""

    expect: Annotated[
        str | os.PathLike[str] | None,
        Option(
            "Report hardware that was lost since this snapshot. One node can stand for its kind.", "SNAPSHOT"
        ),
    ]


class SurveyOptions(LauncherOptions, RequestOptions, SaveOptions, IgnoreOptions):
    """Lists the keywords that `check` and `bench` share."""


class CheckOptions(SurveyOptions, ExpectOptions):
    """Lists the keywords of `check`."""


def request_of(options: Mapping[str, object]) -> Request:
    """Return the request that these options make, and pass over those that are about something else."""
    asked = part(RequestOptions, options)
    fields: dict[str, object] = {
        name: value
        for name, value in asked.items()
        if name in Request.__struct_fields__ and value is not None
    }
    if options.get("local"):  # the job's master is another machine
        fields.setdefault("master_from_env", False)
    if asked["tuned"] is not None:
        fields["tuned"] = load_tuned(asked["tuned"], part(EnvOptions, options)["env"] or {})
    return Request(**fields)  # type: ignore[arg-type]
