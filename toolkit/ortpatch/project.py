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
_LOCAL_MATRIX = Path("matrix.yaml")


@contextmanager
def opened(file: Place | None, offline: bool) -> Iterator["Project"]:
    """The project of one command or API call. An OSError inside it becomes an OrtpatchError."""
    platforms.this()  # Refuses a machine that is not supported.
    with as_ours(), Store.opened(offline) as store:
        yield Project(store, Path(file) if file else None)


class Project:
    def __init__(self, store: Store, file: Path | None = None) -> None:
        self.store = store
        self._file = file
        self.folder = file.absolute().parent if file else Path.cwd()  # For relative patches and sources.
        self.index = Index(store, lambda: self.matrix_for("remotes").remotes)
        if file:  # A file that the user names must be valid, even for a command that reads none of it.
            self.matrix = reader.read(file)

    @cached_property
    def matrix(self) -> MatrixSettings:
        if _LOCAL_MATRIX.is_file():
            return reader.read(_LOCAL_MATRIX)
        if _LOCAL_MATRIX.with_suffix(".yml").is_file():
            progress.note(f"Passing over ./matrix.yml. To use it, name it {_LOCAL_MATRIX}, or give --file.")
        return reader.read(resources.MATRIX)

    def matrix_for(self, *keys: str) -> MatrixSettings:
        """The matrix file, for a command that reads only these sections of it.

        Other tools have files named matrix.yaml too. So one that is not valid, and has none of these
        sections, gives way to the file that we ship.
        """
        try:
            return self.matrix
        except InputError:
            if _local_matrix_keys().intersection(keys):
                raise
        return self._shipped

    @cached_property
    def _shipped(self) -> MatrixSettings:
        progress.note(f"Passing over ./{_LOCAL_MATRIX}, which is not a valid matrix file of ortpatch's.")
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
        """The index that this build's official wheel comes from."""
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
        """Splits names such as "a,b", unless a file has that name."""
        parts = []
        for name in many(names):
            parts += [name] if Path(with_home(name)).exists() else name.split(",")
        return [self.local(part.strip()) or "" for part in parts]


def _local_matrix_keys() -> set[str]:
    try:
        return document.top_keys(_LOCAL_MATRIX)
    except InputError as error:
        # It cannot be read, so it may be ours and name a private index. Passing over it would use another.
        cure = f"{error.cure} If it is another tool's file, run this in another folder."
        raise InputError(error.cause, cure) from None


def many(values: object) -> list[str]:
    """One value serves as a list, as in the matrix file."""
    if not isinstance(values, list | tuple):
        return [str(values)]
    return [text for value in values for text in many(value)]


def binary_build(target: Place, **options: object) -> BuildSettings:
    """A release number or a path, as given on the command line."""
    kind = "release" if spelling.is_version(str(target)) and not Path(target).is_file() else "wheel"
    return reader.from_options(BuildSettings, **{kind: str(target)}, **options)
