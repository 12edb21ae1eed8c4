"""The truth about a binary, read or measured, and checked against what it claims."""

import os

from ortpatch.builds.project import Project
from ortpatch.errors import InputError, OrtpatchError
from ortpatch.measure import behaviour
from ortpatch.measure.failures import RunFailedError
from ortpatch.records import SPEED_VARIABLE, Behaviour, Binary, Counts, Level, Provenance, Record
from ortpatch.source import series
from ortpatch.source.patchfile import ATTENTION_FIX, FIX
from ortpatch.wheels import binary as binaries
from ortpatch.wheels import provenance
from ortpatch.wheels.repairs import REPAIRS, speed
from ortpatch.wheels.repairs.rewriting import HELPER


class Inspection(Record):
    """None means unknown."""

    target: str
    kind: str
    ort_version: str | None = None
    ort_commit: str | None = None
    cudnn_frontend: str | None = None
    cuda_major: int | None = None
    architectures: list[int] = []
    affected: bool | None = None  # Whether its convolutions query. It says nothing of attention.
    patches: list[str] = []
    hotfix: Level | None = None  # Here None means that it has none.
    queries: int | None = None  # On the null device, over `shape_changes` runs of `convolutions` nodes.
    plans: int | None = None
    shape_changes: int | None = None
    convolutions: int | None = None
    attention: Counts | None = None  # Of the built-in workload of that name, over as many new lengths.
    provenance: Provenance | None = None
    discrepancies: list[str] = []
    notes: list[str] = []
    unmet: str | None = None  # Why it is not what was expected.

    @property
    def exit_status(self) -> int:
        return int(bool(self.discrepancies or self.unmet))

    @property
    def shares_plans(self) -> bool:
        return self.plans is not None and self.plans < (self.convolutions or 0) * (self.shape_changes or 0)

    def held_to(self, expected: str) -> "Inspection":
        """Each of clean, fast and fastest includes those before it. Only a run can show any."""
        lowered = os.environ.get(SPEED_VARIABLE, "") if self.hotfix in ("fast", "fastest") else ""
        if self.queries is None:
            why = "it could not be run"
        elif self.queries:
            why = "its convolutions query the device on each new shape"
        elif expected != "clean" and not self.shares_plans:
            why = "it builds a plan for every convolution on each new shape"
        elif expected == "fastest" and self.hotfix != "fastest":
            why = "it is only fast"
        elif expected != "clean" and lowered.lower() not in ("", "fastest", expected):
            why = f"{SPEED_VARIABLE}={lowered} lowers it here"
        else:
            return self
        return self.model_copy(update={"unmet": f"It is not {expected}: {why}."})


def inspect_binary(project: Project, binary: Binary, label: str) -> Inspection:
    claims, notes = provenance.read(binary), []
    counts = version = None
    has_failed = False
    try:
        counts = behaviour.behaviour(project.index, binary)
        version = behaviour.frontend_version(project.index, binary)
    except InputError:
        raise
    except OrtpatchError as error:
        notes.append(str(error))
        has_failed = not counts and isinstance(error, RunFailedError)
    if counts and not counts.attention:
        notes.append(
            "Its attention could not be run on CUDA, as that of a lean build cannot, and is unknown."
        )
    patches = [patch.name for patch in claims.patches] if claims else []
    level = next((level for level, repair in reversed(REPAIRS.items()) if repair.present(binary)), None)
    patches += [REPAIRS[level].NAME] if level and REPAIRS[level].NAME not in patches else []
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
        hotfix=level,
        provenance=claims,
        notes=notes,
        **(dict(counts) if counts else {}),
    )
    wrong = _discrepancies(binary, found, claims, counts) if claims else []
    if level == "fastest" and speed.is_faulty(binary):
        wrong.append(
            "Its repair is from ortpatch 0.1.0, and can ignore use_tf32=0. Run the same hotfix again."
        )
    if level and not binary.provider.with_name(HELPER).is_file():
        wrong.append(f"It has lost {HELPER}, so its CUDA provider cannot load. Repair it again.")
    elif has_failed and (level or claims):
        wrong.append("It ran when ortpatch made it, but it does not run here. The notes say why.")
    return found.model_copy(update={"discrepancies": wrong})


def _discrepancies(
    binary: Binary, found: Inspection, claims: Provenance, counts: Behaviour | None
) -> list[str]:
    wrong = []
    if claims.provider_sha256 != binary.provider_sha256:
        wrong.append("The provider is not the one that its provenance describes: their hashes differ.")
    for field in ("ort_version", "cudnn_frontend"):
        claimed, actual = getattr(claims, field), getattr(found, field)
        if claimed and actual and claimed != actual:
            wrong.append(f"It claims {field} {claimed}, but has {actual}.")
    if missing := sorted(set(claims.architectures) - set(found.architectures)):
        wrong.append(f"It claims sm_{missing[0]}, but has no code for it.")
    if not counts:
        return wrong
    # Only a patch that adds set_sm_version can be unknown, and these counts settle it.
    cures = {FIX, *(patch.name for patch in claims.patches if patch.status == series.UNKNOWN)}
    repairs = {repair.NAME: repair for repair in REPAIRS.values()}
    for name in found.patches:
        if name in repairs and repairs[name].needed(counts):
            did = (
                f"made {counts.all_queries} queries" if counts.all_queries else f"built {counts.plans} plans"
            )
        elif name == ATTENTION_FIX and counts.attention_queries:
            did = f"its attention made {counts.attention_queries} queries"
        elif name in cures - {ATTENTION_FIX} and counts.queries:
            did = f"made {counts.queries} queries"
        else:
            continue
        wrong.append(f"It claims {name}, but {did} on the null device.")
    return wrong
