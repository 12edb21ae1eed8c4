"""The user's Python environments: where one keeps its ORT, and which Python runs it."""

import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from ortpatch import process
from ortpatch.errors import InputError, NotObservableError, UnavailableError

_DESCRIBE = """\
import importlib.util, json, sys
found = importlib.util.find_spec("onnxruntime")
folders = list(found and found.submodule_search_locations or ())
print(json.dumps([sys.prefix, sys.prefix != sys.base_prefix, "%d.%d" % sys.version_info[:2], folders]))
"""


class Environment(NamedTuple):
    prefix: Path
    is_virtual: bool
    python: str  # Its version.
    ort: Path | None  # The package's folder.


def named(place: Path) -> Environment:
    """By its folder, or by its Python."""
    place = place.absolute()
    python = next(filter(Path.is_file, (place / "bin/python3", place / "bin/python", place)), None)
    # -E, as our PYTHONPATH is not that environment's.
    if found := python and os.access(python, os.X_OK) and _describe(python, "-E"):
        return found
    raise InputError(
        f"{place} is not a Python environment: it has no bin/python that runs.",
        "Give the folder of a venv or a conda environment, such as .venv, or the path of a Python.",
    )


def with_ort(place: Path | None) -> tuple[Environment, Path]:
    """That environment, or else the first with an ORT of the active one, PATH's and ours."""
    if place:
        if (found := named(place)).ort:
            return found, found.ort
        raise UnavailableError(
            f"No onnxruntime is installed in {place}.",
            "Install onnxruntime-gpu there, or name another environment with --env.",
        )
    entered = [f"{folder}/bin/python" for folder in [activated()] if folder]
    for python in filter(None, map(shutil.which, (*entered, "python3", sys.executable))):
        if (active := _describe(Path(python))) and active.ort:
            return active, active.ort
    raise UnavailableError(
        "No onnxruntime is installed here.",
        "Activate its environment, or name that with --env .venv. Or name a target, such as 1.28.0.",
    )


def activated() -> Path | None:
    """The environment that the shell has entered. A venv may be entered within conda's."""
    folder = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return Path(folder) if folder else None


def _describe(python: Path, *flags: str) -> Environment | None:
    finished = process.run([python.absolute(), *flags, "-c", _DESCRIBE], cwd=Path("/"), timeout=60)
    answer = re.search(r'^\[".*\]$', finished.stdout, re.MULTILINE)
    if finished.returncode or not answer:
        return None
    prefix, is_virtual, version, folders = json.loads(answer[0])
    return Environment(Path(prefix), is_virtual, version, Path(folders[0]) if folders else None)


def python_of(site: Path) -> Path | None:
    """The Python that imports from this site-packages folder."""
    if not re.fullmatch(r"python3\.\d+t?", name := site.parent.name):
        return None
    found = shutil.which(site.parents[2] / "bin" / name) or shutil.which(name)
    return Path(found).absolute() if found else None


def conda_prefix(inside: Path) -> Path | None:
    """The conda environment that holds this path, unless a venv within it does."""
    for folder in inside.absolute().parents:
        if (folder / "pyvenv.cfg").is_file():
            break
        if (folder / "conda-meta").is_dir():
            return folder
    return None


def listed_sizes(record: Path) -> dict[str, str]:
    """The files of a RECORD, with their sizes."""
    rows = csv.reader(record.read_text(errors="replace").splitlines())
    return {row[0]: row[-1] for row in rows if row}


def require_not_overwritten(site: Path) -> None:
    """The CPU and GPU packages install the same files, and no installer objects."""
    records = sorted(site.glob("onnxruntime_gpu-*.dist-info/RECORD"))
    if not records:
        return
    cpu = [_version(info) for info in site.glob("onnxruntime-*.dist-info")]
    cores = {site / n: size for n, size in listed_sizes(records[-1]).items() if "pybind11_state." in n}
    version = _version(records[-1].parent)
    if not all(map(Path.is_file, cores)):
        cause = (
            f"Files of onnxruntime-gpu {version} are gone from {site}, as when onnxruntime is uninstalled."
        )
    elif cpu and any(size and size != str(core.stat().st_size) for core, size in cores.items()):
        cause = (
            f"The CPU package, onnxruntime {cpu[0]}, has overwritten onnxruntime-gpu {version} in {site}. "
            "Everything there runs on the CPU."
        )
    else:
        return
    wanted = "YOUR_WHEEL" if "+" in version else f"onnxruntime-gpu=={version}"
    raise NotObservableError(
        cause,
        f"With pip: pip uninstall -y onnxruntime onnxruntime-gpu && pip install {wanted}\n"
        "With uv: under [tool.uv] in pyproject.toml, add\n"
        "  override-dependencies = [\"onnxruntime; sys_platform == 'never'\"]\n"
        "and run: uv sync --reinstall-package onnxruntime-gpu",
    )


def _version(dist_info: Path) -> str:
    return dist_info.stem.partition("-")[2]
