"""What a shared library asks of the loader."""

import itertools
import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from ortpatch.ort import elf_layout
from ortpatch.support import platforms
from ortpatch.support.errors import InputError

_PLATFORMS = {known.elf_machine: known for known in platforms.SUPPORTED.values()}
_CHUNK = 1 << 20


class Linkage(NamedTuple):
    needed: list[str]
    imports: dict[str, str | None]  # Each symbol, with the version that it asks for.
    runpath: list[str]
    has_runpath_tag: bool  # If not, any `runpath` is a DT_RPATH.


@contextmanager
def opened(library: Path) -> Iterator[Any]:
    with elf_layout.Stream(str(library)) as file:
        try:
            elf = ELFFile(file)
            if elf["e_machine"] not in _PLATFORMS or elf.elfclass != 64 or not elf.little_endian:
                raise InputError(
                    f"{library.name} is not for {platforms.IN_WORDS}.", "Use a Linux build for one of those."
                )
            elf_layout.require_sound(elf)
            yield elf
        except ELFError as error:
            raise damaged(library, str(error)) from None


def damaged(library: Path, why: str) -> InputError:
    return InputError(f"{library.name} is not a whole Linux library ({why}).", "Download or copy it again.")


def platform(library: Path) -> platforms.Platform:
    with opened(library) as elf:
        return _PLATFORMS[elf["e_machine"]]


def largest_page(library: Path) -> int:
    """The largest size of page, of those that its platform has, with which it can be loaded."""
    with opened(library) as elf:
        segments = list(elf.iter_segments("PT_LOAD"))
        alignments = [segment["p_align"] or 1 for segment in segments]
        page = min(_PLATFORMS[elf["e_machine"]].largest_page, *alignments)
    while page > 1 and not _fit_pages(segments, page):
        page //= 2
    return page


def _fit_pages(segments: list[Any], page: int) -> bool:
    """A page has one place in the file and one protection, so two segments cannot share it."""
    are_aligned = all((segment["p_vaddr"] - segment["p_offset"]) % page == 0 for segment in segments)
    return are_aligned and all(
        (segment["p_vaddr"] + segment["p_memsz"] - 1) // page < following["p_vaddr"] // page
        for segment, following in itertools.pairwise(segments)
    )


@contextmanager
def mapped(library: Path) -> Iterator[mmap.mmap]:
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def is_cut_short(file: Path) -> bool:
    """Whether an object or library is blank, or ends before its section table does."""
    with file.open("rb") as stream:
        header = stream.read(64)
    if len(header) < 64 or not any(header):
        return True
    start, entry_size, entries = struct.unpack_from("<Q10xHH", header, 40)
    return header.startswith(b"\x7fELF\x02") and start + entry_size * entries > file.stat().st_size


def linkage(library: Path) -> Linkage:
    with opened(library) as elf:
        dynamic = elf.get_section_by_name(".dynamic")
        tags = elf_layout.within(dynamic, dynamic.iter_tags(), 16)
        version_names: dict[int, str] = {}
        requirements = elf.get_section_by_name(".gnu.version_r")
        if requirements:
            needs = (need for _, of_library in requirements.iter_versions() for need in of_library)
            version_names = {
                need["vna_other"]: need.name for need in elf_layout.within(requirements, needs, 16)
            }
        versions = elf.get_section_by_name(".gnu.version")
        imports = {
            symbol.name: version_names.get(versions.get_symbol(number)["ndx"]) if versions else None
            for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols())
            if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"
        }
    runpath = []
    for tag in tags:
        folders = getattr(tag, "runpath", None) or getattr(tag, "rpath", None)
        if folders:
            runpath += folders.split(":")
    return Linkage(
        needed=[tag.needed for tag in tags if tag["d_tag"] == "DT_NEEDED"],
        imports=imports,
        runpath=runpath,
        has_runpath_tag=any(tag["d_tag"] == "DT_RUNPATH" for tag in tags),
    )


def asks_for_executable_stack(library: Path) -> bool:
    """On x86-64, a library that says nothing of its stack asks for one too."""
    with opened(library) as elf:
        stack = next(elf.iter_segments("PT_GNU_STACK"), None)
        if stack is None:
            return _PLATFORMS[elf["e_machine"]] == platforms.X86_64
        return bool(stack["p_flags"] & P_FLAGS.PF_X)


def exports(library: Path, name: str) -> bool:
    with opened(library) as elf:
        symbols = elf.get_section_by_name(".dynsym").get_symbol_by_name(name) or ()
        return any(symbol["st_shndx"] != "SHN_UNDEF" for symbol in symbols)


def section_span(library: Path, name: str) -> tuple[int, int]:
    """Where a section lies in the file. Empty if there is none."""
    with opened(library) as elf:
        section = elf.get_section_by_name(name)
        if not section or not section["sh_size"]:
            return 0, 0
        return section["sh_offset"], section["sh_offset"] + section["sh_size"]


def strings(library: Path, pattern: bytes, section: str = ".rodata") -> list[str]:
    start, end = section_span(library, section)
    with mapped(library) as data:
        return [match.decode() for match in re.compile(pattern).findall(data, start, end)]


def have_same_code(first: Path, second: Path) -> bool:
    """Compares their code for the host and the GPU, and their data. patchelf and strip change none of it."""
    with first.open("rb") as first_file, second.open("rb") as second_file:
        for section in elf_layout.CODE_SECTIONS:
            first_start, first_end = section_span(first, section)
            second_start, second_end = section_span(second, section)
            size = first_end - first_start
            if size != second_end - second_start:
                return False
            first_file.seek(first_start)
            second_file.seek(second_start)
            for done in range(0, size, _CHUNK):
                length = min(_CHUNK, size - done)
                if first_file.read(length) != second_file.read(length):
                    return False
    return True
