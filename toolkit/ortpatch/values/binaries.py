"""An ORT that has been opened, where it is installed, and what it does on new shapes."""

from pathlib import Path
from typing import Self

from ortpatch.formats.results import Counts
from ortpatch.levels import Level, Speed
from ortpatch.platforms import Platform
from ortpatch.records import Record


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
