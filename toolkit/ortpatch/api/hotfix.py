"""`hotfix`: a repaired copy of a binary."""

import shutil
from pathlib import Path

from ortpatch.api.arguments import checked
from ortpatch.builds import kinds
from ortpatch.builds.project import Place, binary_build, opened
from ortpatch.builds.repairing import Hotfix, repaired
from ortpatch.errors import InputError
from ortpatch.files import copy_file, remove, replacing


@checked
def hotfix(
    target: Place,
    *,
    fast: bool = False,
    fastest: bool = False,
    python: str | None = None,
    out: Place = "wheelhouse",
    file: Place | None = None,
    offline: bool = False,
) -> Hotfix:
    """Writes a repaired copy of a release, a wheel, an archive or a folder."""
    if fast and fastest:
        raise InputError("--fast and --fastest were both given.", "Give one: --fastest includes --fast.")
    with opened(file, offline) as project:
        source = kinds.obtain(project, binary_build(target, python=python))
        if source.is_dir() and Path(out).resolve().is_relative_to(source.resolve()):
            raise InputError(
                f"{out} is inside {source}, and the input is never changed.", "Give an --out elsewhere."
            )
        result = repaired(project, source, "fastest" if fastest else "fast" if fast else "queries")
        if not result.output:
            return result
        destination = Path(out, result.output.name)
        if result.output.is_dir():
            with replacing(destination) as partial:
                shutil.copytree(result.output, partial, symlinks=True)
                remove(destination)
        else:
            copy_file(result.output, destination)
        return result.model_copy(update={"output": destination})
