"""The truth about a binary, read or measured, and checked against what it claims."""

import os
import re

from ortpatch.formats.levels import SPEED_VARIABLE, Level, hotfix_name
from ortpatch.formats.provenance import Provenance
from ortpatch.formats.results import Counts
from ortpatch.hotfixes import condition
from ortpatch.hotfixes.repairs import REPAIRS
from ortpatch.measure import behaviour
from ortpatch.measure.behaviour import Behaviour
from ortpatch.measure.failures import RunFailedError
from ortpatch.measure.job import CACHE_SIZE_VARIABLE, CHOICE_CACHE_VARIABLE
from ortpatch.ort import binary as binaries
from ortpatch.ort import overwriting, provenance, query_cost, repair_files
from ortpatch.ort.binary import Binary
from ortpatch.ort.installed import Install
from ortpatch.project import Project
from ortpatch.source import series
from ortpatch.source.patchfile import ATTENTION_FIX, FIX
from ortpatch.support.errors import InputError, OrtpatchError
from ortpatch.support.records import Record


class Inspection(Record):
    """What `inspect` returns. A field is None where the answer is unknown."""

    target: str
    kind: str
    ort_version: str | None = None
    ort_commit: str | None = None
    cudnn_frontend: str | None = None
    platform: str | None = None
    cuda_major: int | None = None
    architectures: list[int] = []
    affected: bool | None = None  # Whether its convolutions query. It says nothing of attention.
    patches: list[str] = []
    hotfix: Level | None = None  # Here None means that it has none.
    outdated: bool = False  # Another version of our library made the hotfix.
    in_force: Level | None = None  # The level that ORTPATCH_SPEED leaves of it here.
    fault: str | None = None  # A wrong result that it is known to give.
    queries: int | None = None  # On the null device, over `shape_changes` runs of `convolutions` nodes.
    query_cost: str = query_cost.in_words()  # What a query costs with its CUDA.
    plans: int | None = None
    shape_changes: int | None = None
    convolutions: int | None = None
    attention: Counts | None = None  # Of the built-in workload `attention`, over `shape_changes` lengths.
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

    @property
    def is_mended_by_install(self) -> bool:
        """Whether it has a repair that is outdated or damaged, which `hotfix --install` would replace."""
        was_repaired = self.hotfix or (self.provenance and self.provenance.library)
        return self.outdated or bool(was_repaired and self.discrepancies)

    @property
    def caches_off(self) -> list[str]:
        """The variables that leave its speed repair, or its `fast` patches, no room for what they keep."""
        variables = [CACHE_SIZE_VARIABLE] if self.shares_plans else []
        if self.hotfix in ("fast", "fastest"):
            variables.append(CHOICE_CACHE_VARIABLE)
        return [name for name in variables if re.fullmatch("0+", os.environ.get(name, ""))]

    @property
    def weakening(self) -> list[str]:
        """All the variables that take something from its repair here."""
        return self.caches_off if self.in_force == self.hotfix else [SPEED_VARIABLE, *self.caches_off]

    @property
    def lowered(self) -> str | None:
        """How those weaken it, in words, if any do."""
        effects = {
            SPEED_VARIABLE: "lowers the repair to fast"
            if self.in_force == "fast"
            else "turns the speed repair off",
            CACHE_SIZE_VARIABLE: "turns the sharing of plans off",
            CHOICE_CACHE_VARIABLE: "turns the memory of choices off",
        }
        clauses = [f"{name}={os.environ.get(name)} {effects[name]} here" for name in self.weakening]
        return ", and ".join(clauses) or None


def inspect_install(project: Project, install: Install, label: str = "") -> Inspection:
    ort = install.binary
    with install.naming_undo():
        inspection = inspect_binary(project, ort, label or install.place)
    notes = [f"{install.in_words()}."] if install.bundler else []
    notes += [f"{other.in_words()}." for other in install.others]
    notes += overwriting.threats(ort)
    if inspection.is_mended_by_install and not install.archive:
        notes.append(f"To put a new repair in its place, run: {install.how_to_repair(inspection.hotfix)}")
    return inspection.model_copy(update={"notes": inspection.notes + notes})


def inspect_binary(project: Project, binary: Binary, label: str) -> Inspection:
    claims = provenance.read(binary)
    notes = []
    counts = None
    frontend_version = None
    has_failed = False
    try:
        counts = behaviour.behaviour(project.index, binary)
        frontend_version = behaviour.frontend_version(project.index, binary)
    except InputError:
        raise
    except OrtpatchError as error:
        notes.append(str(error))
        has_failed = not counts and isinstance(error, RunFailedError)
    if counts and not counts.attention:
        notes.append(
            "Its attention could not be run on CUDA, as that of a lean build cannot, and is unknown."
        )
    for library in binaries.with_executable_stack(binary):
        notes.append(
            f"{library} asks for an executable stack, so it does not load with glibc 2.41 or later. "
            "Build it again, or run `patchelf --clear-execstack` on that file."
        )
    patches = [patch.name for patch in claims.patches] if claims else []
    level = binary.repair
    in_force = repair_files.level_in_force(binary.repair, os.environ.get(SPEED_VARIABLE, ""))
    if level and hotfix_name(level) not in patches:
        patches.append(hotfix_name(level))
    if level and not claims:
        notes.append("Its provenance is gone, so the hash of its repair's library could not be checked.")
    inspection = Inspection(
        target=label,
        kind="binary",
        ort_version=binaries.ort_version(binary),
        ort_commit=binaries.ort_commit(binary) or (claims.ort_commit if claims else None),
        cudnn_frontend=frontend_version,
        platform=binary.platform.name,
        cuda_major=binary.cuda_major,
        query_cost=query_cost.in_words(binary.cuda_major),
        architectures=binaries.architectures(binary.provider),
        affected=counts.queries > 0 if counts else None,
        patches=patches,
        hotfix=level,
        outdated=condition.is_outdated(binary),
        in_force=in_force,
        fault=condition.known_fault(in_force, binary.library_id),
        provenance=claims,
        notes=notes,
        **(dict(counts) if counts else {}),
    )
    wrong = _discrepancies(binary, inspection, claims, counts) if claims else []
    damage = condition.damage(binary, claims)
    if damage:
        wrong.append(f"{damage} Repair it again.")
    elif has_failed and (level or claims):
        wrong.append("It ran when ortpatch made it, but it does not run here. The notes say why.")
    return inspection.model_copy(update={"discrepancies": wrong})


def _discrepancies(
    binary: Binary, inspection: Inspection, claims: Provenance, counts: Behaviour | None
) -> list[str]:
    wrong = []
    if claims.provider_sha256 != binary.provider_sha256:
        wrong.append("The provider is not the one that its provenance describes: their hashes differ.")
    for field in ("ort_version", "cudnn_frontend"):
        claimed = getattr(claims, field)
        actual = getattr(inspection, field)
        if claimed and actual and claimed != actual:
            wrong.append(f"It claims {field} {claimed}, but has {actual}.")
    missing = sorted(set(claims.architectures) - set(inspection.architectures))
    if missing:
        wrong.append(f"It claims sm_{missing[0]}, but has no code for it.")
    if not counts:
        return wrong
    # A patch's status is "unknown" only if it adds set_sm_version and the source could not show whether that
    # cures the queries. So it claims what the shipped fix claims, and the counts test that.
    cures = {FIX, *(patch.name for patch in claims.patches if patch.status == series.UNKNOWN)}
    repairs = {hotfix_name(level): repair for level, repair in REPAIRS.items()}
    for name in inspection.patches:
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
