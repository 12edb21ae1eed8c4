"""The subcommands, and errors turned into exit statuses."""

import io
import json
from collections.abc import Sequence

import click

from ortpatch.cli import binaries, measuring, output, sources, upkeep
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
    try:
        with as_ours():
            context = {"arguments": arguments}
            return int(ortpatch.main(list(arguments), "ortpatch", standalone_mode=False, obj=context) or 0)
    except click.ClickException as error:
        usage = io.StringIO()
        error.show(usage)
        output.say(redact(usage.getvalue()), err=True, nl=False)
        return InputError.exit_status
    except click.Abort:
        raise KeyboardInterrupt from None
    except OrtpatchError as error:
        return _fail(error, arguments)


def _fail(error: OrtpatchError, arguments: Sequence[str]) -> int:
    output.say(f"error: {error}", err=True)
    if "--json" in (arguments[: arguments.index("--")] if "--" in arguments else arguments):
        output.say(json.dumps({"error": error.cause, "cure": error.cure, "exit_status": error.exit_status}))
    return error.exit_status
