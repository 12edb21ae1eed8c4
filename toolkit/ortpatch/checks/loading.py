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
    missing: list[str]
    broken: list[str]  # The loader's words for those that are there, and do not serve.
    other_cuda: int | None  # The major version that is there in place of the one that it needs.
    is_from_pip: bool  # Some are in NVIDIA's wheels, where ORT does not look by itself.


def load(binary: Binary, major: int) -> Loading:
    linkage, environment = elf.linkage(binary.provider), binary.environment
    needed = [name for name in linkage.needed if cuda.NVIDIA_LIBRARY.match(name) and name != cuda.DRIVER]
    if not any(name.startswith("libcudnn") for name in needed):  # It opens that itself.
        needed.append(cuda.CUDNN)
    runpath = [Path(folder.replace("$ORIGIN", str(binary.provider.parent))) for folder in linkage.runpath]
    own = (
        [*cuda.loader_folders(), *runpath] if linkage.has_runpath_tag else [*runpath, *cuda.loader_folders()]
    )
    others = {cuda.runtime_soname(other): other for other in cuda.QUERY if other != major}

    def place(soname: str) -> Path:
        """A bare name is left to the loader."""
        in_pip = cuda.pip_folder(soname, others.get(soname, major)) or ""
        folders = [*own, *(site / in_pip for site in (environment.sites if environment else ()))]
        return next(filter(os.path.isfile, (folder / soname for folder in folders)), Path(soname))

    places = {soname: place(soname) for soname in (*needed, f"libnvrtc.so.{major}", *others)}
    wanted = [
        [str(path), [f for f, of in linkage.imports.items() if of == soname]]
        for soname, path in places.items()
    ]
    python = (environment and environment.python) or sys.executable
    finished = process.run([python, "-I", "-B", _SCRIPT, json.dumps(wanted)], timeout=120)
    if finished.returncode:
        raise failures.ended_early(finished.returncode, finished.stdout)
    answers = dict(zip(places, json.loads(finished.stdout.splitlines()[-1]), strict=True))
    files = {soname: Path(answer["path"]) for soname, answer in answers.items() if "path" in answer}
    errors = {soname: answers[soname]["error"] for soname in needed if soname not in files}
    missing = [soname for soname, error in errors.items() if error.startswith(f"{soname}: cannot open")]
    instead = (other for soname, other in others.items() if soname in files)
    return Loading(
        files={soname: path for soname, path in files.items() if soname not in others},
        missing=missing,
        broken=[error for soname, error in errors.items() if soname not in missing],
        other_cuda=next(instead, None) if any(name.endswith(f".so.{major}") for name in missing) else None,
        is_from_pip=any(places[name].is_absolute() and places[name].parent not in own for name in needed),
    )
