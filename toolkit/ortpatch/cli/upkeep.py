"""Commands about this host."""

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command


@click.command(cls=Command)
def doctor() -> None:
    """Say what this host can do, and what to run next.

    \b
    Example:
      ortpatch doctor
    """
    project = options.project()
    from ortpatch.api.doctor import diagnose

    found = diagnose(project)
    if not output.as_json(found):
        abilities = {"Compile": found.compile, "Null device": found.null_device, "GPU": found.gpu}
        rows = {name: f"{output.word(finding.ok)}: {finding.detail}" for name, finding in abilities.items()}
        cost = (
            f"{found.query_us:,.1f} \u00b5s, so 100 convolutions lose {found.query_us / 10:,.2f} "
            "ms on each new shape"
            if found.query_us
            else "not measured"
        )
        output.fields(rows | {"One query": cost, "Installed ORT": found.installed_detail, "Next": found.next})


@click.command(cls=Command)
@click.argument("action", type=click.Choice(["show", "prune"]), default="show")
@click.argument("kinds", metavar="[KIND]...", nargs=-1)
@click.option(
    "--older-than",
    type=click.FloatRange(min=0),
    metavar="DAYS",
    default=0,
    help="Prune only what has been unused this long.",
)
def cache(action: str, kinds: tuple[str, ...], older_than: float) -> None:
    """Show what takes the cache's space, or prune it.

    \b
    Examples:
      ortpatch cache
      ortpatch cache prune work unpacked --older-than 30
    """
    from ortpatch.cache import usage
    from ortpatch.cache.store import Store

    store = Store.open()
    freed = usage.prune(store, kinds, older_than) if action == "prune" else 0
    rows = [row for row in usage.usage(store) if action == "prune" or not kinds or row.kind in kinds]
    total = sum(row.bytes for row in rows)
    if not output.as_json({"path": str(store.root), "bytes": total, "freed_bytes": freed, "kinds": rows}):
        if rows:
            output.table(
                "Cache",
                ["Kind", "Holds", "Entries", "MB"],
                ((r.kind, r.holds, r.entries, f"{r.bytes >> 20:,}") for r in rows),
                2,
            )
        click.echo(
            f"Freed {freed >> 20:,} MB. " * (action == "prune") + f"{store.root} holds {total >> 20:,} MB."
        )
