"""The patches, the matrix file and the C sources that travel with the package."""

import re
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds them under data/. In a checkout they are at the top level.
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]

PATCHES = _DATA / "patches"
MATRIX = _DATA / "matrix.yaml"
NATIVE = _PACKAGE / "native"
LICENCE = NATIVE / "LICENSE"  # It goes wherever the library in `shipped` goes.
_INCLUDE = re.compile(r'^#include "(\w+/\w+\.[ch])"', re.MULTILINE)


def import_paths() -> list[Path]:
    """For a child Python that must import the toolkit, but nothing from the working directory."""
    paths = [Path(entry) for entry in sys.path if Path(entry).resolve() != Path.cwd()]
    return [*paths, _PACKAGE.parent]


def native_source(name: str) -> str:
    return (NATIVE / name).read_text()


def native_includes(source: str) -> dict[str, str]:
    """The text of each file of `native` that this C source includes, directly or through another."""
    files: dict[str, str] = {}
    pending = _INCLUDE.findall(source)
    while pending:
        name = pending.pop()
        if name not in files:
            files[name] = native_source(name)
            pending += _INCLUDE.findall(files[name])
    return files
