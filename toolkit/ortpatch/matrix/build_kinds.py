"""Every kind of build ends as a file or a folder. To add a kind, give it a field in `BuildSettings`
and a branch in `obtain`."""

from pathlib import Path

from ortpatch.compile.pipeline import Compilation
from ortpatch.config.settings import BuildSettings
from ortpatch.formats.levels import Level
from ortpatch.ort import binary, environments, releases
from ortpatch.ort.binary import Binary
from ortpatch.project import Place, Project, binary_build
from ortpatch.support import progress
from ortpatch.support.errors import CheckFailedError, InputError, refuse_flags


def obtain(project: Project, settings: BuildSettings) -> Path:
    if settings.release:
        path = releases.wheel(project.index_for(settings), settings, settings.release, settings.cuda)
    elif settings.wheel:
        path = settings.wheel
        if not settings.is_for_its_python:
            progress.idle_key(f"`python: {settings.python}`", f"it chooses a wheel, and {path.name} is given")
        if settings.platform or settings.cuda:
            _require_tags(binary.open_binary(project.store, path), settings)
    else:
        path = Compilation.plan(project, settings).wheel()
    if not settings.hotfix:
        return path
    from ortpatch.hotfixes.repairing import repaired  # Late, as it brings numpy and onnx.

    level: Level = "queries" if settings.hotfix is True else settings.hotfix
    result = repaired(project, binary.open_binary(project.store, path), level)
    if not result.output:
        raise CheckFailedError(result.message, "Remove `hotfix` from this build.")
    return result.output


def _require_tags(given: Binary, settings: BuildSettings) -> None:
    name = given.source.name
    if settings.platform not in (None, given.platform.name):
        raise InputError(
            f"{name} is for {given.platform.name}, and {settings.platform} was asked for.",
            "Leave the platform out, as a file has its own, or give a release number.",
        )
    if settings.cuda not in (None, given.cuda_major):
        raise InputError(
            f"{name} is {binary.for_cuda(given.cuda_major)}, and CUDA {settings.cuda} was asked for.",
            "Leave the CUDA out, as a file has its own, or give a release number.",
        )


def locate(
    project: Project,
    target: Place,
    env: Place | None = None,
    python: str | None = None,
    platform: str | None = None,
    cuda: int | str | None = None,
) -> Path:
    """A release is taken for the Python of `env`."""
    if env and not (python := environments.named(Path(env)).version):
        refuse_flags(f"{env} has no Python for which to choose a wheel", {"--env": env})
    settings = binary_build(target, python=python, platform=platform, cuda=cuda)
    if not settings.is_for_its_python:
        why = f"it asks for a wheel for Python {python}, and {target} is given"
        refuse_flags(why, {"--env": env, "--python": python})
    return obtain(project, settings)


def open_target(project: Project, target: str) -> Binary:
    return binary.open_binary(project.store, locate(project, target))
