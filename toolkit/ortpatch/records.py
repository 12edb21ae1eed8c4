"""The frozen records that stages hand to each other about binaries."""

import json
import os
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ortpatch.errors import InputError
from ortpatch.files import walk
from ortpatch.platforms import Platform

Speed = Literal["fast", "fastest"]  # The levels of the speed repair.
Level = Literal["queries", Speed]  # What a hotfix repairs.
Count = Annotated[int, Field(ge=0, lt=1 << 63)]
SPEED_VARIABLE = "ORTPATCH_SPEED"
ATTENTION_VARIABLE = "ORT_ENABLE_CUDNN_FLASH_ATTENTION"  # At 0, attention runs on ORT's own kernels.


def hotfix_name(level: Level) -> str:
    return "hotfix" if level == "queries" else f"hotfix-{level}"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True, defer_build=True)


class Versioned(Record):
    format: Literal[1] = Field(1, alias="schema")

    @classmethod
    def from_file(cls, file: Path, what: str, cure: str) -> Self:
        """For a file that the user names, and may have cut short or mistaken for another."""
        try:
            return cls.model_validate(json.loads(file.read_bytes()))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            if error["loc"] == ("schema",) and isinstance(error["input"], int):
                newest = cls.model_fields["format"].default
                raise InputError(
                    f"{file} has schema {error['input']!r:.20}, and this ortpatch reads up to {newest}.",
                    "Upgrade ortpatch.",
                ) from None
            why = f"{'.'.join(map(str, error['loc'])):.80}: {error['msg']}".removeprefix(": ")
        except (ValueError, RecursionError):
            why = "it is not whole JSON"
        raise InputError(f"{file} is damaged, or is not {what} ({why}).", cure)


class PatchRecord(Record):
    name: str
    sha256: str
    status: str

    @property
    def is_hotfix(self) -> bool:
        """Then `sha256` is that of the added library."""
        return self.name in map(hotfix_name, get_args(Level))


class Facts(Record):
    """What is known of a build once it is configured."""

    ort_version: str
    ort_commit: str | None = None
    source: str | None = None
    cudnn_frontend: str | None = None
    patches: list[PatchRecord] = []
    ort_frontend_patches: list[PatchRecord] = []
    profile: str | None = None
    architectures: list[int] = []
    toolchain: dict[str, str] = {}
    missing: list[str] = []  # What the profile promises, and these architectures leave out.


class Provenance(Facts, Versioned):
    """How a binary was made. It is stored in it as `ortpatch.json`."""

    ortpatch: str
    key: str
    route: Literal["hotfix", "graft", "whole"]
    base_sha256: str | None = None  # Of the provider that it replaced.
    provider_sha256: str
    upstream_sha256: str | None = None  # Of the official wheel or archive, or of a folder's provider.

    @property
    def library(self) -> PatchRecord | None:
        return next((patch for patch in reversed(self.patches) if patch.is_hotfix), None)


class Environment(Record):
    """A place where packages are installed: a venv, a conda environment, or a system's Python."""

    prefix: Path
    python: Path | None = None  # A conda environment may have none.
    version: str | None = None
    is_virtual: bool = False
    sites: list[Path] = []  # Where its Python imports from.
    ort: Path | None = None  # The package that `import onnxruntime` finds.

    @property
    def is_conda(self) -> bool:
        return (self.prefix / "conda-meta").is_dir()


class Binary(Record):
    """An unpacked ORT with a CUDA provider."""

    source: Path  # The archive or the folder that was opened.
    root: Path
    provider: Path
    provider_sha256: str
    platform: Platform
    cuda_major: int | None  # None when the provider links no shared CUDA runtime.
    c_api: Path | None
    python_module: Path | None
    environment: Environment | None = None  # Where it, or what it is a copy of, is installed.
    repair: Level | None = None
    library_id: str | None = None  # Of its repair's library. Those of ortpatch 0.1.0 have none.
    is_turned_off: bool = False  # We run it with its speed repair off.

    @property
    def speed(self) -> Speed | None:
        return None if self.repair == "queries" or self.is_turned_off else self.repair

    @property
    def turned_off(self) -> Self:
        return self.model_copy(update={"is_turned_off": True})

    @property
    def core(self) -> Path | None:
        return self.python_module or self.c_api


class Counts(Record):
    queries: Count
    plans: Count


class Totals(Counts):
    attention: Counts | None = None  # The part of them that is attention's, where that is known.

    @classmethod
    def of(cls, queries: int, plans: int, attention_queries: int, attention_plans: int) -> Self:
        return cls(
            queries=queries, plans=plans, attention=Counts(queries=attention_queries, plans=attention_plans)
        )

    @property
    def of_convolutions(self) -> Counts:
        """Any query of some third operator is among these."""
        apart = self.attention or Counts(queries=0, plans=0)
        return Counts(queries=self.queries - apart.queries, plans=self.plans - apart.plans)


class Behaviour(Record):
    """Null-device counts on new shapes: for the vocoder, and apart from those, for attention."""

    convolutions: int
    shape_changes: int
    queries: int
    plans: int
    attention: Counts | None = None  # None if it cannot run attention, as a lean build cannot.

    @property
    def attention_queries(self) -> int:
        return self.attention.queries if self.attention else 0

    @property
    def all_queries(self) -> int:
        return self.queries + self.attention_queries

    def matches(self, other: "Behaviour | None") -> bool:
        """But for attention's plans, whose key in ORT holds stray bytes, and whose count may vary."""
        return other is not None and all(
            getattr(self, name) == getattr(other, name) for name in ("queries", "plans", "attention_queries")
        )

    @property
    def shares_plans(self) -> bool:
        return self.plans < self.convolutions * self.shape_changes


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
        if name in self.changes:
            return file.content if (file := self.changes[name]) else None
        return (self.root / name).read_bytes() if (self.root / name).is_file() else None

    def text(self, name: str) -> str:
        return (self.read(name) or b"").decode("utf-8-sig", errors="replace")

    def names(self, folder: str) -> list[str]:
        """Every file below `folder`."""
        on_disk = self.root / folder
        names = {f"{folder}/{name}" for name, _ in walk(on_disk)} if on_disk.is_dir() else set()
        names |= {name for name in self.changes if name.startswith(f"{folder}/")}
        return sorted(name for name in names if self.changes.get(name, True))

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
    cmake: dict[str, str]
    archives: dict[str, Pinned] = {}  # Every line of deps.txt.
