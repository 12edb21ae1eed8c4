"""Hashing, and writing so that a partial file is never taken for a whole one."""

import glob
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def key_of(*inputs: object) -> str:
    """A short name for a cache entry, from all of its inputs."""
    text = json.dumps(inputs, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    raise TypeError(f"{type(value).__name__} cannot be part of a key")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(destination: Path) -> Iterator[Path]:
    """Yields a temporary name that becomes `destination` on success. Hard links to the old file keep it."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with temporary_beside(destination) as temporary:
        yield temporary
        temporary.replace(destination)


@contextmanager
def temporary_beside(destination: Path) -> Iterator[Path]:
    """An unused name, which is removed afterwards, or by the next run if this one is killed."""
    prefix = f".{destination.name[:200]}.partial-"
    temporary = destination.with_name(f"{prefix}{os.getpid()}-{threading.get_native_id()}")
    for leftover in destination.parent.glob(f"{glob.escape(prefix)}*"):
        owner = leftover.name.removeprefix(prefix).partition("-")[0]
        if leftover == temporary or (owner.isdecimal() and not psutil.pid_exists(int(owner))):
            remove(leftover)
    try:
        yield temporary
    finally:
        remove(temporary)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def link(path: Path, target: Path) -> None:
    with replacing(path) as temporary:
        temporary.symlink_to(target)


def copy_file(source: Path, destination: Path) -> None:
    with replacing(destination) as temporary:
        shutil.copyfile(source, temporary)


def walk(root: Path, leave_out: Container[str] = ()) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Files and links below `root` with their relative names, leaving out `.git` and bytecode."""
    pending = [(str(root), "")]
    while pending:
        folder, prefix = pending.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name in (".git", "__pycache__") or prefix + entry.name in leave_out:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, f"{prefix}{entry.name}/"))
                else:
                    yield prefix + entry.name, entry
