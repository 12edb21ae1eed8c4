"""Every kind of build ends as a file or a folder. To add a kind, give it a field in `BuildSettings`
and a branch in `obtain`."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ortpatch.compile.pipeline import Compilation
from ortpatch.config.settings import BuildSettings
from ortpatch.formats.levels import Level
from ortpatch.ort import binary, environments, releases
from ortpatch.ort.binary import Binary
from ortpatch.project import Place, Project, binary_build
from ortpatch.source import origin
from ortpatch.support import progress
from ortpatch.support.errors import CheckFailedError, InputError, OrtpatchError, refuse_flags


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
    from ortpatch.hotfixes.repairing import repaired  # Imported late: numpy and onnx are slow to load.

    level: Level = "queries" if settings.hotfix is True else settings.hotfix
    result = repaired(project, binary.open_binary(project.store, path), level)
    if not result.output:
        raise CheckFailedError(result.message, "Remove `hotfix` from this build.")
    return result.output


def open_build(project: Project, settings: BuildSettings) -> Binary:
    return binary.open_binary(project.store, obtain(project, settings))


def without_compiling(project: Project, builds: Iterable[BuildSettings]) -> Iterator[Binary]:
    """Those builds that can be had with no compile. None is fetched until the caller asks for it."""
    for settings in builds:
        if settings.compiled:
            continue
        try:
            yield open_build(project, settings)
        except OrtpatchError:
            continue


def missing_first(project: Project, builds: Mapping[str, BuildSettings]) -> list[str]:
    """The order in which to get builds. One whose file is missing should say so before the others compile."""

    def is_there(settings: BuildSettings) -> bool:
        if settings.source:
            return origin.may_exist(project.locations, settings.source)
        return not settings.wheel or settings.wheel.exists()

    return sorted(builds, key=lambda name: is_there(builds[name]))


def _require_tags(ort: Binary, settings: BuildSettings) -> None:
    name = ort.source.name
    if settings.platform not in (None, ort.platform.name):
        raise InputError(
            f"{name} is for {ort.platform.name}, and {settings.platform} was asked for.",
            "Leave the platform out, as a file has its own, or give a release number.",
        )
    if settings.cuda not in (None, ort.cuda_major):
        raise InputError(
            f"{name} is {binary.for_cuda(ort.cuda_major)}, and CUDA {settings.cuda} was asked for.",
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
    """The file or folder that a command's TARGET means. With `env`, a release's wheel is for its Python."""
    if env:
        python = environments.named(Path(env)).version
        if not python:
            refuse_flags(f"{env} has no Python for which to choose a wheel", {"--env": env})
    settings = binary_build(target, python=python, platform=platform, cuda=cuda)
    if not settings.is_for_its_python:
        why = f"it asks for a wheel for Python {python}, and {target} is given"
        refuse_flags(why, {"--env": env, "--python": python})
    return obtain(project, settings)


def open_target(project: Project, target: str) -> Binary:
    return binary.open_binary(project.store, locate(project, target))
