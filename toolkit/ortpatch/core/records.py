"""The frozen records that stages hand to each other about binaries."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True, defer_build=True)


class PatchRecord(Record):
    name: str
    sha256: str
    status: str


class Provenance(Record):
    """How a binary was made. Stored in it as `ortpatch.json`."""

    format: Literal[1] = Field(1, alias="schema")
    ortpatch: str
    key: str
    route: Literal["hotfix", "graft", "whole"]
    ort_version: str
    ort_commit: str | None = None
    source: str | None = None
    cudnn_frontend: str | None = None
    patches: list[PatchRecord] = []
    ort_frontend_patches: list[PatchRecord] = []
    profile: str | None = None
    architectures: list[int] = []
    toolchain: dict[str, str] = {}
    base_sha256: str | None = None
    provider_sha256: str


class Binary(Record):
    """An unpacked ORT with a CUDA provider."""

    root: Path
    provider: Path
    provider_sha256: str
    cuda_major: int | None  # None when the provider links no shared CUDA runtime.
    c_api: Path | None
    python_module: Path | None

    @property
    def core(self) -> Path | None:
        return self.python_module or self.c_api


class Tree(Record):
    """A folder that is never written, and the files that patches change in it. None deletes a file."""

    root: Path
    changes: dict[str, bytes | None] = {}

    def read(self, name: str) -> bytes | None:
        if name in self.changes:
            return self.changes[name]
        return (self.root / name).read_bytes() if (self.root / name).is_file() else None

    def text(self, name: str) -> str:
        return (self.read(name) or b"").decode("utf-8-sig", errors="replace")

    def changed(self, changes: dict[str, bytes | None]) -> "Tree":
        return Tree(root=self.root, changes={**self.changes, **changes})


class Sources(Record):
    """Everything that one compile reads."""

    ort: Tree
    dependencies: dict[str, Tree]  # Source trees, by their names in deps.txt.
    prefixes: dict[str, Tree]  # Installed packages.
    cmake: dict[str, str]
