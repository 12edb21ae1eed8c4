"""Commands that work on source."""

from typing import Any

import click

from ortpatch.cli import options, output
from ortpatch.cli.options import Command, flag, repeated
from ortpatch.ort import query_cost

_FRONTEND = "A frontend version, in place of the pinned one."
_patches = click.option(
    "--patch", "patches", metavar="NAME", multiple=True, help="A patch, a series such as `fast`, or a file."
)


@click.command(cls=Command)
@click.argument("ref", type=options.REF)
@click.option("--source", metavar="URL|DIR", help="A repository to use in place of the remotes.")
@click.option("--out", type=options.FOLDER, help="Where to put it. [default: checkouts/REF]")
def checkout(**given: Any) -> None:
    """Make a clean, shallow clone at a tag, branch or commit.

    \b
    Example:
      ortpatch checkout v1.28.2
    """
    from ortpatch.api.patch import checkout

    clone = checkout(**given)
    if not output.as_json(clone):
        rows = {"Tree": clone.path, "Commit": clone.commit, "ORT": clone.ort_version}
        output.fields(rows | {"Frontend pin": clone.cudnn_frontend})


@click.command(cls=Command)
@click.argument("refs", metavar="[REF]...", nargs=-1, type=options.REF)
@options.source
@_patches
@flag("--check", "Only classify; write nothing.")
@click.option("--frontend", "version", type=options.VERSION, help=_FRONTEND)
@click.option("--out", type=options.FOLDER, help="Where the patched tree goes. [default: checkouts/REF]")
def patch(**given: Any) -> int:
    """Apply patches, or check whether they apply.

    The default is set-sm-version, on v1.28.2. A --source folder is patched in place, unless --out names a
    copy. A tree gets all of the patches or none.

    \b
    Examples:
      ortpatch patch --source ~/src/onnxruntime
      ortpatch patch v1.28.2 main --patch fast --check
    """
    from ortpatch.api.patch import patch
    from ortpatch.source.patchfile import FIX

    patched = patch(**given)
    if not output.as_json(patched):
        for tree in patched.results:
            output.say(tree.source)
            for item in tree.patches:
                output.say(f"  {item.name}: {item.status}" + (f" ({item.detail})" if item.detail else ""))
            if not given["check"]:
                output.say("\n".join(f"  Wrote {name}" for name in tree.changed) or "  Nothing was changed.")
        if any(item.name == FIX for tree in patched.results for item in tree.patches):
            output.say(f"{FIX} removes queries. {query_cost.in_words()}")
    if given["check"]:
        return int(any(tree.failed for tree in patched.results))
    return int(not all(tree.takes_all for tree in patched.results))


@click.command(cls=Command)
@click.argument("ref", required=False, type=options.REF)
@options.source
@_patches
@click.option("--frontend", type=options.VERSION, help=_FRONTEND)
@repeated("--arch", None, "A GPU architecture. [default: this GPU's, or the matrix file's]", options.ARCH)
@click.option("--cuda", type=options.CUDA, metavar="12|13", help="The CUDA. [default: your toolkit's, or 13]")
@click.option(
    "--profile", type=options.choice("full", "lean"), help="`lean` drops contrib and attention kernels."
)
@flag("--graft", "Compile only the provider, into the official wheel.")
@options.python
@repeated(
    "--dependency dependencies", "NAME=PATH", "An archive, which CMake patches, or a folder.", options.PAIR
)
@click.option("--jobs", type=click.IntRange(min=1), help="Compile jobs. [default: as memory allows]")
@flag("--check", "Configure, compile only the patched files, and make no wheel.")
@click.option("--out", type=options.FOLDER, help="Where to write it. [default: wheelhouse]")
def build(dependencies: tuple[tuple[str, str], ...], **given: Any) -> None:
    """Compile a CUDA wheel, and prove that it runs.

    REF is v1.28.2 unless --source is a folder or an archive. With no --patch the build is stock.

    \b
    Examples:
      ortpatch build v1.28.2 --patch set-sm-version --cuda 12
      ortpatch build main --patch my.patch --check
      ortpatch build --source debian-1.21.0 --frontend 1.24.0 --profile lean --graft --patch fast
    """
    from ortpatch.api.build import Delivery, build

    built = build(dependencies=dict(dependencies), **given)
    if output.as_json(built):
        return
    if isinstance(built, Delivery):
        output.fields({"Wheel": built.file, "SHA-256": built.sha256, "CUDA": built.cuda_major})
        output.say(built.query_cost)
        output.how_to_pin(built.file)
        return
    rows = {
        "Source": f"{built.source} (ORT {built.ort_version}, frontend {built.cudnn_frontend})",
        "Toolchain": [f"{name} {version}" for name, version in built.toolchain.items()],
        "Patches": [f"{patch.name}: {patch.status}" for patch in built.patches],
        "Compiled": "\n".join(built.compiled) or "none",
        "Not compiled": "\n".join(built.not_compiled),
        "Missing": "\n".join(built.missing),
    }
    output.fields(rows | {"Result": "The build can start. Nothing was linked or run."})
