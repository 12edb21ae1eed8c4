"""Reads the length of a class's virtual table from a stripped library, through its type information."""

import struct
from pathlib import Path

from ortpatch.ort import elf


def slots(library: Path, class_name: str) -> int | None:
    """For a concrete class in the namespace `onnxruntime`. None if the library does not show it."""
    with elf.opened(library) as file:
        strings, code, table = (file.get_section_by_name(name) for name in (".rodata", ".text", ".rela.dyn"))
        if not (strings and code and table):
            return None
        offset = strings.data().find(f"N11onnxruntime{len(class_name)}{class_name}E\0".encode())
        if offset < 0:
            return None
        relocations = struct.iter_unpack("<QQQ", table.data())
    relative = elf.platform(library).relative_relocation
    pointers = {where: target for where, kind, target in relocations if kind == relative}
    functions = range(code["sh_addr"], code["sh_addr"] + code["sh_size"])

    def pointers_to(address: int) -> list[int]:
        return [where for where, target in pointers.items() if target == address]

    # In the Itanium C++ ABI, a class's type_info points to its name in its second word, and its virtual
    # table points to the type_info just before the first slot. The slots end where the pointers to code do.
    for name_pointer in pointers_to(strings["sh_addr"] + offset):
        for type_pointer in pointers_to(name_pointer - 8):
            count = 0
            while pointers.get(type_pointer + 8 * (count + 1), -1) in functions:
                count += 1
            if count:
                return count
    return None
