"""Whether the tables of an ELF library agree with each other, and with the size of its file.

pyelftools and patchelf take every count, size and offset on trust. One wrong byte can keep them busy for
hours, so `require_sound` checks those first."""

import io
import itertools
import struct
from collections.abc import Iterator
from typing import Any, TypeVar

from elftools.common.exceptions import ELFError
from elftools.common.utils import struct_parse
from elftools.elf.constants import SH_FLAGS

T = TypeVar("T")
CODE_SECTIONS = (".text", ".rodata", ".nv_fatbin", ".data")
# The sections that we read, with the type of each and the size of its entries.
_KINDS = {
    ".dynsym": ("SHT_DYNSYM", 24),
    ".dynstr": ("SHT_STRTAB", None),
    ".dynamic": ("SHT_DYNAMIC", 16),
    ".gnu.version": ("SHT_GNU_versym", 2),
    ".gnu.version_r": ("SHT_GNU_verneed", None),
    ".rela.dyn": ("SHT_RELA", 24),
    **dict.fromkeys(CODE_SECTIONS, ("SHT_PROGBITS", None)),
}
_MOST_HEADERS = 1000  # A linked library has about 30 sections and 10 segments.
_ALIGNMENTS = {0, *(1 << power for power in range(25))}  # patchelf pads its output to the largest.


class Stream(io.BufferedReader):
    """A file in which an offset past the end is the file's fault, and not an error of the system."""

    def __init__(self, path: str) -> None:
        super().__init__(io.FileIO(path))
        self._size = super().seek(0, io.SEEK_END)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if offset > self._size:
            raise ELFError("it points past its own end")
        return super().seek(offset, whence)


def require_sound(elf: Any) -> None:
    """Raises ELFError."""
    if (elf["e_phentsize"], elf["e_shentsize"]) != (56, 64) or not elf["e_shnum"]:
        raise ELFError("it has no readable table of segments and sections")
    if max(elf["e_shnum"], elf["e_phnum"]) > _MOST_HEADERS:
        raise ELFError(f"it claims more than {_MOST_HEADERS:,} sections or segments")
    tables = [(0, 64), (elf["e_phoff"], 56 * elf["e_phnum"]), (elf["e_shoff"], 64 * elf["e_shnum"])]
    _require_apart(tables, elf.stream_len)
    elf.stream.seek(elf["e_shoff"])
    sections = [struct_parse(elf.structs.Elf_Shdr, elf.stream) for _ in range(elf["e_shnum"])]
    stored = [(s.sh_offset, s.sh_size) for s in sections if s.sh_type != "SHT_NOBITS"]
    _require_apart(tables + stored, elf.stream_len)
    for section in sections:
        _require_sound_section(elf, section, sections)
    _require_sound_segments(elf)
    _require_kinds(elf)


def _require_apart(spans: list[tuple[int, int]], file_size: int) -> None:
    """Each is an offset and a size. The ELF standard lets no byte belong to two sections."""
    end = 0
    for offset, size in sorted(span for span in spans if span[1]):
        if offset + size > file_size:
            raise ELFError("a part of it lies past its end")
        if offset < end:
            raise ELFError("two of its parts overlap")
        end = offset + size


def _require_sound_section(elf: Any, section: Any, sections: list[Any]) -> None:
    if section.sh_addralign not in _ALIGNMENTS:
        raise ELFError("a section has no valid alignment")
    if section.sh_type == "SHT_DYNAMIC":
        linked = sections[section.sh_link].sh_type if section.sh_link < len(sections) else None
        if linked != "SHT_STRTAB":
            raise ELFError("its dynamic section has no names")
    if section.sh_type in ("SHT_HASH", "SHT_GNU_HASH"):  # pyelftools reads these whole, unasked.
        elf.stream.seek(section.sh_offset)
        buckets, chains, bloom_words = struct.unpack("<3I", elf.stream.read(12).ljust(12))
        rest = 8 + 4 * chains if section.sh_type == "SHT_HASH" else 16 + 8 * bloom_words
        if 4 * buckets + rest > section.sh_size:
            raise ELFError("its hash table is longer than its section")


def _require_sound_segments(elf: Any) -> None:
    elf.stream.seek(elf["e_phoff"])
    segments = [struct_parse(elf.structs.Elf_Phdr, elf.stream) for _ in range(elf["e_phnum"])]
    loaded = [segment for segment in segments if segment.p_type == "PT_LOAD"]
    if not loaded or any(segment.p_offset + segment.p_filesz > elf.stream_len for segment in loaded):
        raise ELFError("it lacks a part that the loader needs")
    if any(segment.p_align not in _ALIGNMENTS for segment in segments):
        raise ELFError("a segment has no valid alignment")


def _require_kinds(elf: Any) -> None:
    sections = {section.name: section for section in elf.iter_sections()}
    for name in (".dynsym", ".dynamic"):
        if name not in sections:
            raise ELFError(f"it has no section {name}")
    for name, (kind, entry_size) in _KINDS.items():
        section = sections.get(name)
        if section is None:
            continue
        is_whole = not entry_size or (section["sh_entsize"], section["sh_size"] % entry_size) == (
            entry_size,
            0,
        )
        if section["sh_type"] != kind or section["sh_flags"] & SH_FLAGS.SHF_COMPRESSED or not is_whole:
            raise ELFError(f"its section {name} is damaged")


def within(section: Any, entries: Iterator[T], entry_size: int) -> list[T]:
    """The entries of a list that marks its own end. Raises if it runs on past its section."""
    room = section["sh_size"] // entry_size
    listed = list(itertools.islice(entries, room + 1))
    if len(listed) > room:
        raise ELFError(f"its section {section.name} has no end")
    return listed
