"""`hotfix`: a repaired copy of a binary, or a repair in place."""

import os
from pathlib import Path

from ortpatch.api.arguments import checked
from ortpatch.formats.levels import Level
from ortpatch.hotfixes import installing
from ortpatch.hotfixes.repairing import Hotfix, repaired
from ortpatch.matrix import build_kinds
from ortpatch.ort import environments, installed
from ortpatch.ort.binary import open_binary
from ortpatch.ort.installed import Install
from ortpatch.project import Place, opened
from ortpatch.support import outputs, progress
from ortpatch.support.errors import InputError, as_ours, refuse_flags
from ortpatch.support.paths import require_writable


@checked
def hotfix(
    target: Place | None = None,
    *,
    fast: bool = False,
    fastest: bool = False,
    install: bool = False,
    no_backup: bool = False,
    undo: bool = False,
    env: Place | None = None,
    python: str | None = None,
    platform: str | None = None,
    cuda: int | str | None = None,
    out: Place | None = None,
    file: Place | None = None,
    offline: bool = False,
) -> Hotfix:
    """Writes a repaired copy of a release, a wheel, an archive or a folder, or repairs an installed ORT."""
    if fastest:
        refuse_flags("--fastest includes it", {"--fast": fast})
    if install:
        refuse_flags("--install replaces an earlier repair by itself", {"--undo": undo})
    else:
        refuse_flags("it goes with --install", {"--no-backup": no_backup})
    if undo:
        refuse_flags("--undo removes any level", {"--fast": fast, "--fastest": fastest})
    if install or undo:
        refuse_flags(
            f"{'--install' if install else '--undo'} works in place", {"--out": out, "--python": python}
        )
    if install or undo or not target:
        refuse_flags(installed.HAS_ITS_OWN_TAGS, {"--platform": platform, "--cuda": cuda})
    if env:
        refuse_flags("an environment has its own Python", {"--python": python})
    level: Level = "fastest" if fastest else "fast" if fast else "queries"
    if undo:  # It needs no cache, so it works where none can be written.
        with as_ours():
            return installing.undo(_in_place(target, env))
    with opened(file, offline) as project:
        if install:
            return installing.install(project, _in_place(target, env), level, backup=not no_backup)
        if not target and not env:
            raise InputError(
                "There is nothing to repair.",
                "Name a release or a file, or repair your own ORT with --install.",
            )
        require_writable(out := Path(out or "wheelhouse"))
        if target:
            original = open_binary(
                project.store, build_kinds.locate(project, target, env, python, platform, cuda)
            )
        else:
            original = installed.in_environment(Path(str(env)), as_run=False).binary
        if original.source.is_dir() and out.resolve().is_relative_to(original.source.resolve()):
            raise InputError(
                f"{out} is inside {original.source}, and the input is never changed.",
                "Give an --out elsewhere.",
            )
        result = repaired(project, original, level)
        if not result.output:
            return result
        outputs.copy(result.output, destination := out / result.output.name)
        return result.model_copy(update={"output": destination})


def _in_place(target: Place | None, env: Place | None) -> Install:
    if target:
        refuse_flags(f"{target} is given as the place to change", {"--env": env})
    if target and not Path(target).is_dir():
        raise InputError(
            f"{target} is not a folder, so it cannot be changed in place.",
            "Give --env alone for a Python environment, or a folder alone.",
        )
    if target and not environments.is_top(Path(target)):
        return installed.at(Path(target))
    named = target or env
    found = installed.in_environment(Path(named) if named else environments.activated(), as_run=False)
    environment = found.environment
    assert environment
    if environment.is_virtual and not found.folder.resolve().is_relative_to(environment.prefix.resolve()):
        raise InputError(
            f"{environment.prefix} takes its ORT from outside itself, from {found.folder}.",
            "To change that for all who use it, give that folder in place of --env.",
        )
    for other in (other for other in found.others if other.has_cuda):
        progress.note(f"{other.in_words()}. That is left as it is.")
    python = environment.python if os.environ.get("PYTHONPATH") else None
    if python and (first := environments.named(python, as_run=True).ort) != environment.ort:
        progress.note(f"With this PYTHONPATH, Python imports another ORT: {first}. That is left as it is.")
    return found
