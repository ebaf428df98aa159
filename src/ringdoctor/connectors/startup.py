"""The shell script that puts a node into the job's environment and starts the agent there."""

import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from ringdoctor.agent.runtime import bundle

# A shell that nobody logged in to has neither function, and loading a whole profile would reset the PATH.
_SHELL_FUNCTIONS = {
    r"\b(module|ml)\b": """command -v module >/dev/null ||
  for f in /etc/profile.d/*modules.sh /etc/profile.d/*lmod.sh; do [ -r "$f" ] && . "$f"; done""",
    r"\bconda\s+activate\b": """for f in conda "$CONDA_EXE" ~/miniforge3/bin/conda ~/miniconda3/bin/conda \\
  ~/anaconda3/bin/conda /opt/conda/bin/conda; do
  command -v "$f" >/dev/null && eval "$("$f" shell.posix hook)" && break
done""",
}

# Nothing is sent before the agent is ready, so this read ends only when the controller has gone.
# Under some prefixes the shell leads no process group, and its descendants are ended one by one.
_RUN_SETUP = """exec 3<&0
(
  end() {{
    set -- "$1" $(cat /proc/"$1"/task/*/children)
    kill -9 "$1"; shift
    for child; do [ "$child" = "$guard" ] || end "$child"; done
  }}
  read -r guard _ </proc/self/stat
  read -r _ <&3
  kill -9 -- -$$ || end $$
) >/dev/null 2>&1 &
ringdoctor_guard=$!
trap 'kill $ringdoctor_guard 2>/dev/null' EXIT
ringdoctor_before=$(command -v python3)
{{
{functions}
eval {setup}
}} </dev/null 3<&- >&2 || {{ echo "--setup failed with status $?" >&2; exit 1; }}
set +eu
kill $ringdoctor_guard; wait $ringdoctor_guard 2>/dev/null; exec 3<&-
[ "$ringdoctor_before" = "$(command -v python3)" ] || ringdoctor_python=python3"""


@dataclass(frozen=True)
class Startup:
    """Says how to start the agent on a node: in the job's environment, Python and folder."""

    env: Mapping[str, str] = field(default_factory=dict)
    """Set after `setup`, so these win."""
    setup: str | None = None
    python: str | None = None
    directory: str | None = None
    """Where to start, on nodes that have it."""

    def script(self, address: str = "0", role: str = "agent") -> str:
        """For `sh`. `address` is a shell word that gives the agent's address on the channel."""
        lines = [f"ringdoctor_python={shlex.quote(sys.executable)}"]
        lines.append('[ -x "$ringdoctor_python" ] || ringdoctor_python=python3')
        lines.append("ringdoctor_python=${RINGDOCTOR_PYTHON:-$ringdoctor_python}")  # a Ray worker's own
        if self.directory:
            lines.append(f"cd {shlex.quote(self.directory)} 2>/dev/null")
        if self.setup:
            functions = [code for use, code in _SHELL_FUNCTIONS.items() if re.search(use, self.setup)]
            lines.append(_RUN_SETUP.format(functions="\n".join(functions), setup=shlex.quote(self.setup)))
        if self.python:
            home, slash, rest = self.python.partition("/")
            path = f"~/{shlex.quote(rest)}" if home == "~" and slash else shlex.quote(self.python)
            lines.append(f"ringdoctor_python={path}")
        lines += [f"export {name}={shlex.quote(value)}" for name, value in self.env.items()]
        _, *options, _, _ = bundle.command("", "")
        lines += [
            'command -v "$ringdoctor_python" >/dev/null ||',
            '  { echo "there is no $ringdoctor_python; name the interpreter with --python" >&2; exit 127; }',
            f'exec "$ringdoctor_python" {shlex.join(options)} {address} {role}',
        ]
        body = shlex.quote("\n".join(lines))
        # People write --setup for bash. Without one, any shell will do.
        shell = '"$(command -v bash || echo /bin/sh)"' if self.setup else "/bin/sh"
        return f"exec {shell} -c {body}\n"
