"""The finer wording of a message, for rules that tell two cases of one kind apart. See `details.tsv`."""

import re
from functools import cache

from ringdoctor.messages.kinds import Kind
from ringdoctor.messages.table import rows_of

RELEASE_WORDINGS = {
    Kind.NO_PLUGIN: {
        "NET/Plugin : No plugin found (": "2.16 or older",
        "NET/Plugin : No plugin found, ": "2.17 or 2.18",
        "NET/Plugin : dlerror=": "2.19 or 2.20",
        "NET/Plugin: No plugin found (": "2.21",
        "NET/Plugin: Could not find:": "2.22 or later",
    },
    Kind.BOOTSTRAP: {"Bootstrap : Using": "2.23 or older", "Bootstrap: Using": "2.24 or later"},
}
"""For a kind of message, how each run of NCCL's releases words it."""


def says(text: str, detail: str) -> bool:
    """Return whether a line has the detail of that name. Unlike messages, details heed case."""
    return re.search(_patterns()[detail], text) is not None


def releases_of(kind: Kind, text: str) -> str | None:
    """Return the run of NCCL's releases that words a message of this kind in this way."""
    return next((releases for wording, releases in RELEASE_WORDINGS[kind].items() if wording in text), None)


@cache
def _patterns() -> dict[str, str]:
    return {name: pattern for name, pattern, _example in rows_of("details.tsv")}
