"""The subcommands, and errors turned into exit statuses."""

import io
import json
from collections.abc import Sequence

import click

from ortpatch.cli import binaries, frontend, hotfix, measuring, output, sources, upkeep
from ortpatch.cli.options import OFFLINE, VERBOSE
from ortpatch.support.errors import InputError, OrtpatchError, as_ours
from ortpatch.support.redact import redact
from ortpatch.version import __version__

_GROUPS = {
    "Fixing your own ORT": [
        upkeep.doctor,
        measuring.record,
        measuring.bench,
        hotfix.hotfix,
        binaries.inspect,
        measuring.count,
        upkeep.cache,
    ],
    "Building and comparing ORT": [
        sources.checkout,
        sources.patch,
        sources.build,
        measuring.matrix,
        measuring.report,
        binaries.verify,
        binaries.stress,
        binaries.bisect,
        frontend.frontend,
    ],
}


class _Grouped(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """click's own method prints one list of commands, and cuts their summaries short."""
        for title, commands in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{one.name:<8}", one.get_short_help_str(200)) for one in commands])


@click.group(
    cls=_Grouped,
    commands=[command for commands in _GROUPS.values() for command in commands],
    params=[OFFLINE, VERBOSE],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit status: 0 all held; 1 a check failed; 2 bad input; 3 something needed was missing or broke.",
)
@click.version_option(__version__, prog_name="ortpatch")
def ortpatch() -> None:
    """Make ONNX Runtime (ORT) fast on a GPU when the shapes of its inputs change.

    Start with `ortpatch doctor`.
    """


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
