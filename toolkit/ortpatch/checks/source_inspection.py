"""What a source tree is, as far as reading it can tell."""

from ortpatch.checks.inspection import Inspection
from ortpatch.project import Project
from ortpatch.source import fix, frontend, origin, patchfile, pin, series
from ortpatch.source.trees import Tree
from ortpatch.support.errors import OrtpatchError


def inspect_source(project: Project, source: origin.Origin, label: str) -> Inspection:
    tree = source.tree()
    version = pin.frontend_version(tree)
    claimed = pin.claimed_frontend(tree)
    patches = _shipped_patches_in(tree)
    affected, why = _source_is_affected(project, tree)
    mislabelled = f"The pin's URL says frontend {claimed}, but its SHA-1 is that of {version}."
    return Inspection(
        target=label,
        kind="source",
        ort_version=origin.version(tree),
        ort_commit=source.commit,
        cudnn_frontend=version,
        affected=affected,
        patches=patches,
        discrepancies=[mislabelled] if claimed and claimed != version else [],
        notes=[f"{why}. This was read from the source; nothing was run.", *_about_attention(tree)],
    )


def _shipped_patches_in(tree: Tree) -> list[str]:
    present = []
    for patch in patchfile.shipped():
        if patch.target == patchfile.ORT:
            _, (outcome,) = series.classify(tree, origin.version(tree), [patch])
            if outcome.status == series.PRESENT:
                present.append(patch.name)
    return present


def _about_attention(tree: Tree) -> list[str]:
    if tree.read(fix.ATTENTION_FILE) is None:
        return []
    reading = fix.in_tree(tree, [fix.ATTENTION_FILE])
    note = f"As for attention, {reading.why}."
    if not reading.present:
        note += f" With a frontend that queries, see the patch {patchfile.ATTENTION_FIX}."
    return [note]


def _source_is_affected(project: Project, tree: Tree) -> tuple[bool | None, str]:
    """The answer, and what it was read from."""
    if patchfile.FRONTEND not in pin.read(tree):
        return False, f"{pin.DEPS} pins no cuDNN frontend"
    reading = fix.in_tree(tree)
    version = pin.frontend_version(tree)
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
    affected = None if reading.present is None else True
    return affected, f"Frontend {version} has the fault, and {reading.why}"
