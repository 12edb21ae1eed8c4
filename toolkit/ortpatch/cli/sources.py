"""Commands that work on source."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ortpatch.cli import options, output
from ortpatch.cli.options import Command
from ortpatch.errors import overall_status

if TYPE_CHECKING:
    from ortpatch.builds.from_source import Check


@click.command(cls=Command)
@click.argument("ref", type=options.REF)
@click.option("--source", metavar="URL|DIR", help="A repository to use in place of the remotes.")
@click.option("--out", type=options.FOLDER, help="Where to put it. [default: checkouts/REF]")
def checkout(ref: str, source: str | None, out: Path | None) -> None:
    """Make a clean, shallow clone at a tag, branch or commit.

    \b
    Example:
      ortpatch checkout v1.28.2
    """
    project = options.project()
    from ortpatch.api import patch

    made = patch.check_out(project, ref, options.local(source), out)
    if not output.as_json(made):
        output.fields(
            {
                "Tree": made.path,
                "Commit": made.commit,
                "ORT": made.ort_version,
                "Frontend pin": made.cudnn_frontend,
            }
        )


@click.command(cls=Command)
@click.argument("refs", metavar="[REF]...", nargs=-1, type=options.REF)
@options.source
@options.patches
@click.option("--check", is_flag=True, help="Only classify; write nothing.")
@options.frontend
@click.option("--out", type=options.FOLDER, help="Where REF is checked out. [default: checkouts/REF]")
def patch(
    refs: tuple[str, ...],
    source: str | None,
    patches: tuple[str, ...],
    check: bool,
    frontend: str | None,
    out: Path | None,
) -> int:
    """Apply patches, or check whether they apply.

    The default is set-sm-version, on v1.28.2. A --source folder is patched in place, wholly or not at all.

    \b
    Examples:
      ortpatch patch --source ~/src/onnxruntime
      ortpatch patch v1.28.2 main --patch fast --check
    """
    if frontend and not check:
        raise click.UsageError("--frontend goes with --check. To move the pin, use `build --frontend`.")
    project = options.project()
    from ortpatch.api import patch

    names, source = options.patch_names(patches), options.local(source)
    found = [
        patch.check(project, ref, source, names, frontend)
        if check
        else patch.apply(project, ref, source, names, out)
        for ref in refs or (None,)
    ]
    if not output.as_json({"schema": 1, "results": found}):
        for tree in found:
            click.echo(tree.source)
            for item in tree.patches:
                click.echo(f"  {item.name}: {item.status}" + (f" ({item.detail})" if item.detail else ""))
            if not check:
                click.echo("\n".join(f"  Wrote {name}" for name in tree.changed) or "  Nothing was changed.")
    return int(any(tree.failed for tree in found))


@click.command(cls=Command)
@click.argument("ref", required=False, type=options.REF)
@options.source
@options.patches
@options.frontend
@click.option(
    "--arch",
    type=options.ARCH,
    multiple=True,
    help="A GPU architecture. [default: this GPU's, or the matrix file's]",
)
@click.option(
    "--profile",
    type=click.Choice(["full", "lean"], case_sensitive=False),
    help="`lean` drops contrib and attention kernels.",
)
@click.option("--graft", is_flag=True, help="Compile only the provider, into the official wheel.")
@options.python
@click.option(
    "--dependency",
    type=options.PAIR,
    metavar="NAME=PATH",
    multiple=True,
    help="Supply a dependency as an archive, which CMake patches, or as a folder.",
)
@click.option("--jobs", type=click.IntRange(min=1), help="Compile jobs. [default: as memory allows]")
@click.option("--check", is_flag=True, help="Configure, compile only the patched files, and make no wheel.")
@options.wheelhouse
def build(
    out: Path, dependency: tuple[tuple[str, str], ...], jobs: int | None, check: bool, **settings: Any
) -> None:
    """Compile a CUDA wheel, and prove that it runs.

    REF is v1.28.2 unless --source is a folder or an archive. With no --patch the build is stock.

    \b
    Examples:
      ortpatch build v1.28.2 --patch set-sm-version
      ortpatch build main --patch my.patch --check
      ortpatch build --source debian-1.21.0 --frontend 1.24.0 --profile lean --graft --patch fast
    """
    if check and click.get_current_context().get_parameter_source("out") is not ParameterSource.DEFAULT:
        raise click.UsageError("--check makes no wheel. Leave out --out.")
    project = options.project().with_overrides(dict(dependency), jobs)
    from ortpatch.builds import kinds
    from ortpatch.builds.from_source import Compilation
    from ortpatch.builds.project import source_build

    settings |= {
        "source": options.local(settings["source"]),
        "patches": options.patch_names(settings["patches"]),
    }
    if check:
        _show_check(Compilation.plan(project, source_build(**settings)).check())
        return
    made = kinds.deliver(project, kinds.obtain(project, source_build(**settings)), out)
    if not output.as_json(made):
        output.fields({"Wheel": made.file, "SHA-256": made.sha256})


def _show_check(found: "Check") -> None:
    if not output.as_json(found):
        rows = {
            "Source": f"{found.source} (ORT {found.ort_version}, frontend {found.cudnn_frontend})",
            "Toolchain": [f"{name} {version}" for name, version in found.toolchain.items()],
            "Patches": [f"{patch.name}: {patch.status}" for patch in found.patches],
            "Compiled": "\n".join(found.compiled) or "none",
            "Not compiled": "\n".join(found.not_compiled),
            "Missing": "\n".join(found.missing),
            "Result": "The build can start. Nothing was linked or run.",
        }
        output.fields({name: value for name, value in rows.items() if value != ""})


@click.command(cls=Command)
@click.argument("versions", metavar="VERSION...", nargs=-1, required=True, type=options.VERSION)
@click.option("--patch", "patches", metavar="NAME", multiple=True, help="A patch to the frontend.")
@options.device
def frontend(versions: tuple[str, ...], patches: tuple[str, ...], device: str) -> int:
    """Screen cuDNN frontend versions without building ORT.

    \b
    Example:
      ortpatch frontend 1.12.0 1.24.0 1.32.0
    """
    project = options.project()
    from ortpatch.api import frontend
    from ortpatch.measure import devices, frontend_probe

    chosen = devices.choose(device, project.index)
    found = frontend.screen_versions(project, chosen, versions, options.patch_names(patches))
    if not output.as_json({"schema": 1, "results": found}):
        columns = [
            "Frontend",
            "Status",
            "Queries",
            "With set_sm_version",
            "ms a graph",
            "With set_sm_version",
        ]
        rows = [
            (
                s.version,
                s.status,
                s.queries,
                s.queries_with_sm_version,
                s.graph_ms,
                s.graph_ms_with_sm_version,
            )
            for s in found
        ]
        shown = 4 if chosen.name == "null" else 6
        output.table(
            f"{frontend_probe.GRAPHS} graphs on the {chosen.name} device",
            columns[:shown],
            [row[:shown] for row in rows],
            2,
        )
        for failed in (item for item in found if item.message):
            click.echo(f"{failed.version}: {failed.message}")
    return overall_status({"ok": 0, "conflicts": 1}.get(item.status, 3) for item in found)
