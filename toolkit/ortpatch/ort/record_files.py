"""The lists from which pip, uv and conda uninstall a package: its RECORD, or its file in conda-meta."""

import base64
import csv
import io
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from ortpatch.ort.environments import Environment
from ortpatch.support.errors import InputError
from ortpatch.support.files import digest
from ortpatch.support.paths import can_be_path
from ortpatch.support.records import Record

Entries = Mapping[str, Path | None]  # By name in the RECORD: the file to hash, or None for no hash.
_LONGEST_PATH = 4096  # Only this much of a line is parsed, as `csv` raises on a very long field.
_ORT_LIBRARY = re.compile(r"lib.*onnxruntime.*\.so.*")


class _CondaPath(Record):
    path: str = Field(validation_alias="_path")


class _CondaPaths(Record):
    paths: list[_CondaPath] = []


class _CondaPackage(Record):
    """The parts of a file in conda-meta that we read or change."""

    files: list[str] = []
    paths_data: _CondaPaths | None = None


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
        """Its package's name and version."""
        name = self.file.stem.rpartition("-")[0] if self.is_conda else self.file.parent.stem
        return " ".join(name.rsplit("-", 1)).replace("_", "-")

    def names(self) -> list[str]:
        content = self.file.read_bytes()
        if self.is_conda:
            return list(map(os.path.normpath, self._json(content)["files"]))
        return list(map(_name, content.splitlines()))

    def ort_libraries(self) -> list[Path]:
        if b"onnxruntime" not in self.file.read_bytes():  # An environment has many, and parsing is slow.
            return []
        names = [name for name in self.names() if _ORT_LIBRARY.fullmatch(Path(name).name)]
        return [Path(os.path.normpath(self.base / name)) for name in names if can_be_path(name)]

    def lists(self, path: Path) -> bool:
        return self.name_of(path) in self.names()

    def name_of(self, path: Path) -> str:
        """As this RECORD would spell it."""
        return os.path.relpath(path.parent.resolve() / path.name, self.base.resolve())

    def changed(
        self,
        content: bytes,
        entries: Entries,
        dropped: Collection[str] = (),
        sha256: Callable[[Path], str] = digest,
    ) -> bytes:
        """`content` with these entries, and without the names in `dropped`.

        A RECORD's other lines keep their bytes, so that dropping what was added restores it.
        """
        gone = {*entries, *dropped}
        if self.is_conda:
            return self._changed_conda(self._json(content), entries, gone, sha256)
        rows = io.StringIO()
        writer = csv.writer(rows, lineterminator="\n")
        for name, file in entries.items():
            if file:
                writer.writerow((name, as_record_hash(sha256(file)), file.stat().st_size))
            else:
                writer.writerow((name, "", ""))
        kept = (line for line in content.splitlines(keepends=True) if _name(line) not in gone)
        return os.fsencode(rows.getvalue()) + b"".join(kept)

    @staticmethod
    def _changed_conda(
        package: dict[str, Any], entries: Entries, gone: set[str], sha256: Callable[[Path], str]
    ) -> bytes:
        """To uninstall, conda reads `files` and mamba reads `paths_data`, so both must list our files."""
        package["files"] = [*(name for name in package["files"] if name not in gone), *entries]
        paths_data = package.get("paths_data") or {}
        paths = [path for path in paths_data.get("paths", ()) if path["_path"] not in gone]
        for name, file in entries.items():
            path: dict[str, object] = {"_path": name, "path_type": "hardlink"}
            if file:
                path["sha256"] = path["sha256_in_prefix"] = sha256(file)
                path["size_in_bytes"] = file.stat().st_size
            paths.append(path)
        package["paths_data"] = paths_data | {"paths": paths}
        return json.dumps(package, indent=2).encode()

    def _json(self, content: bytes) -> dict[str, Any]:
        try:
            _CondaPackage.model_validate_json(content, by_name=False)
        except ValidationError:
            raise InputError(f"{self.file} is damaged.", "Install that conda package again.") from None
        return {"files": [], **json.loads(content)}


def as_record_hash(sha256: str) -> str:
    """A hexadecimal SHA-256, as a RECORD spells it."""
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256)).rstrip(b"=").decode()


def rows(content: bytes) -> list[list[str]]:
    """Those of a RECORD that can name a file."""
    return [row for row in map(_row, content.splitlines()) if can_be_path(row[0])]


def _row(line: bytes) -> list[str]:
    """Each line is parsed alone, so that a stray quote cannot take the next ones with it."""
    return next(csv.reader([os.fsdecode(line[:_LONGEST_PATH])])) or [""]


def _name(line: bytes) -> str:
    return os.path.normpath(_row(line)[0])


def _in(folders: Collection[Path]) -> Iterator[RecordFile]:
    for folder in dict.fromkeys(folder.resolve() for folder in folders):
        for file in sorted([*folder.glob("*.dist-info/RECORD"), *folder.glob("conda-meta/*.json")]):
            if os.access(file, os.R_OK):
                yield RecordFile(file)


def ort_folders(environment: Environment) -> dict[Path, RecordFile]:
    """Each folder into which a package has put a library of ORT's."""
    folders: dict[Path, RecordFile] = {}
    for record_file in _in([*environment.sites, environment.prefix]):
        for library in record_file.ort_libraries():
            if library.is_file():
                folders.setdefault(library.parent, record_file)
    return folders


def listing(provider: Path, environment: Environment | None) -> list[RecordFile]:
    """Every RECORD that lists this provider. A conda package may have both kinds."""
    sites = environment.sites if environment else []
    owners = []
    for record_file in _in([*provider.parents, *sites]):
        listed = [record_file.name_of(library) for library in record_file.ort_libraries()]
        if record_file.name_of(provider) in listed:
            owners.append(record_file)
    return owners
