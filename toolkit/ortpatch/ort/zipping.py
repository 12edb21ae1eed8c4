"""Rewrites a zip file. Untouched members are copied still compressed, which `zipfile` cannot do.

The output has the input's modes, one date and no ZIP64 records, which uv is strict about.
"""

import io
import os
import struct
import time
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ortpatch.support.errors import InputError

Content = zipfile.ZipInfo | Path | bytes  # A member of the input, a file, or literal bytes.
_CHUNK = 1 << 20
_EARLIEST_DATE = 315532800  # A zip file cannot hold a date before 1980.
_UTF8_NAMES = 1 << 11
_VERSION_2 = 20
_FROM_UNIX = 3 << 8
_LOCAL = struct.Struct("<4s5H3I2H")
_CENTRAL = struct.Struct("<4s6H3I5H2I")
_END = struct.Struct("<4s4H2IH")


class _Written(NamedTuple):
    method: int
    crc: int
    size: int


def timestamp() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH") or "0"
    if not text.isdecimal() or int(text) >= 1 << 32:
        raise InputError(f"SOURCE_DATE_EPOCH is {text!r}.", "Set it to seconds since 1970, or unset it.")
    return max(int(text), _EARLIEST_DATE)


def rewrite(source: Path, destination: Path, members: Mapping[str, Content], compress: bool = True) -> None:
    """Writes `members`, in their order. `compress` applies to those that are not the input's."""
    moment = time.gmtime(timestamp())
    clock = moment.tm_hour << 11 | moment.tm_min << 5 | moment.tm_sec // 2
    date = (moment.tm_year - 1980) << 9 | moment.tm_mon << 5 | moment.tm_mday
    directory = []
    with source.open("rb") as original, destination.open("wb") as output:
        for name, content in members.items():
            encoded = name.encode()
            start = output.tell()
            data_start = output.seek(start + _LOCAL.size + len(encoded))
            if isinstance(content, zipfile.ZipInfo):
                written = _copy(original, content, output)
            else:
                written = _add(content, output, compress)
            end = output.tell()
            if max(end, written.size) >= 0xFFFFFFFF or len(members) >= 0xFFFF:
                raise InputError(
                    f"{source.name} is too large to rewrite.", "The limits are 4 GB and 65,534 files."
                )
            sizes = (end - data_start, written.size, len(encoded), 0)
            fields = (_VERSION_2, _UTF8_NAMES, written.method, clock, date, written.crc, *sizes)
            output.seek(start)
            output.write(_LOCAL.pack(b"PK\3\4", *fields) + encoded)
            output.seek(end)
            entry = _CENTRAL.pack(
                b"PK\1\2", _FROM_UNIX | _VERSION_2, *fields, 0, 0, 0, _mode(content) << 16, start
            )
            directory.append(entry + encoded)
        start = output.tell()
        listing = b"".join(directory)
        output.write(
            listing + _END.pack(b"PK\5\6", 0, 0, len(directory), len(directory), len(listing), start, 0)
        )


def _mode(content: Content) -> int:
    if isinstance(content, zipfile.ZipInfo):
        return content.external_attr >> 16 or 0o100644
    return 0o100755 if isinstance(content, Path) else 0o100644  # The files that we add are libraries.


def _copy(original: BinaryIO, member: zipfile.ZipInfo, output: BinaryIO) -> _Written:
    original.seek(member.header_offset)
    *_, name_length, extra_length = _LOCAL.unpack(original.read(_LOCAL.size))
    original.seek(name_length + extra_length, os.SEEK_CUR)
    for done in range(0, member.compress_size, _CHUNK):
        output.write(original.read(min(_CHUNK, member.compress_size - done)))
    return _Written(member.compress_type, member.CRC, member.file_size)


def _add(content: Path | bytes, output: BinaryIO, compress: bool) -> _Written:
    crc = size = 0
    compressor = zlib.compressobj(3, wbits=-15)
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        while chunk := file.read(_CHUNK):
            crc = zlib.crc32(chunk, crc)
            size += len(chunk)
            output.write(compressor.compress(chunk) if compress else chunk)
    if compress:
        output.write(compressor.flush())
    return _Written(zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED, crc, size)
