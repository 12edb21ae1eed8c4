"""Runs a wheel as its user will: installed by pip in a new environment, with CUDA only from pip."""

import os
from pathlib import Path

from ortpatch import process
from ortpatch.errors import OrtpatchError
from ortpatch.fetch.index import Index
from ortpatch.files import copy_file
from ortpatch.host import cuda
from ortpatch.measure import behaviour, null
from ortpatch.values.binaries import Binary

_SCRIPT = Path(__file__).with_name("worker") / "as_user.py"
_TIMEOUT_SECONDS = 600


def prove(index: Index, binary: Binary, requirements: list[str], python: Path, scratch: Path) -> None:
    """The null device's libraries stand where NVIDIA's wheels put the real ones."""
    assert binary.cuda_major
    wheel = binary.source
    stand_ins = list(null.libraries(index, binary.provider, binary.cuda_major).iterdir())
    python = index.new_environment(python, scratch / "venv", requirements, wheel.name, [wheel])
    (site,) = scratch.glob("venv/lib/python*/site-packages")
    for library in stand_ins:
        folder = cuda.pip_folder(library.name, binary.cuda_major)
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
