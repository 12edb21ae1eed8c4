"""What a compiled wheel must show before it is delivered."""

from pathlib import Path

from ortpatch import progress
from ortpatch.builds.inspection import inspect_binary
from ortpatch.builds.project import Project
from ortpatch.errors import CheckFailedError, OrtpatchError
from ortpatch.host import machine
from ortpatch.measure import installed
from ortpatch.wheels import binary


def prove(project: Project, wheel: Path, python: str, scratch: Path) -> None:
    unpacked = binary.open_binary(project.store, wheel)
    with progress.step("Running the wheel on the null device"):
        found = inspect_binary(project, unpacked, wheel.name)
    if found.queries is None:
        raise OrtpatchError(
            "\n".join(["The wheel was built, but does not run.", *found.notes]),
            "Try another --frontend, or fewer patches.",
        )
    if found.discrepancies:
        raise CheckFailedError("\n".join(["The wheel is not what was asked for.", *found.discrepancies]))
    if interpreter := machine.interpreter(python):
        with progress.step("Installing the wheel with pip, and running it as its user will"):
            installed.prove(project.index, wheel, unpacked, interpreter, scratch)
    else:
        progress.note(f"The wheel was not installed and imported, as python{python} is not on PATH.")
