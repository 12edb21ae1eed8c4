"""Runs the patchelf of its PyPI wheel. Older ones leave stale version records and misaligned segments."""

from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ortpatch.support import process
from ortpatch.support.errors import OrtpatchError


def run(*arguments: str | Path) -> None:
    process.check([_program(), *arguments], "patchelf could not edit the provider.")


def version() -> str:
    return metadata.version("patchelf")


def _program() -> Path:
    with suppress(metadata.PackageNotFoundError):
        package = metadata.distribution("patchelf")
        # `pip install --target` moves programs to bin/ and leaves the old place in its RECORD.
        listed = [str(file) for file in package.files or () if file.name == "patchelf"]
        for name in [*listed, "bin/patchelf"]:
            path = Path(str(package.locate_file(name)))
            if path.is_file():
                return path
    raise OrtpatchError("The patchelf package is missing.", "Install ortpatch again, with its dependencies.")
