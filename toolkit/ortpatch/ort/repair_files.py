"""The names of what a repair adds: its files beside the provider, and the functions that this imports.

The loader opens each library name once in a process, and binds a function to the first library that has it.
So that two repaired ORTs in one process each get their own library, its id is part of both kinds of name."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import cast

from ortpatch.formats.levels import LEVELS, Level
from ortpatch.host import cuda

# Build scripts that copy `libonnxruntime*` take these along.
_STEM = "libonnxruntime_providers_cuda_hotfix"
HELPER = f"{_STEM}.so"  # The repair's library, once it is compiled.
NOTICE = f"{_STEM}.LICENSE"
# Only --install writes these two.
ORIGINAL = ".ortpatch-original"
JOURNAL = ".ortpatch-undo.json"
ID_LENGTH = 10
_ID = f"[0-9a-f]{{{ID_LENGTH}}}"
# Providers that ortpatch 0.1.0 repaired have no id in their imports, or at the first level, other names.
_IMPORT = re.compile(rf"ortpatch_({'|'.join(LEVELS)})_(?:({_ID})_)?(\w+)")
_FIRST_QUERIES = {f"ortpatch_cached_properties_cu{major}": name for major, name in cuda.QUERY.items()}


def name_with_id(library_id: str) -> str:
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
    match = _IMPORT.fullmatch(name)
    return match[3] if match else _FIRST_QUERIES.get(name, name)


def repair_of(imports: Iterable[str]) -> tuple[Level | None, str | None]:
    """The level of a provider with these imports, and its library's id."""
    level: Level | None = None
    for name in imports:
        match = _IMPORT.fullmatch(name)
        if match:
            return cast(Level, match[1]), match[2]
        if name in _FIRST_QUERIES:
            level = "queries"
    return level, None


def level_in_force(level: Level | None, setting: str) -> Level | None:
    """What this value of ORTPATCH_SPEED leaves of a level. It must be read as `shipped/settings.c` does."""
    if level in (None, "queries") or setting.lower() in ("", "fastest"):
        return level
    return "fast" if setting.lower() == "fast" else "queries"
