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


def import_paths() -> list[Path]:
    """For a child Python that must import the toolkit, but nothing from the working directory."""
    return [*(path for path in map(Path, sys.path) if path.resolve() != Path.cwd()), _PACKAGE.parent]


def native_source(name: str) -> str:
    """With our own includes written out in it, so that the text is all that a key needs."""
    return re.sub(
        r'#include "(\w+/\w+\.[ch])"', lambda found: native_source(found[1]), (NATIVE / name).read_text()
    )
