"""`build`: a wheel from source."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ortpatch import outputs, progress, query_cost
from ortpatch.api.arguments import checked
from ortpatch.builds.from_source import Check, Compilation
from ortpatch.builds.project import Place, Project, opened
from ortpatch.config import reader
from ortpatch.config.settings import DEFAULT_REF, BuildSettings
from ortpatch.errors import IdleFlagError
from ortpatch.files import key_of
from ortpatch.paths import require_writable
from ortpatch.records import Record
from ortpatch.source.patchfile import ATTENTION_FIX, FRONTEND
from ortpatch.wheels import provenance
from ortpatch.wheels.binary import open_binary


class Delivery(Record):
    file: Path
    sha256: str
    cuda_major: int
    query_cost: str


@checked
def build(
    ref: str | None = None,
    *,
    source: Place | None = None,
    patches: Place | Sequence[Place] = (),
    frontend: str | None = None,
    arch: int | str | Sequence[int | str] = (),
    cuda: int | str | None = None,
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
        raise IdleFlagError("--out", "--check makes no wheel")
    if frontend and FRONTEND in (dependencies or {}):
        raise IdleFlagError(f"--dependency {FRONTEND}", "--frontend replaces it")
    with opened(file, offline) as project:
        project.override(dependencies or {}, jobs)
        settings = reader.from_options(
            BuildSettings,
            ref=ref or (None if source else DEFAULT_REF),
            source=project.local(source),
            patches=project.patch_names(patches),
            frontend=frontend,
            arch=arch,
            cuda=cuda,
            profile=profile,
            graft=graft,
            python=python,
        )
        if check:
            return Compilation.plan(project, settings).check()
        require_writable(out := Path(out or "wheelhouse"))
        wheel = Compilation.plan(project, settings).wheel()
        queries = _attention_queries(project, wheel)
        if queries is None and settings.profile == "full":
            progress.note("This wheel's attention could not be run on the null device, and is untested.")
        elif queries:
            progress.note(
                f"This wheel's attention in fp16 still queries on each new length ({queries} queries on the "
                f"null device). To remove those, add --patch {ATTENTION_FIX}."
            )
        outputs.copy(wheel, out / wheel.name)
        major = provenance.of_wheel(wheel).cuda_major
        return Delivery(
            file=out / wheel.name,
            sha256=project.store.digest(wheel),
            cuda_major=major,
            query_cost=query_cost.in_words(major),
        )


def _attention_queries(project: Project, wheel: Path) -> int | None:
    """Remembered, so that a build which is cached says the same, and as quickly."""

    def measure() -> int | None:
        # Late: numpy and onnx would double the time of a build that is cached.
        from ortpatch.measure import behaviour, devices

        found = behaviour.attention(devices.NullDevice(project.index), open_binary(project.store, wheel))
        return found.queries if found else None

    return project.store.count(key_of("attention", project.store.digest(wheel)), measure)
