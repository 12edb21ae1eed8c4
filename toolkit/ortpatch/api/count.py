"""`count`, on the GPU or on the null device of a named build."""

from collections.abc import Sequence

from ortpatch.builds import kinds
from ortpatch.builds.project import Place, binary_build, opened
from ortpatch.errors import NotObservableError
from ortpatch.measure import null, program
from ortpatch.wheels.binary import open_binary


def count(
    command: Sequence[str], cache: bool, null_for: str | None, quiet: bool, file: Place | None, offline: bool
) -> program.Count:
    """If `quiet`, the program's output goes to standard error."""
    with opened(file, offline) as project:
        libraries = None
        if null_for:
            ort = open_binary(project.store, kinds.obtain(project, binary_build(null_for)))
            if not ort.cuda_major:
                raise NotObservableError(
                    f"{null_for} links no shared CUDA runtime, so it cannot use the null device."
                )
            libraries = null.libraries(project.index, ort.provider, ort.provider_sha256, ort.cuda_major)
        return program.count(project.index, command, cache, libraries, quiet)
