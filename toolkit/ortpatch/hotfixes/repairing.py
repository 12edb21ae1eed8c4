"""A repair with its proof on the null device: counts before against after, and the same work for cuDNN."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from ortpatch.formats.levels import Level, hotfix_name
from ortpatch.hotfixes import condition, library, rewriting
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
# ORT accepts every cuDNN 9, and its frontend takes other steps for later ones.
_CUDNN_VERSIONS = {"9.0": "90000", "9.99": "99900"}
_PACKING = 6  # Raise it when a copy's name, bytes or proof change for the same repair.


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
    where: str = Field("", exclude=True)  # The arguments that name that install.


class _Proof(Record):
    before: Behaviour
    after: Behaviour


def level_for(found: Binary, level: Level) -> Level:
    """A speed repair includes the first level, so asking for that only brings it up to date."""
    return found.speed if found.speed and level == "queries" else level


def has_repair(found: Binary, level: Level) -> bool:
    return found.repair == level and condition.is_current(found)


def repaired(project: Project, original: Binary, level: Level) -> Hotfix:
    """Any output is in the cache."""
    store, index, source, level = project.store, project.index, original.source, level_for(original, level)
    repair, name = REPAIRS[level], hotfix_name(level)
    cost = query_cost.in_words(original.cuda_major)
    if source.is_file():
        packagings.require_repairable(source, original.root, original.provider)
    if has_repair(original, level):
        if repair.needed(counts := behaviour(index, original)):
            raise library.refusal(f"has the {name} already, and still needs it")
        message = f"{source.name} has the {name} already."
        return Hotfix(status="already repaired", message=message, before=counts, level=level, query_cost=cost)
    condition.require_sound_provider(original)
    wanted = repair.library(original)
    # An earlier repair's library may be damaged or wrong, so it is never run.
    before = None if original.repair else behaviour(index, original)
    # A build that shares plans in its source still gains from the quick heuristic.
    if before and not repair.needed(before) and level != "fastest":
        measured = "its convolutions or its attention" if before.attention else "its convolutions"
        message = f"{source.name} makes no queries in {measured}"
        message += ", and shares its plans already" * (level != "queries") + ", so it needs no such repair."
        message += " Its attention could not be run, so nothing is known of that." * (not before.attention)
        return Hotfix(status="unaffected", message=message, before=before, level=level, query_cost=cost)
    helper = library.compiled(index, wanted)

    def fill(folder: Path) -> None:
        with progress.step(f"Repairing {source.name}"):
            copy = rewriting.apply(store, helper, original, folder)
        with progress.step("Proving the repair on the null device"):
            changed = binary.open_binary(store, copy).model_copy(update={"environment": original.environment})
            stock = original if before else changed.turned_off
            proof = _Proof(before=before or behaviour(index, stock), after=behaviour(index, changed))
            repair.prove(proof.before, proof.after)
            if changed.speed and (differing := other_work(project, stock, changed)):
                raise library.refusal(f"would ask {differing}")
        (folder / _PROOF).write_text(proof.model_dump_json())

    content = store.folder_contents(source) if source.is_dir() else store.digest(source)
    key = key_of(
        _PACKING, rewriting.key(helper, original), source.resolve().name, content, zipping.timestamp()
    )
    folder = store.entry("hotfixes", key, fill)
    proof = _Proof.model_validate_json((folder / _PROOF).read_bytes())
    copy = next(path for path in folder.iterdir() if path.name != _PROOF)
    message = repair.prove(proof.before, proof.after)
    return Hotfix(
        status="repaired", message=message, output=copy, level=level, query_cost=cost, **dict(proof)
    )


def other_work(project: Project, stock: Binary, changed: Binary) -> str | None:
    """Where the two part, if they do."""
    sessions = transcripts.choices(project.store)
    for name, version in _CUDNN_VERSIONS.items():
        claims = {devices.CUDNN_VARIABLE: version}
        if differing := transcripts.compare(project.index, stock, changed, sessions, claims).differing:
            return f"cuDNN {name} for other work than the unrepaired ORT does ({differing[0]})"
    return None
