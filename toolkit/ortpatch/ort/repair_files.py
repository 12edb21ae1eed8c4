"""The names of what a repair adds: its files beside the provider, and the functions that this imports.

A process has one library of each name, and takes a function from the first library that has it. So beside a
second repaired ORT, a provider gets its own library only under names that hold that library's id."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from ortpatch.formats.levels import Level
from ortpatch.host import cuda

# Build scripts that copy `libonnxruntime*` take these along.
_STEM = "libonnxruntime_providers_cuda_hotfix"
HELPER, NOTICE = f"{_STEM}.so", f"{_STEM}.LICENSE"
ORIGINAL, JOURNAL = ".ortpatch-original", ".ortpatch-undo.json"  # Only --install writes these.
ID_LENGTH = 10
_ID = f"[0-9a-f]{{{ID_LENGTH}}}"
# ortpatch 0.1.0 gave its library no id, and its query a name apart.
_IMPORT = re.compile(rf"ortpatch_(queries|fastest|fast)_(?:({_ID})_)?(\w+)")
_FIRST_QUERIES = {f"ortpatch_cached_properties_cu{major}": name for major, name in cuda.QUERY.items()}


def own_name(library_id: str) -> str:
    """The helper's soname, and the name of its second copy."""
    return f"{_STEM}_{library_id}.so"


def is_helper(name: str) -> bool:
    return bool(re.fullmatch(rf"{_STEM}(_{_ID})?\.so", Path(name).name))


def helpers_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"{_STEM}*") if is_helper(path.name))


def prefix(level: Level, library_id: str) -> str:
    return f"ortpatch_{level}_{library_id}_"


def unrepaired(name: str) -> str:
    """The function that the provider imported before any repair."""
    return match[3] if (match := _IMPORT.fullmatch(name)) else _FIRST_QUERIES.get(name, name)


def repair_of(imports: Iterable[str]) -> tuple[Level | None, str | None]:
    """The level of a provider with these imports, and its library's id."""
    found: tuple[Level | None, str | None] = None, None
    for name in imports:
        if match := _IMPORT.fullmatch(name):
            return cast(Level, match[1]), match[2]
        found = ("queries", None) if name in _FIRST_QUERIES else found
    return found
