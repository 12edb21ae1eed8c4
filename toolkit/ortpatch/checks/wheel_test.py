"""What a compiled wheel must show before it is delivered."""

import os
from pathlib import Path

from ortpatch.checks.inspection import inspect_binary
from ortpatch.fetch.index import Index
from ortpatch.host import cuda, machine
from ortpatch.measure import behaviour, devices
from ortpatch.ort import binary
from ortpatch.ort.binary import Binary
from ortpatch.project import Project
from ortpatch.support import process, progress
from ortpatch.support.errors import CheckFailedError, OrtpatchError
from ortpatch.support.files import copy_file

_SCRIPT = Path(__file__).with_name("scripts") / "as_user.py"
_TIMEOUT_SECONDS = 600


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
            run_as_user(project.index, unpacked, interpreter, scratch)
    else:
        progress.note(f"The wheel was not installed and imported, as python{python} is not on PATH.")


def run_as_user(index: Index, unpacked: Binary, python: Path, scratch: Path) -> None:
    """The null device's libraries stand
    where NVIDIA's wheels put the real ones."""
    assert unpacked.cuda_major
    wheel = unpacked.source
    stand_ins = list(devices.null_libraries(index, unpacked.provider, unpacked.cuda_major).iterdir())
    python = index.new_environment(
        python, scratch / "venv", binary.requirements(unpacked), wheel.name, [wheel]
    )
    (site,) = scratch.glob("venv/lib/python*/site-packages")
    for library in stand_ins:
        folder = cuda.pip_folder(library.name, unpacked.cuda_major)
        copy_file(library, (site / folder if folder else scratch / "driver") / library.name)
    model = behaviour.one_convolution(index.store).model
    names = [library.name for library in stand_ins]
    finished = process.run(
        [python, "-I", _SCRIPT, model, *names], cwd=scratch, env=_bare(names), timeout=_TIMEOUT_SECONDS
    )
    if finished.returncode:
        raise OrtpatchError(
            "The wheel was built, but does not run on CUDA where that comes from pip.\n"
            + process.tail(finished.stdout, 6),
            "Leave out any patch to ORT's Python package or to its packaging.",
        )


def _bare(libraries: list[str]) -> process.Environment:
    """Of this environment only the library folders stay, which Python itself may need, less CUDA's."""
    kept = [str(f) for f in cuda.loader_folders() if not any((f / name).exists() for name in libraries)]
    path = ":".join(["driver", *kept])
    return {**dict.fromkeys(os.environ), "LD_LIBRARY_PATH": path, "ORT_DISABLE_TELEMETRY": "1"}
