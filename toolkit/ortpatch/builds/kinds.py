"""Every kind of build ends as a file or a folder. To add a kind, give it a field in `BuildSettings`
and a branch in `obtain`."""

from pathlib import Path

from ortpatch import outputs, progress
from ortpatch.builds.from_source import Compilation
from ortpatch.builds.project import Place, Project, binary_build
from ortpatch.config.settings import BuildSettings
from ortpatch.errors import CheckFailedError, IdleFlagError, InputError
from ortpatch.host import environments
from ortpatch.levels import Level
from ortpatch.records import Record
from ortpatch.values.binaries import Binary
from ortpatch.wheels import binary


class Delivery(Record):
    file: Path
    sha256: str


def obtain(project: Project, settings: BuildSettings) -> Path:
    if settings.release:
        index, tags = project.index_for(settings), settings.tags
        path = index.wheel(binary.PROJECT, index.complete(binary.PROJECT, settings.release, tags), tags)
    elif settings.wheel:
        path = settings.wheel
        if not settings.is_for_its_python:
            progress.idle_key(f"`python: {settings.python}`", f"it chooses a wheel, and {path.name} is given")
        own = settings.platform and binary.open_binary(project.store, path).platform.name
        if own != settings.platform:
            raise InputError(
                f"{path.name} is for {own}, and {settings.platform} was asked for.",
                "Leave the platform out, as a file has its own, or give a release number.",
            )
    else:
        path = Compilation.plan(project, settings).wheel()
    if not settings.hotfix:
        return path
    from ortpatch.builds.repairing import repaired  # Late, as it brings numpy and onnx.

    level: Level = "queries" if settings.hotfix is True else settings.hotfix
    result = repaired(project, binary.open_binary(project.store, path), level)
    if not result.output:
        raise CheckFailedError(result.message, "Remove `hotfix` from this build.")
    return result.output


def locate(
    project: Project,
    target: Place,
    env: Place | None = None,
    python: str | None = None,
    platform: str | None = None,
) -> Path:
    """A release is taken for the Python of `env`."""
    if env and not (python := environments.named(Path(env)).version):
        raise IdleFlagError("--env", f"{env} has no Python for which to choose a wheel")
    settings = binary_build(target, python=python, platform=platform)
    if not settings.is_for_its_python:
        why = f"it asks for a wheel for Python {python}, and {target} is given"
        raise IdleFlagError("--env" if env else "--python", why)
    return obtain(project, settings)


def open_target(project: Project, target: str) -> Binary:
    return binary.open_binary(project.store, locate(project, target))


def deliver(project: Project, file: Path, out: Path) -> Delivery:
    outputs.copy(file, out / file.name)
    return Delivery(file=out / file.name, sha256=project.store.digest(file))
