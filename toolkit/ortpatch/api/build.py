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
    """A wheel that was built and tested."""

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
    """Compiles a CUDA wheel of ORT, and tests that it runs.

    A first build takes hours. One that was stopped resumes, and a repeated one comes from the cache.

    :param ref: The tag, branch or commit to build. By default v1.28.2, unless `source` is a folder or an
        archive.
    :param source: A git URL, a clone, a folder, an archive, or the name of a source in the matrix file. By
        default, the matrix file's remotes.
    :param patches: Names or paths of patches or series, applied in order. With none, the build is stock.
    :param frontend: The version of the cuDNN frontend to use in place of the one that ORT pins.
    :param arch: The GPU architectures to compile for, such as 90. By default this machine's GPU's, or else
        the matrix file's.
    :param cuda: 12 or 13. By default that of this machine's toolkit, or else 13.
    :param profile: "full", the default, or "lean", which leaves out attention and the contrib operators.
    :param graft: Compile only the CUDA provider, and put it into the official wheel.
    :param python: The Python that the wheel is for, such as "3.12". By default, the one that is running.
    :param dependencies: An archive or a folder to use in place of a pin, by its name in ORT's deps.txt.
    :param jobs: How many files to compile at once. By default, as many as the memory and the cores allow.
    :param check: Stop once the patched files have compiled, and make no wheel.
    :param out: The folder to write the wheel into. By default, `wheelhouse`.
    :param file: The matrix file. By default `./matrix.yaml`, or else the one that ortpatch ships.
    :param offline: Download nothing, and use only what the cache holds.
    :returns: A `Delivery`, with the wheel's `file`, `sha256` and `cuda_major`, and a sentence on what a query
        costs with that CUDA, `query_cost`. With `check`, a `PartialBuild`, which has the build's source,
        patches and toolchain, and lists the patched files as `compiled` or `not_compiled`.
    :raises InputError: If an argument or the matrix file is wrong.
    :raises CheckFailedError: If a patch does not fit, a graft is refused, or the wheel is not what was asked
        for. With `check`, also if a patched file does not compile.
    :raises OrtpatchError: If something that the build needs is missing, or the compile fails.
    """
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
        out = Path(out or "wheelhouse")
        require_writable(out)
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
    """None if attention does not run. The count is cached, so that a cached build need not run the wheel."""

    def measure() -> int | None:
        # The import is late, since numpy and onnx would double the time of a build that is cached.
        from ortpatch.measure import behaviour, devices

        attention = behaviour.attention(devices.NullDevice(project.index), open_binary(project.store, wheel))
        return attention.queries if attention else None

    return project.store.count(key_of("attention", project.store.digest(wheel)), measure)
