"""The commands of `--setup` that failed, as the shell that started the agent noted them."""

from __future__ import annotations

from typing import Any, Mapping

VARIABLE = "RINGDOCTOR_SETUP_FAILURES"
_RECORD_END, _FIELD_END = "\x1e", "\x1f"


def failures(environ: Mapping[str, str]) -> list[dict[str, Any]]:
    """Returns each failed command with its exit status and what it printed."""
    records = (record.split(_FIELD_END, 2) for record in environ.get(VARIABLE, "").split(_RECORD_END))
    return [
        {"status": int(fields[0]), "command": fields[1], "said": fields[2].strip()}
        for fields in records
        if len(fields) == 3 and fields[0].isdecimal()
    ]
