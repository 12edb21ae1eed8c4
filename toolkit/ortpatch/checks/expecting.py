"""`inspect --expect`: whether an ORT is what a team relies on. Only a run can show that."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ortpatch.checks.inspection import Inspection, inspect_binary
from ortpatch.checks.readiness import readiness, unproved
from ortpatch.ort.installed import Install
from ortpatch.project import Project
from ortpatch.support.errors import InputError

Expected = Literal["clean", "fast", "fastest", "same-bytes"]


def held_to(found: Inspection, expected: Sequence[Expected], obstacles: Sequence[str] = ()) -> Inspection:
    unmet = [f"It is not {one}: {why}." for one in dict.fromkeys(expected) if (why := _why_not(found, one))]
    return found.model_copy(update={"unmet": "\n".join([*unmet, *obstacles]) or None})


def install_held_to(
    project: Project, install: Install, found: Inspection, expected: Sequence[Expected]
) -> Inspection:
    """With whatever would keep a program in its environment from getting what was expected."""
    unjudged = "It is in no environment, so it is not known whether it will find CUDA and cuDNN."
    ready = readiness(install)[0] if install.environment else unproved(unjudged)
    obstacles = list(_of_others(project, install, expected))
    if ready.ok is False:
        why = f"{ready.detail} Run: {ready.command}" if ready.command else ready.detail
        return held_to(found, expected, [why, *obstacles])
    return held_to(found.model_copy(update={"notes": [*found.notes, ready.detail]}), expected, obstacles)


def _of_others(project: Project, install: Install, expected: Sequence[Expected]) -> Iterator[str]:
    """A bundle for the CPU serves its own package alone, but any program may import `onnxruntime`."""
    for other in (other for other in install.others if other.has_cuda or not other.bundler):
        try:
            found = held_to(inspect_binary(project, other.binary, ""), expected)
        except InputError as error:
            why = error.cause
        else:
            why = " ".join([*found.discrepancies, found.unmet or ""]).strip()
        if why:
            yield (
                f"{other.in_words()}, and a program may get that one. {why} "
                f"If yours does not, name the folder that it uses, such as {install.folder}."
            )


def _why_not(found: Inspection, expected: Expected) -> str | None:
    """Each of clean, fast and fastest includes those before it."""
    if found.queries is None:
        return "it could not be run"
    if found.fault:
        return found.fault
    if expected == "same-bytes":
        return "--fastest rounds differently" if found.in_force == "fastest" else None
    if found.queries:
        return "its convolutions query the device on each new shape"
    if expected == "clean":
        return None
    if not found.shares_plans:
        return "it builds a plan for every convolution on each new shape"
    if expected == "fastest" and found.hotfix != "fastest":
        return "it is only fast"
    return found.lowered if found.in_force != expected else None
