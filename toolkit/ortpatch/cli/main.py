"""The `ortpatch` command: its subcommands, and errors turned into exit statuses."""

import io
import json
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from ortpatch.cli import binaries, measuring, sources, upkeep
from ortpatch.cli.options import OFFLINE, VERBOSE, Command
from ortpatch.errors import InputError, OrtpatchError, as_ours
from ortpatch.redact import redact
from ortpatch.version import __version__


@click.group(
    params=[OFFLINE, VERBOSE],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="ortpatch")
def ortpatch() -> None:
    """From "ORT got slow" to a proven, faster wheel.

    \b
    Start with:
      ortpatch doctor     what this host can do, and what to run next
      ortpatch matrix     see the regression and its repair, with no GPU

    Exit status: 0 all held; 1 an expectation or a patch failed; 2 bad input; 3 something needed was missing
    or broke. ORTPATCH_CACHE moves the cache.
    """


for module in (sources, binaries, measuring, upkeep):
    for command in vars(module).values():
        if isinstance(command, Command):
            ortpatch.add_command(command)


def run(arguments: Sequence[str]) -> int:
    """Runs a command in this process, and returns its exit status."""
    try:
        with as_ours():
            context = {"arguments": arguments}
            return int(ortpatch.main(list(arguments), "ortpatch", standalone_mode=False, obj=context) or 0)
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        click.echo(redact(usage.getvalue()), err=True, nl=False)
        return InputError.exit_status
    except click.Abort:
        click.echo("Interrupted. Run the same command to resume.", err=True)
        return 128 + signal.SIGINT
    except OrtpatchError as error:
        return _fail(error, arguments)


def _fail(error: OrtpatchError, arguments: Sequence[str]) -> int:
    click.echo(f"error: {error}", err=True)
    if "--json" in (arguments[: arguments.index("--")] if "--" in arguments else arguments):
        click.echo(json.dumps({"error": error.cause, "cure": error.cure, "exit_status": error.exit_status}))
    return error.exit_status


def main() -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup keeps its meaning.
            signal.signal(number, signal.default_int_handler)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    sys.exit(run(sys.argv[1:]))
