"""What every command starts from: the cache, the matrix file and the package index."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ortpatch.cache.store import Store
from ortpatch.config import reader, spelling
from ortpatch.config.settings import DEFAULT_REF, BuildSettings, DependencySettings, MatrixSettings
from ortpatch.fetch.index import Index
from ortpatch.source.locations import Locations


@dataclass(frozen=True)
class Project:
    store: Store
    matrix: MatrixSettings
    folder: Path  # What relative names of patches and sources start from.

    @classmethod
    def open(cls, file: Path | None = None, offline: bool = False) -> "Project":
        matrix = reader.read(file or reader.default_file())
        return cls(Store.open(offline), matrix, file.absolute().parent if file else Path.cwd())

    def with_overrides(self, paths: Mapping[str, str], jobs: int | None) -> "Project":
        """Dependencies and jobs from the command line, over those of the file."""
        supplied = {name: DependencySettings.model_validate(path) for name, path in paths.items()}
        toolchain = self.matrix.toolchain.model_copy(update={"jobs": jobs or self.matrix.toolchain.jobs})
        changes = {"dependencies": self.matrix.dependencies | supplied, "toolchain": toolchain}
        return replace(self, matrix=self.matrix.model_copy(update=changes))

    @property
    def index(self) -> Index:
        return Index(self.store, lambda: self.matrix.remotes.index)

    @property
    def locations(self) -> Locations:
        return Locations(self.index, self.folder, self.matrix.remotes.debian)

    def index_for(self, build: BuildSettings) -> Index:
        return Index(self.store, lambda: build.index) if build.index else self.index


def binary_build(target: str, **options: object) -> BuildSettings:
    """A release number or a path, as given on the command line."""
    kind = "release" if spelling.is_version(target) and not Path(target).is_file() else "wheel"
    return reader.from_options(BuildSettings, **{kind: target}, **options)


def source_build(ref: str | None, source: str | None, **options: object) -> BuildSettings:
    return reader.from_options(
        BuildSettings, ref=ref or (None if source else DEFAULT_REF), source=source, **options
    )
