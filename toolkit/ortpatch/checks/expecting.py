"""`inspect --expect`: whether an ORT is what a team relies on. Only a run can show that."""

from collections.abc import Iterator, Sequence
from typing import Literal

from ortpatch.checks.inspection import Inspection, inspect_binary
from ortpatch.checks.readiness import readiness, unproved
from ortpatch.host import machine
from ortpatch.ort.installed import Install
from ortpatch.project import Project
from ortpatch.support.errors import InputError

Expected = Literal["clean", "fast", "fastest", "same-bytes"]


def held_to(
    inspection: Inspection, expected: Sequence[Expected], obstacles: Sequence[str] = ()
) -> Inspection:
    """The inspection with `unmet` filled in: a line for each expectation that fails, then `obstacles`."""
    unmet = []
    for expectation in dict.fromkeys(expected):
        why = _why_not(inspection, expectation)
        if why:
            unmet.append(f"It is not {expectation}: {why}.")
    return inspection.model_copy(update={"unmet": "\n".join([*unmet, *obstacles]) or None})


def install_held_to(
    project: Project, install: Install, inspection: Inspection, expected: Sequence[Expected]
) -> Inspection:
    """As `held_to`, with whatever would keep a program in its environment from getting what was expected."""
    # An archive, or a folder on a machine with no GPU, is yet to go where it will run.
    if install.environment or (not install.archive and machine.gpu()):
        ready, _ = readiness(install, strict=True)
    else:
        ready = unproved("It is in no environment, so it is not known whether it will find CUDA and cuDNN.")
    obstacles = list(_of_other_installs(project, install, expected))
    if ready.ok is False:
        why = f"{ready.detail} Run: {ready.command}" if ready.command else ready.detail
        return held_to(inspection, expected, [why, *obstacles])
    with_note = inspection.model_copy(update={"notes": [*inspection.notes, ready.detail]})
    return held_to(with_note, expected, obstacles)


def _of_other_installs(project: Project, install: Install, expected: Sequence[Expected]) -> Iterator[str]:
    """A program may load another ORT of the same environment, so each must meet the expectation too."""
    for other in install.others:
        # A bundled ORT for the CPU serves only the package that brought it. An `onnxruntime` for the CPU
        # still counts, as any program may import that.
        if other.bundler and not other.has_cuda:
            continue
        try:
            inspection = held_to(inspect_binary(project, other.binary, ""), expected)
        except InputError as error:
            why = error.cause
        else:
            why = " ".join([*inspection.discrepancies, inspection.unmet or ""]).strip()
        if why:
            yield (
                f"{other.in_words()}, and a program may get that one. {why} "
                f"If yours does not, name the folder that it uses, such as {install.folder}."
            )


def _why_not(inspection: Inspection, expected: Expected) -> str | None:
    """Each of clean, fast and fastest includes those before it."""
    if inspection.queries is None:
        return "it could not be run"
    if inspection.fault:
        return inspection.fault
    if expected == "same-bytes":
        return "--fastest rounds differently" if inspection.in_force == "fastest" else None
    if inspection.queries:
        return "its convolutions query the device on each new shape"
    if expected == "clean":
        return None
    if not inspection.shares_plans:
        return "it builds a plan for every convolution on each new shape"
    if expected == "fastest" and inspection.hotfix != "fastest":
        return "it is only fast"
    return inspection.lowered if inspection.in_force != expected or inspection.caches_off else None
