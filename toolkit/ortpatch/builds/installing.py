"""`hotfix --install` and `--undo`: a copy is repaired and proven before it takes the original's place."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ortpatch import progress
from ortpatch.builds.installed import Install
from ortpatch.builds.project import Project
from ortpatch.builds.repairing import Hotfix, has_repair, level_for, repaired
from ortpatch.errors import InputError, OrtpatchError
from ortpatch.measure.behaviour import behaviour
from ortpatch.records import Binary, Level
from ortpatch.wheels import swapping
from ortpatch.wheels.binary import open_folder
from ortpatch.wheels.repairs.library import refusal


def install(project: Project, found: Install, level: Level, backup: bool) -> Hotfix:
    with swapping.locked(found.provider.parent):
        found.in_place.recover()
        result = proven_copy(project, found, level)
        if result.output:
            with progress.step(f"Installing the repair in {found.folder}"):
                found.in_place.install(open_folder(result.output, found.environment))
                _check(project, found, result)
            result = result.model_copy(
                update={"output": found.folder, "installed": True, "where": found.where}
            )
        if not backup:
            found.in_place.drop_backup()
        return result.model_copy(update={"can_undo": found.in_place.has_backup})


def _check(project: Project, found: Install, result: Hotfix) -> None:
    try:
        if not behaviour(project.index, open_folder(found.folder, found.environment)).matches(result.after):
            raise refusal("counts otherwise in its place than its proven copy did")
    except OrtpatchError as error:
        if found.in_place.undo():
            raise
        raise OrtpatchError(
            f"The new repair does not work in {found.folder}, which has no original to go back to.",
            found.how_to_reinstall(),
        ) from error


def proven_copy(project: Project, found: Install, level: Level) -> Hotfix:
    """In the cache, and made from the original if that was kept."""
    level = level_for(found.binary, level)
    if has_repair(found.binary, level):
        return repaired(project, found.binary, level)
    with original(project, found) as kept:
        return repaired(project, kept or found.binary, level)


@contextmanager
def original(project: Project, found: Install) -> Iterator[Binary | None]:
    """A copy of a repaired install as it was before, if that was kept."""
    if not found.in_place.can_undo():
        yield None
        return
    (work := project.store.root / "work").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="installed-", dir=work) as scratch:
        found.in_place.copy_as_it_was(found.folder, copy := Path(scratch, found.folder.resolve().name))
        yield open_folder(copy, found.environment)


def undo(found: Install) -> Hotfix:
    with swapping.locked(found.provider.parent):
        if found.in_place.undo():
            return Hotfix(status="restored", message=f"{found.folder} is as it was before the repair.")
    if found.binary.repair:
        raise InputError(
            f"{found.folder} has no original: it came with its repair, or got it with --no-backup.",
            found.how_to_reinstall(),
        )
    return Hotfix(status="nothing to undo", message=f"{found.folder} has no repair.")
