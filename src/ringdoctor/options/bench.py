"""The options of `bench`."""

import os
from collections.abc import Iterable
from typing import Annotated, TypedDict

from ringdoctor.model.bench import Options
from ringdoctor.model.errors import InputError
from ringdoctor.model.units import parse_size, size_text
from ringdoctor.options.check import SurveyOptions
from ringdoctor.options.declare import Check, Option, between

_USUAL = Options()
_LARGEST = 64 << 30


def _size_from(least: int) -> Check:
    def check(spelling: str, size: int | str) -> None:
        if not least <= parse_size(size) <= _LARGEST:
            raise InputError(f"{spelling} must be from {size_text(least)} to {size_text(_LARGEST)}")

    return check


class MeasureOptions(TypedDict, total=False):
    """Says what to measure. An option named like a field of `model.bench.Options` is stored there."""

    gpus: Annotated[bool, Option("Test each GPU by itself, in place of the network. It takes about 30 s.")]
    soak: Annotated[
        float | None,
        Option(
            "Then keep GPUs and links loaded for this long, and report what changes.",
            "SECONDS",
            check=between(1, 86_400),
        ),
    ]
    all_pairs: Annotated[bool, Option("Measure every pair, in N-1 rounds, to find single links.")]
    ops: Annotated[
        str | Iterable[str] | None,
        Option("Only these collectives: 'all-reduce,all-gather'. Default: all.", "LIST"),
    ]
    min_size: Annotated[
        int | str, Option("The smallest message.", "SIZE", size_text(_USUAL.min_size), check=_size_from(4))
    ]
    max_size: Annotated[
        int | str,
        Option("The largest message.", "SIZE", size_text(_USUAL.max_size), check=_size_from(1 << 20)),
    ]
    seconds: Annotated[
        float,
        Option(
            "The length of one measurement. More is steadier.", "SECONDS", _USUAL.seconds, between(0.1, 60)
        ),
    ]
    tune: Annotated[bool, Option("Search for faster settings. `--tuned` takes the saved result.")]
    tune_seconds: Annotated[
        float | None,
        Option(f"Tune for this long. Default: {_USUAL.tune_seconds:g}.", "SECONDS", check=between(1, 86_400)),
    ]
    compare: Annotated[
        str | os.PathLike[str] | None, Option("Show what changed since that saved run.", "SNAPSHOT")
    ]


class BenchOptions(SurveyOptions, MeasureOptions):
    """Lists the keywords of `bench`."""
