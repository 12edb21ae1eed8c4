"""`cache`: what takes its space, and pruning it."""

import time
from collections.abc import Sequence
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.support.errors import InputError, suggest
from ortpatch.support.files import key_of, remove
from ortpatch.support.records import Record

# Pruning touches these folders and no others.
KINDS = {
    "builds": "wheels that were compiled",
    "digests": "remembered file hashes",
    "downloads": "source and dependency archives",
    "git": "fetched commits",
    "hotfixes": "repaired wheels and archives",
    "journals": "samples of interrupted runs",
    "models": "generated workloads",
    "native": "the counter, the null device and frontend probes",
    "packages": "wheels from the package index",
    "probes": "remembered counts",
    "tools": "CUDA, cuDNN and compilers",
    "trees": "unpacked source",
    "unpacked": "unpacked binaries",
    "work": "build trees, with their compiled objects",
}


class Usage(Record):
    kind: str
    holds: str
    entries: int
    bytes: int


class Contents(Record):
    path: Path
    bytes: int
    freed_bytes: int
    kinds: list[Usage]


def cache(prune: bool, kinds: Sequence[str], older_than: float) -> Contents:
    store = Store.open()
    for kind in kinds:
        if kind not in KINDS:
            raise InputError(f"The cache has no kind {kind!r}.", suggest(kind, KINDS))
    freed = _prune(store, kinds, older_than) if prune else 0
    rows = [row for row in _usage(store) if prune or not kinds or row.kind in kinds]
    return Contents(path=store.root, bytes=sum(row.bytes for row in rows), freed_bytes=freed, kinds=rows)


def _usage(store: Store) -> list[Usage]:
    rows = []
    for kind, holds in KINDS.items():
        entries = _entries(store, kind)
        size = sum(_size(path) for paths in entries.values() for path in paths)
        rows.append(Usage(kind=kind, holds=holds, entries=len(entries), bytes=size))
    return sorted((row for row in rows if row.entries), key=lambda row: -row.bytes)


def _prune(store: Store, kinds: Sequence[str], older_than_days: float) -> int:
    """Returns the bytes freed."""
    cutoff, freed = time.time() - older_than_days * 86400, 0
    with store.in_use(alone=True):
        for kind in kinds or KINDS:
            for paths in _entries(store, kind).values():
                if all(path.stat().st_mtime <= cutoff for path in paths if path.exists()):
                    for path in paths:
                        freed += _size(path)
                        remove(path)
    return freed


def _entries(store: Store, kind: str) -> dict[str, list[Path]]:
    entries: dict[str, list[Path]] = {}
    for path in (store.root / kind).glob("*"):
        paths = entries.setdefault(path.name.removesuffix(".json").removesuffix(".partial"), [])
        if kind == "work" and path.is_symlink() and path.resolve().name == key_of(path):
            paths.append(path.resolve())  # A build tree that is kept under a plainer path.
        paths.append(path)
    return entries


def _size(path: Path) -> int:
    try:
        is_folder = path.is_dir() and not path.is_symlink()
        return sum(map(_size, path.iterdir())) if is_folder else path.lstat().st_size
    except FileNotFoundError:  # Another run removed it meanwhile.
        return 0
