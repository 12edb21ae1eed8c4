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
    if libraries := binary.with_executable_stack(unpacked):
        raise CheckFailedError(
            f"The wheel was built, but {libraries[0]} asks for an executable stack, "
            "so it would not load with glibc 2.41 or later.",
            "Remove `-z execstack`, and any linker flags for CMake, from your patches and matrix file.",
        )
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
            installed.prove(project.index, unpacked, binary.requirements(unpacked), interpreter, scratch)
    else:
        progress.note(f"The wheel was not installed and imported, as python{python} is not on PATH.")
