"""A path as the user wrote it, read alike on the command line, in the matrix file and in a variable."""

import os
from pathlib import Path

from ortpatch.support.errors import InputError


def with_home(text: str | Path) -> str:
    """As in a shell, `~` and `~NAME` are home folders, and an unknown NAME stays as it is."""
    return os.path.expanduser(text)  # noqa: PTH111 - Path's own raises for that, and would tidy a URL.


def from_caller(text: str | Path) -> str:
    """`with_home`, for a path that may be read again: `Path` turns `./~` into `~`."""
    text = with_home(text)
    return str(Path(text).absolute()) if text.startswith("./") and str(Path(text)).startswith("~") else text


def can_be_path(name: str) -> bool:
    """For a name read from a file that may be damaged. The system raises an error at any other."""
    encoded = name.encode(errors="replace")
    return 0 < len(encoded) < 4096 and b"\0" not in encoded and max(map(len, encoded.split(b"/"))) <= 255


def require_writable(folder: Path, setting: str = "--out") -> None:
    """Before a long run, not after it. The folder is not made yet."""
    if len(folder.parts) > 1 and folder.parts[0].startswith("~") and not Path(folder.parts[0]).exists():
        raise InputError(
            f"{folder} starts at the home folder of an unknown user.", f"Check the path in {setting}."
        )
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)))
    if not nearest.is_dir():
        what = "a link that leads to no folder" if nearest.is_symlink() else "not a folder"
        raise InputError(f"{nearest} is {what}.", f"Check the path in {setting}.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} cannot be written to.", f"Check the path in {setting}.")
