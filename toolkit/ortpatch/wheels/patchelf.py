"""Runs the patchelf of its PyPI wheel. Older ones leave stale version records and misaligned segments."""

from importlib import metadata
from pathlib import Path

from ortpatch.core import process
from ortpatch.core.errors import OrtpatchError


def patchelf(*arguments: str | Path) -> None:
    try:
        files = metadata.files("patchelf") or []
    except metadata.PackageNotFoundError:
        files = []
    programs = [Path(str(file.locate())) for file in files if file.name == "patchelf"]
    programs += [Path(str(metadata.distribution("patchelf").locate_file("bin/patchelf")))] if files else []
    program = next(filter(Path.is_file, programs), None)
    if not program:
        raise OrtpatchError(
            "The patchelf package is missing.", "Install ortpatch again, with its dependencies."
        )
    process.check([program, *arguments], "patchelf could not edit the provider.")
