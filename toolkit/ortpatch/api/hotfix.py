"""`hotfix`: a repaired copy of a binary, or a repair in place."""

from pathlib import Path

from ortpatch import outputs
from ortpatch.api.arguments import checked
from ortpatch.builds import installing, kinds
from ortpatch.builds.project import Place, opened
from ortpatch.builds.repairing import Hotfix, repaired
from ortpatch.errors import InputError
from ortpatch.host import environments
from ortpatch.paths import require_writable
from ortpatch.records import Level

_CLASHES = {
    ("fast", "fastest"): "--fastest includes --fast",
    ("install", "undo"): "--install replaces an earlier repair by itself",
    ("env", "python"): "an environment has its own Python",
    **{(flag, "undo"): "--undo removes any level" for flag in ("fast", "fastest")},
    **{
        (flag, other): f"--{flag} works in place"
        for flag in ("install", "undo")
        for other in ("out", "python")
    },
}


@checked
def hotfix(
    target: Place | None = None,
    *,
    fast: bool = False,
    fastest: bool = False,
    install: bool = False,
    undo: bool = False,
    env: Place | None = None,
    python: str | None = None,
    out: Place | None = None,
    file: Place | None = None,
    offline: bool = False,
) -> Hotfix:
    """Writes a repaired copy of a release, a wheel, an archive or a folder, or repairs an installed ORT."""
    given = dict(fast=fast, fastest=fastest, install=install, undo=undo, env=env, python=python, out=out)  # noqa: C408
    for (one, other), why in _CLASHES.items():
        if given[one] and given[other]:
            raise InputError(f"--{one} and --{other} were both given.", f"Give one: {why}.")
    level: Level = "fastest" if fastest else "fast" if fast else "queries"
    with opened(file, offline) as project:
        if install or undo:
            folder = _in_place(target, Path(env) if env else None)
            return installing.undo(project, folder) if undo else installing.install(project, folder, level)
        if not target and not env:
            raise InputError(
                "There is nothing to repair.",
                "Name a release or a file, or repair your own ORT with --install.",
            )
        require_writable(out := Path(out or "wheelhouse"))
        source = kinds.locate(project, target, env, python)
        if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
            raise InputError(
                f"{out} is inside {source}, and the input is never changed.", "Give an --out elsewhere."
            )
        result = repaired(project, source, level)
        if not result.output:
            return result
        outputs.copy(result.output, destination := out / result.output.name)
        return result.model_copy(update={"output": destination})


def _in_place(target: Place | None, env: Path | None) -> Path:
    if target and (env or not Path(target).is_dir()):
        raise InputError(
            f"{target} is not a folder, so it cannot be changed in place."
            if not env
            else f"{target} and --env were both given.",
            "Give --env alone for a Python environment, or a folder alone.",
        )
    if target:
        return Path(target).absolute() if not kinds.is_environment(target) else _in_place(None, Path(target))
    environment, package = environments.with_ort(env or environments.activated())
    if environment.is_virtual and not package.resolve().is_relative_to(environment.prefix.resolve()):
        raise InputError(
            f"{environment.prefix} takes its ORT from outside itself, from {package}.",
            "To change that for all who use it, give that folder in place of --env.",
        )
    return package
