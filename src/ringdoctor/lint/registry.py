"""The formats that lint reads: how each is recognised, and which function reads it.

To add a format, write its reader in `formats/` and give it an entry in `FORMATS`.
"""

import re
from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from ringdoctor.lint.facts import Context, Facts
from ringdoctor.lint.text.placed import Text

Reader = Callable[[Text, Facts, Context], None]


class Format(NamedTuple):
    """Says how to recognise one kind of launch file, and names its reader."""

    name: str
    reader: str
    """`module:function` under `ringdoctor.lint`. It is imported when first needed, as parsers load slowly."""
    file_names: str
    """Matches the whole name, in lower case and without a template's suffix. The first in `FORMATS` wins."""
    first_line: str | None = None
    """Matches the start of the file, and outranks its name."""
    contents: str | None = None
    """Is searched for in the code of a file whose name and first line say nothing."""
    contents_rank: int = 0
    """Of several formats whose `contents` match, the lowest wins."""


FORMATS = (
    Format(
        "python",
        reader="formats.python:read",
        file_names=r".*\.py",
        first_line=r"\s*#!.*python",
        contents=r"^(?:import [\w.]+(?: as \w+)?$|from [\w.]+ import |os\.environ\b)",
        contents_rank=1,
    ),
    Format(
        "yaml",
        reader="formats.manifests:read",
        file_names=r".*\.(?:ya?ml|json)",
        contents=r"\A(?:---|\{\s*\"|(?:- )?[\w.-]+:(?:\s|$))",
        contents_rank=2,
    ),
    Format(
        "shell",
        reader="shell.interpreter:read_file",
        file_names=r".*\.(?:sh|bash|zsh|slurm|slrm|sbatch|batch|sl|sb|sub|job|pbs|qsub|lsf)"
        r"|\.(?:bashrc|envrc|\w*profile)",
        first_line=r"\s*#(?:!.*\b(?:ba|z|da|k)?sh\b|SBATCH|PBS)",
    ),
    Format(
        "dockerfile",
        reader="formats.dockerfile:read",
        file_names=r"(?:.*[._-])?(?:docker|container)file(?:[._-].*)?",
        contents=r"\A(?:ARG .*\n)*FROM\s+\S+(?:\s+\S+){0,3}\s*$",
    ),
    Format("conf", reader="formats.envfiles:read_conf", file_names=r".*nccl.*\.conf"),
    Format(
        "dotenv", reader="formats.envfiles:read", file_names=r".*\.env|\.env\..*|\.deepspeed_env|env\.list"
    ),
    Format(
        "hostfile",
        reader="formats.hostfiles:read",
        file_names=r"(?:.*[._-])?(?:host|machine)_?file(?:[_-]?\w*)",
        contents=r"\A[\w.-]+[ \t]+slots?\b",
    ),
    Format(
        "accelerate", reader="formats.accelerate:read", file_names=r"(?!)"
    ),  # only where a command names it
)

_TEMPLATE_SUFFIX = re.compile(r"(?:[.-](?:j2|jinja2?|tpl|tftpl|tmpl|template|in|example|sample|txt|erb))+$")


def by_name(name: str) -> str | None:
    """Return the format that a file's name shows, if any."""
    plain = _TEMPLATE_SUFFIX.sub("", name.lower())
    return next((format.name for format in FORMATS if re.fullmatch(format.file_names, plain)), None)


def by_first_line(content: str) -> str | None:
    """Return the format that a `#!` line or a scheduler's directive shows, if any."""
    for format in FORMATS:
        if format.first_line and re.match(format.first_line, content):
            return format.name
    return None


def _by_contents(code: str) -> str | None:
    for format in sorted(FORMATS, key=lambda format: format.contents_rank):
        if format.contents and re.search(format.contents, code, re.MULTILINE):
            return format.name
    return None


def format_of(name: str, content: str) -> str:
    """Return a file's format. One that shows no sign of another is shell."""
    if format := by_first_line(content) or by_name(name):
        return format
    if name.lower().endswith(("makefile", ".mk")):
        return "shell"
    code = re.sub(r"(?m)^[ \t]*(?:#.*|\{[{%].*)?\n", "", content[:20_000]).lstrip()
    found = _by_contents(code)
    python_inside_shell = found == "python" and re.search(r"<<-?\s*['\"]?[A-Z]+|python3? -c|\Aexport ", code)
    if found and not python_inside_shell:
        return found
    only_assignments = not found and re.fullmatch(r"(?:\w+=[^\s$;]*\n)+", code.strip() + "\n")
    return "dotenv" if only_assignments else "shell"


@cache
def _reader(name: str) -> Reader:
    path = next(format.reader for format in FORMATS if format.name == name)
    reader: Reader = resolve_name(f"ringdoctor.lint.{path}")
    return reader


def read(
    format: str, text: Text, facts: Facts, context: Context | None = None, *, embedded: bool = False
) -> None:
    """Add to `facts` what the format's reader finds in `text`.

    `embedded` text is only thought to be in this format, so a failure to parse it is not recorded.
    """
    earlier_failure = facts.parse_failure
    _reader(format)(text, facts, context or Context())
    if embedded:
        facts.parse_failure = earlier_failure
