"""`build`: a wheel from source."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ortpatch.api.arguments import checked
from ortpatch.compile.pipeline import Compilation, PartialBuild
from ortpatch.config import reader
from ortpatch.config.settings import DEFAULT_REF, BuildSettings
from ortpatch.ort import provenance, query_cost
from ortpatch.ort.binary import open_binary
from ortpatch.project import Place, Project, opened
from ortpatch.source.patchfile import ATTENTION_FIX, FRONTEND
from ortpatch.support import outputs, progress
from ortpatch.support.errors import refuse_flags
from ortpatch.support.files import key_of
from ortpatch.support.paths import require_writable
from ortpatch.support.records import Record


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
) -> Delivery | PartialBuild:
    """Compiles a CUDA wheel and proves that it runs. With `check`, compiles only the patched files."""
    if check:
        refuse_flags("--check makes no wheel", {"--out": out})
    if frontend:
        refuse_flags("--frontend replaces it", {f"--dependency {FRONTEND}": FRONTEND in (dependencies or {})})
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
