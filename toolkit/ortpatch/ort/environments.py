"""The user's environments: which one a place belongs to, and what its Python would import."""

import errno
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from ortpatch.support import process
from ortpatch.support.errors import InputError
from ortpatch.support.printable import typed
from ortpatch.support.records import Record

# `python -c` puts the working folder on its path. It is taken off, as the user's program may run elsewhere.
_DESCRIBE = """\
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json
spec = importlib.util.find_spec("onnxruntime")
folders = list(spec and spec.submodule_search_locations or ())
version = "%d.%d" % sys.version_info[:2]
print(json.dumps([sys.prefix, sys.prefix != sys.base_prefix, version, sys.path, folders]))
"""


class Environment(Record):
    """A place where packages are installed: a venv, a conda environment, or a system's Python."""

    prefix: Path
    python: Path | None = None  # A conda environment may have none.
    version: str | None = None
    is_virtual: bool = False
    sites: list[Path] = []  # Where its Python imports from.
    ort: Path | None = None  # The package that `import onnxruntime` finds.

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()


def named(place: Path, as_run: bool = False) -> Environment:
    """By its Python, its folder, or any folder inside it. `as_run` follows PYTHONPATH, as a program would."""
    place = place.absolute()
    environment = _describe(_python_in(place) or place, as_run)
    if not environment and place.is_dir():
        environment = containing(place, as_run)
    if environment:
        return environment
    raise InputError(
        f"{place} is not a Python environment: it has no bin/python that runs.",
        "Give the folder of a venv or a conda environment, such as .venv, or the path of a Python.",
    )


def at_hand() -> Iterator[Environment]:
    """The active environment, a project's .venv, the shell's Python, and the one that ortpatch runs in."""
    shell = _of_the_shell()
    for place in filter(None, (_activated_in(shell), Path(".venv"))):
        environment = _describe(_python_in(place) or place, as_run=True)
        if environment:
            yield environment
    if shell:
        yield shell
    ours = _describe(Path(sys.executable), as_run=True)
    if ours:
        yield ours


def activated() -> Path | None:
    """The environment that the shell has entered. PATH decides which Python runs, so it comes first."""
    return _activated_in(_of_the_shell())


def _activated_in(shell: Environment | None) -> Path | None:
    announced = _announced()
    if not shell:
        return announced
    if shell.is_virtual or (announced and (shell.is_conda or shell.ort)):
        return shell.prefix if is_top(shell.prefix) else shell.python
    return announced


def surely_activated() -> Path | None:
    """`activated`, for a command that changes it, and so may not guess."""
    active, announced = activated(), _announced()
    if active and announced and active.resolve() != announced.resolve():
        raise InputError(
            f"{announced} is the active environment, but `python` on PATH is that of {active}.",
            "Name the one that you mean with --env.",
        )
    return active


def _announced() -> Path | None:
    """A venv that was entered within conda's environment comes first."""
    folder = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    return Path(folder) if folder else None


def _of_the_shell() -> Environment | None:
    for folder, name in itertools.product(os.get_exec_path(), ("python", "python3")):
        python = shutil.which(name, path=folder)
        environment = _describe(Path(python), as_run=True) if python else None
        if environment and not str(environment.version).startswith("2.") and not _is_only_ours(environment):
            return environment
    return None


def _is_only_ours(environment: Environment) -> bool:
    """uvx puts the venv that it made for ortpatch first on PATH. The user's shell does not have it there."""
    is_ours = environment.is_virtual and environment.prefix == Path(sys.prefix)
    return is_ours and not environment.ort and environment.prefix != _announced()


def is_top(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").is_file() or (folder / "conda-meta").is_dir()


def containing(inside: Path, as_run: bool = False) -> Environment | None:
    """The environment that a folder lies in, if any."""
    inside = inside.absolute()
    folders = (inside, *inside.parents)
    top = next((folder for folder in folders if is_top(folder)), None)
    python = _python_in(top) if top else None
    for folder in folders:
        python = python or _python_of_site(folder)
    environment = _describe(python, as_run) if python else None
    if not top:
        return environment
    return environment.model_copy(update={"prefix": top}) if environment else _from_files(top)


def _from_files(top: Path) -> Environment:
    """For an environment with no Python that runs here, as in an image for another platform."""
    sites = [site for site in sorted(top.glob("lib/python3*/site-packages")) if not site.parent.is_symlink()]
    ort = next((site / "onnxruntime" for site in sites if (site / "onnxruntime").is_dir()), None)
    version = sites[0].parent.name.removeprefix("python") if len(sites) == 1 else None
    is_virtual = (top / "pyvenv.cfg").is_file()
    return Environment(prefix=top, version=version, is_virtual=is_virtual, sites=sites, ort=ort)


def _python_in(prefix: Path) -> Path | None:
    return next((file for file in (prefix / "bin/python3", prefix / "bin/python") if file.is_file()), None)


def _python_of_site(site: Path) -> Path | None:
    """For PREFIX/lib/python3.N/site-packages, that Python in PREFIX/bin or else on PATH."""
    name = site.parent.name
    if not (site.name.endswith("-packages") and re.fullmatch(r"python3\.\d+t?", name)):
        return None
    python = shutil.which(site.parent.parent.parent / "bin" / name) or shutil.which(name)
    return Path(python).absolute() if python else None


def _describe(python: Path, as_run: bool) -> Environment | None:
    if not (python.is_file() and os.access(python, os.X_OK)):
        return None
    python = python.absolute()
    flags = ["-B"]
    if not as_run:
        flags.append("-E")  # It ignores PYTHONPATH.
    try:
        finished = process.run([python, *flags, "-c", _DESCRIBE], timeout=60)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
        return None
    answer = re.search(r'^\[".*\]$', finished.stdout, re.MULTILINE)
    if finished.returncode or not answer:
        return None
    prefix, is_virtual, version, sites, folders = json.loads(answer[0])
    ort = Path(folders[0]) if folders else None
    return Environment(
        prefix=Path(prefix),
        python=python,
        version=version,
        is_virtual=is_virtual,
        sites=list(map(Path, sites)),
        ort=ort,
    )


def pip(environment: Environment, *arguments: str) -> str:
    """A command that acts on this environment, whichever one is active."""
    has_pip = any((site / "pip").is_dir() for site in environment.sites)
    python = environment.python or environment.prefix
    start = [python, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", python]
    return typed([*start, *arguments])
