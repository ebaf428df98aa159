"""The entry point. Loads only the subcommand that was asked for, and turns every failure into a message."""

import gc
import os
import pkgutil
import sys
from importlib import import_module

import click

from ringdoctor import __version__
from ringdoctor.cli import commands, streams
from ringdoctor.model.errors import InputError, RingdoctorError
from ringdoctor.model.stamp import remember_command
from ringdoctor.model.text import printable

INTERRUPTED = 130
INTERNAL_ERROR = 70
_WITH_THE_JOBS_STATUS = {"run", "follow"}
_ONLY_READING = {"explain", "lint"}
"""These leave nothing to clean up, so they skip Python's own teardown, a twentieth of their time."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        known = self.list_commands(ctx)
        if args[0] not in known and not ctx.resilient_parsing:
            import difflib  # only a mistake needs it

            for near in difflib.get_close_matches(args[0], known, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="ringdoctor")
def app() -> None:
    """Find why a multi-node PyTorch job hangs or crawls, fix it, and prove the fix.

    Start with `ringdoctor check --hosts 'node[01-04]'`, or see it work with `ringdoctor demo`.
    """


def main() -> None:
    streams.prepare()
    remember_command(sys.argv[1:])
    status = _status()
    if why := streams.lost_output():
        is_the_jobs = not _WITH_THE_JOBS_STATUS.isdisjoint(sys.argv[1:2])
        status = _fail(f"cannot write to stdout: {why}", status if is_the_jobs else InputError.exit_status)
    if not _ONLY_READING.isdisjoint(sys.argv[1:2]):
        sys.stderr.flush()
        os._exit(status)
    gc.freeze()  # the collection at exit would take a tenth of a short command, and free nothing that matters
    sys.exit(status)


def _status() -> int:
    try:
        return int(app.main(prog_name="ringdoctor", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return _fail("interrupted", INTERRUPTED)
    except RingdoctorError as error:
        return _fail(str(error), error.exit_status)
    except Exception as error:
        if os.environ.get("RINGDOCTOR_DEBUG"):
            raise
        advice = "This is a bug in ringdoctor. Set RINGDOCTOR_DEBUG=1 to get the details for a report."
        return _fail(f"{type(error).__name__}: {error}\n{advice}", INTERNAL_ERROR)


def _fail(message: str, status: int) -> int:
    click.echo(f"ringdoctor: {printable(message)}", err=True)
    return status
