"""Every kind of build ends as a file or a folder. To add a kind, give it a field in `BuildSettings`
and a branch in `obtain`."""

from pathlib import Path

from ortpatch.architecture import THIS_PYTHON
from ortpatch.builds.from_source import Compilation
from ortpatch.builds.project import Project, binary_build
from ortpatch.config.settings import BuildSettings
from ortpatch.errors import CheckFailedError
from ortpatch.records import Binary
from ortpatch.wheels import binary
from ortpatch.wheels.repairs import query_cache


def obtain(project: Project, settings: BuildSettings) -> Path:
    if settings.release:
        index, python = project.index_for(settings), settings.python or THIS_PYTHON
        path = index.wheel(binary.PROJECT, index.complete(binary.PROJECT, settings.release, python), python)
    elif settings.wheel:
        path = settings.wheel
    else:
        path = Compilation.plan(project, settings).wheel()
    if not settings.hotfix:
        return path
    from ortpatch.builds.repairing import repaired  # Late, as it brings numpy and onnx.

    result = repaired(project, path, query_cache.NAME)
    if not result.output:
        raise CheckFailedError(result.message, "Remove `hotfix` from this build.")
    return result.output


def open_target(project: Project, target: str) -> Binary:
    return binary.open_binary(project.store, obtain(project, binary_build(target)))
