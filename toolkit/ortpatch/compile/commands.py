"""What CMake decided to compile, from its compile_commands.json."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Unit:
    """A translation unit."""

    source: Path
    output: str  # Ninja's name for the object.
    command: str

    @property
    def without_files(self) -> list[str]:
        """The compiler and its flags. CMake puts the output and the source last."""
        words = shlex.split(self.command)
        return words[: words.index("-o")]


def read(build: Path) -> list[Unit]:
    entries = json.loads((build / "compile_commands.json").read_bytes())
    return [Unit(Path(entry["file"]), entry["output"], entry["command"]) for entry in entries]


def first_includer(units: Iterable[Unit], header: Path) -> Unit | None:
    """The unit that is likeliest to include `header` by name: the one nearest to it."""
    include = re.compile(rb'#\s*include\s*["<](.*/)?%s[">]' % re.escape(bytes(Path(header.name))))
    nearest = sorted(units, key=lambda u: (u.source.parent != header.parent, u.source.stem != header.stem))
    for unit in nearest:
        if unit.source.is_file() and include.search(unit.source.read_bytes()):
            return unit
    return None


def files_read(build: Path, listing: str) -> set[Path]:
    """From what `ninja -t deps` prints."""
    return {(build / name).resolve() for name in re.findall(r"^ +(\S.*)$", listing, re.MULTILINE)}
