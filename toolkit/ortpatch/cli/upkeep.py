"""Commands about this host."""

from typing import Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command


@click.command(cls=Command)
@options.env
def doctor(**given: Any) -> None:
    """Say what this host can do, what is slow in its ORT, and what to run next.

    \b
    Example:
      ortpatch doctor --env .venv
    """
    from ortpatch.api.doctor import doctor

    found = doctor(**given)
    if not output.as_json(found):
        abilities = {"Compile": found.compile, "Null device": found.null_device, "GPU": found.gpu}
        rows = {name: f"{output.word(finding.ok)}: {finding.detail}" for name, finding in abilities.items()}
        cost = (
            f"{found.query_us:,.1f} \u00b5s, so 100 convolutions lose {found.query_us / 10:,.2f} "
            "ms on each new shape"
            if found.query_us
            else "not measured"
        )
        rows |= {"One query": cost, "Installed ORT": found.installed_detail}
        output.fields(rows | {"Conclusion": "\n".join(found.conclusion), "Next": found.next})


@click.command(cls=Command, reads_matrix=False)
@click.argument("action", type=click.Choice(["show", "prune"]), default="show")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@click.option(
    "--older-than",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    default=0,
    help="Prune only what has been unused this long.",
)
def cache(action: str, kinds: tuple[str, ...], older_than: float, **_: Any) -> None:
    """Show what takes the cache's space, or prune it.

    \b
    Examples:
      ortpatch cache
      ortpatch cache prune work unpacked --older-than 30
    """
    from ortpatch.api.cache import cache

    if action != "prune":
        options.unused("it goes with `cache prune`", "older_than")
    found = cache(action == "prune", kinds, older_than)
    if not output.as_json(found):
        if rows := [(row.kind, row.holds, row.entries, f"{row.bytes >> 20:,}") for row in found.kinds]:
            output.table("Cache", ["Kind", "Holds", "Entries", "MB"], rows, 2)
        freed = f"Freed {found.freed_bytes >> 20:,} MB. " * (action == "prune")
        output.say(f"{freed}{found.path} holds {found.bytes >> 20:,} MB.")
