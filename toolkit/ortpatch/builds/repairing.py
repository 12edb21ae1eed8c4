"""A repair with its proof: counts on the null device, before against after."""

from pathlib import Path
from typing import Literal

from ortpatch import progress
from ortpatch.builds.project import Project
from ortpatch.files import key_of
from ortpatch.measure.behaviour import behaviour
from ortpatch.records import Behaviour, Record
from ortpatch.wheels import binary, zipping
from ortpatch.wheels.repairs import REPAIRS, rewriting

_PROOF = "proof.json"


class Hotfix(Record):
    status: Literal["repaired", "already repaired", "unaffected"]
    message: str
    output: Path | None = None
    device: str = "null"
    before: Behaviour
    after: Behaviour | None = None


def repaired(project: Project, source: Path, name: str) -> Hotfix:
    """Any output is in the cache."""
    store, index, repair = project.store, project.index, REPAIRS[name]
    original = binary.open_binary(store, source)
    rewrite = None if repair.present(original) else repair.rewrite(index, original)
    before = behaviour(index, original)
    if not rewrite and repair.needed(before):
        raise rewriting.refusal(f"has the {name} already, and still needs it")
    if not rewrite:
        return Hotfix(
            status="already repaired", message=f"{source.name} has the {name} already.", before=before
        )
    if not repair.needed(before):
        message = f"{source.name} is not affected, and needs no repair."
        return Hotfix(status="unaffected", message=message, before=before)

    def fill(folder: Path) -> None:
        with progress.step(f"Repairing {source.name}"):
            copy = rewriting.apply(rewrite, source, original, folder)
        with progress.step("Proving the repair on the null device"):
            after = behaviour(index, binary.open_binary(store, copy))
        repair.prove(before, after)
        (folder / _PROOF).write_text(after.model_dump_json())

    content = store.folder_contents(source) if source.is_dir() else store.digest(source)
    key = key_of(rewrite.key(original), source.resolve().name, content, zipping.timestamp())
    folder = store.entry("hotfixes", key, fill)
    after = Behaviour.model_validate_json((folder / _PROOF).read_bytes())
    copy = next(path for path in folder.iterdir() if path.name != _PROOF)
    return Hotfix(
        status="repaired", message=repair.prove(before, after), output=copy, before=before, after=after
    )
