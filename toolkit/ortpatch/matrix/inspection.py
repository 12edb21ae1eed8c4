"""The truth about a binary or a source tree, read or measured, and checked against what it claims."""

import shutil
import sys
from pathlib import Path

from ortpatch.bench import checks
from ortpatch.core import archives, process
from ortpatch.core.errors import InputError, OrtpatchError, UnavailableError
from ortpatch.core.records import Binary, Provenance, Record, Tree
from ortpatch.matrix import builds
from ortpatch.matrix.project import Project, binary_build
from ortpatch.source import fix, frontend, origin, patchfile, pin, series
from ortpatch.source.patchfile import FIX
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import hotfix, provenance

_FIND_ORT = "import importlib.util as u; s = u.find_spec('onnxruntime'); print(s and s.origin or '')"


class Inspection(Record):
    """None means unknown."""

    target: str
    kind: str
    ort_version: str | None = None
    ort_commit: str | None = None
    cudnn_frontend: str | None = None
    cuda_major: int | None = None
    architectures: list[int] = []
    affected: bool | None = None
    patches: list[str] = []
    queries: int | None = None  # On the null device, over `shape_changes` runs of `convolutions` nodes.
    shape_changes: int | None = None
    convolutions: int | None = None
    provenance: Provenance | None = None
    discrepancies: list[str] = []
    notes: list[str] = []


def inspect(project: Project, target: str | None, python: str | None = None) -> Inspection:
    path = builds.obtain(project, binary_build(target, python=python)) if target else installed_ort()
    label = target or str(path)
    if (path / pin.DEPS).is_file() or _is_source_archive(path):
        return inspect_source(
            project, origin.locate(project.locations, project.matrix, None, str(path)), label
        )
    return inspect_binary(project, binaries.open_binary(project.store, path), label)


def installed_ort() -> Path:
    """The package of the active Python, or else of ortpatch's own."""
    for python in filter(None, (shutil.which("python3"), sys.executable)):
        found = process.run([python, "-c", _FIND_ORT], cwd=Path("/"))
        if found.returncode == 0 and found.stdout.strip().endswith("__init__.py"):
            return Path(found.stdout.splitlines()[-1]).parent
    raise UnavailableError(
        "No onnxruntime is installed here.", "Name a target, for example: ortpatch inspect 1.28.0"
    )


def inspect_binary(project: Project, binary: Binary, label: str) -> Inspection:
    claims, notes = provenance.read(binary), []
    behaviour = version = None
    try:
        behaviour = checks.behaviour(project.index, binary)
        version = checks.frontend_version(project.index, binary)
    except InputError:
        raise
    except OrtpatchError as error:
        notes.append(str(error))
    patches = [patch.name for patch in claims.patches] if claims else []
    if hotfix.is_repaired(binary) and hotfix.NAME not in patches:
        patches.append(hotfix.NAME)
    found = Inspection(
        target=label,
        kind="binary",
        ort_version=binaries.ort_version(binary),
        ort_commit=binaries.ort_commit(binary) or (claims.ort_commit if claims else None),
        cudnn_frontend=version,
        cuda_major=binary.cuda_major,
        architectures=binaries.architectures(binary.provider),
        affected=behaviour.queries > 0 if behaviour else None,
        patches=patches,
        provenance=claims,
        notes=notes,
        **(behaviour.model_dump(exclude={"plans"}) if behaviour else {}),
    )
    return found.model_copy(update={"discrepancies": _discrepancies(binary, found, claims) if claims else []})


def _discrepancies(binary: Binary, found: Inspection, claims: Provenance) -> list[str]:
    wrong = []
    if claims.provider_sha256 != binary.provider_sha256:
        wrong.append("The provider is not the one that its provenance describes: their hashes differ.")
    for field in ("ort_version", "cudnn_frontend"):
        claimed, actual = getattr(claims, field), getattr(found, field)
        if claimed and actual and claimed != actual:
            wrong.append(f"It claims {field} {claimed}, but has {actual}.")
    if missing := sorted(set(claims.architectures) - set(found.architectures)):
        wrong.append(f"It claims sm_{missing[0]}, but has no code for it.")
    # Only a patch that adds set_sm_version can be unknown, and this count settles it.
    cures = {FIX, hotfix.NAME, *(patch.name for patch in claims.patches if patch.status == series.UNKNOWN)}
    for name in sorted(cures.intersection(found.patches)) if found.affected else ():
        wrong.append(f"It claims {name}, but made {found.queries} queries on the null device.")
    return wrong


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
        notes=[f"{why}. This was read from the source; nothing was run."],
    )


def _source_is_affected(project: Project, tree: Tree) -> tuple[bool | None, str]:
    """The answer, and what it was read from."""
    if patchfile.FRONTEND not in pin.read(tree):
        return False, f"{pin.DEPS} pins no cuDNN frontend"
    reading, version = fix.in_tree(tree), pin.frontend_version(tree)
    if reading.present:
        return False, f"Each graph is given {fix.CALL} as it is made"
    if not version:
        return None, "The pin names no frontend version"
    try:
        queries = frontend.queries_for_every_graph(frontend.headers(project.index, version))
    except OrtpatchError as error:
        return None, error.cause.rstrip(".")
    if not queries:
        return False, f"The headers of frontend {version} do not query for each graph"
    return None if reading.present is None else True, f"Frontend {version} has the fault, and {reading.why}"


def _is_source_archive(path: Path) -> bool:
    return path.is_file() and path.suffix != ".whl" and archives.holds(path, pin.DEPS)
