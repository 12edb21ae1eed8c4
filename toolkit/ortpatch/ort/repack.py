"""Writes a copy of a wheel, an archive or a folder with some files replaced, and with provenance."""

import bz2
import csv
import email.policy
import gzip
import hashlib
import io
import lzma
import posixpath
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from email.message import Message
from pathlib import Path

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from ortpatch.fetch import archives
from ortpatch.formats.provenance import Provenance
from ortpatch.ort import provenance, record_files, sbom, zipping
from ortpatch.support.errors import InputError
from ortpatch.support.files import digest, remove

Replacements = Mapping[str, Path | bytes | None]  # By path inside the input. None leaves a file out.
_HASH = re.compile(r"sha\d+=[\w-]{43,}", re.ASCII)
_UNFOLDED = email.policy.EmailPolicy(utf8=True, max_line_length=0, refold_source="none")


def repack(source: Path, folder: Path, replacements: Replacements, record: Provenance, beside: str) -> Path:
    """The copy is written in `folder`. Except in a wheel, provenance goes in the inner folder `beside`."""
    if source.suffix == ".whl":
        return wheel(source, folder, replacements, record)
    added = {**replacements, posixpath.normpath(f"{beside}/{provenance.FILE}"): provenance.dump(record)}
    if source.is_dir():
        stem = source.resolve().name
        copy = folder / f"{stem}+{_label(record)}"
        # A Python package can be imported only under its own name.
        _folder(source, copy / stem if (source / "__init__.py").is_file() else copy, added)
        return copy
    stem, extension = re.split(r"((?:\.tar)?\.[A-Za-z]\w*)?$", source.name, maxsplit=1)[:2]
    copy = folder / f"{stem}+{_label(record)}{extension or ''}"
    if archives.is_zip(source):
        _zip(source, copy, added)
    else:
        _tar(source, copy, added)
    return copy


def wheel(
    source: Path,
    folder: Path,
    replacements: Replacements,
    record: Provenance,
    edit_metadata: Callable[[Message], None] = lambda metadata: None,
) -> Path:
    """The file's name, its `.dist-info` and its METADATA all get the same local version."""
    original = _members(source)
    with archives.reading(source), zipfile.ZipFile(source) as zipped:
        infos = [
            name.partition("/")[0] for name in original if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)
        ]
        if len(infos) != 1 or not {f"{infos[0]}/WHEEL", f"{infos[0]}/RECORD"} <= original.keys():
            raise InputError(
                f"{source} is not a wheel: it needs one whole .dist-info folder.", "Download it again."
            )
        metadata = email.message_from_bytes(zipped.read(original[f"{infos[0]}/METADATA"]), policy=_UNFOLDED)
        about = email.message_from_bytes(zipped.read(original[f"{infos[0]}/WHEEL"]), policy=_UNFOLDED)
        listed = record_files.rows(zipped.read(original[f"{infos[0]}/RECORD"]))
        hashes = {row[0]: row[1] for row in listed if len(row) == 3 and _HASH.fullmatch(row[1])}
        for name in original.keys() - hashes.keys():
            hashes[name] = record_hash(zipped.read(original[name]))
    try:
        project = canonicalize_name(metadata.get("Name", "").strip(), validate=True).replace("-", "_")
        version = Version(f"{Version(metadata.get('Version', '')).public}+{_label(record)}")
        tags = _tags_in_name(about.get_all("Tag", [""]))
        file_name = f"{project}-{version}-{tags}.whl"
        if not re.fullmatch(r"[\w.!+-]{1,255}", file_name, re.ASCII):
            raise ValueError(file_name)
    except ValueError:
        raise InputError(f"{source} has no valid name, version and tags.", "Download it again.") from None
    old = infos[0].removesuffix(".dist-info")
    new = f"{project}-{version}"
    metadata.replace_header("Version", str(version))
    edit_metadata(metadata)
    members: dict[str, zipping.Content] = {
        re.sub(rf"^{re.escape(old)}(?=\.(dist-info|data)/)", new, name): member
        for name, member in original.items()
        if not name.startswith(f"{old}.dist-info/RECORD")
    }
    members = _replaced(members, replacements)
    if record.library:
        members[f"{new}.dist-info/{sbom.FILE}"] = sbom.dump(record)
    members[f"{new}.dist-info/METADATA"] = metadata.as_bytes()
    members[f"{new}.dist-info/{provenance.FILE}"] = provenance.dump(record)
    # The wheel format recommends that `.dist-info` comes last.
    members = dict(sorted(members.items(), key=lambda item: (".dist-info/" in item[0], item[0])))
    rows = io.StringIO()
    writer = csv.writer(rows, lineterminator="\n")
    for name, content in members.items():
        if isinstance(content, zipfile.ZipInfo):
            writer.writerow((name, hashes[posixpath.normpath(content.filename)], content.file_size))
        else:
            writer.writerow((name, record_hash(content), _size(content)))
    writer.writerow((f"{new}.dist-info/RECORD", "", ""))
    members[f"{new}.dist-info/RECORD"] = rows.getvalue().encode()
    destination = folder / file_name
    # Versions of zlib compress to different bytes, and a hotfix must have the same bytes on every machine.
    zipping.rewrite(source, destination, members, compress=record.route != "hotfix")
    return destination


def _tags_in_name(lines: Iterable[str]) -> str:
    """A WHEEL file's tags as a file name has them, such as py2.py3-none-any."""
    tags: set[Tag] = set()
    for line in lines:
        tags |= parse_tag(line.strip())
    interpreters = {tag.interpreter for tag in tags}
    abis = {tag.abi for tag in tags}
    platforms = {tag.platform for tag in tags}
    return "-".join(".".join(sorted(part)) for part in (interpreters, abis, platforms))


def _replaced(
    members: Mapping[str, zipping.Content], replacements: Replacements
) -> dict[str, zipping.Content]:
    return {name: content for name, content in {**members, **replacements}.items() if content is not None}


def _label(record: Provenance) -> str:
    return f"ortpatch.{record.key}"


def _members(source: Path) -> dict[str, zipfile.ZipInfo]:
    with archives.reading(source), zipfile.ZipFile(source) as zipped:
        return {posixpath.normpath(info.filename): info for info in zipped.infolist() if not info.is_dir()}


def _size(content: Path | bytes) -> int:
    return content.stat().st_size if isinstance(content, Path) else len(content)


def record_hash(content: Path | bytes) -> str:
    sha256 = digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
    return record_files.as_record_hash(sha256)


def _folder(source: Path, destination: Path, replacements: Replacements) -> None:
    shutil.copytree(source, destination, symlinks=True, copy_function=shutil.copy)
    inner = [path for path in destination.rglob("*") if path.is_dir() and not path.is_symlink()]
    for folder in (destination, *inner):
        folder.chmod(0o755)  # The input may be read-only.
    for name, content in replacements.items():
        remove(destination / name)  # It may be a link, and writing through that would change the input.
        if isinstance(content, Path):
            shutil.copy(content, destination / name)
        elif content is not None:
            (destination / name).write_bytes(content)


def _as_spelt(names: Iterable[str], replacements: Replacements) -> Replacements:
    """With the archive's own spelling of each folder, such as ./lib."""
    folders = {posixpath.dirname(posixpath.normpath(name)): posixpath.dirname(name) for name in names}
    spelt = {}
    for name, content in sorted(replacements.items()):
        folder, file = posixpath.split(name)
        spelt[posixpath.join(folders.get(folder, folder), file)] = content
    return spelt


def _zip(source: Path, destination: Path, replacements: Replacements) -> None:
    with zipfile.ZipFile(source) as zipped:
        members = {info.filename: info for info in zipped.infolist()}
    files = (name for name, info in members.items() if not info.is_dir())
    zipping.rewrite(source, destination, _replaced(members, _as_spelt(files, replacements)), compress=False)


def _tar(source: Path, destination: Path, replacements: Replacements) -> None:
    with tarfile.open(source) as original, destination.open("wb") as file:
        compressor = {
            gzip.GzipFile: lambda: gzip.GzipFile("", "wb", 1, file, mtime=0),
            bz2.BZ2File: lambda: bz2.BZ2File(file, "wb", compresslevel=1),
            lzma.LZMAFile: lambda: lzma.LZMAFile(file, "wb", preset=0),  # noqa: SIM115
        }.get(type(original.fileobj), lambda: nullcontext(file))
        with compressor() as compressed, tarfile.open(fileobj=compressed, mode="w") as copy:
            files = (member.name for member in original.getmembers() if not member.isdir())
            # Replacements come first, as tar can unpack a hard link only after the file that it names.
            for name, content in _as_spelt(files, replacements).items():
                if content is None:
                    continue
                added = tarfile.TarInfo(name)
                added.size = _size(content)
                added.mode = 0o755 if isinstance(content, Path) else 0o644
                with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as data:
                    copy.addfile(added, data)
            for member in original:
                if posixpath.normpath(member.name) not in replacements:
                    copy.addfile(member, original.extractfile(member) if member.isfile() else None)
