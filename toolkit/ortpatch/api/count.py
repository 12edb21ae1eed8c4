"""`count`, on the GPU or on the null device of a named build."""

from collections.abc import Sequence
from typing import Any

from ortpatch.matrix import build_kinds
from ortpatch.measure import counting
from ortpatch.project import opened
from ortpatch.support import platforms
from ortpatch.support.errors import InputError, NotObservableError


def count(
    command: Sequence[str], cache: bool, null_for: str | None, quiet: bool, **common: Any
) -> counting.Count:
    """Runs a program, and counts its queries and its cuDNN plans. On a GPU, it times the planning.

    :param command: The program and its arguments.
    :param cache: Whether to answer repeated queries from a cache, as a hotfix would.
    :param null_for: The ORT that the program uses, to run it on the null device. None means the GPU.
    :param quiet: Whether the program's output goes to standard error.
    :param common: The options that every command has.
    :returns: The time spent planning, the counts, any warnings, and the program's exit status.
    """
    with opened(**common) as project:
        ort = build_kinds.open_target(project, null_for) if null_for else None
        if ort and not ort.cuda_major:
            raise NotObservableError(
                f"{null_for} links no shared CUDA runtime, so it cannot use the null device."
            )
        if ort and ort.platform != platforms.this():
            raise InputError(
                f"{null_for} is for {ort.platform.name}, and no program on this machine can load it.",
                f"Give --null the ORT that your program uses, which is for {platforms.this().name}.",
            )
        return counting.count(project.index, command, cache, ort, quiet)
