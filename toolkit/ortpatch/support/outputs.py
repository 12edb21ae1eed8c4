"""The one rule for writing outside the cache: replace only what we wrote and is unchanged.

Anything else under one of our names is moved aside, with a note. A folder that the user named is refused."""

import filecmp
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ortpatch.support import progress
from ortpatch.support.errors import InputError
from ortpatch.support.files import digest, key_of, replacing, temporary_beside, walk


def write_text(
    destination: Path, text: str, is_ours: Callable[[bytes], bool] = lambda content: False
) -> None:
    """`is_ours` recognises an earlier output that may be replaced."""
    with replacing(destination) as new:
        new.write_text(text, encoding="utf-8", errors="backslashreplace")
        is_plain = destination.is_file() and not destination.is_symlink()
        if not (is_plain and (_holds(destination, new) or is_ours(destination.read_bytes()))):
            move_aside(destination)


def copy(source: Path, destination: Path) -> None:
    """A file or a folder. One that is there already is left, with anything that was added to it."""
    if _holds(destination, source):
        if source.is_dir():
            others = sorted(dict(walk(destination)).keys() - dict(walk(source)).keys())
            if others:
                progress.note(f"{destination} also holds other files, such as {others[0]}. They stay.")
        return
    destination.parent.mkdir(parents=True, exist_ok=True)
    with temporary_beside(destination) as new:
        if source.is_dir():
            shutil.copytree(source, new, symlinks=True)
        else:
            shutil.copyfile(source, new)
        if not _holds(destination, new):  # Another run may have been quicker.
            move_aside(destination)
            new.rename(destination)


def move_aside(path: Path) -> None:
    if os.path.lexists(path):
        progress.note(f"{path} held something else, which is now {path.rename(_spare(path, path.parent))}.")


def keep_copy(path: Path, folder: Path) -> None:
    """In place of `move_aside` for a RECORD: pip needs it at every moment, and no stray file beside it."""
    progress.note(f"{path} was changed, so a copy of it is now {shutil.copy(path, _spare(path, folder))}.")


def _spare(path: Path, folder: Path) -> Path:
    tag = (digest(path) if path.is_file() else key_of(path.name))[:8]
    suffix = "" if path.is_dir() else path.suffix[:20]
    if suffix == ".whl":
        suffix += ".kept"  # Or `pip install wheelhouse/*.whl` would take it, and fail on its name.
    spare, number = folder / f"earlier-{tag}{suffix}", 1
    while os.path.lexists(spare):
        number += 1
        spare = folder / f"earlier-{tag}-{number}{suffix}"
    return spare


@contextmanager
def new_folder(destination: Path) -> Iterator[Path]:
    """Yields a folder to fill. An empty `destination` stays the same folder, as a shell may stand in it."""
    if not destination.exists():
        with replacing(destination) as partial:
            partial.mkdir()
            yield partial
        return
    if not is_vacant(destination):
        raise InputError(f"{destination} exists, and is not empty.", "Move it, or give another --out.")
    with temporary_beside(destination / "ortpatch") as partial:
        partial.mkdir()
        yield partial
        for entry in sorted(partial.iterdir(), key=lambda entry: entry.name == ".git"):
            entry.rename(destination / entry.name)


def is_vacant(folder: Path) -> bool:
    """Whether it is missing or empty, once the remains of a killed run are swept away."""
    if not folder.is_dir():
        return not folder.exists()
    with temporary_beside(folder / "ortpatch"):
        return not any(folder.iterdir())


def _holds(there: Path, wanted: Path) -> bool:
    if wanted.is_dir():
        return there.is_dir() and all(_is_same(there / name, wanted / name) for name, _ in walk(wanted))
    return there.is_file() and _is_same(there.resolve(), wanted.resolve())


def _is_same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    filecmp.clear_cache()  # It remembers answers by size and time alone.
    return one.is_file() and filecmp.cmp(one, other, shallow=False)
