"""Changes the files of an installed package, so that a kill at any point leaves none that RECORD lacks.

A file is replaced and never written to: uv and conda link files from their caches, which would change too."""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ortpatch.ort.record_files import RecordFile
from ortpatch.support import progress
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.files import remove

PARTIAL = ".ortpatch-partial"  # While a RECORD lists it, a change is unfinished.


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Locks the folder itself. A lock in the cache would miss other users, and a lock file would stay."""
    if not os.access(folder, os.W_OK):
        raise OrtpatchError(
            f"{folder} cannot be written to.", "Run this as its owner, or write a wheel without --install."
        )
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress.note(f"Waiting for another run that is changing {folder}.")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class Swapper:
    """For the files of one folder, and the RECORD files that list them."""

    def __init__(self, folder: Path, record_files: list[RecordFile]) -> None:
        self.record_files = record_files
        self.partial = folder / PARTIAL

    @property
    def is_unfinished(self) -> bool:
        return any(record_file.lists(self.partial) for record_file in self.record_files)

    def announce(self, files: Collection[Path]) -> None:
        """Lists files before they are made, so that an uninstall takes them along."""
        for record_file in self.record_files:
            listed = record_file.names()
            names = [record_file.name_of(file) for file in (self.partial, *files)]
            entries = {name: None for name in names if name not in listed}
            self.rewrite(record_file, record_file.changed(record_file.file.read_bytes(), entries))

    def settle(
        self, hashed: Collection[Path], unhashed: Collection[Path], sha256: Callable[[Path], str]
    ) -> None:
        """Ends a change. Each RECORD then lists those of these files that exist, and drops the rest."""
        remove(self.partial)
        files = [self.partial, *unhashed, *hashed]
        for record_file in self.record_files:
            entries = {
                record_file.name_of(file): file if file in hashed else None
                for file in files
                if os.path.lexists(file)
            }
            dropped = [record_file.name_of(file) for file in files]
            content = record_file.changed(record_file.file.read_bytes(), entries, dropped, sha256)
            self.rewrite(record_file, content)

    def rewrite(self, record_file: RecordFile, content: bytes) -> None:
        """Replaces a RECORD, through a temporary file outside the package.

        One inside might not be listed yet, so after a kill an uninstall would leave it. That risk is
        taken if TMPDIR is full, or is on another file system, which a rename cannot cross.
        """
        try:
            with tempfile.TemporaryDirectory(prefix="ortpatch-") as outside:
                _put(record_file.file, content, record_file.file, Path(outside, PARTIAL))
        except OSError:
            self.put(record_file.file, content, record_file.file)

    def put(self, path: Path, content: Path | bytes, like: Path) -> None:
        """Replaces `path`, with the owner and mode of `like`. Bytes are data, so they get no execute bit."""
        _put(path, content, like, self.partial)

    def link(self, path: Path, existing: Path) -> None:
        try:
            os.link(existing, path, follow_symlinks=False)
        except OSError:  # Not every file system has hard links.
            self.put(path, existing, existing)


def _put(path: Path, content: Path | bytes, like: Path, temporary: Path) -> None:
    remove(temporary)
    try:
        if isinstance(content, Path):
            shutil.copyfile(content, temporary)
        else:
            temporary.write_bytes(content)
        _give_owner(temporary, like)
        shutil.copystat(like, temporary)
        if isinstance(content, bytes) and path != like:
            temporary.chmod(stat.S_IMODE(like.stat().st_mode) & 0o666)
        os.utime(temporary)  # `copystat` set the old time, with which rsync and the like might skip it.
        temporary.replace(path)
    finally:
        remove(temporary)


def _give_owner(path: Path, like: Path) -> None:
    """Only root may give a file away. For anyone else that fails, which is harmless if all may read it."""
    wanted = like.stat()
    try:
        os.chown(path, -1, wanted.st_gid)
        os.chown(path, wanted.st_uid, -1)
    except OSError:
        if not wanted.st_mode & stat.S_IROTH:
            raise OrtpatchError(
                f"A new {like} could not be given the owner and group that alone may read it.",
                "Run this as that owner and group, or as root.",
            ) from None
