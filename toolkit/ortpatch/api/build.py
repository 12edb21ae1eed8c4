"""`build`: a wheel from source."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ortpatch.api.arguments import checked
from ortpatch.builds.from_source import Check, Compilation
from ortpatch.builds.kinds import Delivery, deliver
from ortpatch.builds.project import Place, opened
from ortpatch.config import reader
from ortpatch.config.settings import DEFAULT_REF, BuildSettings
from ortpatch.errors import InputError
from ortpatch.paths import require_writable


@checked
def build(
    ref: str | None = None,
    *,
    source: Place | None = None,
    patches: Place | Sequence[Place] = (),
    frontend: str | None = None,
    arch: int | str | Sequence[int | str] = (),
    profile: str | None = None,
    graft: bool = False,
    python: str | None = None,
    dependencies: Mapping[str, Place] | None = None,
    jobs: int | None = None,
    check: bool = False,
    out: Place | None = None,
    file: Place | None = None,
    offline: bool = False,
) -> Delivery | Check:
    """Compiles a CUDA wheel and proves that it runs. With `check`, compiles only the patched files."""
    if check and out:
        raise InputError("--check makes no wheel.", "Leave out --out.")
    with opened(file, offline) as project:
        project.override(dependencies or {}, jobs)
        settings = reader.from_options(
            BuildSettings,
            ref=ref or (None if source else DEFAULT_REF),
            source=project.local(source),
            patches=project.patch_names(patches),
            frontend=frontend,
            arch=arch,
            profile=profile,
            graft=graft,
            python=python,
        )
        if check:
            return Compilation.plan(project, settings).check()
        require_writable(out := Path(out or "wheelhouse"))
        return deliver(project, Compilation.plan(project, settings).wheel(), out)
