"""`hotfix --install` and `--undo`: a copy is repaired and proven before it takes the original's place."""

from pathlib import Path

from ortpatch import progress
from ortpatch.builds.project import Project
from ortpatch.builds.repairing import Hotfix, has_repair, repaired
from ortpatch.errors import InputError, OrtpatchError
from ortpatch.files import key_of, remove
from ortpatch.measure.behaviour import behaviour
from ortpatch.records import Binary, Level
from ortpatch.wheels import in_place
from ortpatch.wheels.binary import open_binary
from ortpatch.wheels.repairs import query_cache
from ortpatch.wheels.repairs.rewriting import HELPER, refusal


def install(project: Project, folder: Path, level: Level) -> Hotfix:
    with in_place.locked(project.store, open_binary(project.store, folder)):
        binary = open_binary(project.store, folder)  # Again, as another run may have held the lock.
        result = proven_copy(project, binary, level)
        if not result.output:
            return result
        with progress.step(f"Installing the repair in {folder}"):
            in_place.install(binary.provider, open_binary(project.store, result.output))
            try:
                if not behaviour(project.index, open_binary(project.store, folder)).matches(result.after):
                    raise refusal("counts otherwise in its place than its proven copy did")
            except OrtpatchError:
                in_place.undo(binary.provider)
                raise
    return result.model_copy(update={"output": folder, "installed": True})


def proven_copy(project: Project, binary: Binary, level: Level) -> Hotfix:
    """In the cache, and made from the original if an earlier `install` has replaced that."""
    is_done = has_repair(binary, level) and binary.provider.with_name(HELPER).is_file()
    if is_done or not query_cache.present(binary):
        return repaired(project, binary.root, level)
    if not in_place.is_ours(binary):
        raise InputError(
            f"{binary.root} came with a repair, and not from --install, so it cannot be changed in place.",
            "Install the official ORT again first, or write a new copy without --install.",
        )
    scratch = project.store.path("work", f"installed-{key_of(binary.root.resolve())}")
    try:
        remove(scratch)
        in_place.copy_as_it_was(binary, scratch / binary.root.resolve().name)
        return repaired(project, scratch / binary.root.resolve().name, level, binary.python)
    finally:
        remove(scratch)


def undo(project: Project, folder: Path) -> Hotfix:
    binary = open_binary(project.store, folder)
    with in_place.locked(project.store, binary):
        if in_place.undo(binary.provider):
            return Hotfix(status="restored", message=f"{folder} is as it was before the repair.")
    if query_cache.present(binary):
        raise InputError(
            f"{folder} came with its repair, and not from --install.",
            "Install the official ORT in its place.",
        )
    return Hotfix(status="nothing to undo", message=f"{folder} has no repair.")
