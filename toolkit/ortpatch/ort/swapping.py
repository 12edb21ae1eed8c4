"""Changes the files of an installed package, so that a kill at any point leaves none that RECORD lacks.

No file is written through, as it may be a link into an installer's cache."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ortpatch.ort.record_files import RecordFile
from ortpatch.support import progress
from ortpatch.support.errors import OrtpatchError
from ortpatch.support.files import remove

PARTIAL = ".ortpatch-partial"  # While a RECORD lists it, a change is unfinished.


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """On the folder itself, which every user and every cache has in common, and which adds no file."""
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
        self.record_files, self.partial = record_files, folder / PARTIAL

    @property
    def is_unfinished(self) -> bool:
        return any(
            record_file.name_of(self.partial) in record_file.names() for record_file in self.record_files
        )

    def announce(self, files: Collection[Path]) -> None:
        """Lists files before they are made, so that an uninstall takes them along."""
        for record_file in self.record_files:
            listed = record_file.names()
            names = [name for name in map(record_file.name_of, (self.partial, *files)) if name not in listed]
            self.rewrite(
                record_file, record_file.changed(record_file.file.read_bytes(), dict.fromkeys(names))
            )

    def settle(self, hashed: Collection[Path], plain: Collection[Path]) -> None:
        """Makes the RECORD files true of these files, which may be gone."""
        remove(self.partial)
        files = {**dict.fromkeys([self.partial, *plain]), **{file: file for file in hashed}}
        for record_file in self.record_files:
            entries = {
                record_file.name_of(path): file for path, file in files.items() if os.path.lexists(path)
            }
            content = record_file.changed(
                record_file.file.read_bytes(), entries, [*map(record_file.name_of, files)]
            )
            self.rewrite(record_file, content)

    def rewrite(self, record_file: RecordFile, content: bytes) -> None:
        """A RECORD may not list our temporary file yet, so that lies outside the package if it can."""
        with tempfile.TemporaryDirectory(prefix="ortpatch-") as outside:
            try:
                _put(record_file.file, content, record_file.file, Path(outside, PARTIAL))
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                self.put(record_file.file, content, record_file.file)

    def put(self, path: Path, content: Path | bytes, like: Path) -> None:
        """With the owner and the mode of `like`. Only libraries, which are given as paths, may be run."""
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
        os.utime(temporary)  # Tools that copy what has changed go by the time.
        temporary.replace(path)
    finally:
        remove(temporary)


def _give_owner(path: Path, like: Path) -> None:
    """Only root may give a file away. Anyone else may go on if that shuts nobody out."""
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
