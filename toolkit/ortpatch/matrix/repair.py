"""The hotfix with its proof: counts on the null device, before against after."""

import shutil
from pathlib import Path
from typing import Literal

from ortpatch.bench import checks
from ortpatch.core import progress
from ortpatch.core.errors import InputError
from ortpatch.core.files import copy_file, key_of, remove, replacing
from ortpatch.core.records import Record
from ortpatch.matrix.project import Project
from ortpatch.wheels import binary, hotfix, zipping

_PROOF = "proof.json"


class Repair(Record):
    status: Literal["repaired", "already repaired", "unaffected"]
    message: str
    output: Path | None = None
    device: str = "null"
    before: checks.Behaviour
    after: checks.Behaviour | None = None


def repair(project: Project, source: Path) -> Repair:
    """Any output is in the cache."""
    store, index = project.store, project.index
    original = binary.open_binary(store, source)
    repaired_before = hotfix.is_repaired(original)
    major = 0 if repaired_before else hotfix.require_redirectable(original)
    before = checks.behaviour(index, original)
    if repaired_before and before.queries:
        raise hotfix.cannot_redirect("has the hotfix already, and still queries")
    if repaired_before:
        return Repair(
            status="already repaired", message=f"{source.name} has the hotfix already.", before=before
        )
    if not before.queries:
        return Repair(
            status="unaffected", message=f"{source.name} is not affected, and needs no repair.", before=before
        )
    helper = hotfix.helper(index, major)

    def fill(folder: Path) -> None:
        with progress.step(f"Repairing {source.name}"):
            copy = hotfix.rewrite(source, original, helper, folder)
        with progress.step("Proving the repair on the null device"):
            after = checks.behaviour(index, binary.open_binary(store, copy))
        if after.queries:
            raise hotfix.cannot_redirect(
                f"also finds the query by dlsym, and still makes {after.queries} of {before.queries}"
            )
        (folder / _PROOF).write_text(after.model_dump_json())

    content = store.folder_contents(source) if source.is_dir() else store.digest(source)
    key = key_of(hotfix.key(original, helper), source.resolve().name, content, zipping.timestamp())
    folder = store.entry("hotfixes", key, fill)
    after = checks.Behaviour.model_validate_json((folder / _PROOF).read_bytes())
    return Repair(
        status="repaired",
        message=f"Queries on the null device, for {before.convolutions} convolutions and "
        f"{before.shape_changes} shape changes: {before.queries} before, {after.queries} after.",
        output=next(path for path in folder.iterdir() if path.name != _PROOF),
        before=before,
        after=after,
    )


def repair_into(project: Project, source: Path, out: Path) -> Repair:
    if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"{out} is inside {source}, and the input is never changed.", "Give an --out elsewhere."
        )
    result = repair(project, source)
    if not result.output:
        return result
    destination = out / result.output.name
    if result.output.is_dir():
        with replacing(destination) as partial:
            shutil.copytree(result.output, partial, symlinks=True)
            remove(destination)
    else:
        copy_file(result.output, destination)
    return result.model_copy(update={"output": destination})
