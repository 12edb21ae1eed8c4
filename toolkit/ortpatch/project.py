"""What every command starts from: the cache, the matrix file and the package index."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from ortpatch.cache.store import Store
from ortpatch.config import document, reader, spelling
from ortpatch.config.settings import (
    BuildSettings,
    DependencySettings,
    MatrixSettings,
    RemoteSettings,
    ToolchainSettings,
)
from ortpatch.fetch.index import Index
from ortpatch.source.locations import Locations
from ortpatch.support import platforms, progress, resources
from ortpatch.support.errors import InputError, as_ours
from ortpatch.support.paths import from_caller, with_home


def _place(place: str | Path) -> str:
    if "\0" in str(place):
        raise ValueError("a path cannot hold a NUL character")
    return from_caller(place)


Place = Annotated[str | Path, AfterValidator(_place)]
_BESIDE = Path("matrix.yaml")


@contextmanager
def opened(file: Place | None, offline: bool) -> Iterator["Project"]:
    """Lasts as long as one call."""
    platforms.this()
    with as_ours(), Store.opened(offline) as store:
        yield Project(store, Path(file) if file else None)


class Project:
    def __init__(self, store: Store, file: Path | None = None) -> None:
        self.store, self._file = store, file
        self.folder = file.absolute().parent if file else Path.cwd()  # For relative patches and sources.
        self.index = Index(store, lambda: self.matrix_for("remotes").remotes)
        if file:
            self.matrix = reader.read(file)

    @cached_property
    def matrix(self) -> MatrixSettings:
        return reader.read(_BESIDE if _BESIDE.is_file() else resources.MATRIX)

    def matrix_for(self, *keys: str) -> MatrixSettings:
        """For a command that wants only these sections, which someone else's matrix.yaml must not stop."""
        try:
            return self.matrix
        except InputError:
            if _keys_beside().intersection(keys):
                raise
        return self._shipped

    @cached_property
    def _shipped(self) -> MatrixSettings:
        progress.note(f"Passing over ./{_BESIDE}, which is not a valid matrix file of ortpatch's.")
        return reader.read(resources.MATRIX)

    def override(self, paths: Mapping[str, Place], jobs: int | None) -> None:
        """The caller's dependencies and jobs, over those of the file."""
        supplied = {name: DependencySettings.model_validate(str(path)) for name, path in paths.items()}
        jobs = reader.from_options(ToolchainSettings, jobs=jobs).jobs or self.matrix.toolchain.jobs
        toolchain = self.matrix.toolchain.model_copy(update={"jobs": jobs})
        changes = {"dependencies": self.matrix.dependencies | supplied, "toolchain": toolchain}
        self.matrix = self.matrix.model_copy(update=changes)

    @property
    def locations(self) -> Locations:
        return Locations(self.index, self.folder, self.matrix_for("remotes", "sources"))

    def index_for(self, build: BuildSettings) -> Index:
        if not build.index:
            return self.index
        return Index(self.store, lambda: RemoteSettings(index=build.index))

    def local(self, name: Place | None) -> str | None:
        """A caller's path starts from the working folder, wherever the matrix file is."""
        if not name:
            return None
        name = with_home(name)
        return str(Path(name).absolute()) if self._file and Path(name).exists() else name

    def patch_names(self, names: Place | Sequence[Place]) -> list[str]:
        parts = (
            p for name in many(names) for p in ([name] if Path(with_home(name)).exists() else name.split(","))
        )
        return [self.local(part.strip()) or "" for part in parts]


def _keys_beside() -> set[str]:
    try:
        return document.top_keys(_BESIDE)
    except InputError as error:  # It may name the only index that is to be used.
        cure = f"{error.cure} If it is another tool's file, run this in another folder."
        raise InputError(error.cause, cure) from None


def many(values: object) -> list[str]:
    """One value serves as a list, as in the matrix file."""
    return [t for value in values for t in many(value)] if isinstance(values, list | tuple) else [str(values)]


def binary_build(target: Place, **options: object) -> BuildSettings:
    """A release number or a path, as given on the command line."""
    kind = "release" if spelling.is_version(str(target)) and not Path(target).is_file() else "wheel"
    return reader.from_options(BuildSettings, **{kind: str(target)}, **options)
