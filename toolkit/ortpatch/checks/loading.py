"""Whether a provider finds NVIDIA's libraries in its own environment. Those in our cache never count."""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from ortpatch.host import cuda
from ortpatch.measure import failures
from ortpatch.ort import elf
from ortpatch.ort.binary import Binary
from ortpatch.support import process

_SCRIPT = Path(__file__).with_name("scripts") / "load.py"


class Loading(NamedTuple):
    files: dict[str, Path]  # By soname.
    missing: list[str]  # Sonames.
    broken: list[str]  # The loader's error for each library that is there, and cannot be used.
    other_cuda: int | None  # The major version that is there in place of the one that it needs.
    is_from_pip: bool  # Some are in NVIDIA's wheels, where ORT does not look by itself.


def load(binary: Binary, major: int) -> Loading:
    """Tries to load each of NVIDIA's libraries that the provider needs, in its environment's Python."""
    linkage = elf.linkage(binary.provider)
    needed = [name for name in linkage.needed if cuda.NVIDIA_LIBRARY.match(name) and name != cuda.DRIVER]
    if not any(name.startswith("libcudnn") for name in needed):
        needed.append(cuda.CUDNN)  # A provider that does not link cuDNN opens it at run time.
    other_runtimes = {cuda.runtime_soname(other): other for other in cuda.QUERY if other != major}
    searched = _loader_search_path(binary, linkage)
    sites = binary.environment.sites if binary.environment else ()

    def place(soname: str) -> Path:
        """Its file, or else the bare soname, which the loader then looks for in the system's folders."""
        in_pip = cuda.pip_folder(soname, other_runtimes.get(soname, major)) or ""
        for folder in [*searched, *(site / in_pip for site in sites)]:
            if os.path.isfile(folder / soname):  # noqa: PTH113 - Path's raises on a folder that we may not read.
                return folder / soname
        return Path(soname)

    places = {soname: place(soname) for soname in (*needed, f"libnvrtc.so.{major}", *other_runtimes)}
    answers = _load_in_its_python(binary, linkage, places)
    files = {soname: Path(answer["path"]) for soname, answer in answers.items() if "path" in answer}
    errors = {soname: answers[soname]["error"] for soname in needed if soname not in files}
    missing = [soname for soname, error in errors.items() if error.startswith(f"{soname}: cannot open")]
    other_cuda = None
    if any(soname.endswith(f".so.{major}") for soname in missing):
        other_cuda = next((other for soname, other in other_runtimes.items() if soname in files), None)
    return Loading(
        files={soname: path for soname, path in files.items() if soname not in other_runtimes},
        missing=missing,
        broken=[error for soname, error in errors.items() if soname not in missing],
        other_cuda=other_cuda,
        is_from_pip=any(
            places[name].is_absolute() and places[name].parent not in searched for name in needed
        ),
    )


def _loader_search_path(binary: Binary, linkage: elf.Linkage) -> list[Path]:
    """The loader searches a DT_RPATH before LD_LIBRARY_PATH, and a DT_RUNPATH after it."""
    runpath = [Path(folder.replace("$ORIGIN", str(binary.provider.parent))) for folder in linkage.runpath]
    if linkage.has_runpath_tag:
        return [*cuda.loader_folders(), *runpath]
    return [*runpath, *cuda.loader_folders()]


def _load_in_its_python(
    binary: Binary, linkage: elf.Linkage, places: dict[str, Path]
) -> dict[str, dict[str, str]]:
    """For each soname, the "path" that was loaded, or an "error". It must have what the provider imports."""
    wanted = []
    for soname, path in places.items():
        functions = [function for function, library in linkage.imports.items() if library == soname]
        wanted.append([str(path), functions])
    python = (binary.environment and binary.environment.python) or sys.executable
    finished = process.run([python, "-I", "-B", _SCRIPT, json.dumps(wanted)], timeout=120)
    if finished.returncode:
        raise failures.ended_early(finished.returncode, finished.stdout)
    return dict(zip(places, json.loads(finished.stdout.splitlines()[-1]), strict=True))
