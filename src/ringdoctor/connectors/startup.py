"""The shell script that puts a node into the job's environment and starts the agent there."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field

from ringdoctor.agent.runtime import bundle
from ringdoctor.connectors.setup_script import run_setup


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
            lines.append(run_setup(self.setup, self.env))
        if self.python:
            home, slash, rest = self.python.partition("/")
            path = f"~/{shlex.quote(rest)}" if home == "~" and slash else shlex.quote(self.python)
            lines.append(f"ringdoctor_python={path}")
        lines += [f"export {name}={shlex.quote(value)}" for name, value in self.env.items()]
        _, *options, _, _ = bundle.command("", "")
        lines += [
            'command -v "$ringdoctor_python" >/dev/null || {',
            """  [ -z "$ringdoctor_failures" ] || echo --setup failed with status \\
    $(printf %s "$ringdoctor_failures" | tr '\\036\\037*?' ' ') >&2""",
            '  echo "there is no $ringdoctor_python; name the interpreter with --python" >&2; exit 127; }',
            f'exec "$ringdoctor_python" {shlex.join(options)} {address} {role}',
        ]
        body = shlex.quote("\n".join(lines))
        # People write --setup for bash, and images such as NVIDIA's set their paths in the file that BASH_ENV
        # names, which only bash reads. Otherwise any shell will do.
        bash = "command -v bash" if self.setup else '[ -n "$BASH_ENV" ] && command -v bash'
        shell = f'"$({bash} || echo /bin/sh)"'
        return f"exec {shell} -c {body}\n"
