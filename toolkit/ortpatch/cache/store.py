"""The cache. An entry is a folder, keyed by its inputs, filled under a lock and checked on every use."""

import errno
import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import filelock
import platformdirs

from ortpatch.cache import manifest
from ortpatch.support import progress
from ortpatch.support.errors import InputError, OrtpatchError
from ortpatch.support.files import key_of, remove, write_text
from ortpatch.support.paths import require_writable, with_home

_MARKER = "ORTPATCH_CACHE.TAG"
_ELSEWHERE = "Set ORTPATCH_CACHE to a new folder of your own, such as one in /tmp."
# What builds, and ortpatch itself, leave at the top of an ORT tree.
_NOT_SOURCE = frozenset({"build", "wheelhouse", "results", "checkouts", ".venv", ".nox"})


@dataclass(frozen=True)
class Store:
    root: Path
    offline: bool = False
    hashes: manifest.Hashes = field(default_factory=manifest.Hashes, compare=False, repr=False)

    @classmethod
    def open(cls, offline: bool = False) -> "Store":
        root = _place()
        if not (root / _MARKER).exists():
            require_writable(root, "ORTPATCH_CACHE")
            names = {path.name for path in root.iterdir()} if root.is_dir() else set()
            if names - {"lost+found"} and _MARKER not in names:  # Another run may just have made it.
                raise InputError(
                    f"{root} holds other files and is not an ortpatch cache.",
                    "Set ORTPATCH_CACHE to a new or empty folder.",
                )
            root.mkdir(parents=True, exist_ok=True)
            (root / _MARKER).write_text("This folder is ortpatch's cache. It is safe to delete.\n")
        return cls(root.resolve(), offline)

    @classmethod
    @contextmanager
    def opened(cls, offline: bool = False) -> Iterator["Store"]:
        """For one call. A cache that another user made may stop it at any step."""
        try:
            store = cls.open(offline)
            with store.in_use():
                yield store
        except OSError as error:
            is_ours = error.filename and Path(os.fsdecode(error.filename)).is_relative_to(
                os.path.realpath(_place())
            )
            if not is_ours or error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise OrtpatchError(
                f"The cache cannot be written to. {error.filename}: {error.strerror}.",
                _ELSEWHERE,
            ) from None

    @contextmanager
    def in_use(self, alone: bool = False) -> Iterator[None]:
        """Calls share the cache. Pruning needs it alone."""
        with (self.root / _MARKER).open("r+b") as marker:
            try:
                fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            except BlockingIOError:
                raise OrtpatchError(
                    f"Another run is using {self.root}.", "Try again when it has ended."
                ) from None
            yield

    def path(self, kind: str, key: str) -> Path:
        return self.root / kind / key

    @contextmanager
    def lock(self, kind: str, key: str) -> Iterator[None]:
        (self.root / "locks").mkdir(exist_ok=True)
        lock = filelock.FileLock(self.root / "locks" / f"{kind}-{key}")
        try:
            lock.acquire(timeout=2)
        except filelock.Timeout:
            progress.note(f"Waiting for another run that is working on {kind}/{key}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def entry(self, kind: str, key: str, fill: Callable[[Path], object]) -> Path:
        """The entry's folder. `fill` writes it, into an empty folder, if it is missing or damaged."""
        folder = self.path(kind, key)
        record = folder.with_name(f"{key}.json")
        with self.lock(kind, key):
            if not _is_whole(folder, record):
                partial = folder.with_name(f"{key}.partial")
                for stale in (record, folder, partial):
                    remove(stale)
                partial.mkdir(parents=True)
                try:
                    fill(partial)
                    written = manifest.scan(partial, {}, sha256=self.hashes.of)
                    partial.rename(folder)
                finally:
                    remove(partial)
                manifest.save(record, written)
            os.utime(folder)  # Pruning by age reads this.
        return folder

    def file(self, kind: str, key: str, fill: Callable[[Path], object]) -> Path:
        """An entry of one file."""
        (only,) = self.entry(kind, key, fill).iterdir()
        return only

    def count(self, key: str, measure: Callable[[], int | None]) -> int | None:
        """A count that is measured only once."""
        memo = self.file("probes", key, lambda folder: (folder / "queries").write_text(json.dumps(measure())))
        count: int | None = json.loads(memo.read_bytes())
        return count

    def digest(self, path: Path) -> str:
        """A file's SHA-256, read again only when the file has changed."""
        memo = self.path("digests", key_of(path.resolve()))
        current = manifest.stamp(path.stat())
        with suppress(FileNotFoundError, ValueError):
            remembered, content = memo.read_text().split()
            if remembered == current and len(content) == 64:
                return content
        content = self.hashes.of(path)
        with self.lock("digests", memo.name):
            write_text(memo, f"{current} {content}")
        return content

    def folder_contents(self, folder: Path) -> dict[str, str]:
        """The SHA-256 of each file of any folder, read again only where a file has changed."""
        memo = self.path("digests", key_of(folder.resolve()))
        with self.lock("digests", memo.name):
            known = manifest.load(memo) or {}
            leave_out = _NOT_SOURCE if (folder / "cmake/deps.txt").exists() else ()
            scanned = manifest.scan(folder, known, leave_out, self.hashes.of)
            if scanned != known:
                manifest.save(memo, scanned)
        return manifest.contents(scanned)


def _place() -> Path:
    named = os.environ.get("ORTPATCH_CACHE")
    if named:
        return Path(with_home(named))
    with suppress(RuntimeError):  # The user has no home.
        usual = platformdirs.user_cache_path("ortpatch")
        if usual.is_absolute() and os.access(next(filter(os.path.exists, (usual, *usual.parents))), os.W_OK):
            return usual
    raise OrtpatchError("This user has no home folder in which a cache can be written.", _ELSEWHERE)


def _is_whole(folder: Path, record: Path) -> bool:
    expected = manifest.load(record)
    if expected is None or not folder.is_dir():
        return False
    scanned = manifest.scan(folder, expected)
    if manifest.contents(scanned) != manifest.contents(expected):
        progress.note(f"The cache entry {folder} is damaged; making it again.")
        return False
    if scanned != expected:
        manifest.save(record, scanned)
    return True
