"""`hotfix`: a repaired copy of a binary, or a repair in place."""

import os
from pathlib import Path

from ortpatch.api.arguments import checked
from ortpatch.formats.levels import Level
from ortpatch.hotfixes import installing
from ortpatch.hotfixes.repairing import Hotfix, repaired
from ortpatch.matrix import build_kinds
from ortpatch.ort import environments, installed, packagings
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
    """Writes a repaired copy of a release, a wheel, an archive or a folder, or repairs an installed ORT.

    Nothing is written until the repair has passed its proof on the null device.

    :param target: A release number, a wheel, an archive of ORT's C API, or a folder. With `install` or
        `undo`, the folder to change. Without it, the ORT of `env` is taken.
    :param fast: Also make equal convolutions share one plan. Outputs do not change. With neither this nor
        `fastest`, the repair only removes the queries.
    :param fastest: As `fast`, and take cuDNN's heuristic mode A. Outputs are rounded differently.
    :param install: Repair an installed ORT in place, and keep its original provider.
    :param no_backup: With `install`, keep no original, so that the repair cannot be undone.
    :param undo: Restore an installed ORT to what it was before `install`.
    :param env: A venv or conda environment, or its Python. With `install` or `undo`, the default is the
        active one. With a release number, the wheel is for that environment's Python.
    :param python: The Python that a release's wheel is for, such as "3.12". The default is this one.
    :param platform: The platform that a release's wheel is for, such as "aarch64". The default is this one.
    :param cuda: The CUDA that the target must be for, 12 or 13. It chooses among a release's wheels.
    :param out: The folder that the copy is written in. The default is `wheelhouse`.
    :param file: The matrix file, for the indexes that it names. The default is ./matrix.yaml, or else the
        one that is shipped.
    :param offline: Download nothing, and use only what is in the cache.
    :returns: What was done. Its `status` is "repaired", "already repaired", "unaffected", "restored" or
        "nothing to undo". `output` is the copy, or the folder that was repaired in place, or None if no
        repair was written. `before` and `after` hold the counts of queries and plans.
    :raises InputError: If the arguments conflict, or the input is no ORT for CUDA, or is damaged.
    :raises CheckFailedError: If this provider cannot be repaired, or the repair fails its proof.
    :raises OrtpatchError: If something that is needed is missing or broke.
    """
    if fastest:
        refuse_flags("--fastest includes it", {"--fast": fast})
    if install and undo:
        raise InputError(
            "--install and --undo cannot act together.",
            "To restore ORT, leave out --install and its level. To repair it again, leave out --undo.",
        )
    if not install:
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
            return installing.repair_in_place(project, _in_place(target, env), level, backup=not no_backup)
        if not target and not env:
            raise InputError(
                "There is nothing to repair.",
                "Name a release or a file, or repair your own ORT with --install.",
            )
        out = Path(out or "wheelhouse")
        require_writable(out)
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
        result = repaired(project, original, level).model_copy(update={"subject": original.source.name})
        if not result.output:
            return result
        destination = out / result.output.name
        outputs.copy(result.output, destination)
        return result.model_copy(update={"output": destination})


def _in_place(target: Place | None, env: Place | None) -> Install:
    """The install that --install or --undo is to change."""
    if target:
        refuse_flags(f"{target} is given as the place to change", {"--env": env})
    if target and not (Path(target).is_dir() or packagings.is_program(Path(target))):
        raise InputError(
            f"{target} is not a folder or a program, so it cannot be changed in place.",
            "Give --env alone for a Python environment, or a folder or a program alone.",
        )
    if target and not environments.is_top(Path(target)):
        return installed.named(Path(target), as_run=False)
    named = target or env
    install = installed.in_environment(
        Path(named) if named else environments.surely_activated(), as_run=False
    )
    environment = install.environment
    assert environment
    if environment.is_virtual and not install.folder.resolve().is_relative_to(environment.prefix.resolve()):
        raise InputError(
            f"{environment.prefix} takes its ORT from outside itself, from {install.folder}.",
            "To change that for all who use it, give that folder in place of --env.",
        )
    for other in install.others:
        if other.has_cuda:
            progress.note(f"{other.in_words()}. That is left as it is.")
    if environment.python and os.environ.get("PYTHONPATH"):
        imported = environments.named(environment.python, as_run=True).ort
        if imported != environment.ort:
            progress.note(
                f"With this PYTHONPATH, Python imports another ORT: {imported}. That is left as it is."
            )
    return install
