"""Commands that work on binaries."""

from pathlib import Path

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command


@click.command(cls=Command)
@click.argument("target", metavar="VERSION|WHEEL|ARCHIVE|DIR")
@options.python
@options.wheelhouse
def hotfix(target: str, python: str | None, out: Path) -> None:
    """Write a repaired copy of an ORT binary, with no compile.

    \b
    Examples:
      ortpatch hotfix 1.28.0 --out wheelhouse
      ortpatch hotfix onnxruntime-linux-x64-gpu_cuda13-1.28.0.tgz --out fixed
    """
    project = options.project()
    from ortpatch.builds import kinds, repairing
    from ortpatch.builds.project import binary_build

    result = repairing.repair_into(project, kinds.obtain(project, binary_build(target, python=python)), out)
    if not output.as_json(result):
        click.echo(result.message)
        click.echo(f"Wrote {result.output}" if result.output else "Nothing was written.")


@click.command(cls=Command)
@click.argument("target", required=False)
@options.python
def inspect(target: str | None, python: str | None) -> int:
    """Say what an ORT is, and whether it is affected.

    TARGET is a release number, a wheel, an archive, a folder or a source tree. The default is the installed
    ORT. The exit status is 1 if it claims something that is not so.

    \b
    Example:
      ortpatch inspect 1.28.0
    """
    project = options.project()
    from ortpatch.api import inspect

    found = inspect.inspect(project, target, python)
    if not output.as_json(found):
        evidence = (
            f" ({found.queries} queries on the null device, "
            f"for {found.convolutions} convolutions and {found.shape_changes} shape changes)"
        )
        rows: dict[str, object] = {
            "Target": found.target,
            "ORT": found.ort_version,
            "Commit": found.ort_commit,
        }
        rows["cuDNN frontend"] = found.cudnn_frontend
        if found.kind == "binary":
            rows |= {
                "CUDA": found.cuda_major,
                "Architectures": [f"sm_{arch}" for arch in found.architectures] or None,
            }
        rows |= {
            "Affected": output.word(found.affected) + evidence * (found.queries is not None),
            "Patches": found.patches,
        }
        extras = {"False claims": found.discrepancies, "Notes": found.notes}
        output.fields(rows | {name: "\n".join(lines) for name, lines in extras.items() if lines})
    return int(bool(found.discrepancies))


@click.command(cls=Command)
@click.argument("kind", type=click.Choice(["releases", "frontend"], case_sensitive=False))
@click.argument("good", type=options.VERSION)
@click.argument("bad", type=options.VERSION)
def bisect(kind: str, good: str, bad: str) -> None:
    """Find the first version whose count changes: a regression or its fix.

    \b
    Examples:
      ortpatch bisect releases 1.27.0 1.31.1
      ortpatch bisect frontend 1.12.0 1.24.0
    """
    project = options.project()
    from ortpatch.api import bisect

    found = bisect.bisect(project, kind, good, bad)
    if not output.as_json(found):
        output.table("Null device", ["Version", "Queries"], found.queries.items(), 1)
        rows: dict[str, object] = {f"Last like {good}": found.last_good, f"First like {bad}": found.first_bad}
        rows["The change is a"] = found.change
        output.fields(
            rows
            | ({"Or it is in one of these, which were skipped": found.undecided} if found.undecided else {})
        )
