"""`hotfix --install` and `--undo`: a copy is repaired and proven before it takes the original's place."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from ortpatch.formats.levels import Level
from ortpatch.hotfixes import condition, library, repairing, rewriting
from ortpatch.hotfixes.in_place import InPlace
from ortpatch.hotfixes.repairing import Hotfix
from ortpatch.hotfixes.repairs import REPAIRS
from ortpatch.measure.behaviour import behaviour
from ortpatch.ort import provenance, repair_files, swapping
from ortpatch.ort.binary import Binary, open_folder
from ortpatch.ort.installed import Install
from ortpatch.ort.repair_files import JOURNAL, NOTICE, ORIGINAL
from ortpatch.project import Project
from ortpatch.support import progress
from ortpatch.support.errors import InputError, OrtpatchError


def repair_in_place(project: Project, install: Install, level: Level, backup: bool) -> Hotfix:
    """All of `hotfix --install`. `repairing.repaired` takes the same steps up to the proof, for a copy."""
    install = replace(install, hashes=project.store.hashes)  # So that no step hashes a provider again.
    with swapping.locked(install.provider.parent):
        in_place = InPlace(install)
        in_place.recover()

        level = repairing.level_for(install.binary, level)
        if repairing.has_repair(install.binary, level):
            return _finish(install, repairing.already_repaired(project, install.binary, level), backup)

        with _choose_original(project, install) as original:
            condition.require_sound_provider(original)
            wanted = REPAIRS[level].library(original)

            before = repairing.count_before(project, original)
            if before and not repairing.would_gain(before, level):
                return _finish(install, repairing.unaffected(original, level, before), backup)

            helper = library.compiled(project.index, wanted)

            def rewrite_and_prove(folder: Path) -> repairing.Proof:
                copy = rewriting.apply(project.store, helper, original, folder)
                return repairing.prove(project, original, copy, level, before)

            result = repairing.cached(project.store, original, level, helper, rewrite_and_prove)

        assert result.output
        with progress.step(f"Installing the repair in {install.folder}"):
            in_place.swap_in(open_folder(result.output, install.environment, install.hashes))
            _check_in_place(project, install, result)

        placed = {"output": install.folder, "installed": True, "where": install.where}
        return _finish(install, result.model_copy(update=placed), backup)


def _choose_original(project: Project, install: Install) -> AbstractContextManager[Binary]:
    """What a repair starts from: the provider that an earlier --install kept, or else the present one."""
    is_kept = InPlace(install).can_undo()
    if install.binary.python_module and not is_kept:
        return nullcontext(install.binary)
    return scratch_copy(project, install, as_it_was=is_kept)


def _check_in_place(project: Project, install: Install, result: Hotfix) -> None:
    """Undoes the repair unless it counts as its proven copy did. In place, it may load other libraries."""
    try:
        swapped = open_folder(install.folder, install.environment, install.hashes)
        if not behaviour(project.index, swapped).matches(result.after):
            raise library.refusal("counts otherwise in its place than its proven copy did")
    except OrtpatchError as error:
        if InPlace(install).undo():
            raise
        raise OrtpatchError(
            f"The new repair does not work in {install.folder}, which has no original to go back to.",
            install.how_to_reinstall(),
        ) from error


def _finish(install: Install, result: Hotfix, backup: bool) -> Hotfix:
    """--no-backup drops the original last, as `_check_in_place` may need it."""
    if not backup:
        InPlace(install).drop_backup()
    return result.model_copy(update={"can_undo": install.has_backup, "subject": install.place})


def proven_copy(project: Project, install: Install, level: Level) -> Hotfix:
    """The repair that --install would swap in. It stays in the cache, and the install is not changed."""
    level = repairing.level_for(install.binary, level)
    if repairing.has_repair(install.binary, level):
        return repairing.already_repaired(project, install.binary, level)
    with _choose_original(project, install) as original:
        return repairing.repaired(project, original, level)


@contextmanager
def scratch_copy(project: Project, install: Install, as_it_was: bool) -> Iterator[Binary]:
    """A temporary copy of an install. With `as_it_was`, it has the kept original and no repair.

    A package is copied whole. A folder of libraries may be huge, so most of its files are linked.
    """
    binary = install.binary
    libraries = install.provider.parent
    provider = libraries / ORIGINAL if as_it_was else install.provider
    left_out = {ORIGINAL, JOURNAL, swapping.PARTIAL, install.provider.name}
    if as_it_was:
        left_out |= {provenance.FILE, NOTICE}
        left_out |= {helper.name for helper in repair_files.helpers_in(libraries)}

    def ignored(folder: str, names: list[str]) -> list[str]:
        """Dangling links too, at which `copytree` would fail."""
        return [name for name in names if name in left_out or not Path(folder, name).exists()]

    work = project.store.root / "work"
    work.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="installed-", dir=work) as scratch:
        copy = Path(scratch, install.folder.resolve().name)
        if binary.python_module:
            shutil.copytree(install.folder, copy, ignore=ignored)
            copied_provider = copy / install.provider.relative_to(install.folder)
        else:
            copy.mkdir()
            for file in libraries.iterdir():
                if file.name in left_out:
                    continue
                if file == binary.c_api:  # ORT loads the provider from its core's real folder.
                    shutil.copy(file, copy)
                else:
                    (copy / file.name).symlink_to(file)
            copied_provider = copy / install.provider.name
        shutil.copy(provider, copied_provider)
        project.store.hashes.learn_copy(copied_provider, provider)
        yield open_folder(copy, install.environment, project.store.hashes)


def undo(install: Install) -> Hotfix:
    with swapping.locked(install.provider.parent):
        if InPlace(install).undo():
            message = f"Restored {install.folder} to what it was before the repair. Restart your program."
            return Hotfix(status="restored", message=message)
    if install.binary.repair:
        raise InputError(
            f"{install.folder} has no original: it came with its repair, or got it with --no-backup.",
            install.how_to_reinstall(),
        )
    return Hotfix(
        status="nothing to undo", message=f"{install.folder} has no repair, so there is nothing to undo."
    )
