"""`count`, on the GPU or on the null device of a named build."""

from collections.abc import Sequence

from ortpatch.builds import kinds
from ortpatch.builds.project import Project, binary_build
from ortpatch.errors import NotObservableError
from ortpatch.measure import null, program
from ortpatch.wheels.binary import open_binary


def count_command(
    project: Project, command: Sequence[str], use_cache: bool, null_for: str | None, keep_stdout_clean: bool
) -> program.Count:
    libraries = None
    if null_for:
        binary = open_binary(project.store, kinds.obtain(project, binary_build(null_for)))
        if not binary.cuda_major:
            raise NotObservableError(
                f"{null_for} links no shared CUDA runtime, so it cannot use the null device."
            )
        libraries = null.libraries(project.index, binary.provider, binary.provider_sha256, binary.cuda_major)
    return program.count(project.index, command, use_cache, libraries, keep_stdout_clean)
