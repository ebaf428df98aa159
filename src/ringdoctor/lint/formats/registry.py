"""Which format a file is in, and the reader of each. A reader is loaded when it is first needed."""

import re
from importlib import import_module

from ringdoctor.lint.facts import Context, Facts
from ringdoctor.lint.text.placed import Text

_TEMPLATE_SUFFIX = re.compile(r"(?:[.-](?:j2|jinja2?|tpl|tftpl|tmpl|template|in|example|sample|txt|erb))+$")
_NAMES = {
    "python": r".*\.py",
    "yaml": r".*\.(?:ya?ml|json)",
    "shell": r".*\.(?:sh|bash|zsh|slurm|slrm|sbatch|batch|sl|sb|sub|job|pbs|qsub|lsf)"
    r"|\.(?:bashrc|envrc|\w*profile)",
    "dockerfile": r"(?:.*[._-])?(?:docker|container)file(?:[._-].*)?",
    "conf": r".*nccl.*\.conf",
    "dotenv": r".*\.env|\.env\..*|\.deepspeed_env|env\.list",
}
_CONTENTS = {
    "dockerfile": r"\A(?:ARG .*\n)*FROM\s+\S+(?:\s+\S+){0,3}\s*$",
    "python": r"^(?:import [\w.]+(?: as \w+)?$|from [\w.]+ import |os\.environ\b)",
    "yaml": r"\A(?:---|\{\s*\"|(?:- )?[\w.-]+:(?:\s|$))",
}
_READERS = {
    "python": "formats.python",
    "yaml": "formats.manifests",
    "shell": "shell.interpreter",
    "dockerfile": "formats.dockerfile",
    "conf": "formats.envfiles",
    "dotenv": "formats.envfiles",
}


def by_name(name: str) -> str | None:
    plain = _TEMPLATE_SUFFIX.sub("", name.lower())
    return next((format for format, pattern in _NAMES.items() if re.fullmatch(pattern, plain)), None)


def by_first_line(content: str) -> str | None:
    if re.match(r"\s*#!.*python", content):
        return "python"
    return "shell" if re.match(r"\s*#(?:!.*\b(?:ba|z|da|k)?sh\b|SBATCH|PBS)", content) else None


def format_of(name: str, content: str) -> str:
    """Anything that shows no sign of another format is shell, which covers plain lists of assignments."""
    if format := by_first_line(content) or by_name(name):
        return format
    if name.lower().endswith(("makefile", ".mk")):
        return "shell"
    start = re.sub(r"(?m)^[ \t]*(?:#.*|\{[{%].*)?\n", "", content[:20_000]).lstrip()
    found = next((format for format, pattern in _CONTENTS.items() if re.search(pattern, start, re.M)), None)
    if found == "python" and re.search(r"<<-?\s*['\"]?[A-Z]+|python3? -c|\Aexport ", start):
        return "shell"
    return found or ("dotenv" if re.fullmatch(r"(?:\w+=[^\s$;]*\n)+", start.strip() + "\n") else "shell")


def read(
    format: str, text: Text, facts: Facts, context: Context | None = None, *, embedded: bool = False
) -> None:
    """`embedded` text is only thought to be in this format, so nothing is said if it does not parse."""
    before = len(facts.remarks)
    module = import_module(f"ringdoctor.lint.{_READERS[format]}")
    reader = module.read_conf if format == "conf" else module.read
    reader(text, facts, context or Context())
    if embedded:
        facts.remarks[before:] = [r for r in facts.remarks[before:] if not r.is_unparsed()]
