"""Reading zip, tar and Debian archives that may be damaged or hostile."""

import errno
import io
import lzma
import os
import posixpath
import shutil
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Self

from ortpatch.support.errors import InputError
from ortpatch.support.paths import can_be_path

if sys.hexversion >= 0x030B0400:
    import tarfile
else:  # Debian 12's Python 3.11.2 has no data filter.
    from backports import tarfile  # type: ignore[no-redef, import-not-found, unused-ignore]

MAX_ARCHIVE_BYTES = 4 << 30
MAX_UNPACKED_BYTES = 8 << 30
MAX_MEMBERS = 200_000
# A tar has no index, so counting its members takes a second pass. Only one that has this many gets it.
_COUNTED_FROM = 500
# An archive may unpack to this many times its size, or to FREELY_UNPACKED_BYTES if that is more.
MAX_EXPANSION = 100
FREELY_UNPACKED_BYTES = 64 << 20
# Tar headers of these types only describe the next member. tarfile reads each into memory.
_EXTENSIONS = b"xXgLK"
_MAX_EXTENSION_BYTES = 1 << 20

_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    ValueError,
    RuntimeError,
)
_DAMAGE_ERRNOS = (None, errno.EINVAL, errno.ENAMETOOLONG)
# A zip's members are described as a tar's are, so that one filter judges both.
_Member = tuple[tarfile.TarInfo, Callable[[], IO[bytes] | None]]


class _CheckedHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the archive's end, and follows a negative size round for ever."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from None

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's source names this as the method for a subclass to override."""
        if self.size < 0 or (self.type in _EXTENSIONS and self.size > _MAX_EXTENSION_BYTES):
            raise tarfile.ReadError("a header has an impossible size")
        member: tarfile.TarInfo = super()._proc_member(tar)  # type: ignore[misc]
        if member.size < 0 or tar.offset <= self.offset:  # An extension may have given another size.
            raise tarfile.ReadError("a member has a negative size")
        return member


def is_zip(archive: Path) -> bool:
    with archive.open("rb") as file:
        return file.read(2) == b"PK"


def extract(archive: Path, destination: Path, wanted: Callable[[str], bool] = lambda name: True) -> None:
    """Unpacks the wanted files and links. Nothing lands outside `destination`, or points outside it."""
    if archive.stat().st_size > MAX_ARCHIVE_BYTES:
        raise _refusal(archive, f"is larger than the limit of {MAX_ARCHIVE_BYTES >> 30} GB")
    allowance = _allowance(archive)
    unpacked = 0
    links = {}
    with reading(archive):
        for member, open_data in _members(archive):
            unpacked += member.size
            if unpacked > allowance:
                raise _refusal(archive, f"expands past {allowance >> 20} MB")
            member.name = posixpath.normpath(member.name)
            if member.name.startswith("/"):  # tarfile's filter would drop the slash, and not refuse it.
                raise tarfile.AbsolutePathError(member)
            if wanted(member.name):
                tarfile.data_filter(member, str(destination))
                target = destination / member.name
                target.parent.mkdir(parents=True, exist_ok=True)
                if member.issym():
                    if not can_be_path(member.linkname):
                        raise ValueError(f"the link {member.name!r} leads to no possible file")
                    links[target] = member
                    continue
                with open_data() or io.BytesIO() as data, target.open("wb") as file:
                    shutil.copyfileobj(data, file, 1 << 20)
                target.chmod(0o755 if member.mode & 0o100 else 0o644)
        # Links come last, so that no file is written through one. A link may change where another leads, so
        # they are all checked again once they exist.
        for target, member in links.items():
            target.symlink_to(member.linkname)
        for member in links.values():
            tarfile.data_filter(member, str(destination))


def holds(archive: Path, ending: str) -> bool:
    """Whether a member's name ends so. Gives up where `extract` would refuse."""
    unpacked = 0
    with reading(archive):
        for member, _ in _members(archive):
            unpacked += member.size
            if member.name.endswith(ending):
                return True
            if unpacked > _allowance(archive):
                break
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
    except tarfile.SpecialFileError as error:
        raise _refusal(archive, f"holds {error.tarinfo.name!r}, which is a device or a pipe") from None
    except tarfile.FilterError as error:
        what = f"a link to {error.tarinfo.linkname!r}" if error.tarinfo.issym() else repr(error.tarinfo.name)
        raise _refusal(archive, f"holds {what}, which lies outside it") from None
    except (*_DAMAGE, OSError) as error:
        clash = isinstance(error, FileExistsError | NotADirectoryError | IsADirectoryError)
        if isinstance(error, OSError) and error.errno not in _DAMAGE_ERRNOS and not clash:
            raise  # The disk's fault, not the archive's.
        with archive.open("rb") as file:
            start = file.read(200).lstrip()
        if start[:1] in (b"<", b"{"):
            raise _refusal(archive, "is a web page or an error message, not an archive") from None
        reason = str(error).partition("\n")[0].rstrip(":")
        raise _refusal(archive, f"is truncated, damaged or not an archive ({reason})") from None


def _refusal(archive: Path, why: str) -> InputError:
    return InputError(f"{archive} {why}.", "Download it again from a source that you trust.")


def _members(archive: Path) -> Iterator[_Member]:
    return _zip_members(archive) if is_zip(archive) else _tar_members(archive)


def _zip_members(archive: Path) -> Iterator[_Member]:
    size = archive.stat().st_size
    with zipfile.ZipFile(archive) as zipped:
        _require_few(archive, len(zipped.infolist()))
        for info in zipped.infolist():
            if not 0 <= info.header_offset <= size - info.compress_size:
                raise zipfile.BadZipFile(f"{info.filename!r} lies past its end")
            if info.filename.endswith("/"):  # `is_dir` fails on an empty name.
                zipped.open(info).close()  # This checks its header, which a repaired copy will be made from.
                continue
            member = tarfile.TarInfo(info.filename)
            member.size = info.file_size
            member.mode = info.external_attr >> 16
            if stat.S_ISLNK(member.mode):
                member.type = tarfile.SYMTYPE
                member.linkname = zipped.open(info).read(4096).decode()
            yield member, partial(zipped.open, info)


def _tar_members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        stream = _debian_data(file) if file.read(8) == b"!<arch>\n" else file
        stream.seek(0)
        with tarfile.open(fileobj=stream, tarinfo=_CheckedHeader) as tar:
            for count, member in enumerate(tar, 1):
                ahead = _count_ahead(archive, tar) if count == _COUNTED_FROM else 0
                _require_few(archive, count + ahead)
                if member.isdir():
                    continue
                if member.islnk():
                    member.type = tarfile.SYMTYPE
                    member.linkname = posixpath.relpath(
                        member.linkname, posixpath.dirname(member.name) or "."
                    )
                yield member, partial(tar.extractfile, member)
            # tarfile stops quietly at a cut between members; only the compressor's trailer shows it.
            while tar.fileobj.read(1 << 20):
                pass


def _count_ahead(archive: Path, tar: tarfile.TarFile) -> int:
    """How many members follow, up to the limit. tarfile itself would take many seconds to count them."""
    count = 0
    offset = tar.offset
    # Beside its data, a member takes up to three blocks of 512 bytes: headers and padding.
    last_offset = _allowance(archive) + 1536 * MAX_MEMBERS
    with suppress(ValueError):  # The end, or something that tarfile will judge.
        while count <= MAX_MEMBERS and offset <= last_offset:
            tar.fileobj.seek(offset)
            header = tar.fileobj.read(512)
            size = abs(int(header[124:136].strip(b" \0"), 8))
            offset += 512 + (size + 511) // 512 * 512
            if header[156:157] not in _EXTENSIONS:
                count += 1
    return count


def _require_few(archive: Path, members: int) -> None:
    if members > MAX_MEMBERS:
        raise _refusal(archive, f"holds more than the limit of {MAX_MEMBERS:,} members")


def _debian_data(file: IO[bytes]) -> IO[bytes]:
    """A .deb is an `ar` archive, whose member data.tar.* holds the files."""
    while header := file.read(60):
        size = int(header[48:58])
        if not 0 <= size <= os.fstat(file.fileno()).st_size:
            raise ValueError("a member has an impossible size")
        if header.startswith(b"data.tar"):
            return io.BytesIO(file.read(size))
        file.seek(size + size % 2, os.SEEK_CUR)
    raise ValueError("no data.tar in the Debian package")
