"""Targets: libraries, and the packages that they come in."""

import bz2
import functools
import gzip
import io
import lzma
import os
import re
import shutil
import tarfile
import warnings
import zipfile
from pathlib import Path
from unittest import mock

from elftools.elf.elffile import ELFFile

from fakes import toy_ort
from fuzz.damage import write
from ortpatch.cache.store import Store
from ortpatch.compile import vtables
from ortpatch.fetch import archives
from ortpatch.formats.provenance import Provenance
from ortpatch.hotfixes import rewriting
from ortpatch.hotfixes.library import Helper
from ortpatch.hotfixes.repairs import REPAIRS
from ortpatch.ort import binary, elf, overwriting, record_files, repack
from ortpatch.ort.environments import Environment

_CORE = """
namespace onnxruntime { struct Host { virtual void a() {} virtual void b() {} } host; }
const char *info = "ORT Build Info: git-commit-id=0123456789, 4absl12lts_20250814";
extern "C" [[gnu::visibility("default")]] void OrtGetApiBase() {}
"""
# The widths of the fields in each entry of a section.
_ENTRIES = {
    ".dynsym": (4, 1, 1, 2, 8, 8),
    ".dynamic": (8, 8),
    ".gnu.version": (2,),
    ".gnu.version_r": (2, 2, 4, 4, 4),
    ".gnu.hash": (4,),
    ".hash": (4,),
    ".rela.dyn": (8, 8, 8),
    ".nv_fatbin": (4,),
    ".dynstr": (1,),
    ".shstrtab": (1,),
}
_REAL_SIZE = 280 << 20


@functools.cache
def _toy():
    """A provider, a core and a helper."""
    folder = Path("parts")
    core_source = folder / "core.cc"
    write({core_source: _CORE.encode(), folder / "core.map": b"VERS_1.28.0 { global: *; };"})
    flags = [core_source, "-lstdc++", "-fvisibility=hidden", f"-Wl,--version-script,{folder}/core.map"]
    core = toy_ort.library(folder / "libonnxruntime.so", "", *flags)
    flags = ["-Wl,--hash-style=both", "-Wl,-rpath,/opt"]
    provider = toy_ort.provider(folder, attention="queries", code_for=90, flags=flags)
    helper = toy_ort.library(folder / "helper.so", "")
    return provider.read_bytes(), core.read_bytes(), helper.read_bytes()


def _fields(start, size, widths):
    end = start + size
    fields = []
    while start + sum(widths) <= end:
        for width in widths:
            fields.append((start, width))
            start += width
    return fields


@functools.cache
def _elf_tables(content):
    file = ELFFile(io.BytesIO(content))
    tables = [_fields(4, 60, (1, 1, 10, 2, 2, 4, 8, 8, 8, 4, 2, 2, 2, 2, 2, 2))]
    tables += 3 * [_fields(file["e_phoff"], 56 * file["e_phnum"], (4, 4, 8, 8, 8, 8, 8, 8))]
    for number, section in enumerate(file.iter_sections()):
        if section.name in (*_ENTRIES, ".text", ".rodata", ".data", ""):
            tables.append(_fields(file["e_shoff"] + 64 * number, 64, (4, 4, 8, 8, 8, 8, 4, 4, 8, 8)))
        if section.name in _ENTRIES:
            tables.append(_fields(section["sh_offset"], section["sh_size"], _ENTRIES[section.name]))
    return tables


def _damaged_library(damage, content):
    return damage.raw(content) if damage.random() < 0.1 else damage.fields(content, _elf_tables(content))


def libraries(damage):
    damage.choice([_read_provider, _read_core, _rewrite_provider])(damage)


def _read_provider(damage):
    provider = Path(binary.PROVIDER)
    provider.write_bytes(_damaged_library(damage, _toy()[0]))
    if damage.random() < 0.5:  # In a small file, a count that is far too large soon meets the end.
        os.truncate(provider, _REAL_SIZE)
    elf.is_cut_short(provider)
    elf.linkage(provider)
    elf.largest_page(provider)
    binary.lacks_code_for(provider, 90)


def _read_core(damage):
    provider, core, _ = _toy()
    write({binary.PROVIDER: provider, "libonnxruntime.so": _damaged_library(damage, core)}, "ort")
    opened = binary.open_folder(Path("ort"), None)
    binary.with_executable_stack(opened)
    facts = binary.ort_version(opened), binary.ort_commit(opened), vtables.slots(opened.core, "Host")
    assert facts == ("1.28.0", "0123456789", 2) or not damage.harmless


def _rewrite_provider(damage):
    provider, _, helper = _toy()
    write({f"ort/{binary.PROVIDER}": _damaged_library(damage, provider), "helper.so": helper})
    opened = binary.open_folder(Path("ort"), None)
    compiled = Helper(REPAIRS["queries"].library(opened), Path("helper.so"), "cc")
    Path("out").mkdir()
    copy = rewriting.apply(Store(Path("cache")), compiled, opened, Path("out"))
    assert binary.open_folder(copy, None).repair == "queries"


_INFO = "onnxruntime_gpu-1.28.0.dist-info"
_MODULE = "onnxruntime/capi/onnxruntime_pybind11_state.so"
_RECORD = Provenance(ortpatch="0", key="k", route="hotfix", ort_version="1.28.0", provider_sha256="0")
_KINDS = {"file": tarfile.REGTYPE, "link": tarfile.SYMTYPE, "hard": tarfile.LNKTYPE, "dir": tarfile.DIRTYPE}
_NAMES = ["", ".", "..", "../x", "/x", "lib", "lib/", "lib/a", "lib/b", "lib/b/c", "x" * 300, "é", "a\nb"]


def packages(damage):
    damage.choice([_wheel, _wheel, _archive, _archive, _installed])(damage)


def _wheel_files():
    files = {
        toy_ort.PROVIDER: b"provider" * 20,
        _MODULE: b"module",
        f"{_INFO}/METADATA": b"Metadata-Version: 2.1\nName: onnxruntime-gpu\nVersion: 1.28.0\n"
        b'Requires-Dist: numpy>=1.21\nRequires-Dist: cudnn~=9.0; extra == "cudnn"\n\nAbout it.\n',
        f"{_INFO}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp311-cp311-linux_x86_64\n",
    }
    rows = [f"{name},{repack.record_hash(content)},{len(content)}\n" for name, content in files.items()]
    return files | {f"{_INFO}/RECORD": f"{''.join(rows)}{_INFO}/RECORD,,\n".encode()}


def _wheel(damage):
    files = _wheel_files()
    layer = damage.choice(["text", "text", "members", "container"])
    if layer == "text":
        name = f"{_INFO}/{damage.choice(['METADATA', 'WHEEL', 'RECORD'])}"
        files[name] = damage.text(files[name])
    members = [(name, "file", content) for name, content in files.items()]
    content = _zip(damage, _damaged_members(damage, members) if layer == "members" else members)
    write({"ort.whl": _damaged_zip(damage, content) if layer == "container" else content})
    _unpack_and_repack(Path("ort.whl"))
    binary.requirements(binary.Binary.model_construct(source=Path("ort.whl"), root=Path("unpacked/inner")))


def _archive(damage):
    provider = f"lib/{binary.PROVIDER}"
    members = [("lib", "dir", b""), (provider, "file", b"provider" * 99), ("lib/a", "file", b"core")]
    members += [("lib/b", "link", b"a"), ("lib/c", "hard", b"lib/a")]
    layer = damage.choice(["members", "headers", "bytes"])
    if layer == "members":
        members = _damaged_members(damage, members)
    kind = damage.choice(["zip", "tar", "tgz", "tar.xz", "tar.bz2", "deb"])
    if kind == "zip":
        content = _zip(damage, members)
        content = _damaged_zip(damage, content) if layer == "headers" else content
    else:
        content = _tar(damage, members)
        content = _damaged_tar(damage, content) if layer == "headers" else content
        packers = {"tgz": functools.partial(gzip.compress, mtime=0), "tar.bz2": bz2.compress, "deb": _deb}
        packers |= {"tar.xz": functools.partial(lzma.compress, preset=0), "tar": bytes}
        content = packers[kind](content)
    archive = Path(f"ort.{kind}")
    archive.write_bytes(damage.raw(content) if layer == "bytes" else content)
    archives.holds(archive, "deps.txt")
    _unpack_and_repack(archive)


def _unpack_and_repack(archive):
    """As `hotfix` does. Nothing may land outside its folder, and a copy must be whole."""
    root = Path("unpacked/inner").absolute()
    root.mkdir(parents=True)
    try:
        archives.extract(archive, root)
    finally:
        assert list(root.parent.iterdir()) == [root]
    assert all(Path(os.path.realpath(path)).is_relative_to(root) for path in root.rglob("*"))
    found = binary.provider_in(root, archive).relative_to(root)
    if archive.suffix == ".deb":
        return
    Path("out").mkdir()
    copy = repack.repack(archive, Path("out"), {str(found): b"repaired"}, _RECORD, str(found.parent))
    assert copy.parent == Path("out")
    shutil.rmtree(root)
    root.mkdir()
    archives.extract(copy, root)
    assert (root / found).read_bytes() == b"repaired"


def _damaged_members(damage, members):
    members = list(members)
    for _ in damage.edits():
        at = damage.randrange(len(members))
        name, kind, content = members[at]
        path = damage.choice([*_NAMES, name, f"./{name}", f"{name}/x", damage.like(name)])
        path = path[:20_000].encode(errors="replace")  # A zip has no room for much more.
        new = damage.choice([(path.decode(), kind, content), (name, damage.choice(list(_KINDS)), path)])
        members[at : at + damage.randrange(2)] = [new]
    return members


def _zip(damage, members):
    buffer = io.BytesIO()
    method = damage.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
    is_zip64 = damage.random() < 0.3
    limit = mock.patch("zipfile.ZIP64_LIMIT", 0 if is_zip64 else zipfile.ZIP64_LIMIT)
    with limit, warnings.catch_warnings(action="ignore"), zipfile.ZipFile(buffer, "w") as zipped:
        for name, kind, content in members:
            info = zipfile.ZipInfo(f"{name}/" if kind == "dir" else name)
            info.external_attr = (0o120777 if kind == "link" else 0o100644) << 16
            info.compress_type = method
            with zipped.open(info, "w", force_zip64=is_zip64) as member:
                member.write(content)
    return buffer.getvalue()


def _damaged_zip(damage, content):
    headers = {
        b"PK\3\4": (4, 2, 2, 2, 2, 2, 4, 4, 4, 2, 2, 1),
        b"PK\1\2": (4, 2, 2, 2, 2, 2, 2, 4, 4, 4, 2, 2, 2, 2, 2, 2, 2, 4, 1),
        b"\1\0\x18\0": (2, 2, 8, 8, 8),  # A member's sizes and offset in ZIP64.
        b"PK\6\6": (4, 8, 2, 2, 4, 4, 8, 8, 8, 8),
        b"PK\5\6": (4, 2, 2, 2, 2, 4, 4, 2),
    }
    tables = [
        _fields(match.start(), sum(widths), widths)
        for magic, widths in headers.items()
        for match in re.finditer(magic, content)
    ]
    return damage.fields(content, tables)


def _tar(damage, members):
    buffer = io.BytesIO()
    dialect = damage.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
    with tarfile.open(fileobj=buffer, mode="w", format=dialect) as tar:
        for name, kind, content in members:
            info = tarfile.TarInfo(name)
            info.type = _KINDS[kind]
            info.mtime = 0.5  # For this, PAX writes a header of its own.
            if kind == "file":
                info.size = len(content)
            else:
                info.linkname = content.decode()
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def _damaged_tar(damage, content):
    """Changes fields of its headers, and mends their checksums."""
    data = bytearray(content)
    starts = [match.start() - 257 for match in re.finditer(b"ustar", content)]
    for _ in damage.edits():
        header = damage.choice(starts)
        offset, width = damage.choice([(0, 8), (100, 8), (108, 8), (124, 12), (136, 12), (156, 1), (157, 8)])
        octal = b"%0*o" % (width, damage.randrange(8 ** damage.randint(1, width)))
        base_256 = damage.choice([b"\x80", b"\xff"]) + damage.randbytes(width - 1)
        negative = (-512 * damage.randint(1, 3)).to_bytes(12, signed=True)[-width:]
        kind = bytes([damage.choice(b"01234567xgLKSV")]).ljust(width, b"\0")
        data[header + offset : header + offset + width] = damage.choice([octal, base_256, negative, kind])
        data[header + 148 : header + 156] = b" " * 8
        data[header + 148 : header + 155] = b"%06o\0" % sum(data[header : header + 512])
    return bytes(data)


def _deb(tar):
    content = b"!<arch>\n"
    for name, data in {b"debian-binary": b"2.0\n", b"data.tar.gz": gzip.compress(tar, mtime=0)}.items():
        content += name.ljust(48) + b"%-10d`\n" % len(data) + data
    return content


def _installed(damage):
    """A RECORD, or conda's list, as `--install` reads and edits it."""
    files = _wheel_files()
    if damage.random() < 0.5:
        files[f"{_INFO}/RECORD"] = damage.choice([damage.text, damage.raw])(files[f"{_INFO}/RECORD"])
    else:
        paths = [{"_path": name, "path_type": "hardlink"} for name in files]
        listed = {"name": "onnxruntime", "files": list(files), "paths_data": {"paths": paths}}
        files["conda-meta/onnxruntime-1.28.0-cuda.json"] = damage.json(listed)
    site = Path("site").absolute()
    write(files, site)
    environment = Environment(prefix=site, sites=[site])
    record_files.ort_folders(environment)
    for record_file in record_files.listing(site / toy_ort.PROVIDER, environment):
        record_file.file.write_bytes(
            record_file.changed(record_file.file.read_bytes(), {"added": site / _MODULE})
        )
        assert record_file.lists(site / "added")
        assert record_file.lists(site / toy_ort.PROVIDER)
    overwriting.require_whole(site)
