"""The steps of a repair, and its proof on the null device: fewer queries or plans, and the same work."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import Field

from ortpatch.cache.store import Store
from ortpatch.formats.levels import Level, hotfix_name
from ortpatch.hotfixes import condition, library, rewriting
from ortpatch.hotfixes.library import Helper
from ortpatch.hotfixes.repairs import REPAIRS
from ortpatch.measure import devices, transcripts
from ortpatch.measure.behaviour import Behaviour, behaviour
from ortpatch.ort import binary, packagings, query_cost, zipping
from ortpatch.ort.binary import Binary
from ortpatch.project import Project
from ortpatch.support import progress
from ortpatch.support.files import key_of
from ortpatch.support.records import Record

_PROOF = "proof.json"
# ORT accepts any cuDNN 9, and its frontend makes other calls for later ones, so the proof claims both ends.
_CUDNN_VERSIONS = {"9.0": "90000", "9.99": "99900"}
# Part of the cache key. Raise it when the same repair gets another name, other bytes or another proof,
# or caches would go on serving the earlier copy.
_PACKING = 6


class Hotfix(Record):
    status: Literal["repaired", "already repaired", "unaffected", "restored", "nothing to undo"]
    message: str
    output: Path | None = None
    device: str = "null"
    before: Behaviour | None = None  # An undo counts nothing.
    after: Behaviour | None = None
    level: Level = "queries"
    query_cost: str = ""  # What a query costs with its CUDA.
    installed: bool = False  # Then `output` is the folder that was repaired in place.
    can_undo: bool = False
    subject: str = Field("", exclude=True)  # What a user would call the ORT that was given.
    where: str = Field("", exclude=True)  # The arguments that name that install.


class Proof(Record):
    before: Behaviour
    after: Behaviour


def repaired(project: Project, original: Binary, level: Level) -> Hotfix:
    """A repaired copy, in the cache. `installing.repair_in_place` takes the same steps, and then more."""
    if original.source.is_file():
        packagings.require_repairable(original.source, original.root, original.provider)
    level = level_for(original, level)
    if has_repair(original, level):
        return already_repaired(project, original, level)
    condition.require_sound_provider(original)
    wanted = REPAIRS[level].library(original)

    before = count_before(project, original)
    if before and not would_gain(before, level):
        return unaffected(original, level, before)

    helper = library.compiled(project.index, wanted)

    def rewrite_and_prove(folder: Path) -> Proof:
        copy = rewriting.apply(project.store, helper, original, folder)
        return prove(project, original, copy, level, before)

    return cached(project.store, original, level, helper, rewrite_and_prove)


def level_for(ort: Binary, level: Level) -> Level:
    """A speed repair includes the first level, so asking for that only brings it up to date."""
    return ort.speed if ort.speed and level == "queries" else level


def has_repair(ort: Binary, level: Level) -> bool:
    return ort.repair == level and condition.is_current(ort)


def already_repaired(project: Project, ort: Binary, level: Level) -> Hotfix:
    """Raises unless the counts show that its repair works."""
    name = hotfix_name(level)
    counts = behaviour(project.index, ort)
    if REPAIRS[level].needed(counts):
        raise library.refusal(f"has the {name} already, and still needs it")
    return Hotfix(
        status="already repaired",
        message=f"{ort.source.name} has the {name} already.",
        before=counts,
        level=level,
        query_cost=query_cost.in_words(ort.cuda_major),
    )


def count_before(project: Project, original: Binary) -> Behaviour | None:
    """None if it has an earlier repair, whose library may be damaged or wrong, and so is never run."""
    return None if original.repair else behaviour(project.index, original)


def would_gain(before: Behaviour, level: Level) -> bool:
    """Even a build that shares plans in its source gains from `fastest`, which takes heuristic mode A."""
    return level == "fastest" or REPAIRS[level].needed(before)


def unaffected(original: Binary, level: Level, before: Behaviour) -> Hotfix:
    message = f"{original.source.name} makes no queries in its convolutions"
    if before.attention:
        message += " or its attention"
    if level != "queries":
        message += ", and shares its plans already"
    message += ", so it needs no such repair."
    if not before.attention:
        message += " Its attention could not be run, so nothing is known of that."
    cost = query_cost.in_words(original.cuda_major)
    return Hotfix(status="unaffected", message=message, before=before, level=level, query_cost=cost)


def prove(project: Project, original: Binary, copy: Path, level: Level, before: Behaviour | None) -> Proof:
    """Raises unless the repaired copy works. With no `before`, the baseline is the copy, turned off."""
    with progress.step("Proving the repair on the null device"):
        changed = binary.open_binary(project.store, copy)
        changed = changed.model_copy(update={"environment": original.environment})
        stock = original if before else changed.turned_off
        proof = Proof(
            before=before or behaviour(project.index, stock), after=behaviour(project.index, changed)
        )
        REPAIRS[level].prove(proof.before, proof.after)
        if changed.speed:
            difference = other_work(project, stock, changed)
            if difference:
                raise library.refusal(f"would ask {difference}")
    return proof


def cached(
    store: Store, original: Binary, level: Level, helper: Helper, make: Callable[[Path], Proof]
) -> Hotfix:
    """The proven copy. If the cache lacks it, `make` writes it into an empty folder and proves it."""

    def fill(folder: Path) -> None:
        proof = make(folder)
        (folder / _PROOF).write_text(proof.model_dump_json())

    source = original.source
    content = store.folder_contents(source) if source.is_dir() else store.digest(source)
    key = key_of(
        _PACKING, rewriting.key(helper, original), source.resolve().name, content, zipping.timestamp()
    )
    folder = store.entry("hotfixes", key, fill)
    proof = Proof.model_validate_json((folder / _PROOF).read_bytes())
    return Hotfix(
        status="repaired",
        message=REPAIRS[level].prove(proof.before, proof.after),
        output=next(path for path in folder.iterdir() if path.name != _PROOF),
        before=proof.before,
        after=proof.after,
        level=level,
        query_cost=query_cost.in_words(original.cuda_major),
    )


def other_work(project: Project, stock: Binary, changed: Binary) -> str | None:
    """Words for the first session in which the two ask cuDNN for different work. None if they agree."""
    sessions = transcripts.choices(project.store)
    for name, version in _CUDNN_VERSIONS.items():
        claims = {devices.CUDNN_VARIABLE: version}
        differing = transcripts.compare(project.index, stock, changed, sessions, claims).differing
        if differing:
            return f"cuDNN {name} for other work than the unrepaired ORT does ({differing[0]})"
    return None
