"""Reading zip, tar and Debian archives that may be damaged or hostile."""

import io
import itertools
import lzma
import os
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ortpatch.errors import InputError

MAX_ARCHIVE_BYTES = 4 << 30
MAX_UNPACKED_BYTES = 8 << 30
MAX_MEMBERS = 200_000
MAX_EXPANSION = 100  # Applies above the size that follows.
FREELY_UNPACKED_BYTES = 64 << 20

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    RuntimeError,
)


class _Member(NamedTuple):
    name: str
    size: int
    executable: bool
    link: str | None
    open: Callable[[], IO[bytes] | None]


def is_zip(archive: Path) -> bool:
    with archive.open("rb") as file:
        return file.read(2) == b"PK"


def extract(archive: Path, destination: Path, wanted: Callable[[str], bool] = lambda name: True) -> None:
    """Unpacks the wanted files and links. Nothing lands outside `destination`, or points outside it."""
    if archive.stat().st_size > MAX_ARCHIVE_BYTES:
        raise _refusal(archive, f"is larger than the limit of {MAX_ARCHIVE_BYTES >> 30} GB")
    allowance = _allowance(archive)
    links: dict[Path, str] = {}
    unpacked = 0
    with reading(archive):
        for count, member in enumerate(_members(archive), 1):
            unpacked += member.size
            if unpacked > allowance or count > MAX_MEMBERS:
                raise _refusal(archive, f"expands past {allowance >> 20} MB or {MAX_MEMBERS} files")
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts or not name.parts:
                raise _refusal(archive, f"holds {member.name!r}, which lies outside it")
            if not wanted(str(name)):
                continue
            target = destination / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if member.link is None:
                _write(member, target)
            else:
                links[target] = member.link
        # Links come last, so that no file is written through one.
        for target, link in links.items():
            target.symlink_to(link)
    for target, link in links.items():
        if not Path(os.path.realpath(target)).is_relative_to(destination.resolve()):
            target.unlink()
            raise _refusal(archive, f"holds a link to {link!r}, which lies outside it")


def holds(archive: Path, ending: str) -> bool:
    """Whether a member's name ends so. Gives up where `extract` would refuse."""
    unpacked = 0
    with reading(archive):
        for member in itertools.islice(_members(archive), MAX_MEMBERS):
            unpacked += member.size
            if member.name.endswith(ending) or unpacked > _allowance(archive):
                return member.name.endswith(ending)
    return False


def _allowance(archive: Path) -> int:
    return min(MAX_UNPACKED_BYTES, max(FREELY_UNPACKED_BYTES, archive.stat().st_size * MAX_EXPANSION))


def without_wrapper(folder: Path) -> Path:
    """The single top folder that source archives have, or `folder` itself."""
    children = list(folder.iterdir())
    return children[0] if len(children) == 1 and children[0].is_dir() else folder


@contextmanager
def reading(archive: Path) -> Iterator[None]:
    """Turns the ways in which an archive can be broken into one clear error."""
    try:
        yield
    except (*_DAMAGE, OSError) as error:
        clash = isinstance(error, FileExistsError | NotADirectoryError | IsADirectoryError)
        if isinstance(error, OSError) and error.errno not in (None, 22) and not clash:
            raise  # The disk's fault, not the archive's.
        with archive.open("rb") as file:
            start = file.read(200).lstrip()
        if start[:1] in (b"<", b"{"):
            raise _refusal(archive, "is a web page or an error message, not an archive") from None
        reason = str(error).partition("\n")[0].rstrip(":")
        raise _refusal(archive, f"is truncated, damaged or not an archive ({reason})") from None


def _refusal(archive: Path, why: str) -> InputError:
    return InputError(f"{archive} {why}.", "Download it again from a source that you trust.")


def _write(member: _Member, target: Path) -> None:
    source = member.open()
    if source is None:
        raise ValueError(f"{member.name} has no data")
    with source, target.open("wb") as file:
        while chunk := source.read(1 << 20):
            file.write(chunk)
    target.chmod(0o755 if member.executable else 0o644)


def _members(archive: Path) -> Iterator[_Member]:
    if is_zip(archive):
        return _zip_members(archive)
    return _tar_members(archive)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            if info.is_dir():
                continue
            mode = info.external_attr >> 16
            link = zipped.open(info).read(4096).decode() if stat.S_ISLNK(mode) else None
            yield _Member(info.filename, info.file_size, bool(mode & 0o100), link, partial(zipped.open, info))


def _tar_members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        stream = _debian_data(file) if file.read(8) == b"!<arch>\n" else file
        stream.seek(0)
        with tarfile.open(fileobj=stream) as tar:
            for info in tar:
                if info.isdir():
                    continue
                if not (info.isfile() or info.issym() or info.islnk()):
                    raise ValueError(f"{info.name} is a device or a pipe")
                link = info.linkname if info.issym() else None
                if info.islnk():
                    link = posixpath.relpath(info.linkname, posixpath.dirname(info.name) or ".")
                yield _Member(
                    info.name, info.size, bool(info.mode & 0o100), link, partial(tar.extractfile, info)
                )
            # tarfile stops quietly at a cut between members; only the compressor's trailer shows it.
            while tar.fileobj.read(1 << 20):
                pass


def _debian_data(file: IO[bytes]) -> IO[bytes]:
    while header := file.read(60):
        size = int(header[48:58])
        if header.startswith(b"data.tar"):
            return io.BytesIO(file.read(size))
        file.seek(abs(size) + size % 2, os.SEEK_CUR)
    raise ValueError("no data.tar in the Debian package")
