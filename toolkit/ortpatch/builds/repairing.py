"""The hotfix with its proof: counts on the null device, before against after."""

import shutil
from pathlib import Path
from typing import Literal

from ortpatch import progress
from ortpatch.builds.project import Project
from ortpatch.errors import InputError
from ortpatch.files import copy_file, key_of, remove, replacing
from ortpatch.measure import behaviour
from ortpatch.records import Record
from ortpatch.wheels import binary, zipping
from ortpatch.wheels.repairs import query_cache

_PROOF = "proof.json"


class Repair(Record):
    status: Literal["repaired", "already repaired", "unaffected"]
    message: str
    output: Path | None = None
    device: str = "null"
    before: behaviour.Behaviour
    after: behaviour.Behaviour | None = None


def repair(project: Project, source: Path) -> Repair:
    """Any output is in the cache."""
    store, index = project.store, project.index
    original = binary.open_binary(store, source)
    repaired_before = query_cache.is_repaired(original)
    major = 0 if repaired_before else query_cache.require_redirectable(original)
    before = behaviour.behaviour(index, original)
    if repaired_before and before.queries:
        raise query_cache.cannot_redirect("has the hotfix already, and still queries")
    if repaired_before:
        return Repair(
            status="already repaired", message=f"{source.name} has the hotfix already.", before=before
        )
    if not before.queries:
        return Repair(
            status="unaffected", message=f"{source.name} is not affected, and needs no repair.", before=before
        )
    helper = query_cache.helper(index, major)

    def fill(folder: Path) -> None:
        with progress.step(f"Repairing {source.name}"):
            copy = query_cache.rewrite(source, original, helper, folder)
        with progress.step("Proving the repair on the null device"):
            after = behaviour.behaviour(index, binary.open_binary(store, copy))
        if after.queries:
            raise query_cache.cannot_redirect(
                f"also finds the query by dlsym, and still makes {after.queries} of {before.queries}"
            )
        (folder / _PROOF).write_text(after.model_dump_json())

    content = store.folder_contents(source) if source.is_dir() else store.digest(source)
    key = key_of(query_cache.key(original, helper), source.resolve().name, content, zipping.timestamp())
    folder = store.entry("hotfixes", key, fill)
    after = behaviour.Behaviour.model_validate_json((folder / _PROOF).read_bytes())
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
