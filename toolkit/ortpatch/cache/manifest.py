"""What a folder holds, by content. Files whose size and times are unchanged are not read again."""

import json
import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from ortpatch.support.files import digest, walk, write_text


class FileState(NamedTuple):
    stamp: str
    content: str  # A SHA-256, or a link's target.


Manifest = dict[str, FileState]


def stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def scan(root: Path, known: Manifest, leave_out: Container[str] = ()) -> Manifest:
    found = {}
    for name, entry in walk(root, leave_out):
        current = stamp(entry.stat(follow_symlinks=False))
        if name in known and known[name].stamp == current:
            found[name] = known[name]
        elif entry.is_symlink():
            found[name] = FileState(current, f"link:{Path(entry.path).readlink()}")
        elif entry.is_file():
            found[name] = FileState(current, digest(Path(entry.path)))
    return found


def contents(manifest: Manifest) -> dict[str, str]:
    return {name: state.content for name, state in manifest.items()}


def load(path: Path) -> Manifest | None:
    try:
        return {name: FileState(*state) for name, state in json.loads(path.read_bytes()).items()}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return None


def save(path: Path, manifest: Manifest) -> None:
    write_text(path, json.dumps(manifest))
