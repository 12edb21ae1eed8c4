"""The lists from which pip, uv and conda uninstall a package: its RECORD, or its file in conda-meta."""

import csv
import io
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ortpatch.ort.environments import Environment
from ortpatch.ort.repack import record_hash
from ortpatch.support.errors import InputError
from ortpatch.support.files import digest

Entries = Mapping[str, Path | None]  # By name in the RECORD: the file to hash, or None for no hash.
_LONGEST_PATH = 4096
_ORT_LIBRARY = re.compile(r"lib.*onnxruntime.*\.so.*")


@dataclass(frozen=True)
class RecordFile:
    file: Path

    @property
    def is_conda(self) -> bool:
        return self.file.suffix == ".json"

    @property
    def base(self) -> Path:
        """Where its names start from."""
        return self.file.parents[1]

    @property
    def package(self) -> str:
        """With its version."""
        name = self.file.stem.rpartition("-")[0] if self.is_conda else self.file.parent.stem
        return " ".join(name.rsplit("-", 1)).replace("_", "-")

    def names(self) -> list[str]:
        content = self.file.read_bytes()
        return self._json(content)["files"] if self.is_conda else list(map(_name, content.splitlines()))

    def ort_libraries(self) -> list[Path]:
        names = self.names() if b"onnxruntime" in self.file.read_bytes() else []
        return [Path(os.path.normpath(self.base / n)) for n in names if _ORT_LIBRARY.fullmatch(Path(n).name)]

    def name_of(self, path: Path) -> str:
        """As this RECORD would spell it."""
        return os.path.relpath(path.parent.resolve() / path.name, self.base.resolve())

    def changed(self, content: bytes, entries: Entries, dropped: Collection[str] = ()) -> bytes:
        """A RECORD's other lines keep their bytes, so that dropping what was added restores it."""
        gone = {*entries, *dropped}
        if self.is_conda:
            return self._changed_conda(self._json(content), entries, gone)
        rows = io.StringIO()
        csv.writer(rows, lineterminator="\n").writerows(
            (name, record_hash(file), file.stat().st_size) if file else (name, "", "")
            for name, file in entries.items()
        )
        kept = (line for line in content.splitlines(keepends=True) if _name(line) not in gone)
        return os.fsencode(rows.getvalue()) + b"".join(kept)

    @staticmethod
    def _changed_conda(package: dict[str, Any], entries: Entries, gone: set[str]) -> bytes:
        """conda reads `files`, and mamba reads `paths_data`."""
        package["files"] = [*(name for name in package["files"] if name not in gone), *entries]
        paths = [p for p in package.setdefault("paths_data", {}).get("paths", ()) if p["_path"] not in gone]
        for name, file in entries.items():
            paths.append({"_path": name, "path_type": "hardlink"})
            if file:
                paths[-1] |= dict.fromkeys(("sha256", "sha256_in_prefix"), digest(file))
                paths[-1]["size_in_bytes"] = file.stat().st_size
        package["paths_data"]["paths"] = paths
        return json.dumps(package, indent=2).encode()

    def _json(self, content: bytes) -> dict[str, Any]:
        try:
            return {"files": [], **json.loads(content)}
        except (ValueError, TypeError):
            raise InputError(f"{self.file} is damaged.", "Install that conda package again.") from None


def _name(line: bytes) -> str:
    return os.path.normpath((next(csv.reader([os.fsdecode(line[:_LONGEST_PATH])])) or [""])[0])


def _in(folders: Collection[Path]) -> Iterator[RecordFile]:
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        for file in sorted([*folder.glob("*.dist-info/RECORD"), *folder.glob("conda-meta/*.json")]):
            if os.access(file, os.R_OK):
                yield RecordFile(file)


def ort_folders(environment: Environment) -> dict[Path, RecordFile]:
    """Each folder into which a package has put a library of ORT's."""
    found: dict[Path, RecordFile] = {}
    for record_file in _in([*environment.sites, environment.prefix]):
        for library in filter(Path.is_file, record_file.ort_libraries()):
            found.setdefault(library.parent, record_file)
    return found


def listing(provider: Path, environment: Environment | None) -> list[RecordFile]:
    """Those of whichever packages own this provider."""
    nearby = _in([*provider.parents, *(environment.sites if environment else ())])
    return [one for one in nearby if one.name_of(provider) in map(one.name_of, one.ort_libraries())]
