"""`inspect`: what a binary, a source tree or the installed ORT is."""

from pathlib import Path
from typing import Literal

from ortpatch.api.arguments import checked
from ortpatch.builds import kinds
from ortpatch.builds.inspection import Inspection, inspect_binary
from ortpatch.builds.project import Place, Project, opened
from ortpatch.errors import CheckFailedError, InputError, OrtpatchError
from ortpatch.fetch import archives
from ortpatch.host import environments
from ortpatch.records import Tree
from ortpatch.source import fix, frontend, origin, patchfile, pin, series
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import packagings


@checked
def inspect(
    target: Place | None = None,
    *,
    env: Place | None = None,
    expect: Literal["clean", "fast", "fastest"] | None = None,
    python: str | None = None,
    file: Place | None = None,
    offline: bool = False,
) -> Inspection:
    """Says what a release, a binary or a source tree is. The default is the installed ORT."""
    if env and (target or python):
        raise InputError(f"{target or '--python'} and --env were both given.", "Give one of them.")
    if expect and not target:  # No other environment's ORT may pass for this one's.
        env = env or environments.activated()
    with opened(file, offline) as project:
        try:
            found = _inspect(project, kinds.locate(project, target, env, python), target)
        except OrtpatchError as error:
            if not expect or target:
                raise
            raise CheckFailedError(f"A {expect} ORT was expected. {error.cause}", error.cure) from None
    return found.held_to(expect) if expect else found


def _inspect(project: Project, path: Path, target: Place | None) -> Inspection:
    label = str(target or path)
    if (path / pin.DEPS).is_file() or _is_source_archive(path):
        return inspect_source(project, origin.locate(project.locations, None, str(path)), label)
    return inspect_binary(project, binaries.open_binary(project.store, path), label)


def inspect_source(project: Project, source: origin.Origin, label: str) -> Inspection:
    tree = source.tree()
    version, claimed = pin.frontend_version(tree), pin.claimed_frontend(tree)
    shipped = [p for p in patchfile.shipped() if p.target == patchfile.ORT]
    statuses = {p.name: series.classify(tree, origin.version(tree), [p])[1][0].status for p in shipped}
    affected, why = _source_is_affected(project, tree)
    mislabelled = f"The pin's URL says frontend {claimed}, but its SHA-1 is that of {version}."
    return Inspection(
        target=label,
        kind="source",
        ort_version=origin.version(tree),
        ort_commit=source.commit,
        cudnn_frontend=version,
        affected=affected,
        patches=[name for name, status in statuses.items() if status == series.PRESENT],
        discrepancies=[mislabelled] if claimed and claimed != version else [],
        notes=[f"{why}. This was read from the source; nothing was run.", *_about_attention(tree)],
    )


def _about_attention(tree: Tree) -> list[str]:
    if tree.read(fix.ATTENTION_FILE) is None:
        return []
    reading = fix.in_tree(tree, [fix.ATTENTION_FILE])
    cure = f" With a frontend that queries, see the patch {patchfile.ATTENTION_FIX}."
    return [f"As for attention, {reading.why}." + cure * (not reading.present)]


def _source_is_affected(project: Project, tree: Tree) -> tuple[bool | None, str]:
    """The answer, and what it was read from."""
    if patchfile.FRONTEND not in pin.read(tree):
        return False, f"{pin.DEPS} pins no cuDNN frontend"
    reading, version = fix.in_tree(tree), pin.frontend_version(tree)
    if reading.present:
        return False, f"Each graph of a convolution is given {fix.CALL} as it is made"
    if not version:
        return None, "The pin names no frontend version"
    try:
        queries = frontend.queries_for_every_graph(frontend.headers(project.index, version))
    except OrtpatchError as error:
        return None, error.cause.rstrip(".")
    if not queries:
        return False, f"The headers of frontend {version} do not query for each convolution"
    return None if reading.present is None else True, f"Frontend {version} has the fault, and {reading.why}"


def _is_source_archive(path: Path) -> bool:
    if not path.is_file() or path.suffix == ".whl":
        return False
    packagings.require_archive(path)
    return archives.holds(path, pin.DEPS)
