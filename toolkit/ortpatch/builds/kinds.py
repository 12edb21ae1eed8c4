"""Every kind of build ends as a file or a folder. To add a kind, give it a field in `BuildSettings`
and a branch in `obtain`."""

from pathlib import Path

from ortpatch import outputs, progress
from ortpatch.architecture import THIS_PYTHON
from ortpatch.builds.from_source import Compilation
from ortpatch.builds.project import Place, Project, binary_build
from ortpatch.config.settings import BuildSettings
from ortpatch.errors import CheckFailedError
from ortpatch.host import environments
from ortpatch.records import Binary, Record
from ortpatch.wheels import binary


class Delivery(Record):
    file: Path
    sha256: str


def obtain(project: Project, settings: BuildSettings) -> Path:
    if settings.release:
        index, python = project.index_for(settings), settings.python or THIS_PYTHON
        path = index.wheel(binary.PROJECT, index.complete(binary.PROJECT, settings.release, python), python)
    elif settings.wheel:
        path = settings.wheel
        if settings.python:
            progress.no_effect(f"python {settings.python}", f"it chooses a wheel, and {path.name} is given")
    else:
        path = Compilation.plan(project, settings).wheel()
    if not settings.hotfix:
        return path
    from ortpatch.builds.repairing import repaired  # Late, as it brings numpy and onnx.

    result = repaired(project, path, "queries" if settings.hotfix is True else settings.hotfix)
    if not result.output:
        raise CheckFailedError(result.message, "Remove `hotfix` from this build.")
    return result.output


def locate(project: Project, target: Place | None, env: Place | None, python: str | None = None) -> Path:
    """What a command is about. With no target it is the ORT in `env`, or else in the active environment."""
    if not target:
        if python:
            progress.no_effect("--python", "an installed ORT has its own Python")
        return environments.with_ort(Path(env) if env else None)[1]
    settings = binary_build(target, python=python)
    if env and (wanted := environments.named(Path(env)).python) and settings.release:
        settings = binary_build(target, python=wanted)
    elif env:
        progress.no_effect("--env", f"it chooses the wheel of a release, and {target} is given")
    return obtain(project, settings)


def is_environment(path: Place) -> bool:
    return Path(path, "pyvenv.cfg").is_file() or Path(path, "conda-meta").is_dir()


def open_target(project: Project, target: str) -> Binary:
    return binary.open_binary(project.store, locate(project, target, None))


def deliver(project: Project, file: Path, out: Path) -> Delivery:
    outputs.copy(file, out / file.name)
    return Delivery(file=out / file.name, sha256=project.store.digest(file))
