"""Source code, with patches laid over it."""

import os
from pathlib import Path
from typing import Literal

from ortpatch.support.files import walk
from ortpatch.support.records import Record


class File(Record):
    """What git keeps of a file."""

    content: bytes  # A link's is its target.
    kind: Literal["plain", "executable", "link"] = "plain"

    @classmethod
    def at(cls, path: Path) -> "File | None":
        if path.is_symlink():
            return cls(content=os.fsencode(os.readlink(path)), kind="link")  # noqa: PTH115 - Path tidies it.
        if not path.is_file():
            return None
        return cls(content=path.read_bytes(), kind="executable" if path.stat().st_mode & 0o100 else "plain")

    def create(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.kind == "link":
            path.symlink_to(os.fsdecode(self.content))
        else:
            path.touch(0o777 if self.kind == "executable" else 0o666, exist_ok=False)
            path.write_bytes(self.content)


Changes = dict[str, File | None]  # None deletes a file.


class Tree(Record):
    """A folder that is never written, and the files that patches change in it."""

    root: Path
    changes: Changes = {}

    def file(self, name: str) -> File | None:
        """Follows no link, as git follows none."""
        if name in self.changes:
            return self.changes[name]
        beyond_link = any((self.root / folder).is_symlink() for folder in Path(name).parents[:-1])
        return None if beyond_link else File.at(self.root / name)

    def read(self, name: str) -> bytes | None:
        """As a build would read it: unlike `file`, this follows links on disk."""
        if name in self.changes:
            file = self.changes[name]
            return file.content if file else None
        return (self.root / name).read_bytes() if (self.root / name).is_file() else None

    def text(self, name: str) -> str:
        return (self.read(name) or b"").decode("utf-8-sig", errors="replace")

    def names(self, folder: str) -> list[str]:
        """Every file below `folder`."""
        on_disk = self.root / folder
        names = {f"{folder}/{name}" for name, _ in walk(on_disk)} if on_disk.is_dir() else set()
        names |= {name for name in self.changes if name.startswith(f"{folder}/")}
        deleted = {name for name, file in self.changes.items() if file is None}
        return sorted(names - deleted)

    def changed(self, changes: Changes) -> "Tree":
        return Tree(root=self.root, changes={**self.changes, **changes})


class Pinned(Record):
    """An archive for CMake to unpack and patch."""

    url: str
    sha1: str
    file: Path | None = None  # None until something needs it.


class Sources(Record):
    """Everything that one compile reads."""

    ort: Tree
    dependencies: dict[str, Tree]  # Source trees, by their names in deps.txt.
    prefixes: dict[str, Tree]  # Installed packages.
    cmake: dict[str, str]  # More definitions for CMake.
    archives: dict[str, Pinned] = {}  # Every line of deps.txt.
    abseil: Tree | None = None  # As CMake will leave it, for trying an nvcc on.
