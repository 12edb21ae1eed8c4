"""What a folder holds, by content. Files whose size and times are unchanged are not read again."""

import filecmp
import json
import os
from collections.abc import Callable, Container
from pathlib import Path
from typing import NamedTuple

from ortpatch.support.files import digest, walk, write_text


class FileState(NamedTuple):
    stamp: str
    content: str  # A SHA-256, or a link's target.


Manifest = dict[str, FileState]


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class Hashes:
    """The SHA-256 of each provider that one call has read, as a provider has hundreds of megabytes.

    They are kept in memory alone, so none comes from another process. Each holds until its file is written
    to or replaced, and follows the file when its folder is renamed. Only providers are learned: a small
    file can be rewritten within one tick of the file system's clock, and would then seem unchanged.
    """

    def __init__(self) -> None:
        self._by_identity: dict[tuple[int, int, str], str] = {}

    def of(self, file: Path) -> str:
        """Any file's hash. It is read unless it was learned."""
        return self._by_identity.get(_identity(file)) or digest(file)

    def learn(self, provider: Path) -> str:
        identity = _identity(provider)  # Taken first, so that a write during the read voids the hash.
        if identity not in self._by_identity:
            self._by_identity[identity] = digest(provider)
        return self._by_identity[identity]

    def learn_copy(self, copy: Path, provider: Path) -> None:
        """A new copy takes its provider's hash if their bytes are equal."""
        identity = _identity(copy)
        sha256 = self.learn(provider)
        if filecmp.cmp(copy, provider, shallow=False):
            self._by_identity[identity] = sha256


def _identity(file: Path) -> tuple[int, int, str]:
    status = file.stat()
    return status.st_dev, status.st_ino, stamp(status)


def scan(
    root: Path, known: Manifest, leave_out: Container[str] = (), sha256: Callable[[Path], str] = digest
) -> Manifest:
    scanned = {}
    for name, entry in walk(root, leave_out):
        current = stamp(entry.stat(follow_symlinks=False))
        if name in known and known[name].stamp == current:
            scanned[name] = known[name]
        elif entry.is_symlink():
            scanned[name] = FileState(current, f"link:{Path(entry.path).readlink()}")
        elif entry.is_file():
            scanned[name] = FileState(current, sha256(Path(entry.path)))
    return scanned


def contents(manifest: Manifest) -> dict[str, str]:
    return {name: state.content for name, state in manifest.items()}


def load(path: Path) -> Manifest | None:
    try:
        return {name: FileState(*state) for name, state in json.loads(path.read_bytes()).items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return None


def save(path: Path, manifest: Manifest) -> None:
    write_text(path, json.dumps(manifest))
