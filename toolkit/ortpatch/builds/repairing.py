"""A repair with its proof on the null device: counts before against after, and the same work for cuDNN."""

from pathlib import Path
from typing import Literal

from ortpatch import progress
from ortpatch.builds.project import Project
from ortpatch.files import key_of
from ortpatch.measure import null, requests
from ortpatch.measure.behaviour import behaviour
from ortpatch.records import Behaviour, Binary, Level, Record
from ortpatch.wheels import binary, packagings, zipping
from ortpatch.wheels.repairs import REPAIRS, rewriting, speed

_PROOF = "proof.json"
# ORT accepts every cuDNN 9, and its frontend takes other steps for later ones.
_CUDNN_VERSIONS = {"9.0": "90000", "9.99": "99900"}
_PACKING = 4  # Raise it when a copy's name, bytes or proof change for the same repair.


class Hotfix(Record):
    status: Literal["repaired", "already repaired", "unaffected", "restored", "nothing to undo"]
    message: str
    output: Path | None = None
    device: str = "null"
    before: Behaviour | None = None  # An undo counts nothing.
    after: Behaviour | None = None
    level: Level = "queries"
    installed: bool = False  # Then `output` is the folder that was repaired in place.


def has_repair(found: Binary, level: Level) -> bool:
    return REPAIRS[level].present(found) and (level == "queries" or not speed.is_faulty(found))


def repaired(project: Project, source: Path, level: Level, python: Path | None = None) -> Hotfix:
    """Any output is in the cache. `python` runs a source that was copied out of its environment."""
    store, index, repair = project.store, project.index, REPAIRS[level]
    original = binary.open_binary(store, source)
    python = python or original.python
    original = original.model_copy(update={"python": python})
    if source.is_file():
        packagings.require_repairable(source, original.root, original.provider)
    rewrite = None if has_repair(original, level) else repair.rewrite(index, original)
    before = behaviour(index, original, speed=not rewrite)
    if not rewrite and repair.needed(before):
        raise rewriting.refusal(f"has the {repair.NAME} already, and still needs it")
    if not rewrite:
        message = f"{source.name} has the {repair.NAME} already."
        return Hotfix(status="already repaired", message=message, before=before, level=level)
    # A build that shares plans in its source still gains from the quick heuristic, or can give it up.
    if not repair.needed(before) and "fastest" not in (level, original.speed):
        measured = "its convolutions or its attention" if before.attention else "its convolutions"
        message = f"{source.name} makes no queries in {measured}"
        message += ", and shares its plans already" * (level != "queries") + ", so it needs no such repair."
        message += " Its attention could not be run, so nothing is known of that." * (not before.attention)
        return Hotfix(status="unaffected", message=message, before=before, level=level)

    def fill(folder: Path) -> None:
        with progress.step(f"Repairing {source.name}"):
            copy = rewriting.apply(rewrite, source, original, folder)
        with progress.step("Proving the repair on the null device"):
            changed = binary.open_binary(store, copy).model_copy(update={"python": python})
            after = behaviour(index, changed)
            repair.prove(before, after)
            if changed.speed:
                _require_same_work(project, original, changed)
        (folder / _PROOF).write_text(after.model_dump_json())

    content = store.folder_contents(source) if source.is_dir() else store.digest(source)
    key = key_of(_PACKING, rewrite.key(original), source.resolve().name, content, zipping.timestamp())
    folder = store.entry("hotfixes", key, fill)
    after = Behaviour.model_validate_json((folder / _PROOF).read_bytes())
    copy = next(path for path in folder.iterdir() if path.name != _PROOF)
    message = repair.prove(before, after)
    return Hotfix(status="repaired", message=message, output=copy, before=before, after=after, level=level)


def _require_same_work(project: Project, original: Binary, changed: Binary) -> None:
    stock = original.model_copy(update={"speed": None})  # Any earlier level is turned off.
    sessions = requests.choices(project.store)
    for name, version in _CUDNN_VERSIONS.items():
        claims = {null.CUDNN_VARIABLE: version}
        if differing := requests.compare(project.index, stock, changed, sessions, claims).differing:
            raise rewriting.refusal(
                f"would ask cuDNN {name} for other work than it does now ({differing[0]})"
            )
