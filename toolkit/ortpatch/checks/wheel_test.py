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


def check_wheel(project: Project, wheel: Path, python: str, scratch: Path) -> None:
    unpacked = binary.open_binary(project.store, wheel)
    libraries = binary.with_executable_stack(unpacked)
    if libraries:
        raise CheckFailedError(
            f"The wheel was built, but {libraries[0]} asks for an executable stack, "
            "so it would not load with glibc 2.41 or later.",
            "Remove `-z execstack`, and any linker flags for CMake, from your patches and matrix file.",
        )
    with progress.step("Running the wheel on the null device"):
        inspection = inspect_binary(project, unpacked, wheel.name)
    if inspection.queries is None:
        raise OrtpatchError(
            "\n".join(["The wheel was built, but does not run.", *inspection.notes]),
            "Try another --frontend, or fewer patches.",
        )
    if inspection.discrepancies:
        raise CheckFailedError("\n".join(["The wheel is not what was asked for.", *inspection.discrepancies]))
    interpreter = machine.interpreter(python)
    if interpreter:
        with progress.step("Installing the wheel with pip, and running it as its user will"):
            run_as_user(project.index, unpacked, interpreter, scratch)
    else:
        progress.note(f"The wheel was not installed and imported, as python{python} is not on PATH.")


def run_as_user(index: Index, unpacked: Binary, python: Path, scratch: Path) -> None:
    """Installs the wheel in a new environment, and runs one convolution there with nothing of ours loaded.

    The null libraries are put where NVIDIA's wheels put the real ones, so that ORT must find them as it
    would for a user.
    """
    assert unpacked.cuda_major
    wheel = unpacked.source
    null_libraries = list(devices.null_libraries(index, unpacked.provider, unpacked.cuda_major).iterdir())
    python = index.new_environment(
        python, scratch / "venv", binary.requirements(unpacked), wheel.name, [wheel]
    )
    (site,) = scratch.glob("venv/lib/python*/site-packages")
    for library in null_libraries:
        folder = cuda.pip_folder(library.name, unpacked.cuda_major)
        copy_file(library, (site / folder if folder else scratch / "driver") / library.name)
    model = behaviour.one_convolution(index.store).model
    names = [library.name for library in null_libraries]
    finished = process.run(
        [python, "-I", _SCRIPT, model, *names],
        cwd=scratch,
        env=_bare_environment(names),
        timeout=_TIMEOUT_SECONDS,
    )
    if finished.returncode:
        raise OrtpatchError(
            "The wheel was built, but does not run on CUDA where that comes from pip.\n"
            + process.tail(finished.stdout, 6),
            "Leave out any patch to ORT's Python package or to its packaging.",
        )


def _bare_environment(libraries: list[str]) -> process.Environment:
    """An environment with all of the caller's variables unset, so that none can help the wheel find CUDA.

    Python itself may need LD_LIBRARY_PATH, so its folders stay, but for those that hold one of `libraries`.
    """
    folders = ["driver"]
    for folder in cuda.loader_folders():
        if not any((folder / name).exists() for name in libraries):
            folders.append(str(folder))
    path = ":".join(folders)
    return {**dict.fromkeys(os.environ), "LD_LIBRARY_PATH": path, "ORT_DISABLE_TELEMETRY": "1"}
