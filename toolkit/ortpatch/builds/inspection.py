"""The truth about a binary, read or measured, and checked against what it claims."""

from ortpatch.builds.project import Project
from ortpatch.errors import InputError, OrtpatchError
from ortpatch.measure import behaviour
from ortpatch.records import Binary, Provenance, Record
from ortpatch.source import series
from ortpatch.source.patchfile import FIX
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import provenance
from ortpatch.wheels.repairs import query_cache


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


def inspect_binary(project: Project, binary: Binary, label: str) -> Inspection:
    claims, notes = provenance.read(binary), []
    counts = version = None
    try:
        counts = behaviour.behaviour(project.index, binary)
        version = behaviour.frontend_version(project.index, binary)
    except InputError:
        raise
    except OrtpatchError as error:
        notes.append(str(error))
    patches = [patch.name for patch in claims.patches] if claims else []
    if query_cache.is_repaired(binary) and query_cache.NAME not in patches:
        patches.append(query_cache.NAME)
    found = Inspection(
        target=label,
        kind="binary",
        ort_version=binaries.ort_version(binary),
        ort_commit=binaries.ort_commit(binary) or (claims.ort_commit if claims else None),
        cudnn_frontend=version,
        cuda_major=binary.cuda_major,
        architectures=binaries.architectures(binary.provider),
        affected=counts.queries > 0 if counts else None,
        patches=patches,
        provenance=claims,
        notes=notes,
        **(counts.model_dump(exclude={"plans"}) if counts else {}),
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
    cures = {
        FIX,
        query_cache.NAME,
        *(patch.name for patch in claims.patches if patch.status == series.UNKNOWN),
    }
    for name in sorted(cures.intersection(found.patches)) if found.affected else ():
        wrong.append(f"It claims {name}, but made {found.queries} queries on the null device.")
    return wrong
