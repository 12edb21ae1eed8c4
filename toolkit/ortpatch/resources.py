"""The patches, the matrix file and the C sources that travel with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds them under data/. In a checkout they are at the top level.
_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1]

PATCHES = _DATA / "patches"
MATRIX = _DATA / "matrix.yaml"
NATIVE = _PACKAGE / "native"


def native_source(name: str) -> str:
    return (NATIVE / name).read_text()


def native_sources() -> list[str]:
    """All of the C, for the keys of what is compiled from it."""
    return [path.read_text() for path in sorted(NATIVE.glob("*/*"))]
