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
    """If `quiet`, the program's output goes to standard error."""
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
