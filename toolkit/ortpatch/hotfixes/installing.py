"""`hotfix --install` and `--undo`: a copy is repaired and proven before it takes the original's place."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ortpatch.formats.levels import Level
from ortpatch.hotfixes.in_place import InPlace
from ortpatch.hotfixes.library import refusal
from ortpatch.hotfixes.repairing import Hotfix, has_repair, level_for, repaired
from ortpatch.measure.behaviour import behaviour
from ortpatch.ort import provenance, repair_files, swapping
from ortpatch.ort.binary import Binary, open_folder
from ortpatch.ort.installed import Install
from ortpatch.ort.repair_files import JOURNAL, NOTICE, ORIGINAL
from ortpatch.project import Project
from ortpatch.support import progress
from ortpatch.support.errors import InputError, OrtpatchError


def install(project: Project, found: Install, level: Level, backup: bool) -> Hotfix:
    with swapping.locked(found.provider.parent):
        InPlace(found).recover()
        result = proven_copy(project, found, level)
        if result.output:
            with progress.step(f"Installing the repair in {found.folder}"):
                InPlace(found).install(open_folder(result.output, found.environment))
                _check(project, found, result)
            result = result.model_copy(
                update={"output": found.folder, "installed": True, "where": found.where}
            )
        if not backup:
            InPlace(found).drop_backup()
        return result.model_copy(update={"can_undo": found.has_backup})


def _check(project: Project, found: Install, result: Hotfix) -> None:
    try:
        if not behaviour(project.index, open_folder(found.folder, found.environment)).matches(result.after):
            raise refusal("counts otherwise in its place than its proven copy did")
    except OrtpatchError as error:
        if InPlace(found).undo():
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
    is_kept = InPlace(found).can_undo()
    if found.binary.python_module and not is_kept:
        return repaired(project, found.binary, level)
    with scratch_copy(project, found, as_it_was=is_kept) as copy:
        return repaired(project, copy, level)


@contextmanager
def scratch_copy(project: Project, found: Install, as_it_was: bool) -> Iterator[Binary]:
    """A package is copied whole. A folder of libraries may be huge, so most of its files are linked."""
    ort, beside = found.binary, found.provider.parent
    ours = {ORIGINAL, JOURNAL, swapping.PARTIAL, found.provider.name}
    if as_it_was:
        ours |= {provenance.FILE, NOTICE, *(helper.name for helper in repair_files.helpers_in(beside))}

    def left_out(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if name in ours or not Path(folder, name).exists()]

    (work := project.store.root / "work").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="installed-", dir=work) as scratch:
        copy = inner = Path(scratch, found.folder.resolve().name)
        if ort.python_module:
            shutil.copytree(found.folder, copy, ignore=left_out)
            inner = copy / beside.relative_to(found.folder)
        else:
            copy.mkdir()
            for file in (file for file in beside.iterdir() if file.name not in ours):
                if file == ort.c_api:  # It looks for the provider beside itself.
                    shutil.copy(file, copy)
                else:
                    (copy / file.name).symlink_to(file)
        shutil.copy(beside / ORIGINAL if as_it_was else found.provider, inner / found.provider.name)
        yield open_folder(copy, found.environment)


def undo(found: Install) -> Hotfix:
    with swapping.locked(found.provider.parent):
        if InPlace(found).undo():
            return Hotfix(status="restored", message=f"{found.folder} is as it was before the repair.")
    if found.binary.repair:
        raise InputError(
            f"{found.folder} has no original: it came with its repair, or got it with --no-backup.",
            found.how_to_reinstall(),
        )
    return Hotfix(status="nothing to undo", message=f"{found.folder} has no repair.")
